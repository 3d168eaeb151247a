"""The order of cycles, and covariates that change their meaning between them."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import bayesirt as bi
from bayesirt.report.checked import describe_study
from bayesirt.report.findings import trend_findings
from tests.conftest import KEYS, read, small_frame

FRAMES = [small_frame(seed, countries=("A", "B")) for seed in range(3)]


def stacked(names, frames=FRAMES):
    return pd.concat([frame.assign(wave=name) for name, frame in zip(names, frames, strict=False)], ignore_index=True)


def trends(data, methods=("ml",), plausible_values=5, **settings):
    study = bi.Study(data, trend=bi.TrendSettings(plausible_values=plausible_values, **settings))
    return bi.run_trends(study, methods, workers=1, progress=False)


@pytest.mark.parametrize(
    "names",
    [
        ["wave 2", "wave 10"],
        ["spring 2019", "autumn 2020"],
        ["11/2019", "03/2020"],
        ["2018-19", "2021-22"],
        ["9", "10"],
    ],
)
def test_years_and_numbers_order_the_cycles(names):
    assert read(stacked(names[::-1]), cycle="wave").cycles == names


def test_named_cycles_keep_the_declared_order(tmp_path):
    names = ["pre", "mid", "end"]
    for name, frame in zip(names, FRAMES, strict=True):
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    assert (
        bi.Assessment.from_cycles({name: {"path": tmp_path / f"{name}.csv"} for name in names}, **KEYS).cycles == names
    )
    frame = stacked(names)
    assert read(frame.assign(wave=pd.Categorical(frame["wave"], names, ordered=True)), cycle="wave").cycles == names
    with pytest.raises(bi.InputError, match=r"do not tell which cycle came first.*'cycle_order'"):
        trends(read(frame, cycle="wave"))
    with pytest.raises(bi.InputError, match="cycle in 'cycle_order' 'end'"):
        read(frame, cycle="wave", cycle_order=names[:2])
    named, numbered = (
        trends(read(stacked(own), cycle="wave", cycle_order=own, groups="female"), ["ml", "laplace"], 100).estimates()
        for own in (names, ["1", "2", "3"])
    )
    assert named["from"].map(dict(zip(names, "123", strict=True))).equals(numbered["from"])
    # The two differ in their random numbers alone.
    assert (np.abs(named["estimate"] - numbered["estimate"]) < 0.5 * numbered["se"]).all()
    np.testing.assert_allclose(named["total_se"], numbered["total_se"], rtol=0.25)


@pytest.mark.parametrize(
    ("earlier", "later"), [(("M", "F"), ("Male", "Female")), (("M", "F"), ("M", "W")), ((0, 1), (1, 2)), ((0, 1), "MF")]
)
@pytest.mark.parametrize("role", ["covariate", "group"])
def test_categories_that_were_renamed_are_refused(earlier, later, role):
    frames = [
        own.assign(sex=own["female"].map(dict(enumerate(codes))))
        for own, codes in zip(FRAMES, (earlier, later), strict=False)
    ]
    data = read(stacked([2000, 2003], frames), cycle="wave", groups=["sex"] * (role == "group"))
    with pytest.raises(bi.InputError, match="categories of 'sex' between 2000 and 2003 in A differ"):
        trends(data, covariates=["sex"] * (role == "covariate"))


@pytest.mark.parametrize(
    ("change", "words"),
    [(lambda x: 2 * x, "its SD changes"), (lambda x: x + 2, "its mean moves"), (np.round, "whole numbers"), (None, "")],
)
def test_a_break_in_a_covariate_is_named_by_check_and_the_findings(change, words):
    later = FRAMES[1].assign(escs=change(FRAMES[1]["escs"])) if change else FRAMES[1]
    data = read(stacked([2000, 2003], [FRAMES[0], later]), cycle="wave")
    checked = describe_study(bi.Study(data, trend=bi.TrendSettings(covariates=["escs", "female"])))
    for text in (" ".join(checked), " ".join(trend_findings(trends(data, covariates=["escs", "female"])))):
        assert words in text and text.count("may be a break in") == bool(change)


def test_years_of_two_digits_are_not_sorted(tmp_path):
    FRAMES[0].to_csv(path := tmp_path / "a.csv", index=False)
    for keys in ({}, {"cycle_order": ["99", "03"]}):
        assert bi.Assessment.from_cycles({"99": {"path": path}, "03": {"path": path}}, **KEYS | keys).cycles == [
            "99",
            "03",
        ]
    with pytest.raises(bi.InputError, match="do not tell which cycle came first"):
        trends(read(stacked(["T99", "T03"]), cycle="wave"))


def test_codes_whose_labels_swap_are_refused(tmp_path):
    for year, labels in ((2019, {0: "Boy", 1: "Girl"}), (2023, {0: "girl", 1: "boy"})):
        pyreadstat.write_sav(FRAMES[0], tmp_path / f"{year}.sav", variable_value_labels={"female": labels})
    data = bi.Assessment.from_cycles({year: {"path": tmp_path / f"{year}.sav"} for year in (2019, 2023)}, **KEYS)
    with pytest.raises(bi.InputError, match="'girl' is 1 in 2019 but 0 in 2023"):
        trends(data, covariates=["female"])


def test_turkeys_break_in_hisei_is_named(turkey):
    breaks = [line for line in "\n".join(describe_study(turkey)).splitlines() if "may be a break" in line]
    assert len(breaks) == 1 and "'hisei' between 2009 and 2012" in breaks[0]
