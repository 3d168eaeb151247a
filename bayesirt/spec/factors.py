"""`Spec` and `Multiverse`: one choice for each factor, and every combination of several."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import product
from typing import Any

import pandas as pd

from bayesirt.data.assessment import Assessment
from bayesirt.data.columns import code, find
from bayesirt.data.scoring import NOT_REACHED, OMITTED
from bayesirt.data.settings import as_list
from bayesirt.errors import InputError, unknown
from bayesirt.limits import check_limit
from bayesirt.spec.curves import BUILT_IN, CURVES, Curve

SCORED_WRONG = {"omitted-wrong": [OMITTED], "all-wrong": [OMITTED, NOT_REACHED], "ignored": []}
LAST_POSITION = {"1-2": 2, "1": 1}
# The first level of each factor is its reference. `model` also takes a user's curves, and `dif` any cutoff.
LEVELS = {
    "model": BUILT_IN,
    "dif": ("rmsd:0.08", "none", "rmsd:0.05", "random", "robust"),
    "missing": tuple(SCORED_WRONG),
    "items": ("all", "half"),
    "positions": ("all", *LAST_POSITION),
    "calibration": ("pooled", "concurrent"),
}
FACTORS = tuple(LEVELS)
# Where `calibration` is not named, the test's design decides it. It is then empty, and in no label, file name or seed.
DEFAULTS = {factor: known[0] for factor, known in LEVELS.items() if factor != "calibration"}
# Chance alone passes an RMSD cutoff in a smaller cell.
LEAST_ANSWERS = 100


def level_of(factor: str, level: object) -> str:
    """A level in its one spelling."""
    if factor not in LEVELS:
        raise unknown("factor", factor, FACTORS)
    text = code(level)
    if factor == "dif" and text.lower().startswith("rmsd:"):
        try:
            cutoff = float(text[5:])
        except ValueError:
            cutoff = math.nan
        if not 0 < cutoff <= 1:
            raise InputError(f"'{level}' needs a cutoff above 0 and at most 1, as in 'rmsd:0.08'.")
        return f"rmsd:{cutoff:g}"
    return find(text, CURVES if factor == "model" else LEVELS[factor], f"level of '{factor}'")


@dataclass(frozen=True, init=False)
class Spec:
    """One scaling model. A factor that is left out takes its reference level."""

    model: str
    dif: str
    missing: str
    items: str
    positions: str
    calibration: str = ""

    def __init__(self, **levels: object) -> None:
        for factor, level in (DEFAULTS | levels).items():
            object.__setattr__(self, factor, level_of(factor, level))

    @classmethod
    def stored(cls, levels: Mapping[str, str]) -> "Spec":
        """The specification of a stored fit, whose curve need not be known here."""
        spec = object.__new__(cls)
        spec.__dict__.update(levels)
        return spec

    @property
    def levels(self) -> dict[str, str]:
        return {factor: level for factor, level in zip(FACTORS, astuple(self), strict=True) if level}

    @property
    def label(self) -> str:
        return ", ".join(f"{factor}={level}" for factor, level in self.levels.items())

    @property
    def curve(self) -> Curve:
        return CURVES[self.model]

    @property
    def cutoff(self) -> float | None:
        """The RMSD above which a cell is flagged, if this specification uses flags."""
        return float(self.dif[5:]) if self.dif.startswith("rmsd:") else None

    @property
    def dif_everywhere(self) -> bool:
        return self.dif in ("random", "robust")

    @property
    def version(self) -> tuple[str, str, str]:
        """The levels that decide which answers are used, and how they are scored."""
        return self.missing, self.items, self.positions

    def check(self, data: Assessment) -> None:
        """Refuse levels that the data cannot support."""
        if self.positions != "all" and "position" not in data.dataset:
            raise InputError(f"positions = '{self.positions}' needs 'booklet' and 'booklet_table' in [data].")
        if self.items == "half" and data.is_adaptive:
            raise InputError(
                "items = 'half' cannot be used with an adaptive test: dropping the answers that routed a student "
                "biases the rest."
            )
        if self.items == "half" and len(set(data.dataset["unit"].values)) < 2:
            raise InputError("items = 'half' needs at least two units, and these items are all in one.")


def combinations_of(levels: Mapping[str, Sequence[str]]) -> Iterator[Spec]:
    """Every specification of some factors' levels. The reference comes first."""
    return (Spec.stored(dict(zip(levels, chosen, strict=True))) for chosen in product(*levels.values()))


@dataclass(frozen=True, init=False, repr=False)
class Multiverse:
    """Every combination of the given levels. The first level of each factor makes the reference specification."""

    model: tuple[str, ...]
    dif: tuple[str, ...]
    missing: tuple[str, ...]
    items: tuple[str, ...]
    positions: tuple[str, ...]
    calibration: tuple[str, ...] = ()

    def __init__(self, **levels: Any) -> None:
        for factor, given in (DEFAULTS | levels).items():
            if factor not in LEVELS:
                raise unknown("factor", factor, FACTORS)
            listed = as_list(given)
            if not isinstance(listed, list | tuple) or not listed:
                raise InputError(f"'{factor}' must be a list of one or more levels, not {given!r}.")
            chosen = tuple(level_of(factor, level) for level in listed)
            if len(set(chosen)) < len(chosen):
                raise InputError(f"'{factor}' lists a level twice, which would count it twice in the pool.")
            object.__setattr__(self, factor, chosen)
        check_limit("specifications", len(self), "The multiverse")

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        return {factor: levels for factor in FACTORS if (levels := getattr(self, factor))}

    @property
    def reference(self) -> Spec:
        return next(iter(self))

    def __iter__(self) -> Iterator[Spec]:
        return combinations_of(self.levels)

    def __len__(self) -> int:
        return math.prod(len(levels) for levels in self.levels.values())

    def check(self, data: Assessment) -> None:
        """Refuse factors that the data cannot support."""
        for spec in self:
            spec.check(data)
        if len(self.missing) > 1 and not (
            data.settings.omitted or data.settings.not_reached or data.dataset["responses"].min() < -1
        ):
            raise InputError("The factor 'missing' needs 'omitted' or 'not_reached' codes in [data].")

    def _repr_html_(self) -> str:
        rows = [(factor, levels[0], ", ".join(levels[1:])) for factor, levels in self.levels.items()]
        table = pd.DataFrame(rows, columns=["factor", "reference", "other levels"]).to_html(index=False)
        return f"<p>Multiverse of {len(self)} specification(s)</p>{table}"

    def __repr__(self) -> str:
        lines = [f"  {factor}: {', '.join(levels)}" for factor, levels in self.levels.items()]
        return "\n".join([f"Multiverse of {len(self)} specification(s)", *lines])
