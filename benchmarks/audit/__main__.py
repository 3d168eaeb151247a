"""Run `python -m benchmarks.audit [WORLD...]`. It exits with 1 if a coverage lies outside 93% to 97%."""

import argparse
import sys
from pathlib import Path

import pandas as pd
from loky import get_reusable_executor

from benchmarks.audit.measure import audit_sample, large_sample, misses, summarised
from benchmarks.audit.worlds import WORLDS

parser = argparse.ArgumentParser("python -m benchmarks.audit", description=__doc__)
parser.add_argument("worlds", nargs="*", metavar="WORLD", help=f"by default all: {', '.join(WORLDS)}")
parser.add_argument("--samples", type=int, default=200, help="of each world, by ml and advi")
parser.add_argument("--nuts-samples", type=int, default=20)
parser.add_argument("--large", type=int, default=1_000_000, help="students in the sample that gives the truth")
parser.add_argument("--out", type=Path, help="a CSV file for every row")
arguments = parser.parse_args()
if unknown := set(arguments.worlds) - set(WORLDS):
    parser.error(f"unknown world {', '.join(unknown)}")

executor = get_reusable_executor(env={"OPENBLAS_NUM_THREADS": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"})
truths = {name: executor.submit(large_sample, WORLDS[name], arguments.large) for name in arguments.worlds or WORLDS}
jobs = [(["ml", "advi"], sample) for sample in range(arguments.samples)]
jobs += [(["nuts"], sample) for sample in range(arguments.nuts_samples)]
futures = [
    # No two worlds share students, so that their errors are independent.
    (
        name,
        executor.submit(
            audit_sample, WORLDS[name], truth.result(), methods, 10_000 * list(WORLDS).index(name) + sample
        ),
    )
    for name, truth in truths.items()
    for methods, sample in jobs
]
samples = pd.concat((future.result().assign(world=name) for name, future in futures), ignore_index=True)
# One world has too few samples by NUTS to tell, so its figures are counted over all of them.
table = summarised(samples.assign(world=samples["world"].mask(samples["method"] == "nuts", "all")))
if arguments.out:
    table.assign(data="simulated").to_csv(arguments.out, index=False)
missed = misses(table)
print(f"## Simulated data\n\n{table.round(2).fillna('').to_markdown(index=False)}\n")
print(f"## Outside 93% to 97%: {len(missed)} of {table['coverage'].count()}\n")
print(missed.dropna(axis="columns", how="all").round(2).to_markdown(index=False))
sys.exit(int(len(missed) > 0))
