"""The audit knows every error column, and a short run of it covers. All data are simulated."""

from dataclasses import replace

import pandas as pd
import pytest

from bayesirt.runs.scaling_tables import TABLES
from bayesirt.runs.trend_tables import TABLES as TREND_TABLES
from benchmarks.audit.claims import CLAIMS, unlisted
from benchmarks.audit.measure import audit_sample, large_sample, summarised, tables_of
from benchmarks.audit.worlds import WORLDS


@pytest.mark.parametrize(("world", "names"), [("skewed-guessing", TABLES), ("changing-sd", TREND_TABLES)])
def test_every_error_column_of_every_table_is_in_the_audit(world, names):
    tables = tables_of(
        replace(WORLDS[world], countries=3, schools=40, trend={"hierarchical": False}), ["ml", "advi"], 0
    )
    assert all(len(tables[name]) for name in names)
    assert {name: columns for name, table in tables.items() if (columns := unlisted(name, list(table)))} == {}
    assert all({claim.estimate, *claim.errors} <= set(tables[claim.table]) for claim in CLAIMS if claim.table in tables)


def test_a_new_error_column_is_noticed():
    assert unlisted("summary", ["total_se", "median_se", "p5_lower", "n_schools"]) == ["median_se", "p5_lower"]


@pytest.mark.parametrize("name", ["fixed-dif", "random-dif"])
def test_a_short_audit_covers(name):
    world = WORLDS[name]
    truth = large_sample(world, 400_000)
    samples = pd.concat(
        [audit_sample(world, truth, ["ml"], seed).assign(world=name) for seed in range(20)], ignore_index=True
    )
    coverage = summarised(samples).query("table in ('summary', 'differences')")["coverage"].dropna()
    assert len(coverage) >= 10 and coverage.between(89, 99.6).all()
