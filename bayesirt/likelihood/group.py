"""One group's likelihood as a function of one vector: its item table, then its regression's coefficients."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesirt.likelihood.information import polynomial_degree, scores_and_missing_information
from bayesirt.likelihood.kernel import Sums, accumulate_in_threads, category_probabilities, empty_sums, logit_gradient
from bayesirt.likelihood.logits import ItemLayout
from bayesirt.likelihood.patterns import Patterns
from bayesirt.likelihood.threads import in_threads
from bayesirt.likelihood.vector import Parameters, VectorLayout

# The step of a numerical derivative of the gradient, in units of ability.
NUDGE = 1e-5


class Evaluation(NamedTuple):
    """The likelihood at one vector of parameters, with what its curvature needs."""

    parameters: np.ndarray
    value: float
    gradient: np.ndarray
    sums: Sums
    probabilities: np.ndarray
    logit_gradient: np.ndarray
    first: np.ndarray
    second: np.ndarray
    mean: np.ndarray
    log_sd: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        """Expected weighted numbers of students by item, score and node."""
        return self.sums.counts.sum(axis=0)


class Curvature(NamedTuple):
    """Observed information, its positive definite complete-data counterpart, and each record's score."""

    observed: np.ndarray
    complete: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class GroupLikelihood:
    """`terms` holds each run's regressors: the first `mean_terms` for the mean, the rest for the log SD."""

    patterns: Patterns
    layout: ItemLayout
    terms: np.ndarray
    mean_terms: int
    nodes: np.ndarray

    def on(self, nodes: np.ndarray) -> Self:
        return replace(self, nodes=nodes)

    @cached_property
    def _curve_of_cell(self) -> np.ndarray:
        """Every block has the same curves."""
        return np.tile(np.arange(len(self.layout.top_score)), (self.patterns.blocks, 1))

    @cached_property
    def vector(self) -> VectorLayout:
        return VectorLayout(self.layout.used.shape, self.mean_terms, self.terms.shape[1] - self.mean_terms)

    def view(self, vector: np.ndarray) -> Parameters:
        return self.vector.view(vector)

    @property
    def mean_regressors(self) -> np.ndarray:
        return self.terms[:, : self.mean_terms]

    @property
    def sd_regressors(self) -> np.ndarray:
        return self.terms[:, self.mean_terms :]

    def evaluate(
        self, parameters: np.ndarray, *, by_record: bool = False, muted: np.ndarray | None = None
    ) -> Evaluation:
        """The log likelihood and its gradient. Answers to `muted` items count as telling nothing."""
        view = self.view(parameters)
        logits, first, second = self.layout.evaluate(view.items, self.nodes)
        if muted is not None:
            logits[muted] = first[:, muted] = second[:, muted] = 0
        probabilities = category_probabilities(logits, self.layout.top_score)
        for_mean, for_sd = self.mean_regressors, self.sd_regressors
        mean, log_sd = for_mean @ view.for_mean, for_sd @ view.for_sd
        sums = empty_sums(self.patterns.tables, probabilities.shape[1], len(self.nodes), by_record)
        accumulate_in_threads(self.patterns.tables, probabilities, self._curve_of_cell, self.nodes, mean, log_sd, sums)
        by_logit = logit_gradient(sums.counts, probabilities, self._curve_of_cell)
        by_item = np.einsum("isq,pisq->ip", by_logit, first)
        gradient = np.concatenate([by_item.ravel(), sums.mean_gradient @ for_mean, sums.log_sd_gradient @ for_sd])
        value = float(sums.log_likelihood.sum())
        return Evaluation(parameters, value, gradient, sums, probabilities, by_logit, first, second, mean, log_sd)

    def complete_information(self, at: Evaluation, column: np.ndarray) -> np.ndarray:
        """The expected information if abilities were known: cheap, and never indefinite."""
        return self._complete(at, self._item_scores(at), column, observed=False)

    def curvature(self, at: Evaluation, column: np.ndarray, *, scores: bool = True) -> Curvature:
        """Information about the free parameters, from an evaluation `by_record`.

        Observed information is complete less missing information (Louis, 1982).
        `column` numbers the entries of the vector; entries that share a number are tied, and -1 is fixed.
        """
        patterns, size = self.patterns, int(column.max()) + 1
        item_column, term_column, _, _ = self.view(column)
        item_scores = self._item_scores(at)
        record_scores = np.zeros((len(patterns.scores) if scores else 0, size), np.float32)
        priors = np.column_stack([at.mean, np.exp(-2 * at.log_sd)])
        kind = (np.arange(len(term_column)) >= self.mean_terms).astype(np.int64)
        degree = polynomial_degree(patterns.forms.sum(axis=1).mean(), items_free=item_column.max() >= 0)
        bounds = patterns.tables.run_record_start[patterns.tables.block_run_start]

        def block_information(block: int) -> np.ndarray:
            rows = slice(bounds[block], bounds[block + 1])
            return scores_and_missing_information(
                at.sums.posterior[rows], patterns.tables.weight[rows], patterns.scores[rows], self.nodes,
                item_scores, item_column, patterns.run_of_record[rows], priors, self.terms, kind, term_column,
                degree, record_scores[rows],
            )  # fmt: skip

        half = np.sum(in_threads(block_information, range(patterns.blocks)), axis=0)
        observed, expected = (self._complete(at, item_scores, column, observed=which) for which in (True, False))
        return Curvature(observed - half - half.T, expected, record_scores)

    def _item_scores(self, at: Evaluation) -> np.ndarray:
        """d log probability, by item, score, parameter and node."""
        first = at.first.transpose(1, 2, 0, 3)
        scores = np.zeros((len(first), first.shape[1] + 1, *first.shape[2:]))
        scores[:, 1:] = first
        scores -= np.einsum("isq,ispq->ipq", at.probabilities[:, 1:], first)[:, None]
        return scores

    def _complete(self, at: Evaluation, item_scores: np.ndarray, column: np.ndarray, *, observed: bool) -> np.ndarray:
        expected_counts = at.counts.sum(axis=1, keepdims=True) * at.probabilities
        by_item = ((item_scores * expected_counts[:, :, None]) @ item_scores.swapaxes(2, 3)).sum(axis=1)
        for_mean, for_sd = self.mean_regressors, self.sd_regressors
        weight, cut = self.patterns.run_weight, self.mean_terms
        by_term = np.zeros((self.terms.shape[1],) * 2)
        by_term[:cut, :cut] = (for_mean.T * (weight * np.exp(-2 * at.log_sd))) @ for_mean
        by_term[cut:, cut:] = (for_sd.T * 2 * (weight + observed * at.sums.log_sd_gradient)) @ for_sd
        if observed:
            by_term[:cut, cut:] = (for_mean.T * 2 * at.sums.mean_gradient) @ for_sd
            by_term[cut:, :cut] = by_term[:cut, cut:].T
            upper, lower = np.triu_indices(len(self.layout.named))
            bend = np.einsum("isq,pisq->ip", at.logit_gradient, at.second)
            by_item[:, upper, lower] -= bend
            by_item[:, lower, upper] = by_item[:, upper, lower]
        # Fixed parameters fall into a last row and column, which are dropped.
        item_column, term_column, _, _ = self.view(column)
        information = np.zeros((column.max() + 2,) * 2)
        np.add.at(information, (item_column[:, :, None], item_column[:, None, :]), by_item)
        np.add.at(information, (term_column[:, None], term_column), by_term)
        return information[:-1, :-1]
