"""PyMC's mean-field ADVI (Kucukelbir et al., 2017) in whitened coordinates, started from the Laplace approximation."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from bayesirt.adapters.pymc_mean_field import MeanFieldStepper
from bayesirt.adapters.pytensor_jit import COMPILING
from bayesirt.inference.bayes.whitening import Density

RATE, SETTLING, BATCH, MOST_BATCHES = 0.12, 30, 40, 40
# The Monte Carlo error allowed in a reported figure's mean, in its posterior SDs.
MOST_ERROR = 0.035
LARGEST_GRADIENT = 8.0


class MeanField(NamedTuple):
    """N(mean, sd^2), and how the log density's gradient departed from that normal's at each step's draw."""

    mean: np.ndarray
    sd: np.ndarray
    mismatch: np.ndarray
    steps: int
    error: float


def _standard_normal(white: np.ndarray) -> tuple[float, np.ndarray]:
    return -white @ white / 2, -white


class _Target(Op):
    """The density being fitted, padded with standard normals. It is swapped without compiling again."""

    def __init__(self) -> None:
        self.density: Density = _standard_normal
        self.size, self.last = 0, (np.empty(0), np.empty(0))

    def make_node(self, white: Any) -> Apply:
        return Apply(self, [white], [pt.dscalar(), white.type()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        white = inputs[0]
        value, exact = self.density(white[: self.size])
        gradient = -white
        # One draw in a steep tail must not throw the whole approximation.
        departure = np.nan_to_num(exact + white[: self.size])
        gradient[: self.size] += np.clip(departure, -LARGEST_GRADIENT, LARGEST_GRADIENT)
        self.last = white[: self.size].copy(), gradient[: self.size].copy()
        outputs[0][0], outputs[1][0] = np.array(value), gradient

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        return [cotangents[0] * outputs[1]]


@cache
def _compiled(capacity: int) -> tuple[_Target, MeanFieldStepper]:
    """One compiled step serves all densities of up to `capacity` dimensions."""
    target = _Target()
    return target, MeanFieldStepper(lambda white: target(white)[0], capacity)


def fit_mean_field(
    density: Density, size: int, directions: np.ndarray, rng: np.random.Generator, *, fit_sds: bool = True
) -> MeanField:
    """Average the iterates until the means along `directions` (unit rows) are known to `MOST_ERROR`.

    Without `fit_sds`, the SDs stay at 1 and only the means move.
    """
    capacity = 1024
    while capacity < size:
        capacity *= 4
    with COMPILING:
        target, stepper = _compiled(capacity)
        target.density, target.size = density, size
        stepper.restart(int(rng.integers(2**31)))
        stepper.set_rates(RATE, RATE if fit_sds else 0.0)
        for _ in range(SETTLING):
            stepper.step()
        stepper.set_rates(RATE / 2, RATE / 2 if fit_sds else 0.0)
        total, mismatch = np.zeros((2, size)), []
        for batch in range(MOST_BATCHES):
            for _ in range(BATCH):
                mean, sd = state = stepper.state(size)
                stepper.step()
                white, gradient = target.last
                total += state
                mismatch.append(directions @ (gradient * sd + (white - mean) / sd))
            # At the optimum the mismatch averages zero: what is left of it is drift, and its noise is the mean's.
            noise, drift = np.std(mismatch, axis=0) / np.sqrt(len(mismatch)), np.abs(np.mean(mismatch, axis=0))
            error = float(np.maximum(noise, drift / 2).max(initial=0))
            if batch and error < MOST_ERROR:
                break
        target.density = _standard_normal
    mean, sd = total / len(mismatch)
    return MeanField(mean, sd, np.array(mismatch), SETTLING + len(mismatch), error)
