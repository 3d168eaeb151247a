"""What `bayesirt check` says."""

from collections.abc import Iterator

import pandas as pd

from bayesirt.data.assessment import Assessment
from bayesirt.data.evident import schools_ignored
from bayesirt.data.links import items_seen
from bayesirt.data.scoring import KINDS, NOT_GIVEN
from bayesirt.data.unscalable import unscalable_countries
from bayesirt.errors import InputError, listing
from bayesirt.model.checks import suspect_keys
from bayesirt.runs.analysis import Analysis
from bayesirt.runs.scalings import ScalingAnalysis
from bayesirt.spec.study import Study


def _reliabilities(data: Assessment) -> pd.DataFrame:
    """Each country's reliability and share of zero scores, by domain and cycle."""
    table = pd.DataFrame(
        {
            "country": country,
            "domain": part.domains[0],
            "cycle": cycle,
            "reliability": "-" if pd.isna(statistics.reliability) else f"{statistics.reliability:.2f}",
            "zero scores %": f"{100 * statistics.zero_share:.1f}",
        }
        for part in data.parts.values()
        for (country, cycle), statistics in part.score_statistics.items()
    )
    return table.loc[:, table.ne("").any()]


def _findings(analysis: Analysis) -> list[str]:
    """What preparing the fits showed."""
    prepared = analysis.prepared
    return [*prepared.notes, *prepared.breaks, *dict.fromkeys(prepared.faults.values())]


def describe_study(study: Study) -> Iterator[str]:
    """What was read, piece by piece. Raises `InputError` at the end if no command could run the study."""
    data = study.data
    yield f"{data!r}\nThese data are simulated.\n" if study.report.simulated else f"{data!r}\n"
    if cycles := data.cycles_without_design:
        yield f"{schools_ignored(cycles)} Name 'school', 'replicate_weights' or 'jk_zone' in [data].\n"
    yield data.by_country().to_string(index=False, float_format="{:.1f}".format) + "\n"
    for cycle in data.settings.cycles or [""]:
        settings = data.settings.of_cycle(cycle)
        codes = "; ".join(f"{key} {listing(map(repr, getattr(settings, key))) or 'none'}" for key in KINDS)
        is_blank_listed = "" in (*settings.omitted, *settings.not_reached)
        yield f"Codes{cycle and f' in {cycle}'}: {codes}{'' if is_blank_listed else '; empty cells were not given'}."
    for part, of_part in data.parts.items():
        is_given = of_part.dataset["responses"].values != NOT_GIVEN
        seen = items_seen(of_part.country_index, is_given, len(of_part.countries)) > 0
        units, booklets = (len(set(of_part.dataset[key].values) - {""}) for key in ("unit", "booklet"))
        yield (
            f"{' '.join(part).strip() or 'Design'}: {seen.shape[1]} items in {units} units, {seen.all(axis=0).sum()} of them "
            f"in every country; {booklets} booklets{'; adaptive' if of_part.is_adaptive else ''}."
        )
        yield from suspect_keys(of_part)
    yield f"\n{_reliabilities(data).to_string(index=False)}"
    for part_data in data.parts.values():
        for unscalable in unscalable_countries(part_data):
            yield f"{unscalable.fault} A run leaves it out and counts it as a failure; check its scoring, or list it under 'exclude'."
    faults = {}
    try:
        scalings = ScalingAnalysis.of(study, ["ml"])
        scalings.memory().check()
        yield "\n".join([f"\nReady for 'bayesirt run'. {study.multiverse!r}", *_findings(scalings)])
    except InputError as error:
        faults["run"] = error
    if len(data.cycles) > 1:
        from bayesirt.runs.trends import TrendAnalysis  # slow to import, and most studies have one cycle

        try:
            trends = TrendAnalysis.of(study, ["ml"])
            seen = items_seen(data.cycle_index, data.dataset["responses"].values != NOT_GIVEN, len(data.cycles)) > 0
            links = pd.Series(seen.sum(axis=0) > 1).groupby(data.dataset["domain"].values).sum()
            domains = [domain.domains[0] for domain in trends.prepared.first.parts.values()]
            counts = listing(f"{links[domain]} {domain}".strip() for domain in domains)
            yield "\n".join([f"\nReady for 'bayesirt trend'. Link items: {counts}.", *_findings(trends)])
        except InputError as error:
            faults["trend"] = error
    if len(faults) == 1 + (len(data.cycles) > 1):
        raise faults.get("trend", faults["run"])
    yield from (f"\nNot ready for 'bayesirt {command}': {fault}" for command, fault in faults.items())
