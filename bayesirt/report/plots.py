"""The report's charts as Python functions."""

from typing import Any

import altair as alt

from bayesirt.data.columns import find
from bayesirt.errors import InputError
from bayesirt.report.charts import MULTIVERSE_VIEWS, TREND_VIEWS
from bayesirt.runs.results import RunResults
from bayesirt.runs.scaling_results import Results
from bayesirt.runs.trend_results import TrendResults

_COLUMNS = {"start": "from", "end": "to"}


def _plot(results: RunResults, name: str, title: str, **choices: str | int | None) -> Any:
    """A choice that is None takes the report's focus, or else its first value."""
    views = TREND_VIEWS if isinstance(results, TrendResults) else MULTIVERSE_VIEWS
    if name not in views or (rows := views[name].rows(results)).empty:
        raise InputError(f"These results hold nothing to draw for '{title}'.")
    view, values = views[name], {_COLUMNS.get(key, key): value for key, value in choices.items()}
    chosen: list[str] = []
    for key in view.keys:
        focus = results.manifest["report"]["focus"] if key == "country" else None
        value = find(str(values[key] or focus or rows[key].iloc[0]), rows[key].unique(), key)
        rows, chosen = rows[rows[key] == value], [*chosen, value]
    subtitle = ", ".join(filter(None, [*chosen, "simulated data" if results.simulated else ""]))
    data = alt.Data(values=rows.astype(object).where(rows.notna(), None).to_dict("records"))
    return view.draw(data, results).properties(title=alt.Title(title, subtitle=subtitle, anchor="start"))


def plot_league(
    results: Results,
    *,
    method: str | None = None,
    domain: str | None = None,
    cycle: str | int | None = None,
    parameter: str | None = None,
) -> Any:
    """Draw each country's composite, with intervals with and without model error.

    Parameters
    ----------
    results
        Of `run`.
    method, domain, cycle, parameter
        The rows to draw; by default the first of each.

    Returns
    -------
    altair.Chart
        It shows in a notebook, and saves as PNG, SVG or PDF.

    Examples
    --------
    >>> import bayesirt as bi
    >>> results = bi.open_results("results")  # doctest: +SKIP
    >>> bi.plot_league(results, parameter="sd").save("league.png")  # doctest: +SKIP
    """
    return _plot(
        results,
        "league",
        "Countries across all specifications",
        method=method,
        domain=domain,
        cycle=cycle,
        parameter=parameter,
    )


def plot_specification_curve(
    results: Results,
    country: str | None = None,
    *,
    method: str | None = None,
    domain: str | None = None,
    cycle: str | int | None = None,
    parameter: str | None = None,
) -> Any:
    """Draw one country's estimates in order, above the choices that gave them.

    Parameters
    ----------
    results
        Of `run`.
    country
        By default the study's `focus`, or the first.
    method, domain, cycle, parameter
        The rows to draw; by default the first of each.

    Returns
    -------
    altair.Chart
        It shows in a notebook, and saves as PNG, SVG or PDF.

    Examples
    --------
    >>> import bayesirt as bi
    >>> results = bi.open_results("results")  # doctest: +SKIP
    >>> bi.plot_specification_curve(results, "AUT").save("curve.png")  # doctest: +SKIP
    """
    return _plot(
        results,
        "curve",
        "Specification curve",
        country=country,
        method=method,
        domain=domain,
        cycle=cycle,
        parameter=parameter,
    )


def plot_variance_components(
    results: Results,
    country: str = "all",
    *,
    method: str | None = None,
    domain: str | None = None,
    cycle: str | int | None = None,
    parameter: str | None = None,
) -> Any:
    """Draw how much each choice moves the figures, raw and net of chance.

    Parameters
    ----------
    results
        Of `run`.
    country
        By default the average over all.
    method, domain, cycle, parameter
        The rows to draw; by default the first of each.

    Returns
    -------
    altair.Chart
        It shows in a notebook, and saves as PNG, SVG or PDF.

    Examples
    --------
    >>> import bayesirt as bi
    >>> results = bi.open_results("results")  # doctest: +SKIP
    >>> bi.plot_variance_components(results).save("components.png")  # doctest: +SKIP
    """
    return _plot(
        results,
        "components",
        "Variance components",
        country=country,
        method=method,
        domain=domain,
        cycle=cycle,
        parameter=parameter,
    )


def plot_dif(results: Results, *, domain: str | None = None, cycle: str | int | None = None) -> Any:
    """Draw the mean deviation of every item in every country.

    Parameters
    ----------
    results
        Of `run`.
    domain, cycle
        The rows to draw; by default the first of each.

    Returns
    -------
    altair.Chart
        It shows in a notebook, and saves as PNG, SVG or PDF.

    Examples
    --------
    >>> import bayesirt as bi
    >>> results = bi.open_results("results")  # doctest: +SKIP
    >>> bi.plot_dif(results).save("dif.png")  # doctest: +SKIP
    """
    return _plot(results, "dif", "Country DIF", domain=domain, cycle=cycle)


def plot_item(
    results: Results,
    item: str | None = None,
    country: str | None = None,
    *,
    domain: str | None = None,
    cycle: str | int | None = None,
) -> Any:
    """Draw an item's international curve against one country's answers.

    Parameters
    ----------
    results
        Of `run`.
    item
        By default the first.
    country
        By default the study's `focus`, or the first.
    domain, cycle
        The rows to draw; by default the first of each.

    Returns
    -------
    altair.Chart
        It shows in a notebook, and saves as PNG, SVG or PDF.

    Examples
    --------
    >>> import bayesirt as bi
    >>> results = bi.open_results("results")  # doctest: +SKIP
    >>> bi.plot_item(results, "R055Q01", "AUT").save("item.png")  # doctest: +SKIP
    """
    return _plot(results, "item", "Item curve", item=item, country=country, domain=domain, cycle=cycle)


def plot_methods(
    results: Results, *, domain: str | None = None, cycle: str | int | None = None, parameter: str | None = None
) -> Any:
    """Draw Bayesian against ML estimates, sampling errors and model errors.

    Parameters
    ----------
    results
        Of `run`.
    domain, cycle, parameter
        The rows to draw; by default the first of each.

    Returns
    -------
    altair.Chart
        It shows in a notebook, and saves as PNG, SVG or PDF.

    Examples
    --------
    >>> import bayesirt as bi
    >>> results = bi.open_results("results")  # doctest: +SKIP
    >>> bi.plot_methods(results).save("methods.png")  # doctest: +SKIP
    """
    return _plot(results, "methods", "Bayesian against ML", domain=domain, cycle=cycle, parameter=parameter)


def plot_trend_z_scores(
    results: TrendResults,
    *,
    method: str | None = None,
    domain: str | None = None,
    start: str | int | None = None,
    end: str | int | None = None,
) -> Any:
    """Draw each country's trends over their standard errors.

    Parameters
    ----------
    results
        Of `run_trends`.
    method, domain, start, end
        The rows to draw; by default the first of each.

    Returns
    -------
    altair.Chart
        It shows in a notebook, and saves as PNG, SVG or PDF.

    Examples
    --------
    >>> import bayesirt as bi
    >>> results = bi.open_results("results")  # doctest: +SKIP
    >>> bi.plot_trend_z_scores(results, start=2000, end=2003).save("z.png")  # doctest: +SKIP
    """
    return _plot(results, "z", "Trends", method=method, domain=domain, start=start, end=end)


def plot_link_difficulty(
    results: TrendResults,
    *,
    method: str | None = None,
    domain: str | None = None,
    start: str | int | None = None,
    end: str | int | None = None,
) -> Any:
    """Draw the link items' relative difficulty against original less marginal.

    Parameters
    ----------
    results
        Of `run_trends`.
    method, domain, start, end
        The rows to draw; by default the first of each.

    Returns
    -------
    altair.Chart
        It shows in a notebook, and saves as PNG, SVG or PDF.

    Examples
    --------
    >>> import bayesirt as bi
    >>> results = bi.open_results("results")  # doctest: +SKIP
    >>> bi.plot_link_difficulty(results, domain="reading").save("link.png")  # doctest: +SKIP
    """
    return _plot(
        results, "link", "Link items and the choice of trend", method=method, domain=domain, start=start, end=end
    )


def plot_covariate_split(
    results: TrendResults,
    *,
    method: str | None = None,
    domain: str | None = None,
    start: str | int | None = None,
    end: str | int | None = None,
) -> Any:
    """Draw conditional less marginal, by covariate.

    Parameters
    ----------
    results
        Of `run_trends`.
    method, domain, start, end
        The rows to draw; by default the first of each.

    Returns
    -------
    altair.Chart
        It shows in a notebook, and saves as PNG, SVG or PDF.

    Examples
    --------
    >>> import bayesirt as bi
    >>> results = bi.open_results("results")  # doctest: +SKIP
    >>> bi.plot_covariate_split(results, domain="reading").save("split.png")  # doctest: +SKIP
    """
    return _plot(results, "split", "What the covariates change", method=method, domain=domain, start=start, end=end)
