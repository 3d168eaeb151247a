"""Unpacking the official zips, some of which use Deflate64."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path, PureWindowsPath

import inflate64

from bayesirt.errors import InputError
from bayesirt.limits import check_limit
from bayesirt.progress import Advance, unseen

DEFLATE64 = 9
READABLE = (".sav", ".rdata", ".rda", ".txt", ".sps", ".csv", ".gz", ".parquet", ".xlsx")


def plain_files(paths: Iterable[Path], scratch: Path, advance: Advance = unseen) -> Iterator[Path]:
    """The files named, those in the folders named, and the members of any zips among them."""
    for number, path in enumerate(paths):
        if not path.exists():
            raise InputError(f"There is no file {path}.")
        if path.is_dir():
            inside = sorted(file for file in path.rglob("*") if file.suffix.lower() in (*READABLE, ".zip"))
            # Neither macOS's hidden twins nor Excel's locks hold data.
            inside = [file for file in inside if not file.name.startswith((".", "~$"))]
            yield from plain_files(inside, scratch / str(number), advance)
        elif path.suffix.lower() == ".zip":
            yield from _unpack(path, scratch / str(number), advance)
        else:
            yield path


def _unpack(path: Path, folder: Path, advance: Advance) -> Iterator[Path]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {member: _safe_name(member.filename) for member in archive.infolist()}
            names = {
                member: name for member, name in names.items() if name.lower().endswith(READABLE) and name[0] != "."
            }
            written, size = 0, sum(member.file_size for member in names)
            check_limit("unpacked bytes", size, path.name)
            for number, (member, name) in enumerate(names.items()):
                target = folder / str(number) / name
                target.parent.mkdir(parents=True)
                with target.open("wb") as file:
                    for chunk in _content(archive, member):
                        written += file.write(chunk)
                        advance(f"Unpacking {path.name}", written, size)
                yield target
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is not a whole zip file ({error}). Download it again.") from None
    except RuntimeError as error:  # a password, or an unknown kind of compression
        raise InputError(f"Cannot unpack {path}: {error}. Unpack it yourself, and name its files.") from None


def _safe_name(name: str) -> str:
    """The last part of a member's name, so that nothing lands outside the folder."""
    return re.sub(r"[^\w.-]", "_", PureWindowsPath(name).name)


def _content(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    if member.compress_type != DEFLATE64:
        with archive.open(member) as file:
            yield from iter(lambda: file.read(1 << 20), b"")
        return
    # zipfile lacks this method, so it hands over the packed bytes as if they were stored.
    packed = copy(member)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
    del packed.CRC
    inflater, size, checksum = inflate64.Inflater(), 0, 0
    buffer = bytearray(1 << 14)  # one for all, since the inflater never frees its input
    with archive.open(packed) as file:
        while size <= member.file_size and (piece := file.read(len(buffer))):
            buffer[: len(piece)] = piece
            try:
                chunk = inflater.inflate(buffer if len(piece) == len(buffer) else piece)
            except ValueError as error:
                raise zipfile.BadZipFile(error) from None
            yield chunk
            size += len(chunk)
            checksum = zlib.crc32(chunk, checksum)
    if (size, checksum) != (member.file_size, member.CRC):
        raise zipfile.BadZipFile(f"wrong checksum for {member.filename}")
