"""What every estimator starts from: a version of the data, tabulated, under one specification."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from bayesirt.data.links import unlinked
from bayesirt.errors import FitError, listing
from bayesirt.likelihood.grid import STARTING_NODES
from bayesirt.likelihood.group import GroupLikelihood
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE, ItemLayout
from bayesirt.likelihood.patterns import Patterns, tabulate
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.anchors import fixed_table
from bayesirt.model.extreme import without_extreme_categories
from bayesirt.model.figures import Figures
from bayesirt.model.regression import Regression, Variable
from bayesirt.model.scale import PointScale
from bayesirt.model.version import Version
from bayesirt.spec.factors import Spec
from bayesirt.spec.options import Options


@dataclass(frozen=True, eq=False)
class Sample:
    """A version of the data with its regressors: what specifications that differ in `model` or `dif` share."""

    version: Version
    variables: list[Variable]
    options: Options

    @cached_property
    def regressions(self) -> list[Regression]:
        return [self._regression(rows) for rows in self.version.rows]

    def _regression(self, rows: np.ndarray) -> Regression:
        version, variables, notes = self.version, list(self.variables), []
        cycle = version.cycle[rows]
        for place, index in product(range(len(variables)), np.unique(cycle)):
            variables[place], joined = without_extreme_categories(variables[place], version, rows[cycle == index])
            notes += joined
        in_range = version.extreme[rows] == 0 if variables else np.s_[:]
        regression = Regression.of(variables, version.students[rows], version.weight[rows], in_range)
        return replace(regression, notes=(*notes, *regression.notes))

    @cached_property
    def figures(self) -> Figures:
        return Figures(self.version, self.variables, self.regressions, PointScale.of(self.version.data, self.options))

    @cached_property
    def patterns(self) -> list[Patterns]:
        """Each country's."""
        version, tree, weight = self.version, self.version.tree, self.version.weight
        return in_threads(
            lambda own: tabulate(version.scores[own[0]], version.top_score, weight[own[0]], own[1].prior, tree),
            zip(version.rows, self.regressions, strict=True),
        )

    @cached_property
    def calibration_weight(self) -> np.ndarray:
        """Every country weighs the same. It is 0 for students outside the calibration sample."""
        version, weight = self.version, self.version.weight
        if size := self.options.calibration_sample:
            # Drawn from the whole data, so that every version calibrates on the same students.
            country = version.data.country_index
            drawn = np.zeros(len(country), bool)
            for place in range(len(version.rows)):
                drawn[np.random.default_rng(0).permutation(np.flatnonzero(country == place))[:size]] = True
            weight = weight * drawn[version.students]
        weight = weight / np.maximum(np.bincount(version.country, weight), 1e-300)[version.country]
        return weight * (np.count_nonzero(weight) / weight.sum())

    @cached_property
    def _calibration_patterns(self) -> dict[str, Patterns]:
        return {}

    def calibration_likelihood(self, layout: ItemLayout, calibration: str) -> tuple[GroupLikelihood, np.ndarray]:
        """The likelihood of all countries' answers, and each country's regressors for its mean and its log SD.

        Under `pooled` there is only an intercept. Under `concurrent`, countries' effects sum to zero.
        """
        version, weight, countries = self.version, self.calibration_weight, len(self.version.rows)
        used = np.s_[:] if weight.all() else weight > 0
        terms, population = np.ones((countries, 1)), np.zeros_like(version.country[used])
        if calibration == "concurrent":
            effects = np.vstack([np.eye(countries - 1), -np.ones(countries - 1)])
            terms, population = np.hstack([terms, effects]), version.country[used]
        if calibration not in self._calibration_patterns:
            scores = version.scores[used]
            if not weight.all() and (lost := (scores < 0).all(axis=0)).any():
                raise FitError(f"Nobody in the calibration sample was given {listing(version.item_names[lost])}.")
            patterns = tabulate(scores, version.top_score, weight[used], population, version.tree)
            self._calibration_patterns[calibration] = patterns
        patterns = self._calibration_patterns[calibration]
        by_run = np.tile(terms[population[patterns.student_of_run]], 2)
        return GroupLikelihood(patterns, layout, by_run, terms.shape[1], STARTING_NODES), terms


@dataclass(frozen=True, eq=False)
class Problem:
    """`flagged` marks, by country and item of the version, the cells that have parameters of their own.

    `tables`, if given, fixes every country's item table, and leaves only the regressions to estimate.
    """

    sample: Sample
    spec: Spec
    flagged: np.ndarray
    tables: np.ndarray | None = None

    @property
    def version(self) -> Version:
        return self.sample.version

    @property
    def figures(self) -> Figures:
        return self.sample.figures

    @property
    def options(self) -> Options:
        return self.sample.options

    @property
    def countries(self) -> np.ndarray:
        return self.version.data.countries

    @property
    def is_anchored(self) -> bool:
        """Whether fixed items, and not the populations, set the latent scale."""
        return bool(self.options.fixed_items) or self.tables is not None

    @cached_property
    def layout(self) -> ItemLayout:
        return ItemLayout(self.spec.curve, self.version.top_score)

    @cached_property
    def likelihoods(self) -> list[GroupLikelihood]:
        """Each country's, on the starting grid."""
        return [
            GroupLikelihood(
                patterns,
                self.layout,
                regression.terms[patterns.student_of_run],
                regression.for_mean.shape[1],
                STARTING_NODES,
            )
            for patterns, regression in zip(self.sample.patterns, self.sample.regressions, strict=True)
        ]

    @cached_property
    def may_differ(self) -> np.ndarray:
        """The entries of the item table that DIF can move. Under a common slope, no slope does."""
        entries = self.layout.used.copy()
        entries[:, SLOPE] = not self.spec.curve.common_slope
        return entries

    @cached_property
    def fixed(self) -> np.ndarray:
        """The item table's published values, NaN where there are none."""
        return fixed_table(self.options.fixed_items, self.layout, self.version.item_names)

    @property
    def is_fixed(self) -> np.ndarray:
        """Which items have published values."""
        return ~np.isnan(self.fixed[:, DIFFICULTY])

    @cached_property
    def starting_items(self) -> np.ndarray:
        return np.where(np.isnan(self.fixed), starting_items(self.layout, self.version.mean_score), self.fixed)

    def check_links(self) -> None:
        """Refuse a country that no common item, or no fixed one, ties to the rest."""
        shared = self.version.answers * ~self.flagged
        lost = unlinked(shared)
        if self.options.fixed_items:
            lost = unlinked(np.vstack([shared, self.is_fixed * (shared.sum() + 1)]))
        if len(lost):
            raise FitError(
                f"No item links {listing(self.countries[lost])} to the rest: all that could are flagged or left out."
            )


def starting_items(layout: ItemLayout, mean_score: np.ndarray) -> np.ndarray:
    """An item table that gives about the observed mean scores at a slope of 1."""
    table = np.zeros(layout.used.shape)
    table[:, SLOPE] = 1
    table[:, DIFFICULTY] = 1.2 * np.log(1 / np.clip(mean_score, 0.005, 0.995) - 1) / layout.top_score**0.5
    table[:, 2 : len(layout.named)] = [shape.centre for shape in layout.curve.shapes]
    return table * layout.used
