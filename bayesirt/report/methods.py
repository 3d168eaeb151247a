"""A methods paragraph, ready to paste into a paper."""

from bayesirt.multiverse.results import Results, Stored
from bayesirt.report.findings import calibration_findings, design_warnings, failed_fits, unscalable_warnings
from bayesirt.trend.results import TrendResults

_METHODS = {
    "ml": "marginal maximum likelihood",
    "laplace": "a Laplace approximation to the posterior",
    "advi": "automatic differentiation variational inference in whitened coordinates",
    "nuts": "the No-U-Turn sampler",
}


def _multiverse(results: Results) -> str:
    plan = results.plan
    choices = "; ".join(f"{factor}: {', '.join(levels)}" for factor, levels in plan.levels.items())
    return (
        f"We fitted {len(plan.specs)} item response specification(s) ({choices}; the first levels are the reference). "
        f"Specifications were pooled with {'the study’s' if plan.weights else 'equal'} weights. Model error is the "
        "standard deviation of an estimate across specifications (Robitzsch, 2022), and total error adds it to the mean "
        "variance within specifications."
    )


def _trend(results: TrendResults) -> str:
    settings = results.manifest["settings"]
    covariates = (
        f" Conditional trends hold constant: {', '.join(settings['covariates'])}." if settings["covariates"] else ""
    )
    values = (
        f" ML trends used {settings['plausible_values']} plausible values and Rubin's rules."
        if "ml" in results.plan.methods
        else ""
    )
    return (
        f"We estimated trends ({', '.join(dict.fromkeys(results.trends().get('trend', ())))}) "
        f"after Gebhardt and Adams (2007), under the {settings['model']} with missing answers scored as "
        f"'{settings['missing']}'.{covariates}{values} Total errors include link error."
    )


def _weighting(results: Stored) -> str:
    design = results.manifest.get("design")
    if design is None:  # folders of earlier versions do not record it
        return ""
    if not design["with_weights"]:
        return ", without student weights"
    if design["with_weights"] == design["cycles"]:
        return ", with student weights"
    return f", with student weights in {', '.join(design['with_weights'])} only"


def _adopted_designs(results: Stored) -> list[str]:
    return [
        f"The survey design{f' of {cycle}' if cycle else ''} was adopted from the names of the data's columns: {description}."
        for cycle, description in results.manifest.get("design", {}).get("adopted", {}).items()
    ]


def methods_paragraph(results: Stored) -> str:
    manifest = results.manifest
    assert isinstance(results, Results | TrendResults)
    methods, failed = results.plan.methods, len(failed_fits(results))
    sentences = [
        "The data are simulated." * results.simulated,
        f"The data hold {manifest['data'][0].partition(': ')[2]}.",
        *unscalable_warnings(results),
        _trend(results) if isinstance(results, TrendResults) else _multiverse(results),
        f"Estimation was by {' and by '.join(_METHODS[method] for method in methods)}{_weighting(results)}.",
        *calibration_findings(results),
        f"{manifest['data'][1].replace('Sampling error from', 'Sampling error was estimated from')}.",
        *_adopted_designs(results),
        *design_warnings(results),
        "Posteriors were corrected for the survey design by a sandwich transformation." * (methods != ["ml"]),
        f"{failed} fit(s) failed or did not converge, and were left out." * bool(failed),
        *(f"The scale{f' of {part}' if part else ''} has {scale}." for part, scale in manifest["scales"].items()),
        f"We used {', '.join(f'{name} {version}' for name, version in manifest['versions'].items())}, with seed {manifest['seed']}.",
    ]
    return " ".join(filter(None, sentences))
