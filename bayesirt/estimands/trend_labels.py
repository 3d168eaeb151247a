"""What names a figure of a trend."""

from enum import StrEnum, auto
from typing import NamedTuple


class TrendPart(StrEnum):
    """Whether a figure is a trend, or the part that a covariate has in a conditional trend."""

    TREND = auto()
    OBSERVED = auto()  # the shift in the covariate's values
    MISSING = auto()  # the shift in how many lack one


class TrendLabel(NamedTuple):
    """A change from the cycle `start` to `end`, in a `parameter`; for a covariate's part, that is the covariate."""

    parameter: str
    start: str
    end: str
    part: TrendPart = TrendPart.TREND

    def __str__(self) -> str:
        prefix = {TrendPart.TREND: "", TrendPart.OBSERVED: "shift in ", TrendPart.MISSING: "missing values of "}[
            self.part
        ]
        return f"{prefix}{self.parameter}, {self.start} to {self.end}"
