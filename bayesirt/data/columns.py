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
EMPTY = ("", ".", "na", "nan", "n/a", "#n/a", "null", "<na>")
# Of those, the words that could also be a category among others.
WORDS = ("na", "n/a", "null")
# A number that has either three decimals or grouped thousands.
THREE_DIGITS = r"[+-]?[1-9]\d{{0,2}}[{}]\d{{3}}"


def tidy_text(text: str) -> str:
    """Without stray spaces, and with accents in one form whichever system typed them."""
    return unicodedata.normalize("NFC", text.strip())


def find(name: str, known: Iterable[str], kind: str = "column") -> str:
    """The known name that `name` means: itself, or its one spelling in another case."""
    known = list(known)
    name = tidy_text(name)
    matches = [spelling for spelling in known if spelling == name]
    matches = matches or [spelling for spelling in known if spelling.casefold() == name.casefold()]
    if not matches:
        raise unknown(kind, name, known)
    if len(matches) > 1:
        raise InputError(f"More than one {kind} is called '{name}'. Rename or remove one.")
    return matches[0]


def match(patterns: Sequence[str], columns: Iterable[str], kind: str = "column") -> list[str]:
    """The columns that some names or globs pick. Case is ignored only where it must be."""
    columns = list(columns)
    picked: list[str] = []
    for pattern in patterns:
        if pattern in columns or not re.search(r"[*?\[]", pattern):
            picked.append(pattern)
            continue
        matches = [name for name in columns if fnmatchcase(name, pattern)]
        matches = matches or [name for name in columns if fnmatchcase(name.casefold(), pattern.casefold())]
        if not matches:
            raise unknown(kind, pattern, columns)
        picked += matches
    return list(dict.fromkeys(find(name, columns, kind) for name in picked))


def stack(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Tables one below another. Columns are matched by name, in any case."""
    spelling = {name.casefold(): name for table in reversed(tables) for name in table}
    renamed = [table.rename(columns=lambda name: spelling[name.casefold()]) for table in tables]
    return pd.concat([table.loc[:, ~table.columns.duplicated()] for table in renamed])


def natural_order(name: str) -> list[str | int]:
    """A sort key under which item2 comes before item10."""
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(re.split(r"(\d+)", name))]


def code(value: object) -> str:
    """A cell as a code: 7, 7.0, ' 7' and '007' are all '7'."""
    text = tidy_text(str(value))
    whole = re.fullmatch(r"([+-]?\d+)(?:[.,]0*)?", text)
    return str(int(whole[1])) if whole else text


def labels(column: pd.Series, *, verbatim: bool = False) -> np.ndarray:
    """Cells as text, '' where empty. Spellings that differ only in case, width or a last full stop take the commonest.

    With `verbatim` only case is evened, and 'NA' and '036' stay as they are: both are country codes.
    """
    index, values = pd.factorize(column)
    texts = [tidy_text(value) if verbatim and isinstance(value, str) else code(value) for value in values]
    if not verbatim:
        if any(re.fullmatch(THREE_DIGITS.format(","), text) for text in texts):
            # Beside 1,001, the label 1,000 is not 1.
            texts = [code(re.sub(r"(?<=\d),(?=\d{3}\b)", "", str(value))) for value in values]
        empty = _empty_spellings(column, texts, has_blanks=bool((index < 0).any()))
        texts = ["" if text.casefold() in empty else text for text in texts]
    counts = np.bincount(index[index >= 0], minlength=len(texts))
    evened = texts if verbatim else [unicodedata.normalize("NFKC", text).removesuffix(".") for text in texts]
    keys = [text.casefold() for text in evened]
    # In rising order of count, so that each key is left with its commonest spelling.
    spelling = {key: text for _, text, key in sorted(zip(counts.tolist(), texts, keys, strict=True))}
    return np.array([spelling[key] for key in keys] + [""], dtype=object)[index]


def _empty_spellings(column: pd.Series, texts: list[str], *, has_blanks: bool) -> set[str]:
    """NA is a category among words if missing cells are blank, the others are codes like it, or all are declared."""
    filled = [text for text in texts if text.casefold() not in EMPTY]
    if all(re.fullmatch(r"[+-]?[\d.,]+", text) for text in filled):
        return set(EMPTY)
    are_codes = all(re.fullmatch("[A-Z]{2,}", text) for text in filled) and min(map(len, filled)) == 2
    if has_blanks or are_codes or isinstance(column.dtype, pd.CategoricalDtype):
        return set(EMPTY) - set(WORDS)
    return set(EMPTY)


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


def numbers(column: pd.Series, *, in_any_unit: bool = False) -> np.ndarray:
    """Cells as floats, NaN where empty. Text may have decimal commas or grouped thousands, if it tells which.

    With `in_any_unit`, as for the student weight, it need not tell where that changes all cells by the same factor.
    """
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    text = column.astype("str")
    try:
        values = pc.cast(pa.array(text), pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        values = _written_numbers(text.str.strip(), in_any_unit=in_any_unit)
    # 1.234 beside 987 is likelier to be a thousand and more than to be a hundredth of its neighbours.
    has_point = text.str.contains(".", regex=False).to_numpy(bool) & ~np.isnan(values)
    whole = values[~has_point & ~np.isnan(values)]
    is_apart = has_point.any() and len(whole) and np.median(whole) > 10 * np.median(values[has_point]) > 0
    if is_apart and text[has_point].str.strip().str.fullmatch(THREE_DIGITS.format(".")).all():
        raise _ambiguous(text[has_point], "point")
    return values


def _ambiguous(cells: pd.Series, mark: str) -> InputError:
    return InputError(
        f"In column '{cells.name}', '{cells.iloc[0]}' (data row {cells.index[0]}) may have a decimal {mark} or a "
        "thousands separator. Save the numbers with a decimal point and no grouping."
    )


def _written_numbers(text: pd.Series, *, in_any_unit: bool) -> np.ndarray:
    text = text.mask(text.str.lower().isin(EMPTY))
    text = text.str.replace("−", "-").dropna().reindex(text.index)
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
    has_comma = filled.str.contains(",")
    only_the_unit_differs = (has_comma | (filled == "0")).all()
    if len(readings) == 2 and has_comma.any() and not (in_any_unit and only_the_unit_differs):
        raise _ambiguous(filled[has_comma], "comma")
    return readings[0]
