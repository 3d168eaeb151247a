"""`Metric`: what kind of quantity a figure is."""

from enum import StrEnum, auto


class Metric(StrEnum):
    """How a figure goes with the line points = origin + unit x ability, and so on what scale its interval is symmetric."""

    LOCATION = auto()  # origin + unit x value
    DIFFERENCE = auto()  # unit x value
    SPREAD = auto()  # unit x exp(value): on the latent scale it is a log, and so is its interval
