"""PISA's real files and codebooks."""

import re
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import bayesirt as bi
from bayesirt.official.pisa_items import item_columns
from bayesirt.official.sources import Source
from bayesirt.official.syntax import parse_syntax
from tests.official_layouts import codebook, real, reference_run, write_fixed_width, write_spss_cycle


def ledger(folder, name="ledger.csv"):
    return pd.read_csv(folder / name, index_col="column", keep_default_na=False)


@pytest.mark.parametrize("year", [2015, 2022])
def test_every_scored_column_of_a_codebook_is_kept_or_has_its_reason(tmp_path, year):
    """The file is simulated: each student answers one column in ten, in one mode, with any of its codes."""
    book, rng = codebook(real("codebooks") / f"pisa{year}_cognitive.csv.gz"), np.random.default_rng(0)
    size, values = 400, {}
    table = {"CNT": "AAA", "CNTSCHID": 1.0, "CNTSTUID": np.arange(size) * 1.0, "BOOKID": 1.0}
    for name, (_, codes) in book.items():
        if any(re.search("credit|correct", text, re.IGNORECASE) for text in codes.values()):
            values[name] = {int(re.search(r"\d+", code)[0]): text for code, text in codes.items() if code[0] != "S"}
            version = "CDP".find(name[0]) // 2 % 3
            table[name] = np.where(np.arange(size) % 3 == version, rng.choice(list(values[name]), size), np.nan)
    options = {"column_labels": {name: book[name][0] for name in values}, "variable_value_labels": values}
    pyreadstat.write_sav(pd.DataFrame(table), tmp_path / f"PISA_{year}_COG.sav", **options)
    bi.import_files(tmp_path, tmp_path / "out")
    found = ledger(tmp_path / "out")
    assert set(found.index) == {name.upper() for name in values} and (found["kept"] == (found["reason"] == "")).all()
    assert set(found.index[found["kept"]]) == set(pd.read_csv(tmp_path / "out" / "items.csv")["item"])
    reasons = found["reason"].str.extract("(^joined to|^part of|^no score|^the reading fluency|^$)")[0]
    assert reasons.notna().all() and (reasons == "no score").sum() == (9 if year == 2022 else 0)
    assert list(found.index[found["kept"] & found.index.str.contains("R219Q01")]) in (
        ["DR219Q01EC", "DR219Q01C"],
        ["DR219Q01C", "DR219Q01EC"],
    )
    assert found.loc["DS646Q04C", "kept"] and found.loc["R055Q05", "reason"] == "joined to DR055Q05C"
    if year == 2022:
        assert found.loc[["PM604P505A", "PR302PC02S", "PRPML003", "PR930D004S", "PM411Q01A", "PM919Q01A"], "kept"].all()


def test_the_2018_codebook_gives_the_82_mathematics_items():
    book = pd.read_csv(real("pisa2018-layout") / "CY07_MSU_STU_COG_first6rows_codebook.csv", keep_default_na=False)
    values = {name: {"": text} for name, text in zip(book["name"], book["values"], strict=True)}
    listed = item_columns(Source("", "", dict(zip(book["name"], book["label"], strict=True)), None, values), 2018)
    kept = listed.query("reason == '' and domain == 'mathematics' and on_paper == False")
    assert set(kept["item"]) == set(pd.read_csv(real("pisa2018-layout") / "pisa2018_math_items.csv").iloc[:, 0])


def turkey_in_the_official_layout(folder, year, syntax):
    """Turkey's real answers, written back into the OECD's scored file and student file."""
    frame = pd.read_csv(real("pisa-turkey-trend") / "responses.csv.gz").query("year == @year").reset_index(drop=True)
    layouts = real("pisa2000-2012-layout")
    keys = pd.DataFrame({"CNT": "TUR", "SCHOOLID": frame["school"], "STIDSTD": frame["student"]})
    by_question = {re.sub("^P|[TD]$", "", name): name for name in frame}
    answers = {
        field: frame.get(by_question.get(re.sub("^P|[TD]$", "", field)), frame["year"] * np.nan)
        for field in parse_syntax((layouts / syntax).read_text("cp1252")).fields
        if re.match(r"P?[MRS]\w{3}Q\d", field)
    }
    answers = pd.DataFrame(answers).replace(6, 8).fillna(7).astype(int)
    students = frame.filter(regex=r"^W_FST|^PV\d").assign(ST04Q01=2 - frame["female"])
    students["HISEI"] = frame["hisei"].fillna(99 if year == 2009 else 9999)
    return [
        *write_fixed_width(layouts / syntax, folder, keys.assign(BOOKID=frame["booklet"]).join(answers)),
        *write_fixed_width(layouts / f"PISA{year}_SPSS_student.txt", folder, keys.join(students)),
    ]


def test_turkeys_three_cycles_link_into_one_trend(tmp_path):
    files = [
        *turkey_in_the_official_layout(tmp_path, 2009, "PISA2009_SPSS_score_cognitive_item.txt"),
        *turkey_in_the_official_layout(tmp_path, 2012, "PISA2012_SPSS_scored_cognitive_item.txt"),
        real("pisa2015-turkey-official"),
    ]
    path, notes = bi.import_files(files, tmp_path / "out")
    assert pd.read_csv(path.with_name("items-2015.csv"))["domain"].value_counts()["science"] == 184
    assert pd.read_csv(path.with_name("renamed_items.csv"))["item_2015"].count() >= 178
    study = bi.load_study(path)
    assert study.trend.covariates == ("female",) and "HISEI changed its scale" in " ".join(notes)
    assert study.trend.missing == "all-wrong" and study.multiverse.missing == ("all-wrong",)
    results = bi.run_trends(study, ["ml"], workers=1, progress=False)
    trends = results.trends().query("trend == 'marginal'").set_index(["from", "to", "domain"])
    assert results.failures().empty and len(trends) == 9
    # The OECD's means for Turkey in 2015 are 420, 428 and 425, against 448, 475 and 463 in 2012.
    fall = trends.loc["2012", "2015"].loc[["mathematics", "reading", "science"]]
    assert (np.abs(fall["estimate"] - [-28, -47, -38]) < 2.5 * fall["total_se"]).all()


def test_turkey_2015_imports_and_runs(tmp_path):
    bi.import_files(real("pisa2015-turkey-official"), tmp_path)
    assert bi.load_study(tmp_path).multiverse.missing == ("all-wrong", "ignored")
    means = reference_run(tmp_path).query("parameter == 'mean'").set_index("domain")
    assert means.loc["science", "reference"] == pytest.approx(425.5, abs=0.1)


def test_the_oecds_scored_file_gives_its_scores(tmp_path):
    folder = real("pisa2006-uruguay-official")
    bi.import_files(folder, tmp_path / "raw")
    bi.import_files([*folder.glob("*_S_*"), *folder.glob("*scored*"), folder / "student.csv.gz"], tmp_path / "scored")
    raw, scored = (pd.read_parquet(tmp_path / name / "responses.parquet") for name in ("raw", "scored"))
    items = pd.read_csv(tmp_path / "raw" / "items.csv")["item"]
    pd.testing.assert_frame_equal(raw[items].replace(9, 0), scored[items])
    assert len(reference_run(tmp_path / "raw")) == 6


def renamed(twin, countries):
    twin.responses["country"] = twin.responses["country"].astype(str).replace(countries)
    return twin


def test_notes_regions_and_supplementary_files(tmp_path):
    main = write_spss_cycle(renamed(bi.simulate_pisa2018(1, 1800, 3), {"AUT": "QES"}), 2015, tmp_path)
    with zipfile.ZipFile(main[1], "a") as archive:
        archive.writestr("To Read.txt", "Two files.")
        archive.writestr("CY6_MS_CMB_STU_QQ2.sav", "never opened")
    (tmp_path / "more").mkdir()
    twin = renamed(bi.simulate_pisa2018(2, 1000, 2), {"AUS": "KAZ"})
    write_spss_cycle(twin, 2015, tmp_path / "more")
    more = [file.rename(file.with_name(file.name.replace("CMB", "CM2"))) for file in (tmp_path / "more").glob("*.sav")]
    path, notes = bi.import_files([*more, *main], tmp_path / "out")
    ours = pd.read_parquet(path.with_name("responses.parquet"))
    assert set(ours["country"]) == {"ALB", "AUS", "KAZ"}
    assert all(words in " ".join(notes) for words in ("To_Read.txt", "all of QES", "has a supplementary file"))
    added = ours[ours["country"] != "AUS"].reset_index(drop=True)
    pd.testing.assert_frame_equal(added[twin.items["item"]], twin.responses[twin.items["item"]])
    np.testing.assert_array_equal(added["W_FSTUWT"], twin.responses["weight"])
    assert "QES" in bi.load_study(bi.import_files(main, tmp_path / "all", regions=True).path).data.countries


def test_a_derived_item_that_nothing_marks_is_found_in_the_answers(tmp_path):
    twin = bi.simulate_pisa2018(1, 3000, 2)
    whole, *parts = twin.items["item"][twin.items["item"].str[1:5] == "M155"]
    answers = twin.responses[parts[:2]]
    twin.responses[whole] = answers.eq(1).all(axis=1).astype("Int8").mask(answers.isna().any(axis=1))
    bi.import_files(write_spss_cycle(twin, 2018, tmp_path), tmp_path / "out")
    found = ledger(tmp_path / "out")
    assert list(found.index[found["reason"].str.endswith("as the answers show")]) == parts[:2]
