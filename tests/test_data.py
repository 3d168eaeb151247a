import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesirt as bi
from bayesirt.data.design import variance_factor
from benchmarks.common import figures
from tests.conftest import KEYS, ml, read, small_frame

FRAME = small_frame()
CSV = FRAME.to_csv(index=False)
SAVED = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "tabs in UTF-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "a byte order mark and CRLF": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "a title": ("PISA, a sample\n\n" + CSV).encode(),
    "empty rows": (CSV + "\n" + "," * (FRAME.shape[1] - 1) + "\n").encode(),
    "spaces after commas": CSV.replace(",", ", ").encode(),
    "scores as floats": FRAME.astype({"Q1": float, "school": float}).to_csv(index=False).encode(),
    "shuffled rows": FRAME.sample(frac=1, random_state=1).to_csv(index=False).encode(),
    "an index column": FRAME.to_csv().encode(),
    "other case": FRAME.rename(columns={"cnt": " CNT", "wgt": "Wgt "}).to_csv(index=False).encode(),
}


@pytest.mark.parametrize("variant", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_data(tmp_path, variant):
    (tmp_path / "a.csv").write_bytes(SAVED[variant])
    assert bi.Assessment.from_file(tmp_path / "a.csv", **KEYS).fingerprint() == read(FRAME).fingerprint()


def test_parquet_and_gzip_give_the_clean_data(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    for name in ("a.parquet", "a.csv.gz"):
        data = bi.Assessment.from_file(tmp_path / name, **KEYS)
        assert data.fingerprint() == read(FRAME).fingerprint()
        assert list(data.countries) == ["AUT", "NA", "Türkiye"]
        assert data.design.size == 60


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ({"Q2": FRAME["Q2"].mask(FRAME.index == 5, 9)}, {}, "'Q2'.*gap before 9.*omitted"),
        ({"Q2": FRAME["Q2"] + 1}, {}, "'Q2'.*start at 0"),
        ({"Q2": FRAME["Q2"].map({0: "A", 1: "B"})}, {}, "'Q2' has the value '[AB]'.*raw answer"),
        ({"wgt": FRAME["wgt"].mask(FRAME.index == 2)}, {}, "'wgt' is empty.*row 3"),
        ({"wgt": ["1,234", "987"] * 360}, {}, "decimal comma or a thousands separator"),
        ({"cnt": FRAME["cnt"].mask(FRAME.index == 0)}, {}, "'cnt' is empty in data row 1"),
        ({"id": 1}, {"student": "id"}, "appears again"),
        ({"school": 1}, {}, "has one school"),
        ({}, {"weight": "wgtt"}, "Did you mean 'wgt'"),
        ({}, {"wieght": "wgt"}, "Did you mean 'weight'"),
        ({}, {"replicate_weights": "r*"}, "needs 'replicate_method'"),
        ({}, {"exclude": ["Q11"]}, "Did you mean 'Q1'"),
    ],
)
def test_bad_input_is_refused_by_name(change, keys, message):
    with pytest.raises(bi.InputError, match=message):
        read(FRAME.assign(**change), **keys)


def test_a_country_without_common_items_is_refused():
    frame = FRAME.copy()
    frame.loc[frame["cnt"] == "NA", "Q1":"Q4"] = np.nan
    frame.loc[frame["cnt"] != "NA", "Q5":"Q8"] = np.nan
    with pytest.raises(bi.InputError, match="country NA has no item in common"):
        read(frame)


def test_what_tells_nothing_is_left_out_and_counted():
    blank = FRAME.head(2).assign(**{f"Q{item}": np.nan for item in range(1, 9)})
    data = read(pd.concat([FRAME.assign(Q9=1), blank]).assign(Q10=np.nan))
    assert data.fingerprint() == read(FRAME).fingerprint()
    assert all(
        words in " ".join(data.notes)
        for words in ("nobody was given: Q10", "same score: Q9", "2 student(s) with no answers")
    )


def test_exclusions_and_top_only_scoring():
    data = read(
        FRAME.assign(Q1=FRAME["Q1"] + FRAME["Q2"]),
        exclude=["Q8", "AUT", {"country": "NA", "item": "Q3"}],
        partial_credit="top-only",
    )
    responses = data.dataset["responses"]
    assert list(data.countries) == ["NA", "Türkiye"] and "Q8" not in data.items
    assert ((responses.sel(item="Q3") == -1) == (responses["country"] == "NA")).all()
    assert responses.sel(item="Q1").sum() == (FRAME["Q1"] & FRAME["Q2"])[FRAME["cnt"] != "AUT"].sum()


@settings(max_examples=5)
@given(st.integers(0, 1000), st.floats(1e-3, 1e4))
def test_order_names_and_the_scale_of_weights_change_nothing(seed, factor):
    changed = FRAME.sample(frac=1, random_state=seed).sample(frac=1, axis="columns", random_state=seed)
    changed = changed.assign(
        wgt=changed["wgt"] * factor, cnt=changed["cnt"].map({"AUT": "z", "NA": "y", "Türkiye": "x"})
    )
    ours, clean = (figures(ml(read(frame, school=None)), "summary")[:2] for frame in (changed, FRAME))
    np.testing.assert_allclose(ours[:, [2, 1, 0, 5, 4, 3]], clean, atol=1e-3)


def test_a_duplicated_student_equals_a_doubled_weight():
    doubled = FRAME.assign(wgt=FRAME["wgt"] * np.where(FRAME.index < 50, 2, 1))
    one, other = (figures(ml(read(frame)), "summary")[0] for frame in (doubled, pd.concat([FRAME, FRAME.head(50)])))
    np.testing.assert_allclose(one, other, atol=0.01)


def test_every_form_of_one_design_gives_one_standard_error():
    frame = FRAME.assign(zone=FRAME["cnt"] + (FRAME["school"] // 2).astype(str), half=FRAME["school"] % 2)
    jackknife = {
        f"r{school}": frame["wgt"] * np.where(frame["cnt"] + frame["school"].astype(str) == school, 0, 1)
        for school in set(frame["cnt"] + frame["school"].astype(str))
    }
    paired = figures(ml(read(frame, stratum="zone")), "summary")[1]
    for method in ("jk2-half", "jk2-full"):
        np.testing.assert_allclose(
            figures(ml(read(frame, jk_zone="zone", jk_rep="half", replicate_method=method)), "summary")[1],
            paired,
            rtol=1e-4,
        )
    by_school = figures(ml(read(frame)), "summary")[1]
    by_replicate = figures(
        ml(read(frame.assign(**jackknife), replicate_weights="r*", replicate_method="jk1")), "summary"
    )[1]
    np.testing.assert_allclose(by_replicate, by_school * np.sqrt(59 / 60), rtol=1e-3)
    assert variance_factor("fay:0.5", 80) == 1 / 20


@pytest.mark.parametrize(
    ("column", "code"), [("escs", 999), ("escs", -99), ("escs", 9999997), ("female", 9), ("female", 7)]
)
def test_a_covariates_undeclared_missing_code_is_refused(column, code):
    frame = FRAME.assign(**{column: FRAME[column].mask(FRAME.index % 20 == 0, code)})
    with pytest.raises(bi.InputError, match=f"'{column}' has the value {code},"):
        ml(read(frame), covariates=column)


def test_counts_that_reach_nine_are_no_missing_codes():
    frame = FRAME.assign(siblings=np.minimum(np.random.default_rng(0).geometric(0.45, len(FRAME)) - 1, 9))
    assert frame["siblings"].max() == 9
    assert list(ml(read(frame), covariates="siblings")["term"].values) == ["siblings"]


def test_numbers_declared_categorical_equal_text():
    region = np.array([1, 2, 9])[FRAME.index % 3]
    coded = read(FRAME.assign(region=region), categorical="REGION")
    named = read(FRAME.assign(region=[f"r{number}" for number in region]))
    np.testing.assert_allclose(
        *(ml(data, covariates="region")["summary"]["coefficient"][:2] for data in (coded, named))
    )
    assert coded.fingerprint(("region",)) != read(FRAME.assign(region=region)).fingerprint(("region",))


def test_a_column_that_one_cycle_declares_categorical_is_so_in_all(tmp_path):
    FRAME.assign(region=FRAME.index % 3).to_csv(path := tmp_path / "a.csv", index=False)
    data = bi.Assessment.from_cycles({1: {"path": path}, 2: {"path": path, "categorical": "region"}}, **KEYS)
    assert list(data.column("region").cat.categories) == ["0", "1", "2"]
