"""Files to DataFrames. Text files are read as text; `columns` gives the cells their meaning."""

import csv
import io
import re
import zlib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

import charset_normalizer
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bayesirt.errors import InputError

SEPARATORS = ",;\t|"
TITLE_LINES = 50


def read_text(path: Path) -> str:
    """A file's text, whatever its encoding or compression."""
    with fsspec.open(f"file://{path.resolve()}", compression="infer", expand=False) as file:
        return str(charset_normalizer.from_bytes(file.read()).best() or "")


def read_table(source: Path | pd.DataFrame, expected: Sequence[str]) -> pd.DataFrame:
    """Read a table whose header holds some of the `expected` names or globs."""
    if isinstance(source, pd.DataFrame):
        return _tidy(source)
    if not source.is_file():
        raise InputError(f"There is no file {source}.")
    try:
        if source.suffix.lower() in (".parquet", ".pq"):
            return _tidy(pd.read_parquet(source))
        return _tidy(_read_delimited(read_text(source), expected))
    except (OSError, EOFError, ValueError, zlib.error, csv.Error) as error:
        raise InputError(f"Cannot read {source}: {error}") from None


def _read_delimited(text: str, expected: Sequence[str]) -> pd.DataFrame:
    lines = list(islice(io.StringIO(text[:4_000_000], newline=None), TITLE_LINES))
    if not any(line.strip() for line in lines):
        raise InputError("it is empty, or not text.")
    header = max(range(len(lines)), key=lambda row: _header_likeness(lines[row], expected))
    has_separator = any(mark in lines[header] for mark in SEPARATORS)
    separator = csv.Sniffer().sniff(lines[header], SEPARATORS).delimiter if has_separator else ","
    names = next(csv.reader([lines[header]], delimiter=separator, skipinitialspace=True))
    places = [str(place) for place in range(len(names))]
    table = pyarrow.csv.read_csv(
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
    )
    return table.to_pandas().set_axis(names, axis="columns")


def _header_likeness(line: str, expected: Sequence[str]) -> tuple[int, bool]:
    cells = [cell.strip().strip('"').strip().casefold() for cell in re.split(f"[{SEPARATORS}]", line)]
    found = sum(any(fnmatchcase(cell, name.casefold()) for cell in cells) for name in expected)
    return found, len(cells) > 1


def _tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """Strip the column names and drop empty rows. The index becomes the row's number, from 1."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    frame = frame.set_axis([str(name).strip() for name in frame.columns], axis="columns")
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).loc[:, frame.columns != ""]
    filled = frame.notna().any(axis="columns")
    return frame if filled.all() else frame[filled]
