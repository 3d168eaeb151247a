"""What bayesirt takes from other libraries' internals. If a new version of one breaks these, mend its adapter."""

import numpy as np
import pytensor
import pytensor.tensor as pt

from bayesirt.adapters.nutpie_density import ChainSettings, run_chain
from bayesirt.adapters.pymc_mean_field import MeanFieldStepper
from bayesirt.adapters.pytensor_jit import compile_graph

MEAN, SD = np.array([0.5, -1.0]), np.array([0.8, 1.3])


def test_a_compiled_graph_is_a_numba_function_that_releases_the_gil():
    x = pt.dvector("x")
    function = compile_graph([x], [(x**2).sum(), 2 * x], pytensor.function)
    total, doubled = function(np.array([1.0, 2.0]))
    assert total == 5 and list(doubled) == [2, 4]
    assert all(compiled.fndesc and function.targetoptions["nogil"] for compiled in function.overloads.values())


def test_nutpie_samples_a_python_density():
    def density(x):
        return -np.square((x - MEAN) / SD).sum() / 2, (MEAN - x) / SD**2

    chain = run_chain(density, np.zeros(2), 1, ChainSettings(3000, 200, 0.8, 3))
    np.testing.assert_allclose([chain.draws.mean(axis=0), chain.draws.std(axis=0)], [MEAN, SD], atol=0.12)
    assert not chain.stats["diverging"].any() and chain.stats["tree_depth"].max() <= 3


def test_pymcs_advi_steps_to_a_normal_with_no_noise_left():
    stepper = MeanFieldStepper(lambda x: -(((x - MEAN) / SD) ** 2).sum() / 2, 2)
    stepper.restart(1)
    stepper.set_rates(0.1, 0.1)
    for _ in range(600):
        stepper.step()
    # Only the path derivative settles at a fixed rate.
    np.testing.assert_allclose(stepper.state(2), [MEAN, SD], atol=1e-6)
