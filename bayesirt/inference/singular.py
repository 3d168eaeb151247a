"""A matrix that cannot be factored is a failed fit, and is reported as one."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bayesirt.errors import FitError


@contextmanager
def singular_as_failure() -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError:
        raise FitError(
            "The answers do not determine every parameter: the information matrix is singular. Look for items that "
            "copy each other or that few students answered, and for tiny countries or categories."
        ) from None
