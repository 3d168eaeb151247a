"""A simulated twin of PISA 2000 and 2003 as Gebhardt and Adams (2007) analysed them: a Rasch test of three domains."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import softmax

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
            booklet: own
            for booklet, all_four in _IN_2003.items()
            if (own := [one - first for one in all_four if first <= one < stop])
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
    """`students` in all, shared equally by countries and cycles. `dif` and `drift` multiply the planted effects' sizes.

    The truth holds each country's marginal and conditional trend in logits. HISEI also goes with unexplained ability,
    so a regression adjusts for more than HISEI's effect: `confounding` is what that adds to its large-sample value.
    """
    check_limit("students", students, "The simulated study")
    rng, size = np.random.default_rng(seed), students // (2 * countries)
    if size < 200:
        raise InputError(f"{students:,} students are too few for {countries} countries: each needs at least 400.")
    items = pd.concat([_items(domain, rng) for domain in domains], ignore_index=True)
    unit = pd.factorize(items["unit"])[0]

    def by_unit_and_item(unit_sd: float, item_sd: float) -> np.ndarray:
        return rng.normal(0, unit_sd, unit.max() + 1)[unit] + rng.normal(0, item_sd, len(items))

    shared_drift, frames, truths = drift * by_unit_and_item(0.03, 0.04), [], []
    for country in COUNTRIES.split()[:countries]:
        difficulty = items["difficulty"].to_numpy() + dif * by_unit_and_item(0.2, 0.2)
        level, change = rng.normal(0, 0.3) + rng.normal(0, 0.1, len(domains)), rng.normal(0, 0.12, len(domains))
        shift = dict(zip(EFFECTS, rng.normal(0, [0.015, 0.8, 1.5, 0.015]), strict=True))
        deleted = rng.random(len(items)) < 0.005
        for later, cycle in enumerate(CLUSTERS):
            frame = sample_students(country, size, max(size // 30, 10), rng, between=0.2).assign(cycle=cycle)
            _add_background(frame, {name: later * value for name, value in shift.items()}, rng)
            booklets = len(CLUSTERS[cycle]["reading" if cycle == 2000 else "mathematics"])
            frame["booklet"] = np.where(rng.random(size) < 0.01, SPECIAL, np.arange(size) % booklets + 1)
            explained = frame[list(EFFECTS)].to_numpy() @ list(EFFECTS.values()) - 3.87
            common = (
                explained + frame.pop("ability").to_numpy() + SPECIAL_EFFECT * (frame["booklet"].to_numpy() == SPECIAL)
            )
            ability = level + later * change + common[:, None] + rng.normal(0, 0.35, (size, len(domains)))
            # Each cycle's translation and administration move a country's items a little; neither is the true one.
            own = difficulty + later * shared_drift + drift * by_unit_and_item(0.07, 0.07)
            frame["hisei"] = frame["hisei"].mask(rng.random(size) < rng.uniform(0.02, 0.08))
            frames.append(
                frame.drop(columns="escs").join(
                    _answers(ability, frame["booklet"].to_numpy(), items, own, deleted, cycle, rng)
                )
            )
        marginal = change + sum(effect * shift[name] for name, effect in EFFECTS.items())
        confounding = -shift["hisei"] * ESCS_CORRELATION / HISEI_SD
        for trend, values, bias in (("marginal", marginal, 0.0), ("conditional", change, confounding)):
            labels = {"trend": trend, "domain": domains, "country": country}
            truths.append(pd.DataFrame(labels | {"logits": values, "confounding": bias}))
    data = DESIGN_KEYS | {"cycle": "cycle", "booklet": "booklet", "special_booklets": [SPECIAL]}
    tables: dict = {"data": data, "trend": {"covariates": list(EFFECTS)}}
    return Simulated(
        pd.concat(frames, ignore_index=True), items[["item", "unit", "domain"]], None, pd.concat(truths), tables
    )


def _items(domain: str, rng: np.random.Generator) -> pd.DataFrame:
    """Units of up to four items; one item in eight has partial credit."""
    kind = np.repeat(["L", "A", "B"], COUNTS[domain])
    number = np.concatenate([np.arange(count) for count in COUNTS[domain]])
    unit = [f"{domain[0].upper()}{letter}{place // 4 + 1:02}" for letter, place in zip(kind, number, strict=True)]
    items = pd.DataFrame(
        {"unit": unit, "domain": domain, "difficulty": rng.normal(0, 0.9, len(kind)), "top": 1 + (number % 8 == 5)}
    )
    items["item"] = items["unit"] + [f"Q{place % 4 + 1}" for place in number]
    for cycle, absent in ((2000, "B"), (2003, "A")):
        clusters = 1 + max(max(own) for own in CLUSTERS[cycle][domain].values())
        items[f"cluster_{cycle}"] = np.where(
            kind == absent, -1, pd.factorize(items["unit"].where(kind != absent))[0] % clusters
        )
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
    answers = {}
    for place, (domain, own) in enumerate(items.groupby("domain", sort=False)):
        clusters = CLUSTERS[cycle][str(domain)]
        effects = np.zeros(SPECIAL + 1)
        drawn = rng.normal(0, 0.12, len(clusters))
        effects[list(clusters)] = drawn - drawn.mean()
        theta = ability[:, place] + effects[booklet]
        for row, item, top, cluster in own[["item", "top", f"cluster_{cycle}"]].itertuples():
            holders = [number for number, held in clusters.items() if cluster in held] + [SPECIAL] * (cluster == 0)
            given, scores = np.isin(booklet, holders) & ~deleted[row], np.zeros(len(booklet), np.int8)
            logits = np.outer(theta[given] - difficulty[row], np.arange(top + 1)) - [0, -0.3, 0][: top + 1] * np.array(
                top > 1
            )
            scores[given] = (rng.random((given.sum(), 1)) > softmax(logits, axis=1).cumsum(axis=1)[:, :-1]).sum(axis=1)
            answers[item] = pd.arrays.IntegerArray(scores, ~given)
    return pd.DataFrame(answers)
