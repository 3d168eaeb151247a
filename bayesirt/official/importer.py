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
    domains: Sequence[str] | str = (),
    countries: Sequence[str] | str = (),
    booklets: Sequence[str | int] | str | int = (),
    regions: bool = False,
    mode: str | None = None,
    partial_credit: str | None = None,
    calibration: Sequence[str] | str = (),
) -> ImportedStudy:
    """Score official PISA, TIMSS or PIRLS files, and write their data and a study file to `out`.

    Files of several cycles give a trend study. No file in `out` is overwritten.

    Parameters
    ----------
    files : path or sequence of paths
        Data files, SPSS syntax and the IEA's workbooks under their official names; or zips or folders of them.
    out : path
        The folder to write.
    preset : str, optional
        A named selection, such as "robitzsch-2022". A keyword below replaces the preset's value, unless it is
        empty, None or False.
    progress : bool, default True
        Whether to show a progress bar in a terminal or a notebook.
    domains : str or sequence of str, optional
        Of "mathematics", "reading", "science" and "physics"; the first four letters will do. By default all.
    countries : str or sequence of str, optional
        Codes as the files have them, such as "AUS". By default all.
    booklets : str, int or a sequence of them, optional
        The booklets whose students are kept. By default all.
    regions : bool, default False
        Whether to keep regions and extra samples too, as countries.
    mode : {"computer", "paper"}, optional
        Keep only the students who were tested so.
    partial_credit : {"keep", "top-only"}, optional
        With "top-only" the study counts only full credit as right. By default the preset's, or else "keep".
    calibration : str or sequence of str, optional
        The levels of `calibration` in the study's multiverse, of "pooled" and "concurrent". By default the test's
        design decides.

    Returns
    -------
    ImportedStudy
        A named tuple of `path`, the study file, and `notes` on what was read and what was left out.

    Raises
    ------
    InputError
        If no file holds official answers, a file is damaged, the files are of different studies, the selection is
        invalid or leaves nothing, or a file in `out` exists with other content.
    RunError
        If `out` cannot be written.

    Examples
    --------
    These need the OECD's files of PISA 2018.

    >>> import bayesirt as bi
    >>> files = ["SPSS_STU_COG.zip", "SPSS_STU_QQQ.zip"]
    >>> path, notes = bi.import_files(files, "pisa2018", domains="math", countries=["AUS", "AUT"])  # doctest: +SKIP
    >>> study = bi.load_study(path)  # doctest: +SKIP
    """
    presets = table("presets")
    preset_choices = presets[find(preset, presets, "preset")] if preset else {}
    choices: dict[str, Any] = {
        "domains": domains,
        "countries": countries,
        "booklets": booklets,
        "regions": regions,
        "mode": mode,
        "partial_credit": partial_credit,
        "calibration": calibration,
    }
    given_choices = {key: value for key, value in choices.items() if value}
    selection = Selection(**preset_choices | given_choices)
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
    notes = [f"Not used: {listing(unused)}."] if unused else []
    for cycle in cycles:
        country_count = cycle.students["country"].nunique()
        sizes = f"{len(cycle.students):,} students, {country_count} countries, {len(cycle.items)} items"
        notes += [f"{cycle.credit}: {sizes}.", *cycle.notes]
    return ImportedStudy(Path(out) / "study.toml", notes)


def _is_of_no_use(path: Path) -> bool:
    """Official files that their names show to hold neither answers nor students' weights. They need not be opened."""
    iea = parse_file_name(path.name)
    return not iea.is_achievement if iea else bool(OTHER_FILES.search(path.name))


def _import_cycles(paths: list[Path], selection: Selection, advance: Advance) -> tuple[list[Imported], list[str]]:
    """The cycles, earliest first, and the names of the files that were not used."""
    workbooks = [read_workbook(path) for path in paths if path.suffix.lower() == ".xlsx"]
    data_paths = [path for path in paths if path.suffix.lower() != ".xlsx" and not _is_of_no_use(path)]
    sources = open_sources(data_paths, advance)
    escs = next((source for source in sources if "ESCS_TREND" in source.labels), None)
    by_cycle: dict[tuple[str, str], list[Source]] = defaultdict(list)
    unassigned: list[Source] = []
    for source in sources:
        if source is escs:
            continue
        if key := iea_cycle(source) or pisa_cycle(source):
            by_cycle[key].append(source)
        else:
            unassigned.append(source)
    studies = {study for study, _ in by_cycle}
    if len(studies) > 1:
        raise InputError(f"The files are of different studies ({listing(sorted(studies))}). Import each on its own.")
    if len(by_cycle) == 1 and studies == {"PISA"}:
        # A student table under another name can only belong to the one cycle.
        (cycle_files,) = by_cycle.values()
        cycle_files.extend(source for source in unassigned if is_student_file(source))
        unassigned = [source for source in unassigned if not is_student_file(source)]
    cycles, used = [], set()
    for (study, year), files in sorted(by_cycle.items()):
        if study == "PISA":
            cycles.append(import_pisa(study, year, files, selection, advance))
            if escs:
                add_escs_trend(cycles[-1], escs)
            continue
        information = [book for book in workbooks if book.is_of(year) and len(book.information)]
        cycles.append(import_iea(study, year, files, selection, advance, information))
        # Trends estimate the item parameters, so they take no published ones.
        parameters = [book for book in workbooks if book.is_of(year) and len(book.parameters) and len(by_cycle) == 1]
        if parameters:
            add_fixed_items(cycles[-1], parameters)
        used |= {book.name for book in (*information, *parameters)}
    unused = [path.name for path in paths if _is_of_no_use(path)] + [source.name for source in unassigned]
    return cycles, unused + [book.name for book in workbooks if book.name not in used]
