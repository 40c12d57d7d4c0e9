"""How many threads are worth starting, and whether other programs leave them the cores."""

import functools
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

LOAD_SECONDS = 0.2  # The kernel counts in hundredths, so a shorter span says little.
_NEGLIGIBLE_CORES = 1 / 3


def usable_cores() -> int:
    """The cores that this process may run on, limited by a container's CPU quota and by OMP_NUM_THREADS."""
    limits = [visible_cores(), *_quotas()]
    asked = os.getenv("OMP_NUM_THREADS", "").split(",")[0].strip()  # A list gives the outermost level first.
    if asked.isdecimal() and int(asked):
        limits.append(int(asked))
    return min(limits)


def visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class _Load:
    at: float
    of_others: float  # The seconds for which other processes have had this one's cores, plus a constant.
    is_busy: bool


_load: _Load | None = None


def are_busy() -> bool:
    """Whether other processes have lately left this one fewer than its usable cores. Only Linux tells."""
    global _load
    last, now = _load, time.monotonic()
    if last and now - last.at < LOAD_SECONDS:
        return last.is_busy
    try:
        of_others = _busy_seconds() - time.process_time()
    except OSError:
        return False
    spare = visible_cores() - usable_cores() + _NEGLIGIBLE_CORES
    is_busy = last is not None and (of_others - last.of_others) / (now - last.at) > spare
    _load = _Load(now, of_others, is_busy)
    return is_busy


def _busy_seconds() -> float:
    """For which any process has run on this one's cores: the columns user, nice and system."""
    lines = map(str.split, Path("/proc/stat").read_text().splitlines())
    own = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    return sum(int(ticks) for line in lines if line[0] in own for ticks in line[1:4]) / os.sysconf("SC_CLK_TCK")


@functools.cache
def _quotas(root: Path = Path("/")) -> list[int]:
    """In cores, rounded up. A control group is bound by its own quota and by that of each group above it."""
    found = []
    for files in _quota_files(root):
        with suppress(OSError, ValueError):  # No such file, or the word "max".
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                found.append(math.ceil(quota / period))
    return found


def _quota_files(root: Path) -> Iterator[list[Path]]:
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in lines):
        group = Path(path.lstrip("/"))
        for folder in group, *group.parents:
            if not controllers:  # cgroup v2
                yield [root / "sys/fs/cgroup" / folder / "cpu.max"]
            elif "cpu" in controllers.split(","):
                yield [root / "sys/fs/cgroup/cpu" / folder / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
