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


class MemoryEstimate(NamedTuple):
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


def data_bytes(parts: Iterable[Assessment]) -> float:
    """An array that several parts share counts once."""
    sizes: dict[int, float] = {}
    for data in parts:
        sizes |= {
            id(variable.data): variable.nbytes for variable in data.dataset.variables.values() if variable.ndim > 1
        }
        labels = sum(variable.nbytes for variable in data.dataset.variables.values() if variable.ndim == 1)
        sizes[id(data)] = labels + data.background.memory_usage().sum()
    return sum(sizes.values())


def fit_bytes(data: Assessment, *, bayesian: bool, dif_everywhere: bool) -> float:
    """Of one fit to one domain. docs/limits.md sets these estimates beside measured peaks."""
    students, items, countries = data.dataset.sizes["student"], len(data.items), len(data.countries)
    parameters = _parameters(data)
    size: float = students * (BYTES_A_STUDENT + BYTES_AN_ANSWER_CELL * items + 4 * parameters)
    size += 8 * MATRICES * parameters**2
    if bayesian or dif_everywhere:
        size += 8 * parameters**2 * countries * (MATRICES if dif_everywhere else MATRICES / 2)
    if bayesian:
        size += 8 * DRAWS * parameters * (countries if dif_everywhere else 1)
    return size


def tree_bytes(data: Assessment) -> float:
    """Of one finished fit: its deviations, its draws and its item tables."""
    return len(data.countries) * (8 * (data.design.size + 2000) + 16 * _parameters(data))


def _parameters(data: Assessment) -> int:
    return 2 * len(data.items) * len(data.cycles)
