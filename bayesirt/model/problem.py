"""What every estimator starts from: a sample under one specification."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesirt.data.links import unlinked
from bayesirt.errors import FitError, listing
from bayesirt.likelihood.grid import STARTING_NODES
from bayesirt.likelihood.group import GroupLikelihood
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE, ItemLayout
from bayesirt.model.anchors import fixed_table
from bayesirt.model.responses import ScoredResponses
from bayesirt.model.sample import Sample
from bayesirt.spec.curves import item_curves
from bayesirt.spec.factors import Choices
from bayesirt.spec.options import Options


@dataclass(frozen=True, eq=False)
class Problem:
    """`flagged` marks, by country and item, the cells that have separate parameters.

    `tables`, if given, fixes every country's item table, and leaves only the regressions to estimate.
    """

    sample: Sample
    choices: Choices
    options: Options
    flagged: np.ndarray
    tables: np.ndarray | None = None

    @property
    def responses(self) -> ScoredResponses:
        return self.sample.responses

    @property
    def countries(self) -> np.ndarray:
        return self.sample.countries

    @property
    def is_anchored(self) -> bool:
        """Whether fixed items, and not the populations, set the latent scale."""
        return bool(self.options.fixed_items) or self.tables is not None

    @cached_property
    def layout(self) -> ItemLayout:
        return item_layout(self.responses, self.choices.model)

    @cached_property
    def likelihoods(self) -> list[GroupLikelihood]:
        """Each country's, on the starting grid."""
        likelihoods = []
        for patterns, regression in zip(self.sample.patterns, self.sample.regressions, strict=True):
            terms, mean_terms = regression.terms[patterns.student_of_run], regression.for_mean.shape[1]
            likelihoods.append(GroupLikelihood(patterns, self.layout, terms, mean_terms, STARTING_NODES))
        return likelihoods

    def coefficients_of(self, parameters: list[np.ndarray]) -> np.ndarray:
        """All countries' coefficients side by side, from their vectors."""
        views = map(GroupLikelihood.view, self.likelihoods, parameters)
        return np.concatenate([view.coefficients for view in views])

    @cached_property
    def may_differ(self) -> np.ndarray:
        """The entries of the item table that DIF can move. Under a common slope, no slope does."""
        entries = self.layout.used.copy()
        entries[:, SLOPE] = not self.layout.common_slope
        return entries

    @cached_property
    def fixed(self) -> np.ndarray:
        """The item table's published values, NaN where there are none."""
        return fixed_table(self.options.fixed_items, self.layout, self.responses.item_names)

    @property
    def is_fixed(self) -> np.ndarray:
        """Which items have published values."""
        return ~np.isnan(self.fixed[:, DIFFICULTY])

    def check_links(self) -> None:
        """Refuse a country that no common item, or no fixed one, ties to the rest."""
        shared = self.responses.answers * ~self.flagged
        if self.options.fixed_items:
            # The fixed items are one more country, and the largest.
            shared = np.vstack([shared, self.is_fixed * (shared.sum() + 1)])
        if len(lost := unlinked(shared)):
            raise FitError(
                f"No item links {listing(self.countries[lost])} to the rest: all that could are flagged or left out."
            )


def item_layout(responses: ScoredResponses, model: str) -> ItemLayout:
    return ItemLayout.of(item_curves(model, responses.data), responses.items, responses.top_score)


def starting_items(layout: ItemLayout, mean_score: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """An item table that gives about the observed mean scores at a slope of 1, but for the `anchors` that are not NaN."""
    odds_against = 1 / np.clip(mean_score, 0.005, 0.995) - 1
    table = np.zeros(layout.used.shape)
    table[:, SLOPE] = 1
    # Averaging over a population with SD 1 flattens a logistic curve by about 1.2.
    table[:, DIFFICULTY] = 1.2 * np.log(odds_against) / layout.top_score**0.5
    table[:, layout.shape_columns] = [shape.centre for shape in layout.shapes]
    return np.where(np.isnan(anchors), table * layout.used, anchors)
