"""Single steps of PyMC's mean-field ADVI. It reaches into PyMC's `KL` operator and the approximation's parameters."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import reseed_rngs
from pymc.variational.operators import KL
from pytensor.gradient import disconnected_grad
from pytensor.tensor.random.type import RandomType

LARGEST_STEP = 4


class _PathKL(KL):
    """KL with the path derivative (Roeder, Wu and Duvenaud, 2017), whose noise vanishes as the approximation becomes exact."""

    def apply(self, f: Any) -> Any:
        (group,) = self.approx.groups
        standard = (group.symbolic_random - disconnected_grad(group.mean)) / disconnected_grad(group.std)
        return -self.datalogp_norm - self.varlogp_norm - (standard**2).sum() / 2


class MeanFieldStepper:
    """One compiled step for a `log_density` of a vector of `size`. The SDs are softplus(rho)."""

    def __init__(self, log_density: Callable[[Any], Any], size: int) -> None:
        self.size = size
        with pm.Model():
            pm.Potential("density", log_density(pm.Flat("white", shape=size)))
            approximation = pm.ADVI().approx
        parameters = approximation.groups[0].shared_params
        self._mean, self._rho = parameters["mu"], parameters["rho"]
        self._rates = {parameter: pytensor.shared(np.array(0.0)) for parameter in (self._mean, self._rho)}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Numba will use object mode")
            # Without a score the step has no output, and PyMC then never advances its random numbers.
            self.step = _PathKL(approximation)().step_function(obj_optimizer=self._descend, score=True)
            # Numba compiles at the first call and embeds a pickle of the density's Op, which must hold no data then.
            self.step()
        self._generators = [shared for shared in self.step.get_shared() if isinstance(shared.type, RandomType)]

    def _descend(self, loss_or_grads: Any, params: Any) -> dict[Any, Any]:
        steps = []
        for gradient, parameter in zip(loss_or_grads, params, strict=True):
            if parameter is self._mean:
                # The natural gradient suits coordinates of any width.
                gradient = gradient * pt.softplus(self._rho) ** 2
            steps.append(self._rates[parameter] * pt.clip(gradient, -LARGEST_STEP, LARGEST_STEP))
        return pm.sgd(steps, params, 1.0)

    def restart(self, seed: int) -> None:
        """From the standard normal."""
        self._mean.set_value(np.zeros(self.size))
        self._rho.set_value(np.full(self.size, np.log(np.expm1(1))))
        reseed_rngs(self._generators, seed)

    def set_rates(self, for_means: float, for_sds: float) -> None:
        self._rates[self._mean].set_value(np.array(for_means))
        self._rates[self._rho].set_value(np.array(for_sds))

    def state(self, size: int) -> np.ndarray:
        """The first `size` means and SDs."""
        mean, rho = (parameter.get_value(borrow=True)[:size] for parameter in (self._mean, self._rho))
        return np.array([mean, np.logaddexp(0, rho)])
