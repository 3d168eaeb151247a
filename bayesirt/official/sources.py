"""Official data files behind one interface: columns by upper-case name, with their labels and missing codes."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat
import rdata

from bayesirt.data.columns import code, numbers
from bayesirt.data.tables import read_table
from bayesirt.errors import InputError, listing
from bayesirt.official.syntax import Syntax, is_syntax, parse_syntax
from bayesirt.progress import Advance, unseen

# SPSS files are read some rows at a time, so many cells in all. Each such pass skips the rows before it.
CELLS_A_PASS = 40_000_000
# How the names of PISA's fixed-width item and student files start.
_DATA_FILE = re.compile("int_?(cog|st)", re.IGNORECASE)
Columns = Iterator[tuple[str, pd.Series]]


@dataclass(frozen=True, eq=False)
class Source:
    """`names` holds every name by which the file's cycle can be told. Codes are spelled as `columns.code` does."""

    name: str
    names: str
    labels: dict[str, str]
    read: Callable[[Sequence[str]], Columns]
    values: dict[str, dict[str, str]] = field(default_factory=dict)
    missing: dict[str, set[str]] = field(default_factory=dict)

    def numbers(self, column: pd.Series) -> np.ndarray:
        """A column's values, NaN where the file declares the code missing."""
        values = numbers(column)
        declared = pd.to_numeric(list(self.missing.get(str(column.name), ())), errors="coerce")
        return np.where(np.isin(values, declared), np.nan, values)


def _codes_between(low: Any, high: Any) -> list[Any]:
    """SPSS can declare a range missing, as in 95 THRU 99."""
    between = np.arange(low, high) if low != high and high - low < 1000 else ()
    return [low, high, *between]


def _spss(path: Path, advance: Advance) -> Source:
    def load(**options: Any) -> tuple[Any, Any]:
        try:
            # Without `user_missing`, omitted, not reached and not administered would all be NaN.
            return pyreadstat.read_sav(path, user_missing=True, disable_datetime_conversion=True, **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise InputError(f"Cannot read {path.name}: {error}") from None

    meta = load(metadataonly=True)[1]
    spelling = {name.upper(): name for name in meta.column_names}

    def read(names: Sequence[str]) -> Columns:
        rows = CELLS_A_PASS // len(names)
        pieces = {spelling[name]: list[Any]() for name in names}
        for start in count(0, rows):
            advance(f"Reading {path.name}", start, meta.number_rows)
            frame = load(usecols=list(pieces), row_offset=start, row_limit=rows)[0]
            for name, column_pieces in pieces.items():
                # Codes take an eighth of the memory as categories. A view would keep the whole frame alive.
                is_coded = name in meta.variable_value_labels
                column_pieces.append(frame[name].astype("category") if is_coded else frame[name].copy())
            if len(frame) < rows or start + rows == meta.number_rows:
                break
        del frame
        for name in names:
            yield name, pd.Series(np.concatenate(pieces.pop(spelling[name])), name=name)

    labels = {name.upper(): label or "" for name, label in meta.column_names_to_labels.items()}
    value_labels = {
        name.upper(): {code(value): label for value, label in label_of_value.items()}
        for name, label_of_value in meta.variable_value_labels.items()
    }
    missing_codes = {
        name.upper(): {code(value) for bounds in ranges for value in _codes_between(bounds["lo"], bounds["hi"])}
        for name, ranges in meta.missing_ranges.items()
    }
    return Source(path.name, path.name, labels, read, value_labels, missing_codes)


def _r_data(path: Path) -> Source:
    """A data frame that R's haven read from SPSS: labels are its columns' attributes."""

    def with_attributes(values: Any, attributes: dict[str, Any]) -> Any:
        return values, attributes

    constructors: dict = dict.fromkeys(("haven_labelled_spss", "haven_labelled"), with_attributes)
    constructors |= dict.fromkeys(("tbl_df", "tbl", "data.frame"), lambda columns, _: columns)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            (frame,) = rdata.read_rda(path, constructor_dict=constructors).values()
        table = {
            str(name).upper(): column if isinstance(column, tuple) else (column, {}) for name, column in frame.items()
        }
    except Exception as error:  # rdata raises many kinds on a damaged file
        raise InputError(f"Cannot read {path.name} as one R data frame: {error}") from None
    # A text column's labels come without their names, and no item is one.
    coded = {
        name: attributes["labels"]
        for name, (_, attributes) in table.items()
        if hasattr(attributes.get("labels"), "dims")
    }

    # All files are open at once, and codes take an eighth of the memory as an index into the distinct values.
    stored = {}
    for name, (values, _) in table.items():
        index, distinct = pd.factorize(pd.Series(values))
        stored[name] = pd.Categorical.from_codes(index, distinct, validate=False)

    def missing(attributes: dict[str, Any]) -> set[str]:
        ranged = _codes_between(*attributes["na_range"]) if "na_range" in attributes else ()
        return set(map(code, [*attributes.get("na_values", ()), *ranged]))

    def read(names: Sequence[str]) -> Columns:
        return ((name, pd.Series(np.asarray(stored[name]), name=name)) for name in names)

    labels = {name: str(attributes.get("label", [""])[0]) for name, (_, attributes) in table.items()}
    value_labels = {}
    for name, codes in coded.items():
        texts = codes[codes.dims[0]].values  # the names of R's vector
        value_labels[name] = dict(zip(map(code, codes.values), map(str, texts), strict=True))
    missing_codes = {name: missing(attributes) for name, (_, attributes) in table.items()}
    return Source(path.name, path.name, labels, read, value_labels, missing_codes)


def _fixed_width(path: Path, syntax: Syntax, syntax_name: str) -> Source:
    def read(names: Sequence[str]) -> Columns:
        with path.open("rb") as file:
            stripped = (line.rstrip(b"\r\n\x1a") for line in file)
            lines = [line for line in stripped if line]
        width = max(extent.stop for extent in syntax.fields.values())
        # The last field may run past the end of the line, but a line that lacks a field in use is damaged.
        needed = max(syntax.fields[name].start for name in names if syntax.fields[name].stop < width or len(names) == 1)
        if not lines or not needed < max(map(len, lines)) <= width + 20:
            raise InputError(
                f"The lines of {path.name} do not have the {width} characters that {syntax_name} describes."
            )
        if len(lines[-1]) <= needed < min(map(len, lines[:-1]), default=0):
            raise InputError(f"{path.name} ends in the middle of a line. Download it again.")
        table = np.array(lines, dtype=f"S{width}").view(np.uint8).reshape(len(lines), width)
        del lines
        for name in names:
            start, stop, decimals = syntax.fields[name]
            cells = np.ascontiguousarray(table[:, start:stop]).view(f"S{stop - start}")[:, 0]
            distinct, index = np.unique(cells, return_inverse=True)
            texts = [text.decode("cp1252", "replace").strip() for text in distinct]
            if decimals:
                declared = syntax.missing.get(name, ())
                texts = [
                    str(int(text) / 10**decimals) if text.isdecimal() and code(text) not in declared else text
                    for text in texts
                ]
            number, categories = pd.factorize(pd.Series(texts).replace("", None))
            yield name, pd.Series(pd.Categorical.from_codes(number[index], categories), name=name)

    names = f"{path.name} {syntax_name} {syntax.data_file}"
    return Source(path.name, names, dict.fromkeys(syntax.fields, ""), read, syntax.values, syntax.missing)


def _unused(name: str) -> Source:
    return Source(name, "", {}, lambda _: iter(()))


def _plain_table(path: Path) -> Source:
    try:
        frame = read_table(path, ["cnt", "w_fstuwt", "escs_trend"]).rename(columns=str.upper).reset_index(drop=True)
    except InputError as error:  # a folder may hold any table, so the import goes on without it
        return _unused(f"{path.name} ({error})")
    return Source(path.name, path.name, dict.fromkeys(frame, ""), lambda names: ((name, frame[name]) for name in names))


def open_sources(paths: Sequence[Path], advance: Advance = unseen) -> list[Source]:
    """Each fixed-width file is paired with the syntax that names it."""
    sources, syntaxes, texts = [], {}, []
    readers: dict[str, Callable[[Path], Source]] = {
        ".sav": lambda path: _spss(path, advance),
        ".rdata": _r_data,
        ".rda": _r_data,
        ".csv": _plain_table,
        ".gz": _plain_table,
        ".parquet": _plain_table,
    }
    for path in paths:
        if reader := readers.get(path.suffix.lower()):
            sources.append(reader(path))
            continue
        text = path.read_text("cp1252", "replace") if path.stat().st_size < 2_000_000 else ""
        if is_syntax(text):
            try:
                syntaxes[path.name] = parse_syntax(text)
            except InputError as error:
                raise InputError(f"Cannot read the syntax {path.name}. {error}") from None
        else:
            texts.append(path)
    data_files = [path for path in texts if _DATA_FILE.match(path.name)]
    for path in texts:
        # The OECD's files and syntax carry different version suffixes, as in _v2 and _v4.
        matching = [name for name, syntax in syntaxes.items() if _stem(syntax.data_file) == _stem(path.name)]
        if len(syntaxes) == 1 and (data_files or texts) == [path] and not re.search("(?i)read ?_?(me|\\.)", path.name):
            matching = list(syntaxes)
        if not matching and path not in data_files:
            sources.append(_unused(path.name))  # a note beside the data
            continue
        if not matching:
            described = listing(syntax.data_file for syntax in syntaxes.values())
            known = f" The syntax given describes: {described}." if syntaxes else ""
            raise InputError(
                f"{path.name} is no SPSS or R data file, and no SPSS syntax file given describes it.{known}"
            )
        sources.append(_fixed_width(path, syntaxes[matching[0]], matching[0]))
    return sources


def _stem(name: str) -> str:
    return re.sub(r"(_v\d+)?\.\w+$", "", name.lower())
