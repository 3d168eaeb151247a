"""A run's findings in plain sentences, for the terminal and the report."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesirt.data.evident import schools_ignored
from bayesirt.errors import listing
from bayesirt.runs.results import RunResults
from bayesirt.runs.tables import MOST_GAP, MOST_RATIO
from bayesirt.runs.trend_results import TrendResults
from bayesirt.spec.factors import LEAST_ANSWERS

_CALIBRATIONS = {"pooled": "on one pooled population", "concurrent": "with a population for each country"}


def part_name(domain: str, cycle: str = "") -> str:
    return f"{domain} {cycle}".strip()


def means_of(table: pd.DataFrame, key: tuple[str, str, str]) -> pd.DataFrame:
    """The rows about means for one method, domain and cycle."""
    keys = table[["method", "domain", "cycle", "parameter"]].to_numpy()
    return table[(keys == np.array([*key, "mean"], object)).all(axis=1)]


def _root_mean_square(values: pd.Series) -> float:
    return float(np.sqrt((values**2).mean()))


def model_error_findings(summary: pd.DataFrame, components: pd.DataFrame) -> list[str]:
    """For one method's means in one domain and cycle."""
    if summary["n_specs"].max() == 1:
        return ["With one specification there is no model error to report."]
    if len(summary) == 1 and not summary["composite_se"].iloc[0] > 1e-3:
        return ["With one country the scale fixes its mean and SD; only its groups differ between specifications."]
    if summary["model_error"].isna().all():
        return [
            "With one country every specification is matched to the same mean and SD, so they have no model error. "
            f"The mean has a sampling error of {summary['composite_se'].iloc[0]:.1f} points."
        ]
    model, sampling = (_root_mean_square(summary[name]) for name in ("model_error", "composite_se"))
    average = components[components["country"] == "all"].set_index("component")
    net = average["srvc_net"]["total"]
    sentences = [
        f"Across {summary['n_specs'].max()} specifications, a country's mean has a model error of {model:.1f} points"
        f"{'' if np.isnan(net) else f' ({net:.1f} net of chance)'}, beside a sampling error of {sampling:.1f}."
    ]
    factors = average.drop("total").dropna(subset="srvc").sort_values("srvc", ascending=False)
    if len(factors):
        top = factors.iloc[0]
        sentences.append(
            f"The choice that matters most is '{top.name}': {top['srvc']:.1f} points, {top['srvc_net']:.1f} net of chance."
        )
    sensitive = summary[summary["error_ratio"] > 1].sort_values("error_ratio", ascending=False)
    sentences.append(
        f"Model error exceeds sampling error for {listing(sensitive['country'])}."
        if len(sensitive)
        else "Model error is below sampling error for every country."
    )
    if "fraction_error" in average and average["fraction_error"].max() > 0:
        sentences.append(
            "The specifications are a sample, which leaves the components an error of up to "
            f"{average['fraction_error'].max():.2f} points."
        )
    elif "fraction_error" in average and average["fraction_error"].isna().all():
        sentences.append(
            "The specifications are a sample, too small to say how far that leaves the components in error."
        )
    if average["n_filled"].max():
        sentences.append(
            f"For the variance components, the two-way fit filled in {average['n_filled'].max()} failed specification(s)."
        )
    return sentences


def fit_name(row: pd.Series, factors: Iterable[str]) -> str:
    """A row of the diagnostics table in words."""
    part = [row.get(key, "") for key in ("method", "domain", "cycle")]
    levels = [f"{factor}={row[factor]}" for factor in factors]
    return ", ".join(filter(None, [*part, *levels, row.get("estimands", "")]))


def design_warnings(results: RunResults) -> list[str]:
    """That schools were ignored, if they were. Folders of earlier versions do not record it."""
    cycles = results.manifest.get("design", {}).get("without_design")
    return [schools_ignored(cycles)] if cycles else []


def unscalable_warnings(results: RunResults) -> list[str]:
    """The countries that were left out, each with its cause."""
    countries = results.diagnostics().query("role == 'country'")
    return [f"{row['faults']} {row['country']} was left out{_of_part(row)}." for _, row in countries.iterrows()]


def _of_part(row: pd.Series) -> str:
    name = part_name(row["domain"], row.get("cycle", ""))
    return f" of {name}" if name else ""


def fit_diagnostics(results: RunResults) -> pd.DataFrame:
    """The diagnostics without the rows of countries that were left out."""
    return results.diagnostics().query("role != 'country'")


def failed_fits(results: RunResults) -> pd.DataFrame:
    return fit_diagnostics(results).query("not converged")


def calibration_findings(results: RunResults) -> list[str]:
    """How ML calibrated the items, where the run records it."""
    diagnostics = fit_diagnostics(results)
    if "calibration" not in diagnostics:
        return []
    counts = diagnostics.query("method == 'ml' and converged")["calibration"].value_counts()
    used = {words: counts[level] for level, words in _CALIBRATIONS.items() if level in counts}
    ways = [f"{words} in {count} fit(s)" if len(used) > 1 else words for words, count in used.items()]
    return [f"ML calibrated the items {', and '.join(ways)}."] if ways else []


def health_findings(results: RunResults) -> list[str]:
    """Whether anything failed, and how approximations were checked."""
    diagnostics, failures = fit_diagnostics(results), failed_fits(results)
    sentences = [f"All {len(diagnostics)} fits converged."]
    if len(failures):
        sentences = [
            f"{len(failures)} of {len(diagnostics)} fits failed or did not converge, and are left out of every table and pool."
        ]
        sentences += [
            f"Failed ({fit_name(row, results.plan.levels)}): {row['faults']}" for _, row in failures.iterrows()
        ]
    if "method_used" in diagnostics:
        moved = diagnostics["converged"] & (diagnostics["method_used"] != diagnostics["method"])
        if moved.any():
            sentences.append(
                f"{moved.sum()} approximate fit(s) were poor by their own diagnostics, and went on with NUTS."
            )
    for row in results.table("checks").itertuples() if "checks" in results.table_names else ():
        name = part_name(row.domain, getattr(row, "cycle", ""))
        subject = f"{row.method} ({name})" if name else row.method
        if np.isnan(row.largest_gap):
            sentences.append(f"{subject} could not be checked: NUTS did not converge on the reference specification.")
            continue
        verdict = (
            "agrees with NUTS"
            if row.agrees
            else f"DISAGREES with NUTS (limits: {MOST_GAP} SD and {MOST_RATIO:.0%}), so use nuts;"
        )
        sentences.append(
            f"{subject} {verdict} on the reference specification: means within {row.largest_gap:.2f} posterior SD, "
            f"SDs {row.least_sd_ratio:.2f} to {row.greatest_sd_ratio:.2f} of NUTS's."
        )
    for column, meaning in (
        ("thin_cells", f"cells with under {LEAST_ANSWERS} answers, which are never flagged"),
        ("on_bound", "parameters on a bound, which counts as converged"),
    ):
        column = f"{column}_of_fit" if column in results.plan.levels else column
        if column in diagnostics and (count := (diagnostics[column] > 0).sum()):
            sentences.append(f"{count} fit(s) have {meaning}; see diagnostics.csv.")
    return sentences


def trend_findings(results: TrendResults) -> list[str]:
    """For the run's first method: which changes are significant, and where the choice of trend decides that."""
    table, method = results.table("significance"), results.plan.methods[0]
    sentences = list(results.manifest["breaks"])
    spans = table[table["method"] == method].dropna(subset="p").groupby(["domain", "from", "to"]) if len(table) else ()
    for (domain, earlier, later), rows in spans:
        # 1 for a significant rise, -1 for a significant fall, and else 0.
        verdicts = (np.sign(rows["z"]) * (rows["p"] < 0.05)).groupby(rows["country"]).agg(["min", "max"])
        kinds = {
            "a significant rise under every trend": verdicts["min"] > 0,
            "a significant fall under every trend": verdicts["max"] < 0,
            "significance depends on the choice of trend": verdicts["min"] != verdicts["max"],
        }
        changes = [f"{words} for {listing(verdicts.index[mask])}" for words, mask in kinds.items() if mask.any()]
        span = part_name(domain, f"{earlier} to {later}")
        sentences.append(f"{span}, at 5% with link error: {'; '.join(changes) or 'no significant change'}.")
    for row in results.link_correlations().query("method == @method").to_dict("records"):
        span, correlation = part_name(row["domain"], f"{row['from']} to {row['to']}"), row["original_less_marginal"]
        relation = (
            "cannot be correlated with original less marginal, since one of the two does not vary between countries"
            if pd.isna(correlation)
            else f"correlates {correlation:.2f} with original less marginal"
        )
        sentences.append(f"{span}: the link items' relative difficulty {relation}.")
    return sentences
