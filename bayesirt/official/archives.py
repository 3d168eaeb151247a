"""Unpacking the official zips, some of which use Deflate64."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from stream_unzip import UnzipError, stream_unzip

from bayesirt.errors import InputError

MOST_UNPACKED = 40 * 2**30
READABLE = (".sav", ".rdata", ".rda", ".txt", ".sps", ".csv", ".gz", ".parquet")


def plain_files(paths: Iterable[Path], scratch: Path) -> Iterator[Path]:
    """The files named, those in the folders named, and the members of any zips among them."""
    for number, path in enumerate(paths):
        if not path.exists():
            raise InputError(f"There is no file {path}.")
        if path.is_dir():
            inside = sorted(own for own in path.rglob("*") if own.suffix.lower() in (*READABLE, ".zip"))
            yield from plain_files(inside, scratch / str(number))
        elif path.suffix.lower() == ".zip":
            yield from _unpack(path, scratch / str(number))
        else:
            yield path


def _unpack(archive: Path, folder: Path) -> Iterator[Path]:
    written = 0
    try:
        with archive.open("rb") as source:
            for number, (name, _, chunks) in enumerate(stream_unzip(iter(lambda: source.read(1 << 20), b""))):
                # Only the last part of a member's name is used, so nothing lands outside the folder.
                target = folder / str(number) / re.sub(r"[^\w.-]", "_", re.split(r"[/\\]", name.decode("cp437"))[-1])
                if target.suffix.lower() not in READABLE or target.name.startswith("."):
                    for _ in chunks:
                        pass
                    continue
                target.parent.mkdir(parents=True)
                with target.open("wb") as file:
                    for chunk in chunks:
                        written += file.write(chunk)
                        if written > MOST_UNPACKED:
                            raise InputError(
                                f"{archive.name} unpacks to more than {MOST_UNPACKED >> 30} GB, which no official file does."
                            )
                yield target
    except UnzipError as error:
        raise InputError(f"{archive} is not a whole zip file ({type(error).__name__}). Download it again.") from None
