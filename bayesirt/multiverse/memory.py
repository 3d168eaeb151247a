"""About how much memory a fit takes, and so how many workers there is room for."""

from collections.abc import Iterable
from typing import NamedTuple

from loky import cpu_count

from bayesirt.data.assessment import Assessment
from bayesirt.limits import MAPPED_TO_FIT, check_address_space, check_memory, free_memory

# Python, the libraries and their compiled code.
PROCESS = 700e6
BYTES_A_STUDENT, BYTES_AN_ANSWER_CELL = 900, 6
# How many copies of a matrix of doubles, or of its draws, are alive at once.
MATRICES, DRAWS = 10, 3 * 2400


class Demand(NamedTuple):
    """Bytes: of the data that each worker is sent, of the largest fit, and of the finished fits, which are all kept."""

    data: float
    fit: float
    kept: float = 0.0

    def check(self) -> None:
        # The estimate may be twice too high, and a run that would fit must not be refused.
        check_memory(
            (self.data + self.fit + self.kept) / 2, "This analysis", "Use fewer countries, items or specifications."
        )
        check_address_space(MAPPED_TO_FIT + self.fit + self.kept, beyond_current=True)

    def workers(self) -> int:
        room = (free_memory() - self.kept - self.data) // (PROCESS + self.data + self.fit)
        return int(max(min(cpu_count(), room), 1))


def demand(parts: Iterable[Assessment], *, bayesian: bool, dif_everywhere: bool, fits: int = 0) -> Demand:
    """For `fits` fits of each part. docs/limits.md sets these estimates beside measured peaks."""
    data = fit = kept = 0.0
    for own in parts:
        students, items, countries = own.dataset.sizes["student"], len(own.items), len(own.countries)
        parameters = 2 * items * len(own.cycles)
        largest: float = students * (BYTES_A_STUDENT + BYTES_AN_ANSWER_CELL * items + 4 * parameters)
        if bayesian or dif_everywhere:
            largest += 8 * parameters**2 * countries * (MATRICES if dif_everywhere else MATRICES / 2)
        if bayesian:
            largest += 8 * DRAWS * parameters * (countries if dif_everywhere else 1)
        data += own.dataset.nbytes + own.background.memory_usage().sum()
        fit = max(fit, largest + 8 * MATRICES * parameters**2)
        kept += fits * countries * (8 * (own.design.size + 2000) + 16 * parameters)
    return Demand(data, fit, kept)
