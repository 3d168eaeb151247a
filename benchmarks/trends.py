"""`bayesirt trend` on the simulated 2000 and 2003 twin. Run `python -m benchmarks.trends [ml] [advi] [tam]`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import bayesirt as bi
from bayesirt.likelihood.threads import using_threads
from bayesirt.model.regression import Regression, read_variables
from bayesirt.trend.linked import Linked
from bayesirt.trend.panel import Panel, cycle_variable
from bayesirt.trend.plausible import Imputed
from bayesirt.trend.scaling import Scalings
from benchmarks.common import run_r, timed
from benchmarks.full_size import command


def against_tam(folder: Path, domains: list[str]) -> None:
    """One country's latent regression and 20 plausible values, one core. Ours also calibrates, and has school means."""
    twin = bi.simulate_pisa2000_2003(students=10_000, countries=1, domains=domains)
    data, settings = twin.assessment(), bi.TrendSettings(**twin.tables["trend"], booklet_effects=False)

    def ours() -> Imputed:
        panels = (Panel.of(data.select(domain), settings) for domain in domains)
        return Imputed(
            data, [Linked(Scalings(panel), bi.TrendSpec(), bi.Options()) for panel in panels], np.random.default_rng(1)
        )

    with using_threads(1):
        seconds, _ = timed(ours, 2)
    responses, weight = data.dataset["responses"].to_pandas(), data.dataset["weight"].values
    terms = Regression.of(
        [cycle_variable(data), *read_variables(data, settings.covariates)], np.arange(len(weight)), weight
    ).for_mean
    table = (
        responses.where(responses >= 0)
        .astype("Int8")
        .join(pd.DataFrame(terms[:, 1:]).add_prefix("y").assign(weight=weight))
    )
    table.to_csv(folder / "students.csv", index=False)
    twin.items[twin.items["item"].isin(data.items)].to_csv(folder / "items.csv", index=False)
    (theirs,) = run_r("tam_latent_regression.R", folder / "students.csv", folder / "items.csv")
    print(f"{len(domains)} domain(s), simulated: ours {seconds:.2f} s, TAM {theirs:.1f} s, {theirs / seconds:.0f}x")


def main(jobs: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for method in (job for job in jobs if job != "tam"):
            study = folder / "twin" / "study.toml"
            study = study if study.exists() else bi.simulate_pisa2000_2003().write(study.parent)
            seconds, memory = command("trend", study, "--method", method, "--out", folder / method)
            print(f"{method}, 28 x 10,000 simulated students x 3 domains: {seconds:.0f} s, {memory:.1f} GB")
            print(
                bi.open_results(folder / method)
                .diagnostics()
                .filter(["parameters", "adjustment", "method_used", "steps", "mismatch"])
                .describe(include="all")
            )
        if "tam" in jobs:
            against_tam(folder, ["reading", "mathematics", "science"])


if __name__ == "__main__":
    main(sys.argv[1:] or ["ml", "advi", "tam"])
