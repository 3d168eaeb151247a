"""Designs that a file's columns make evident, on simulated answers."""

import numpy as np
import pandas as pd
import pytest

import bayesirt as bi
from bayesirt.cli import main
from bayesirt.report.methods import methods_paragraph
from tests.conftest import ml, small_frame

FRAME = small_frame()
KEYS = {"country": "cnt", "items": "Q*"}
WARNING = "standard errors are too small"
NO_DESIGN = FRAME.drop(columns="school")
FAY_FACTORS = np.random.default_rng(1).permuted(np.tile([0.5, 1.5], (20, 8)), axis=1)[FRAME["school"]]
TIMSS = FRAME.assign(JKZONE=FRAME["school"] // 2, JKREP=FRAME["school"] % 2, TOTWGT=FRAME["wgt"])


def pisa(prefix="W_FSTR"):
    replicates = {f"{prefix}{number + 1}": FRAME["wgt"] * factor for number, factor in enumerate(FAY_FACTORS.T)}
    return FRAME.assign(W_FSTUWT=FRAME["wgt"], **replicates)


def read(frame, **keys):
    return bi.Assessment.from_frame(frame, **KEYS | keys)


def run(data, out):
    study = bi.Study(data, bi.Multiverse(dif=["none"]))
    return bi.run(study, ["ml"], out, workers=1, progress=False)


@pytest.mark.parametrize("name", ["school", "School", "schoolid", "CNTSCHID", "IdSchool"])
def test_a_school_column_is_adopted(name):
    frame = FRAME.rename(columns={"school": name})
    data = read(frame)
    assert data.settings.school == name and f"'{name}'" in data.notes[0]
    assert data.fingerprint() == read(frame, school=name).fingerprint()
    assert not read(frame, school=name).notes


@pytest.mark.parametrize(
    ("frame", "named"),
    [
        (pisa(), {"weight": "W_FSTUWT", "replicate_weights": "W_FSTR*", "replicate_method": "fay:0.5"}),
        (pisa("w_fsturwt"), {"weight": "W_FSTUWT", "replicate_weights": "w_fsturwt*", "replicate_method": "fay:0.5"}),
        (TIMSS, {"weight": "TOTWGT", "jk_zone": "JKZONE", "jk_rep": "JKREP"}),
    ],
)
def test_replicates_and_zones_come_with_their_weight_and_the_schools(frame, named):
    data, expected = read(frame), read(frame, school="school", **named)
    assert data.settings == expected.settings and data.fingerprint() == expected.fingerprint()
    assert f"weight '{named['weight']}'" in data.notes[0]


def test_a_column_that_only_begins_like_a_replicate_is_none():
    assert read(pisa().assign(W_FSTRATUM=1)).design.replicates == 16


@pytest.mark.parametrize("frame", [pisa(), TIMSS])
def test_replicates_need_their_own_weight_or_a_multiple_of_it(frame):
    senate = (500 * frame["wgt"] / frame.groupby("cnt")["wgt"].transform("sum")).round(4)
    frame = frame.assign(senate=senate, other=frame["wgt"] + 1)
    rescaled, other = read(frame, weight="senate"), read(frame, weight="other")
    assert "replicates" in rescaled.design.label and rescaled.settings.weight == "senate"
    assert other.design.kind == "schools" and "not proportional" in other.notes[1]


def test_replicates_without_their_weight_give_way_to_schools():
    data = read(pisa().drop(columns="W_FSTUWT"))
    assert data.design.kind == "schools" and "the data lack" in data.notes[1]


def test_false_declines_and_true_is_refused():
    data = read(pisa(), school=False)
    assert data.fingerprint() == read(NO_DESIGN).fingerprint() and data.cycles_without_design == [""]
    with pytest.raises(bi.InputError, match="'school' cannot be true"):
        read(FRAME, school=True)


@pytest.mark.parametrize(
    ("frame", "keys"),
    [
        (FRAME.assign(school=7), {}),
        (FRAME.assign(school=np.nan), {}),
        (FRAME.assign(school=FRAME["cnt"]), {"country": "SCHOOL"}),
        (FRAME.assign(school=FRAME.index), {"student": "school"}),
        (FRAME.assign(school=FRAME.index % 2), {"cycle": "school"}),
    ],
)
def test_a_constant_column_or_one_with_another_role_is_no_design(frame, keys):
    assert read(frame, **keys).settings.school is None


@pytest.mark.parametrize(
    ("frame", "column"),
    [
        (FRAME.assign(school=FRAME["school"].mask(FRAME.index == 3)), "school"),
        (FRAME.assign(school=FRAME["school"].mask(FRAME["cnt"] == "AUT", 1)), "school"),
        (TIMSS.assign(JKZONE=TIMSS["JKZONE"].mask(FRAME.index == 3)), "JKZONE"),
        (TIMSS.assign(TOTWGT=TIMSS["TOTWGT"].mask(FRAME.index == 3)), "TOTWGT"),
        (pisa().assign(W_FSTR2=np.where(FRAME.index == 3, np.nan, 1)), "W_FSTR2"),
    ],
)
def test_an_unusable_design_is_refused_with_the_way_out(frame, column):
    with pytest.raises(bi.InputError, match=f"'{column}'.*'school = false'"):
        read(frame)
    assert read(frame, exclude="AUT").settings.school == "school"


def test_other_faults_are_not_blamed_on_the_design():
    with pytest.raises(bi.InputError, match="Q2") as refusal:
        read(FRAME.assign(Q2=FRAME["Q2"] + 1))
    assert "design" not in str(refusal.value)


def test_a_long_table_gives_the_wide_tables_design():
    wide = pisa().assign(id=FRAME.index % 12)  # students are numbered within schools
    others = [name for name in wide if not name.startswith("Q")]
    long = wide.melt(others, var_name="item", value_name="score")
    data = read(long, student="id", item_column="item", score_column="score")
    assert data.fingerprint() == read(wide, student="id").fingerprint() and data.design.replicates == 16


def test_each_cycle_has_its_own_design_and_the_written_study_loads_again(tmp_path):
    cycles = {}
    for cycle, frame in {"2003": NO_DESIGN, "2006": pisa(), "2009": FRAME}.items():
        cycles[cycle] = {"path": tmp_path / f"{cycle}.csv"}
        frame.to_csv(cycles[cycle]["path"], index=False)
    data = bi.Assessment.from_cycles(cycles, **KEYS)
    paragraph = methods_paragraph(run(data, tmp_path / "out"))
    assert "Schools were ignored in 2003:" in paragraph and "student weights in 2006 only" in paragraph
    assert "design of 2006 was adopted" in paragraph and "design of 2009 was adopted" in paragraph
    again = bi.load_study(tmp_path / "out").data
    assert again.fingerprint() == data.fingerprint() and not again.adopted


@pytest.mark.parametrize("declined", [True, False])
def test_every_output_says_whether_schools_were_ignored(tmp_path, capsys, declined):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    keys = 'path = "a.csv"\ncountry = "cnt"\nitems = "Q*"\n' + "school = false\n" * declined
    (study := tmp_path / "study.toml").write_text(f'[data]\n{keys}[multiverse]\ndif = ["none"]\n')
    out, texts = tmp_path / "out", []
    for command in (["check", str(study)], ["run", str(study), "--out", str(out), "--method", "ml", "--workers", "1"]):
        assert main(command) == 0
        texts.append(capsys.readouterr().out)
    paragraph = methods_paragraph(bi.open_results(out))
    top = (out / "report.html").read_text().partition('<ul id="findings">')[0]
    data = bi.load_study(out).data
    assert [WARNING in text for text in (*texts, top, paragraph, ml(data).attrs["notes"])] == [declined] * 5
    assert ["schools in 'school'" in text for text in (*texts, paragraph)] == [not declined] * 3
    assert "without student weights" in paragraph
    assert data.settings.school == (False if declined else "school")


def test_an_empty_table_is_still_refused():
    with pytest.raises(bi.InputError, match="no students"):
        read(pd.DataFrame())
