"""From official files, in any order and zipped or not, to a study's folder."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bayesirt.data.columns import find
from bayesirt.errors import InputError, listing
from bayesirt.files import write_new_files
from bayesirt.official.archives import plain_files
from bayesirt.official.imported import Imported, Selection, table
from bayesirt.official.pisa import WEIGHT, add_escs_trend, import_pisa, pisa_cycle
from bayesirt.official.sources import Source, open_sources
from bayesirt.official.study_files import study_files
from bayesirt.official.timss import iea_cycle, import_iea
from bayesirt.progress import progress_bar

# A function that tells a file's study and cycle, if it is one of its own, and the function that imports such files.
IMPORTERS: dict[Callable[[Source], tuple[str, str] | None], Callable[..., Imported]] = {
    iea_cycle: import_iea,
    pisa_cycle: import_pisa,
}


class ImportedStudy(NamedTuple):
    """The study file, and notes on what was read and what was left out."""

    path: Path
    notes: list[str]


def import_files(
    files: Sequence[str | Path] | str | Path,
    out: str | Path,
    *,
    preset: str | None = None,
    progress: bool = True,
    **choices: Any,
) -> ImportedStudy:
    """Score official PISA, TIMSS or PIRLS files, and write their data and a study file to `out`.

    The keywords `domains`, `countries`, `booklets`, `mode` and `partial_credit` select what to keep; a `preset` names
    such a selection. Several cycles give a trend study. No file in `out` is overwritten.
    """
    named = table("presets")[find(preset, table("presets"), "preset")] if preset else {}
    selection = Selection(**named | {key: value for key, value in choices.items() if value})
    paths = [Path(files)] if isinstance(files, str | Path) else [Path(file) for file in files]
    with tempfile.TemporaryDirectory(prefix="bayesirt-") as scratch, progress_bar(shown=progress) as advance:
        sources = open_sources(list(plain_files(paths, Path(scratch), advance)), advance)
        escs = next((source for source in sources if "ESCS_TREND" in source.labels), None)
        by_cycle: dict[tuple[str, str, Callable[..., Imported]], list[Source]] = defaultdict(list)
        strange: list[Source] = []
        for source in (source for source in sources if source is not escs):
            key = next(((*found, read) for recognise, read in IMPORTERS.items() if (found := recognise(source))), None)
            (by_cycle[key] if key else strange).append(source)
        if len(by_cycle) == 1:
            # A student table under another name can only belong to the one cycle.
            next(iter(by_cycle.values())).extend(source for source in strange if WEIGHT in source.labels)
            strange = [source for source in strange if WEIGHT not in source.labels]
        if not by_cycle:
            raise InputError(
                f"No official PISA, TIMSS or PIRLS file is among {listing(paths)}. They are told by their official names."
            )
        if len(studies := {study for study, *_ in by_cycle}) > 1:
            raise InputError(
                f"The files are of different studies ({listing(sorted(studies))}). Import each on its own."
            )
        cycles = [read(study, year, own, selection, advance) for (study, year, read), own in sorted(by_cycle.items())]
        if escs and studies == {"PISA"}:
            for cycle in cycles:
                add_escs_trend(cycle, escs)
        advance("Writing", 0, None)
        write_new_files(Path(out), study_files(cycles, selection))
    notes = [f"Not used: {listing(source.name for source in strange)}."] * bool(strange)
    for own in cycles:
        sizes = f"{len(own.students):,} students, {own.students['country'].nunique()} countries, {len(own.items)} items"
        notes += [f"{own.credit}: {sizes}.", *own.notes]
    return ImportedStudy(Path(out) / "study.toml", notes)
