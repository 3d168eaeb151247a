"""The charts, each written once. A chart draws any selection of its table's rows, in Python or in the report's page."""

from collections.abc import Callable
from typing import Any, NamedTuple

import altair as alt
import pandas as pd

from bayesirt.spec.factors import FACTORS, LEAST_ANSWERS

# Okabe and Ito's colours, which colour-blind readers can tell apart.
RED, BLUE, GREY, ORANGE, GREEN, PURPLE, SKY = (
    "#D55E00",
    "#0072B2",
    "#8a8a8a",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
)
WIDTH = 640
BELOW = alt.Legend(orient="bottom", title=None, labelLimit=260, symbolOpacity=1)


class View(NamedTuple):
    """`keys` are the columns that a reader chooses a value of; `draw` takes the chosen rows and the results."""

    rows: Callable[[Any], pd.DataFrame]
    keys: tuple[str, ...]
    draw: Callable[[Any, Any], Any]


def _labelled(chart: Any, kind: str) -> Any:
    """Give a layer a name for the legend."""
    return chart.transform_calculate(kind=f'"{kind}"')


def _league(data: Any, results: Any) -> Any:
    base = alt.Chart(data).encode(
        y=alt.Y("country:N", sort=alt.EncodingSortField("composite", order="descending"), title=None),
        tooltip=[
            "country:N",
            *(alt.Tooltip(f"{name}:Q", format=".1f") for name in ("composite", "composite_se", "total_se")),
        ],
    )
    kinds = alt.Scale(domain=["sampling error alone", "with model error"], range=[BLUE, ORANGE])
    total = (
        _labelled(base, "with model error")
        .mark_rule(size=2)
        .encode(
            x=alt.X("lower:Q", scale=alt.Scale(zero=False), title="points, with 95% intervals"),
            x2="upper:Q",
            color=alt.Color("kind:N", scale=kinds, legend=BELOW),
        )
    )
    sampling = (
        _labelled(base, "sampling error alone")
        .transform_calculate(
            low="datum.composite - 1.96 * datum.composite_se", high="datum.composite + 1.96 * datum.composite_se"
        )
        .mark_rule(size=6)
        .encode(x="low:Q", x2="high:Q", color="kind:N")
    )
    return (total + sampling + base.mark_tick(color="black", size=10).encode(x="composite:Q")).properties(
        width=WIDTH, height=alt.Step(15)
    )


def _specification_rows(results: Any) -> pd.DataFrame:
    table, keys = results.estimates(), ["method", "domain", "cycle", "country", "parameter"]
    anchors = results.summary().assign(reference=lambda rows: rows["reference"].fillna(rows["composite"]))
    return table.drop(columns="method_used").merge(anchors[[*keys, "reference"]], on=keys)


def _specification_curve(data: Any, results: Any) -> Any:
    """As in Robitzsch (2022): red and blue mark estimates half an SD or more from the reference."""
    levels = results.plan.levels
    varied = {factor: names for factor, names in levels.items() if len(names) > 1} or {"model": levels["model"]}
    # The chart's fields start with an underscore, as no factor's name can.
    base = (
        alt.Chart(data)
        .transform_window(_order="row_number()", sort=[alt.SortField("estimate")])
        .transform_joinaggregate(_sd="stdevp(estimate)")
        .transform_calculate(
            _side="datum.estimate - datum.reference < -0.5 * datum._sd - 1e-6 ? 'below the reference' : "
            "datum.estimate - datum.reference > 0.5 * datum._sd + 1e-6 ? 'above' : 'near it'"
        )
    )
    colour = alt.Color(
        "_side:N",
        scale=alt.Scale(domain=["below the reference", "near it", "above"], range=[RED, GREY, BLUE]),
        legend=BELOW,
    )
    tooltip = [
        *(f"{factor}:N" for factor in levels),
        alt.Tooltip("estimate:Q", format=".1f"),
        alt.Tooltip("se:Q", format=".2f"),
    ]
    across = alt.X("_order:O", axis=None)
    curve = alt.layer(
        base.mark_rule(opacity=0.3).encode(
            x=across,
            y=alt.Y("lower:Q", scale=alt.Scale(zero=False), title="points, with 95% intervals"),
            y2="upper:Q",
            color=colour,
        ),
        base.mark_circle(size=24 if len(results.plan.specs) > 60 else 60, opacity=1).encode(
            x=across, y="estimate:Q", color=colour, tooltip=tooltip
        ),
        alt.Chart(data).mark_rule(strokeDash=[4, 3]).encode(y="mean(reference):Q"),
    ).properties(width=WIDTH, height=200)
    panels = [
        base.mark_tick(thickness=2, size=10, orient="vertical", opacity=1)
        .encode(
            x=across,
            y=alt.Y(
                f"{factor}:N",
                sort=list(names),
                axis=alt.Axis(titleAngle=0, titleAlign="left", titleX=-190, titleLimit=85, labelLimit=95, ticks=False),
            ),
            color=colour,
            tooltip=tooltip,
        )
        .properties(width=WIDTH, height=alt.Step(14))
        for factor, names in varied.items()
    ]
    return alt.vconcat(curve, *panels, spacing=6)


def _components(data: Any, results: Any) -> Any:
    names = "datum.kind == 'srvc' ? 'raw' : 'net of chance'"
    # A missing bar would pass for a component of 0.
    components = "datum.component + (isValid(datum.srvc) ? '' : ' (not determined)')"
    return (
        alt.Chart(data)
        .transform_fold(["srvc", "srvc_net"], as_=["kind", "points"])
        .transform_calculate(kind=names, component=components)
        .mark_bar()
        .encode(
            x=alt.X("points:Q", title="root variance component, points"),
            y=alt.Y("component:N", sort=alt.EncodingSortField("srvc", "max", "descending"), title=None),
            yOffset=alt.YOffset("kind:N", sort=["raw", "net of chance"]),
            color=alt.Color(
                "kind:N", scale=alt.Scale(domain=["raw", "net of chance"], range=[SKY, BLUE]), legend=BELOW
            ),
            tooltip=["component:N", "kind:N", alt.Tooltip("points:Q", format=".2f")],
        )
        .properties(width=WIDTH, height=alt.Step(8))
    )


def _dif_map(data: Any, results: Any) -> Any:
    dif = FACTORS["dif"]
    cutoffs = (dif.find(level)[1].choices.get("cutoff") for level in (*results.plan.levels["dif"], dif.reference))
    cutoff = next(filter(None, cutoffs))
    base = alt.Chart(data).encode(
        x=alt.X("item:N", sort=None, title=f"a dot marks RMSD above {cutoff:g}", axis=alt.Axis(labelFontSize=9)),
        y=alt.Y("country:N", title=None),
        tooltip=[
            "country:N",
            "item:N",
            "answers:Q",
            alt.Tooltip("md:Q", format=".3f"),
            alt.Tooltip("rmsd:Q", format=".3f"),
        ],
    )
    scale = alt.Scale(domain=[-0.15, 0, 0.15], range=[RED, "#f7f7f7", BLUE], clamp=True, interpolate="lab")
    legend = alt.Legend(orient="bottom", title="MD: red is harder for the country, blue easier", titleLimit=320)
    cells = base.mark_rect().encode(color=alt.Color("md:Q", scale=scale, legend=legend))
    flagged = base.transform_filter(f"datum.rmsd > {cutoff} && datum.answers >= {LEAST_ANSWERS}").mark_circle(
        color="black", size=12
    )
    return (cells + flagged).properties(width=alt.Step(12), height=alt.Step(13))


def _item_curve(data: Any, results: Any) -> Any:
    base = alt.Chart(data).encode(x=alt.X("ability:Q", title="ability (calibration population: mean 0, SD 1)"))
    kinds = alt.Scale(domain=["international 2PL", "the country's answers"], range=[GREY, BLUE])
    line = (
        _labelled(base, "international 2PL")
        .mark_line(interpolate="monotone")
        .encode(
            y=alt.Y("expected:Q", scale=alt.Scale(domain=[0, 1]), title="share of the top score"),
            color=alt.Color("kind:N", scale=kinds, legend=BELOW),
        )
    )
    points = (
        _labelled(base, "the country's answers").mark_circle(size=60, opacity=1).encode(y="observed:Q", color="kind:N")
    )
    return (line + points).properties(width=WIDTH, height=220)


def _method_rows(results: Any) -> pd.DataFrame:
    keys = ["domain", "cycle", "country", "parameter"]
    names = {"composite": "estimate", "composite_se": "sampling error", "model_error": "model error"}
    long = results.summary().rename(columns=names).melt(["method", *keys], list(names.values()), "figure", "bayesian")
    ml = long[long["method"] == "ml"].drop(columns="method").rename(columns={"bayesian": "ml"})
    return long[long["method"] != "ml"].merge(ml, on=[*keys, "figure"]).rename(columns={"method": "bayesian_method"})


def _methods(data: Any, results: Any) -> Any:
    base = alt.Chart().transform_calculate(difference="datum.bayesian - datum.ml")
    points = base.mark_point(filled=True, size=40).encode(
        x=alt.X("ml:Q", scale=alt.Scale(zero=False), title="ML, points"),
        y=alt.Y("difference:Q", title="Bayesian less ML"),
        color=alt.Color("bayesian_method:N", scale=alt.Scale(range=[BLUE, ORANGE, GREEN]), legend=BELOW),
        tooltip=["country:N", alt.Tooltip("ml:Q", format=".2f"), alt.Tooltip("bayesian:Q", format=".2f")],
    )
    panel = alt.layer(base.mark_rule(color=GREY).encode(y=alt.datum(0)), points, data=data).properties(
        width=WIDTH, height=100
    )
    rows = alt.Row(
        "figure:N",
        sort=["estimate", "sampling error", "model error"],
        title=None,
        header=alt.Header(labelOrient="top", labelFontWeight="bold"),
    )
    return panel.facet(row=rows, spacing=8).resolve_scale(x="independent", y="independent")


def _z_scores(data: Any, results: Any) -> Any:
    """As in Gebhardt and Adams (2007), whose z-scores leave out link error."""
    trends = list(results.trends()["trend"].unique())
    points = (
        alt.Chart(data)
        .mark_point(size=55, strokeWidth=1.6)
        .encode(
            x=alt.X("z_without_link_error:Q", title="trend / SE, without link error; lines at p = .05 and .01"),
            y=alt.Y("country:N", title=None, axis=alt.Axis(grid=True)),
            color=alt.Color(
                "trend:N",
                scale=alt.Scale(domain=trends, range=[RED, BLUE, GREEN, PURPLE, ORANGE]),
                legend=alt.Legend(orient="bottom", title=None, columns=3),
            ),
            shape=alt.Shape(
                "trend:N", scale=alt.Scale(domain=trends, range=["square", "diamond", "triangle-up", "circle", "cross"])
            ),
            tooltip=[
                "country:N",
                "trend:N",
                alt.Tooltip("z_without_link_error:Q", format=".2f"),
                alt.Tooltip("z:Q", format=".2f", title="z with link error"),
            ],
        )
    )
    limits = alt.Data(
        values=[{"z": sign * z, "width": width} for sign in (-1, 1) for z, width in ((1.96, 0.7), (2.576, 1.6))]
    )
    lines = alt.Chart(limits).mark_rule(color=GREY).encode(x="z:Q", strokeWidth=alt.StrokeWidth("width:Q", scale=None))
    return (lines + points).properties(width=WIDTH, height=alt.Step(17))


def _link_difficulty(data: Any, results: Any) -> Any:
    base = alt.Chart(data).encode(
        x=alt.X(
            "relative_difficulty:Q", title="relative difficulty of the link items, logits", scale=alt.Scale(padding=20)
        ),
        y=alt.Y(
            "original_less_marginal_z:Q", title="original less marginal trend, z-scores", scale=alt.Scale(padding=14)
        ),
        tooltip=["country:N", alt.Tooltip("original_less_marginal:Q", format=".1f", title="points")],
    )
    layers = base.mark_circle(color=BLUE, size=45, opacity=1) + base.mark_text(dy=-9, fontSize=9).encode(
        text="country:N"
    )
    return layers.properties(width=WIDTH, height=320)


def _covariate_split(data: Any, results: Any) -> Any:
    return (
        alt.Chart(data)
        .transform_filter("datum.trend == 'conditional'")
        .transform_calculate(
            source="datum.part == 'observed' ? datum.covariate : datum.part == 'missing' ? '(missing values)' : '(remainder)'"
        )
        .mark_bar()
        .encode(
            x=alt.X("estimate:Q", title="conditional less marginal trend, points"),
            y=alt.Y("country:N", title=None),
            color=alt.Color(
                "source:N",
                scale=alt.Scale(range=[RED, GREY, BLUE, ORANGE, GREEN, PURPLE, SKY, "black"]),
                legend=alt.Legend(orient="bottom", title=None, columns=3),
            ),
            tooltip=["country:N", "covariate:N", "part:N", alt.Tooltip("estimate:Q", format=".1f")],
        )
        .properties(width=WIDTH, height=alt.Step(17))
    )


def _table(name: str) -> Callable[[Any], pd.DataFrame]:
    return lambda results: results.table(name)


_PART, _SPAN = ("domain", "cycle"), ("method", "domain", "from", "to")
MULTIVERSE_VIEWS = {
    "league": View(_table("summary"), ("method", *_PART, "parameter"), _league),
    "curve": View(_specification_rows, ("method", *_PART, "parameter", "country"), _specification_curve),
    "components": View(_table("variance_components"), ("method", *_PART, "parameter", "country"), _components),
    "dif": View(_table("item_fit"), _PART, _dif_map),
    "item": View(_table("item_curves"), (*_PART, "country", "item"), _item_curve),
    "methods": View(_method_rows, (*_PART, "parameter"), _methods),
}
TREND_VIEWS = {
    "z": View(_table("significance"), _SPAN, _z_scores),
    "link": View(_table("link_difficulty"), _SPAN, _link_difficulty),
    "split": View(_table("covariate_split"), _SPAN, _covariate_split),
}
