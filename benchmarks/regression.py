"""The latent regression with plausible values, against TAM."""

from pathlib import Path

import numpy as np
import pandas as pd

import bayesirt as bi
from bayesirt.inference.trends.imputed import Imputed
from bayesirt.inference.trends.linked import Linked
from bayesirt.inference.trends.scalings import Scalings
from bayesirt.likelihood.threads import using_threads
from bayesirt.model.panel import Panel, cycle_variable
from bayesirt.model.regression import Regression, read_variables
from benchmarks.common import Rows, peer, rounded, timed


def _against_tam(folder: Path, domains: list[str]) -> dict[str, str]:
    twin = bi.simulate_pisa2000_2003(students=10_000, countries=1, domains=domains)
    data, settings = twin.assessment(), bi.TrendSettings(**twin.tables["trend"], booklet_effects=False)

    def ours() -> Imputed:
        panels = (Panel.of(data.select(domain), settings) for domain in domains)
        return Imputed(
            data,
            [Linked(Scalings(panel), bi.TrendSpec().choices, bi.Options()) for panel in panels],
            np.random.default_rng(1),
        )

    with using_threads(1):
        seconds, imputed = timed(ours, 3)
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
    tables = pd.concat(
        pd.DataFrame(linked.tables[0][:, 1:], linked.panel.responses.item_names, ["difficulty", "step"])
        for linked in imputed.domains
    )
    items = twin.items.join(tables[~tables.index.duplicated()], on="item", how="inner")
    items.to_csv(folder / "items.csv", index=False)
    theirs, *slopes = peer("tam_latent_regression.R", folder / "students.csv", folder / "items.csv")
    row = {"Job (simulated data)": f"{len(domains)} domain(s)", "Ours, s": rounded(seconds), "TAM, s": rounded(theirs)}
    if len(domains) > 1:
        return row | {"Ratio": f"over {theirs / seconds:.0f}x"}
    root = np.sqrt(weight)
    fitted = np.linalg.lstsq(terms * root[:, None], imputed.draws[0][..., 0].mean(axis=0) * root)[0]
    gap = np.abs(fitted[1:] - slopes[1:]).max()
    assert gap < 0.02, "The coefficients differ from TAM's."
    return row | {"Ratio": f"{theirs / seconds:.0f}x", "Gap, logits": f"{gap:.3f}"}


def regression(folder: Path) -> Rows:
    """A latent regression and 20 plausible values for one country of 10,000 students, one core."""
    for domains in (["reading"], ["reading", "mathematics", "science"]):
        yield _against_tam(folder, domains)
