"""PISA 2006 reading (OECD data): 18 specifications by ADVI and by ML, side by side."""

import argparse
from pathlib import Path

import bayesirt as bi

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("study", nargs="?", default=Path(__file__).parents[2] / "shared/data/pisa2006-reading/study.toml")
parser.add_argument("--out", help="a folder in which to keep the fits")
arguments = parser.parse_args()

results = bi.run(arguments.study, ["advi", "ml"], arguments.out)
columns = ["reference", "reference_se", "composite", "model_error", "total_se"]
for parameter, summary in results.summary().groupby("parameter"):
    print(
        f"\nCountry {parameter}s\n{summary.pivot(index='country', columns='method', values=columns).round(1).to_string()}"
    )
parts = results.compare().groupby("parameter")[["difference", "concurrent_part", "posterior_part"]]
print(
    f"\nADVI less ML, root mean square in points\n{parts.agg(lambda own: (own**2).mean() ** 0.5).round(2)}\n\n{results}"
)
raise SystemExit(3 if len(results.failures()) else 0)
