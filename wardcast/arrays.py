"""Array types, and the decorator that compiles loops over them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
States = NDArray[np.int8]
"""State numbers, one column for each node, with `UNOBSERVED` where there is none."""

UNOBSERVED = -1
MAX_STATES = 127

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Compile with numba on first call, and keep the machine code on disk for the next process."""
    return cast(_Function, njit(cache=True, nogil=True)(function))
