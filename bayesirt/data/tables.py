"""Files to DataFrames. Text files are read as text; `columns` gives the cells their meaning."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from bs4 import UnicodeDammit

from bayesirt.data.columns import tidy_text
from bayesirt.errors import InputError
from bayesirt.limits import check_limit, check_memory

SEPARATORS = ",;\t|"
TITLE_LINES = 50
COPIES_OF_TEXT = 4


def read_text(path: Path) -> str:
    """A file's text, from UTF-8, UTF-16 or Windows-1252, compressed or not."""
    with fsspec.open(f"file://{path.resolve()}", compression="infer", expand=False) as file:
        content = io.BytesIO()
        while content.write(file.read(1 << 24)):
            size = max(content.tell(), path.stat().st_size)
            check_limit("bytes of text", size, path.name)
            check_memory(
                COPIES_OF_TEXT * size, f"Reading {path.name}", "Save it as Parquet, with only the columns in use."
            )
    return UnicodeDammit(content.getvalue(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def read_table(source: Path | pd.DataFrame, expected: Sequence[str], rows: str = "rows") -> pd.DataFrame:
    """Read a table whose header holds some of the `expected` names or globs. `rows` names the limit on its length."""
    if isinstance(source, pd.DataFrame):
        return _tidy(source)
    if not source.is_file():
        raise InputError(f"There is no file {source}.")
    try:
        return _tidy(READERS.get(source.suffix.lower(), _read_delimited)(source, expected, rows))
    except (ImportError, InputError, MemoryError):
        raise
    except Exception as error:  # each format's library has errors of its own
        raise InputError(f"Cannot read {source}: {error}") from None


def _check_size(path: Path, kind: str, rows: int, row_bytes: float) -> None:
    check_limit(kind, rows, path.name)
    check_memory(rows * row_bytes, f"Reading {path.name}", "Save only the columns in use.")


def _read_parquet(path: Path, expected: Sequence[str], kind: str) -> pd.DataFrame:
    with pyarrow.parquet.ParquetFile(path) as file:
        widths = [field.type.bit_width if pa.types.is_primitive(field.type) else 8 for field in file.schema_arrow]
        _check_size(path, kind, file.metadata.num_rows, sum(widths) / 8)
    return pd.read_parquet(path)


def _read_workbook(path: Path, expected: Sequence[str], kind: str) -> pd.DataFrame:
    """The sheet, and the row in it, that is most like the header."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_limit("bytes of text", sum(member.file_size for member in archive.infolist()), path.name)
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, keep_default_na=False, na_values=[""], engine="calamine"
    )
    rows = [(name, row) for name, sheet in sheets.items() for row in range(min(len(sheet), TITLE_LINES))]
    name, row = max(
        rows, key=lambda own: _header_likeness("\t".join(map(str, sheets[own[0]].iloc[own[1]].dropna())), expected)
    )
    return sheets[name].iloc[row + 1 :].set_axis(sheets[name].iloc[row].fillna(""), axis="columns").infer_objects()


def _read_statistical(path: Path, expected: Sequence[str], kind: str) -> pd.DataFrame:
    """SPSS or Stata. Missing codes are kept, since an item's say why the answer is missing; `attrs` lists them."""
    import pyreadstat

    read: Any = pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav
    header = read(path, metadataonly=True)[1]
    _check_size(path, kind, header.number_rows or 0, 8 * header.number_columns)
    frame, meta = read(path, user_missing=True)
    declared: dict = meta.missing_ranges
    ranges = {name: [(own["lo"], own["hi"]) for own in each] for name, each in declared.items()}
    frame.attrs["missing"] = ranges | {
        name: [(own, own) for own in each] for name, each in meta.missing_user_values.items()
    }
    return frame


def without_missing_codes(frame: pd.DataFrame, but: Iterable[str]) -> pd.DataFrame:
    """Blank what an SPSS or Stata file declares missing, in all columns `but` the items."""
    declared, frame = frame.attrs.get("missing", {}), frame.copy(deep=False)
    frame.attrs = {}
    for name in set(declared) & set(frame) - set(but):
        for low, high in declared[name]:
            frame[name] = frame[name].mask(frame[name] == low if low == high else frame[name].between(low, high))
    return frame


def _read_delimited(path: Path, expected: Sequence[str], kind: str) -> pd.DataFrame:
    text = read_text(path)
    lines = list(islice(io.StringIO(text[:4_000_000], newline=None), TITLE_LINES))
    if not any(line.strip() for line in lines):
        raise ValueError("it is empty, or not text.")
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
    check_limit(kind, len(table), path.name)
    return table.to_pandas().set_axis(names, axis="columns")


def _header_likeness(line: str, expected: Sequence[str]) -> tuple[int, bool]:
    cells = [cell.strip().strip('"').strip().casefold() for cell in re.split(f"[{SEPARATORS}]", line)]
    found = sum(any(fnmatchcase(cell, name.casefold()) for cell in cells) for name in expected if name)
    return found, len(cells) > 1


def _tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """Strip the column names and drop empty rows. The index becomes the row's number, from 1."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    frame = frame.set_axis([tidy_text(str(name)) for name in frame.columns], axis="columns")
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).loc[:, frame.columns != ""]
    filled = frame.notna().any(axis="columns")
    return frame if filled.all() else frame[filled]


READERS: dict[str, Callable[[Path, Sequence[str], str], pd.DataFrame]] = {
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _read_workbook),
    **dict.fromkeys((".sav", ".zsav", ".dta"), _read_statistical),
}
