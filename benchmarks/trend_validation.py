"""Studies of trends on the simulated PISA 2000 and 2003 twin. Run `python -m benchmarks.trend_validation NAME...`."""

import sys
from collections.abc import Sequence

import numpy as np
import pandas as pd

import bayesirt as bi


def against_truth(
    seed: int, methods: Sequence[str], countries: int, size: int, settings: dict, **effects: float
) -> tuple[pd.DataFrame, bi.TrendResults]:
    """Reading trends with their true values. An interval in points is set against the truth in logits."""
    twin = bi.simulate_pisa2000_2003(seed, 2 * countries * size, countries, domains=["reading"], **effects)
    study = bi.Study(twin.assessment(), trend=bi.TrendSettings(**twin.tables["trend"] | settings))
    results = bi.run_trends(study, methods, seed=seed, workers=1, progress=False)
    assert results.failures().empty, results.failures()["faults"].tolist()
    table = results.trends()
    table["kind"] = np.where(table["trend"].str.endswith("conditional"), "conditional", "marginal")
    table = table.merge(twin.truth.rename(columns={"trend": "kind", "logits": "truth"}), on=["kind", "country"])

    def covers(logits: pd.Series) -> pd.Series:
        return (logits * table["se"] / table["se_logits"]).between(table["lower"], table["upper"])

    return table.assign(
        error=table["logits"] - table["truth"],
        covered=covers(table["truth"]),
        covers_large_sample=covers(table["truth"] + table["confounding"]),
    ), results


def coverage(samples: int, methods: Sequence[str] = ("ml", "advi"), countries: int = 28) -> pd.DataFrame:
    """Without drift, with DIF and booklet effects: the percentage of 95% intervals that hold each kind of truth."""
    tables = [
        against_truth(seed, methods, countries, 2000, {"hierarchical": False}, drift=0)[0] for seed in range(samples)
    ]
    return 100 * pd.concat(tables).pivot_table(["covered", "covers_large_sample"], "method", "trend")


def accuracy(samples: int, countries: int = 28) -> pd.DataFrame:
    """Under DIF and drift of one size: root mean square error in logits, coverage, and the paper's correlation."""
    runs = [
        against_truth(seed, ["advi"], countries, 4000, {"covariates": []}, dif=0.7, drift=2) for seed in range(samples)
    ]
    grouped = pd.concat(table for table, _ in runs).groupby("trend")
    table = pd.DataFrame(
        {
            "rmse": grouped["error"].agg(lambda own: np.sqrt(np.mean(own**2))),
            "coverage": 100 * grouped["covered"].mean(),
        }
    )
    table.loc["original", "correlation"] = np.mean(
        [results.link_correlations()["original_less_marginal_z"].item() for _, results in runs]
    )
    return table


STUDIES = {"coverage": lambda: coverage(15), "accuracy": lambda: accuracy(4)}

if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        print(f"## {name}\n{STUDIES[name]().round(3).to_string()}\n", flush=True)
