"""Tables as CSV, Excel, Markdown or LaTeX, with text kept as text in each."""

import html
from pathlib import Path

import pandas as pd

from bayesirt.errors import unknown
from bayesirt.files import csv_bytes

SUFFIXES = (".csv", ".xlsx", ".md", ".tex")


def cell_text(cell: object, digits: int) -> str:
    if pd.isna(cell):
        return ""
    return f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell)


def _markdown(text: str) -> str:
    return "".join(
        f"\\{letter}" if letter in "\\|*_`[]" else letter for letter in html.escape(" ".join(text.split()), quote=False)
    )


def save_table(table: pd.DataFrame, path: str | Path, *, digits: int = 2, simulated: bool = False) -> None:
    """Write a table as CSV, Excel, Markdown or LaTeX.

    Parameters
    ----------
    table
        Any DataFrame.
    path
        Its suffix names the format: `.csv`, `.xlsx`, `.md` or `.tex`.
    digits
        Markdown and LaTeX are rounded to so many.
    simulated
        Add a last column which says that the data are.

    Examples
    --------
    >>> import bayesirt as bi
    >>> results = bi.open_results("results")  # doctest: +SKIP
    >>> bi.save_table(results.summary(), "summary.xlsx", simulated=results.simulated)  # doctest: +SKIP
    """
    path = Path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise unknown("table format", path.suffix, SUFFIXES)
    table = table.reset_index(drop=not any(table.index.names)).infer_objects()
    table.columns = [" ".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in table]
    table = table.assign(data="simulated") if simulated else table
    match path.suffix.lower():
        case ".csv":
            path.write_bytes(csv_bytes(table))
        case ".xlsx":
            plain = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
            table.to_excel(path, index=False, engine="xlsxwriter", engine_kwargs=plain)
        case ".md":
            cells = table.astype(object).map(cell_text, digits=digits).map(_markdown).rename(columns=_markdown)
            path.write_text(cells.to_markdown(index=False, disable_numparse=True) + "\n", "utf-8")
        case _:
            style = (
                table.style.hide()
                .format(precision=digits, na_rep="", escape="latex")
                .format_index(escape="latex", axis="columns")
            )
            path.write_text(style.to_latex(hrules=True), "utf-8")
