"""Gebhardt and Adams (2007): the paper's tables and Figures 2 to 5, from any trend study."""

import argparse
from pathlib import Path

import pandas as pd

import bayesirt as bi

SPAN = ["method", "domain", "from", "to", "country"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", help="without it, the simulated twin")
    parser.add_argument("--out", type=Path, default=Path("results/gebhardt-adams-2007"))
    parser.add_argument("--method", action="append", help="default: ml, the paper's")
    arguments = parser.parse_args()
    out = arguments.out
    study = bi.load_study(arguments.study or bi.simulate_pisa2000_2003().write(out / "simulated-data"))
    results = bi.run_trends(study, arguments.method or ["ml"], out)

    students = study.data.dataset[["weight"]].to_dataframe()
    trends, significance, split = results.trends(), results.table("significance"), results.table("covariate_split")
    tables = {
        "2": (
            "Students, and the sum of their weights",
            students.pivot_table("weight", "country", "cycle", aggfunc=["count", "sum"]),
        ),
        "3": (
            "Significance, without link error as in the paper",
            significance.pivot(index=SPAN, columns="trend", values="level_without_link_error"),
        ),
        "4-5": ("Relative difficulty of the link items, in logits", results.table("link_difficulty")),
        "4-5-correlations": (
            "Its correlation with original less marginal (published: 0.59 for reading)",
            results.link_correlations(),
        ),
        "6": ("Shifts in the covariates", results.table("covariate_shifts")),
        "7": (
            "Conditional less marginal, by its source",
            split.pivot_table("estimate", ["trend", *SPAN], "part", aggfunc="sum") if len(split) else pd.DataFrame(),
        ),
        "appendix": (
            "Trends in logits; SEs leave out link error, as in the paper",
            trends.pivot(index=SPAN, columns="trend", values=["logits", "se_logits"]),
        ),
    }
    for number, (title, table) in tables.items():
        print(f"\nTable {number}. {title}{' (SIMULATED data)' * results.simulated}\n{table.round(3).to_string()}")
        bi.save_table(table, out / f"table-{number}.csv", simulated=results.simulated)
    # The paper has reading in Figures 2 and 4, and science in 3 and 5.
    for method, domain, start, end in trends[SPAN[:4]].drop_duplicates().itertuples(index=False):
        for name, plot in (("z-scores", bi.plot_trend_z_scores), ("link-difficulty", bi.plot_link_difficulty)):
            file = "-".join(filter(None, ["figure", name, domain, start, end, method])).replace("/", "_")
            plot(results, method=method, domain=domain, start=start, end=end).save(out / f"{file}.png", scale_factor=2)
    print(f"\n{results}\nTables and figures are in {out}")
    return 3 if len(results.failures()) else 0


if __name__ == "__main__":
    raise SystemExit(main())
