"""Published item parameters (`fixed_items`) as an item table."""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy.special import logit

from bayesirt.data import columns
from bayesirt.errors import InputError, unknown
from bayesirt.likelihood.logits import SLOPE, ItemLayout
from bayesirt.spec.options import GUESSING, GUESSING_PROBABILITY, FixedItems, check_guessing

# Stands for a probability of 0, whose logit is infinite: the lower asymptote is then 1e-13.
NO_GUESSING = -30.0


def fixed_table(fixed_items: FixedItems, layout: ItemLayout, item_names: Iterable[str]) -> np.ndarray:
    """The item table's published values, NaN where there are none. Published items that the data lack are ignored."""
    check_guessing(fixed_items)
    item_names = list(item_names)
    published = {item.casefold(): values for item, values in fixed_items.items()}
    table = np.full(layout.used.shape, np.nan)
    for row, item in enumerate(item_names):
        if item.casefold() in published:
            table[row, layout.used[row]] = _item_parameters(item, published[item.casefold()], layout, row)
    if not published:
        return table
    if np.isnan(table).all():
        raise unknown("item in 'fixed_items'", next(iter(fixed_items)), sorted(item_names, key=columns.natural_order))
    if layout.common_slope:
        slope = np.nanmax(table[:, SLOPE])
        if slope > np.nanmin(table[:, SLOPE]):
            raise InputError(f"The {layout.curves[0].name} has one slope, but 'fixed_items' gives several.")
        table[:, SLOPE] = slope
    return table


def _item_parameters(item: str, published: Mapping[str, float], layout: ItemLayout, row: int) -> list[float]:
    """One item's values, in the order of the columns that it uses."""
    curve = layout.curves[layout.curve_of_item[row]]
    needed = [name.casefold() for name, used in zip(layout.names, layout.used[row], strict=True) if used]
    values = {name.casefold(): value for name, value in published.items()}
    if curve.common_slope:
        values.setdefault("slope", 1.0)
    if GUESSING_PROBABILITY in values and GUESSING in needed:
        values[GUESSING] = max(logit(values.pop(GUESSING_PROBABILITY)), NO_GUESSING)
    elif values.get(GUESSING_PROBABILITY) == 0:
        del values[GUESSING_PROBABILITY]  # a curve without guessing says the same
    for name in values:
        if name not in needed:
            raise InputError(
                f"'fixed_items' gives {item} a value in the column '{name}', which the {curve.name} cannot use. For an "
                f"item scored 0 to {layout.top_score[row]} it takes: {', '.join(needed)}. "
                "Correct the column's name, leave the cell empty, or choose a 'model' that uses it."
            )
    for name in needed:
        if name not in values:
            alternative = f" or '{GUESSING_PROBABILITY}'" if name == GUESSING else ""
            raise InputError(f"'fixed_items' gives {item} no '{name}'{alternative}, which the {curve.name} needs.")
    return [values[name] for name in needed]
