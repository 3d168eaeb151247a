"""Simulated files of PISA 2018's shape: 600,000 x 3,589 and 600,000 x 1,118, zipped."""

import struct
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat

ROWS, COPIES = 2_000, 300
CODES = {0: "No credit", 1: "Full credit", 6: "Not Reached", 7: "Not Applicable", 8: "Invalid", 9: "No Response"}


def write_copies(table: pd.DataFrame, archive: Path, member: str, **options: object) -> None:
    """An SPSS file of many copies of a small one's rows, since writing it whole would take 17 GB of memory."""
    small = archive.with_suffix(".sav")
    pyreadstat.write_sav(table, small, row_compress=True, **options)
    content, first_cell = small.read_bytes(), b"AAA     "
    # Each row starts 8 bytes before its country. The last row ends the file, so it is dropped.
    start, stop = content.index(first_cell) - 8, content.rindex(first_cell) - 8
    header = content[:80] + struct.pack("<i", ROWS * COPIES) + content[84:start]
    with (
        zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped,
        zipped.open(member, "w", force_zip64=True) as file,
    ):
        file.write(header)
        for copy in range(COPIES):
            file.write(content[start:stop].replace(first_cell, b"%03d     " % copy))


def write_files(folder: Path) -> list[Path]:
    rng, size = np.random.default_rng(0), ROWS + 1
    keys = {"CNT": ["AAA"] * size, "CNTSCHID": np.arange(size) // 30 * 1.0, "CNTSTUID": np.arange(size) * 1.0}
    booklet = np.arange(size) % 36
    columns, labels = keys | {"BOOKID": booklet + 1.0, "ADMINMODE": np.full(size, 2.0)}, {}
    for domain, count in (("M", 164), ("R", 440), ("S", 200)):
        for item in range(count):
            given = (booklet + item) % 36 < 3
            name = f"C{domain}{item:03}Q01S"
            columns[name], labels[name] = (
                np.where(given, rng.choice([0, 1, 6, 9], size, p=[0.4, 0.5, 0.03, 0.07]), np.nan),
                "(Scored Response)",
            )
    values = dict.fromkeys(labels, CODES)
    columns |= {
        f"X{other}": np.where((booklet + other) % 36 < 2, rng.uniform(0, 9e4, size), np.nan)
        for other in range(3589 - len(columns))
    }
    names = [
        "W_FSTUWT",
        *(f"W_FSTURWT{one}" for one in range(1, 81)),
        *(f"PV{one}{domain}" for one in range(1, 11) for domain in ("MATH", "READ", "SCIE")),
    ]
    students = keys | {name: rng.uniform(1, 600, size) for name in names}
    students |= {f"ST{other}": rng.integers(1, 5, size) * 1.0 for other in range(1118 - len(students))}
    options = {"column_labels": labels, "variable_value_labels": values}
    write_copies(pd.DataFrame(columns), folder / "cog.zip", "CY07_MSU_STU_COG.sav", **options)
    write_copies(pd.DataFrame(students), folder / "qqq.zip", "CY07_MSU_STU_QQQ.sav")
    return [folder / "cog.zip", folder / "qqq.zip"]
