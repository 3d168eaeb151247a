"""Where tasks run: in local worker processes, or on a Dask cluster."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import suppress
from typing import Any

import psutil
from loky import ProcessPoolExecutor
from loky.process_executor import BrokenProcessPool

from bayesirt.errors import InputError, RunError

Work = Callable[..., Any]
_shared: list[Any] = []


def in_workers(work: Work, job: Any, tasks: Sequence[Any], workers: int) -> Iterator[Any]:
    """`work(job, task)` for each task, as they finish. Workers are started afresh, never forked."""
    environment = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    # loky would take compiled code and pattern tables for a leak, and restart the worker.
    environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e15"
    # glibc would hand each freed table back to the system, and fault its pages in again for the next fit.
    environment |= {
        "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
        "MALLOC_TRIM_THRESHOLD_": str(1 << 28),
        "MALLOC_TOP_PAD_": str(1 << 26),
    }
    pool = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(job, os.getpid()), env=environment)
    try:
        for future in as_completed([pool.submit(_on_shared, work, task) for task in tasks]):
            yield future.result()
    except BrokenProcessPool:
        raise RunError(
            "A worker process was killed, most likely for lack of memory. Run again with fewer workers."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _start_worker(job: Any, parent: int) -> None:
    _shared.append(job)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does

    def follow_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _on_shared(work: Work, task: Any) -> Any:
    return work(_shared[0], task)


def on_dask(work: Work, job: Any, tasks: Sequence[Any], address: str) -> Iterator[Any]:
    """The same on a cluster. The job goes once to each worker, and results come back over the network."""
    try:
        import distributed
    except ImportError:
        raise InputError("A scheduler needs Dask. Install it with: pip install 'dask[distributed]'") from None
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        client.wait_for_workers(1)
        # The scheduler keeps a task, and can make it again. Scattered data would be lost with the workers that hold them.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shared = client.submit(lambda: job, pure=False)
        futures = (client.submit(work, shared, task, pure=False, priority=-number) for number, task in enumerate(tasks))
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
        except (distributed.KilledWorker, distributed.CancelledError, OSError) as error:
            raise RunError(f"The cluster lost its workers or its scheduler ({error}). Run again to resume.") from None
