"""NUTS against the textbook PyMC model, which has the same priors and one ability for each student."""

import time
from collections.abc import Iterator
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

import bayesirt as bi
from bayesirt.inference.fitter import Fitter
from bayesirt.model.hierarchy import Hierarchy
from bayesirt.model.pymc_model import add_variable
from benchmarks.common import Rows, agreement, rounded
from benchmarks.shapes import SHAPES, complete, plain, shape, simulated, tenth_at_random


def textbook_model(data: bi.Assessment, spec: bi.Spec) -> pm.Model:
    hierarchy = Hierarchy.of(Fitter(data, bi.Options()).problem(spec.choices))
    responses, loadings = hierarchy.problem.responses, hierarchy.loadings.tocoo()
    student, item = np.nonzero(responses.scores >= 0)
    terms = [term for term in hierarchy.terms if all(hierarchy.shape(term))]
    with pm.Model(coords={dim: labels for dim, labels in hierarchy.coords.items() if len(labels)}) as model:
        for term in terms:
            add_variable(term, model)
        effects = pm.math.concatenate([model[term.name].ravel() for term in terms if term.family != "log-normal"])
        entries = pm.math.zeros(len(hierarchy.offset))[loadings.row].inc(effects[loadings.col])
        slope, difficulty = (
            entries[hierarchy.entries.items[responses.country[student], item, column]] for column in (0, 1)
        )
        location, sd = model["location"], pm.math.exp(model["log_spread"])
        ability = location[responses.country] + sd[responses.country] * pm.Normal(
            "standard", shape=len(responses.country)
        )
        logit, scores = slope * ability[student] - difficulty, responses.scores[student, item]
        for top in np.unique(responses.top_score):
            answers = np.flatnonzero(responses.top_score[item] == top) if responses.top_score.max() > 1 else slice(None)
            if top == 1:
                pm.Bernoulli("answers", logit_p=logit[answers], observed=scores[answers])
                continue
            steps = entries[hierarchy.entries.items[0, item[answers], 2 : top + 1]]
            logits = logit[answers, None] * np.arange(top + 1) - pt.pad(steps, ((0, 0), (1, 1)))
            pm.Categorical(f"answers_{top}", logit_p=logits, observed=scores[answers])
        unit = 100 / pm.math.sqrt((sd**2 + location**2).mean())
        pm.Deterministic("country_mean", 500 + unit * location, dims="country")
        pm.Deterministic("country_sd", unit * sd, dims="country")
    return model


def least_ess(draws: xr.Dataset, names: list[str]) -> float:
    return min(float(values.min()) for values in az.ess(draws[names]).values())


def _cases() -> Iterator[tuple[str, bi.Assessment, str]]:
    frame = (twin := bi.simulate_pisa2018(2, 32_000, 8)).responses.groupby("country").head(1000)
    booklets = bi.Assessment.from_frame(frame, country="country", item_table=twin.items, omitted=[9], not_reached=[6])
    yield "`small` (simulated)", shape("small"), "none"
    yield "Complete, 3,000 x 30 (simulated)", simulated(3000, 30, 6, complete).assessment(), "none"
    yield "A tenth at random, 4,000 x 300 (simulated)", simulated(4000, 300, 4, tenth_at_random).assessment(), "none"
    yield "Booklets, 8,000 x 70, `random` (simulated)", booklets, "random"
    # The textbook model would take from half an hour to days on the whole of these.
    for name, students in (("pisa2009", 10_000), ("pisa2022", 4_000), ("timss2023", 4_000)):
        if name in SHAPES:
            yield f"{students:,} students of `{name}`", plain(shape(name), students=students), "none"


def sampler(folder: Path) -> Rows:
    """Least ESS a second of processor time, warm-up included and compiling left out."""
    for name, data, dif in _cases():
        spec = bi.Spec(dif=dif)
        bi.fit(data, spec, "advi", threads=1)
        start = time.process_time()
        tree = bi.fit(data, spec, "nuts", threads=1)
        ours, model = time.process_time() - start, textbook_model(data, spec)
        compiled, start = nutpie.compile_pymc_model(model), time.process_time()
        trace = nutpie.sample(compiled, draws=500, tune=300, chains=2, cores=2, seed=1, progress_bar=False)
        theirs, textbook = time.process_time() - start, trace["posterior"].to_dataset()
        shared = [variable.name for variable in model.free_RVs if variable.name != "standard"]
        row = {"Shape": name}
        for label, names in (("Means and SDs", ["country_mean", "country_sd"]), ("All but abilities", shared)):
            rates = least_ess(tree["posterior_raw"].to_dataset(), names) / ours, least_ess(textbook, names) / theirs
            row[f"{label}: ours, textbook, ratio"] = (
                f"{rounded(rates[0])}, {rounded(rates[1])}, {rates[0] / rates[1]:.0f}x"
            )
        gap = agreement(tree, xr.DataTree.from_dict({"posterior_raw": textbook}))["largest_gap"]
        # The textbook's means carry Monte Carlo error, so the limit follows its ESS.
        assert gap < 0.1 + 4 / least_ess(textbook, ["country_mean", "country_sd"]) ** 0.5, f"{name}: the answers differ"
        yield row | {"Gap, SDs": f"{gap:.2f}"}
