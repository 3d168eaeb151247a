"""Choosing the nodes on which ability is integrated out."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayesirt.likelihood.group import Evaluation, GroupLikelihood
from bayesirt.likelihood.lanes import WIDTH

# The trapezoid rule's error for a normal integrand is 2 exp(-2 pi^2 / r^2) with nodes r of its SDs apart.
POSTERIOR_SDS_APART = 1.45
POPULATION_SDS = 4.6
EDGE_DENSITY = 6e-5
MOST_NODES = 1024
# A few answers barely fix a curve's shapes, so that a small error in the integral moves them far.
SHORT_TEST, SHORT_FACTOR = 11, 1.8


class GridRequirement(NamedTuple):
    """The range that a grid must cover, and the widest spacing it may have."""

    low: float
    high: float
    spacing: float

    def finer(self, factor: float) -> "GridRequirement":
        """With `factor` times the density of nodes, and a wider range."""
        margin = (self.high - self.low) * math.log2(factor) / 10
        return GridRequirement(self.low - margin, self.high + margin, self.spacing / factor)

    def widened(self) -> "GridRequirement":
        """With room for a fit that has yet to move."""
        margin = (self.high - self.low) * 0.04
        return GridRequirement(self.low - margin, self.high + margin, self.spacing)

    def is_met_by(self, nodes: np.ndarray) -> bool:
        covers = nodes[0] <= self.low and nodes[-1] >= self.high
        return len(nodes) >= MOST_NODES or bool(covers and nodes[1] - nodes[0] <= self.spacing)

    def nodes(self) -> np.ndarray:
        """A grid that meets this with a little to spare, so that a refit on it seldom asks for another."""
        margin = (self.high - self.low) * 0.025
        count = (self.high - self.low + 2 * margin) / (self.spacing * 0.97) + 1
        return np.linspace(self.low - margin, self.high + margin, min(math.ceil(count / WIDTH) * WIDTH, MOST_NODES))


STARTING_NODES = np.linspace(-5.2, 5.2, 32)


def combined(requirements: Iterable[GridRequirement]) -> GridRequirement:
    lows, highs, spacings = zip(*requirements, strict=True)
    return GridRequirement(min(lows), max(highs), min(spacings))


def grid_requirement(likelihood: GroupLikelihood, at: Evaluation) -> GridRequirement:
    """What a group needs at some parameters, from its population's range and its test's information."""
    nodes, weight = likelihood.nodes, likelihood.patterns.run_weight
    step, sd = nodes[1] - nodes[0], np.exp(at.log_sd)
    centre = weight @ at.mean / weight.sum()
    population_sd = math.sqrt(weight @ (sd**2 + (at.mean - centre) ** 2) / weight.sum())
    low = min(centre - POPULATION_SDS * population_sd, (at.mean - 3.5 * sd).min())
    high = max(centre + POPULATION_SDS * population_sd, (at.mean + 3.5 * sd).max())
    # Real abilities can have heavier tails than the normal prior.
    students = at.counts.sum(axis=(0, 1))
    density = students / students.sum() * population_sd / step
    crowded = np.flatnonzero(density > EDGE_DENSITY)
    low, high = min(low, nodes[crowded[0]] - step / 2), max(high, nodes[crowded[-1]] + step / 2)

    # Four times the squared Hellinger distance between neighbouring nodes: Fisher's information, but never more
    # than a step function would give.
    overlap = np.sqrt(at.probabilities[:, :, 1:] * at.probabilities[:, :, :-1]).sum(axis=1)
    information = (2 * np.arccos(np.minimum(overlap, 1)) / step) ** 2
    in_reach = np.abs(nodes[1:] - step / 2 - centre) < 3 * population_sd + step
    most = (likelihood.patterns.forms @ np.minimum(information, 60) * in_reach).max()
    required = GridRequirement(float(low), float(high), POSTERIOR_SDS_APART / math.sqrt(most + 1 / sd.min() ** 2))
    is_short = likelihood.patterns.forms.sum(axis=1).mean() < SHORT_TEST
    return required.finer(SHORT_FACTOR) if is_short and likelihood.layout.shapes else required
