"""Divides a container on YARN or Kubernetes between the JVM's heap and Python.

The work is done in Python, outside the heap, and Spark's allowance for that would get the container killed. But a
cluster's own spark-defaults.conf fits its containers to its machines, and a larger one may never start.
"""

import re
from collections.abc import Mapping
from typing import Literal

from keyfold.errors import InputError

Settings = Mapping[str, str]
Role = Literal["executor", "driver"]

_PYTHON_MB_PER_CORE = 2048
_DRIVER_PYTHON_MB = 6144  # The model is fitted there.
_HEAP_MB_PER_CORE = 512
_LEAST_HEAP_MB = 1024
_MB_IN = {"b": 2**-20, "k": 2**-10, "": 1, "m": 1, "g": 2**10, "t": 2**20}


def room_for_python(role: Role, given: Settings, defaults: Settings) -> dict[str, str]:
    """The settings to lay over `given`, which has both the user's and those of the cluster's `defaults` that apply."""
    own = {name for name, value in given.items() if value != defaults.get(name)}
    is_decided = given.keys() & {*_overheads(role), f"spark.{role}.pyspark.memory"} or own & {*_factors(role)}
    if is_decided:
        return {}
    cores = round(_number(given, [f"spark.{role}.cores"], 1))
    wanted = _DRIVER_PYTHON_MB if role == "driver" else _PYTHON_MB_PER_CORE * cores
    heap, chosen = _heap(role, given), {}
    # A machine that holds an executor also holds a driver of that size.
    if largest := max(_container(role, defaults), _container("executor", defaults)):
        needed_heap = max(largest - wanted, _LEAST_HEAP_MB, _HEAP_MB_PER_CORE * cores)
        if needed_heap < heap and f"spark.{role}.memory" not in own:
            heap, chosen = needed_heap, {f"spark.{role}.memory": f"{needed_heap}m"}
        wanted = min(wanted, largest - heap)
    return chosen | {f"spark.{role}.memoryOverhead": f"{wanted}m"} if wanted > _overhead(role, given) else {}


def _overheads(role: Role) -> list[str]:
    return [f"spark.{role}.memoryOverhead", f"spark.yarn.{role}.memoryOverhead"]


def _factors(role: Role) -> list[str]:
    """The second is EMR's."""
    return [f"spark.{place}.memoryOverheadFactor" for place in (role, f"yarn.{role}", "kubernetes")]


def _container(role: Role, settings: Settings) -> int:
    """Its size in MB, or 0 if the settings say nothing of it."""
    is_sized = settings.keys() & {f"spark.{role}.memory", *_overheads(role), *_factors(role)}
    return _heap(role, settings) + _overhead(role, settings) if is_sized else 0


def _heap(role: Role, settings: Settings) -> int:
    return int(_number(settings, [f"spark.{role}.memory"], 1024))


def _overhead(role: Role, settings: Settings) -> int:
    """As Spark works it out."""
    share = _number(settings, _factors(role), 0.1) * _heap(role, settings)
    least = _number(settings, [f"spark.{role}.minMemoryOverhead"], 384)
    return int(_number(settings, _overheads(role), max(share, least)))


def _number(settings: Settings, names: list[str], default: float) -> float:
    """The first of these settings that is there. A size is in MB."""
    if not (name := next((name for name in names if name in settings), None)):
        return default
    if not (found := re.fullmatch(r"(\d*\.?\d+)([bkmgt]?)b?", settings[name].strip().lower())):
        raise InputError(f'Spark\'s setting {name} is "{settings[name]}". Write a number, or a size such as 4g.')
    return float(found[1]) * _MB_IN[found[2]]
