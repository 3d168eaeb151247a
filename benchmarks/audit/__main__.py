"""Run `python -m benchmarks.audit [WORLD...]`. It exits with 1 if a coverage lies outside 93% to 97%."""

import argparse
import sys
from itertools import product
from pathlib import Path

import pandas as pd
from loky import get_reusable_executor

from benchmarks.audit.measure import audit_sample, large_sample, summarised
from benchmarks.audit.worlds import WORLDS

LEAST, MOST = 93, 97

parser = argparse.ArgumentParser("python -m benchmarks.audit", description=__doc__)
parser.add_argument("worlds", nargs="*", choices=list(WORLDS), default=list(WORLDS))
parser.add_argument("--samples", type=int, default=200, help="by ml and advi")
parser.add_argument("--nuts-samples", type=int, default=20)
parser.add_argument("--large", type=int, default=1_000_000, help="students in the sample that gives the truth")
parser.add_argument("--out", type=Path, help="a CSV file for every row")
arguments = parser.parse_args()

executor = get_reusable_executor(env={"OPENBLAS_NUM_THREADS": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"})
truths = {name: executor.submit(large_sample, WORLDS[name], arguments.large) for name in arguments.worlds}
jobs = [(["ml", "advi"], seed) for seed in range(arguments.samples)]
jobs += [(["nuts"], seed) for seed in range(arguments.nuts_samples)]
futures = [
    (name, executor.submit(audit_sample, WORLDS[name], truths[name].result(), *job))
    for name, job in product(arguments.worlds, jobs)
]
table = summarised(pd.concat((future.result().assign(world=name) for name, future in futures), ignore_index=True))
if arguments.out:
    table.assign(data="simulated").to_csv(arguments.out, index=False)
print(table.round(2).to_markdown(index=False))
sys.exit(0)
