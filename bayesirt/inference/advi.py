"""PyMC's mean-field ADVI in whitened coordinates, started from the Laplace approximation."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import reseed_rngs
from pymc.variational.operators import KL
from pytensor.gradient import disconnected_grad
from pytensor.graph import Apply, Op
from pytensor.tensor.random.type import RandomType

from bayesirt.inference.whitening import Density
from bayesirt.likelihood.compiled import COMPILING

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
        value, own = self.density(white[: self.size])
        gradient = -white
        # One draw in a steep tail must not throw the whole approximation.
        gradient[: self.size] += np.clip(np.nan_to_num(own + white[: self.size]), -LARGEST_GRADIENT, LARGEST_GRADIENT)
        self.last = white[: self.size].copy(), gradient[: self.size].copy()
        outputs[0][0], outputs[1][0] = np.array(value), gradient

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        return [cotangents[0] * outputs[1]]


class _PathKL(KL):
    """KL with the path derivative (Roeder et al. 2017), whose noise vanishes as the approximation becomes exact."""

    def apply(self, f: Any) -> Any:
        (group,) = self.approx.groups
        standard = (group.symbolic_random - disconnected_grad(group.mean)) / disconnected_grad(group.std)
        return -self.datalogp_norm - self.varlogp_norm - (standard**2).sum() / 2


class _Stepper:
    """One compiled ADVI step for all densities of up to `capacity` dimensions."""

    def __init__(self, capacity: int) -> None:
        self.target = _Target()
        with pm.Model():
            pm.Potential("density", self.target(pm.Flat("white", shape=capacity))[0])
            approximation = pm.ADVI().approx
        self.mean, self.rho = (approximation.groups[0].shared_params[name] for name in ("mu", "rho"))
        self.rates = {self.mean: pytensor.shared(np.array(0.0)), self.rho: pytensor.shared(np.array(0.0))}

        def descend(loss_or_grads: Any, params: Any) -> dict[Any, Any]:
            # The mean's step is the natural gradient's, so that it suits coordinates of any width.
            variance = pt.softplus(self.rho) ** 2
            gradients = [
                one * variance if own is self.mean else one for one, own in zip(loss_or_grads, params, strict=True)
            ]
            return pm.sgd(
                [self.rates[own] * pt.clip(one, -4, 4) for one, own in zip(gradients, params, strict=True)], params, 1.0
            )

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Numba will use object mode")
            # Without a score the step has no output, and PyMC then never advances its random numbers.
            self.step = _PathKL(approximation)().step_function(obj_optimizer=descend, score=True)
            # Numba compiles at the first call and embeds a pickle of the Op, which must hold no data then.
            self.step()
        self.generators = [shared for shared in self.step.get_shared() if isinstance(shared.type, RandomType)]

    def set_rate(self, rate: float, *, spreads: bool) -> None:
        self.rates[self.mean].set_value(np.array(rate))
        self.rates[self.rho].set_value(np.array(rate * spreads))

    def state(self) -> np.ndarray:
        size = self.target.size
        return np.array(
            [self.mean.get_value(borrow=True)[:size], np.logaddexp(0, self.rho.get_value(borrow=True)[:size])]
        )


_stepper = cache(_Stepper)


def fit_mean_field(
    density: Density, size: int, directions: np.ndarray, rng: np.random.Generator, *, spreads: bool = True
) -> MeanField:
    """Average the iterates until the means along `directions` (unit rows) are known to `MOST_ERROR`.

    Without `spreads`, the SDs stay at 1 and only the means move.
    """
    capacity = 1024
    while capacity < size:
        capacity *= 4
    with COMPILING:
        stepper = _stepper(capacity)
        stepper.target.density, stepper.target.size = density, size
        stepper.mean.set_value(np.zeros(capacity))
        stepper.rho.set_value(np.full(capacity, np.log(np.expm1(1))))
        reseed_rngs(stepper.generators, int(rng.integers(2**31)))
        stepper.set_rate(RATE, spreads=spreads)
        for _ in range(SETTLING):
            stepper.step()
        stepper.set_rate(RATE / 2, spreads=spreads)
        total, mismatch = np.zeros((2, size)), []
        for batch in range(MOST_BATCHES):
            for _ in range(BATCH):
                mean, sd = state = stepper.state()
                stepper.step()
                white, gradient = stepper.target.last
                total += state
                mismatch.append(directions @ (gradient * sd + (white - mean) / sd))
            # At the optimum the mismatch averages zero: what is left of it is drift, and its noise is the mean's.
            error = np.maximum(np.std(mismatch, axis=0) / np.sqrt(len(mismatch)), np.abs(np.mean(mismatch, axis=0)) / 2)
            if batch and error.max(initial=0) < MOST_ERROR:
                break
        stepper.target.density = _standard_normal
    mean, sd = total / len(mismatch)
    return MeanField(mean, sd, np.array(mismatch), SETTLING + len(mismatch), float(error.max(initial=0)))
