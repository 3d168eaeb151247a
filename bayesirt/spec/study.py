"""Study files: data, a multiverse and its settings in one TOML file."""

import re
import tomllib
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import NonNegativeFloat

from bayesirt.data.assessment import Assessment
from bayesirt.data.columns import find
from bayesirt.data.settings import Settings
from bayesirt.data.text import read_text
from bayesirt.errors import InputError, unknown
from bayesirt.spec.factors import FACTORS, Multiverse, level_of
from bayesirt.spec.options import Options, Scale
from bayesirt.spec.trend import TrendSettings

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the named multiverses inside the package; a checkout holds them beside it.
NAMED = _PACKAGE / "named" if (_PACKAGE / "named").is_dir() else _PACKAGE.parent / "models"
TABLES = ("data", "multiverse", "trend", "scale", "priors", "report")
PATH_KEYS = ("path", "item_table", "booklet_table", "renamed_items", "fixed_items")
_BACKSLASH = (
    "Between double quotes a backslash starts an escape: write the path with forward slashes, or in single quotes."
)
_OPTION_KEYS = [key for key in Options.model_fields if key not in ("scale", "priors")]


class Report(Settings):
    """How results are shown. `simulated` makes every output say that the data are."""

    focus: str | None = None
    simulated: bool = False


class _Weights(Settings):
    weights: dict[str, dict[str, NonNegativeFloat]]


@dataclass(frozen=True, eq=False)
class Study:
    """Data, the multiverse to fit to them, and shared settings.

    `weights` gives levels of factors a weight other than 1, as in `{"model": {"1PL": 0.5}}`.
    A specification weighs the product of its levels' weights.
    """

    data: Assessment
    multiverse: Multiverse = field(default_factory=Multiverse)
    options: Options = field(default_factory=Options)
    weights: dict[str, dict[str, float]] = field(default_factory=dict)
    report: Report = field(default_factory=Report)
    trend: TrendSettings = field(default_factory=TrendSettings)

    def __post_init__(self) -> None:
        for part in self.data.parts.values():
            self.multiverse.check(part)
        for name in (*self.options.covariates, *self.trend.covariates):
            self.data.column(name)
        if isinstance(self.options.scale.match, tuple) and self.options.scale.match and len(self.data.domains) > 1:
            raise InputError('With several domains, give [scale] match for each, as in match = {reading = "PV*READ"}.')
        if self.report.focus:
            find(self.report.focus, self.data.countries, "focus country")
        weights = {
            factor: {level_of(factor, level): weight for level, weight in given.items()}
            for factor, given in _Weights(weights=self.weights).weights.items()
        }
        for factor, given in weights.items():
            for level in given:
                find(level, getattr(self.multiverse, factor), f"level of '{factor}' in this multiverse")
        object.__setattr__(self, "weights", weights)
        for factor, given in weights.items():
            if not any(given.get(level, 1) for level in getattr(self.multiverse, factor) or [""]):
                raise InputError(f"'weights' gives every level of '{factor}' the weight 0.")

    def as_tables(self) -> dict[str, Any]:
        """The study as TOML tables, with every default filled in."""
        data = _paths_as_text(self.data.settings.model_dump(exclude_none=True))
        options = self.options.model_dump(exclude_none=True)
        scale, priors = options.pop("scale"), options.pop("priors")
        return {
            "data": data,
            "multiverse": self.multiverse.levels | options | {"weights": self.weights},
            "trend": self.trend.model_dump(exclude_none=True),
            "scale": scale,
            "priors": priors,
            "report": self.report.model_dump(exclude_none=True),
        }


def _paths_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _paths_as_text(own) for key, own in value.items()}
    return (
        str(value.resolve())
        if isinstance(value, Path)
        else "(a DataFrame)"
        if isinstance(value, pd.DataFrame)
        else value
    )


def load_study(path: str | Path) -> Study:
    """Read a study file and the data it names. Paths in it are relative to it."""
    path = Path(path)
    tables = _read_tables(path / "study.toml" if path.is_dir() else path)
    folder = path if path.is_dir() else path.parent
    choices = _with_named("multiverse", tables)
    for key in choices:
        if key not in (known := [*FACTORS, *_OPTION_KEYS, "weights", "use"]):
            raise unknown("key in [multiverse]", key, known)
    data, trend = tables.get("data", {}), _with_named("trend", tables)
    cycles = data.get("cycles", {})
    if not isinstance(cycles, dict) or not all(isinstance(own, dict) for own in cycles.values()):
        raise InputError("Write each cycle as a table with its own 'path', as in [data.cycles.2009].")
    if isinstance(data.get("path"), str) == bool(cycles):
        raise InputError(
            f"{path.name} needs a [data] table whose 'path' names the file of responses, or else [data.cycles]."
        )
    for table, key in product((data, choices, *cycles.values()), PATH_KEYS):
        if isinstance(table.get(key), str):
            if re.search(r"[\x00-\x1f]", table[key]):
                raise InputError(f"In {path.name}, '{key}' reads as {table[key]!r}. {_BACKSLASH}")
            table[key] = folder / Path(table[key].replace("\\", "/")).expanduser()
    multiverse = Multiverse(**{key: choices[key] for key in FACTORS if key in choices})
    options = Options(
        **{key: choices[key] for key in _OPTION_KEYS if key in choices},
        scale=Scale(**tables.get("scale", {})),
        priors=tables.get("priors", {}),
    )
    report = Report(**tables.get("report", {}))
    settings = TrendSettings(**trend)
    assessment = Assessment.from_cycles(**data) if cycles else Assessment.from_file(**data)
    return Study(assessment, multiverse, options, choices.get("weights", {}), report, settings)


def _with_named(name: str, tables: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A table's keys, over those of the named multiverse that it says to `use`."""
    table = dict(tables.get(name, {}))
    if "use" not in table:
        return table
    named = {file.stem: own[name] for file in sorted(NAMED.glob("*.toml")) if name in (own := _read_tables(file))}
    return named[find(str(table.pop("use")), named, f"name to use in [{name}]")] | table


def _read_tables(path: Path) -> dict[str, dict[str, Any]]:
    try:
        tables = tomllib.loads(text := read_text(path))
    except OSError as error:
        raise InputError(f"Cannot read the study file {path}: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        hint = f" {_BACKSLASH}" if re.search(r'=\s*"[^"\n]*\\', text) else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None
    for name, table in tables.items():
        if name not in TABLES:
            raise unknown("table", name, TABLES)
        if not isinstance(table, dict):
            raise InputError(f"In {path.name}, '{name}' must be a table, written [{name}].")
    return tables
