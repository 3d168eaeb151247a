"""From official files, in any order and zipped or not, to a study's folder."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bayesirt.data.columns import find
from bayesirt.errors import InputError, listing
from bayesirt.files import write_new_files
from bayesirt.official.archives import plain_files
from bayesirt.official.iea import iea_cycle, import_iea, parse_file_name
from bayesirt.official.imported import Imported, Selection, table
from bayesirt.official.pisa import OTHER_FILES, import_pisa, pisa_cycle
from bayesirt.official.pisa_students import add_escs_trend, is_student_file
from bayesirt.official.sources import Source, open_sources
from bayesirt.official.study_files import study_files
from bayesirt.official.workbooks import add_fixed_items, read_workbook
from bayesirt.progress import Advance, progress_bar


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

    The keywords `domains`, `countries`, `regions`, `booklets`, `mode` and `partial_credit` select what to keep; a
    `preset` names such a selection. Several cycles give a trend study. No file in `out` is overwritten.
    """
    named = table("presets")[find(preset, table("presets"), "preset")] if preset else {}
    selection = Selection(**named | {key: value for key, value in choices.items() if value})
    paths = [Path(files)] if isinstance(files, str | Path) else [Path(file) for file in files]
    with tempfile.TemporaryDirectory(prefix="bayesirt-") as scratch, progress_bar(shown=progress) as advance:
        cycles, unused = _import_cycles(list(plain_files(paths, Path(scratch), advance)), selection, advance)
        if not cycles:
            raise InputError(
                f"No official PISA, TIMSS or PIRLS file of answers is among {listing(paths)}. They are told by their "
                "official names, and fixed-width files need their SPSS syntax."
            )
        advance("Writing", 0, None)
        write_new_files(Path(out), study_files(cycles, selection))
    notes = [f"Not used: {listing(unused)}."] * bool(unused)
    for own in cycles:
        sizes = f"{len(own.students):,} students, {own.students['country'].nunique()} countries, {len(own.items)} items"
        notes += [f"{own.credit}: {sizes}.", *own.notes]
    return ImportedStudy(Path(out) / "study.toml", notes)


def _is_of_no_use(path: Path) -> bool:
    """Official files that their names show to hold neither answers nor students' weights. They need not be opened."""
    iea = parse_file_name(path.name)
    return not iea.is_achievement if iea else bool(OTHER_FILES.search(path.name))


def _import_cycles(paths: list[Path], selection: Selection, advance: Advance) -> tuple[list[Imported], list[str]]:
    """The cycles, earliest first, and the names of the files that were not used."""
    workbooks = [read_workbook(path) for path in paths if path.suffix.lower() == ".xlsx"]
    sources = open_sources([own for own in paths if own.suffix.lower() != ".xlsx" and not _is_of_no_use(own)], advance)
    escs = next((source for source in sources if "ESCS_TREND" in source.labels), None)
    by_cycle: dict[tuple[str, str], list[Source]] = defaultdict(list)
    strange: list[Source] = []
    for source in (source for source in sources if source is not escs):
        key = iea_cycle(source) or pisa_cycle(source)
        (by_cycle[key] if key else strange).append(source)
    if len(studies := {study for study, _ in by_cycle}) > 1:
        raise InputError(f"The files are of different studies ({listing(sorted(studies))}). Import each on its own.")
    if len(by_cycle) == 1 and studies == {"PISA"}:
        # A student table under another name can only belong to the one cycle.
        next(iter(by_cycle.values())).extend(source for source in strange if is_student_file(source))
        strange = [source for source in strange if not is_student_file(source)]
    cycles, used = [], set()
    for (study, year), files in sorted(by_cycle.items()):
        if study == "PISA":
            cycles.append(import_pisa(study, year, files, selection, advance))
            if escs:
                add_escs_trend(cycles[-1], escs)
            continue
        information = [book for book in workbooks if book.is_of(year) and len(book.information)]
        cycles.append(import_iea(study, year, files, selection, advance, information))
        # Trends calibrate their own items.
        parameters = [book for book in workbooks if book.is_of(year) and len(book.parameters) and len(by_cycle) == 1]
        if parameters:
            add_fixed_items(cycles[-1], parameters)
        used |= {book.name for book in (*information, *parameters)}
    unused = [path.name for path in paths if _is_of_no_use(path)] + [source.name for source in strange]
    return cycles, unused + [book.name for book in workbooks if book.name not in used]
