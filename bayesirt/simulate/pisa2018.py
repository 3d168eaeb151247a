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
    """What makes specifications disagree in `simulate_pisa2018`.

    The first three are multiples of the size that resembles Table 1 of Robitzsch (2022); 0 removes the effect.

    Parameters
    ----------
    dif : float, default 1.0
        Differences between countries in the items' difficulties and slopes.
    position : float, default 1.0
        The change of ability from one position in the booklet to the next.
    missing : float, default 1.0
        The probabilities of omitting an item and of not reaching the last ones.
    asymmetry : bool, default True
        Whether the items follow the 3PLRH of the paper's Table A1, or else its 2PL.
    one_sided : float, default 0.0
        Makes every fifth item harder by so many logits in the first country.
    lopsided : bool, default True
        Whether a country's outlying items lean one way. If not, every item's DIF has mean 0 in every country.

    Examples
    --------
    Simulated answers of which none is omitted (9) or not reached (6):

    >>> import bayesirt as bi
    >>> simulated = bi.simulate_pisa2018(students=600, countries=2, effects=bi.Effects(missing=0))
    >>> sorted(simulated.responses["CM033Q01S"].dropna().unique().tolist())
    [0, 1]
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
    """Simulate PISA 2018 mathematics as Robitzsch (2022) analysed it: 70 items in 12 booklets.

    The item parameters and the countries' means and SDs come from the paper's tables, which `published` returns.

    Parameters
    ----------
    seed : int, default 1
        Of the random draws.
    students : int, default 167,092
        In all, shared by the countries in proportion to the paper's Table 2.
    countries : int, default 45
        How many of the paper's 45 countries to take, from the first.
    effects : Effects, optional
        What makes specifications disagree. By default `Effects()`.
    schools : int, optional
        In each country, rounded down to an even number. By default one for about 21 students, and at least 10.
    between : float, default 0.1
        The share of the variance of ability that lies between schools. The default is what PISA's stratification
        leaves of it, and gives the paper's SEs.
    weight_cv : float, default 0.2
        The coefficient of variation of the student weights.

    Returns
    -------
    Simulated
        Its `truth` holds the countries' means and SDs in points, the item parameters, and the effects drawn for each
        country.

    Raises
    ------
    InputError
        If some country would have fewer than 24 students, or there are more than 10 million in all.

    Examples
    --------
    >>> import bayesirt as bi
    >>> simulated = bi.simulate_pisa2018(students=600, countries=2)
    >>> len(simulated.responses), len(simulated.items)
    (600, 70)
    >>> simulated.truth.query("parameter == 'mean'")["country"].tolist()
    ['ALB', 'AUS']
    """
    check_limit("students", students, "The simulated study")
    rng = np.random.default_rng(seed)
    effects = effects or Effects()
    items, nations = _items(effects), _countries(countries, students)
    placements = []
    for number, (first_position, *clusters) in enumerate(BOOKLETS, start=1):
        for position, cluster in enumerate(clusters, start=first_position):
            cluster_items = items["item"][items["cluster"] == cluster]
            placements.append(pd.DataFrame({"booklet": number, "item": cluster_items, "position": position}))
    booklets = pd.concat(placements)
    frames, truths = [], [_truth(items, "item", ["slope", "difficulty", "asymmetry"])]
    for nation in nations.to_dict("records"):
        size = nation["students"]
        school_count = schools or max(size // 21, 10)
        frame = sample_students(nation["country"], size, school_count, rng, between=between, weight_cv=weight_cv)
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
    table = published("robitzsch-2022-tableA1")
    curve = "3PLRH" if effects.asymmetry else "2PL"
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
    if not 1 <= count <= len(means):
        raise InputError(f"'countries' must be from 1 to {len(published('robitzsch-2022-table2'))}, not {count}.")
    ends = np.round(students * means["n"].cumsum() / means["n"].sum()).astype(int)
    sizes = np.diff(ends, prepend=0)
    if sizes.min() < 24:
        raise InputError(f"{students:,} students are too few for {count} countries: each needs at least 24.")
    centred = means["reference"] - means["reference"].mean()
    # With countries weighted equally, the total variance is that between them plus the mean of that within.
    total_sd = np.sqrt((centred**2 + sds["reference"] ** 2).mean())
    unit = 100 / total_sd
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
    """One country's answers, and the effects drawn for it.

    At position p, theta = ability + (p - 1) (widening (ability - its mean) - decline). The logit of a right answer is
    (slope theta - difficulty) sqrt(1 + exp(-asymmetry theta)) + slope_dif theta - dif; the 2PL has no square root.
    """
    unit = pd.factorize(items["unit"])[0]
    # Most DIF is small and balanced; a few items are far harder, or far easier, for a country.
    is_outlier = rng.random(len(items)) < 0.08
    outlier_mean = rng.normal(0, 0.6, 1 if effects.lopsided else len(items))
    outlier_dif = is_outlier * rng.normal(outlier_mean, 0.35, len(items))
    unit_dif = rng.normal(0, 0.09, unit.max() + 1)[unit]
    item_dif = rng.normal(0, 0.17, len(items))
    dif = effects.dif * (unit_dif + item_dif + outlier_dif)
    dif[::5] += effects.one_sided
    slope_dif = effects.dif * rng.normal(0, 0.13, len(items))
    decline, widening = effects.position * rng.normal([0.03, 0.0], [0.024, 0.024])
    omission, haste = rng.normal([-2.6, -2.8], [0.3, 0.45])

    order = booklets.assign(order=booklets.groupby("booklet").cumcount(ascending=False))
    position, from_end = (
        order.pivot(index="booklet", columns="item", values=key)[items["item"]].to_numpy(np.float32)[booklet - 1]
        for key in ("position", "order")
    )
    change_per_position = widening * (ability - ability.mean())[:, None] - decline
    theta = ability[:, None] + (position - 1) * change_per_position
    logit = items["slope"].to_numpy() * theta - items["difficulty"].to_numpy()
    if effects.asymmetry:
        logit *= np.sqrt(1 + np.exp(-items["asymmetry"].to_numpy() * theta))
    right_probability = expit(logit + slope_dif * theta - dif)
    codes = (rng.random(logit.shape) < right_probability).astype(np.int8)
    # Weaker students skip more, and mostly what they would have got wrong.
    skip_probability = effects.missing * expit(omission - 0.3 * ability[:, None]) * np.where(codes, 0.1, 1)
    codes[rng.random(logit.shape) < skip_probability] = OMITTED
    runs_out = rng.random(len(ability)) < effects.missing * expit(haste - 0.2 * ability)
    items_not_reached = runs_out * rng.geometric(0.25, len(ability))
    codes[from_end < items_not_reached[:, None]] = NOT_REACHED
    answers = {
        item: pd.arrays.IntegerArray(codes[:, column], np.isnan(position[:, column]))
        for column, item in enumerate(items["item"])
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
