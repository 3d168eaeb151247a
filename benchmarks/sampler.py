"""NUTS with `random` DIF on 8 x 1,000 simulated students, one core, against the textbook PyMC model.

The textbook model has the same priors and one ability for each student. Both times hold warm-up and leave out
compiling; ours also holds the mode, the whitening, the diagnostics and the design correction.
"""

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import xarray as xr

import bayesirt as bi
from bayesirt.inference.fitter import Fitter
from bayesirt.model.hierarchy import Hierarchy
from bayesirt.model.pymc_model import add_variable
from benchmarks.common import agreement, timed


def textbook_model(data: bi.Assessment, spec: bi.Spec) -> pm.Model:
    hierarchy = Hierarchy(Fitter(data, bi.Options()).problem(spec))
    version, loadings = hierarchy.problem.version, hierarchy.loadings.tocoo()
    student, item = np.nonzero(version.scores >= 0)
    terms = [term for term in hierarchy.terms if all(hierarchy.shape(term))]
    with pm.Model(coords={dim: labels for dim, labels in hierarchy.coords.items() if len(labels)}) as model:
        for term in terms:
            add_variable(term, model)
        effects = pm.math.concatenate([model[term.name].ravel() for term in terms if term.family != "log-normal"])
        entries = pm.math.zeros(len(hierarchy.offset))[loadings.row].inc(effects[loadings.col])
        slope, difficulty = (
            entries[hierarchy.item_entries[version.country[student], item, column]] for column in (0, 1)
        )
        location, spread = model["location"], pm.math.exp(model["log_spread"])
        ability = location[version.country] + spread[version.country] * pm.Normal(
            "standard", shape=len(version.country)
        )
        pm.Bernoulli("answers", logit_p=slope * ability[student] - difficulty, observed=version.scores[student, item])
        unit = 100 / pm.math.sqrt((spread**2 + location**2).mean())
        pm.Deterministic("country_mean", 500 + unit * location, dims="country")
        pm.Deterministic("country_sd", unit * spread, dims="country")
    return model


def least_ess(draws: xr.Dataset, names: list[str]) -> float:
    return min(float(values.min()) for values in az.ess(draws[names]).values())


def main() -> None:
    twin = bi.simulate_pisa2018(2, 32_000, 8)
    frame = twin.responses.groupby("country").head(1000)
    data = bi.Assessment.from_frame(frame, country="country", item_table=twin.items, omitted=[9], not_reached=[6])
    spec = bi.Spec(dif="random")
    bi.fit(data, spec, "laplace", threads=1)
    ours, tree = timed(lambda: bi.fit(data, spec, "nuts", threads=1))
    model = textbook_model(data, spec)
    shared = [variable.name for variable in model.free_RVs if variable.name != "standard"]
    compiled = nutpie.compile_pymc_model(model)
    theirs, trace = timed(
        lambda: nutpie.sample(compiled, draws=500, tune=300, chains=2, cores=1, seed=1, progress_bar=False)
    )
    print(f"Simulated {len(frame):,} students. Ours {ours:.1f} s, textbook {theirs:.0f} s")
    for label, names in (("means and SDs", ["country_mean", "country_sd"]), ("all shared parameters", shared)):
        rates = (
            least_ess(tree["posterior_raw"].to_dataset(), names) / ours,
            least_ess(trace["posterior"].to_dataset(), names) / theirs,
        )
        print(f"least ESS a second, {label}: {rates[0]:.1f} against {rates[1]:.2f}, {rates[0] / rates[1]:.0f}x")
    print(agreement(tree, xr.DataTree.from_dict({"posterior_raw": trace["posterior"].to_dataset()})))


if __name__ == "__main__":
    main()
