"""The built-in factors, and the `Choices` that their levels set. To add a factor or a level, edit this file alone."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from bayesirt.data.assessment import Assessment
from bayesirt.data.columns import numbers
from bayesirt.data.scoring import NOT_GIVEN, NOT_REACHED, OMITTED
from bayesirt.errors import InputError
from bayesirt.spec.curves import BUILT_IN, BY_ITEM, CURVES, item_curves
from bayesirt.spec.factor import Factor, Level

# Marks the answers to take as not given. The result broadcasts against students x items.
type Omission = Callable[[Assessment], np.ndarray]
# From the data and the responses that remain, numbers by name and student.
type Regressors = Callable[[Assessment, np.ndarray], dict[str, np.ndarray]]
# Chance alone passes an RMSD cutoff in a cell with fewer answers.
LEAST_ANSWERS = 100


@dataclass(frozen=True)
class Scoring:
    """Which answers are used, and how they count. Fits that agree in this share their pattern tables.

    `wrong` are the kinds of missing answer that score 0; the others are ignored. `regressors` join the latent
    regression unreported, and keep a student with no answer in it.
    """

    left_out: tuple[Omission, ...] = ()
    wrong: tuple[int, ...] = (OMITTED,)
    regressors: tuple[Regressors, ...] = ()


@dataclass(frozen=True)
class Choices(Scoring):
    """What the estimators read of a specification. Without `calibration`, the test's design decides it."""

    model: str = "2PL"
    dif: Literal["none", "flagged", "random", "robust"] = "none"
    cutoff: float = math.inf
    calibration: Literal["pooled", "concurrent"] | None = None
    item_parameters: Literal["national", "international", "hierarchical"] = "national"
    link: Literal["joint", "linear"] = "joint"
    is_conditional: bool = False
    link_items_only: bool = False

    @classmethod
    def of(cls, levels: Iterable[Level]) -> "Choices":
        """Several levels may each leave out answers, or add regressors."""
        choices = cls()
        for level in levels:
            changes = dict(level.choices)
            for name in changes.keys() & {"left_out", "regressors"}:
                changes[name] = getattr(choices, name) + changes[name]
            choices = replace(choices, **changes)
        return choices

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.left_out, self.wrong, self.regressors)

    @property
    def dif_everywhere(self) -> bool:
        return self.dif in ("random", "robust")


def _sets(check: Callable[[Assessment], object] | None = None, **choices: object) -> Level:
    return Level(choices=choices, check=check)


def _registered_curves(_: str) -> dict[str, Level]:
    return {name: _sets(model=name) for name in CURVES}


def _any_cutoff(text: str) -> dict[str, Level]:
    kind, _, number = text.partition(":")
    if kind.lower() != "rmsd":
        return {}
    cutoff = pd.to_numeric(number or "nan", errors="coerce")
    if not 0 < cutoff <= 1:
        raise InputError(f"'{text}' needs a cutoff above 0 and at most 1, as in 'rmsd:0.08'.")
    return {f"rmsd:{cutoff:g}": _sets(dif="flagged", cutoff=float(cutoff))}


def _shares_missing(data: Assessment, responses: np.ndarray) -> dict[str, np.ndarray]:
    """Each student's shares of omitted and of not-reached items, as in Rose, von Davier and Xu (2010).

    No answers show what a share means beyond the greatest among a country's students who gave any, so it stops there.
    """
    given = np.maximum((responses != NOT_GIVEN).sum(axis=1), 1)
    has_answers = responses.max(axis=1) >= 0
    shares = {}
    for name, kind in (("share omitted", OMITTED), ("share not reached", NOT_REACHED)):
        share = (responses == kind).sum(axis=1) / given
        greatest = pd.Series(share * has_answers).groupby(data.country_index).transform("max")
        shares[name] = np.minimum(share, greatest.to_numpy())
    return shares


def _half(name: str, first_unit: int) -> Level:
    """Every second unit, from the first (0) or the second (1)."""

    def other_units(data: Assessment) -> np.ndarray:
        return pd.factorize(data.dataset["unit"].values)[0] % 2 != first_unit

    def check(data: Assessment) -> None:
        _refuse_adaptive(name, data)
        if len(set(data.dataset["unit"].values)) < 2:
            raise InputError(f"items = '{name}' needs at least two units, and these items are all in one.")

    return _sets(check, left_out=(other_units,))


def _refuse_adaptive(name: str, data: Assessment) -> None:
    if data.is_adaptive:
        raise InputError(
            f"items = '{name}' cannot be used with an adaptive test: dropping the answers that routed a student "
            "biases the rest."
        )


def _positions(name: str, last: int) -> Level:
    def later_positions(data: Assessment) -> np.ndarray:
        return data.dataset["position"].values > last

    def check(data: Assessment) -> None:
        if "position" not in data.dataset:
            raise InputError(f"positions = '{name}' needs 'booklet' and 'booklet_table' in [data].")

    return _sets(check, left_out=(later_positions,))


def _unweighted(data: Assessment) -> Assessment:
    """A student whose weight in a domain is 0 is not of its sample, and stays out."""
    unweighted = data.with_weights(np.ones(data.dataset.sizes["student"]))
    is_sampled = {name: np.sign(numbers(unweighted.background[name])) for name in unweighted.weight_columns}
    return replace(unweighted, background=unweighted.background.assign(**is_sampled))


def _by_name(*factors: Factor) -> dict[str, Factor]:
    return {factor.name: factor for factor in factors}


# A new factor's first level should change nothing, so that stored fits keep their names and seeds.
FACTORS = _by_name(
    Factor(
        "model",
        {name: _sets(model=name) for name in BUILT_IN} | {BY_ITEM: _sets(partial(item_curves, BY_ITEM), model=BY_ITEM)},
        further_levels=_registered_curves,
        is_always_named=True,
    ),
    Factor(
        "dif",
        {
            **_any_cutoff("rmsd:0.08"),
            "none": _sets(dif="none"),
            **_any_cutoff("rmsd:0.05"),
            "random": _sets(dif="random"),
            "robust": _sets(dif="robust"),
        },
        further_levels=_any_cutoff,
        is_always_named=True,
    ),
    Factor(
        "missing",
        {
            "omitted-wrong": _sets(wrong=(OMITTED,)),
            "all-wrong": _sets(wrong=(OMITTED, NOT_REACHED)),
            "ignored": _sets(wrong=()),
            "propensity": _sets(wrong=(), regressors=(_shares_missing,)),
        },
        is_always_named=True,
    ),
    Factor(
        "items",
        {"all": _sets(left_out=()), "half": _half("half", 0), "other-half": _half("other-half", 1)},
        is_always_named=True,
    ),
    Factor(
        "positions",
        {"all": _sets(left_out=()), "1-2": _positions("1-2", 2), "1": _positions("1", 1)},
        is_always_named=True,
    ),
    Factor("calibration", {name: _sets(calibration=name) for name in ("pooled", "concurrent")}),
    Factor("weighting", {"student": {}, "none": _unweighted}),
)

TREND_FACTORS = _by_name(
    Factor(
        "parameters",
        {name: _sets(item_parameters=name) for name in ("national", "international", "hierarchical")},
        is_always_named=True,
    ),
    Factor("link", {name: _sets(link=name) for name in ("joint", "linear")}, is_always_named=True),
    Factor(
        "adjustment",
        {"marginal": _sets(is_conditional=False), "conditional": _sets(is_conditional=True)},
        is_always_named=True,
    ),
    Factor(
        "items",
        {"all": _sets(link_items_only=False), "link": _sets(partial(_refuse_adaptive, "link"), link_items_only=True)},
        is_always_named=True,
    ),
)


def check_levels_differ(varied: Iterable[str], data: Assessment) -> None:
    """Refuse a factor whose levels would all be one, and so pass for a choice that does not matter."""
    varied = set(varied)
    has_codes = data.settings.omitted or data.settings.not_reached or data.dataset["responses"].min() < NOT_GIVEN
    if "missing" in varied and not has_codes:
        raise InputError("The factor 'missing' needs 'omitted' or 'not_reached' codes in [data].")
    if "weighting" in varied and not data.cycles_with_weights:
        raise InputError("The factor 'weighting' needs 'weight' in [data].")
