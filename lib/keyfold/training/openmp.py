"""Runs calls into LightGBM, XGBoost and scikit-learn so that GNU OpenMP, their thread pool, does no harm.

- A thread that has used OpenMP keeps its team of threads. After a fork it waits for ever for that team, which the child
  does not have. So each call gets a new thread, whose team ends with it.
- A team's threads spin while they wait for each other. If another program has the core of one, the others spin for a
  whole time slice, hundreds of times in a tree. So while the cores are busy they are made to sleep instead. Their
  number stays the same, and so does the result.
"""

import contextvars
import ctypes
import functools
import os
import re
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from typing import ParamSpec, TypeVar

from keyfold.io import cores

P = ParamSpec("P")
R = TypeVar("R")

_SHORT_CALL_SECONDS = 0.01  # Starting idle teams would be much of its time.
_is_isolated = contextvars.ContextVar("is_isolated", default=False)


def isolated(function: Callable[P, R], threads: int | None = None) -> Callable[P, R]:
    """`function`, on a thread of its own. Give `threads` if it is known, since a single one needs no team."""
    if threads == 1:
        return function

    @functools.wraps(function, updated=())
    def call(*arguments: P.args, **settings: P.kwargs) -> R:
        work = functools.partial(function, *arguments, **settings)
        return work() if _is_isolated.get() else _on_new_thread(work)

    return call


def _on_new_thread(work: Callable[[], R]) -> R:
    context = contextvars.copy_context()
    context.run(_is_isolated.set, True)
    with closing(_IdleTeams()) as idle_teams, ThreadPoolExecutor(1) as worker:
        thread = ctypes.c_ulong(worker.submit(threading.get_ident).result())
        try:
            wait([future := worker.submit(context.run, work)], _SHORT_CALL_SECONDS)
            while not future.done():
                if cores.are_busy():
                    idle_teams.start()
                else:
                    idle_teams.close()
                wait([future], cores.LOAD_SECONDS)
        except BaseException:  # Signals reach only the main thread.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(KeyboardInterrupt))
            raise
    return future.result()


class _IdleTeams:
    """While they exist, other teams hardly spin.

    GOMP_SPINCOUNT is read only when the library loads. But as its manual says, it also cuts the spinning short while
    there are more OpenMP threads than cores.
    """

    def __init__(self) -> None:
        self._leaders: dict[str, ThreadPoolExecutor] = {}

    def start(self) -> None:
        for path in _loaded_copies(len(sys.modules)) - self._leaders.keys():
            library, self._leaders[path] = ctypes.CDLL(path), ThreadPoolExecutor(1)
            does_nothing, size = library.omp_get_thread_num, cores.visible_cores() + 1
            self._leaders[path].submit(library.GOMP_parallel, does_nothing, None, size, 0)

    def close(self) -> None:
        while self._leaders:
            self._leaders.popitem()[1].shutdown()


@functools.lru_cache(1)
def _loaded_copies(imported_modules: int) -> frozenset[str]:
    """Most wheels bring their own. threadpoolctl would find them too, but may deadlock with an import in a thread."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return frozenset(re.findall(r"(?m) (/.*/libgomp[-.][\w.]+)$", maps))
