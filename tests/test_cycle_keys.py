"""Keys of [data] that differ between cycles or domains reach just those, and are never silently dropped."""

import numpy as np
import pandas as pd
import pytest

import bayesirt as bi
from bayesirt.model.panel import Panel
from tests.conftest import KEYS, read, small_frame

ITEMS = pd.DataFrame({"item": [f"Q{item}" for item in range(1, 9)], "domain": ["maths", "reading"] * 4})


def frames():
    """Two simulated cycles, with a second weight that favours the students of high status."""
    by_cycle = {"2000": small_frame(0), "2003": small_frame(1)}
    return {name: frame.assign(w=frame["wgt"] * np.where(frame["escs"] > 0, 4, 1)) for name, frame in by_cycle.items()}


def from_files(folder, by_cycle, tables=None, **keys):
    cycles = {}
    for name, frame in by_cycle.items():
        frame.to_parquet(folder / f"{name}.parquet")
        cycles[name] = {"path": folder / f"{name}.parquet", **(tables or {}).get(name, {})}
    return bi.Assessment.from_cycles(cycles, **KEYS | keys)


def total_weight(data):
    return float(data.dataset["weight"].sum())


def test_data_of_one_domain_take_its_weights():
    frame, keys = small_frame().assign(w=lambda frame: frame["wgt"] * 3), {"domain_weights": {"maths": "w"}}
    alone = read(frame, item_table=ITEMS.assign(domain="maths"), **keys)
    by_items = read(frame, item_table=ITEMS, **keys).select(items=["Q1", "Q3", "Q5"])
    assert [total_weight(alone), total_weight(by_items)] == pytest.approx([frame["w"].sum()] * 2)
    assert total_weight(alone.with_weights(np.ones(len(frame))).select(countries="AUT")) == pytest.approx(240)


def test_each_cycle_has_the_domain_weights_that_it_names(tmp_path):
    by_cycle = frames()
    by_cycle["2003"]["other"] = 2.0
    tables = {"2000": {"domain_weights": {"maths": "w"}}, "2003": {"domain_weights": {"reading": "other"}}}
    data = from_files(tmp_path, by_cycle, tables, item_table=ITEMS)
    expected = {
        ("maths", "2000"): "w",
        ("maths", "2003"): "wgt",
        ("reading", "2000"): "wgt",
        ("reading", "2003"): "other",
    }
    for (domain, cycle), column in expected.items():
        assert total_weight(data.select(domain, cycle)) == pytest.approx(by_cycle[cycle][column].sum())
        assert total_weight(data.select(domain).select(cycle=cycle)) == pytest.approx(by_cycle[cycle][column].sum())
    with pytest.raises(bi.InputError, match=r"domain in 'domain_weights'.*math"):
        from_files(tmp_path, by_cycle, {"2000": {"domain_weights": {"math": "w"}}}, item_table=ITEMS)


def test_an_ml_trend_uses_a_domains_weights_by_default(tmp_path):
    by_cycle, weights = frames(), {"2003": {"domain_weights": {"maths": "w"}}}
    with_key = from_files(tmp_path, by_cycle, weights, item_table=ITEMS)
    as_weight = from_files(tmp_path, by_cycle, {"2003": {"weight": "w"}}, item_table=ITEMS)
    found, expected = (
        bi.run_trends(bi.Study(data, trend=settings), ["ml"], workers=1).trends().query("domain == 'maths'")
        for data, settings in ((with_key, bi.TrendSettings()), (as_weight, bi.TrendSettings(joint_domains=False)))
    )
    # The students' order differs, and with it the plausible values.
    np.testing.assert_allclose(found["estimate"], expected["estimate"], atol=8)
    assert found["estimate"].mean() > 15


@pytest.mark.parametrize("items", [ITEMS, ITEMS.query("domain == 'maths'")], ids=["two domains", "one"])
def test_levels_change_a_domains_weights_as_separate_runs_do(items):
    def trimmed(data):
        data.background["w"] = data.background["w"].clip(upper=2)
        return data

    def means(frame, **levels):
        data = read(frame, items=list(items["item"]), item_table=items, domain_weights={"maths": "w"})
        table = bi.run(bi.Study(data, bi.Multiverse(dif="none", **levels)), ["ml"]).estimates()
        return table.query("domain != 'reading' and parameter == 'mean'")

    frame = frames()["2000"]
    frame.loc[frame["escs"] < -1, "w"] = 0
    found = means(frame, weighting=["student", "none"], factors={"trim": {"no": {}, "yes": trimmed}})
    for levels, weight in (("trim == 'yes' and weighting == 'student'", frame["w"].clip(upper=2)),
                           ("trim == 'no' and weighting == 'none'", np.sign(frame["w"]))):  # fmt: skip
        np.testing.assert_allclose(
            found.query(levels)["estimate"], means(frame.assign(w=weight))["estimate"], atol=0.01
        )


def test_a_domains_weights_of_0_are_counted_and_stray_empty_cells_refused():
    frame, keys = frames()["2000"], {"item_table": ITEMS, "domain_weights": {"maths": "w"}}
    frame.loc[:4, "w"] = 0
    assert "Left out 5 student(s) with weight 0 in maths." in read(frame, **keys).notes
    lacking = frame.assign(w=frame["w"].mask(frame["cnt"] == "AUT"))
    assert total_weight(read(lacking, **keys).select("maths", countries="AUT")) == pytest.approx(
        frame["wgt"][:240].sum()
    )
    frame.loc[9, "w"] = np.nan
    with pytest.raises(bi.InputError, match=r"'w' is empty.* row 10"):
        read(frame, **keys)


def test_plausible_values_come_with_their_domains_weights():
    frame = frames()["2000"]
    data = read(frame, item_table=ITEMS, domain_weights={"maths": "w"})
    values = bi.plausible_values(data, bi.Spec(dif="none"), count=1)
    np.testing.assert_allclose(values[["W_FSTUWT", "W_FSTUWT_MATH"]], frame[["wgt", "w"]])


def test_a_misspelt_domain_or_booklet_does_not_pass_unseen(tmp_path):
    with pytest.raises(bi.InputError, match=r"domain in 'adaptive'.*raeding"):
        from_files(tmp_path, frames(), {"2003": {"adaptive": ["raeding"]}}, item_table=ITEMS)
    data = read(small_frame().assign(book="UH"), booklet="book", special_booklets=["uh", "HU"])
    assert "No student has the booklet HU, which 'special_booklets' lists." in data.notes


def test_a_cycles_exclusions_add_to_the_studys(tmp_path):
    by_cycle = frames()
    by_cycle["2003"]["Q9"] = by_cycle["2003"]["Q1"]
    data = from_files(tmp_path, by_cycle, {"2000": {"exclude": ["Q2"]}}, exclude=["AUT", "Q9"])
    assert "AUT" not in data.countries and "Q9" not in data.items
    assert ["Q2" in data.select(cycle=cycle).items for cycle in data.cycles] == [False, True]
    for unknown in ("Q10", {"country": "DEU", "item": "Q1"}):
        with pytest.raises(bi.InputError, match=r"'exclude' lists .*(Q10|DEU)"):
            from_files(tmp_path, by_cycle, exclude=[unknown])


@pytest.mark.parametrize("keys", [{"groups": ["female"]}, {"cycle_order": ["2003", "2000"]}])
def test_a_key_of_the_whole_study_is_refused_in_a_cycle(tmp_path, keys):
    with pytest.raises(bi.InputError, match="holds for all cycles"):
        from_files(tmp_path, frames(), {"2000": keys})


def test_top_only_does_not_hide_a_link_item_that_was_rescored(tmp_path):
    by_cycle = frames()
    by_cycle["2000"]["Q1"] += by_cycle["2000"]["Q1"] * by_cycle["2000"]["female"]
    with pytest.raises(bi.InputError, match="link item Q1 has another top score"):
        bi.run_trends(bi.Study(from_files(tmp_path, by_cycle, partial_credit="top-only")), ["ml"])
    declared = from_files(tmp_path, by_cycle, {"2003": {"partial_credit": "keep"}}, partial_credit="top-only")
    Panel.of(declared, bi.TrendSettings()).check_links()
    assert declared.select(cycle=2000).responses["Q1"].sum() == (by_cycle["2000"]["Q1"] == 2).sum()


def test_a_booklet_is_special_only_in_the_cycle_that_lists_it(tmp_path):
    by_cycle = {name: frame.assign(book=np.arange(len(frame)) % 3) for name, frame in frames().items()}
    data = from_files(tmp_path, by_cycle, {"2000": {"special_booklets": [2]}}, booklet="book")
    panel = Panel.of(data, bi.TrendSettings())
    assert np.bincount(panel.responses.cycle[panel.is_ordinary]).tolist() == [480, 720]


def test_plausible_values_keep_every_student_of_every_file(tmp_path):
    by_cycle = frames()
    data = from_files(tmp_path, by_cycle, {name: {"school": "school"} for name in by_cycle}, school=None)
    values = bi.plausible_values(data, bi.Spec(dif="none"), count=1)
    for name, frame in by_cycle.items():
        of_cycle = values[values["cycle"] == name]
        np.testing.assert_array_equal(of_cycle["W_FSTUWT"], frame["wgt"])
        np.testing.assert_array_equal(of_cycle["school"].astype(int), frame["school"])


def test_a_column_that_was_edited_between_runs_is_read_anew():
    multiverse = bi.Multiverse(dif="none")
    study = bi.Study(read(small_frame(), item_table=ITEMS), multiverse, bi.Options(covariates=["escs"]))
    assert len(study.data.parts) == 2
    before = bi.run(study, ["ml"]).table("coefficients")
    study.data.background["escs"] *= -2
    after = bi.run(study, ["ml"]).table("coefficients")
    np.testing.assert_allclose(after["composite"], before["composite"] / -2, rtol=1e-3)
