"""Simulated worlds that break the fitted model as real data do. A world is fixed; only its samples are drawn anew."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesirt as bi

SCHOOL_SIZE, BETWEEN_SCHOOLS = 20, 0.3
BLOCK, UNIT = 8, 2
PLAUSIBLE_VALUES, OFFICIAL_NOISE = 5, 0.4
TWO_CURVES = {"model": ["2PL", "1PL"]}


@dataclass(frozen=True)
class World:
    """Ability follows a 2PL with unequal slopes. A student answers two of a cycle's three blocks of items.

    `dif` and `drift` are SDs in logits, half between units and half within. With `redrawn` they change from sample to
    sample, so that claims about the domain can be judged; otherwise they are part of the world. With `new_items` the
    slopes and difficulties themselves change too. With `mirrored`, an odd seed has the draws of the seed before it with
    their signs turned. `compared` adds the predictive weights.
    """

    countries: int = 10
    schools: int = 80
    skew: float = 0.0
    guessing: float = 0.0
    dif: float = 0.0
    drift: float = 0.0
    redrawn: bool = False
    new_items: bool = False
    mirrored: bool = False
    booklets_by_country: bool = False
    weight_cv: float = 0.2
    zones: bool = False
    matched: bool = False
    background: bool = False
    compared: bool = False
    later_sd: float | None = None
    multiverse: dict[str, Any] = field(default_factory=dict)
    trend: dict[str, Any] = field(default_factory=dict)

    @property
    def is_trend(self) -> bool:
        return self.later_sd is not None

    def large(self, students: int) -> "World":
        """With about so many students in a sample."""
        schools = students // (self.countries * SCHOOL_SIZE * (1 + self.is_trend)) // 4 * 4
        return replace(self, schools=schools, trend=self.trend | {"plausible_values": 4})

    def study(self, seed: int) -> bi.Study:
        rng = np.random.default_rng(seed)
        frame = pd.concat([self._cycle(cycle, rng, seed) for cycle in range(1 + self.is_trend)], ignore_index=True)
        items = frame.filter(regex="^Q").columns.sort_values()
        keys = {"item_table": pd.DataFrame({"item": items, "unit": np.arange(len(items)) // UNIT})}
        keys |= {"jk_zone": "zone", "jk_rep": "half"} if self.zones else {}
        keys |= {"cycle": "cycle"} if self.is_trend else {}
        keys |= {"groups": ["female"] if self.is_trend else ["female", "private"]} if self.background else {}
        data = bi.Assessment.from_frame(frame, country="country", school="school", weight="weight", **keys)
        covariates = ["ses"] * self.background
        options = bi.Options(covariates=covariates, scale={"match": "PV*"} if self.matched else {})
        trend = bi.TrendSettings(covariates=covariates, **self.trend)
        return bi.Study(data, bi.Multiverse(**self.multiverse), options, trend=trend)

    def _cycle(self, cycle: int, rng: np.random.Generator, seed: int) -> pd.DataFrame:
        students = self._students(cycle, rng)
        slope, difficulty, guessing = self._items(cycle, seed)
        country, ability = students["country"].to_numpy(), students.pop("ability").to_numpy()
        chance = guessing + (1 - guessing) * expit(slope[country] * ability[:, None] - difficulty[country])
        answers = (rng.random(chance.shape) < chance).astype(np.float32)
        # The first block is the easiest and the last the hardest. A later cycle drops one and adds one.
        left_out = rng.integers(3, size=len(ability))
        if self.booklets_by_country:
            is_weak = self._levels()[0, country] < 0
            left_out = np.where(rng.random(len(ability)) < 0.9, 2 * is_weak, left_out)
        block = np.arange(chance.shape[1]) // BLOCK - cycle
        answers[block == left_out[:, None]] = np.nan
        given = np.flatnonzero((block >= 0) & (block < 3))
        return students.join(pd.DataFrame(answers[:, given], columns=[f"Q{item:02}" for item in given]))

    def _levels(self) -> np.ndarray:
        """Each country's mean, SD and rise between cycles."""
        fixed = np.random.default_rng(1).standard_normal((3, self.countries))
        return np.array([0.4 * (fixed[0] - fixed[0].mean()), np.exp(0.1 * fixed[1]), 0.15 * fixed[2]])

    def _students(self, cycle: int, rng: np.random.Generator) -> pd.DataFrame:
        school = np.arange(self.countries * self.schools).repeat(SCHOOL_SIZE)
        country, number = np.divmod(school, self.schools)
        by_school = rng.standard_normal((3, school[-1] + 1))[:, school]
        by_student = rng.standard_normal((3, len(school)))
        talent, status = np.sqrt(BETWEEN_SCHOOLS) * by_school[:2] + np.sqrt(1 - BETWEEN_SCHOOLS) * by_student[:2]
        if self.skew:
            talent = -np.expm1(-self.skew * talent) / self.skew
        # Weaker schools weigh more, as where they are sampled at lower rates.
        log_weight = 0.9 * by_school[2] - 0.3 * by_school[0] + 0.3 * by_student[2]
        is_private = rng.permuted(np.tile(np.arange(self.schools) % 4 == 0, (self.countries, 1)), axis=1)
        table = pd.DataFrame(
            {
                "country": country,
                "cycle": 2000 + 3 * cycle,
                "school": number,
                "zone": number // 2 % 75,
                "half": number % 2,
                "weight": np.exp(np.sqrt(np.log1p(self.weight_cv**2)) * log_weight),
                "female": rng.integers(2, size=len(school)),
                "private": is_private.ravel()[school].astype(int),
                "ses": np.clip(np.round(status + 0.15 * cycle), -2, 2),
            }
        )
        standard = 0.93 * talent + 0.3 * table["ses"] + 0.2 * (table["female"] - 0.5) + 0.3 * (table["private"] - 0.25)
        mean, sd, rise = self._levels()[:, country]
        table["ability"] = mean + cycle * rise + sd * (self.later_sd or 1) ** cycle * standard
        if self.matched:
            # Official values are draws given the school's mean, and a measure of ability with its own noise.
            of_school = table["ability"].groupby(school).transform("mean")
            variance = ((table["ability"] - of_school) ** 2).groupby(country).transform("mean")
            reliability = variance / (variance + OFFICIAL_NOISE**2)
            measure = table["ability"] + rng.normal(0, OFFICIAL_NOISE, len(table))
            expected = of_school + reliability * (measure - of_school)
            for value in range(PLAUSIBLE_VALUES):
                table[f"PV{value + 1}"] = 500 + 90 * rng.normal(expected, np.sqrt(reliability) * OFFICIAL_NOISE)
        return table

    def _items(self, cycle: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Slopes and difficulties by country and item, and each item's chance of a lucky guess."""
        fixed, count = np.random.default_rng(2), BLOCK * (3 + self.is_trend)
        pair, sign = (seed // 2, (-1) ** seed) if self.mirrored else (seed, 1)
        draws = fixed.standard_normal((2, count))
        if self.new_items:
            draws = sign * np.random.default_rng([pair, 8]).standard_normal((2, count))
        slope = np.exp(0.15 + 0.25 * draws[0])
        difficulty = slope * (0.7 * draws[1] + np.take([-0.6, 0, 0.6, 0], np.arange(count) // BLOCK))
        # A country's DIF is the same in both cycles, and its drift is not.
        for_dif, for_drift = (
            np.random.default_rng([pair, 9]) if self.redrawn else fixed,
            np.random.default_rng([pair, 1, cycle]),
        )

        def effects(sd: float, source: np.random.Generator) -> np.ndarray:
            by_unit = source.standard_normal((self.countries, count // UNIT)).repeat(UNIT, axis=1)
            return sign * sd * (by_unit + source.standard_normal((self.countries, count))) / np.sqrt(2)

        difficulty = difficulty + effects(self.dif, for_dif) + effects(self.drift, for_drift)
        return slope * np.exp(effects(self.dif / 3, for_dif)), difficulty, self.guessing * (np.arange(count) % 3 > 0)


WORLDS = {
    "skewed-guessing": World(skew=0.25, guessing=0.2, zones=True, matched=True, background=True, multiverse=TWO_CURVES),
    "fixed-dif": World(dif=0.3, compared=True, multiverse=TWO_CURVES),
    "booklets-by-country": World(booklets_by_country=True, skew=0.15, zones=True),
    "uneven-weights": World(weight_cv=0.8, background=True),
    "few-schools": World(schools=16, background=True),
    "random-dif": World(dif=0.3, redrawn=True),
    "random-dif-modelled": World(dif=0.3, redrawn=True, multiverse={"dif": "random"}),
    "changing-sd": World(schools=50, later_sd=1.2, skew=0.15, dif=0.2, background=True, zones=True),
    "drift": World(schools=50, later_sd=1.1, dif=0.2, drift=0.15, redrawn=True, background=True),
    "random-dif-booklets": World(dif=0.3, redrawn=True, booklets_by_country=True),
    "drift-new-items": World(schools=50, later_sd=1.1, dif=0.2, drift=0.15, redrawn=True, new_items=True),
}
