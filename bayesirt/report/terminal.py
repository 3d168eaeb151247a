"""A run's progress and summary in the terminal."""

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bayesirt.errors import listing
from bayesirt.report.export import cell_text
from bayesirt.report.findings import (
    calibration_findings,
    design_warnings,
    health_findings,
    means_of,
    model_error_findings,
    part_name,
    trend_findings,
    unscalable_warnings,
)
from bayesirt.runs.results import RunResults
from bayesirt.runs.scaling_results import Results
from bayesirt.runs.trend_results import TrendResults

MOST_LINES = 25


def say(*lines: str) -> None:
    Console(markup=False, highlight=False, emoji=False, soft_wrap=True).print(*lines, sep="\n")


def show_table(frame: pd.DataFrame, title: str, digits: int = 1) -> None:
    table = Table(
        title=Text(title, "bold"), box=box.SIMPLE_HEAD, title_justify="left", pad_edge=False, collapse_padding=True
    )
    for name, column in frame.items():
        table.add_column(
            Text(str(name)), justify="right" if pd.api.types.is_numeric_dtype(column) else "left", overflow="fold"
        )
    for row in frame.itertuples(index=False):
        table.add_row(*(Text(cell_text(cell, digits)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)


def show_ending(results: RunResults) -> None:
    health = health_findings(results)
    say(*health[:MOST_LINES])
    if len(health) > MOST_LINES:
        say(f"... and {len(health) - MOST_LINES} more lines; see diagnostics.csv.")
    for part, scale in results.manifest["scales"].items():
        say(f"Scale{f' of {part}' if part else ''}: {scale}.")
    for sentence in (*calibration_findings(results), *unscalable_warnings(results), *design_warnings(results)):
        say(sentence)
    if results.folder:
        say(
            f"Results{' (simulated data)' if results.simulated else ''} are in {results.folder}; open report.html there."
        )


def _say_notes(table: pd.DataFrame) -> None:
    """Why a table has empty cells. Results of 0.2.0 have no notes."""
    for note, rows in table[table["note"] != ""].groupby("note") if "note" in table else ():
        say(f"{listing(rows['country'].unique())}: {note}.")


def show_results(results: Results) -> None:
    label = " (simulated data)" if results.simulated else ""
    say(*results.manifest["data"], "")
    tables = [results.table(name) for name in ("summary", "variance_components", "ranks", "groups")]
    keys = ["method", "domain", "cycle"]
    for key, _ in tables[0].groupby(keys, sort=False):
        summary, components, ranks, groups = (means_of(table, key) for table in tables)
        title = f"by {key[0]} {part_name(*key[1:])}".strip() + label
        if summary["composite_se"].max() > 1e-3:
            league = summary.assign(
                ranks=["" if pd.isna(row.lower) else f"{row.lower:.0f}-{row.upper:.0f}" for row in ranks.itertuples()]
            )
            columns = {
                "country": "country",
                "reference": "reference",
                "composite": "composite",
                "composite_se": "sampling\nerror",
            }
            columns |= {
                "model_error": "model\nerror",
                "total_se": "total\nerror",
                "min": "min",
                "max": "max",
                "ranks": f"rank of\n{len(league)}",
            }
            if len(league) == 1:
                del columns["ranks"]
            league = league.sort_values("composite", ascending=False)[list(columns)]
            show_table(league.dropna(axis="columns", how="all").rename(columns=columns), f"Country means {title}")
        gaps = groups[groups["versus"] != ""]
        if len(gaps):
            shown = gaps[["country", "variable", "group", "versus", "composite", "total_se", "lower", "upper"]]
            show_table(shown.head(2 * MOST_LINES), f"Gaps {title}")
            _say_notes(gaps)
        say(*model_error_findings(summary, components), "")
    show_ending(results)


def _with_error(estimate: float, error: float) -> str:
    return cell_text(estimate, 1) if pd.isna(estimate + error) else f"{estimate:.1f} ({error:.1f})"


def show_trends(results: TrendResults) -> None:
    say(*results.manifest["data"], "")
    for key, table in results.trends().groupby(["method", "domain"], sort=False):
        cells = table.assign(cell=list(map(_with_error, table["estimate"], table["total_se"])))
        wide = cells.pivot(index=["country", "from", "to"], columns="trend", values="cell")[table["trend"].unique()]
        title = f"Trends in points (total error) by {' '.join(key).strip()}{' (simulated data)' if results.simulated else ''}"
        show_table(wide.reset_index(), title)
        _say_notes(table)
    say(*trend_findings(results), "")
    show_ending(results)
