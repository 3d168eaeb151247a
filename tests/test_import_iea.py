"""The real files, codebook and workbooks of TIMSS and PIRLS."""

import shutil

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import bayesirt as bi
from bayesirt.data.scoring import NOT_GIVEN, NOT_REACHED, OMITTED
from bayesirt.official.blanks import recover_blanks
from bayesirt.official.credit import scored
from bayesirt.official.derived import derived_items
from bayesirt.official.iea import parse_file_name
from bayesirt.official.iea_items import item_credit, parse_name
from bayesirt.official.sources import open_sources
from tests.official_layouts import real, reference_run

MISSING = {6: "Not reached", 9: "Omitted or invalid"}


def write_file(path, answers, values, labels=None, **columns):
    """A simulated achievement file, in schools of 20."""
    school = np.arange(len(answers)) // 20
    keys = {"IDSCHOOL": school, "IDSTUD": np.arange(len(answers)), "IDBOOK": 1, "TOTWGT": 1.0}
    keys |= {"JKZONE": school // 2 + 1, "JKREP": school % 2}
    table = pd.concat([answers, pd.DataFrame(keys | columns)], axis="columns")
    pyreadstat.write_sav(table, path, column_labels=labels, variable_value_labels=values)
    return path


def ledger(folder):
    return pd.read_csv(folder / "ledger.csv", index_col="column", keep_default_na=False)


@pytest.mark.parametrize(
    ("name", "mathematics", "science", "mode"),
    [
        ("timss2019-official/asaturm7.rdata", 171, 169, "computer"),
        ("timss2019-official/bsaturm7.rdata", 206, 211, "computer"),
        ("timss2019-official/bsaturb7.rdata", 114, 118, "paper"),
        ("timss2023-grade8-official", 200, 212, "computer"),
    ],
)
def test_each_real_file_imports_and_runs(tmp_path, name, mathematics, science, mode):
    bi.import_files(real(".") / name, tmp_path, mode=mode)
    domains = pd.read_csv(tmp_path / "items.csv")["domain"].value_counts()
    assert (domains["mathematics"], domains["science"]) == (mathematics, science)
    official = bi.describe_values(bi.load_study(tmp_path).data, "?SMMAT0?")
    ours = reference_run(tmp_path).query("domain == 'mathematics' and parameter == 'mean'")
    np.testing.assert_allclose(ours["reference_se"], official["se"], rtol=0.15)


def test_a_bridge_sample_is_never_merged_into_its_country(tmp_path):
    files = sorted(real("timss2019-official").glob("bsa*"))
    for name, choices, expected in (
        ("main", {}, {"TUR": 4077}),
        ("both", {"regions": True}, {"TUR": 4077, "TUR-bridge": 1819}),
        ("paper", {"mode": "paper"}, {"TUR": 1819}),
    ):
        bi.import_files(files, tmp_path / name, **choices)
        assert pd.read_parquet(tmp_path / name / "responses.parquet")["country"].value_counts().to_dict() == expected
    assert ledger(tmp_path / "both").loc["MP52024", "reason"] == "joined to ME52024"
    means = reference_run(tmp_path / "both").query("parameter == 'mean' and domain == 'mathematics'")
    assert means["reference"].between(480, 505).all()


def test_paper_items_link_to_their_digital_twins_in_the_next_cycle(tmp_path):
    paper = shutil.copy(real("timss2019-official") / "bsaturb7.rdata", tmp_path / "bsanzlm7.rdata")
    path = bi.import_files([paper, real("timss2023-grade8-official")], tmp_path / "out").path
    links = pd.read_csv(path.with_name("renamed_items.csv"))
    earlier, later = (pd.read_csv(path.with_name(f"items-{year}.csv"))["item"] for year in (2019, 2023))
    twins = earlier[earlier.str.replace("P", "E", n=1).isin(later)]
    assert len(twins) and set(links["item_2019"]) == set(twins)
    assert (links["item_2019"].str[2:] == links["item_2023"].str[2:]).all()


def test_every_item_of_the_2011_codebook_is_kept_or_has_its_reason(tmp_path):
    book = pd.read_csv(real("codebooks") / "timss2011_grade8_achievement.csv.gz", index_col="FIELD_NAME")
    book, rng = book[book["FIELD_CODE"].str.contains("not reached", na=False)], np.random.default_rng(0)
    values = {
        name: {int(pair.rpartition(":")[2]): pair.rpartition(":")[0] for pair in codes.strip(";").split(";")}
        for name, codes in book["FIELD_CODE"].items()
    }
    answers = pd.DataFrame({name: rng.choice(list(codes), 200) for name, codes in values.items()})
    bi.import_files(
        write_file(tmp_path / "bsaausm5.sav", answers, values, book["FIELD_LABL"].to_dict()), tmp_path / "o"
    )
    found = ledger(tmp_path / "o")
    assert set(found.index) == set(book.index)
    assert found["reason"][~found["kept"]].str.fullmatch(r"part of \w+Z").tolist() == [True] * 31


def test_every_file_name_has_the_ieas_year():
    names = pd.read_csv(real("codebooks") / "iea_file_names.csv")
    names = names[names["S1"].str.match("TIMSS|PIRLS") & names["Name"].str.endswith("student_achievement")]
    for row in names.itertuples():
        parsed = parse_file_name(f"{row.Pop[:3]}AUS{row.Pop[3:]}.sav")
        assert parsed.year == str(row.Y) and (parsed.sample == "bridge") == (row.S2 == "Bridge")
        assert ("Advanced" in parsed.study) == (row.S1 == "TIMSSADVANCED")


def test_an_untidy_folder_a_blank_booklet_and_an_unearned_score(tmp_path):
    rng = np.random.default_rng(0)
    answers = pd.DataFrame(rng.choice([20, 79], (200, 3)), columns=["E11M01C", "E11M02C", "E11M03C"])
    values = {name: {20: "Correct", 10: "Partial", 79: "Incorrect", 96: "Not reached"} for name in answers}
    plausible = {"ASEREA01": rng.normal(560, 70, 200), "ASRREA01": rng.normal(500, 70, 200)}
    write_file(tmp_path / "asaause1.sav", answers, values, IDBOOK=[np.nan] + [1] * 199, **plausible)
    (tmp_path / "notes.csv").write_text("a,b\n1\n1,2,3\n")
    study = bi.load_study(bi.import_files(tmp_path, tmp_path / "out").path)
    assert study.options.scale.columns(study.data) == ["ASEREA01"]
    assert study.data.dataset["responses"].sum() == (answers[1:] == 20).sum().sum()


def test_1995_keeps_its_upper_grade_and_regions_are_no_countries(tmp_path):
    rng = np.random.default_rng(0)
    answers = pd.DataFrame(rng.integers(1, 3, (200, 3)), columns=["M012001", "M012002", "M012003"])
    values = {name: {1: "A*", 2: "B"} | MISSING for name in answers}
    for country, number in (("can", 124), ("cot", 9132)):
        write_file(tmp_path / f"bsa{country}m1.sav", answers, values, IDCNTRY=number, IDGRADER=1 + answers.index % 2)
    bi.import_files(tmp_path, tmp_path / "out")
    students = pd.read_parquet(tmp_path / "out" / "responses.parquet")
    assert set(students["country"]) == {"CAN"} and list(students["student"].astype(int)) == list(range(1, 200, 2))


@pytest.mark.parametrize(
    "spellings",
    [
        ("M052024", "MP52024", "ME52024"),
        ("S052015Z", "SE52015Z", "SE52015"),
        ("R031M17CZ", "R31M17CZ", "RP31M17", "RE31M17"),
    ],
)
def test_an_items_spellings_have_one_link(spellings):
    assert len({parse_name(name).link for name in spellings}) == 1
    assert parse_name("MN11001").link != parse_name("M011001").link


@pytest.mark.parametrize(
    "words",
    [("Incorrect", "Partially correct", "Almost correct", "Correct"), ("None", "Minimal", "Satisfactory", "Extensive")],
)
def test_a_three_point_item_is_scored_by_its_codes(words):
    values = {str(code): text for code, text in (dict(enumerate(words)) | MISSING).items()}
    assert item_credit("", values).by_code == {"0": 0, "1": 1, "2": 2, "3": 3, "6": NOT_REACHED, "9": OMITTED}


def australia(prefixes):
    (source,) = open_sources([real("timss2023-official") / "asaausm8.rdata"])
    names = [name for name in source.values if name.startswith(prefixes) and parse_name(name)]
    found = dict(source.read([*names, "IDBOOK"]))
    credit = {name: item_credit(source.labels[name], source.values[name]).by_code for name in names}
    return names, np.array([scored(found[name], credit[name], "") for name in names]).T, found["IDBOOK"].to_numpy(int)


def test_the_answers_alone_show_real_derived_items():
    names, scores, _ = australia(("SQ81R0", "ME71141", "ME8190"))
    found = {names[whole]: [names[part] for part in parts] for whole, parts in derived_items(scores)}
    assert found["SQ81R05"] == ["SQ81R05A", "SQ81R05B"]
    assert all(part.startswith(whole) for whole, parts in found.items() for part in parts)


@given(st.integers(0, 10**6), st.integers(2, 5), st.booleans())
def test_a_sum_or_an_all_right_is_derived_and_other_items_are_not(seed, parts, is_sum):
    rng = np.random.default_rng(seed)
    scores = (3 * rng.normal(size=(2000, 1)) > rng.logistic(size=(2000, 7))).astype(np.int8)
    assert not list(derived_items(scores))
    whole = scores[:, :parts].sum(axis=1) if is_sum else scores[:, :parts].min(axis=1)
    assert list(derived_items(np.column_stack([whole, scores]))) == [(0, list(range(1, parts + 1)))]


def test_blanked_answers_come_back_from_the_booklets():
    _, scores, booklet = australia(("ME", "MQ"))
    blanked = np.maximum(scores, NOT_GIVEN)
    assert recover_blanks(blanked.copy(), booklet, is_adaptive=True) == (True, False, False)
    assert recover_blanks(blanked.copy(), booklet % 2, is_adaptive=False) == (True, False, False)
    assert recover_blanks(blanked, booklet, is_adaptive=False) == (True, True, True)
    were_missing, are_omitted = scores < NOT_GIVEN, blanked == OMITTED
    assert are_omitted[were_missing].mean() > 0.95 and were_missing[are_omitted].mean() > 0.95


def pirls_answers(year, sheet, size, mean):
    """Simulated from the IEA's published parameters by the IEA's own formulas, under the names of its item information."""
    folder, rng = real("pirls-item-tables"), np.random.default_rng(year)
    information = pd.read_excel(folder / f"P{year % 100}_ItemInformation.xlsx", sheet, index_col=0, engine="calamine")
    if year == 2016:
        published = pd.read_excel(folder / "P16_IRTItemParameters.xlsx", index_col=0, engine="calamine").iloc[:, :12:2]
    else:
        sheets = pd.read_excel(folder / "P21_ItemParameters_Digital.xlsx", [0, 1], index_col=1, engine="calamine")
        published = pd.concat(own.iloc[:, 2:14:2].set_axis(range(6), axis="columns") for own in sheets.values())
    published.index = published.index.str.strip(" *")
    passage = pd.factorize(information.iloc[:, 0])[0]
    ability, booklet, answers, values = rng.normal(mean, 0.8, size), rng.integers(passage.max() + 1, size=size), {}, {}
    for place, (name, row) in enumerate(information.iterrows()):
        a, b, c, *steps = published.loc[name].astype(float) if name in published.index else (1, 0, np.nan)
        steps = [step for step in steps if np.isfinite(step)] or [0]
        logits = np.cumsum([0 * ability, *(1.7 * a * (ability - b + step) for step in steps)], axis=0)
        score = (rng.random(size) > softmax(logits, axis=0).cumsum(axis=0)).sum(axis=0)
        score = np.where(rng.random(size) < np.nan_to_num(c), 1, score)
        if row["Item Type"] == "MC":
            key = " ABCDEF".index(row["Key"])
            score, values[name] = np.where(score, key, 1 + (key == 1)), dict(enumerate("ABCDE", 1)) | MISSING
        else:
            values[name] = {code: f"{code} points" for code in range(row["Maximum Points"] + 1)} | MISSING
        answers[name] = np.where((passage[place] - booklet) % (passage.max() + 1) < 2, score, np.nan)
    return pd.DataFrame(answers), values, booklet, information


@pytest.mark.parametrize(
    ("year", "sheet", "file", "parameters", "items"),
    [(2016, "REA", "asaausr4.sav", "P16_IRT*", 175), (2021, "P21 Digital", "asaausr5.sav", "P21_*Digital*", 363)],
)
def test_the_ieas_workbooks_give_keys_units_and_its_own_scale(tmp_path, year, sheet, file, parameters, items):
    answers, values, booklet, information = pirls_answers(year, sheet, 8000, mean=0.3)
    folder = real("pirls-item-tables")
    files = [write_file(tmp_path / file, answers, values, IDBOOK=booklet), *folder.glob("*ItemInformation*")]
    study = bi.load_study(bi.import_files([*files, *folder.glob(parameters)], tmp_path / "out").path)
    table = pd.read_csv(tmp_path / "out" / "items.csv", index_col="item")
    assert len(table) == len(study.options.fixed_items) == items
    assert table["unit"].equals(information.iloc[:, 0].str.strip()[table.index].rename("unit"))
    assert set(table["format"]) == {"MC", "CR"} and table["subscale"].nunique() == 2
    # The names alone give the same passages.
    assert table.groupby([parse_name(name).unit for name in table.index])["unit"].nunique().max() == 1
    summary = reference_run(tmp_path / "out")
    assert (np.abs(summary["reference"] - [530, 80]) < 3 * summary["reference_se"]).all()
    with pytest.raises(bi.InputError, match="no label says what credit"):
        bi.import_files(files[0], tmp_path / "without")


def test_multiple_choice_items_get_the_3pl_and_by_item_is_the_reference(tmp_path):
    folder = real("timss2023-official")
    study = bi.load_study(bi.import_files(folder / "asaausm8.rdata", tmp_path, domains="math").path)
    assert study.multiverse.reference.model == "by-item"
    items = pd.read_csv(tmp_path / "items.csv").merge(pd.read_csv(folder / "g4_math_items.csv"), on="item")
    assert len(items) > 150
    np.testing.assert_array_equal(items["curve"] == "3PL", items["key"].notna())
    has_partial_credit = study.data.dataset["top_score"].sel(item=list(items["item"])) > 1
    np.testing.assert_array_equal(items["curve"] == "GPCM", has_partial_credit)
