"""Keeps NumPy's matrix products to the thread of the task that asks for them.

Tasks fill the cores already. Left alone, BLAS starts as many threads again, and they spin while they wait.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from keyfold.io.forks import ForkSafeLock

_lock, _limit, _tasks = ForkSafeLock(), ExitStack(), 0


@contextmanager
def one_thread() -> Iterator[None]:
    """The limit is the whole process's, so the first task in sets it and the last one out lifts it."""
    from threadpoolctl import threadpool_limits

    global _tasks
    with _lock:
        if not _tasks:
            _limit.enter_context(threadpool_limits(1, "blas"))
        _tasks += 1
    try:
        yield
    finally:
        with _lock:
            _tasks -= 1
            if not _tasks:
                _limit.close()
