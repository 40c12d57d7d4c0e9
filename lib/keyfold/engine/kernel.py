"""The one way in which keyfold compiles a loop."""

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int32]
Counts = NDArray[np.int64]
Floats = NDArray[np.float64]
Hashes = NDArray[np.uint64]
Flags = NDArray[np.bool_]

P = ParamSpec("P")
R = TypeVar("R")


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compiles `function` with numba on first use. It runs without the GIL, and may not write to its arguments."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # No cache for code in a zip or where no folder is writable, as on some executors: numba would raise there.
    if os.path.isfile(function.__code__.co_filename):
        with suppress(RuntimeError):
            compiled.enable_caching()

    @functools.wraps(function)
    def call(*arguments: Any) -> R:
        return compiled(*map(_read_only, arguments))

    return call  # type: ignore[return-value]


def _read_only(value: Any) -> Any:
    """numba compiles anew for each mix of writable, read-only and strided arrays, so all are made alike."""
    if isinstance(value, np.ndarray):
        value = np.ascontiguousarray(value).view()
        value.flags.writeable = False
    return value
