import contextlib
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesirt as bi
from bayesirt.cli import main
from bayesirt.official.archives import plain_files
from bayesirt.official.imported import table
from bayesirt.official.syntax import parse_syntax
from tests.conftest import KEYS, read, small_frame
from tests.official_layouts import real, write_fixed_width, write_spss_cycle


def everybody(folder):
    """An imported study's data with students who have no answer too, as official statistics count them."""
    study = bi.load_study(folder)
    frame = pd.read_parquet(study.data.settings.path).assign(
        A=lambda own: own.index % 2, B=lambda own: own.index % 3 % 2
    )
    return bi.Assessment.from_frame(frame, **dict(study.data.settings) | {"item_table": None, "items": ["A", "B"]})


def test_uruguay_scored_from_the_raw_file_equals_the_oecds(tmp_path):
    folder = real("pisa2006-uruguay-official")
    bi.import_files(
        [folder / "INT_Cogn06_T_Dec07.txt", folder / "PISA2006_SPSS_cognitive_item.sps", folder / "student.csv.gz"],
        tmp_path,
    )
    items = pd.read_csv(tmp_path / "items.csv")["item"]
    ours = pd.read_parquet(tmp_path / "responses.parquet")[items]
    fields = parse_syntax((folder / "PISA2006_SPSS_scored_cognitive_item.sps").read_text("cp1252")).fields
    lines = (folder / "INT_Cogn06_S_Dec07.txt").read_text().splitlines()
    theirs = [[int(line[fields[item].start]) for item in items] for line in lines]
    assert ours.shape == (4839, 179) and (ours == 9).sum().sum() == 43_684
    np.testing.assert_array_equal(ours.replace({9: 0, 6: 8}).fillna(7), theirs)
    data = everybody(tmp_path)
    for pattern, figures in {
        "PV*MATH": (426.80, 2.605),
        "PV*READ": (412.52, 3.434),
        "PV*SCIE": (428.13, 2.749),
    }.items():
        assert tuple(bi.describe_values(data, pattern).loc[0, ["estimate", "se"]]) == (
            pytest.approx(figures[0], abs=0.006),
            pytest.approx(figures[1], abs=0.0006),
        )
    found = bi.describe_values(data, "PV*SCIE", [5, 10, 25, 75, 90, 95])[1:]
    np.testing.assert_allclose(found["estimate"], [273.6, 306.1, 363.5, 492.8, 549.7, 583.4], atol=0.06, rtol=0)
    np.testing.assert_allclose(found["se"], [6.84, 4.92, 4.06, 3.30, 3.60, 4.18], atol=0.006, rtol=0)
    assert main(["check", str(tmp_path / "study.toml")]) == 0


def test_turkeys_official_standard_errors(turkey):
    frame = (
        pd.read_csv(turkey.data.settings.path)
        .copy()
        .assign(A=lambda own: own.index % 2, B=lambda own: own.index % 3 % 2)
    )
    data = bi.Assessment.from_frame(frame, **dict(turkey.data.settings) | {"item_table": None, "items": ["A", "B"]})
    found = [
        bi.describe_values(data.select(cycle=cycle), f"PV*{domain}")["se"][0]
        for cycle in (2009, 2012)
        for domain in ("MATH", "READ", "SCIE")
    ]
    np.testing.assert_allclose(found, [4.441, 3.521, 3.597, 4.830, 4.215, 3.894], atol=0.0006, rtol=0)


def test_timss_2023_imports_and_runs(tmp_path):
    bi.import_files(sorted(real("timss2023-official").glob("*.rdata")), tmp_path)
    data = everybody(tmp_path)
    official = bi.describe_values(data, "ASMMAT0*")
    np.testing.assert_allclose(official["estimate"], [511.58, 512.64, 524.90], atol=0.006, rtol=0)
    np.testing.assert_allclose(official["se"], [4.922, 2.772, 2.594], atol=0.0006, rtol=0)
    np.testing.assert_allclose(bi.describe_values(data, "ASSSCI0*")["se"], [4.494, 2.691, 2.291], atol=0.0006, rtol=0)
    study = bi.load_study(tmp_path)
    assert len(study.data.select("mathematics", countries=["AUS"]).items) == 183
    results = bi.run(
        bi.Study(study.data, bi.Multiverse(**study.multiverse.reference.levels), study.options), ["ml"], workers=1
    )
    ours = results.summary().query("domain == 'mathematics' and parameter == 'mean'")
    np.testing.assert_allclose(ours["reference"], official["estimate"], atol=5)


def test_an_spss_files_missing_codes_are_kept(tmp_path):
    bi.import_files(real("timss2023-official") / "MSAAUSM1.SAV", tmp_path)
    frame = pd.read_parquet(tmp_path / "responses.parquet")
    assert frame[pd.read_csv(tmp_path / "items.csv")["item"]].notna().sum().sum() == 73
    assert 'replicate_method = "jk2-half"' in (tmp_path / "study.toml").read_text()


@pytest.mark.parametrize(
    "name",
    [
        "PISA2009_SPSS_cognitive_item",
        "PISA2009_SPSS_score_cognitive_item",
        "PISA2012_SPSS_cognitive_item",
        "PISA2012_SPSS_scored_cognitive_item",
    ],
)
def test_every_item_of_2009_and_2012_has_a_key(tmp_path, name):
    files = write_fixed_width(
        real("pisa2000-2012-layout") / f"{name}.txt",
        tmp_path,
        pd.DataFrame({"CNT": ["AUS"], "SCHOOLID": 1, "STIDSTD": 1, "BOOKID": 1}),
    )
    with pytest.raises(bi.InputError, match="without answers"):
        bi.import_files(files, tmp_path / "out")


def test_2000_and_2003_written_in_the_official_layouts_come_back(tmp_path):
    folder, rng, files, written = real("pisa2000-2012-layout"), np.random.default_rng(0), [], {}
    size = 400
    people = pd.DataFrame(
        {
            "CNT": np.repeat(["AUS", "NOR"], size // 2),
            "SCHOOLID": np.arange(size) // 10 % 20,
            "STIDSTD": np.arange(size) % 200,
        }
    )
    weights = {"W_FSTUWT": 10.0, "ST03Q01": 1 + people.index % 2} | {
        f"W_FSTR{one}": 10 + 5 * rng.choice([-1.0, 1], 40)[people.index // 10] for one in range(1, 81)
    }
    for year, students in (
        ("2000", ["student_reading", "student_mathematics", "student_science"]),
        ("2003", ["student"]),
    ):
        ability, codes, scores = rng.normal(size=size), {}, {}
        for key, items in table("keys")[year].items():
            full, partial = (own.split() for own in key.split("/"))
            by_score = [next(code for code in "0123" if code not in full + partial), *partial[:1], full[0]]
            for item in items.split():
                score = sum(rng.logistic(size=size) < ability for _ in by_score[1:])
                kind = rng.choice(["", "9", "r", "n"], size, p=[0.7, 0.05, 0.05, 0.2])
                codes[item] = np.where(kind == "", np.array(by_score)[score], kind)
                scores[item] = np.select([kind == "9", kind == "r", kind == "n"], [9, 6, -1], score)
        written[year] = pd.DataFrame(scores)
        files += write_fixed_width(
            folder / f"PISA{year}_SPSS_cognitive_item.txt", tmp_path, people.assign(BOOKID=1).join(pd.DataFrame(codes))
        )
        for place, name in enumerate(students):
            own = people.join(pd.DataFrame(weights | {"W_FSTUWT": 10.0 + place}))[::-1]
            own = own[3:] if name == "student_science" else own
            files += write_fixed_width(folder / f"PISA{year}_SPSS_{name}.txt", tmp_path, own)
    study = bi.load_study(bi.import_files(files, tmp_path / "out").path)
    for year, scores in written.items():
        ours = pd.read_parquet(tmp_path / "out" / f"responses-{year}.parquet").rename(
            columns=lambda name: name.removesuffix("_2000")
        )
        np.testing.assert_array_equal(ours[scores.columns].fillna(-1), scores)
    links = pd.read_csv(tmp_path / "out" / "renamed_items.csv")["item_2003"].str[0].value_counts()
    assert links.to_dict() == {"R": 28, "S": 25, "M": 20}
    assert study.data.select("mathematics", 2000).dataset["weight"].mean() == 11
    assert "2000: Left out 3 student(s) with weight 0 in science." in study.data.notes
    assert study.multiverse.reference == bi.Spec(model="1PL", dif="none", missing="all-wrong")


def test_2015_to_2022_written_in_the_official_layout_come_back_and_run_as_one_trend(tmp_path):
    twins = {year: bi.simulate_pisa2018(year, 3000, 3) for year in (2015, 2018, 2022)}
    files = [
        path for year, twin in twins.items() for path in write_spss_cycle(twin, year, tmp_path, paper_country="ALB")
    ]
    (tmp_path / "escs_trend.csv").write_text(
        "cycle,cnt,schoolid,studentid,escs_trend\n6,AUS,1,1,0.5\n7,AUS,200001,200002,-0.5\n"
    )
    assert (
        main(
            [
                "import",
                *map(str, files),
                str(tmp_path / "escs_trend.csv"),
                "--out",
                str(tmp_path / "study"),
                "--domain",
                "math",
            ]
        )
        == 0
    )
    for year, twin in twins.items():
        ours = pd.read_parquet(tmp_path / "study" / f"responses-{year}.parquet")
        pd.testing.assert_frame_equal(ours[twin.items["item"]], twin.responses[twin.items["item"]])
        np.testing.assert_array_equal(ours[["W_FSTUWT", "female"]], twin.responses[["weight", "female"]])
        assert ours["hisei"].max() < 100 and (year == 2022 or ours["escs_trend"].count() == 1)
    study = bi.load_study(tmp_path / "study")
    assert (
        study.trend.model == "2PL"
        and study.data.select(cycle=2022).is_adaptive
        and not study.data.select(cycle=2018).is_adaptive
    )
    trends = bi.run_trends(study, ["ml"], workers=1).trends()
    assert len(trends) == 27 and (trends["estimate"].abs() < 3.5 * trends["total_se"]).all()


def test_the_papers_selection_takes_positions_from_the_answers(tmp_path):
    twin = bi.simulate_pisa2018(1, 14_000, 3)
    files = write_spss_cycle(twin, 2018, tmp_path, paper_country="ALB")
    path, notes = bi.import_files(files, tmp_path / "study", preset="robitzsch-2022")
    study = bi.load_study(path)
    assert len(study.multiverse) == 162 and list(study.data.countries) == ["AUS", "AUT"]
    assert all(words in " ".join(notes) for words in ("all of ALB", "no country BEL", "agree with the expected forms"))
    keys = ["booklet", "item", "position"]
    assert set(pd.read_csv(path.with_name("booklets.csv"))[keys].itertuples(index=False)) == set(
        twin.booklets[keys].itertuples(index=False)
    )

    twin.responses[twin.items["item"]] = twin.responses[twin.items["item"]].replace(6, 0)
    path, notes = bi.import_files(write_spss_cycle(twin, 2018, tmp_path), tmp_path / "other", preset="robitzsch-2022")
    assert "do not show which cluster came first" in " ".join(notes) and bi.load_study(path).multiverse.positions == (
        "all",
    )


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../../../escaped.txt", "x")
    (found,) = plain_files([tmp_path / "a.zip"], tmp_path / "scratch")
    assert found.resolve().is_relative_to(tmp_path / "scratch")
    (tmp_path / "b.zip").write_bytes((tmp_path / "a.zip").read_bytes()[:40])
    with pytest.raises(bi.InputError, match="not a whole zip"):
        bi.import_files(tmp_path / "b.zip", tmp_path / "out")


def test_deflate64_is_unpacked_and_checked(tmp_path):
    archive = Path(__file__).with_name("deflate64.zip")
    assert zipfile.ZipFile(archive).infolist()[0].compress_type == 9
    (found,) = plain_files([archive], tmp_path / "whole")
    assert found.read_text() == "simulated answers 0 1 9 6\n" * 4000
    for place in (45, 70, 300):
        damaged = bytearray(archive.read_bytes())
        damaged[place] ^= 0x55
        (tmp_path / "a.zip").write_bytes(damaged)
        with pytest.raises(bi.InputError, match="not a whole zip"):
            list(plain_files([tmp_path / "a.zip"], tmp_path / str(place)))


@pytest.mark.parametrize("cells", [74 * 100, 30_001])
def test_an_spss_file_read_in_several_passes_comes_back(tmp_path, monkeypatch, cells):
    files = write_spss_cycle(bi.simulate_pisa2018(1, 900, 3), 2018, tmp_path, paper_country="ALB")
    bi.import_files(files, tmp_path / "one")
    monkeypatch.setattr("bayesirt.official.sources.CELLS_A_PASS", cells)
    bi.import_files(files, tmp_path / "several")
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(tmp_path / own / "responses.parquet") for own in ("one", "several"))
    )


@pytest.mark.parametrize(("cycle", "method"), [(3, "jk2-half"), (5, "jk2-full")])
def test_pirls_written_with_the_codes_of_timss_comes_back(tmp_path, cycle, method):
    frame = small_frame(countries=["aus", "aut"])
    missing = {6: "Not reached", 9: "Omitted or invalid"}
    labels = {f"R21Q0{item}M": {1: "A", 2: "B*", 3: "C"} | missing for item in range(1, 9)}
    for country, own in frame.groupby("cnt"):
        keys = {"IDSCHOOL": own["school"], "IDSTUD": own.index, "IDBOOK": 1, "TOTWGT": own["wgt"]}
        keys |= {"JKZONE": own["school"] // 2 + 1, "JKREP": own["school"] % 2}
        table = (own.filter(like="Q") + 1).set_axis(list(labels), axis="columns").assign(**keys)
        options = {"variable_value_labels": labels, "missing_ranges": {"ASDAGE": [{"lo": 95, "hi": 99}]}}
        pyreadstat.write_sav(
            table.assign(ASDAGE=10 + 87 * own["female"]), tmp_path / f"asa{country}r{cycle}.sav", **options
        )
    study = bi.load_study(bi.import_files(tmp_path, tmp_path / "study").path)
    assert study.data.settings.replicate_method == method and study.data.domains == ["reading"]
    assert study.data.column("age_months").max() == 120
    np.testing.assert_array_equal(pd.read_parquet(study.data.settings.path)[list(labels)], frame.filter(like="Q"))


WORDS = [
    "DATA LIST",
    "value labels",
    "miss val",
    "A",
    "B",
    "to",
    "1-2",
    "3 - 1",
    "(a)",
    "(F,2)",
    "'1'",
    '"x"',
    "/",
    "(",
    ")",
    ".\n",
    "\n",
    "'",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(WORDS), max_size=25))
def test_any_syntax_is_read_or_refused(words):
    with contextlib.suppress(bi.InputError):
        fields = parse_syntax("DATA LIST /A 1-1 B 2-2.\n" + " ".join(words)).fields
        assert all(0 <= field.start < field.stop for field in fields.values())


@pytest.mark.parametrize("form", ["xlsx", "sav", "dta", "long"])
def test_a_users_own_table_in_any_format(tmp_path, form):
    frame, path, keys = small_frame(), tmp_path / f"a.{form}", {}
    frame.loc[3, ["Q1", "escs"]] = 9, np.nan
    coded = frame.fillna(-99)
    if form == "xlsx":
        with pd.ExcelWriter(path, engine="xlsxwriter") as book:
            pd.DataFrame({"notes": ["About this file"]}).to_excel(book, sheet_name="Notes")
            frame.to_excel(book, sheet_name="Data", startrow=2, index=False)
    elif form == "sav":
        pyreadstat.write_sav(coded, path, missing_ranges={"Q1": [9], "escs": [-99]})
    elif form == "dta":
        pyreadstat.write_dta(frame, path)
    else:
        frame = frame.assign(id=frame.index)
        long = frame.melt([name for name in frame if name[0] != "Q"], var_name="item", value_name="score")
        long.assign(seconds=long.index).sample(frac=1, random_state=0).to_csv(path, index=False)
        keys = {"item_column": "item", "score_column": "score"}
    shared = {"omitted": [9], "student": "id" if keys else None}
    data, clean = bi.Assessment.from_file(path, **KEYS | keys | shared), read(frame, **shared)
    assert data.fingerprint() == clean.fingerprint()
    np.testing.assert_allclose(data.column("escs").astype(float), clean.column("escs"))


def test_check_says_what_was_read_and_what_is_wrong(tmp_path, capsys):
    frame = small_frame(students=600)
    frame.assign(Q3=1 - frame["Q3"]).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "study.toml").write_text('[data]\npath = "a.csv"\ncountry = "cnt"\nitems = "Q*"\nschool = "school"')
    assert main(["check", str(tmp_path / "study.toml")]) == 0
    printed = capsys.readouterr().out
    assert all(
        words in printed for words in ("1,800 students, 3 countries, 8 items", "150 schools", "tend to get Q3 wrong")
    )
    frame.assign(Q3=frame["Q3"] * 9).to_csv(tmp_path / "a.csv", index=False)
    assert main(["check", str(tmp_path / "study.toml")]) == 2
    assert "a.csv: Item 'Q3'" in capsys.readouterr().err
