"""A simulated twin of PISA 2018 mathematics as Robitzsch (2022) analysed it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesirt.errors import InputError
from bayesirt.limits import check_limit
from bayesirt.simulate.sampling import DESIGN_KEYS, sample_students
from bayesirt.simulate.simulated import Simulated, published

STUDENTS = 167_092
CLUSTER_SIZES = (12, 11, 11, 12, 12, 12)
# Each booklet's first position and its two clusters. Every cluster stands once in each of the four positions.
BOOKLETS = [(3, first, (first + 1) % 6) for first in range(6)] + [(1, first, (first + 2) % 6) for first in range(6)]
OMITTED, NOT_REACHED = 9, 6


@dataclass(frozen=True)
class Effects:
    """What makes specifications disagree, each as a multiple of the size that resembles the paper's Table 1.

    With `asymmetry` the items follow Table A1's 3PLRH; without, its 2PL. `one_sided` makes every fifth item
    harder by so many logits in the first country. With `lopsided`, a country's outlying items lean one way; without,
    every item's DIF has mean 0 in every country.
    """

    dif: float = 1.0
    position: float = 1.0
    missing: float = 1.0
    asymmetry: bool = True
    one_sided: float = 0.0
    lopsided: bool = True


def simulate_pisa2018(
    seed: int = 1,
    students: int = STUDENTS,
    countries: int = 45,
    effects: Effects | None = None,
    *,
    schools: int | None = None,
    between: float = 0.1,
    weight_cv: float = 0.2,
) -> Simulated:
    """The first `countries` of the paper's, with `students` in proportion to its Table 2 and about 21 to a school.

    The share of variance `between` schools is what PISA's stratification leaves of it: it gives the paper's SEs.
    """
    check_limit("students", students, "The simulated study")
    rng, effects = np.random.default_rng(seed), effects or Effects()
    items, nations = _items(effects), _countries(countries, students)
    booklets = pd.concat(
        pd.DataFrame(
            {"booklet": number + 1, "item": items["item"][items["cluster"] == cluster], "position": first + later}
        )
        for number, (first, *clusters) in enumerate(BOOKLETS)
        for later, cluster in enumerate(clusters)
    )
    frames, truths = [], [_truth(items, "item", ["slope", "difficulty", "asymmetry"])]
    for nation in nations.to_dict("records"):
        size = nation["students"]
        frame = sample_students(
            nation["country"], size, schools or max(size // 21, 10), rng, between=between, weight_cv=weight_cv
        )
        frame["booklet"] = (np.arange(size) + rng.integers(12)) % 12 + 1
        ability = (nation["mean"] - 500 + nation["sd"] * frame.pop("ability").to_numpy()) / 100
        answers, truth = _answer(ability, frame["booklet"].to_numpy(), items, booklets, effects, rng)
        frames.append(frame.join(answers))
        effects = replace(effects, one_sided=0.0)
        truths.append(truth.assign(country=nation["country"]))
    truth = pd.concat([_truth(nations, "country", ["mean", "sd"]), *truths])[["country", "item", "parameter", "value"]]
    data = DESIGN_KEYS | {"booklet": "booklet", "omitted": [OMITTED], "not_reached": [NOT_REACHED]}
    tables: dict = {"data": data, "multiverse": {"use": "robitzsch-2022"}}
    return Simulated(pd.concat(frames, ignore_index=True), items[["item", "unit"]], booklets, truth, tables)


def _truth(table: pd.DataFrame, key: str, parameters: list[str]) -> pd.DataFrame:
    return table.melt(key, [name for name in parameters if name in table], "parameter")


def _items(effects: Effects) -> pd.DataFrame:
    table, curve = published("robitzsch-2022-tableA1"), "3PLRH" if effects.asymmetry else "2PL"
    items = pd.DataFrame(
        {
            "item": table["item"],
            "unit": table["item"].str[1:5],
            "cluster": np.repeat(np.arange(6), CLUSTER_SIZES),
            "slope": table[f"a_{curve}"],
            "difficulty": table[f"b_{curve}"],
        }
    )
    return items.assign(asymmetry=table["delta_3PLRH"]) if effects.asymmetry else items


def _countries(count: int, students: int) -> pd.DataFrame:
    """Tables 2 and 3's reference figures, put back on mean 500 and SD 100 over the chosen countries."""
    means, sds = (published(f"robitzsch-2022-table{number}")[:count] for number in (2, 3))
    ends = np.round(students * means["n"].cumsum() / means["n"].sum()).astype(int)
    sizes = np.diff(ends, prepend=0)
    if sizes.min() < 24:
        raise InputError(f"{students:,} students are too few for {count} countries: each needs at least 24.")
    centred = means["reference"] - means["reference"].mean()
    unit = 100 / np.sqrt((centred**2 + sds["reference"] ** 2).mean())
    return pd.DataFrame(
        {"country": means["country"], "students": sizes, "mean": 500 + unit * centred, "sd": unit * sds["reference"]}
    )


def _answer(
    ability: np.ndarray,
    booklet: np.ndarray,
    items: pd.DataFrame,
    booklets: pd.DataFrame,
    effects: Effects,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One country's answers, and the effects drawn for it."""
    unit = pd.factorize(items["unit"])[0]
    # Most DIF is small and balanced; a few items are far harder, or far easier, for a country.
    outliers = (rng.random(len(items)) < 0.08) * rng.normal(
        rng.normal(0, 0.6, 1 if effects.lopsided else len(items)), 0.35, len(items)
    )
    dif = effects.dif * (rng.normal(0, 0.09, unit.max() + 1)[unit] + rng.normal(0, 0.17, len(items)) + outliers)
    dif[::5] += effects.one_sided
    slope_dif = effects.dif * rng.normal(0, 0.13, len(items))
    decline, widening = effects.position * rng.normal([0.03, 0.0], [0.024, 0.024])
    omission, haste = rng.normal([-2.6, -2.8], [0.3, 0.45])

    order = booklets.assign(order=booklets.groupby("booklet").cumcount(ascending=False))
    position, from_end = (
        order.pivot(index="booklet", columns="item", values=key)[items["item"]].to_numpy(np.float32)[booklet - 1]
        for key in ("position", "order")
    )
    theta = ability[:, None] + (position - 1) * (widening * (ability - ability.mean())[:, None] - decline)
    logit = items["slope"].to_numpy() * theta - items["difficulty"].to_numpy()
    if effects.asymmetry:
        logit *= np.sqrt(1 + np.exp(-items["asymmetry"].to_numpy() * theta))
    codes = (rng.random(logit.shape) < expit(logit + slope_dif * theta - dif)).astype(np.int8)
    # Weaker students skip more, and mostly what they would have got wrong.
    skips = effects.missing * expit(omission - 0.3 * ability[:, None]) * np.where(codes, 0.1, 1)
    codes[rng.random(logit.shape) < skips] = OMITTED
    runs_out = rng.random(len(ability)) < effects.missing * expit(haste - 0.2 * ability)
    codes[from_end < (runs_out * rng.geometric(0.25, len(ability)))[:, None]] = NOT_REACHED
    answers = {
        item: pd.arrays.IntegerArray(codes[:, at], np.isnan(position[:, at])) for at, item in enumerate(items["item"])
    }
    drawn = {
        "position_decline": decline,
        "position_widening": widening,
        "omission_logit": omission,
        "not_reached_logit": haste,
    }
    truth = pd.concat(
        [
            pd.DataFrame({"parameter": list(drawn), "value": list(drawn.values())}),
            pd.DataFrame({"item": items["item"], "parameter": "dif_difficulty", "value": dif}),
            pd.DataFrame({"item": items["item"], "parameter": "dif_slope", "value": slope_dif}),
        ]
    )
    return pd.DataFrame(answers), truth
