"""The size of the link error under simulated DIF of known SD."""

import numpy as np
import pandas as pd
import pytest

import bayesirt as bi

COUNTRIES, UNITS, UNIT_SIZE, STUDENTS = 6, 16, 2, 2500
# The default priors would shrink like countries' means, and expect DIF in slopes and less of it in units.
# These describe the kind of DIF that is planted, and leave its size to the data.
PRIORS = {
    "location_sd": {"centre": 3, "spread": 0.01},
    "dif_slope_ratio": {"centre": 0.02},
    "dif_unit_ratio": {"centre": 1},
}
OPTIONS = bi.Options(priors=PRIORS, draws=50, chains=2)


def planted_dif(dif_sd, rng):
    """By country and item: a unit effect plus an item effect. The units' mean DIF has the sample SD `dif_sd`."""
    dif = rng.normal(size=(COUNTRIES, UNITS, 1)) + rng.normal(size=(COUNTRIES, UNITS, UNIT_SIZE))
    dif -= dif.mean(axis=(1, 2), keepdims=True)
    # What all countries share is part of the international difficulty, so it does not count as DIF.
    by_unit = dif.mean(axis=2) - dif.mean(axis=(0, 2))
    variance = np.sum(by_unit**2) / ((COUNTRIES - 1) * (UNITS - 1))
    return dif.reshape(COUNTRIES, -1) * dif_sd / np.sqrt(variance)


def with_planted_dif(dif_sd):
    """Rasch answers in countries whose ability is N(0, 1)."""
    rng = np.random.default_rng(0)
    country = np.repeat(np.arange(COUNTRIES), STUDENTS)
    difficulty = np.tile([-0.4, 0.4], UNITS) + planted_dif(dif_sd, rng)[country]
    ability = rng.normal(size=len(country))
    right = rng.logistic(size=difficulty.shape) < ability[:, None] - difficulty
    answers = pd.DataFrame(right.astype(int)).add_prefix("Q")
    items = pd.DataFrame({"item": answers.columns, "unit": np.repeat(np.arange(UNITS), UNIT_SIZE)})
    return bi.Assessment.from_frame(answers.assign(cnt=country), country="cnt", item_table=items)


@pytest.mark.parametrize("dif", ["none", "random"])
@pytest.mark.parametrize(("method", "dif_sd"), [("ml", 0.25), ("ml", 0.5), ("advi", 0.5)])
def test_the_link_error_of_a_mean_is_that_of_the_planted_dif(method, dif_sd, dif):
    study = bi.Study(with_planted_dif(dif_sd), bi.Multiverse(dif=dif), OPTIONS)
    means = bi.run(study, [method], workers=1).summary().query("parameter == 'mean'")
    assert len(means) == COUNTRIES
    # A logit is 100 points, and the scale makes a country's mean its distance from the countries' average.
    known = 100 * dif_sd / np.sqrt(UNITS) * np.sqrt(1 - 1 / COUNTRIES)
    root_mean_square = np.sqrt(np.mean(means["link_error"].to_numpy() ** 2))
    assert root_mean_square == pytest.approx(known, rel=0.1)
