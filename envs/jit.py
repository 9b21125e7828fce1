"""Numba compilation with the project's settings."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def jit(function: _Function) -> _Function:
    """Compiles a function on first use and caches it on disk. Division by zero gives inf, as in NumPy."""
    return cast(_Function, numba.njit(cache=True, error_model="numpy")(function))


def inline(function: _Function) -> _Function:
    """Like `jit`, for a helper of an inner loop, where passing arrays to a call would be most of the cost."""
    return cast(_Function, numba.njit(cache=True, error_model="numpy", inline="always")(function))
