"""Variance components and balanced samples, on made-up estimates whose effects are known."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesirt as bi
from bayesirt.pooling.components import Decomposition

LEVELS = {"a": ["0", "1"], "b": ["0", "1", "2"], "c": ["0", "1"]}
CELLS = pd.DataFrame(product(*LEVELS.values()), columns=list(LEVELS))
A, B, C = CELLS.to_numpy(float).T
ESTIMATE = 4 * A + B + (2 * A - 1) * (2 * C - 1) / 2


def roots(levels, cells, estimate, fitted=None, **keys):
    fitted = np.ones(len(cells), bool) if fitted is None else fitted
    decomposition = Decomposition(levels, cells.to_dict("records"), fitted, **keys)
    return pd.Series(np.sqrt(decomposition.variances(np.asarray(estimate)[fitted, None])[:, 0]), decomposition.names)


@pytest.mark.parametrize("first_failed", [False, True])
def test_known_effects_with_or_without_a_failed_cell(first_failed):
    found = roots(LEVELS, CELLS, ESTIMATE, np.arange(12) >= first_failed)
    np.testing.assert_allclose(found[["a", "b", "c", "a:c"]], [2, np.sqrt(2 / 3), 0, 0.5], atol=1e-7)
    assert found["total"] == pytest.approx(ESTIMATE.std())


def test_a_level_that_failed_throughout_empties_only_its_factor():
    found = roots(LEVELS, CELLS, ESTIMATE, A == 0)
    assert found[["a", "a:b", "a:c"]].isna().all()
    np.testing.assert_allclose(found[["total", "b", "c"]], [ESTIMATE[A == 0].std(), np.sqrt(2 / 3), 0.5])


def test_a_skipped_combination_lends_no_effect_to_an_idle_factor():
    kept = ~((A == 1) & (C == 1))
    found = roots(LEVELS, CELLS[kept], (4 * A + B)[kept])
    np.testing.assert_allclose(found[["a", "b", "c", "a:b"]], [2, np.sqrt(2 / 3), 0, 0], atol=1e-7)
    assert np.isnan(found["a:c"]) and found["total"] == pytest.approx((4 * A + B)[kept].std())


def test_factors_that_only_change_together_are_not_told_apart():
    found = roots(LEVELS, CELLS[A == C], ESTIMATE[A == C])
    assert found[["a", "c", "a:b", "b:c"]].isna().all() and found["b"] == pytest.approx(np.sqrt(2 / 3))


@given(st.integers(0, 2**32), st.lists(st.integers(2, 4), min_size=1, max_size=4))
def test_on_a_whole_grid_they_are_the_variances_of_the_marginal_means(seed, counts):
    levels = {f"f{number}": list(map(str, range(count))) for number, count in enumerate(counts)}
    cells = pd.DataFrame(product(*levels.values()), columns=list(levels))
    estimate = pd.Series(np.random.default_rng(seed).normal(size=len(cells)))
    found = roots(levels, cells, estimate) ** 2
    for factor in levels:
        assert found[factor] == pytest.approx(estimate.groupby(cells[factor]).mean().var(ddof=0))
    for pair in combinations(levels, 2):
        between = estimate.groupby([cells[factor] for factor in pair]).mean().var(ddof=0)
        assert found[":".join(pair)] == pytest.approx(between - found[list(pair)].sum())


def wide(**keys):
    counts = (3, 3, 4, 3, 3, 2, 2, 2)
    factors = {f"f{number}": {str(level): {} for level in range(count)} for number, count in enumerate(counts)}
    multiverse = bi.Multiverse(factors=factors, **keys)
    return multiverse, pd.DataFrame(spec.user_levels for spec in multiverse)


def test_a_sample_is_balanced_repeatable_and_holds_the_reference():
    multiverse, cells = wide(sample=300)
    assert len(set(multiverse)) == 300 and multiverse.sampled_from == 2592 and (cells.iloc[0] == "0").all()
    assert list(multiverse) == list(wide(sample=300)[0]) and len(wide(sample=9999)[0]) == 2592
    for factor in cells:
        assert np.ptp(cells[factor].value_counts()) <= 2
    for pair in combinations(cells, 2):
        counts = cells.groupby(list(pair)).size()
        assert np.abs(counts - counts.mean()).max() <= 3


def test_a_sample_avoids_skipped_combinations_and_keeps_the_rest_in_proportion():
    _, cells = wide(sample=300, skip={"f5": 1, "f6": 1})
    np.testing.assert_allclose(cells.groupby(["f5", "f6"]).size(), [100] * 3, atol=2)


@pytest.mark.parametrize("seed", range(5))
def test_a_sample_gives_the_whole_grids_main_components(seed):
    """With interactions of two, three and four factors that together outweigh most main effects."""
    (multiverse, cells), (_, sampled), rng = wide(), wide(sample=300), np.random.default_rng(seed)
    estimate = pd.Series(np.zeros(len(cells)))
    for order, sd in ((1, 1.5), (2, 0.3), (3, 0.08), (4, 0.02)):
        for factors in combinations(cells, order):
            group = cells.groupby(list(factors)).ngroup()
            estimate += rng.normal(0, sd * rng.exponential(), group.max() + 1)[group]
    levels = {name: multiverse.levels[name] for name in cells}
    of_sample = sampled.merge(cells.assign(estimate=estimate))["estimate"]
    whole, found = roots(levels, cells, estimate), roots(levels, sampled, of_sample, is_sample=True)
    names = ["total", *cells]
    assert (np.abs(found - whole)[names] <= np.maximum(0.1 * whole[names], 0.1)).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_fraction_error_covers_what_erratic_specifications_do_to_a_sample(seed):
    (multiverse, cells), (_, sampled), rng = wide(), wide(sample=300), np.random.default_rng(seed)
    erratic = (cells["f0"] == "1") & (cells["f1"] == "1")
    estimate = 2.0 * (cells["f7"] == "1") + erratic * rng.normal(0, 20, len(cells))
    of_sample = sampled.merge(cells.assign(estimate=estimate))["estimate"].to_numpy()
    levels = {name: multiverse.levels[name] for name in cells}
    gap = (roots(levels, sampled, of_sample, is_sample=True) - roots(levels, cells, estimate)).abs()
    errors = [
        Decomposition(levels, sampled.to_dict("records"), np.ones(300, bool), is_sample=is_sample)
        .fraction_variances(of_sample[:, None])[:, 0] ** 0.5
        for is_sample in (True, False)
    ]  # fmt: skip
    in_errors = gap / errors[0]
    assert gap.max() > 0.5 and in_errors.max() < 3 and 0.3 < in_errors.mean() < 1
    assert (errors[1] == 0).all()


def test_a_small_sample_gives_main_effects_and_no_interactions():
    multiverse, cells = wide(sample=40)
    found = roots({name: multiverse.levels[name] for name in cells}, cells, 2.0 * (cells["f7"] == "1"), is_sample=True)
    assert found["f7"] == pytest.approx(1) and found["f0"] == pytest.approx(0, abs=1e-7) and np.isnan(found["f0:f1"])


def test_a_sample_with_skips_must_be_large_enough_for_interactions():
    """Skips unbalance the factors, so an interaction that was left out would pass for a main effect."""
    skip = {"f5": 1, "f6": 1}
    with pytest.raises(bi.InputError, match=r"interactions\. Take \d+ or more") as refusal:
        wide(sample=40, skip=skip)
    least = int(str(refusal.value).split()[-3])
    found = []
    for multiverse, cells in (wide(skip=skip), wide(sample=least, skip=skip)):
        estimate = 4.0 * (cells["f7"] == "1") * (cells["f5"] == "1")
        levels = {name: multiverse.levels[name] for name in cells}
        found.append(roots(levels, cells, estimate, is_sample=bool(multiverse.sample))["f7"])
    assert found == pytest.approx([1, 1])


def test_a_sample_whose_failures_leave_few_residuals_has_no_fraction_error():
    multiverse, cells = wide(sample=40)
    levels, is_fitted = {name: multiverse.levels[name] for name in cells}, np.arange(40) % 2 == 0
    decomposition = Decomposition(levels, cells.to_dict("records"), is_fitted, is_sample=True)
    assert np.isnan(decomposition.fraction_variances(np.random.default_rng(0).normal(size=(20, 1)))).all()
