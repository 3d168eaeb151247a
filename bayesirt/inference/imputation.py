"""Drawing abilities from a two-level latent regression in one or more domains, by Gibbs sampling.

Abilities are a regression on student-level terms, plus the school's mean, plus a residual. School means are a
regression on school-level terms plus a residual. Parameters are drawn too, so the imputations are proper.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import sparse
from scipy.linalg import cho_solve

from bayesirt.likelihood.grid import grid_requirement
from bayesirt.likelihood.group import GroupLikelihood

WARM_UP, THINNING = 40, 4
# Proposals trust the answers a little less than their normal approximation does, so that they cover the tails.
SITE_TRUST = 0.85


class Evidence(NamedTuple):
    """What each student's answers say about one ability: the log likelihood on a grid, and its normal approximation."""

    nodes: np.ndarray
    log_likelihood: np.ndarray
    precision: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, likelihood: GroupLikelihood, parameters: np.ndarray) -> "Evidence":
        """For the students of a group, in the order of its rows."""
        nodes = grid_requirement(likelihood, likelihood.evaluate(parameters)).widened().widened().nodes()
        at, patterns = likelihood.on(nodes).evaluate(parameters, by_record=True), likelihood.patterns
        mean, precision = at.mean[patterns.run_of_record], np.exp(-2 * at.log_sd[patterns.run_of_record])
        # The log posterior less the log prior.
        logs = np.log(np.maximum(at.sums.posterior, 1e-300)) + precision[:, None] * (nodes - mean[:, None]) ** 2 / 2
        centre = at.sums.posterior @ nodes
        variance = np.maximum(at.sums.posterior @ nodes**2 - centre**2, 1e-6)
        # The posterior's precision and precision x mean, less the prior's.
        site_precision = SITE_TRUST * np.maximum(1 / variance - precision, 0)
        shift = (site_precision + precision) * centre - precision * mean
        record = patterns.record_of_student
        return cls(nodes, logs[record], site_precision[record], shift[record])

    def among(self, rows: np.ndarray, students: int) -> "Evidence":
        """Laid out among more students, of whom the others have no answers."""
        wide = [np.zeros((students, *values.shape[1:])) for values in self[1:]]
        for target, values in zip(wide, self[1:], strict=True):
            target[rows] = values
        return Evidence(self.nodes, *wide)


@njit(inline="always")
def _interpolate(values: np.ndarray, domain: int, student: int, place: float, count: int) -> float:
    """A cubic through four neighbouring nodes; beyond the grid, the line through its last two."""
    if place < 0 or place > count - 1:
        edge, inner = (0, 1) if place < 0 else (count - 1, count - 2)
        return values[domain, student, edge] + abs(place - edge) * (
            values[domain, student, edge] - values[domain, student, inner]
        )
    first = min(max(int(place) - 1, 0), count - 4)
    x = place - first
    a, b = values[domain, student, first], values[domain, student, first + 1]
    c, d = values[domain, student, first + 2], values[domain, student, first + 3]
    return a + x * (b - a + (x - 1) / 2 * (c - 2 * b + a + (x - 2) / 3 * (d - 3 * c + 3 * b - a)))


@njit(cache=True, nogil=True, error_model="numpy")
def _draw_abilities(
    ability: np.ndarray, surplus: np.ndarray, pulled: np.ndarray, precisions: np.ndarray, stratum: np.ndarray,
    grids: np.ndarray, logs: np.ndarray, site: np.ndarray, shift: np.ndarray, noise: np.ndarray, thresholds: np.ndarray,
) -> None:  # fmt: skip
    """One Metropolis step a student, proposing from the prior times the normal approximation of the answers.

    `pulled` is the prior's precision times its mean. `surplus` is the log likelihood less its approximation.
    `root` is the Cholesky factor of the proposal's precision, with reciprocals on its diagonal: divisions are slow.
    """
    domains = ability.shape[1]
    root, work = np.empty((domains, domains)), np.empty(domains)
    for student in range(len(ability)):
        for row in range(domains):
            for column in range(row + 1):
                value = precisions[stratum[student], row, column] + (site[student, row] if row == column else 0.0)
                for inner in range(column):
                    value -= root[row, inner] * root[column, inner]
                root[row, column] = 1 / math.sqrt(value) if row == column else value * root[column, column]
            value = pulled[student, row] + shift[student, row]
            for inner in range(row):
                value -= root[row, inner] * work[inner]
            work[row] = value * root[row, row]
        proposed = 0.0
        for row in range(domains - 1, -1, -1):
            value = work[row] + noise[student, row]
            for inner in range(row + 1, domains):
                value -= root[inner, row] * work[inner]
            work[row] = value = value * root[row, row]
            if site[student, row] == 0 and shift[student, row] == 0:
                continue  # no answers in this domain
            proposed += _interpolate(logs, row, student, (value - grids[row, 0]) * grids[row, 1], int(grids[row, 2]))
            proposed += (site[student, row] * value / 2 - shift[student, row]) * value
        if proposed - surplus[student] > -thresholds[student]:
            surplus[student] = proposed
            for row in range(domains):
                ability[student, row] = work[row]


def _rows_where(mask: np.ndarray) -> slice | np.ndarray:
    """As a slice where they are neighbours, as a cycle's students are, so that no step of the sampler copies them."""
    rows = np.flatnonzero(mask)
    return slice(rows[0], rows[-1] + 1) if len(rows) and np.ptp(rows) + 1 == len(rows) else rows


class _Level:
    """A weighted multivariate regression with one residual covariance for each stratum, and weak priors."""

    def __init__(self, terms: np.ndarray, acts: np.ndarray, weight: np.ndarray, stratum: np.ndarray) -> None:
        domains, self.acts = acts.shape[1], np.flatnonzero(acts)
        self.terms, self.weight = terms, weight / weight.mean()
        self.strata = [_rows_where(stratum == number) for number in range(stratum.max() + 1)]
        term, self.domain = np.nonzero(acts)
        grams = np.array([terms[rows].T * self.weight[rows] @ terms[rows] for rows in self.strata])
        self.grams, self.prior = grams[:, term[:, None], term], np.eye(len(term)) / 25
        self.precisions = np.array([np.eye(domains) * 2] * len(self.strata))
        self.predicted, self.below = np.zeros((len(terms), domains)), np.tri(domains, k=-1)

    def update(self, outcome: np.ndarray, rng: np.random.Generator) -> None:
        domains, size = outcome.shape[1], self.terms.shape[1] * outcome.shape[1]
        if size:
            information = (self.grams * self.precisions[:, self.domain[:, None], self.domain]).sum(axis=0) + self.prior
            pulled = sum(
                self.terms[rows].T @ (self.weight[rows, None] * outcome[rows]) @ precision
                for rows, precision in zip(self.strata, self.precisions, strict=True)
            )
            root, coefficients = np.linalg.cholesky(information), np.zeros(size)
            drawn = np.ravel(pulled)[self.acts] + root @ rng.standard_normal(len(root))
            coefficients[self.acts] = cho_solve((root, True), drawn, check_finite=False)
            self.predicted = self.terms @ coefficients.reshape(-1, domains)
        residuals = outcome - self.predicted
        for place, rows in enumerate(self.strata):
            in_stratum, weight = residuals[rows], self.weight[rows]
            # A Wishart draw by Bartlett's decomposition.
            bartlett = rng.standard_normal((domains, domains)) * self.below
            bartlett += np.diag(np.sqrt(rng.chisquare(weight.sum() + domains + 1 - np.arange(domains))))
            squares = (in_stratum.T * weight) @ in_stratum + 0.05 * np.eye(domains)
            root = np.linalg.cholesky(np.linalg.inv(squares)) @ bartlett
            self.precisions[place] = root @ root.T


def _members(school: np.ndarray, weight: np.ndarray) -> sparse.csr_array:
    """Schools by students. With each `weight` relative to its school's mean, a country's weighted residuals sum to 0."""
    return sparse.csr_array((weight, (school, np.arange(len(school)))))


def impute(
    evidence: list[Evidence],
    terms: np.ndarray,
    weight: np.ndarray,
    school: np.ndarray | None,
    stratum: np.ndarray,
    count: int,
    rng: np.random.Generator,
    acts: np.ndarray | None = None,
) -> np.ndarray:
    """`count` draws of every student's abilities (draw, student, domain).

    `terms` includes an intercept; `acts` says which act on which domains, by default all.
    Each `stratum` of students has a separate residual covariance.
    """
    students, domains = len(weight), len(evidence)
    # Each grid's first node, its nodes to a unit of ability, and their number.
    grids = np.array([(nodes[0], 1 / (nodes[1] - nodes[0]), len(nodes)) for nodes, *_ in evidence])
    logs = np.zeros((domains, students, int(grids[:, 2].max())))
    for target, domain in zip(logs, evidence, strict=True):
        target[:, : len(domain.nodes)] = domain.log_likelihood
    site_precision = np.column_stack([domain.precision for domain in evidence])
    shift = np.column_stack([domain.shift for domain in evidence])
    acts = np.ones((terms.shape[1], domains), bool) if acts is None else acts
    of_schools = np.zeros(terms.shape[1], bool)
    if school is not None:
        first = np.unique(school, return_index=True)[1]
        of_schools = (terms == terms[first[school]]).all(axis=0)
        school_weight = np.bincount(school, weight) / np.bincount(school)
        members = _members(school, weight / school_weight[school])
        sizes = members @ np.eye(stratum.max() + 1)[stratum]
        # Strata of whole schools, such as cycles, differ between schools too.
        school_stratum = stratum[first] * (stratum == stratum[first[school]]).all()
        between = _Level(terms[first][:, of_schools], acts[of_schools], school_weight, school_stratum)
    within = _Level(terms[:, ~of_schools], acts[~of_schools], weight, stratum)

    ability, surplus = np.zeros((students, domains)), np.full(students, -np.inf)
    school_mean, draws = np.zeros((students, domains)), []
    # Where a domain is often unanswered its abilities are filled in from the others, which takes longer to settle.
    patience = 1 if (site_precision > 0).mean() > 0.9 else 3

    def times_precision(values: np.ndarray) -> np.ndarray:
        result = np.empty_like(values)
        for rows, precision in zip(within.strata, within.precisions, strict=True):
            result[rows] = values[rows] @ precision
        return result

    for step in range(patience * (WARM_UP + count * THINNING)):
        _draw_abilities(
            ability, surplus, times_precision(within.predicted + school_mean), within.precisions, stratum, grids, logs,
            site_precision, shift, rng.standard_normal((students, domains)), rng.standard_exponential(students),
        )  # fmt: skip
        if step >= patience * WARM_UP and (step + 1) % (patience * THINNING) == 0:
            draws.append(ability.copy())
        if school is not None:
            prior = between.precisions[school_stratum]
            information = np.tensordot(sizes, within.precisions, 1) + prior
            pulled = members @ times_precision(ability - within.predicted) + np.matvec(prior, between.predicted)
            drawn = pulled[..., None] + np.linalg.cholesky(information) @ rng.standard_normal((*pulled.shape, 1))
            means = np.linalg.solve(information, drawn)[..., 0]
            between.update(means, rng)
            school_mean = means[school]
        within.update(ability - school_mean, rng)
    return np.array(draws)
