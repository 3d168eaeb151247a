"""How much of a country's score comes from its students, and how much from the analyst's choices."""

from importlib import import_module
from typing import Any

# Names load on first use, so that the command line starts at once.
_MODULES = {
    "api": ("build_model", "fit", "plausible_values", "run", "run_trends"),
    "data.assessment": ("Assessment",),
    "data.values": ("describe_values",),
    "errors": ("FitError", "InputError", "RunError"),
    "from_trees": ("differences", "groups", "percentiles", "pool", "ranks", "shares_above"),
    "official.importer": ("import_files",),
    "pooling.predictive_weights": ("predictive_weights",),
    "report.export": ("save_table",),
    "report.plots": (
        "plot_covariate_split", "plot_dif", "plot_item", "plot_league", "plot_link_difficulty", "plot_methods",
        "plot_specification_curve", "plot_trend_z_scores", "plot_variance_components",
    ),
    "runs.scaling_results": ("Results",),
    "runs.trend_results": ("TrendResults",),
    "simulate.pisa2000_2003": ("simulate_pisa2000_2003",),
    "simulate.pisa2018": ("Effects", "simulate_pisa2018"),
    "simulate.simulated": ("published",),
    "spec.curves": ("Shape", "item_curve"),
    "spec.factor": ("Factor",),
    "spec.multiverse": ("Multiverse",),
    "spec.options": ("Options",),
    "spec.specification": ("Spec", "TrendSpec"),
    "spec.study": ("Study", "load_study"),
    "spec.trend": ("TrendSettings",),
    "stored": ("open_results",),
}  # fmt: skip
_HOME = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("bayesirt")
    if name not in _HOME:
        raise AttributeError(f"module 'bayesirt' has no attribute '{name}'")
    return getattr(import_module(f"bayesirt.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
