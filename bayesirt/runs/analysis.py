"""`Analysis`: what a run needs to know of scalings or of trends. Everything else about a run is written once."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar

import pandas as pd
import xarray as xr

from bayesirt.data.assessment import Assessment
from bayesirt.runs.inputs import Prepared
from bayesirt.runs.keys import Key
from bayesirt.runs.memory import MemoryEstimate
from bayesirt.runs.plan import Plan
from bayesirt.spec.curves import Curve
from bayesirt.spec.study import Study

type Fits = Mapping[Key, xr.DataTree]


@dataclass(frozen=True, eq=False)
class Analysis(ABC):
    """A checked study: the `plan` of its fits, and the data and options of each. It is sent once to each worker."""

    TABLES: ClassVar[tuple[str, ...]]
    plan: Plan
    prepared: Prepared

    @classmethod
    @abstractmethod
    def of(cls, study: Study, methods: Sequence[str]) -> "Analysis":
        """Raises `InputError` for whatever would make the fits fail, before any is tried."""

    @property
    def parts(self) -> list[Assessment]:
        """The data of every variant, domain and cycle."""
        return [data for inputs in self.prepared.inputs.values() for data in inputs.parts.values()]

    @property
    def curves(self) -> dict[str, Curve]:
        """The user's curves that its fits need."""
        return {}

    @property
    def recorded(self) -> dict[str, Any]:
        """What only this kind of run keeps in its manifest."""
        return {}

    @property
    @abstractmethod
    def is_small(self) -> bool:
        """Whether it would be over before worker processes had started."""

    @abstractmethod
    def memory(self) -> MemoryEstimate:
        """What a worker and the finished fits take."""

    @abstractmethod
    def order(self, key: Key) -> tuple[Any, ...]:
        """Fits are made in this order, the slowest first. Those that tie share work, and are one task."""

    def batches(self, keys: list[Key]) -> list[list[Key]]:
        return [list(batch) for _, batch in groupby(sorted(keys, key=self.order), self.order)]

    @abstractmethod
    def fitter_serves(self, key: Key) -> object:
        """A worker keeps its last fitter for as long as this stays the same."""

    @abstractmethod
    def fitter(self, key: Key) -> Any:
        """What holds the work that the key's fit shares with others."""

    @abstractmethod
    def fit(self, fitter: Any, key: Key, seed: int) -> xr.DataTree:
        """One fit, converged or not."""

    @abstractmethod
    def facts(self, fitter: Any, key: Key) -> dict[str, xr.Dataset]:
        """What the tables need to know of a part beyond its fits."""

    @abstractmethod
    def tables(self, fits: Fits) -> dict[str, list[pd.DataFrame]]:
        """The pieces of each of `TABLES`, but for those that every run has."""
