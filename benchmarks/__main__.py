"""Every benchmark, as Markdown tables. Run `python -m benchmarks [NAME...]`; docs/speed.md says what it needs."""

import sys
import tempfile
from pathlib import Path

from benchmarks.calibration import calibration
from benchmarks.features import growth, shapes, start, threads
from benchmarks.full_size import importing, multiverse, trends
from benchmarks.kernel import kernel
from benchmarks.regression import regression
from benchmarks.sampler import sampler

ALL = calibration, regression, sampler, kernel, shapes, growth, threads, start, multiverse, trends, importing
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in ALL}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"Unknown benchmark {', '.join(unknown)}. Known: {', '.join(BENCHMARKS)}.")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n## `{name}`\n\n{BENCHMARKS[name].__doc__}\n")
    with tempfile.TemporaryDirectory() as folder:
        headings: list[str] = []
        for row in BENCHMARKS[name](Path(folder)):
            if not headings:
                headings = list(row)
                print(f"| {' | '.join(headings)} |\n{'| --- ' * len(headings)}|")
            print(f"| {' | '.join(row.get(heading, '') for heading in headings)} |", flush=True)
