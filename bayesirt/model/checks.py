"""What would make every fit of a multiverse fail, found before any is tried."""

import numpy as np

from bayesirt.data.assessment import Assessment, Part
from bayesirt.data.unscalable import Unscalable, naming, unscalable_countries, without_countries
from bayesirt.errors import FitError, InputError, listing
from bayesirt.model.priors import resolve_priors
from bayesirt.model.regression import read_variables
from bayesirt.model.scale import PointScale
from bayesirt.spec.curves import CURVES
from bayesirt.spec.options import Options
from bayesirt.spec.study import Study


def check_study(study: Study) -> tuple[dict[Part, Assessment], list[Unscalable]]:
    """Each part's data to fit, checked, and the countries that are left out of them."""
    for model in study.multiverse.model:
        resolve_priors(study.options.priors, model)
    parts, left_out = {}, []
    for part, data in study.data.parts.items():
        unscalable = unscalable_countries(data, part)
        with naming(unscalable):
            parts[part] = without_countries(data, unscalable)
            _check_part(parts[part], study)
        left_out += unscalable
    return parts, left_out


def _check_part(data: Assessment, study: Study) -> None:
    options = study.options
    PointScale.of(data, options)
    read_variables(data, options.covariates, data.settings.groups)
    for model in study.multiverse.model:
        check_fixed_items(data, options, model)
    if len(data.countries) == 1 and not (data.settings.groups or options.fixed_items or options.scale.match):
        raise InputError(
            f"With one country ({data.countries[0]}) the scale fixes its mean and SD, so a multiverse says nothing. "
            "Name 'groups', 'fixed_items' or [scale] 'match', or run a trend."
        )


def check_fixed_items(data: Assessment, options: Options, model: str) -> None:
    if not options.fixed_items:
        return
    # These import PyTensor, which is slow, and which 'bayesirt check' otherwise does without.
    from bayesirt.likelihood.logits import ItemLayout
    from bayesirt.model.anchors import fixed_table

    fixed_table(options.fixed_items, ItemLayout(CURVES[model], data.dataset["top_score"].values), data.items)


def check_scalable(data: Assessment) -> None:
    """For a single fit, which has no table of failures in which to name a country that it leaves out."""
    if unscalable := unscalable_countries(data):
        faults = " ".join(country.fault for country in unscalable)
        names = [country.country for country in unscalable]
        raise FitError(f"{faults} Check the scoring, or read the data with exclude={names!r}.")


def suspect_keys(data: Assessment) -> list[str]:
    """A note on items that students who do well on the rest tend to get wrong. Adaptive routing has that effect anyway."""
    scores = data.dataset["responses"].values[:: max(data.dataset.sizes["student"] // 50_000, 1)]
    given = scores >= 0
    values = np.maximum(scores, 0).astype(np.float32)
    centred = (values - values.sum(axis=0) / np.maximum(given.sum(axis=0), 1)) * given
    products = centred * (centred.sum(axis=1, keepdims=True) - centred)
    against = products.sum(axis=0) < -3 * np.sqrt(np.square(products).sum(axis=0))
    if data.is_adaptive or not against.any():
        return []
    return [
        f"Students who do well on other items tend to get {listing(data.items[against])} wrong. Check the key, or exclude it."
    ]
