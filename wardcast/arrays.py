"""NumPy array types, and the decorators that compile loops over them with numba.

`compiled` and `kernel` mark a function that Python calls, and that then runs as machine code. `jitable` and
`inlined` mark a part that such a function calls. Called from Python, a part stays plain Python.

No other module imports numba, because these decorators also keep its disk cache from going stale.
"""

import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import is_jitted, register_jitable
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
States = NDArray[np.int8]
"""State numbers, with a row for each case and a column for each node, and `UNOBSERVED` where there is none."""

UNOBSERVED = -1
MAX_STATES = 127
"""The most states that a node may have, so that a state number fits in one byte."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

# `_nrt=False` turns off reference counting, which otherwise dominates a short loop that passes arrays around.
# numba has no public option for that, nor for `_LoadOnlyCache`, and may change what is private in any minor release.
# So pyproject.toml has an upper bound on numba. Raise it once the tests pass on the newer release.
_NO_RUNTIME_CHECKS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

_COMPILABLE: set[Callable[..., Any]] = set()
"""The Python originals of all the functions that have one of these decorators."""


def compiled(function: _Function) -> _Function:
    """Compile a function with numba on first call, and keep the machine code on disk for the next process."""
    return _compile_with_cache(function, {})


def kernel(function: _Function) -> _Function:
    """Like `compiled`, for a function that allocates no array, returns none and never divides by 0.

    It then counts no references and checks no divisors, so it compiles sooner and its short loops run faster.
    """
    return _compile_with_cache(function, _NO_RUNTIME_CHECKS)


def inlined(function: _Function) -> _Function:
    """Mark a function that is copied into its compiled callers. The limits of `kernel` apply to it."""
    _COMPILABLE.add(function)
    return cast(_Function, register_jitable(forceinline=True, **_NO_RUNTIME_CHECKS)(function))


def jitable(function: _Function) -> _Function:
    """Mark a function that a `compiled` one may call. Unlike an `inlined` one, it may allocate arrays."""
    _COMPILABLE.add(function)
    return cast(_Function, register_jitable(function))


def compiled_if_ready(function: _Function) -> _Function:
    """Return a compiled function if this process already has its machine code, or else its Python original."""
    if getattr(function, "overloads", True):
        return function
    return cast(_Function, function.py_func)  # type: ignore[attr-defined]


def _compile_with_cache(function: _Function, options: Mapping[str, object]) -> _Function:
    """Compile a function lazily, with a disk cache that also notices edits to other files.

    Machine code holds a copy of each constant that it reads and each function that it calls, but numba discards
    it only when the function's own file changes. numba names a cache file after the function's qualified name, so
    a checksum of the rest goes into that name.
    """
    _COMPILABLE.add(function)
    dependencies = (_NO_RUNTIME_CHECKS, _list_cache_dependencies(function))
    function.__qualname__ += f"_{zlib.crc32(repr(dependencies).encode()):08x}"
    dispatcher = njit(nogil=True, **options)(function)
    if is_jitted(dispatcher):  # it is not under NUMBA_DISABLE_JIT
        dispatcher._cache = _LoadOnlyCache(function)
    return cast(_Function, dispatcher)


class _LoadOnlyCache(FunctionCache):  # type: ignore[misc]
    """numba's disk cache, but it loads machine code without first setting up the compiler.

    That set-up imports all that numba can compile, and SciPy's linear algebra, which takes 0.15 seconds. Machine code
    needs only numba's runtime. If there is none on disk, the compiler sets itself up.
    """

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def _list_cache_dependencies(function: Callable[..., Any]) -> dict[str, object]:
    """Return, by global name, what a function's module holds that machine code could copy from another file.

    That is each numeric constant, and for each imported compilable function its file's text and its own
    dependencies. So compiled code must import these by name, at the top of its file.
    """
    dependencies: dict[str, object] = {}
    for name, value in function.__globals__.items():
        original = value.py_func if is_jitted(value) else value
        if _is_numeric_constant(value):
            dependencies[name] = value
        elif isinstance(original, FunctionType) and original in _COMPILABLE:
            is_imported = original.__globals__ is not function.__globals__
            if is_imported:
                source = Path(original.__code__.co_filename).read_bytes()
                dependencies[name] = (source, _list_cache_dependencies(original))
    return dependencies


def _is_numeric_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_numeric_constant, value))
    return isinstance(value, int | float | np.number)
