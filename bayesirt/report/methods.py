"""A methods paragraph, ready to paste into a paper."""

import math

from bayesirt.report.findings import calibration_findings, design_warnings, failed_fits, unscalable_warnings
from bayesirt.runs.plan import Plan
from bayesirt.runs.results import RunResults
from bayesirt.runs.scaling_results import Results
from bayesirt.runs.trend_results import TrendResults

_METHODS = {
    "ml": "marginal maximum likelihood",
    "laplace": "a Laplace approximation to the posterior",
    "advi": "automatic differentiation variational inference in whitened coordinates",
    "nuts": "the No-U-Turn sampler",
}


def _choices(plan: Plan) -> str:
    """The factors, and which of their combinations were fitted."""
    levels = "; ".join(f"{factor}: {', '.join(levels)}" for factor, levels in plan.levels.items())
    words = f"({levels}; the first levels are the reference)"
    if plan.is_sample:
        words += f", a balanced sample from {plan.sampled_from:,} combinations"
    if skipped := math.prod(map(len, plan.levels.values())) - plan.sampled_from:
        words += f", having set aside {skipped:,} combination(s)"
    return words


def _multiverse(results: Results) -> str:
    plan = results.plan
    return (
        f"We fitted {len(plan.specs)} item response specification(s) {_choices(plan)}. "
        f"Specifications were pooled with {'the study’s' if plan.weights else 'equal'} weights. Model error is the "
        "standard deviation of an estimate across specifications (Robitzsch, 2022), and total error adds it to the mean "
        "variance within specifications."
    )


def _trend(results: TrendResults) -> str:
    settings = results.manifest["settings"]
    plan, trends = results.plan, ", ".join(dict.fromkeys(results.trends().get("trend", ())))
    sentences = [
        f"We estimated trends{f' ({trends})' if trends else ''} after Gebhardt and Adams (2007), under the {settings['model']} "
        f"with missing answers scored as '{settings['missing']}'."
    ]
    if settings["covariates"]:
        sentences.append(f"Conditional trends hold constant: {', '.join(settings['covariates'])}.")
    if "ml" in plan.methods:
        sentences.append(f"ML trends used {settings['plausible_values']} plausible values and Rubin's rules.")
    weights = "the study’s" if plan.weights else "equal"
    sentences.append(f"We pooled {len(plan.specs)} specification(s) {_choices(plan)}, with {weights} weights.")
    return " ".join([*sentences, "Total errors include link error."])


def _weighting(results: RunResults) -> str:
    design = results.manifest.get("design")
    if design is None:  # folders of earlier versions do not record it
        return ""
    if design.get("weighting_varies"):
        return ", with and without student weights"
    if not design["with_weights"]:
        return ", without student weights"
    if design["with_weights"] == design["cycles"]:
        return ", with student weights"
    return f", with student weights in {', '.join(design['with_weights'])} only"


def _adopted_designs(results: RunResults) -> list[str]:
    return [
        f"The survey design{f' of {cycle}' if cycle else ''} was adopted from the names of the data's columns: {description}."
        for cycle, description in results.manifest.get("design", {}).get("adopted", {}).items()
    ]


def methods_paragraph(results: RunResults) -> str:
    manifest = results.manifest
    assert isinstance(results, Results | TrendResults)
    methods = results.plan.methods
    sentences = ["The data are simulated."] if results.simulated else []
    sentences += [
        f"The data hold {manifest['size']}.",
        *unscalable_warnings(results),
        _trend(results) if isinstance(results, TrendResults) else _multiverse(results),
        f"Estimation was by {' and by '.join(_METHODS[method] for method in methods)}{_weighting(results)}.",
        *calibration_findings(results),
        f"Sampling error was estimated from {manifest['sampling_error']}.",
        *_adopted_designs(results),
        *design_warnings(results),
    ]
    if methods != ["ml"]:
        sentences.append("Posteriors were corrected for the survey design by a sandwich transformation.")
    if failed := len(failed_fits(results)):
        sentences.append(f"{failed} fit(s) failed or did not converge, and were left out.")
    sentences += [
        f"The scale{f' of {part}' if part else ''} has {scale}." for part, scale in manifest["scales"].items()
    ]
    versions = ", ".join(f"{name} {version}" for name, version in manifest["versions"].items())
    return " ".join([*sentences, f"We used {versions}, with seed {manifest['seed']}."])
