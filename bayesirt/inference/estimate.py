"""`Estimate`: what every estimator hands on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from bayesirt.inference.errors.correction import DrawnError

if TYPE_CHECKING:
    from bayesirt.inference.bayes.laplace import Laplace

APPROXIMATE_DRAWS = 1000


@dataclass(frozen=True)
class Outcome:
    """How a fit went. It converged if it has no `faults`."""

    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    faults: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __add__(self, other: "Outcome") -> "Outcome":
        diagnostics = {**self.diagnostics, **other.diagnostics}
        return Outcome(diagnostics, self.faults + other.faults, self.notes + other.notes)

    def attributes(self, method: str, seed: int) -> dict[str, Any]:
        """What a tree's root says about how it was made."""
        return {
            "method": method,
            "method_used": method,
            "seed": seed,
            "converged": int(not self.faults),
            "faults": " ".join(self.faults),
            "notes": " ".join(self.notes),
            **self.diagnostics,
        }


class ItemEstimates(NamedTuple):
    """The international item table and each country's departure from it. An SE of 0 means that it was not estimated."""

    international: np.ndarray
    international_se: np.ndarray
    dif: np.ndarray
    dif_se: np.ndarray


class Fitted(NamedTuple):
    """The international item table, and each country's parameter vector and grid, in the unit that was fitted."""

    table: np.ndarray
    parameters: list[np.ndarray]
    nodes: list[np.ndarray]


class HeldLinkError(NamedTuple):
    """Link error that is part of the SE: the figures' `covariance`, which a posterior's draws hold if it `is_drawn`."""

    covariance: np.ndarray
    df: np.ndarray
    is_drawn: bool = False


class SeparateLinkError(NamedTuple):
    """Link error beside the SE: `deviations` by unit of items, whose sum of squares is its variance.

    `df` is NaN where too few units tell its size.
    """

    deviations: np.ndarray
    df: np.ndarray


class Draws(NamedTuple):
    """Draws of the latent figures, by chain, draw and figure, and of the model's other variables."""

    figures: np.ndarray
    variables: xr.Dataset


class PosteriorDraws(NamedTuple):
    """With and without the design correction. `centred_effects` are uncorrected, in the coordinates of `laplace`."""

    corrected: Draws
    uncorrected: Draws
    drawn_error: DrawnError
    sample_stats: xr.Dataset | None
    centred_effects: np.ndarray
    laplace: "Laplace"


@dataclass(frozen=True, eq=False)
class Estimate:
    """An estimator's result, on the latent scale.

    Attributes
    ----------
    latent, deviations
        The figures at the maximum or mode, and their deviations on the design's index.
    items, fitted
        Of an estimator that estimates item parameters.
    posterior
        Of a Bayesian method.
    link
        The error from the choice of items, where it is known.
    flag_deviations
        Two rows a country for the noise of its flags that no replicate shows.
    """

    latent: np.ndarray
    deviations: np.ndarray
    outcome: Outcome = Outcome()
    items: ItemEstimates | None = None
    fitted: Fitted | None = None
    posterior: PosteriorDraws | None = None
    link: HeldLinkError | SeparateLinkError | None = None
    flag_deviations: np.ndarray | None = None

    def rescaled(self, factor: float) -> "Estimate":
        """A posterior that holds its link error, with its figures multiplied. They must be linear in ability."""
        posterior, link = self.posterior, self.link
        assert posterior and isinstance(link, HeldLinkError)
        corrected, uncorrected, drawn_error = posterior.corrected, posterior.uncorrected, posterior.drawn_error
        posterior = posterior._replace(
            corrected=corrected._replace(figures=factor * corrected.figures),
            uncorrected=uncorrected._replace(figures=factor * uncorrected.figures),
            drawn_error=drawn_error._replace(deviations=factor * drawn_error.deviations),
        )
        link = link._replace(covariance=factor**2 * link.covariance)
        return replace(
            self, latent=factor * self.latent, deviations=factor * self.deviations, posterior=posterior, link=link
        )
