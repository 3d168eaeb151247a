"""The largest inputs that are taken, all well above real use, and the memory there is. See docs/limits.md."""

from contextlib import suppress
from pathlib import Path

import psutil

from bayesirt.errors import InputError

LIMITS = {
    "students": 10_000_000,
    "rows": 1_000_000_000,
    "items": 3_000,
    "countries": 500,
    "specifications": 10_000,
    "combinations": 1_000_000,
    "unpacked bytes": 40 * 10**9,
    "bytes of text": 4 * 10**9,
}
# Bytes of address space that native libraries map, mostly unused: to read data, then to fit and report, and for each core.
MAPPED_TO_READ, MAPPED_TO_FIT, MAPPED_A_CORE = 1.9e9, 1.0e9, 0.1e9


def check_limit(kind: str, count: int, owner: str) -> None:
    if count > LIMITS[kind]:
        raise InputError(f"{owner} has {count:,} {kind}; the limit is {LIMITS[kind]:,}.")


def memory_limit() -> int:
    """Bytes: the machine's, or less under a container's, a batch job's or `ulimit -v`'s cap."""
    caps = [psutil.virtual_memory().total]
    if psutil.LINUX:
        caps.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
        with suppress(OSError):
            group = Path(Path("/proc/self/cgroup").read_text().strip().rpartition(":/")[2])
            files = [Path("/sys/fs/cgroup", ancestor, "memory.max") for ancestor in (group, *group.parents)]
            texts = [file.read_text().strip() for file in files if file.exists()]
            caps += [int(text) for text in texts if text.isdecimal()]
    return min(cap for cap in caps if cap > 0)


def free_memory() -> int:
    return min(psutil.virtual_memory().available, memory_limit() - psutil.Process().memory_info().rss)


def check_address_space(needed: float, *, beyond_current: bool = False) -> None:
    """Refuse to go on under too low a `ulimit -v`. OpenBLAS and others would kill the process, with no error to catch."""
    process = psutil.Process()
    cap = process.rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1
    if cap > 0:
        already_mapped = process.memory_info().vms if beyond_current else 0
        needed += MAPPED_A_CORE * len(process.cpu_affinity()) + already_mapped
        if needed > cap:
            raise InputError(
                f"This needs {needed / 1e9:.1f} GB of address space or more, most of it for libraries, and 'ulimit -v' "
                f"allows {cap / 1e9:.1f}. Raise that limit."
            )


def check_memory(needed: float, work: str, advice: str) -> None:
    """Refuse work that could not fit even if nothing else ran."""
    limit = memory_limit()
    if needed > limit:
        raise InputError(
            f"{work} needs {needed / 1e9:,.1f} GB of memory or more, and there are {limit / 1e9:.1f}. {advice}"
        )
