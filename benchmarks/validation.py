"""Long statistical studies. Run `python -m benchmarks.validation NAME...`; the tests run short versions."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import chisquare

import bayesirt as bi
from benchmarks.common import DATA, agreement, figures

PLAIN = bi.Effects(dif=0, position=0, missing=0, asymmetry=False)
NO_DIF = bi.Spec(dif="none")


def true_figures(twin: object) -> np.ndarray:
    return twin.truth[twin.truth["parameter"].isin(["mean", "sd"])]["value"].to_numpy()


def coverage(
    samples: int,
    methods: Sequence[str] = ("ml", "advi"),
    schools: int = 150,
    weight_cv: float = 0.2,
    dif: str = "none",
    countries: int = 6,
    lopsided: bool = False,
) -> pd.DataFrame:
    """The percentage of 95% intervals that hold the truth, over simulated two-stage samples of 20 students a school."""
    rows, effects = [], replace(PLAIN, dif=float(dif != "none"), lopsided=lopsided or dif == "none")
    for seed in range(samples):
        twin = bi.simulate_pisa2018(
            seed, countries * schools * 20, countries, effects, schools=schools, between=1 / 3, weight_cv=weight_cv
        )
        data, truth = twin.assessment(), true_figures(twin)
        for method in methods:
            tree = bi.fit(data, bi.Spec(dif=dif), method, seed, threads=1)
            estimate, se, lower, upper = figures(tree, "summary")[:4]
            held = {"reported": (lower < truth) & (truth < upper), "normal": np.abs(estimate - truth) < 1.96 * se}
            if method != "ml":
                lower, upper = np.quantile(figures(tree, "posterior_raw"), [0.025, 0.975], axis=(0, 1))
                held["uncorrected"] = (lower < truth) & (truth < upper)
            rows.append(pd.DataFrame(held).assign(method=method, parameter=np.repeat(["mean", "sd"], countries)))
    return 100 * pd.concat(rows).set_index(["method", "parameter"]).astype(float).groupby(level=[0, 1]).mean()


def item_errors(samples: int, methods: Sequence[str] = ("ml", "advi"), **options: object) -> pd.DataFrame:
    """International item parameters' mean SE over their SD between simulated two-stage samples."""
    tables = {method: [] for method in methods}
    for seed in range(samples):
        data = bi.simulate_pisa2018(seed, 9000, 3, PLAIN, schools=150, between=1 / 3, weight_cv=0.6).assessment()
        for method in methods:
            tables[method].append(
                bi.fit(data, NO_DIF, method, seed, threads=1, **options)["items"]["parameters"].values
            )
    ratios = {
        method: np.sqrt(np.mean(np.array(own)[:, 1] ** 2, axis=(0, 1)) / np.var(own, axis=0, ddof=1)[0].mean(axis=0))
        for method, own in tables.items()
    }
    return pd.DataFrame(ratios, ["slope", "difficulty"])


def robust_bias(samples: int, methods: Sequence[str] = ("ml", "advi"), shift: float = 0.8) -> pd.DataFrame:
    """The first country's mean bias in points, when a fifth of its items are harder by `shift` logits (simulated)."""
    rows = []
    for seed in range(samples):
        clean, biased = (bi.simulate_pisa2018(seed, 24_000, 6, replace(PLAIN, one_sided=size)) for size in (0, shift))
        # The same students without the DIF take the place of the truth, which removes their sampling error.
        truth = figures(bi.fit(clean.assessment(), NO_DIF, "ml", threads=1), "summary")[0, 0]
        for method, dif in product(methods, ("none", "random", "robust")):
            tree = bi.fit(biased.assessment(), bi.Spec(dif=dif), method, seed, threads=1)
            rows.append({"method": method, "dif": dif, "bias": figures(tree, "summary")[0, 0] - truth})
    return pd.DataFrame(rows).pivot_table("bias", "method", "dif")


def calibration(samples: int, method: str = "nuts", bins: int = 5) -> pd.DataFrame:
    """Simulation-based calibration: counts of the truth's rank among uncorrected draws, for data from the prior."""
    # The default prior allows a negative mean slope, whose data cannot be told from the mirror image's.
    priors = {"slope_mean": {"centre": 1.3, "spread": 0.2}, "slope_sd": {"centre": 0.25, "spread": 0.3}}
    priors |= {"difficulty_mean": {"spread": 0.5}, "difficulty_sd": {"centre": 0.8, "spread": 0.3}}
    priors |= {"location_sd": {"centre": 0.4, "spread": 0.4}}
    countries, items, ranks = 4, 12, []
    for seed in range(samples):
        rng = np.random.default_rng(seed)
        medians, spreads = np.array([[0.25, 0.8, 0.4, 0.2], [0.3, 0.3, 0.4, 0.2]])
        slope_sd, difficulty_sd, location_sd, log_spread_sd = medians * np.exp(rng.normal(0, spreads))
        slope = rng.normal(rng.normal(1.3, 0.2), slope_sd, items)
        difficulty = rng.normal(rng.normal(0, 0.5), difficulty_sd, items)
        location, log_spread = (x - x.mean() for x in rng.normal(0, [[location_sd], [log_spread_sd]], (2, countries)))
        country = np.repeat(np.arange(countries), 200)
        ability = rng.normal(location[country], np.exp(log_spread[country]))
        answers = rng.random((len(country), items)) < expit(np.outer(ability, slope) - difficulty)
        frame = pd.DataFrame(answers.astype(int)).add_prefix("item").assign(country=country)
        data = bi.Assessment.from_frame(frame, country="country", items="item*")
        draws = bi.fit(data, NO_DIF, method, seed, priors=priors, threads=1)["posterior_raw"]
        unit = 100 / np.sqrt(np.mean(np.exp(2 * log_spread) + location**2))
        truth = {"country_mean": 500 + unit * location[0], "country_sd": unit * np.exp(log_spread[0])}
        truth |= {"slope": slope[0], "difficulty": difficulty[0], "slope_sd": slope_sd, "location_sd": location_sd}
        first = {name: draws[name].values.reshape(*draws[name].shape[:2], -1)[..., 0] for name in truth}
        ranks.append({name: (first[name] < value).mean() for name, value in truth.items()})
    counts = pd.DataFrame({name: np.histogram(own, bins, (0, 1))[0] for name, own in pd.DataFrame(ranks).items()}).T
    return counts.assign(p_uniform=chisquare(counts, axis=1).pvalue)


def _positions_component(data: bi.Assessment) -> pd.Series:
    study = bi.Study(data, bi.Multiverse(dif="none", positions=["all", "1-2", "1"]))
    table = bi.run(study, ["ml"], workers=1, progress=False).variance_components()
    return table.query("parameter == 'mean' and country == 'all'").iloc[-1][["srvc", "srvc_net"]].astype(float)


def shuffled_booklets(samples: int) -> pd.DataFrame:
    """The positions component of the 2009 data as they are, and as a root mean square with booklets shuffled in schools."""
    data = bi.load_study(DATA / "pisa2009-reading").data
    frame, keys = pd.read_csv(data.settings.path), dict(data.settings)
    rows = []
    for rng in map(np.random.default_rng, range(samples)):
        shuffled = frame.assign(bookid=frame.groupby(["cnt", "schoolid"])["bookid"].transform(rng.permutation))
        rows.append(_positions_component(bi.Assessment.from_frame(shuffled, **keys)))
    table = pd.DataFrame({"real": _positions_component(data), "shuffled": np.sqrt((pd.DataFrame(rows) ** 2).mean())}).T
    return table.assign(variance_kept=(table["srvc_net"] / table["srvc"]) ** 2)


def planted_positions(samples: int) -> pd.Series:
    """Root mean squares of the positions component, and of the effect planted in the simulated data."""
    rows = []
    for seed in range(samples):
        twin = bi.simulate_pisa2018(seed, 24_000, 10, replace(PLAIN, position=1.5))
        decline = twin.truth.query("parameter == 'position_decline'")["value"]
        # The three levels see a student, on average, 1.5, 0.5 and 0 positions after the first.
        planted = 100 * decline.std(ddof=0) * np.std([1.5, 0.5, 0])
        rows.append({**_positions_component(twin.assessment()), "planted": planted})
    return np.sqrt((pd.DataFrame(rows) ** 2).mean())


def advi_against_nuts(
    models: Sequence[str], difs: Sequence[str] = ("none", "rmsd:0.08", "random", "robust")
) -> pd.DataFrame:
    """On the 2006 data."""
    data, rows = bi.load_study(DATA / "pisa2006-reading").data, []
    for model, dif in product(models, difs):
        trees = []
        for method in ("advi", "nuts"):
            try:
                trees.append(
                    bi.fit(
                        data, bi.Spec(model=model, dif=dif), method, threads=1, draws=400 if method == "nuts" else None
                    )
                )
            except bi.FitError as error:
                trees.append(error.tree)  # 1,600 draws can miss R-hat 1.01; the ESS is shown
        row = {"model": model, "dif": dif, **agreement(*trees), "nuts_ess": trees[1].attrs["ess"]}
        rows.append(row | {name: trees[0].attrs[name] for name in ("method_used", "mismatch")})
        print(rows[-1], file=sys.stderr)
    return pd.DataFrame(rows)


STUDIES = {
    "coverage-nuts": lambda: coverage(200, ["nuts"], countries=4),
    "coverage-10-schools": lambda: coverage(200, schools=10),
    "coverage-lopsided": lambda: coverage(200, dif="random", lopsided=True),
    "robust-bias": lambda: robust_bias(5),
    "calibration": lambda: calibration(100),
    "shuffled-booklets": lambda: shuffled_booklets(30),
    "planted-positions": lambda: planted_positions(20),
    **{f"advi-{model}": lambda model=model: advi_against_nuts([model]) for model in ("1PL", "2PL", "3PLRH", "3PL")},
}

if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        print(f"## {name}\n{STUDIES[name]().round(2).to_string()}\n", flush=True)
