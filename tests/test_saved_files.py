"""Tables as people save them give the clean table's data, or a message that names the cause."""

import bz2
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesirt as bi
from bayesirt.data import columns
from bayesirt.data.scoring import NOT_GIVEN, OMITTED
from tests.conftest import KEYS, ml, read, small_frame

FRAME = small_frame()
CLEAN = read(FRAME).fingerprint()


def saved(path, frame=FRAME, **keys):
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    return bi.Assessment.from_file(path, **KEYS | keys)


def count(data, kind):
    return int((data.dataset["responses"] == kind).sum())


@pytest.mark.parametrize("mark", [",", "."])
@given(st.integers(1, 99))
def test_grouped_thousands_beside_hundreds_are_refused(mark, hundreds):
    with pytest.raises(bi.InputError, match="thousands separator"):
        columns.numbers(pd.Series(["987"] * hundreds + [f"1{mark}234"] * (100 - hundreds), name="w"), in_any_unit=True)


def test_three_digits_after_every_comma_are_settled_by_the_file_or_refused(tmp_path):
    frame = FRAME.assign(income=20 + FRAME["wgt"] + 0.001)
    text = frame.assign(**{name: frame[name].map("{:.3f}".format).str.replace(".", ",") for name in ("income", "wgt")})
    text.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    data = bi.Assessment.from_file(tmp_path / "a.csv", **KEYS)
    np.testing.assert_allclose(columns.numbers(data.column("income")), read(frame).column("income"))
    with pytest.raises(bi.InputError, match=r"'income'.*thousands separator"):
        ml(read(FRAME.assign(income=text["income"])), covariates="income")
    weights = read(FRAME.assign(wgt=text["income"])).dataset["weight"]
    assert weights.max() / weights.min() == pytest.approx(frame["income"].max() / frame["income"].min())


def test_replicate_weights_with_decimal_commas_get_one_reading(tmp_path):
    weight = np.where(FRAME.index > 700, 1.85, 20.124)
    factors = {f"r{one}": 0.5 + FRAME["school"] // 2**one % 2 for one in range(4)}
    frame = FRAME.drop(columns="escs").assign(wgt=weight, **{name: weight * own for name, own in factors.items()})
    frame.to_csv(tmp_path / "a.tsv", sep="\t", decimal=",", float_format="%.3f", index=False)
    keys = {"replicate_weights": "r?", "replicate_method": "fay:0.5"}
    ours, clean = bi.Assessment.from_file(tmp_path / "a.tsv", **KEYS | keys).dataset, read(frame, **keys).dataset
    np.testing.assert_allclose(ours["replicate_factor"], clean["replicate_factor"], rtol=1e-6)


def test_round_thousands_and_round_decimals_are_told_apart():
    with pytest.raises(bi.InputError, match="thousands separator"):
        columns.numbers(pd.Series(["1.000", "1.000", "1.250", "850"]))
    assert list(columns.numbers(pd.Series(["1.250", "2.125", "40.000"]))) == [1.25, 2.125, 40]


@pytest.mark.parametrize("rows", [[400], [100, 400]])
def test_an_open_quotation_mark_swallows_no_students(tmp_path, rows):
    frame = FRAME.assign(remark=np.where(FRAME.index.isin(rows), '"see teacher', "fine"))
    frame.to_csv(tmp_path / "a.tsv", sep="\t", index=False, quoting=3)
    with pytest.raises(bi.InputError, match=f"quotation mark in data row {rows[0] + 1}"):
        bi.Assessment.from_file(tmp_path / "a.tsv", **KEYS)


def test_a_sheet_with_nearly_the_same_header_is_a_rival_and_a_codebook_is_none(tmp_path):
    keys = {"item_table": pd.DataFrame({"item": FRAME.columns[:8]})}
    for name, other in (("rival", FRAME.drop(columns="Q1")), ("codebook", pd.DataFrame({"name": ["Q1"], "text": "a"}))):
        with pd.ExcelWriter(tmp_path / f"{name}.xlsx") as book:
            other.to_excel(book, sheet_name="first", index=False)
            FRAME.to_excel(book, sheet_name="second", index=False)
    assert bi.Assessment.from_file(tmp_path / "codebook.xlsx", **keys).dataset.sizes["student"] == 720
    with pytest.raises(bi.InputError, match="several sheets"):
        bi.Assessment.from_file(tmp_path / "rival.xlsx", **keys)


def test_codes_stay_where_a_whole_country_has_them():
    frame = FRAME.assign(Q1=FRAME["Q1"].mask(FRAME["cnt"] == "AUT", 9))
    assert count(read(frame, omitted=["", 9]), OMITTED) == 240


def test_a_grouped_school_number_is_not_another_school():
    assert list(columns.labels(pd.Series(["1", "1,000", "1,001"]))) == ["1", "1000", "1001"]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(
    ("cells", "keys", "expected"),
    [
        (["None", "Few", "Many"], {}, {"None", "Few", "Many"}),
        (["NA", "EU", "ASIA"], {}, {"NA", "EU", "ASIA"}),
        (["NA", "Europe", None], {}, {"NA", "Europe", ""}),
        (["NA", "Europe", "Asia"], {"categorical": "g"}, {"NA", "Europe", "Asia"}),
        (["NA", "1", "2"], {"categorical": "g"}, {"", "1", "2"}),
        (["NA", "girl", "boy"], {}, {"", "girl", "boy"}),
    ],
)
def test_a_word_for_missing_may_be_a_category(tmp_path, suffix, cells, keys, expected):
    data = saved(tmp_path / f"a{suffix}", FRAME.assign(g=cells * 240), groups="g", **keys)
    assert set(columns.labels(data.column("g"))) == expected
    assert ("240 cell(s) of 'NA' are taken as missing" in " ".join(data.notes)) == ("girl" in cells)


def test_stray_spellings_of_a_label_are_that_label():
    assert set(columns.labels(pd.Series(["girl", "girl", "Girl", "girl.", "ｇｉｒｌ"]))) == {"girl"}


@pytest.mark.parametrize("long", [False, True])
def test_a_code_that_spss_declares_missing_is_never_a_score(tmp_path, long):
    frame, keys = FRAME.assign(Q1=FRAME["Q1"].mask(FRAME.index % 10 == 0, 2), id=FRAME.index), {}
    if long:
        frame = frame.melt([name for name in frame if name[0] != "Q"], var_name="item", value_name="score")
        keys = {"item_column": "item", "score_column": "score", "student": "id"}
    pyreadstat.write_sav(frame, tmp_path / "a.sav", missing_ranges={"score" if long else "Q1": [{"lo": 2, "hi": 9}]})
    with pytest.raises(bi.InputError, match=r"'Q1' has the code 2, which the file declares missing.*'not_given'"):
        bi.Assessment.from_file(tmp_path / "a.sav", **KEYS | keys)
    assert count(bi.Assessment.from_file(tmp_path / "a.sav", omitted=2, **KEYS | keys), OMITTED) == 72


def test_a_code_for_not_given_equals_an_empty_cell():
    blank = FRAME.assign(Q1=FRAME["Q1"].mask(FRAME["cnt"] == "AUT"))
    assert read(blank.fillna(7), not_given=7).fingerprint() == read(blank).fingerprint()
    with pytest.raises(bi.InputError, match="under both 'not_given' and 'omitted'"):
        read(blank, not_given=7, omitted=7)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_empty_cells_can_be_omitted_but_not_those_of_another_booklet(tmp_path, suffix):
    frame = FRAME.assign(book=FRAME.index % 2, Q1=FRAME["Q1"].mask(FRAME.index % 5 == 0))
    frame["Q2"] = frame["Q2"].mask(frame["book"] == 0)
    data = saved(tmp_path / f"a{suffix}", frame, omitted=[""], booklet="book")
    assert (count(data, OMITTED), count(data, NOT_GIVEN)) == (144, 360)
    with pytest.raises(bi.InputError, match="'NA' is listed, but no item holds it as text"):
        saved(tmp_path / f"a{suffix}", frame, omitted=["NA"])


def test_a_long_tables_absent_row_is_not_an_empty_cell():
    long = FRAME.assign(id=FRAME.index).melt(["id", "cnt", "school", "wgt"], FRAME.filter(like="Q").columns, "item")
    long.loc[:9, "value"] = np.nan
    data = read(long.drop(range(10, 30)), student="id", item_column="item", score_column="value", omitted=[""])
    assert (count(data, OMITTED), count(data, NOT_GIVEN)) == (10, 20)


@pytest.mark.parametrize("name", ["a.xlsx", "a.zip"])
def test_several_sheets_are_stacked_if_asked_and_else_refused(tmp_path, name):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book, zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for country, own in FRAME.groupby("cnt"):
            own.to_excel(book, sheet_name=country, index=False)
            archive.writestr(f"{country}.csv", own.to_csv(index=False))
    with pytest.raises(bi.InputError, match=r"several sheets or files.*AUT"):
        bi.Assessment.from_file(tmp_path / name, **KEYS)
    assert bi.Assessment.from_file(tmp_path / name, sheets="*", **KEYS).fingerprint() == CLEAN
    one = bi.Assessment.from_file(tmp_path / name, sheets="AUT*", **KEYS)
    assert list(one.countries) == ["AUT"] and "and not NA" in one.notes[0]


def test_a_hidden_sheet_is_named_and_not_read(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx", engine="xlsxwriter") as book:
        FRAME[::2].to_excel(book, sheet_name="old", index=False)
        FRAME.to_excel(book, sheet_name="final", index=False)
        book.sheets["final"].activate()
        book.sheets["old"].hide()
    data = bi.Assessment.from_file(tmp_path / "a.xlsx", **KEYS)
    assert data.fingerprint() == CLEAN and "old (hidden)" in data.notes[0]


CSV = FRAME.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b::c.csv", CSV.encode()),
        ("a.csv", CSV.encode("cp1252")),
        ("comma-in-heading.csv", FRAME.rename(columns={"escs": "a (b, c)"}).to_csv(sep=";", index=False).encode()),
        ("break-in-heading.csv", FRAME.rename(columns={"escs": "a\nb"}).to_csv(index=False).encode()),
        ("break-in-cell.csv", FRAME.assign(remark="a, b\nc").to_csv(index=False).encode()),
        ("header-ends-in-comma.csv", f"{HEADER},\n{BODY}".encode()),
        ("a.csv.bz2", bz2.compress(CSV.encode())),
        ("a.csv.xz", lzma.compress(CSV.encode())),
        ("row-names.tsv", FRAME.set_axis(FRAME.index + 1).to_csv(sep="\t", index_label=False).encode()),
        ("trailing.csv", f"{HEADER}\n{BODY.replace(chr(10), ',' + chr(10))}".encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_files_give_the_clean_data(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert bi.Assessment.from_file(tmp_path / name, **KEYS).fingerprint() == CLEAN


def test_a_last_column_without_a_heading_shifts_nothing(tmp_path):
    (tmp_path / "a.csv").write_text(CSV.replace(",female\n", "\n"), "utf-8")
    with pytest.raises(bi.InputError, match="one field more than its header"):
        bi.Assessment.from_file(tmp_path / "a.csv", **KEYS)


@pytest.mark.parametrize("path", [r"data\responses.csv", r"C:\Users\me\a.csv"])
def test_a_backslash_in_a_study_file_is_named(tmp_path, path):
    (tmp_path / "study.toml").write_text(f'[data]\npath = "{path}"\nitems = "Q*"')
    with pytest.raises(bi.InputError, match="backslash"):
        bi.load_study(tmp_path)


def test_a_fraction_and_an_unlinked_booklet_are_named():
    with pytest.raises(bi.InputError, match=r"'Q1' has the value '0.5'.*a fraction"):
        read(FRAME.assign(Q1=FRAME["Q1"] / 2))
    frame = FRAME.assign(year=2000 + FRAME.index % 2, book=FRAME.index % 4).astype(
        {f"Q{n}": float for n in range(1, 9)}
    )
    frame.loc[frame["book"] == 1, "Q1":"Q5"] = frame.loc[frame["book"] == 3, "Q6":"Q8"] = np.nan
    table = pd.DataFrame({"item": [f"Q{n}" for n in range(1, 9)], "domain": "reading"})
    with pytest.raises(bi.InputError, match="booklet 1 has no item in common with the rest in reading 2001"):
        read(frame, cycle="year", booklet="book", item_table=table)


def test_an_equals_sign_may_be_in_a_groups_name_and_levels():
    name = "age (1=old)"
    data = read(FRAME.assign(**{name: FRAME["female"].map({0: "<=15", 1: ">=16"})}), groups=name)
    table = bi.groups(ml(data))
    assert set(table["variable"]) == {name} and set(table["group"]) == {"<=15", ">=16"}


@pytest.mark.parametrize("kind", ["category", object, "str"])
def test_no_kind_of_text_column_is_saved_as_a_formula(tmp_path, kind):
    bi.save_table(
        pd.DataFrame({"=name": pd.Series(["=SUM(A1)", None], dtype=kind), "x": [-1.5, 2]}), tmp_path / "a.csv"
    )
    assert (tmp_path / "a.csv").read_text().splitlines() == ["'=name,x", "'=SUM(A1),-1.5", ",2"]


def test_a_singular_matrix_is_a_failed_fit(monkeypatch):
    monkeypatch.setattr("bayesirt.inference.fitter.result_tree", lambda *_, **__: np.linalg.inv(np.zeros((2, 2))))
    with pytest.raises(bi.FitError, match="do not determine every parameter"):
        ml(read(FRAME))
    results = bi.run(bi.Study(read(FRAME), bi.Multiverse(dif="none")), ["ml"], progress=False)
    assert results.failures()["faults"].str.startswith("The answers do not determine").tolist() == [True]
