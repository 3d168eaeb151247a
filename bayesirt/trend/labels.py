"""A trend figure is labelled by its parameter and its two cycles."""

SEPARATOR = "\t"
SMOOTHED, OBSERVED, MISSING = "smoothed mean", "shift in ", "missing values of "


def figure_label(parameter: str, earlier: str, later: str) -> str:
    return SEPARATOR.join([parameter, earlier, later])
