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
NO_DIF = bi.Spec(dif="none")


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


def overlapping(shared_units, seed=0, students=6000):
    """Three countries take units 0 to 7. The fourth takes the last `shared_units` of those, and then its own."""
    rng = np.random.default_rng(seed)
    unit, country = np.arange(28) // 2, np.repeat(np.arange(4), students)
    difficulty = rng.normal(0, 0.6, 28) + rng.normal(0, 0.3, (4, 14))[:, unit]
    right = rng.logistic(size=(len(country), 28)) < rng.normal(size=(len(country), 1)) - difficulty[country]
    given = np.where(country[:, None] == 3, unit >= 8 - shared_units, unit < 8)
    answers = pd.DataFrame(np.where(given, right, np.nan)).add_prefix("Q")
    return answers.assign(cnt=country), pd.DataFrame({"item": answers.columns, "unit": unit})


def mean_statistic(frame, items, name, method="ml", spec=NO_DIF, **options):
    data = bi.Assessment.from_frame(frame, country="cnt", item_table=items)
    return bi.fit(data, spec, method, **options)["summary"]["country_mean"].sel(statistic=name).values


@pytest.mark.parametrize("method", ["ml", "laplace"])
def test_a_country_that_shares_few_units_has_the_link_error_of_refits_without_each(method):
    frame, items = overlapping(4)
    refits = [mean_statistic(frame, items[items["unit"] != unit], "estimate")[3] for unit in range(4, 8)]
    jackknife = np.sqrt(3 * np.var(refits))
    assert mean_statistic(frame, items, "link_error", method)[3] == pytest.approx(jackknife, rel=0.15)
    assert mean_statistic(frame, items, "generalised_df", method)[3] < 5


@pytest.mark.parametrize("shared_units", [1, 2])
def test_under_three_linking_units_give_no_link_error(shared_units):
    frame, items = overlapping(shared_units, students=500)
    # One unit leaves the scale itself without a link error, and two leave only the country that they link.
    is_empty = [shared_units == 1] * 3 + [True]
    assert np.isnan(mean_statistic(frame, items, "generalised_se")).tolist() == is_empty
    assert (mean_statistic(frame, items, "empty") == 1).tolist() == is_empty
    data = bi.Assessment.from_frame(frame, country="cnt", item_table=items)
    results = bi.run(bi.Study(data, bi.Multiverse(dif="none")), ["ml"], workers=1, progress=False)
    for table in (results.summary(), results.ranks()):
        assert table.query("parameter == 'mean'")["generalised_lower"].isna().tolist() == is_empty
    assert results.differences()["lower"].notna().all()


def test_random_dif_by_ml_fails_on_one_linking_unit():
    with pytest.raises(bi.FitError, match="two units"):
        mean_statistic(*overlapping(1, students=500), "se", spec=bi.Spec(dif="random"))


@pytest.mark.parametrize("countries", [1, 3])
def test_on_an_anchored_scale_the_link_error_is_that_of_the_anchors_drift(countries):
    rng = np.random.default_rng(0)
    drift = np.array([-0.3, -0.1, 0.1, 0.3, *np.zeros(8)]).repeat(2)
    right = rng.logistic(size=(8000 * countries, 24)) < rng.normal(size=(8000 * countries, 1)) - drift
    frame = pd.DataFrame(right.astype(int)).add_prefix("Q")
    items = pd.DataFrame({"item": frame.columns, "unit": np.arange(24) // 2})
    frame["cnt"] = np.arange(len(frame)) % countries
    anchors = {f"Q{item}": {"slope": 1.0, "difficulty": 0.0} for item in range(8)}
    link_error = mean_statistic(frame, items, "link_error", fixed_items=anchors, scale={"anchored": True})
    np.testing.assert_allclose(link_error, 100 * np.std(drift[:8:2], ddof=1) / 2, rtol=0.15)


def test_a_posteriors_link_error_has_about_the_degrees_of_freedom_of_its_units():
    data = with_planted_dif(0.5).select(countries=["0", "1"])
    summary = bi.fit(data, bi.Spec(model="1PL", dif="random"), "laplace")["summary"]["country_mean"]
    assert UNITS / 2 < summary.sel(statistic="df")[0] < 3 * UNITS


def two_cycles(countries, later_slope, later_difficulty, students=5000):
    """Ability is N(0, 1) throughout. Each cycle gives 24 items in units of two, and the first 12 link."""
    rng, frames = np.random.default_rng(0), []
    for year, slope, difficulty in ((2000, 1.0, 0.0), (2003, later_slope, later_difficulty)):
        ability = rng.normal(size=(countries * students, 1))
        right = rng.logistic(size=(len(ability), 24)) < slope * ability - difficulty
        names = [f"Q{item + 12 * (year > 2000 and item >= 12)}" for item in range(24)]
        frames.append(pd.DataFrame(right * 1, columns=names).assign(cnt=np.arange(len(right)) % countries, year=year))
    items = pd.DataFrame({"item": [f"Q{item}" for item in range(36)], "unit": np.arange(36) // 2})
    return pd.concat(frames, ignore_index=True), items


def trend_estimates(frame, items, **settings):
    data = bi.Assessment.from_frame(frame, country="cnt", cycle="year", item_table=items)
    study = bi.Study(data, trend=bi.TrendSettings(plausible_values=2, **settings))
    return bi.run_trends(study, ["ml"], workers=1, progress=False).table("trend_estimates")


def test_drift_that_all_countries_share_is_in_every_links_error():
    drift = np.array([-0.4, -0.2, 0, 0, 0.2, 0.4, *np.zeros(6)]).repeat(2)
    table = trend_estimates(
        *two_cycles(3, 1.0, drift), link=["joint", "linear"], parameters=["national", "international"]
    ).query("parameter == 'mean'")
    assert len(table.groupby(["parameters", "link"])) == 4
    np.testing.assert_allclose(table["link_error"], 100 * np.std(drift[:12:2], ddof=1) / np.sqrt(6), rtol=0.2)


def test_a_trend_in_the_sd_has_the_link_error_of_its_items_slopes():
    log_slope = np.array([-0.4, -0.2, 0, 0, 0.2, 0.4, *np.zeros(6)]).repeat(2)
    table = trend_estimates(*two_cycles(1, np.exp(log_slope), 0.0, 20_000), model="2PL").query("parameter == 'sd'")
    np.testing.assert_allclose(table["link_error"], 100 * np.std(log_slope[:12:2], ddof=1) / np.sqrt(6), rtol=0.2)


def test_under_a_common_slope_items_that_one_cycle_gave_are_in_the_sds_link_error():
    log_slope = np.array([*np.zeros(6), -0.4, -0.2, 0, 0, 0.2, 0.4]).repeat(2)
    table = trend_estimates(*two_cycles(1, np.exp(log_slope), 0.0, 20_000)).query("parameter == 'sd'")
    np.testing.assert_allclose(table["link_error"], 100 * np.std(log_slope[::2], ddof=1) / np.sqrt(12), rtol=0.25)


def test_a_trend_linked_by_one_unit_needs_a_published_link_error():
    frame, items = two_cycles(2, 1.0, 0.0, 500)
    items.loc[:11, "unit"] = 0
    assert trend_estimates(frame, items).empty
    table = trend_estimates(frame, items, link_error=4.0)
    assert set(table["parameter"]) == {"mean"} and np.allclose(table["link_error"], 4)
