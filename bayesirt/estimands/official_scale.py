"""The mean and SD of the official plausible values, to which a scale is matched, and their errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesirt.data.assessment import Assessment
from bayesirt.data.values import read_values
from bayesirt.errors import InputError


@dataclass(frozen=True, eq=False)
class OfficialScale:
    """`values` by student and plausible value. `weight` sums to each country's share of the mixture."""

    data: Assessment
    values: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, data: Assessment, names: Sequence[str], share: np.ndarray) -> "OfficialScale":
        values = read_values(data, names)
        weight = data.dataset["weight"].values * np.isfinite(values).all(axis=1)
        totals = np.bincount(data.country_index, weight)
        if (totals[share > 0] == 0).any():
            raise InputError(f"The plausible values {names[0]}, ... are empty for {data.countries[totals == 0][0]}.")
        weight = weight * (share / np.where(totals > 0, totals, 1))[data.country_index]
        return cls(data, np.nan_to_num(values), weight)

    @cached_property
    def moments(self) -> np.ndarray:
        """The mixture's mean and SD, a row for each plausible value."""
        mean = self.weight @ self.values
        return np.column_stack([mean, np.sqrt(self.weight @ (self.values - mean) ** 2)])

    @cached_property
    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean's and the SD's deviations on the design's index, and the rest of their covariance by Rubin's rules."""
        design, (mean, sd), count = self.data.design, self.moments.T, len(self.moments)
        by_value = np.zeros((design.size, 2, count))
        for country in np.unique(self.data.country_index[self.weight > 0]):
            students = np.flatnonzero(self.data.country_index == country)
            weight, centred = self.weight[students], self.values[students] - mean
            influence = np.hstack([centred, centred**2 / (2 * sd)])
            # In each replicate a country keeps its share of the mixture.
            influence -= weight @ influence / weight.sum()
            places, deviations = design.deviations(students, weight[:, None] * influence)
            by_value[places] = deviations.reshape(-1, 2, count)
        deviations = by_value.mean(axis=2)
        scatter = by_value - deviations[:, :, None]
        # The mean of the values' sampling variances exceeds that of their mean by the scatter; then (1 + 1/M) B.
        between = np.cov(self.moments.T) if count > 1 else 0
        return deviations, np.einsum("rim,rjm->ij", scatter, scatter) / count + (1 + 1 / count) * between
