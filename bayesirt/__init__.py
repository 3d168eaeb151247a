"""How much of a country's score comes from its students, and how much from the analyst's choices."""

from importlib import import_module
from typing import Any

# Names load on first use, so that the command line starts at once.
_MODULES = {
    "api": (
        "build_model", "differences", "fit", "groups", "percentiles", "plausible_values",
        "ranks", "run", "run_trends", "shares_above",
    ),
    "data.assessment": ("Assessment",),
    "data.values": ("describe_values",),
    "errors": ("FitError", "InputError", "RunError"),
    "multiverse.predictive_weights": ("predictive_weights",),
    "multiverse.results": ("Results",),
    "official.importer": ("import_files",),
    "report.export": ("save_table",),
    "report.plots": (
        "plot_covariate_split", "plot_dif", "plot_item", "plot_league", "plot_link_difficulty", "plot_methods",
        "plot_specification_curve", "plot_trend_z_scores", "plot_variance_components",
    ),
    "simulate.pisa2000_2003": ("simulate_pisa2000_2003",),
    "simulate.pisa2018": ("Effects", "simulate_pisa2018"),
    "simulate.simulated": ("published",),
    "spec.curves": ("Shape", "item_curve"),
    "spec.factors": ("Multiverse", "Spec"),
    "spec.options": ("Options",),
    "spec.study": ("Study", "load_study"),
    "spec.trend": ("TrendSettings", "TrendSpec"),
    "stored": ("open_results",),
    "trend.results": ("TrendResults",),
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
