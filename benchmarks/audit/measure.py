"""One sample's tables, set against the large-sample ones."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

import bayesirt as bi
from bayesirt.data.assessment import Part
from bayesirt.likelihood.threads import using_threads
from bayesirt.runs.keys import Key
from bayesirt.runs.scalings import ScalingAnalysis
from bayesirt.runs.tables import tidy_tables
from bayesirt.runs.tasks import Job, perform, release
from bayesirt.runs.trends import TrendAnalysis
from benchmarks.audit.claims import CLAIMS, SIZES, Claim
from benchmarks.audit.worlds import World

Tables = dict[str, pd.DataFrame]
LABELS = [
    "model", "dif", "trend", "parameters", "link", "adjustment", "country", "versus", "variable", "group", "term", "item",
    "covariate", "part", "percentile", "cut", "statistic", "parameter",
]  # fmt: skip
METHODS = ["ml", "advi"]
LEAST_COVERAGE, MOST_COVERAGE = 93, 97
LARGE_SEED, DRAWS_OF_ITEMS = 10**6, 20


def kept(folder: Path | None, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result, from the folder if an earlier run left it there."""
    if folder is None:
        return function(*arguments)
    path = folder / f"{name}.pickle"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_bytes(pickle.dumps(function(*arguments)))
        path.with_suffix(".part").rename(path)
    return pickle.loads(path.read_bytes())


def tables_of(world: World, methods: Sequence[str], seed: int) -> Tables:
    """A run's tables, as `run` and `run_trends` make them."""
    study = world.study(seed)
    analysis = (TrendAnalysis if world.is_trend else ScalingAnalysis).of(study, methods)
    plan, job = analysis.plan, Job(analysis, analysis.curves, seed, stored=False)
    # A run would check its approximations by NUTS in every sample. The audit gives NUTS separate samples.
    keys = [key for key in (*plan.fits, *map(plan.facts, plan.parts)) if key.method in (*methods, "ml")]
    fits = {key: tree for batch in analysis.batches(keys) for key, tree, _ in perform(job, batch)}
    release()
    for part in plan.parts:
        fits.setdefault(plan.check(part), fits[Key(methods[-1], part, plan.reference)])
    with using_threads(1):
        tables = tidy_tables(analysis, fits)
    if world.is_trend:
        return tables
    references = {method: fits[Key(method, Part(), plan.reference)] for method in methods}
    for name, table in (
        ("percentiles", lambda tree: bi.percentiles(tree, [10, 90])),
        ("shares_above", lambda tree: bi.shares_above(tree, [420])),
    ):
        tables[name] = pd.concat(table(tree).assign(method=method) for method, tree in references.items())
    if world.matched:
        tables["describe_values"] = bi.describe_values(study.data, "PV*", [10]).assign(method="ml")
    if world.compared and "advi" in methods:
        tables["predictive_weights"] = _compared(study, seed).assign(method="advi")
    return tables


def _compared(study: bi.Study, seed: int) -> pd.DataFrame:
    """By student, and with the half of the penalty that estimating costs put back, so that any sample size has one truth."""
    trees = {
        model: bi.fit(study.data, bi.Spec(model=model, dif="none"), "advi", seed, threads=1)
        for model in study.multiverse.model
    }
    table, students = bi.predictive_weights(trees), study.data.dataset.sizes["student"]
    elpd = table["elpd"] + table["p"] / 2
    columns = {
        "elpd": elpd,
        "se": table["se"],
        "elpd_diff": elpd - elpd.iloc[0],
        "dse": table["dse"].replace(0, np.nan),
    }
    return (pd.DataFrame(columns) / students).reset_index(names="model")


def large_sample(world: World, students: int) -> Tables:
    """By ML, and by ADVI, with which the other Bayesian methods agree in a large sample.

    Where DIF is redrawn the sample of items is large too: it is the mean over pairs of opposite draws.
    """
    if not world.redrawn:
        return tables_of(world.large(students), METHODS, LARGE_SEED)
    part = replace(world.large(students // DRAWS_OF_ITEMS), mirrored=True)
    each = [tables_of(part, METHODS, LARGE_SEED + draw) for draw in range(DRAWS_OF_ITEMS)]
    tables = {}
    for name in {claim.table for claim in CLAIMS} & set(each[0]):
        rows = pd.concat(draw[name] for draw in each)
        keys = [key for key in ("method", *LABELS) if key in rows]
        tables[name] = rows.groupby(keys, as_index=False, sort=False).mean(numeric_only=True)
    if "ranks" in tables:
        by_figure = tables["summary"].groupby(["method", "parameter"])
        tables["ranks"]["composite"] = by_figure["composite"].rank(ascending=False)
    return tables


def _beside_truth(table: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    keys = ["is_ml", *(name for name in LABELS if name in table)]
    table, truth = (own.assign(is_ml=own["method"] == "ml") for own in (table, truth))
    return table.merge(truth, on=keys, suffixes=("", "_true"), validate="many_to_one")


def _kinds(name: str, rows: pd.DataFrame) -> pd.Series:
    """Rows whose figures are of one kind are counted together."""
    kind = rows.get("parameter", rows.get("term", rows.get("statistic", pd.Series("", rows.index))))
    if name == "groups":
        return rows["variable"] + " " + kind + np.where(rows["versus"] == "", "", " gap")
    if name == "item_parameters":
        return kind + np.where(rows["country"] == "", "", " DIF")
    return (rows.get("trend", rows.get("adjustment", "")) + " " + kind).str.strip()


def _applies(claim: Claim, world: World) -> bool:
    holds_link = world.multiverse.get("dif") == "random"
    return world.redrawn == (claim.about == "domain" or (claim.about == "held" and holds_link))


def _judged(claim: Claim, rows: pd.DataFrame) -> pd.DataFrame:
    """Each row's hit and its error in SEs. An SE counts with the multiple of it that the row's own interval takes."""
    estimate = rows[claim.estimate]
    if claim.is_interval:
        lower, upper = (rows[name] for name in claim.errors)
        se = (upper - lower) / (2 * ndtri(0.975))
    else:
        se = np.sqrt(sum(rows[name].fillna(0) ** 2 for name in claim.errors)).where(rows[claim.errors[0]].notna())
        prefix = "generalised_" if claim.about == "domain" and "generalised_se" in rows else ""
        of_interval = next(name for name in (f"{prefix}se" if prefix else "total_se", "se") if name in rows)
        multiple = ndtri(0.975)
        if "lower" in rows:
            multiple = (rows[f"{prefix}upper"] - rows[f"{prefix}lower"]) / (2 * rows[of_interval])
        lower, upper = estimate - multiple * se, estimate + multiple * se
    truths = [rows[f"{name}_true"] for name in claim.truth or [claim.estimate]]
    hit = np.mean([(lower <= truth) & (truth <= upper) for truth in truths], axis=0)
    error = estimate - rows[f"{claim.estimate}_true"]
    return pd.DataFrame({"hit": hit, "error": error, "variance": se**2}).dropna()


def audit_sample(world: World, truth: Tables, methods: Sequence[str], seed: int) -> pd.DataFrame:
    """Sums over one sample's rows, by method, table, column and kind of figure."""
    tables = tables_of(world, methods, seed)
    if len(tables.get("compare", ())):
        # Its SEs are those of `estimates`, which has their intervals.
        tables["compare"] = tables["compare"].merge(tables["estimates"], validate="one_to_one")
    joined = {
        name: _beside_truth(tables[name], truth[name])
        for name in {claim.table for claim in CLAIMS}
        if len(tables.get(name, ())) and len(truth[name])
    }

    def judgements() -> Iterator[pd.DataFrame]:
        for name, rows in joined.items():
            labels = pd.DataFrame({"method": rows["method"], "table": name, "kind": _kinds(name, rows)})
            for claim in (claim for claim in CLAIMS if claim.table == name and _applies(claim, world)):
                yield _judged(claim, rows).join(labels).assign(column=" + ".join(claim.errors))
            for column in (column for table, column in SIZES if table == name and not world.redrawn):
                sizes = {"size": rows[column] ** 2, "true_size": rows[f"{column}_true"] ** 2}
                yield labels.assign(column=column, **sizes)
        converged = tables["diagnostics"][["method", "converged"]]
        yield converged.assign(table="diagnostics", column="converged", kind="", failed=~converged.pop("converged"))

    rows = pd.concat(judgements()).assign(count=1, seed=seed)
    rows["square"] = rows["error"] ** 2
    return rows.groupby(["method", "table", "column", "kind", "seed"]).sum(min_count=1).astype(float).reset_index()


def summarised(samples: pd.DataFrame) -> pd.DataFrame:
    """Coverage in percent with its Monte Carlo SE, which treats samples as the units; bias and SE against the error."""
    keys = ["world", "method", "table", "column", "kind"]
    grouped = samples.reindex(
        columns=[*keys, "count", "hit", "error", "square", "variance", "size", "true_size", "failed"]
    ).groupby(keys, sort=False)
    totals, count = grouped.sum(min_count=1), grouped.size()
    misses = samples["hit"] - samples["count"] * grouped["hit"].transform("sum") / grouped["count"].transform("sum")
    spread = (misses**2).groupby([samples[key] for key in keys], sort=False).sum(min_count=1)
    table = pd.DataFrame(
        {
            "samples": count,
            "figures": totals["count"].astype(int),
            "coverage": 100 * totals["hit"] / totals["count"],
            "monte_carlo_se": 100 * np.sqrt(spread * count / np.maximum(count - 1, 1)) / totals["count"],
            "bias_in_se": totals["error"] / np.sqrt(totals["variance"] * totals["count"]),
            "se_over_rmse": np.sqrt(totals["variance"] / totals["square"]),
            "size": np.sqrt(totals["size"] / totals["count"]),
            "large_sample_size": np.sqrt(totals["true_size"] / totals["count"]),
            "failed": totals["failed"],
        }
    )
    return table.reset_index()


def misses(table: pd.DataFrame) -> pd.DataFrame:
    """A rank is a whole number, so its interval holds at least its 95% and often more."""
    too_wide = (table["coverage"] > MOST_COVERAGE) & (table["table"] != "ranks")
    return table[(table["coverage"] < LEAST_COVERAGE) | too_wide]


def overview(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each world, without the ranks."""
    cells = table[table["table"] != "ranks"].dropna(subset="coverage")
    return (
        cells.assign(is_outside=cells.index.isin(misses(cells).index))
        .groupby("world", as_index=False, sort=False)
        .agg(
            samples=("samples", "max"),
            cells=("coverage", "size"),
            median=("coverage", "median"),
            least=("coverage", "min"),
            most=("coverage", "max"),
            outside=("is_outside", "sum"),
            monte_carlo_se=("monte_carlo_se", "median"),
        )
    )


def nuts_beside_advi(samples: pd.DataFrame) -> pd.DataFrame:
    """On the samples that both fitted. Chance moves both alike, so a few samples tell how far NUTS covers as ADVI does."""
    keys, sums = ["world", "table", "column", "kind", "seed"], ["hit", "count", "variance"]
    intervals = samples[samples["column"].str.endswith("upper") & (samples["table"] != "ranks")]
    nuts, advi = (intervals.loc[intervals["method"] == method, [*keys, *sums]] for method in ("nuts", "advi"))
    both = nuts.merge(advi, on=keys, suffixes=("", "_advi")).drop(columns=["world", "column", "kind"])
    by_sample = both.groupby(["table", "seed"]).sum()
    totals, gain = by_sample.groupby("table").sum(), (by_sample["hit"] - by_sample["hit_advi"]).groupby("table")
    table = {
        "samples": gain.size(),
        "figures": totals["count"].astype(int),
        "nuts": 100 * totals["hit"] / totals["count"],
        "advi": 100 * totals["hit_advi"] / totals["count_advi"],
        "monte_carlo_se_of_gap": 100 * gain.std() * np.sqrt(gain.size()) / totals["count"],
        "width_ratio": np.sqrt(totals["variance"] / totals["variance_advi"]),
    }
    return pd.DataFrame(table).reset_index()
