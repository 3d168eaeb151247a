"""Text files, and tables of delimited text."""

import bz2
import csv
import gzip
import io
import lzma
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bayesirt.errors import InputError
from bayesirt.limits import check_limit, check_memory

SEPARATORS = ",;\t|"
TITLE_LINES = 50
COPIES_OF_TEXT = 4
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def read_text(path: Path) -> str:
    """A file's text, compressed or not."""
    with OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        return text_of(file, path)


def text_of(file: IO[bytes], path: Path) -> str:
    content = io.BytesIO()
    while content.write(file.read(1 << 24)):
        size = max(content.tell(), path.stat().st_size)
        check_limit("bytes of text", size, path.name)
        check_memory(COPIES_OF_TEXT * size, f"Reading {path.name}", "Save it as Parquet, with only the columns in use.")
    # A table is mostly digits and separators, so it must not be rejected for being unlike prose.
    text = charset_normalizer.from_bytes(
        content.getvalue(), cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False
    ).best()
    if text is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(text)


def header_likeness(line: str, expected: Sequence[str]) -> tuple[int, bool]:
    """How many of the expected names or globs a line holds, and whether it has several cells."""
    cells = [cell.strip().strip('"').strip().casefold() for cell in re.split(f"[{SEPARATORS}]", line)]
    found = sum(any(fnmatchcase(cell, name.casefold()) for cell in cells) for name in expected if name)
    return found, len(cells) > 1


def first_lines(text: str) -> list[str]:
    return list(islice(io.StringIO(text[:4_000_000], newline=None), TITLE_LINES))


def delimited_table(text: str, expected: Sequence[str]) -> pd.DataFrame:
    """The cells as text, from the line that is most like the header."""
    lines = first_lines(text)
    if not any(line.strip() for line in lines):
        raise ValueError("it is empty, or not text.")
    header = max(range(len(lines)), key=lambda row: header_likeness(lines[row], expected))
    has_separator = any(mark in lines[header] for mark in SEPARATORS)
    separator = csv.Sniffer().sniff(lines[header], SEPARATORS).delimiter if has_separator else ","
    names, *rows = csv.reader(lines[header:], delimiter=separator, skipinitialspace=True)
    has_extra_field = {len(row) for row in rows if any(row)} == {len(names) + 1}
    places = [str(place) for place in range(len(names) + has_extra_field)]
    frame = pyarrow.csv.read_csv(
        pa.BufferReader(text.encode()),
        pyarrow.csv.ReadOptions(skip_rows=header + 1, column_names=places, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(SEPARATORS + ' "\x1a') else "skip",
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(places, pa.large_string()), null_values=[""], strings_can_be_null=True
        ),
    ).to_pandas()
    if has_extra_field:
        frame = _without_extra_field(frame)
    return frame.set_axis(names, axis="columns")


def _without_extra_field(frame: pd.DataFrame) -> pd.DataFrame:
    """It is empty where rows end in a separator. R's write.table puts the row's name first, with no heading."""
    first, last = frame.iloc[:, 0].dropna(), frame.iloc[:, -1]
    if last.isna().all():
        return frame.iloc[:, :-1]
    if first.is_unique and first.str.fullmatch(r"[\d.]+").all() and first.iloc[0] == "1":
        return frame.iloc[:, 1:]
    raise ValueError(
        "its rows have one field more than its header. If they start with R's row names, save the table with "
        "row.names = FALSE; otherwise give every column a heading."
    )
