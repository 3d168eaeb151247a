"""A simulated twin of PISA 2000 and 2003 as Gebhardt and Adams (2007) analysed them: a Rasch test of three domains."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesirt.data.columns import find
from bayesirt.errors import InputError
from bayesirt.limits import check_limit
from bayesirt.simulate.sampling import DESIGN_KEYS, ESCS_CORRELATION, sample_students
from bayesirt.simulate.simulated import Simulated

COUNTRIES = (
    "AUS AUT BEL CAN CZE DNK FIN FRA DEU HUN ISL IRL ITA JPN KOR LUX MEX NLD NZL NOR POL PRT RUS ESP SWE CHE GBR USA"
)
# Link items, and those of 2000 and of 2003 alone.
COUNTS = {"reading": (28, 101, 0), "mathematics": (20, 12, 64), "science": (25, 10, 9)}
# The clusters of each booklet that holds a domain. 2003 is a balanced design of 13 clusters, four to a booklet.
_IN_2003 = {booklet + 1: [(booklet + step) % 13 for step in (0, 1, 3, 9)] for booklet in range(13)}
CLUSTERS = {
    2000: {
        "reading": {booklet + 1: [(booklet + step) % 9 for step in (0, 1, 3)] for booklet in range(9)},
        "mathematics": {1: [0, 1], 3: [1, 2], 5: [2, 3], 8: [3, 0], 9: [0, 2]},
        "science": {2: [0, 1], 4: [1, 2], 6: [2, 3], 8: [3, 0], 9: [1, 3]},
    },
    2003: {
        domain: {
            booklet: [cluster - first for cluster in all_four if first <= cluster < stop]
            for booklet, all_four in _IN_2003.items()
            if any(first <= cluster < stop for cluster in all_four)
        }
        for domain, first, stop in (("mathematics", 0, 7), ("science", 7, 9), ("reading", 9, 11))
    },
}
SPECIAL, SPECIAL_EFFECT = 60, -1.0
HISEI_SD = 15
# Logits for a unit of each covariate.
EFFECTS = {"female": 0.15, "age_months": 0.015, "hisei": 0.02, "other_language": -0.45}


def simulate_pisa2000_2003(
    seed: int = 1,
    students: int = 280_000,
    countries: int = 28,
    *,
    dif: float = 1.0,
    drift: float = 1.0,
    domains: Sequence[str] = tuple(COUNTS),
) -> Simulated:
    """Simulate PISA 2000 and 2003 as Gebhardt and Adams (2007) analysed them, with known trends.

    Answers follow the Rasch partial credit model. Between the cycles, each country's ability and its students' gender,
    age, occupational status (HISEI) and language change.

    Parameters
    ----------
    seed : int, default 1
        Of the random draws.
    students : int, default 280,000
        In all, shared equally by countries and cycles.
    countries : int, default 28
        How many of the 28 countries to take, from the first.
    dif : float, default 1.0
        Multiplies the differences in item difficulty between countries; 0 removes them.
    drift : float, default 1.0
        Multiplies the changes in item difficulty between cycles; 0 removes them.
    domains : sequence of str, optional
        Of "reading", "mathematics" and "science". By default all three.

    Returns
    -------
    Simulated
        Its `truth` holds each country's marginal and conditional trend in `logits`, by domain. HISEI also goes with
        unexplained ability, so a regression adjusts for more than HISEI's effect: `confounding` is what that adds to
        the trend's large-sample value.

    Raises
    ------
    InputError
        If there are fewer than 400 students a country, or more than 10 million in all.

    Examples
    --------
    >>> import bayesirt as bi
    >>> simulated = bi.simulate_pisa2000_2003(students=800, countries=2, domains=["science"])
    >>> simulated.responses["cycle"].value_counts().to_dict()
    {2000: 400, 2003: 400}
    >>> list(simulated.truth.columns)
    ['trend', 'domain', 'country', 'logits', 'confounding']
    """
    check_limit("students", students, "The simulated study")
    rng = np.random.default_rng(seed)
    if not 1 <= countries <= len(COUNTRIES.split()):
        raise InputError(f"'countries' must be from 1 to {len(COUNTRIES.split())}, not {countries}.")
    domains = [find(domain, COUNTS, "domain") for domain in domains]
    size = students // (2 * countries)
    if size < 200:
        raise InputError(f"{students:,} students are too few for {countries} countries: each needs at least 400.")
    items = pd.concat([_items(domain, rng) for domain in domains], ignore_index=True)
    unit = pd.factorize(items["unit"])[0]

    def by_unit_and_item(unit_sd: float, item_sd: float) -> np.ndarray:
        return rng.normal(0, unit_sd, unit.max() + 1)[unit] + rng.normal(0, item_sd, len(items))

    shared_drift = drift * by_unit_and_item(0.03, 0.04)
    frames, truths = [], []
    for country in COUNTRIES.split()[:countries]:
        difficulty = items["difficulty"].to_numpy() + dif * by_unit_and_item(0.2, 0.2)
        level = rng.normal(0, 0.3) + rng.normal(0, 0.1, len(domains))
        change = rng.normal(0, 0.12, len(domains))
        shift = dict(zip(EFFECTS, rng.normal(0, [0.015, 0.8, 1.5, 0.015]), strict=True))
        deleted = rng.random(len(items)) < 0.005
        for later, cycle in enumerate(CLUSTERS):
            frame = sample_students(country, size, max(size // 30, 10), rng, between=0.2).assign(cycle=cycle)
            _add_background(frame, {name: later * value for name, value in shift.items()}, rng)
            booklets = len(CLUSTERS[cycle]["reading" if cycle == 2000 else "mathematics"])
            frame["booklet"] = np.where(rng.random(size) < 0.01, SPECIAL, np.arange(size) % booklets + 1)
            # 3.87 is about the mean of the covariates' effects in 2000.
            explained = frame[list(EFFECTS)].to_numpy() @ list(EFFECTS.values()) - 3.87
            unexplained = frame.pop("ability").to_numpy()
            booklet = frame["booklet"].to_numpy()
            common = explained + unexplained + SPECIAL_EFFECT * (booklet == SPECIAL)
            ability = level + later * change + common[:, None] + rng.normal(0, 0.35, (size, len(domains)))
            # Each cycle's translation and administration move a country's items a little; neither is the true one.
            cycle_difficulty = difficulty + later * shared_drift + drift * by_unit_and_item(0.07, 0.07)
            is_hisei_missing = rng.random(size) < rng.uniform(0.02, 0.08)
            frame["hisei"] = frame["hisei"].mask(is_hisei_missing)
            answers = _answers(ability, booklet, items, cycle_difficulty, deleted, cycle, rng)
            frames.append(frame.drop(columns="escs").join(answers))
        marginal = change + sum(effect * shift[name] for name, effect in EFFECTS.items())
        # The slope of unexplained ability on HISEI is ESCS_CORRELATION / HISEI_SD.
        confounding = -shift["hisei"] * ESCS_CORRELATION / HISEI_SD
        for trend, values, bias in (("marginal", marginal, 0.0), ("conditional", change, confounding)):
            labels = {"trend": trend, "domain": domains, "country": country}
            truths.append(pd.DataFrame(labels | {"logits": values, "confounding": bias}))
    data = DESIGN_KEYS | {"cycle": "cycle", "booklet": "booklet", "special_booklets": [SPECIAL]}
    tables: dict = {"data": data, "trend": {"covariates": list(EFFECTS)}}
    responses = pd.concat(frames, ignore_index=True)
    return Simulated(responses, items[["item", "unit", "domain"]], None, pd.concat(truths), tables)


def _items(domain: str, rng: np.random.Generator) -> pd.DataFrame:
    """Units of up to four items; one item in eight has partial credit."""
    kind = np.repeat(["L", "A", "B"], COUNTS[domain])
    number = np.concatenate([np.arange(count) for count in COUNTS[domain]])
    unit = [f"{domain[0].upper()}{letter}{index // 4 + 1:02}" for letter, index in zip(kind, number, strict=True)]
    items = pd.DataFrame(
        {"unit": unit, "domain": domain, "difficulty": rng.normal(0, 0.9, len(kind)), "top": 1 + (number % 8 == 5)}
    )
    items["item"] = items["unit"] + [f"Q{index % 4 + 1}" for index in number]
    for cycle, absent in ((2000, "B"), (2003, "A")):
        clusters = 1 + max(max(held) for held in CLUSTERS[cycle][domain].values())
        unit_index = pd.factorize(items["unit"].where(kind != absent))[0]
        items[f"cluster_{cycle}"] = np.where(kind == absent, -1, unit_index % clusters)
    return items


def _add_background(frame: pd.DataFrame, shift: dict[str, float], rng: np.random.Generator) -> None:
    size = len(frame)
    frame["female"] = (rng.random(size) < 0.5 + shift["female"]).astype(int)
    frame["age_months"] = np.round(189 + shift["age_months"] + rng.uniform(-6, 6, size))
    frame["hisei"] = np.round(50 + shift["hisei"] + HISEI_SD * frame["escs"])
    frame["other_language"] = (rng.random(size) < 0.09 + shift["other_language"]).astype(int)


def _answers(
    ability: np.ndarray,
    booklet: np.ndarray,
    items: pd.DataFrame,
    difficulty: np.ndarray,
    deleted: np.ndarray,
    cycle: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """The partial credit model (Masters, 1982): the log odds of score k against 0 are k (theta - difficulty) - step_k."""
    answers = {}
    for domain_index, (domain, domain_items) in enumerate(items.groupby("domain", sort=False)):
        clusters = CLUSTERS[cycle][str(domain)]
        booklet_effects = np.zeros(SPECIAL + 1)
        drawn = rng.normal(0, 0.12, len(clusters))
        booklet_effects[list(clusters)] = drawn - drawn.mean()
        theta = ability[:, domain_index] + booklet_effects[booklet]
        for row, item, top, cluster in domain_items[["item", "top", f"cluster_{cycle}"]].itertuples():
            holders = [number for number, held in clusters.items() if cluster in held]
            if cluster == 0:
                holders.append(SPECIAL)
            given = np.isin(booklet, holders) & ~deleted[row]
            steps = [0, -0.3, 0] if top > 1 else [0, 0]
            logits = np.outer(theta[given] - difficulty[row], np.arange(top + 1)) - steps
            cumulative = softmax(logits, axis=1).cumsum(axis=1)[:, :-1]
            scores = np.zeros(len(booklet), np.int8)
            scores[given] = (rng.random((given.sum(), 1)) > cumulative).sum(axis=1)
            answers[item] = pd.arrays.IntegerArray(scores, ~given)
    return pd.DataFrame(answers)
