"""`Estimand`: one kind of reported figure, such as the countries' means."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayesirt.estimands.empty import Empty
from bayesirt.estimands.metric import Metric
from bayesirt.model.few_schools import SmallSample
from bayesirt.model.sample import Sample


class Labels(NamedTuple):
    """Each figure's country. Figures that are not of a whole country also have an entry along a `dim`.

    An entry is a named tuple, whose fields are stored beside its text. A figure that is a contrast with a category has
    that among the `baselines`, since a country or a level that lacks the first category takes another.
    """

    country: np.ndarray
    dim: str | None = None
    entries: Sequence[Any] = ()
    baselines: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Estimand(ABC):
    """A vector of figures as a function of the regressions' coefficients.

    Its sampling error, design correction, pooling, variance components, ranks and differences all follow from this.
    """

    metric: ClassVar[Metric]
    # What the column `parameter` of the tables calls it, where it has one.
    parameter: ClassVar[str] = ""
    sample: Sample

    @property
    @abstractmethod
    def name(self) -> str:
        """Its variable in a fit's tree."""

    @property
    @abstractmethod
    def labels(self) -> Labels:
        """Whose each figure is."""

    @abstractmethod
    def latent(self, coefficients: np.ndarray) -> np.ndarray:
        """The figures on the scale of ability, along the last axis. Each depends on its country's coefficients alone."""

    @abstractmethod
    def influence(self, coefficients: np.ndarray, country: int) -> np.ndarray:
        """By student and figure of a country: d figure / d weight, with the coefficients held.

        That is the way through the mix of regressors. The way through the coefficients follows from `latent`.
        """

    @abstractmethod
    def small_samples(self, country: int) -> list[SmallSample]:
        """What few schools do to the variance of each of a country's figures."""

    @property
    def empty(self) -> np.ndarray:
        """Why the data do not measure each figure, beyond too few schools."""
        return np.full(len(self.labels.country), Empty.NOTHING)
