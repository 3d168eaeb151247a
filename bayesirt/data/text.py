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

from bayesirt.data.columns import EMPTY, THREE_DIGITS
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


def header_cells(lines: Sequence[str], expected: Sequence[str]) -> tuple[int, int, set[str]]:
    """The line that is most like the header, how many of the expected names or globs it holds, and its cells."""

    def likeness(row: int) -> tuple[int, bool]:
        matches = sum(any(fnmatchcase(cell, name.casefold()) for cell in cells[row]) for name in expected if name)
        return matches, len(cells[row]) > 1

    cells = [
        [cell.strip().strip('"').strip().casefold() for cell in re.split(f"[{SEPARATORS}]", line)] for line in lines
    ]
    header = max(range(len(lines)), key=likeness)
    return header, likeness(header)[0], set(cells[header]) - {""}


def first_lines(text: str) -> list[str]:
    return list(islice(io.StringIO(text[:4_000_000], newline=None), TITLE_LINES))


def delimited_table(text: str, expected: Sequence[str]) -> pd.DataFrame:
    """The cells as text, from the line that is most like the header."""
    lines = first_lines(text)
    if not any(line.strip() for line in lines):
        raise ValueError("it is empty, or not text.")
    header = header_cells(lines, expected)[0]
    separator = max(SEPARATORS, key=lambda mark: len(next(csv.reader(lines[header:], delimiter=mark))))
    reader = csv.reader(lines[header:], delimiter=separator, skipinitialspace=True)
    names, rows_before = next(reader), header + reader.line_num
    widths = {len(row) for row in reader if any(row)}
    if len(widths) == 1 and not any(names[min(widths) :]):
        names = names[: min(widths)]  # the header alone ends in separators
    has_extra_field = widths == {len(names) + 1}
    frame = _parsed(text, separator, rows_before, len(names) + has_extra_field)
    if '"' in text:
        line_ends = text.count("\n") + text.count("\r") - text.count("\r\n")
        if line_ends > rows_before + len(frame):
            _refuse_swallowed_rows(frame, separator)
    if has_extra_field:
        frame = _without_extra_field(frame)
    return _with_decimal_points(frame, separator).set_axis(names, axis="columns")


def _parsed(text: str, separator: str, rows_before: int, width: int) -> pd.DataFrame:
    column_names = [str(index) for index in range(width)]
    ragged: list[str] = []

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(SEPARATORS + ' "\x1a') and not ragged:
            ragged.append(
                f"the row that starts {row.text[:50]!r} has {row.actual_columns} fields, and the header {width}."
            )
        return "error" if ragged else "skip"

    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(skip_rows=rows_before, column_names=column_names, block_size=1 << 24),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(column_names, pa.large_string()), null_values=[""], strings_can_be_null=True
            ),
        ).to_pandas()
    except pa.ArrowInvalid as error:
        raise ValueError(ragged[0] if ragged else error) from None


def _refuse_swallowed_rows(frame: pd.DataFrame, separator: str) -> None:
    """A quotation mark that is never closed takes the next rows into its cell."""
    for _, column in frame.items():
        broken = column[column.str.contains("[\r\n]")]
        swallowed = broken[broken.str.count(re.escape(separator)) >= max(frame.shape[1] - 1, 1)]
        if len(swallowed):
            raise ValueError(
                f"a quotation mark in data row {swallowed.index[0] + 1}, before {swallowed.iloc[0][:20]!r}, is not "
                "closed in that row. Remove it."
            )


def _with_decimal_points(frame: pd.DataFrame, separator: str) -> pd.DataFrame:
    """Settle columns such as 20,123, where other cells or the semicolons show that the file's commas are decimal."""
    texts = {name: frame[name].str.strip() for name in frame if frame[name].str.contains(",", regex=False).any()}
    cannot_be_thousands = r"[+-]?(0,\d+|\d+,(\d\d?|\d{4,}))"
    has_decimal_commas = any(column.str.fullmatch(cannot_be_thousands).any() for column in texts.values())
    if texts and separator == ";":
        has_decimal_commas |= not frame.head(200).stack().str.fullmatch(r"\s*-?[\d,]+\.\d+\s*").any()
    if not has_decimal_commas:
        return frame
    for name, column in texts.items():
        filled = column[~column.str.lower().isin(EMPTY)].dropna()
        if filled.str.fullmatch(f"0|{THREE_DIGITS.format(',')}").all():
            frame[name] = column.str.replace(",", ".")
    return frame


def _without_extra_field(frame: pd.DataFrame) -> pd.DataFrame:
    """It is empty where rows end in a separator. R's write.table puts the row's name first, with no heading."""
    first, last = frame.iloc[:, 0].dropna(), frame.iloc[:, -1]
    if last.isna().all():
        return frame.iloc[:, :-1]
    if first.is_unique and first.str.fullmatch(r"[\d.]+").all() and (first == "1").any():
        return frame.iloc[:, 1:]
    raise ValueError(
        "its rows have one field more than its header. If they start with R's row names, save the table with "
        "row.names = FALSE; otherwise give every column a heading."
    )
