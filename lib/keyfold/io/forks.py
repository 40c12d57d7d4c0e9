"""What a forked child must not inherit from the parent's other threads, which do not exist there."""

import os
import threading
import weakref


class ForkSafeLock:
    """A lock that is free in a forked child, whichever thread held it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_locks = weakref.WeakSet[ForkSafeLock]()


def _renew_all() -> None:
    for lock in _locks:
        lock._lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_all)
