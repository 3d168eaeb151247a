"""A results folder. Every file appears whole or not at all, and a fit's name holds the hash of its content."""

import json
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import xarray as xr

from bayesirt.errors import InputError, listing
from bayesirt.files import cannot_write, csv_bytes, write_whole
from bayesirt.runs import format_1
from bayesirt.runs.keys import Key, digest

FORMAT_VERSION = 2
MANIFEST, STUDY, REPORT, PLAUSIBLE_VALUES = "manifest.json", "study.toml", "report.html", "plausible_values.csv"
# Takes the place of a study.toml that the user has edited.
STUDY_AS_RUN = "study-as-run"
HEX = "[0-9a-f]"
# The C library is seven times as fast as h5netcdf on small files, but is not thread-safe.
_NETCDF = threading.Lock()


def _changes(manifest: dict[str, Any], identity: dict[str, Any]) -> list[str]:
    """What an earlier run did not record, or recorded as None, it made no fit of."""
    earlier = manifest.get("identity", {})
    return [name for name, value in identity.items() if earlier.get(name) not in (None, value)]


def encode(tree: xr.DataTree) -> bytes:
    with _NETCDF:
        return bytes(tree.to_netcdf(engine="netcdf4"))


class Store:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)

    def manifest(self) -> dict[str, Any]:
        try:
            manifest = json.loads((self.folder / MANIFEST).read_bytes())
            version = manifest["format_version"]
            newer = version > FORMAT_VERSION
            if version == 1:
                manifest = format_1.current_manifest(manifest)
        except FileNotFoundError:
            raise InputError(f"{self.folder} is not a results folder: it has no {MANIFEST}.") from None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"{self.folder / MANIFEST} is damaged or is not a bayesirt manifest ({error}).") from None
        if newer:
            raise InputError(
                f"{self.folder} has results format {version}; this bayesirt reads up to {FORMAT_VERSION}. Upgrade it."
            )
        return manifest

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder against other runs. The lock dies with its process."""
        lock = filelock.FileLock(self.folder / ".lock", timeout=0)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is writing to {self.folder}. Wait for it, or choose another folder."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}. Choose another folder.") from None
        try:
            yield
        except OSError as error:
            raise cannot_write(self.folder, error) from None
        finally:
            lock.release()

    def claim(self, identity: dict[str, Any], tables: list[str], *, overwrite: bool) -> tuple[dict[str, Any], bool]:
        """The manifest of the results here, or {}, and whether a run of this identity replaces them. Nothing is changed."""
        outputs = [f"{name}.csv" for name in tables]
        if not (self.folder / MANIFEST).exists():
            taken = [name for name in (*outputs, STUDY, REPORT, "fits", "tables") if (self.folder / name).exists()]
            if taken:
                raise InputError(
                    f"{self.folder} is no results folder, and a run would overwrite its {listing(taken)}. Choose another."
                )
            return {}, False
        earlier = self.manifest()
        self.refuse_to_replace(f"{name}.csv" for name in tables if name not in earlier.get("tables", ()))
        changed = _changes(earlier, identity)
        if changed and not (overwrite or self.replacement.holds(identity)):
            raise InputError(
                f"{self.folder} holds results for a different {listing(changed)}. Choose another folder, or replace them "
                "with --overwrite (overwrite=True)."
            )
        return earlier, overwrite or bool(changed)

    def holds(self, identity: dict[str, Any]) -> bool:
        return (self.folder / MANIFEST).exists() and not _changes(self.manifest(), identity)

    def refuse_to_replace(self, names: Iterable[str]) -> None:
        if taken := [name for name in names if (self.folder / name).exists()]:
            raise InputError(
                f"No run wrote {listing(taken)} in {self.folder}, and this one would overwrite it. Move it."
            )

    @cached_property
    def replacement(self) -> "Store":
        """Where a run that replaces these results keeps its fits, until it has them all."""
        return Store(self.folder / ".replacement")

    def remove_results(self) -> None:
        """The fits, tables and report that a run wrote, and nothing else."""
        names = [Path(name).name for name in self.manifest().get("tables", ())]
        tables = [self.folder / file for name in names for file in (f"{name}.csv", f"tables/{name}.parquet")]
        for file in [*self._files.values(), *tables, self.folder / REPORT]:
            file.unlink(missing_ok=True)
        self._files.clear()

    def take_fits(self, other: "Store") -> None:
        (self.folder / "fits").mkdir(exist_ok=True)
        for stem, file in other._files.items():
            self._files[stem] = file.replace(self.folder / "fits" / file.name)
        other.discard()

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def is_as_written(self, name: str, manifest: dict[str, Any]) -> bool:
        """Whether a run is known to have written this file, and nobody has changed it."""
        file = self.folder / name
        return file.exists() and manifest.get("written", {}).get(name) == digest(file.read_bytes())

    def may_be_a_runs(self, name: str, manifest: dict[str, Any]) -> bool:
        """Perhaps edited since. Manifests of 0.2.0 keep no record, so there any file may be."""
        return bool(manifest) and name in manifest.get("written", [name])

    def retire(self, name: str, manifest: dict[str, Any]) -> None:
        """Remove an outdated file. One that may hold a user's work is renamed instead."""
        file = self.folder / name
        if self.is_as_written(name, manifest):
            file.unlink()
        elif file.exists():
            names = (file.with_stem(f"{file.stem}-earlier-{number}") for number in count(1))
            file.rename(next(other for other in names if not other.exists()))

    def write_recorded(self, name: str, content: bytes, manifest: dict[str, Any]) -> None:
        """Write a file that a user might also write or edit, and enter it in the manifest."""
        self.write(name, content)
        manifest["written"][name] = digest(content)

    def check_plausible_values_free(self) -> None:
        """Refuse, before any fit, to write them over a file that no run wrote."""
        earlier = self.manifest() if (self.folder / MANIFEST).exists() else {}
        if not self.may_be_a_runs(PLAUSIBLE_VALUES, earlier):
            self.refuse_to_replace([PLAUSIBLE_VALUES])

    def write_plausible_values(self, values: pd.DataFrame) -> None:
        with self.writing():
            manifest = self.manifest()
            self.retire(PLAUSIBLE_VALUES, manifest)
            self.write_recorded(PLAUSIBLE_VALUES, csv_bytes(values.reset_index()), manifest)
            self.write_manifest(manifest)

    def write(self, name: str, content: bytes) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_whole(self.folder / name, content)

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        self.write(MANIFEST, json.dumps(manifest | {"format_version": FORMAT_VERSION}, indent=1).encode())

    @cached_property
    def _files(self) -> dict[str, Path]:
        return {file.name.split(".")[0]: file for file in self.folder.glob(f"fits/*_{8 * HEX}.{16 * HEX}.nc")}

    def write_fit(self, key: Key, content: bytes) -> None:
        if key.stem in self._files:
            self._files[key.stem].unlink(missing_ok=True)
        name = f"fits/{key.stem}.{digest(content)}.nc"
        self.write(name, content)
        self._files[key.stem] = self.folder / name

    def has_fit(self, key: Key) -> bool:
        return key.stem in self._files

    def read_fit(self, key: Key) -> xr.DataTree:
        if not self.has_fit(key):
            raise InputError(f"{self.folder} lacks the fit ({key.label}). Run the study again to make it.")
        file = self._files[key.stem]
        content = file.read_bytes()
        if digest(content) != file.name.split(".")[1]:
            raise InputError(f"{file} is cut short or was altered. Run the study again to replace it.")
        with _NETCDF:
            return format_1.current_tree(xr.load_datatree(content, engine="netcdf4"))

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        """CSV for people, and Parquet to be read back exactly."""
        self.write(f"tables/{name}.parquet", table.to_parquet(index=False))
        self.write(f"{name}.csv", csv_bytes(table))

    def read_table(self, name: str) -> pd.DataFrame:
        try:
            table = pd.read_parquet(self.folder / "tables" / f"{name}.parquet")
        except (OSError, ValueError):
            raise InputError(
                f"The table '{name}' in {self.folder} is missing or damaged. Run the study again to remake it."
            ) from None
        return format_1.current_diagnostics(table) if name == "diagnostics" else table
