"""What `bayesirt check` says."""

from collections.abc import Iterator

import pandas as pd

from bayesirt.data.assessment import Assessment
from bayesirt.data.evident import schools_ignored
from bayesirt.data.links import items_seen
from bayesirt.data.scoring import KINDS, NOT_GIVEN
from bayesirt.data.unscalable import unscalable_countries
from bayesirt.errors import InputError, listing
from bayesirt.model.checks import check_study, suspect_keys
from bayesirt.multiverse.memory import demand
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


def describe_study(study: Study) -> Iterator[str]:
    """What was read, piece by piece. Raises `InputError` at the end if no command could run the study."""
    data = study.data
    yield f"{data!r}{'\nThese data are simulated.' * study.report.simulated}\n"
    if cycles := data.cycles_without_design:
        yield f"{schools_ignored(cycles)} Name 'school', 'replicate_weights' or 'jk_zone' in [data].\n"
    yield data.by_country().to_string(index=False, float_format="{:.1f}".format) + "\n"
    settings = data.settings
    codes = (f"{key} {listing(map(repr, getattr(settings, key))) or 'none'}" for key in KINDS)
    is_blank_listed = "" in (*settings.omitted, *settings.not_reached)
    yield f"Codes: {'; '.join(codes)}{'' if is_blank_listed else '; empty cells were not given'}."
    for part, own in data.parts.items():
        seen = items_seen(own.country_index, own.dataset["responses"].values != NOT_GIVEN, len(own.countries)) > 0
        units, booklets = (len(set(own.dataset[key].values) - {""}) for key in ("unit", "booklet"))
        yield (
            f"{' '.join(part).strip() or 'Design'}: {seen.shape[1]} items in {units} units, {seen.all(axis=0).sum()} of them "
            f"in every country; {booklets} booklets{'; adaptive' * own.is_adaptive}."
        )
        yield from suspect_keys(own)
    yield f"\n{_reliabilities(data).to_string(index=False)}"
    for part_data in data.parts.values():
        for unscalable in unscalable_countries(part_data):
            yield f"{unscalable.fault} A run leaves it out and counts it as a failure; check its scoring, or list it under 'exclude'."
    faults = {}
    try:
        parts, _ = check_study(study)
        demand(
            parts.values(), bayesian=False, dif_everywhere=any(spec.dif_everywhere for spec in study.multiverse)
        ).check()
        yield f"\nReady for 'bayesirt run'. {study.multiverse!r}"
    except InputError as error:
        faults["run"] = error
    if len(data.cycles) > 1:
        from bayesirt.trend.checks import trend_domains  # slow to import, and most studies have one cycle

        try:
            domains, notes, _ = trend_domains(study)
            seen = items_seen(data.cycle_index, data.dataset["responses"].values != NOT_GIVEN, len(data.cycles)) > 0
            links = pd.Series(seen.sum(axis=0) > 1).groupby(data.dataset["domain"].values).sum()
            counts = listing(f"{links[own.domains[0]]} {own.domains[0]}".strip() for own in domains.values())
            yield "\n".join([f"\nReady for 'bayesirt trend'. Link items: {counts}.", *notes])
        except InputError as error:
            faults["trend"] = error
    if len(faults) == 1 + (len(data.cycles) > 1):
        raise faults.get("trend", faults["run"])
    yield from (f"\nNot ready for 'bayesirt {command}': {fault}" for command, fault in faults.items())
