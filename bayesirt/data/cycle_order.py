"""The order of cycles in time."""

import re
from collections.abc import Collection

from bayesirt.data import columns
from bayesirt.data.settings import DataSettings

YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")


def order_of_cycles(names: Collection[str], settings: DataSettings) -> list[str] | None:
    """That of 'cycle_order', of the names' years, of [data.cycles], or of the names' numbers. None if nothing tells it."""
    if settings.cycle_order:
        listed = [columns.code(name) for name in settings.cycle_order]
        rank = {
            name: listed.index(columns.find(columns.code(name), listed, "cycle in 'cycle_order'")) for name in names
        }
        return sorted(names, key=rank.__getitem__)
    if len(names) < 2:
        return list(names)
    years = {name: YEAR.findall(name)[:1] for name in names}
    if all(years.values()) and len({year for (year,) in years.values()}) == len(names):
        return sorted(names, key=years.__getitem__)
    if settings.cycles:
        return [name for name in settings.cycles if name in names]
    # Names such as wave 1 and wave 2 differ in one number alone.
    pieces = [re.split(r"(\d+(?:\.\d+)?)", name.casefold()) for name in names]
    if len({len(name_pieces) for name_pieces in pieces}) == 1:
        differing = [index for index, column in enumerate(zip(*pieces, strict=True)) if len(set(column)) > 1]
        if len(differing) == 1 and differing[0] % 2:  # the split leaves the numbers at the odd indices
            numbers = {name: float(name_pieces[differing[0]]) for name, name_pieces in zip(names, pieces, strict=True)}
            may_be_short_years = min(numbers.values()) < 50 and 90 <= max(numbers.values()) < 100
            return None if may_be_short_years else sorted(names, key=numbers.__getitem__)
    return None
