"""The report's charts as Python functions.

Each returns an Altair chart, which shows in a notebook and saves with `chart.save("name.png")`, `.svg` or `.pdf`.
Keywords choose the rows: `method`, `domain`, `cycle`, `parameter`, and for trends `start` and `end`. One that is left
out takes its first value.
"""

from typing import Any

import altair as alt

from bayesirt.data.columns import find
from bayesirt.errors import InputError, unknown
from bayesirt.multiverse.results import Results, Stored
from bayesirt.report.charts import MULTIVERSE_VIEWS, TREND_VIEWS
from bayesirt.trend.results import TrendResults

_COLUMNS = {"start": "from", "end": "to"}


def _plot(results: Stored, name: str, title: str, choices: dict[str, Any]) -> Any:
    views = TREND_VIEWS if isinstance(results, TrendResults) else MULTIVERSE_VIEWS
    if name not in views or (rows := views[name].rows(results)).empty:
        raise InputError(f"These results hold nothing to draw for '{title}'.")
    view, choices = views[name], {_COLUMNS.get(key, key): value for key, value in choices.items() if value is not None}
    for key in set(choices) - set(view.keys):
        raise unknown("keyword", key, view.keys)
    chosen: list[str] = []
    for key in view.keys:
        focus = results.manifest["report"]["focus"] if key == "country" else None
        value = find(str(choices.get(key) or focus or rows[key].iloc[0]), rows[key].unique(), key)
        rows, chosen = rows[rows[key] == value], [*chosen, value]
    subtitle = ", ".join(filter(None, [*chosen, "simulated data" * results.simulated]))
    data = alt.Data(values=rows.astype(object).where(rows.notna(), None).to_dict("records"))
    return view.draw(data, results).properties(title=alt.Title(title, subtitle=subtitle, anchor="start"))


def plot_league(results: Results, **choices: Any) -> Any:
    """Each country's composite, with intervals with and without model error."""
    return _plot(results, "league", "Countries across all specifications", choices)


def plot_specification_curve(results: Results, country: str | None = None, **choices: Any) -> Any:
    """One country's estimates in order, above the choices that gave them."""
    return _plot(results, "curve", "Specification curve", choices | {"country": country})


def plot_variance_components(results: Results, country: str = "all", **choices: Any) -> Any:
    """How much each choice moves the figures, raw and net of chance."""
    return _plot(results, "components", "Variance components", choices | {"country": country})


def plot_dif(results: Results, **choices: Any) -> Any:
    """The mean deviation of every item in every country."""
    return _plot(results, "dif", "Country DIF", choices)


def plot_item(results: Results, item: str | None = None, country: str | None = None, **choices: Any) -> Any:
    """An item's international curve against one country's answers."""
    return _plot(results, "item", "Item curve", choices | {"item": item, "country": country})


def plot_methods(results: Results, **choices: Any) -> Any:
    """Bayesian against ML: estimates, sampling errors and model errors."""
    return _plot(results, "methods", "Bayesian against ML", choices)


def plot_trend_z_scores(results: TrendResults, **choices: Any) -> Any:
    """Each country's trends over their standard errors."""
    return _plot(results, "z", "Trends", choices)


def plot_link_difficulty(results: TrendResults, **choices: Any) -> Any:
    """The link items' relative difficulty against original less marginal."""
    return _plot(results, "link", "Link items and the choice of trend", choices)


def plot_covariate_split(results: TrendResults, **choices: Any) -> Any:
    """Conditional less marginal, by covariate."""
    return _plot(results, "split", "What the covariates change", choices)
