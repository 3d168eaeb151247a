"""The countries' means and SDs as variables of a PyMC model."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt

from bayesirt.estimands.populations import Moments, Populations, population_log_sd, population_mean
from bayesirt.estimands.scale import PointScale
from bayesirt.model.sample import Sample


def add_country_figures(model: pm.Model, coefficients: Any, sample: Sample, scale: PointScale) -> None:
    """Add `country_mean` and `country_sd`, in points."""
    moments = Moments(*map(pt.as_tensor, Populations.countries(sample).moments))
    mean, log_sd = population_mean(coefficients, moments), population_log_sd(coefficients, moments, pt)
    origin, unit = scale.line(mean, log_sd, pt)
    with model:
        pm.Deterministic("country_mean", origin + unit * mean, dims="country")
        pm.Deterministic("country_sd", unit * pt.exp(log_sd), dims="country")
