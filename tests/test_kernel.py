import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, logsumexp

from bayesirt.likelihood.group import GroupLikelihood
from bayesirt.likelihood.logits import ItemLayout
from bayesirt.likelihood.patterns import item_tree, tabulate
from bayesirt.likelihood.threads import using_threads
from bayesirt.spec.curves import CURVES

NODES = np.linspace(-7, 7, 56)


def random_design(seed, model, students=150, items=9, given_share=0.7, most=3):
    rng = np.random.default_rng(seed)
    top = rng.integers(1, most + 1, items)
    scores = np.where(rng.random((students, items)) < given_share, rng.integers(0, top + 1, (students, items)), -1)
    scores[:, 0] = np.maximum(scores[:, 0], 0)
    weight, prior = rng.uniform(0.2, 2, students), rng.integers(3, size=students)
    terms = np.column_stack([np.ones(3), rng.normal(size=3), np.ones(3), rng.normal(size=3)])[prior]
    models = ["2PL", "3PLRH", "3PL"] if model == "by-item" else [model]
    curve_of_item = np.arange(items) % len(models)
    patterns = tabulate(scores, top, weight, prior, item_tree(scores))
    layout = ItemLayout(tuple(CURVES[name] for name in models), curve_of_item, top)
    table = (rng.normal(0, 0.4, layout.used.shape) + np.eye(len(layout.names))[0]) * layout.used
    likelihood = GroupLikelihood(patterns, layout, terms[patterns.student_of_run], 2, NODES)

    def plain(point):
        """Each student's log likelihood, straight from the formulas."""
        table, beta, _, _ = likelihood.view(point)
        logs = log_softmax(
            -(((NODES - (terms[:, :2] @ beta[:2])[:, None]) / np.exp(terms[:, 2:] @ beta[2:])[:, None]) ** 2) / 2,
            axis=1,
        )
        for item, row in enumerate(table):
            z, curve, named = (
                row[0] * NODES - row[1],
                models[curve_of_item[item]],
                dict(zip(layout.names, row, strict=True)),
            )
            if top[item] == 1 and curve == "3PLRH":
                z = z * np.sqrt(1 + np.exp(-named["asymmetry"] * NODES))
            if top[item] == 1 and curve == "3PL":
                guess = 1 / (1 + np.exp(-named["guessing"]))
                right = guess + (1 - guess) / (1 + np.exp(-z))
                z = np.log(right / (1 - right))
            steps = np.r_[0, row[len(layout.named) :][: top[item] - 1], 0]
            table_of_logs = log_softmax(np.arange(top[item] + 1)[:, None] * z - steps[:, None], axis=0)
            logs += np.where(scores[:, item, None] >= 0, table_of_logs[scores[:, item]], 0)
        return logsumexp(logs, axis=1)

    return likelihood, np.append(table, rng.normal(0, 0.12, 4)), plain, weight


def differences(function, point, step=1e-5):
    return np.array(
        [(function(point + nudge) - function(point - nudge)) / (2 * step) for nudge in step * np.eye(len(point))]
    )


@given(
    st.integers(0, 10**6),
    st.sampled_from(["2PL", "3PLRH", "3PL", "by-item"]),
    st.sampled_from([0.3, 0.8, 1.0]),
    st.sampled_from([1, 4]),
)
def test_value_and_gradient_equal_plain_numpy(seed, model, given_share, most):
    likelihood, point, plain, weight = random_design(seed, model, items=6, given_share=given_share, most=most)
    at = likelihood.evaluate(point, by_record=True)
    np.testing.assert_allclose(
        at.sums.record_log_likelihood[likelihood.patterns.record_of_student], plain(point), rtol=1e-9
    )
    assert at.value == pytest.approx(weight @ plain(point), rel=1e-10)
    used = np.append(likelihood.layout.used, [True] * 4)
    np.testing.assert_allclose(at.gradient[used], differences(lambda x: weight @ plain(x), point)[used], atol=1e-5)


@pytest.mark.parametrize("model", ["2PL", "3PLRH"])
def test_information_and_scores_equal_finite_differences(model):
    likelihood, point, plain, _ = random_design(1, model)
    used = np.append(likelihood.layout.used, [True] * 4)
    curvature = likelihood.curvature(
        likelihood.evaluate(point, by_record=True), np.where(used, np.cumsum(used) - 1, -1)
    )
    hessian = differences(lambda x: likelihood.evaluate(x).gradient, point)[np.ix_(used, used)]
    np.testing.assert_allclose(curvature.observed, -hessian, atol=1e-4 * np.abs(hessian).max())
    np.testing.assert_allclose(
        curvature.scores[likelihood.patterns.record_of_student], differences(plain, point)[used].T, atol=1e-4
    )


@pytest.mark.parametrize(("items", "given_share"), [(90, 0.08), (130, 1)], ids=["scattered", "in panels"])
def test_information_of_many_items_equals_finite_differences(items, given_share):
    likelihood, point, _, _ = random_design(4, "2PL", students=300, items=items, given_share=given_share, most=1)
    likelihood = likelihood.on(np.linspace(-7, 7, 112))
    curvature = likelihood.curvature(likelihood.evaluate(point, by_record=True), np.arange(len(point)))
    hessian = differences(lambda x: likelihood.evaluate(x).gradient, point)
    np.testing.assert_allclose(curvature.observed, -hessian, atol=1e-4 * np.abs(hessian).max())


def test_a_long_test_does_not_underflow():
    likelihood, point, plain, weight = random_design(2, "2PL", students=40, items=1500, given_share=1)
    assert plain(point).max() < -1000
    assert likelihood.evaluate(point).value == pytest.approx(weight @ plain(point), rel=1e-10)


def test_many_blocks_give_the_same_sums_on_any_number_of_threads():
    likelihood, point, plain, weight = random_design(3, "2PL", students=30_000, items=12)
    assert likelihood.patterns.blocks > 2
    with using_threads(2):
        shared = likelihood.evaluate(point)
    np.testing.assert_array_equal(shared.gradient, likelihood.evaluate(point).gradient)
    assert shared.value == pytest.approx(weight @ plain(point), rel=1e-10)
