"""Inputs past the limits are refused before they fill the memory."""

import gzip
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest

import bayesirt as bi
from bayesirt.runs import memory
from tests.conftest import read, small_frame

CAP = 3 * 10**9
KEYS = 'country = "cnt"\nitems = "Q*"\n'
# One process tries every case, since starting Python takes longer than any refusal.
CAPPED = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({CAP}, {CAP}))
from bayesirt.cli import main
for arguments in sys.argv[1:]:
    assert main(arguments.split()) == 2, arguments
"""


def write_parquet(path, rows, columns):
    table = pa.table({f"Q{column}": np.zeros(1_000_000) for column in range(columns)})
    with pyarrow.parquet.ParquetWriter(path, table.schema) as file:
        for _ in range(rows // len(table)):
            file.write_table(table)


def write_oversized_files(folder):
    write_parquet(folder / "students.parquet", 11_000_000, 2)
    write_parquet(folder / "memory.parquet", 9_000_000, 45)
    (folder / "text.csv.gz").write_bytes(gzip.compress(b"0,1\n" * 2_500_000) * 500)
    small_frame(students=1, items=3001).to_csv(folder / "items.csv")
    small_frame(countries=[f"C{number}" for number in range(501)], students=2).to_csv(folder / "countries.csv")
    small_frame().replace({"Q1": {1: 20}}).to_csv(folder / "categories.csv")
    small_frame(countries=[f"C{number}" for number in range(20)], students=30, items=1500).to_csv(folder / "fit.csv")
    pd.DataFrame({"cnt": "A", "id": range(200_000), "score": 1}).eval("item = id % 2900").to_csv(folder / "long.csv")
    pyreadstat.write_sav(small_frame(), folder / "students.sav")
    content = (folder / "students.sav").read_bytes()
    (folder / "students.sav").write_bytes(content[:80] + struct.pack("<i", 20_000_000) + content[84:])
    with zipfile.ZipFile(folder / "large.zip", "w") as archive:
        archive.writestr("a.sav", "")
        archive.infolist()[0].file_size = 50 * 10**9


@pytest.mark.skipif(not psutil.LINUX, reason="the cap on memory is Linux's")
def test_past_each_limit_a_command_refuses_under_a_memory_cap(tmp_path):
    write_oversized_files(tmp_path)
    cutoffs = [f"rmsd:{number / 10_000}" for number in range(1, 6001)]
    studies = {
        "students.parquet": (KEYS, "11,000,000 students; the limit"),
        "students.sav": (KEYS, "20,000,000 students; the limit"),
        "memory.parquet": (KEYS, "needs 3.2 GB of memory"),
        "text.csv.gz": (KEYS, "GB of memory or more"),
        "items.csv": (KEYS, "3,001 items; the limit"),
        "countries.csv": (KEYS, "501 countries; the limit"),
        "categories.csv": (KEYS, "scores go up to 19"),
        "long.csv": ('student = "id"\nitem_column = "item"\nscore_column = "score"', "A row for each student needs"),
        "fit.csv": (f'{KEYS}[multiverse]\ndif = "random"', "This analysis needs"),
        "specs.csv": (
            f'{KEYS}[multiverse]\ndif = {cutoffs}\nmodel = ["1PL", "2PL"]',
            "12,000 specifications; the limit",
        ),
    }
    expected = {
        "import large.zip --out out": "50,000,000,000 unpacked bytes; the limit",
        "simulate pisa2018 --students 20000000 --out out": "20,000,000 students; the limit",
    }
    for name, (keys, message) in studies.items():
        (tmp_path / f"{name}.toml").write_text(f'[data]\npath = "{name}"\n{keys}')
        expected[f"run {name}.toml --out out"] = message
    run = subprocess.run([sys.executable, "-c", CAPPED, *expected], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for message, line in zip(expected.values(), run.stderr.splitlines(), strict=True):
        assert message in line
    assert not (tmp_path / "out").exists()


def test_the_workers_are_fitted_to_the_free_memory(data, monkeypatch):
    need = memory.MemoryEstimate(
        memory.data_bytes([data]),
        memory.fit_bytes(data, bayesian=True, dif_everywhere=True),
        10 * memory.tree_bytes(data),
    )
    monkeypatch.setattr(memory, "cpu_count", lambda: 8)
    for room, workers in ((0.2, 1), (3.5, 3), (100, 8)):
        monkeypatch.setattr(memory, "free_memory", lambda room=room: room * (memory.PROCESS + need.fit))
        assert need.workers() == workers


def test_a_run_with_little_memory_starts_no_worker(data, monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 10**9)
    monkeypatch.setattr("bayesirt.runs.scalings.SMALL_ML", 0)
    monkeypatch.delattr("bayesirt.runs.executors.in_workers")
    assert bi.run(bi.Study(data, bi.Multiverse(model=["2PL", "1PL"])), ["ml"]).failures().empty


def test_running_out_of_memory_stops_the_run_and_is_no_failed_fit(monkeypatch):
    monkeypatch.setattr("bayesirt.inference.fitter.result_tree", lambda *_, **__: np.empty(10**18, bool))
    with pytest.raises(bi.RunError, match="ran out of memory"):
        bi.run(bi.Study(read(small_frame()), bi.Multiverse(dif="none")), ["ml"])
