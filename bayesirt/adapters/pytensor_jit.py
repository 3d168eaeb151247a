"""PyTensor graphs as plain Numba functions that threads can call at once. It reaches into `Function.vm.jit_fn`."""

from collections.abc import Callable, Sequence
from threading import RLock
from typing import Any

# PyTensor's graph rewriting is not thread-safe.
COMPILING = RLock()


def compile_graph(inputs: Sequence[Any], outputs: Sequence[Any], compiler: Callable[..., Any]) -> Callable[..., Any]:
    """Compile with `pytensor.function` or PyMC's `compile`, and return the Numba function inside.

    The wrapper that those return keeps its arguments in shared storage and holds the GIL. The result checks
    nothing: arguments must be arrays of the inputs' exact types.
    """
    function = compiler(list(inputs), list(outputs), mode="NUMBA", on_unused_input="ignore").vm.jit_fn
    function.targetoptions["nogil"] = True
    return function
