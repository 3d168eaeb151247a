"""`Assessment`: checked responses with their students, items and survey design."""

import hashlib
import html
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesirt.data import columns
from bayesirt.data.cycle_order import order_of_cycles
from bayesirt.data.design import Design, survey_design
from bayesirt.data.informative import informative_part
from bayesirt.data.links import items_seen
from bayesirt.data.loading import load_cycles, load_file, load_table
from bayesirt.data.reading import fixed_order
from bayesirt.data.reliability import ScoreStatistics, score_statistics
from bayesirt.data.scoring import NOT_GIVEN, NOT_REACHED, OMITTED, TOP_SCORE
from bayesirt.data.settings import DataSettings, as_list
from bayesirt.data.students import read_domain_weights, read_weights
from bayesirt.data.tables import read_table
from bayesirt.errors import InputError, listing
from bayesirt.limits import check_limit
from bayesirt.signatures import with_keywords

_KEYS = DataSettings.defaults("path", "cycles")


class Part(NamedTuple):
    """One domain in one cycle. A name is empty where the data have only one."""

    domain: str = ""
    cycle: str = ""


class Source(NamedTuple):
    """How some data came about, so that a factor's level can read them with other keys.

    `keys` are those of [data] as they were given, and `selections` the arguments of each `select` since.
    """

    frame: pd.DataFrame | None
    keys: Mapping[str, Any]
    selections: tuple[Mapping[str, Any], ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """Item responses that have passed every check. Make one with `from_frame` or `from_file`.

    Attributes
    ----------
    dataset
        `responses` by student and item (a score, or -1 not given, -2 omitted, -3 not reached), `weight`, and labels.
        Students are in a fixed order that does not depend on the file's; `row` is their row there.
    background
        The table's other columns, in the same order: what covariates and groups are taken from.
    settings
        The keys of [data], with those of an adopted design.
    notes
        What was adopted or left out, and why.
    adopted
        The survey design that was taken from the columns' names, in words: by cycle, or under '' for one file.
    value_labels
        Of SPSS and Stata files, by cycle as above: each background column's codes with their labels.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2018(students=900, countries=3).assessment()
    >>> list(data.countries)
    ['ALB', 'AUS', 'AUT']
    """

    dataset: xr.Dataset
    background: pd.DataFrame
    settings: DataSettings
    notes: tuple[str, ...] = ()
    adopted: Mapping[str, str] = field(default_factory=dict)
    value_labels: Mapping[str, Mapping[str, Mapping[Any, str]]] = field(default_factory=dict)
    source: Source | None = None

    def __post_init__(self) -> None:
        for kind, dim in (("students", "student"), ("items", "item")):
            check_limit(kind, self.dataset.sizes[dim], "The data set")

    @classmethod
    @with_keywords(_KEYS)
    def from_frame(cls, frame: pd.DataFrame, **keys: Any) -> Self:
        """Read a DataFrame with one row a student. The keywords are the keys of a study's [data] table.

        Parameters
        ----------
        frame
            The answers, scored 0, 1, 2, ..., beside any other columns.
        items, item_table
            The item columns, as a glob or a list; or a table with `item` and optionally `unit`, `domain` and `curve`.
        item_column, score_column
            For a long table, with one row an answer. They need `student`.
        not_given, omitted, not_reached
            The codes of missing answers. An empty cell is an item that was not given.
        partial_credit
            `keep`, or `top-only` to score only full credit as right.
        booklet, booklet_table, special_booklets, adaptive
            The test's design: the booklet column, and a table with `booklet`, `item` and `position`.
        exclude, countries, where
            Items, countries and cells to leave out; countries to keep; and conditions on columns, as in `{"grade": 10}`.
        country, cycle, student, cycle_order
            Columns of labels, and the cycles in the order of time.
        groups, categorical
            Columns whose groups get figures, and covariates whose numbers are labels.
        weight, domain_weights
            The student weight, and columns that replace it in a domain.
        replicate_weights, replicate_method, jk_zone, jk_rep, school, stratum
            The survey design. Without them, one that the columns' names make evident is used.
        renamed_items
            A table with a column of item names for each cycle.
        sheets
            For `from_file`: the sheets of a workbook, or files of a zip, to stack.

        Returns
        -------
        Assessment

        Raises
        ------
        InputError
            If a keyword is unknown, or the data cannot be used. The message names the cause.

        Examples
        --------
        The data are simulated.

        >>> import bayesirt as bi
        >>> twin = bi.simulate_pisa2018(students=900, countries=3)
        >>> data = bi.Assessment.from_frame(
        ...     twin.responses, country="country", item_table=twin.items, omitted=[9], not_reached=[6], where={"female": 1}
        ... )
        >>> data.column("female").unique().tolist()
        [1]
        """
        data = load_table(cls, read_table(frame, ()), DataSettings(**keys))
        return replace(data, source=Source(frame.copy(deep=False), keys))

    @classmethod
    @with_keywords(_KEYS)
    def from_file(cls, path: str | Path, **keys: Any) -> Self:
        """Read a file with one row a student.

        Parameters
        ----------
        path
            A CSV, TSV, Excel, Parquet, SPSS or Stata file. The keywords are those of `from_frame`.

        Returns
        -------
        Assessment

        Examples
        --------
        >>> import bayesirt as bi
        >>> data = bi.Assessment.from_file("responses.csv", country="cnt", items="R*")  # doctest: +SKIP
        """
        data = load_file(cls, DataSettings(path=Path(path), **keys))
        return replace(data, source=Source(None, keys | {"path": path}))

    @classmethod
    @with_keywords(_KEYS)
    def from_cycles(cls, cycles: Mapping[Any, Mapping[str, Any]], **keys: Any) -> Self:
        """Read one file a cycle.

        Parameters
        ----------
        cycles
            For each cycle's name, its `path` and any keys that differ from the keywords, which are those of `from_frame`.

        Returns
        -------
        Assessment

        Examples
        --------
        >>> import bayesirt as bi
        >>> files = {2009: {"path": "2009.csv"}, 2012: {"path": "2012.sav", "country": "CNT"}}
        >>> data = bi.Assessment.from_cycles(files, country="cnt", items="R*")  # doctest: +SKIP
        """
        tables = {str(name): dict(table) for name, table in cycles.items()}
        return replace(load_cycles(cls, tables, keys), source=Source(None, keys | {"cycles": tables}))

    def fresh(self) -> Self:
        """The same data with nothing cached: `background` and `dataset` may have been edited in place since."""
        return replace(self).with_weights_of_domain()

    def tidied(self) -> Self:
        """Without what tells nothing, and with the students in their fixed order."""
        data = self._without_the_uninformative()
        order = fixed_order(data.dataset)
        return replace(data, dataset=data.dataset.isel(student=order), background=data.background.iloc[order])

    def _without_the_uninformative(self, *, report: bool = True) -> Self:
        dataset, is_kept, notes = informative_part(self.dataset, report=report)
        return replace(self, dataset=dataset, background=self.background[is_kept], notes=(*self.notes, *notes))

    @cached_property
    def countries(self) -> np.ndarray:
        return np.array(sorted(set(self.dataset["country"].values)), dtype=object)

    @cached_property
    def country_index(self) -> np.ndarray:
        """Each student's place in `countries`."""
        return _places(self.dataset["country"].values, self.countries)

    @cached_property
    def cycle_index(self) -> np.ndarray:
        """Each student's place in `cycles`."""
        return _places(self.dataset["cycle"].values, self.cycles)

    @cached_property
    def school_index(self) -> np.ndarray | None:
        """A number for each student's school, or None if no schools are named. Labels may repeat across countries."""
        keys = pd.DataFrame({key: self.dataset[key].values for key in ("cycle", "country", "stratum", "school")})
        return keys.groupby(list(keys), sort=False).ngroup().to_numpy() if keys["school"].ne("").all() else None

    @property
    def items(self) -> np.ndarray:
        return self.dataset["item"].to_numpy().astype(object)

    @property
    def domains(self) -> list[str]:
        return list(dict.fromkeys(self.dataset["domain"].values))

    @cached_property
    def cycles(self) -> list[str]:
        """In the order of time, where that is known."""
        names = sorted(set(self.dataset["cycle"].values), key=columns.natural_order)
        return (order_of_cycles(names, self.settings) if names[0] else None) or names

    @property
    def is_adaptive(self) -> bool:
        """Whether the test was adaptive in any of these domains and cycles."""
        domains = {name.casefold() for name in self.domains}
        for cycle in self.cycles:
            adaptive = self.settings.of_cycle(cycle).adaptive
            if adaptive is True or domains & {name.casefold() for name in as_list(adaptive or ())}:
                return True
        return False

    @cached_property
    def design(self) -> Design:
        return survey_design(self.dataset)

    @cached_property
    def score_statistics(self) -> dict[tuple[str, str], ScoreStatistics]:
        """Reliability and extreme scores by country and cycle. They take all items as one test, so select a domain."""
        responses, top_score = self.dataset["responses"].values, self.dataset["top_score"].values
        sample = self.country_index * len(self.cycles) + self.cycle_index
        statistics = {}
        for index in np.unique(sample):
            country, cycle = divmod(index, len(self.cycles))
            students = np.flatnonzero(sample == index)
            statistics[self.countries[country], self.cycles[cycle]] = score_statistics(responses, students, top_score)
        return statistics

    @property
    def cycles_without_design(self) -> list[str]:
        """Those with no schools, replicate weights or zones, whose students are taken as independent."""
        independent = (self.dataset["school"].values == "") & (self.dataset["replicate_method"].values == "")
        return [self.cycles[index] for index in np.unique(self.cycle_index[independent])]

    @property
    def cycles_with_weights(self) -> list[str]:
        """Those in which some student has a weight other than 1, in any domain."""
        weighted = {part.cycles[0] for part in self.parts.values() if (part.dataset["weight"].values != 1).any()}
        return [cycle for cycle in self.cycles if cycle in weighted]

    @property
    def parts(self) -> dict[Part, Self]:
        """Each domain in each cycle, as a separate assessment."""
        return self._split or {Part(): self}

    @cached_property
    def _split(self) -> dict[Part, Self]:
        domains, cycles = self.domains, self.cycles
        if len(domains) == len(cycles) == 1:
            return {}
        given = self.dataset["responses"] != NOT_GIVEN
        return {
            Part(domain if len(domains) > 1 else "", cycle if len(cycles) > 1 else ""): self.select(domain, cycle)
            for domain in domains
            for cycle in cycles
            if given.values[np.ix_(given["cycle"].values == cycle, given["domain"].values == domain)].any()
        }

    def select(
        self,
        domain: str | None = None,
        cycle: str | int | None = None,
        countries: Iterable[str] = (),
        *,
        students: ArrayLike | None = None,
        items: Iterable[str] | None = None,
    ) -> Self:
        """Take a part of the data.

        Parameters
        ----------
        domain, cycle, countries
            The one domain, the one cycle and the countries to keep.
        students
            True or False for each row of `background`.
        items
            The names of the items to keep.

        Returns
        -------
        Assessment
            Without the items that no longer vary, and the students with no answer left.

        Examples
        --------
        The data are simulated.

        >>> import bayesirt as bi
        >>> data = bi.simulate_pisa2018(students=900, countries=3).assessment()
        >>> girls = data.select(countries=["AUS", "AUT"], students=data.column("female") == 1)
        >>> list(girls.countries)
        ['AUS', 'AUT']
        """
        is_student, is_item = np.ones(self.dataset.sizes["student"], bool), np.ones(len(self.items), bool)
        if students is not None:
            chosen = self._by_student(students, "students")
            if not np.isin(chosen, (0, 1)).all():
                raise InputError("'students' must be True or False for each student.")
            is_student &= chosen == 1
        if cycle:
            is_student &= self.dataset["cycle"].values == columns.find(str(cycle), self.cycles, "cycle")
        if countries := [columns.find(name, self.countries, "country") for name in as_list(countries)]:
            is_student &= np.isin(self.countries, countries)[self.country_index]
        if items is not None:
            items = columns.match(list(as_list(items)), self.items, "item")
            is_item &= np.isin(self.items, items)
        if domain:
            is_item &= self.dataset["domain"].values == columns.find(domain, self.domains, "domain")
        source = None
        if self.source and students is None:
            selection = {"domain": domain, "cycle": cycle, "countries": countries, "items": items}
            source = self.source._replace(selections=(*self.source.selections, selection))
        dataset = self.dataset.isel(student=is_student, item=is_item)
        part = replace(self, dataset=dataset, background=self.background[is_student], source=source)
        return part._without_the_uninformative(report=False).with_weights_of_domain()

    @property
    def weight_columns(self) -> list[str]:
        """The background columns that `domain_weights` names in any cycle."""
        by_cycle = (self.settings.of_cycle(cycle).domain_weights.values() for cycle in self.cycles)
        return list(dict.fromkeys(str(self.column(name).name) for names in by_cycle for name in names))

    def domain_weight(self, domain: str, cycle: str) -> pd.Series | None:
        """The column that `domain_weights` names for a domain in a cycle, if any."""
        named = self.settings.of_cycle(cycle).domain_weights
        by_domain = {columns.tidy_text(name).casefold(): column for name, column in named.items()}
        return self.column(by_domain[domain.casefold()]) if domain.casefold() in by_domain else None

    def with_weights_of_domain(self) -> Self:
        """Data of one domain take its `domain_weights`. A country with none in some cycle keeps the general weight."""
        if len(self.domains) > 1 or not self.weight_columns:
            return self
        weight = self.dataset["weight"].values.copy()
        for index, cycle in enumerate(self.cycles):
            if (column := self.domain_weight(self.domains[0], cycle)) is not None:
                in_cycle = self.cycle_index == index
                weight[in_cycle] = read_domain_weights(column[in_cycle], weight[in_cycle], self.country_index[in_cycle])
        weighted = replace(self, dataset=self.dataset.assign(weight=("student", weight)))
        return weighted._without_the_uninformative(report=False)

    @property
    def responses(self) -> pd.DataFrame:
        """A copy of the scores, in the rows of `background`: -1 is not given, -2 omitted and -3 not reached."""
        return pd.DataFrame(self.dataset["responses"].values, self.background.index, self.items, copy=True)

    def with_responses(self, responses: ArrayLike) -> Self:
        """Give the same students other scores on the same items.

        Parameters
        ----------
        responses
            Laid out as `responses` is, and with its codes. NaN is an item that was not given.

        Returns
        -------
        Assessment

        Examples
        --------
        Take the omitted answers of simulated data as not given:

        >>> import bayesirt as bi
        >>> data = bi.simulate_pisa2018(students=900, countries=3).assessment()
        >>> answered = data.with_responses(data.responses.mask(data.responses == -2))
        >>> bool((answered.responses == -2).any(axis=None))
        False
        """
        if isinstance(responses, pd.DataFrame):
            responses = responses[
                [columns.find(item, map(str, responses), "item in 'responses'") for item in self.items]
            ]
        scores = np.nan_to_num(self._by_student(responses, "responses", len(self.items)), nan=NOT_GIVEN)
        if not np.isin(scores, np.arange(NOT_REACHED, TOP_SCORE + 1)).all():
            raise InputError(f"'responses' must be scores from 0 to {TOP_SCORE}, the codes -1, -2 and -3, or NaN.")
        dataset = self.dataset.assign(responses=(("student", "item"), scores.astype(np.int8, order="C")))
        return replace(self, dataset=dataset, source=None)._without_the_uninformative()

    def with_weights(self, weights: ArrayLike) -> Self:
        """Give the students other weights. The replicate weights, and any `domain_weights`, change in proportion.

        Parameters
        ----------
        weights
            One for each row of `background`. A student with the weight 0 is left out.

        Returns
        -------
        Assessment

        Examples
        --------
        Trim the weights of simulated data:

        >>> import bayesirt as bi
        >>> data = bi.simulate_pisa2018(students=900, countries=3).assessment()
        >>> weights = data.dataset["weight"]
        >>> trimmed = data.with_weights(weights.clip(max=4 * weights.median()))
        """
        weight = read_weights(pd.Series(self._by_student(weights, "weights"), self.background.index, name="weights"))
        ratio, background = weight / self.dataset["weight"].values, self.background.copy()
        for name in self.weight_columns:
            background[name] = columns.numbers(background[name]) * ratio
        dataset = self.dataset.assign(weight=("student", weight))
        return replace(self, dataset=dataset, background=background, source=None)._without_the_uninformative()

    def _by_student(self, values: ArrayLike, name: str, *further_shape: int) -> np.ndarray:
        """Numbers in the students' order. That is not the file's, so a table in another order is refused."""
        if isinstance(values, pd.Series | pd.DataFrame) and not values.index.equals(self.background.index):
            raise InputError(f"'{name}' must have the index of the data's `background`, in the same order.")
        try:
            array = np.asarray(values.astype(float) if isinstance(values, pd.Series | pd.DataFrame) else values, float)
        except (ValueError, TypeError):
            raise InputError(f"'{name}' must hold numbers, or True and False, and no text.") from None
        shape = len(self.background), *further_shape
        if array.shape != shape:
            raise InputError(f"'{name}' must have the shape {shape}, not {array.shape}.")
        return array

    def column(self, name: str) -> pd.Series:
        """A background column, by a name in any case. Those of a text file are text, but within a factor's function."""
        return self.background[columns.find(name, self.background)]

    def fingerprint(self, background: tuple[str, ...] = ()) -> str:
        """A hash of everything here that can change a number, with the named background columns."""
        digest = hashlib.sha256(self.design.label.encode())
        variables = {str(name): array.values for name, array in self.dataset.variables.items() if name != "row"}
        background = (*background, *self.weight_columns)
        variables |= {f"background {name}": self.column(name).astype("str").to_numpy(object) for name in background}
        variables |= {
            f"categorical {name}": np.empty(0) for name in background if self.column(name).dtype == "category"
        }
        for name, values in sorted(variables.items()):
            plain = pd.util.hash_array(values.astype(object)) if values.dtype.kind in "OUT" else values
            digest.update(f"{name}{values.shape}".encode() + np.ascontiguousarray(plain).tobytes())
        return digest.hexdigest()

    def by_country(self) -> pd.DataFrame:
        """Students, schools, items given and the shares of missing answers, for each country and cycle."""
        responses = self.dataset["responses"].values
        kinds = {
            "answers": responses != NOT_GIVEN,
            "omitted": responses == OMITTED,
            "not_reached": responses == NOT_REACHED,
        }
        counts = pd.DataFrame({name: mask.sum(axis=1) for name, mask in kinds.items()} | {"school": self.school_index})
        grouped = counts.groupby([pd.Index(self.dataset[key].values, name=key) for key in ("country", "cycle")])
        totals = grouped[list(kinds)].sum()
        table = pd.DataFrame({"students": grouped.size(), "schools": grouped["school"].nunique()})
        table["items"] = (items_seen(grouped.ngroup().to_numpy(), kinds["answers"], len(table)) > 0).sum(axis=1)
        shares = {f"{name} %": 100 * totals[name] / totals["answers"] for name in ("omitted", "not_reached")}
        return table.assign(**shares).reset_index().drop(columns=[] if self.cycles[0] else "cycle")

    def _repr_html_(self) -> str:
        table = self.by_country().to_html(index=False, float_format="{:.1f}".format, max_rows=12)
        return f"<pre>{html.escape(repr(self))}</pre>{table}"

    @property
    def size_in_words(self) -> str:
        """The numbers of students, countries and items."""
        sizes = self.dataset.sizes
        partial = int((self.dataset["top_score"] > 1).sum())
        return (
            f"{sizes['student']:,} students, {len(self.countries)} countries, {sizes['item']} items "
            f"({partial} with partial credit)"
        )

    def description(self) -> list[str]:
        """What the data hold, and what was adopted or left out, line by line."""
        lines = [f"Assessment: {self.size_in_words}", f"Sampling error from {self.design.label}"]
        lines += [
            f"{kind}: {listing(names)}"
            for kind, names in (("Domains", self.domains), ("Cycles", self.cycles))
            if names[0]
        ]
        return [*lines, *self.notes]

    def __repr__(self) -> str:
        return "\n".join(self.description())


def _places(labels: np.ndarray, known: Iterable[str]) -> np.ndarray:
    index, distinct = pd.factorize(labels)
    return pd.Index(known).get_indexer(distinct)[index]
