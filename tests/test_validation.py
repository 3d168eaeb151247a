"""Short, seeded versions of the studies in benchmarks/validation.py, with limits that suit their size."""

import pytest

from benchmarks import validation


def test_intervals_cover_and_uncorrected_ones_do_not():
    table = validation.coverage(25, schools=60, countries=4)
    assert table["reported"].between(88, 100).all()
    assert table.loc[("advi", "mean"), "uncorrected"] < 80


def test_random_dif_intervals_cover_when_items_are_redrawn():
    assert validation.coverage(12, dif="random", schools=60, countries=4)["reported"].min() >= 85


def test_robust_has_at_most_a_third_of_the_bias():
    bias = validation.robust_bias(1).abs()
    assert (bias["none"] > 5).all() and (bias["robust"] <= bias["none"] / 3).all()


def test_ranks_of_the_truth_are_uniform():
    assert validation.calibration(40, "advi", bins=4)["p_uniform"].min() > 0.005


def test_net_model_error_recovers_a_planted_effect():
    found = validation.planted_positions(6)
    assert found["srvc_net"] == pytest.approx(found["planted"], rel=0.25) and found["srvc"] > found["srvc_net"]


def test_item_parameters_standard_errors_follow_the_design():
    assert validation.item_errors(12).stack().between(0.85, 1.2).all()
