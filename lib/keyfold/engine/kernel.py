"""The one way in which keyfold compiles a loop."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from keyfold.engine import own_code

Ids = NDArray[np.int32]
Counts = NDArray[np.int64]
Floats = NDArray[np.float64]
Hashes = NDArray[np.uint64]
Flags = NDArray[np.bool_]

P = ParamSpec("P")
R = TypeVar("R")


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compiles `function` with numba on first use. It runs without the GIL, and may not write to its arguments."""
    compiled = _with_cache(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> R:
        return compiled(*map(_read_only, arguments))

    return call  # type: ignore[return-value]


def _with_cache(function: Callable) -> Callable:
    """numba keeps machine code beside the source or in the home folder. An executor may be able to do neither."""
    jit = functools.partial(numba.njit, nogil=True, error_model="numpy")
    if not own_code.is_zipped():
        with suppress(RuntimeError):  # Neither folder is writable.
            return jit(cache=True)(function)
    with suppress(OSError, RuntimeError, KeyError):
        # Said to come from a private copy of its module, it is compiled once on a machine and not in each worker.
        name = function.__module__.replace(".", "/") + ".py"
        copy = own_code.keep(f"{own_code.version()}/{name}", own_code.files()[name])
        function.__code__ = function.__code__.replace(co_filename=str(copy))
        return jit(cache=True)(function)
    return jit(function)


def _read_only(value: Any) -> Any:
    """numba compiles anew for each mix of writable, read-only and strided arrays, so all are made alike."""
    if isinstance(value, np.ndarray):
        value = np.ascontiguousarray(value).view()
        value.flags.writeable = False
    return value
