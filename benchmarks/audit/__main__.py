"""Run `python -m benchmarks.audit [WORLD...]`. It exits with 1 if a coverage lies outside 93% to 97%."""

import argparse
import sys
from pathlib import Path

import pandas as pd
from loky import get_reusable_executor
from rich.console import Console
from rich.progress import track

from benchmarks.audit.measure import (
    METHODS,
    audit_sample,
    kept,
    large_sample,
    misses,
    nuts_beside_advi,
    overview,
    summarised,
)
from benchmarks.audit.worlds import WORLDS

parser = argparse.ArgumentParser("python -m benchmarks.audit", description=__doc__)
parser.add_argument("worlds", nargs="*", metavar="WORLD", help=f"by default all: {', '.join(WORLDS)}")
parser.add_argument("--samples", type=int, default=200, help="of each world, by ml and advi")
parser.add_argument("--nuts-samples", type=int, default=20)
parser.add_argument("--large", type=int, default=1_000_000, help="students in the sample that gives the truth")
parser.add_argument("--workers", type=int, help="by default one for each core")
parser.add_argument(
    "--keep", type=Path, help="a folder for finished samples, to go on from; empty it if the code changes"
)
parser.add_argument("--out", type=Path, help="a CSV file for every cell")
arguments = parser.parse_args()
if unknown := set(arguments.worlds) - set(WORLDS):
    parser.error(f"unknown world {', '.join(unknown)}")

one_thread = {"OPENBLAS_NUM_THREADS": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
executor = get_reusable_executor(arguments.workers, env=one_thread)
folder, large = arguments.keep, arguments.large
truths = {
    name: executor.submit(kept, folder, f"{name} {large}", large_sample, WORLDS[name], large)
    for name in arguments.worlds or WORLDS
}
jobs = [(sample / arguments.samples, sample, METHODS) for sample in range(arguments.samples)]
jobs += [(sample / arguments.nuts_samples, sample, ["nuts"]) for sample in range(arguments.nuts_samples)]
futures = []
# In turns, so that an interrupted run has done the same share of every world and method.
for _, sample, methods in sorted(jobs):
    for name, truth in truths.items():
        seed = 10_000 * list(WORLDS).index(name) + sample  # no two worlds share students
        label = f"{name} {large} {'+'.join(methods)} {sample}"
        future = executor.submit(kept, folder, label, audit_sample, WORLDS[name], truth.result(), methods, seed)
        futures.append((name, future))
finished = track(futures, "Samples", console=Console(stderr=True))
samples = pd.concat((future.result().assign(world=name) for name, future in finished), ignore_index=True)
# One world has too few samples by NUTS to tell, so its figures are counted over all of them.
table = summarised(samples.assign(world=samples["world"].mask(samples["method"] == "nuts", "all")))
if arguments.out:
    table.assign(data="simulated").to_csv(arguments.out, index=False)
missed = misses(table)
print(f"## Simulated data\n\n{table.round(2).astype(object).fillna('').to_markdown(index=False)}\n")
print(f"## By world\n\n{overview(table).round(1).to_markdown(index=False)}\n")
print(f"## NUTS beside ADVI\n\n{nuts_beside_advi(samples).round(2).to_markdown(index=False)}\n")
print(f"## Outside 93% to 97%: {len(missed)} of {table['coverage'].count()}\n")
print(missed.dropna(axis="columns", how="all").round(2).to_markdown(index=False))
sys.exit(int(len(missed) > 0))
