"""Faults of the data that show before anything is fitted."""

import numpy as np

from bayesirt.data.assessment import Assessment
from bayesirt.data.unscalable import unscalable_countries
from bayesirt.errors import FitError, listing
from bayesirt.spec.curves import item_curves
from bayesirt.spec.options import Options


def check_fixed_items(data: Assessment, options: Options, model: str) -> None:
    if not options.fixed_items:
        return
    # These import PyTensor, which is slow, and which 'bayesirt check' otherwise does without.
    from bayesirt.likelihood.logits import ItemLayout
    from bayesirt.model.anchors import fixed_table

    layout = ItemLayout.of(item_curves(model, data), np.s_[:], data.dataset["top_score"].values)
    fixed_table(options.fixed_items, layout, data.items)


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
    # Each item's covariance with the rest of the test, against its standard error.
    products = centred * (centred.sum(axis=1, keepdims=True) - centred)
    against = products.sum(axis=0) < -3 * np.sqrt(np.square(products).sum(axis=0))
    if data.is_adaptive or not against.any():
        return []
    return [
        f"Students who do well on other items tend to get {listing(data.items[against])} wrong. Check the key, or exclude it."
    ]
