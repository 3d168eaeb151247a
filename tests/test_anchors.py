"""Published item parameters: their values under each curve, and what is refused. Answers are simulated."""

import numpy as np
import pandas as pd
import pytest
import tomli_w
from scipy.special import expit

import bayesirt as bi
from bayesirt.likelihood.logits import ItemLayout
from bayesirt.model.anchors import fixed_table
from bayesirt.runs.scalings import ScalingAnalysis
from bayesirt.spec.curves import CURVES
from tests.conftest import KEYS, ml, read, small_frame

BINARY = {"slope": 1.2, "difficulty": -0.5}
PARTIAL = {"slope": 0.8, "difficulty": 0.3, "step1": -0.4}
EMPTY = np.nan


def table(model, **fixed_items):
    """For Q1 and Q3, scored 0 or 1, and Q2, scored 0 to 2."""
    return fixed_table(
        fixed_items, ItemLayout((CURVES[model],), np.zeros(3, int), np.array([1, 2, 1])), ["Q1", "Q2", "Q3"]
    )


def test_values_go_to_their_columns_and_other_items_stay_free():
    np.testing.assert_array_equal(
        table("3PL", q1=BINARY | {"Guessing": -1.5}, Q2=PARTIAL, Q9=BINARY),
        [[1.2, -0.5, -1.5, EMPTY], [0.8, 0.3, EMPTY, -0.4], [EMPTY] * 4],
    )
    np.testing.assert_array_equal(table("1PL", Q1={"difficulty": 2.0})[:, :2], [[1, 2], [1, EMPTY], [1, EMPTY]])
    assert np.isnan(table("2PL")).all()


def test_a_guessing_probability_becomes_a_logit():
    none = {"guessing_probability": 0.0}
    guessing = table("3PL", Q1=BINARY | {"guessing_probability": 0.2}, Q2=PARTIAL | none, Q3=BINARY | none)[:, 2]
    np.testing.assert_allclose(expit(guessing), [0.2, EMPTY, 0], atol=1e-12)
    assert guessing[2] == -30
    np.testing.assert_array_equal(table("2PL", Q1=BINARY | none), table("2PL", Q1=BINARY))


@pytest.mark.parametrize(
    ("model", "fixed_items", "message"),
    [
        ("2PL", {"Q1": BINARY | {"guessing": -1.4}}, "'guessing', which the 2PL"),
        ("2PL", {"Q1": BINARY | {"guessing_probability": 0.2}}, "'guessing_probability', which the 2PL"),
        ("3PL", {"Q2": PARTIAL | {"guessing_probability": 0.2}}, "'guessing_probability', which the 3PL"),
        ("1PL", {"Q1": BINARY | {"asymmetry": 0.1}}, "'asymmetry', which the 1PL"),
        ("2PL", {"Q1": PARTIAL}, "'step1', which the 2PL"),
        ("2PL", {"Q2": PARTIAL | {"step2": 0.1}}, "'step2', which the 2PL"),
        ("2PL", {"Q1": {"slope": 1.0, "dificulty": 0.0}}, "'dificulty', which the 2PL"),
        ("3PL", {"Q1": BINARY}, "no 'guessing' or 'guessing_probability'"),
        ("1PL", {"Q1": BINARY, "Q2": PARTIAL}, "one slope"),
        ("2PL", {"Q11": BINARY}, "Did you mean 'Q1'"),
    ],
)
def test_what_a_curve_cannot_use_is_refused(model, fixed_items, message):
    with pytest.raises(bi.InputError, match=message):
        table(model, **fixed_items)


@pytest.mark.parametrize("form", ["dict", "frame", "file"])
@pytest.mark.parametrize(
    ("guessing", "message"),
    [
        ({"guessing": 0.2}, "column 'guessing_probability'"),
        ({"Guessing": 20}, "column 'guessing_probability'"),
        ({"guessing_probability": 1}, "from 0 to below 1"),
        ({"guessing_probability": -1.4}, "from 0 to below 1"),
        ({"guessing": -1.4, "guessing_probability": 0.2}, "not both"),
    ],
)
def test_guessing_on_the_wrong_scale_is_refused_in_every_form(tmp_path, form, guessing, message):
    frame = pd.DataFrame([{"item": "Q1"} | BINARY | guessing])
    frame.to_csv(tmp_path / "fixed.csv", index=False)
    source = {"dict": {"Q1": BINARY | guessing}, "frame": frame, "file": tmp_path / "fixed.csv"}[form]
    with pytest.raises(bi.InputError, match=message):
        bi.Options(fixed_items=source)


def test_options_survive_a_round_trip(tmp_path):
    small_frame().to_csv(tmp_path / "a.csv", index=False)
    options = bi.Options(fixed_items=pd.DataFrame({"item": ["Q1", "Q2"], "guessing_probability": [0.2, 0]} | BINARY))
    assert bi.Options(**dict(options)) == options
    study = bi.Study(bi.Assessment.from_file(tmp_path / "a.csv", **KEYS), bi.Multiverse(model=["3PL"]), options)
    (tmp_path / "study.toml").write_text(tomli_w.dumps(study.as_tables()))
    assert bi.load_study(tmp_path).options == options


def test_a_study_and_a_fit_refuse_before_fitting():
    data, options = read(small_frame()), bi.Options(fixed_items={"Q1": BINARY | {"guessing": -1.4}})
    ScalingAnalysis.of(bi.Study(data, bi.Multiverse(model=["3PL"]), options), ["ml"])
    with pytest.raises(bi.InputError, match="'guessing', which the 2PL"):
        ScalingAnalysis.of(bi.Study(data, bi.Multiverse(model=["3PL", "2PL"]), options), ["ml"])
    with pytest.raises(bi.InputError, match="'guessing', which the 2PL"):
        ml(data, **dict(options))


def test_a_fixed_item_keeps_a_top_score_that_only_late_positions_reach():
    frame = small_frame().assign(booklet=lambda frame: frame.index % 2)
    frame["Q1"] += frame["Q2"] * frame["Q1"] * frame["booklet"]
    booklets = pd.DataFrame(
        [(booklet, f"Q{item}", 1 + 3 * (booklet and item == 1)) for booklet in (0, 1) for item in range(1, 9)],
        columns=["booklet", "item", "position"],
    )
    data = read(frame, booklet="booklet", booklet_table=booklets)
    tree = ml(data, bi.Spec(dif="none", positions="1-2"), fixed_items={"Q1": PARTIAL, "Q3": BINARY})
    assert tree["items"]["parameters"].sel(statistic="estimate", item="Q1", parameter="step1") == PARTIAL["step1"]
