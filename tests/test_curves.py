"""Whole fits to simulated answers with guessing, and on the scale of fixed items."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesirt as bi
from benchmarks.common import figures

ITEMS = [f"Q{item}" for item in range(24)]
SLOPE = np.tile([1.4, 1.8, 2.2], 8)
DIFFICULTY = SLOPE * np.linspace(-1.2, 1.6, 24)
GUESSING = 0.25


def simulated(means, sds, students, guessing=0.0):
    rng = np.random.default_rng(0)
    ability = rng.normal(np.repeat(means, students), np.repeat(sds, students))
    probability = guessing + (1 - guessing) * expit(np.outer(ability, SLOPE) - DIFFICULTY)
    right = rng.random(probability.shape) < probability
    frame = pd.DataFrame(right.astype(int), columns=ITEMS).assign(cnt=np.repeat(["A", "B", "C"], students))
    return bi.Assessment.from_frame(frame, country="cnt", items="Q*")


def on_the_papers_scale(means, sds):
    """Means and then SDs, where the countries' mixture has mean 500 and SD 100."""
    points = 100 / np.sqrt(np.mean(sds**2) + np.var(means))
    return np.concatenate([500 + points * (means - means.mean()), points * sds])


@pytest.mark.parametrize("method", ["ml", "advi"])
def test_the_3pl_recovers_the_truth_under_guessing_where_the_2pl_does_not(method):
    means, sds = np.array([-0.7, 0, 0.7]), np.full(3, 0.82)
    data = simulated(means, sds, students=5000, guessing=GUESSING)
    trees = {model: bi.fit(data, bi.Spec(model=model, dif="none"), method) for model in ("3PL", "2PL")}
    largest_z = {}
    for model, tree in trees.items():
        assert tree.attrs["method_used"] == method
        estimate, se = figures(tree, "summary")[:2]
        largest_z[model] = np.abs((estimate - on_the_papers_scale(means, sds)) / se).max()
    assert largest_z["3PL"] < 3
    assert largest_z["2PL"] > 6
    items = trees["3PL"]["items"]["parameters"][0]
    assert np.median(expit(items.sel(parameter="guessing"))) == pytest.approx(GUESSING, abs=0.02)
    assert np.corrcoef(items.sel(parameter="slope"), SLOPE)[0, 1] > 0.9


@pytest.mark.parametrize("method", ["ml", "advi"])
def test_an_anchored_scale_puts_several_countries_on_the_fixed_items_metric(method):
    means, sds, students = np.array([0.2, 0.5, 0.9]), np.array([0.7, 0.9, 1.1]), 2000
    data = simulated(means, sds, students)
    fixed = pd.DataFrame({"item": ITEMS, "slope": SLOPE, "difficulty": DIFFICULTY})
    scale = {"mean": 250, "sd": 50}
    anchored = bi.fit(data, bi.Spec(dif="none"), method, fixed_items=fixed, scale=scale | {"anchored": True})
    estimate, se = figures(anchored, "summary")[:2]
    truth = np.concatenate([250 + 50 * means, 50 * sds])
    assert (np.abs(estimate - truth) < 3 * se).all()
    # A mean's error is its own, with a reliability near 0.9, and not that of its distance from the others.
    np.testing.assert_allclose(se[:3], 50 * sds / np.sqrt(0.9 * students), rtol=0.12)
    floating = bi.fit(data, bi.Spec(dif="none"), method, fixed_items=fixed, scale=scale)
    assert figures(floating, "summary")[0, :3].mean() == pytest.approx(250, abs=0.01)
