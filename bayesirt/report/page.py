"""report.html: one file that holds its data, its charts and the library that draws them."""

from pathlib import Path
from typing import Any

import altair as alt
import jinja2
import pandas as pd
import vl_convert

from bayesirt.data.columns import find
from bayesirt.estimands.figures import POPULATION_FIGURES
from bayesirt.estimands.metric import Metric
from bayesirt.report.charts import MULTIVERSE_VIEWS, TREND_VIEWS, WIDTH
from bayesirt.report.findings import (
    calibration_findings,
    design_warnings,
    failed_fits,
    health_findings,
    means_of,
    model_error_findings,
    part_name,
    trend_findings,
    unscalable_warnings,
)
from bayesirt.report.methods import methods_paragraph
from bayesirt.runs.results import RunResults
from bayesirt.runs.scaling_results import Results
from bayesirt.runs.trend_results import TrendResults

# Bayesian and ML estimates disagree if they are more than this many of ML's standard errors apart.
DISAGREEMENT = 0.5
MOST_LISTED = 12
_EXPORTS = "window.vegaEmbed = vegaEmbed;"


def _columns(table: pd.DataFrame) -> dict[str, Any]:
    """A table column by column, with text as codes into a list of its values, which keeps the page small."""
    packed: dict[str, Any] = {}
    for name, column in table.drop(columns="data", errors="ignore").items():
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            values = column.astype(float).round(4)
            packed[str(name)] = {"values": values.astype(object).where(values.abs() < float("inf"), None).tolist()}
        else:
            codes, names = pd.factorize(column.fillna(""))
            packed[str(name)] = {"values": codes.tolist(), "names": names.tolist()}
    return packed


def _multiverse_content(results: Results) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    summary, components, compared = results.summary(), results.variance_components(), results.compare()
    findings = []
    if len(summary):
        of_first_method = summary[(summary["parameter"] == "mean") & (summary["method"] == summary["method"].iloc[0])]
        for key, means in of_first_method.groupby(["method", "domain", "cycle"], sort=False):
            name = part_name(*key[1:])
            sentences = model_error_findings(means, means_of(components, key))
            findings += [f"{name}: {sentence}" if name else sentence for sentence in sentences]
    apart = compared.assign(in_se=compared["difference"].abs() / compared["ml_se"].where(compared["ml_se"] > 1e-3))
    apart = apart[apart["in_se"] > DISAGREEMENT].sort_values("in_se", ascending=False)
    tables = {name: results.table(name) for name in ("ranks", "groups")} | {"disagreements": apart.head(MOST_LISTED)}
    facts = {"findings": findings, "levels": list(results.plan.levels.items()), "weights": results.plan.weights}
    facts["log_scale"] = [figure.parameter for figure in POPULATION_FIGURES if figure.metric is Metric.SPREAD]
    return tables, facts | {"compared": len(compared), "apart": len(apart), "limit": DISAGREEMENT}


def report_html(results: RunResults) -> str:
    if isinstance(results, TrendResults):
        views, facts = TREND_VIEWS, dict[str, Any](findings=trend_findings(results))
        tables = {name: results.table(name) for name in ("trends", "trend_summary")}
        # Results of format 1 have no components.
        has_components = "variance_components" in results.table_names
        tables["trend_components"] = results.variance_components() if has_components else pd.DataFrame()
    else:
        assert isinstance(results, Results)
        views, (tables, facts) = MULTIVERSE_VIEWS, _multiverse_content(results)
    fitted = results.diagnostics()["converged"].any() and len(next(iter(tables.values()))) > 0
    tables |= {name: view.rows(results) for name, view in views.items() if fitted}
    charts = {
        name: {"keys": view.keys, "spec": view.draw(alt.NamedData("rows"), results).to_dict(validate=False)}
        for name, view in views.items()
        if fitted and name != "league"
    }
    focus = results.manifest["report"]["focus"]
    known = next(iter(tables.values())).get("country", ())
    content = facts | {
        "kind": results.manifest["kind"],
        "tables": {name: _columns(table) for name, table in (tables | {"diagnostics": results.diagnostics()}).items()},
        "charts": charts,
        "width": WIDTH,
        "focus": find(focus, set(known)) if focus and focus.casefold() in {name.casefold() for name in known} else None,
    }
    here = Path(__file__).parent
    template = jinja2.Environment(loader=jinja2.FileSystemLoader(here), autoescape=True)
    template.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return template.get_template("page.html").render(
        content=content,
        fitted=fitted,
        simulated=results.simulated,
        warnings=[*unscalable_warnings(results), *design_warnings(results)],
        calibration=calibration_findings(results),
        health=health_findings(results),
        failed=len(failed_fits(results)),
        data_lines=results.manifest["data"],
        scales=results.manifest["scales"],
        methods=methods_paragraph(results),
        library=vl_convert.javascript_bundle(_EXPORTS).replace("</script", "<\\/script"),
    )


def write_report(results: RunResults) -> None:
    """Into the results' folder, if they have one."""
    if results.store:
        page = report_html(results).encode()
        with results.store.writing():
            results.store.write("report.html", page)
