"""How many threads one fit may use. Work is split the same way for any number, so results do not depend on it."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from loky import cpu_count
from threadpoolctl import ThreadpoolController

_threads: ContextVar[int] = ContextVar("threads", default=1)
_pool = cache(ThreadPoolExecutor)
_libraries = cache(ThreadpoolController)


def thread_count() -> int:
    return _threads.get()


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Let the work inside use `count` threads, or all cores. BLAS gets one: its sums depend on its threads."""
    token = _threads.set(count or cpu_count())
    try:
        with _libraries().limit(limits=1, user_api="blas"):
            yield
    finally:
        _threads.reset(token)


def in_threads[T, R](work: Callable[[T], R], pieces: Iterable[T]) -> list[R]:
    """Map `work`, which should release the GIL, over `pieces` in order."""
    pieces = list(pieces)
    if thread_count() == 1 or len(pieces) <= 1:
        return [work(piece) for piece in pieces]
    # Pool threads see the default of one thread, so nested calls run in place.
    return list(_pool(thread_count()).map(work, pieces))
