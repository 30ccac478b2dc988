"""Array types, and the decorators that compile loops over them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
States = NDArray[np.int8]
"""State numbers, one column for each node, with `UNOBSERVED` where there is none."""

UNOBSERVED = -1
MAX_STATES = 127

_Function = TypeVar("_Function", bound=Callable[..., Any])
_BARE = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: _Function) -> _Function:
    """Compile with numba on first call, and keep the machine code on disk for the next process."""
    return cast(_Function, njit(cache=True, nogil=True)(function))


def kernel(function: _Function) -> _Function:
    """Like `compiled`, for a function that allocates no array, returns none and never divides by 0.

    It then counts no references and checks no divisors, so it compiles sooner and its short loops run faster.
    """
    return cast(_Function, njit(cache=True, nogil=True, **_BARE)(function))


def inlined(function: _Function) -> _Function:
    """Mark a part of a kernel in the same file. Called from Python, it stays plain Python."""
    return cast(_Function, register_jitable(forceinline=True, **_BARE)(function))


def jitable(function: _Function) -> _Function:
    """Like `inlined`, for a part of a `compiled` function that allocates arrays."""
    return cast(_Function, register_jitable(function))


def compiled_if_ready(function: _Function) -> _Function:
    """Return a compiled function if this process already has its machine code, or else its Python original."""
    return function if getattr(function, "overloads", True) else cast(_Function, function.py_func)  # type: ignore[attr-defined]
