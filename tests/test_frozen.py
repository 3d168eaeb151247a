"""The figures of a multiverse and of a trend, on simulated data, so that no refactoring moves them unseen.

A change that is meant to move them says so in the changelog. Samplers amplify rounding, so their figures may differ by
Monte Carlo error between machines.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import bayesirt as bi
from bayesirt.inference import imputation


def assert_as_frozen(table, name):
    frozen = pd.read_csv(Path(__file__).parent / "frozen" / f"{name}.csv")
    both = frozen.merge(table, on=list(frozen)[:-2], suffixes=("_frozen", ""), validate="one_to_one")
    assert len(both) == len(frozen) == len(table)
    tolerance = both["method"].map({"ml": 1e-3, "laplace": 0.05, "advi": 0.05, "nuts": 0.15}) * both["se_frozen"]
    for column in ("estimate", "se"):
        np.testing.assert_array_less((both[column] - both[f"{column}_frozen"]).abs(), tolerance)


def test_a_multiverse():
    data = bi.simulate_pisa2018(seed=3, students=3000, countries=4).assessment(groups=["female"])
    multiverse = bi.Multiverse(model=["2PL", "1PL"], dif=["rmsd:0.05", "none"])
    results = bi.run(
        bi.Study(data, multiverse, bi.Options(covariates=["escs"])), ["ml", "laplace", "advi", "nuts"], workers=1
    )
    assert_as_frozen(results.estimates(), "simulated-multiverse")


def test_a_trend(monkeypatch):
    """In the frozen table, students count alike towards their school's mean. test_trends.py tests their weighting."""
    members = imputation._members
    monkeypatch.setattr(imputation, "_members", lambda school, weight: members(school, np.ones(len(weight))))
    data = bi.simulate_pisa2000_2003(students=3600, countries=3, domains=["science"]).assessment(groups=["female"])
    study = bi.Study(data, trend=bi.TrendSettings(covariates=["female", "hisei"]))
    assert_as_frozen(bi.run_trends(study, ["ml", "laplace", "advi"], workers=1).estimates(), "simulated-trend")
