"""Countries whose answers carry no scale. Fitted with the rest, they would distort the items and the scale of points."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit

from bayesirt.data.assessment import Assessment, Part
from bayesirt.data.reliability import ScoreStatistics
from bayesirt.errors import InputError

MOST_EXTREME_SHARE = 0.9
# Where most students have a zero score, the rest have few points too, unless they are another population.
MOST_NONZERO_SCORE = 0.4
# Low reliability alone may be a short test's, so the covariance must also be within chance, or negligible.
LEAST_RELIABILITY, LEAST_Z, LEAST_CORRELATION = 0.3, 3.0, 0.02
# Real tests have about this mean correlation or more. With two or three items it can be within chance, and is no fault.
ORDINARY_CORRELATION = 0.1
# The slope of a country's item logits on the others' is near 1, and well above this even where most students guess.
LEAST_AGREEMENT, LEAST_ITEMS = 0.3, 8
# Where the items are about equally hard, their order says nothing.
LEAST_DIFFICULTY_SD = 0.5


class Unscalable(NamedTuple):
    """A country that is left out of a part. `fault` is a sentence with its name and the cause."""

    country: str
    part: Part
    fault: str


def unscalable_countries(data: Assessment, part: Part | None = None) -> list[Unscalable]:
    """Those without a scale in any cycle of one domain's data."""
    faults: dict[str, list[str]] = {}
    causes = {sample: _cause(statistics) for sample, statistics in data.score_statistics.items()}
    facility = pd.DataFrame({sample: data.score_statistics[sample].facility for sample in causes if not causes[sample]})
    for (country, cycle), cause in causes.items():
        other_countries = [sample for sample in facility if sample[0] != country and sample[1] == cycle]
        if other_countries and not cause and not data.is_adaptive:
            cause = _disagreement(facility[country, cycle], facility[other_countries].median(axis=1))
        if cause:
            where = f"{data.domains[0]} {cycle}".strip()
            subject = f"{country} in {where}" if where else country
            fault = f"The answers of {subject} carry no scale: {cause}."
            faults.setdefault(country, []).append(fault)
    return [Unscalable(country, part or Part(), " ".join(sentences)) for country, sentences in faults.items()]


def _cause(statistics: ScoreStatistics) -> str | None:
    if not statistics.answers:
        return "every one is omitted or not reached"
    for kind, share in (("zero", statistics.zero_share), ("perfect", statistics.perfect_share)):
        if share > MOST_EXTREME_SHARE:
            return f"{share:.0%} of its students have a {kind} score"
    if statistics.zero_share > 0.5 and statistics.nonzero_score > MOST_NONZERO_SCORE:
        return (
            f"{statistics.zero_share:.0%} of its students have a zero score and the rest do well, as when those who "
            "were not tested are scored wrong"
        )
    if not statistics.variance:
        return "they do not vary between its students"
    within_chance = statistics.covariance_z < LEAST_Z and statistics.correlation < ORDINARY_CORRELATION
    unrelated = within_chance or statistics.correlation < LEAST_CORRELATION
    if statistics.reliability < LEAST_RELIABILITY and unrelated:
        return f"their reliability is {statistics.reliability:.2f}, as with guessing or a wrong key"
    return None


def _disagreement(facility: pd.Series, elsewhere: pd.Series) -> str | None:
    """Answers can be consistent and yet be no measure of the same thing, as when right and wrong are swapped.

    The test is of the least squares slope of the items' logit facilities here on those elsewhere.
    """
    facilities = pd.concat([elsewhere, facility], axis=1).dropna().clip(0.01, 0.99)
    logits_elsewhere, logits_here = logit(facilities.to_numpy()).T
    if len(facilities) < LEAST_ITEMS or logits_elsewhere.std() < LEAST_DIFFICULTY_SD:
        return None
    (slope, _), covariance = np.polyfit(logits_elsewhere, logits_here, 1, cov=True)
    slope_se = np.sqrt(covariance[0, 0])
    if slope + LEAST_Z * slope_se < LEAST_AGREEMENT:
        return "items that are easy elsewhere are no easier there, as with guessing, or a reversed key on either side"
    return None


def without_countries(data: Assessment, left_out: Sequence[Unscalable]) -> Assessment:
    if not left_out:
        return data
    remaining = sorted(set(data.countries) - {unscalable.country for unscalable in left_out})
    if not remaining:
        raise InputError("No country is left to scale.")
    return data.select(countries=remaining)


@contextmanager
def naming(left_out: Sequence[Unscalable]) -> Iterator[None]:
    """Name the countries that were left out in any refusal of what remains."""
    try:
        yield
    except InputError as error:
        if not left_out:
            raise
        faults = " ".join(unscalable.fault for unscalable in left_out)
        raise InputError(f"{faults} What remains cannot be run. {error}") from None
