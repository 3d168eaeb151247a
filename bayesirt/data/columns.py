"""Finding columns by name, and reading their cells as labels or numbers."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesirt.errors import InputError, listing, unknown

# How R, SPSS, Stata, SQL and spreadsheets write an empty cell.
EMPTY = ("", ".", "na", "nan", "n/a", "#n/a", "null", "none", "<na>")


def tidy_text(text: str) -> str:
    """Without stray spaces, and with accents in one form whichever system typed them."""
    return unicodedata.normalize("NFC", text.strip())


def find(name: str, known: Iterable[str], kind: str = "column") -> str:
    """The known name that `name` means: itself, or its one spelling in another case."""
    known = list(known)
    name = tidy_text(name)
    found = [other for other in known if other == name] or [k for k in known if k.casefold() == name.casefold()]
    if not found:
        raise unknown(kind, name, known)
    if len(found) > 1:
        raise InputError(f"More than one {kind} is called '{name}'. Rename or remove one.")
    return found[0]


def match(patterns: Sequence[str], columns: Iterable[str]) -> list[str]:
    """The columns that some names or globs pick. Case is ignored only where it must be."""
    columns = list(columns)
    picked: list[str] = []
    for pattern in patterns:
        if pattern in columns or not re.search(r"[*?\[]", pattern):
            picked.append(pattern)
            continue
        found = [name for name in columns if fnmatchcase(name, pattern)]
        found = found or [name for name in columns if fnmatchcase(name.casefold(), pattern.casefold())]
        if not found:
            raise unknown("column", pattern, columns)
        picked += found
    return list(dict.fromkeys(find(name, columns) for name in picked))


def natural_order(name: str) -> list[str | int]:
    """A sort key under which item2 comes before item10."""
    return [int(part) if place % 2 else part.casefold() for place, part in enumerate(re.split(r"(\d+)", name))]


def code(value: object) -> str:
    """A cell as a code: 7, 7.0, ' 7' and '007' are all '7'."""
    text = tidy_text(str(value))
    whole = re.fullmatch(r"([+-]?\d+)(?:[.,]0*)?", text)
    return str(int(whole[1])) if whole else text


def labels(column: pd.Series, *, verbatim: bool = False) -> np.ndarray:
    """Cells as text, '' where empty. Spellings that differ only in case take the commonest one.

    With `verbatim`, 'NA' and '036' stay as they are: both are country codes.
    """
    index, values = pd.factorize(column)
    texts = [tidy_text(value) if verbatim and isinstance(value, str) else code(value) for value in values]
    if not verbatim:
        texts = ["" if text.casefold() in EMPTY else text for text in texts]
    counts = np.bincount(index[index >= 0], minlength=len(texts))
    spelling = {text.casefold(): text for _, text in sorted(zip(counts.tolist(), texts, strict=True))}
    return np.array([spelling[text.casefold()] for text in texts] + [""], dtype=object)[index]


def required_labels(column: pd.Series, *, verbatim: bool = False) -> np.ndarray:
    """`labels`, refusing empty cells."""
    values = labels(column, verbatim=verbatim)
    if (values == "").any():
        hint = " If the code is NA, read the file with keep_default_na=False." if verbatim else ""
        rows = listing(column.index[values == ""])
        raise InputError(f"Column '{column.name}' is empty in data row {rows}. Fill it in or remove the row.{hint}")
    return values


class NotNumbersError(InputError):
    """A column holds text that is no number."""


def numbers(column: pd.Series) -> np.ndarray:
    """Cells as floats, NaN where empty. Text may have decimal commas or grouped thousands."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    text = pa.array(column.astype("str"))
    try:
        return pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return _written_numbers(column.astype("str").str.strip())


def _written_numbers(text: pd.Series) -> np.ndarray:
    text = text.mask(text.str.lower().isin(EMPTY)).str.replace("−", "-").dropna().reindex(text.index)
    filled = text.dropna()
    readings = []
    for decimal, grouping in ((".", ","), (",", ".")):
        marks = f"[{grouping} '\u00a0\u202f]"
        pattern = rf"[+-]?(\d*|[1-9]\d{{0,2}}({marks}\d{{3}})+)([{decimal}]\d*)?([eE][+-]?\d+)?"
        fits = filled.str.fullmatch(pattern) & filled.str.contains(r"^[^eE]*\d")
        if fits.all():
            plain = text.str.replace(marks, "", regex=True).str.replace(decimal, ".")
            readings.append(plain.astype(float).to_numpy())
    if not readings:
        strange = filled[~filled.str.fullmatch(r"[+-]?\d[\d.,]*([eE][+-]?\d+)?")]
        if strange.empty:
            raise InputError(f"Column '{text.name}' mixes decimal points and decimal commas. Use one of them.")
        raise NotNumbersError(
            f"Column '{text.name}' has '{strange.iloc[0]}' in data row {strange.index[0]}: no number."
        )
    if len(readings) == 2 and filled.str.contains(",").any():
        example = filled[filled.str.contains(",")].iloc[0]
        # No rule tells 1,234 from 1.234, but a column of such cells with no whole numbers is decimal.
        if not filled.str.contains(",").mean() > 0.9:
            raise InputError(
                f"In column '{text.name}', '{example}' may have a decimal comma or a thousands separator. "
                "Save the numbers with a decimal point and no grouping."
            )
        return readings[1]
    return readings[0]
