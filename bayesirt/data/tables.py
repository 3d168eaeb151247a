"""Files to DataFrames. Text files are read as text; `columns` gives the cells their meaning.

A frame's `attrs` may hold the `missing` ranges and `value_labels` that its file declares, and `notes` on what was not read.
"""

import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from bayesirt.data import columns
from bayesirt.data.text import TITLE_LINES, delimited_table, first_lines, header_cells, read_text, text_of
from bayesirt.errors import InputError, listing
from bayesirt.limits import check_limit, check_memory

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


class Request(NamedTuple):
    """Names or globs of which the header holds some, the limit on the table's length, and the sheets to stack."""

    expected: Sequence[str]
    limit: str
    sheets: Sequence[str]


def read_table(
    source: Path | pd.DataFrame, expected: Sequence[str], limit: str = "rows", sheets: Sequence[str] = ()
) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return _tidy(source)
    if not source.is_file():
        raise InputError(f"There is no file {source}.")
    if sheets and source.suffix.lower() not in (*WORKBOOKS, ".zip"):
        raise InputError(f"'sheets' is for a workbook or a zip, and {source.name} is neither.")
    try:
        frame = READERS.get(source.suffix.lower(), _read_delimited)(source, Request(expected, limit, sheets))
    except (ImportError, InputError, MemoryError):
        raise
    except Exception as error:  # each format's library raises different errors
        raise InputError(f"Cannot read {source}: {error}") from None
    check_limit(limit, len(frame), source.name)
    return _tidy(frame)


def _check_size(path: Path, limit: str, rows: int, row_bytes: float) -> None:
    check_limit(limit, rows, path.name)
    check_memory(rows * row_bytes, f"Reading {path.name}", "Save only the columns in use.")


def _read_delimited(path: Path, request: Request) -> pd.DataFrame:
    return delimited_table(read_text(path), request.expected)


def _read_parquet(path: Path, request: Request) -> pd.DataFrame:
    with pyarrow.parquet.ParquetFile(path) as file:
        widths = [field.type.bit_width if pa.types.is_primitive(field.type) else 8 for field in file.schema_arrow]
        _check_size(path, request.limit, file.metadata.num_rows, sum(widths) / 8)
    with path.open("rb") as file:
        return pd.read_parquet(file)


def read_sheets(path: Path) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """A workbook's visible sheets that hold anything, with no header; and the names of the hidden ones."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_limit("bytes of text", sum(member.file_size for member in archive.infolist()), path.name)
    with CalamineWorkbook.from_path(path) as book:
        hidden = [sheet.name for sheet in book.sheets_metadata if sheet.visible != SheetVisibleEnum.Visible]
    with path.open("rb") as file:
        sheets = pd.read_excel(
            file, sheet_name=None, header=None, dtype=object, keep_default_na=False, na_values=[""], engine="calamine"
        )
    return {name: sheet for name, sheet in sheets.items() if len(sheet) and name not in hidden}, hidden


def _read_workbook(path: Path, request: Request) -> pd.DataFrame:
    sheets, hidden = read_sheets(path)
    lines = {
        name: ["\t".join(map(str, row.dropna())) for _, row in sheet.head(TITLE_LINES).iterrows()]
        for name, sheet in sheets.items()
    }

    def table(name: str) -> pd.DataFrame:
        header = header_cells(lines[name], request.expected)[0]
        return sheets[name].iloc[header + 1 :].set_axis(sheets[name].iloc[header].fillna(""), axis="columns")

    return _stacked(path, request, lines, table, [f"{name} (hidden)" for name in hidden]).infer_objects()


def _read_zip(path: Path, request: Request) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive:
        check_limit("bytes of text", sum(member.file_size for member in archive.infolist()), path.name)
        # macOS adds a hidden twin of each file.
        names = [name for name in archive.namelist() if not (name.endswith("/") or Path(name).name.startswith("."))]
        tables = [name for name in names if Path(name).suffix.lower() in (".csv", ".tsv", ".txt", ".dat")] or names[:1]
        texts = {name: text_of(archive.open(name), path) for name in tables}
    lines = {name: first_lines(text) for name, text in texts.items() if text.strip()}

    def table(name: str) -> pd.DataFrame:
        return delimited_table(texts[name], request.expected)

    return _stacked(path, request, lines, table, [name for name in names if name not in tables])


def _stacked(
    path: Path,
    request: Request,
    lines: Mapping[str, list[str]],
    table: Callable[[str], pd.DataFrame],
    unreadable: list[str],
) -> pd.DataFrame:
    """The sheets or members that were asked for, one below another; or else the only one with the expected header."""
    if not lines:
        raise ValueError(f"it holds no visible sheet or text table. It has: {listing(unreadable) or 'nothing'}.")
    if request.sheets:
        chosen = columns.match(request.sheets, lines, "sheet")
    else:
        headers = {name: header_cells(top_lines, request.expected)[1:] for name, top_lines in lines.items()}
        most_matches, best_cells = max(headers.values(), key=lambda header: header[0])
        # A header is like the best if it has half of its cells, or as many of the expected names.
        chosen = [name for name, (_, cells) in headers.items() if 2 * len(cells & best_cells) >= len(best_cells)]
        chosen += [name for name, (matches, _) in headers.items() if matches == most_matches > 0 and name not in chosen]
        if len(chosen) > 1:
            raise InputError(
                f"{path.name} has several sheets or files with such a header: {listing(chosen)}. Save the right one "
                "alone. For the answers, 'sheets' in [data] can name it, or several to stack (\"*\" is all)."
            )
    frame = _tidy(table(chosen[0])) if len(chosen) == 1 else columns.stack([_tidy(table(name)) for name in chosen])
    if unread := [*(name for name in lines if name not in chosen), *unreadable]:
        frame.attrs["notes"] = [f"Of {path.name}, {listing(chosen)} was read, and not {listing(unread)}."]
    return frame


def _read_statistical(path: Path, request: Request) -> pd.DataFrame:
    """SPSS or Stata. Missing codes are kept, since an item's say why the answer is missing."""
    import pyreadstat

    read: Any = pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav
    header = read(path, metadataonly=True)[1]
    _check_size(path, request.limit, header.number_rows or 0, 8 * header.number_columns)
    frame, meta = read(path, user_missing=True)
    declared: dict = meta.missing_ranges
    ranges = {name: [(bounds["lo"], bounds["hi"]) for bounds in listed] for name, listed in declared.items()}
    single_codes = {name: [(code, code) for code in codes] for name, codes in meta.missing_user_values.items()}
    frame.attrs["missing"] = ranges | single_codes
    frame.attrs["value_labels"] = meta.variable_value_labels
    return frame


def is_declared_missing(column: pd.Series, ranges: Iterable[tuple[Any, Any]]) -> pd.Series:
    is_missing = pd.Series(False, column.index)
    for low, high in ranges:
        is_missing |= column == low if low == high else column.between(low, high)
    return is_missing


def without_missing_codes(frame: pd.DataFrame, but: Iterable[str]) -> pd.DataFrame:
    """Blank what an SPSS or Stata file declares missing, in all columns `but` the items."""
    declared, frame = frame.attrs.get("missing", {}), frame.copy(deep=False)
    frame.attrs = {}
    for name in set(declared) & set(frame) - set(but):
        frame[name] = frame[name].mask(is_declared_missing(frame[name], declared[name]))
    return frame


def _tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """Strip the column names and drop empty rows. The index becomes the row's number, from 1."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    frame = frame.set_axis([columns.tidy_text(str(name)) for name in frame.columns], axis="columns")
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).loc[:, frame.columns != ""]
    filled = frame.notna().any(axis="columns")
    return frame if filled.all() else frame[filled]


READERS: dict[str, Callable[[Path, Request], pd.DataFrame]] = {
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **dict.fromkeys(WORKBOOKS, _read_workbook),
    **dict.fromkeys((".sav", ".zsav", ".dta"), _read_statistical),
    ".zip": _read_zip,
}
