"""Study files: data, a multiverse and its settings in one TOML file."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from bayesirt.data.assessment import Assessment
from bayesirt.data.columns import find
from bayesirt.data.settings import Settings
from bayesirt.data.text import read_text
from bayesirt.errors import InputError, unknown
from bayesirt.spec.factors import FACTORS, check_levels_differ
from bayesirt.spec.multiverse import Multiverse, Weights
from bayesirt.spec.options import Options, Scale
from bayesirt.spec.specification import check_levels
from bayesirt.spec.trend import TrendSettings

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the named multiverses inside the package; a checkout holds them beside it.
NAMED = _PACKAGE / "named" if (_PACKAGE / "named").is_dir() else _PACKAGE.parent / "models"
TABLES = ("data", "multiverse", "trend", "scale", "priors", "report")
PATH_KEYS = ("path", "item_table", "booklet_table", "renamed_items", "fixed_items")
_BACKSLASH = (
    "Between double quotes a backslash starts an escape: write the path with forward slashes, or in single quotes."
)
_MULTIVERSE_KEYS = [*FACTORS, "factors", "skip", "sample"]
_OPTION_KEYS = [key for key in Options.model_fields if key not in ("scale", "priors")]


class Report(Settings):
    """How results are shown. `simulated` makes every output say that the data are."""

    focus: str | None = None
    simulated: bool = False


@dataclass(frozen=True, eq=False)
class Study:
    """Data, the multiverse to fit to them, and shared settings.

    Parameters
    ----------
    data
        The answers, of any number of domains and cycles.
    multiverse
        The specifications of `run`; by default the reference alone.
    options
        What all specifications share, such as covariates, priors and the scale.
    weights
        Weights of levels other than 1, as in `{"model": {"1PL": 0.5}}`. A specification weighs the product of its levels'.
    report
        The country that the report opens on, and whether the data are simulated.
    trend
        The settings of `run_trends`.

    Raises
    ------
    InputError
        If the data cannot support a level, or lack a column that is named.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2018(students=900, countries=3).assessment()
    >>> study = bi.Study(data, bi.Multiverse(model=["2PL", "1PL"]), weights={"model": {"1pl": 0.5}})
    >>> study.weights
    {'model': {'1PL': 0.5}}
    """

    data: Assessment
    multiverse: Multiverse = field(default_factory=Multiverse)
    options: Options = field(default_factory=Options)
    weights: Weights = field(default_factory=dict)
    report: Report = field(default_factory=Report)
    trend: TrendSettings = field(default_factory=TrendSettings)

    def __post_init__(self) -> None:
        # Levels that change the data are checked when a run has applied them.
        on_these_data = [spec for spec in self.multiverse if not spec.variant]
        for part in self.data.fresh().parts.values():
            check_levels(on_these_data, part)
        varied = [factor for factor, levels in self.multiverse.levels.items() if len(levels) > 1]
        check_levels_differ(varied, self.data)
        for name in (*self.options.covariates, *self.trend.covariates):
            self.data.column(name)
        self.options.scale.check_domains(self.data)
        if self.report.focus:
            find(self.report.focus, self.data.countries, "focus country")
        object.__setattr__(self, "weights", self.multiverse.checked_weights(self.weights))
        self.trend.multiverse().checked_weights(self.trend.weights)

    def as_tables(self) -> dict[str, Any]:
        """The study as TOML tables, with every default filled in."""
        options = self.options.model_dump(exclude_none=True)
        scale, priors = options.pop("scale"), options.pop("priors")
        tables = {
            "data": self.data.settings.model_dump(exclude_none=True),
            "multiverse": self.multiverse.as_table() | options | {"weights": self.weights},
            "trend": self.trend.as_table(),
            "scale": scale,
            "priors": priors,
            "report": self.report.model_dump(exclude_none=True),
        }
        return _for_toml(tables)


def _for_toml(value: Any) -> Any:
    match value:
        case BaseModel():
            return _for_toml(value.model_dump())
        case Mapping():
            return {str(key): _for_toml(entry) for key, entry in value.items() if entry is not None}
        case Path():
            return str(value.resolve())
        case pd.DataFrame():
            return "(a DataFrame)"
        case np.generic():
            return value.item()
        case str() | int() | float():
            return value
        case Iterable():
            return [_for_toml(entry) for entry in value]
    return str(value)


def load_study(path: str | Path) -> Study:
    """Read a study file and the data that it names. Nothing in it is run as code.

    Parameters
    ----------
    path
        A TOML file, or a folder with a `study.toml`. Paths in it are relative to it.

    Returns
    -------
    Study

    Raises
    ------
    InputError
        If a table, key, level or column is unknown, or the data cannot be used.

    Examples
    --------
    The data are simulated.

    >>> import tempfile
    >>> import bayesirt as bi
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     study = bi.load_study(bi.simulate_pisa2018(students=900, countries=3).write(folder))
    >>> len(study.multiverse)
    162
    """
    path = Path(path)
    path = path / "study.toml" if path.is_dir() else path
    tables = _read_tables(path)
    data, choices, trend = tables.get("data", {}), _with_named("multiverse", tables), _with_named("trend", tables)
    known = [*_MULTIVERSE_KEYS, *_OPTION_KEYS, "weights", "use"]
    for key in choices:
        if key not in known:
            raise unknown("key in [multiverse]", key, known)
    cycles = data.get("cycles", {})
    if not isinstance(cycles, dict) or not all(isinstance(table, dict) for table in cycles.values()):
        raise InputError("Write each cycle as a table with its own 'path', as in [data.cycles.2009].")
    if isinstance(data.get("path"), str) == bool(cycles):
        raise InputError(
            f"{path.name} needs a [data] table whose 'path' names the file of responses, or else [data.cycles]."
        )
    for table in (data, choices, *_level_tables(choices), *_level_tables(trend)):
        _resolve_paths(table, path)
    multiverse = Multiverse(**{key: choices[key] for key in _MULTIVERSE_KEYS if key in choices})
    options = Options(
        **{key: choices[key] for key in _OPTION_KEYS if key in choices},
        scale=Scale(**tables.get("scale", {})),
        priors=tables.get("priors", {}),
    )
    report = Report(**tables.get("report", {}))
    settings = TrendSettings(**trend)
    assessment = Assessment.from_cycles(**data) if cycles else Assessment.from_file(**data)
    return Study(assessment, multiverse, options, choices.get("weights", {}), report, settings)


def _subtables(table: Any) -> list[dict[str, Any]]:
    """Whatever else it holds is refused where it is read."""
    return [entry for entry in table.values() if isinstance(entry, dict)] if isinstance(table, dict) else []


def _level_tables(table: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for levels in _subtables(table.get("factors")):
        yield from _subtables(levels)


def _resolve_paths(table: dict[str, Any], study_file: Path) -> None:
    for key in PATH_KEYS:
        if isinstance(table.get(key), str):
            if re.search(r"[\x00-\x1f]", table[key]):
                raise InputError(f"In {study_file.name}, '{key}' reads as {table[key]!r}. {_BACKSLASH}")
            table[key] = study_file.parent / Path(table[key].replace("\\", "/")).expanduser()
    for cycle in _subtables(table.get("cycles")):
        _resolve_paths(cycle, study_file)


def _with_named(name: str, tables: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A table's keys, over those of the named multiverse that it says to `use`."""
    table = dict(tables.get(name, {}))
    if "use" not in table:
        return table
    files = {file.stem: _read_tables(file) for file in sorted(NAMED.glob("*.toml"))}
    usable = {stem: file_tables[name] for stem, file_tables in files.items() if name in file_tables}
    named = usable[find(str(table.pop("use")), usable, f"name to use in [{name}]")]
    if isinstance(table.get("factors"), dict):
        table["factors"] = named.get("factors", {}) | table["factors"]
    return named | table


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
