"""Reading from PISA 2006 to 2022 (OECD data) in the countries that took both, with all items, linked through 12."""

import argparse
from pathlib import Path

import bayesirt as bi

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", type=Path, default=Path(__file__).parents[2] / "shared/data")
parser.add_argument("--method", action="append", help="default: ml")
parser.add_argument("--out")
arguments = parser.parse_args()
early, late = arguments.data / "pisa2006-reading", arguments.data / "pisa2022-reading"

cycles = {
    2006: {
        "path": early / "responses.csv.gz", "item_table": early / "items.csv", "country": "cnt", "school": "SCHOOLID",
        "weight": "wgt", "replicate_weights": "wgt_rw*", "replicate_method": "fay:0.5",
    },
    2022: {"path": late / "responses.parquet", "items": "?R[0-9]*", "country": "CNT", "weight": "W_FSTUWT", "adaptive": True},
}  # fmt: skip
data = bi.Assessment.from_cycles(cycles, renamed_items=late / "links-to-2006.csv")
results = bi.run_trends(bi.Study(data, trend=bi.TrendSettings(model="2PL")), arguments.method or ["ml"], arguments.out)
table = results.trends().pivot(index="country", columns=["method", "trend"], values=["estimate", "se", "link_error"])
print(*results.manifest["data"], table.round(1).to_string(), table["estimate"].describe().round(1), results, sep="\n")
print(
    "\nThe test moved from paper to computer between these cycles, and that move is confounded with every trend here.\n"
    "The 2022 file has no schools or replicate weights, so its share of each SE is too small."
)
raise SystemExit(3 if len(results.failures()) else 0)
