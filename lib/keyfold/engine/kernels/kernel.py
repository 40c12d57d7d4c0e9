"""The one way in which keyfold compiles a loop."""

import functools
import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numpy.typing import NDArray

from keyfold.engine.kernels import own_code

Ids = NDArray[np.int32]
Counts = NDArray[np.int64]
Floats = NDArray[np.float64]
Hashes = NDArray[np.uint64]
Flags = NDArray[np.bool_]

P = ParamSpec("P")
R = TypeVar("R")

# A fork waits for a kernel that another thread is loading, or the child could load none.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compiles `function` with numba on first use. It runs without the GIL, and may write to no argument but
    a last one that is passed as `out=`.

    A kernel that calls one of NumPy's reductions, such as `sum`, takes 0.3 s longer to load, as that imports SciPy.
    """
    compiled = functools.cache(lambda: _with_cache(function))

    @functools.wraps(function)
    def call(*arguments: Any, **out: Any) -> R:
        return compiled()(*map(read_only, arguments), *out.values())

    return call


def _with_cache(function: Callable) -> Callable:
    """numba keeps machine code beside the source or in the home folder. An executor may be able to do neither."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    if not own_code.is_zipped():
        with suppress(RuntimeError):  # Neither folder is writable.
            compiled._cache = _Cache(function)
            return compiled
    with suppress(OSError, RuntimeError, KeyError):
        # Said to come from a private copy of its module, it is compiled once on a machine and not in each worker.
        name = function.__module__.replace(".", "/") + ".py"
        copy = own_code.keep(f"{own_code.version()}/{name}", own_code.files()[name])
        function.__code__ = function.__code__.replace(co_filename=str(copy))
        compiled._cache = _Cache(function)
    return compiled


class _Checksummed(CompileResultCacheImpl):
    """Damage within the machine code would still unpickle, and then be run."""

    def reduce(self, compiled: Any) -> tuple[int, bytes]:
        content = serialize.dumps(super().reduce(compiled))
        return zlib.crc32(content), content

    def rebuild(self, context: Any, saved: tuple[int, bytes]) -> Any:
        checksum, content = saved
        return super().rebuild(context, pickle.loads(content)) if checksum == zlib.crc32(content) else None


class _Cache(FunctionCache):
    _impl_class = _Checksummed

    def load_overload(self, argument_types: tuple, context: Any) -> Any:
        """numba's own first imports its whole compiler, which is a third of a small job's time."""
        rtsys.initialize(context)
        try:
            found = self._load_overload(argument_types, context)
        except Exception:  # A damaged file, as a power cut leaves it, can make pickle raise anything.
            with suppress(OSError):
                self.flush()
            return None
        # Processes that compile one kernel for different types at once can mix up its files.
        return found if found and found.signature.args == tuple(argument_types) else None

    def save_overload(self, argument_types: tuple, compiled: Any) -> None:
        with suppress(Exception):  # The disk is full, or a damaged index could not be replaced.
            super().save_overload(argument_types, compiled)


def read_only(value: Any) -> Any:
    """numba compiles anew for each mix of writable, read-only and strided arrays, so all are made alike."""
    if type(value) is not np.ndarray:
        return tuple(map(read_only, value)) if type(value) is tuple else value
    value = value.view() if value.flags.c_contiguous else value.copy()
    value.setflags(False)
    return value
