"""How many threads one fit may use. Work is split the same way for any number, so results do not depend on it."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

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


def in_threads[R](work: Callable[..., R], *arguments: Iterable[Any]) -> list[R]:
    """Like `map`, for `work` that releases the GIL."""
    calls = list(zip(*arguments, strict=True))
    if thread_count() == 1 or len(calls) <= 1:
        return [work(*call) for call in calls]
    # Pool threads see the default of one thread, so nested calls run in place.
    return list(_pool(thread_count()).map(lambda call: work(*call), calls))
