"""Writing files, each whole or not at all."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bayesirt.errors import InputError, RunError


def write_whole(target: Path, content: bytes) -> None:
    partial = target.with_name(".partial")
    try:
        partial.write_bytes(content)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def cannot_write(folder: Path, error: OSError) -> RunError:
    return RunError(f"Cannot write to {folder}: {error.strerror or error}. Mend that and run again.")


def write_new_files(folder: Path, contents: Mapping[str, bytes], *, overwrite: bool = False) -> None:
    """Write all the files, or none if one of them exists with other content."""
    for name, content in contents.items():
        if not overwrite and (folder / name).exists() and (folder / name).read_bytes() != content:
            raise InputError(f"{folder / name} exists with other content. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            write_whole(folder / name, content)
    except OSError as error:
        raise cannot_write(folder, error) from None


def csv_bytes(table: pd.DataFrame) -> bytes:
    """CSV in which no text can act as a spreadsheet formula, and which Excel reads in the right encoding."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"(?![+-]?\d+$)[=+\-@\t\r]", cell) else cell

    safe = table.rename(columns=as_text)
    for index, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(index, table.iloc[:, index].astype(object).map(as_text))
    text = safe.to_csv(index=False, float_format="%.8g", lineterminator="\n")
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")
