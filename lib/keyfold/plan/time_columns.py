"""Tells from its values whether a column holds times, and whether those are only dates."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.config.patterns import folded
from keyfold.engine.input.timing import DAY, as_seconds
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.kernel import Floats
from keyfold.io.arrays import Array
from keyfold.io.types import is_number, is_time
from keyfold.plan.names import is_named_as_id, is_named_as_time

YEAR = 365 * DAY
# The units in which a number is so large that it is seldom anything but a time, each with the least such number.
_LARGE_UNITS = {"ns": 1e17, "us": 1e14, "ms": 1e11, "s": 1e8, "yyyymmdd": 1.9e7}
_FEWEST_AT_MIDNIGHT = 100  # Among other times, fewer may be there by chance.


@dataclass(frozen=True, eq=False)
class Time:
    column: str
    type: pa.DataType
    unit: str | None
    seconds: Floats  # Since 1970, with NaN where it is missing.
    sql: str | None = None  # For a date that is stored as text.

    @classmethod
    def of(cls, name: str, column: pa.Array, unit: str | None) -> "Time":
        if is_time(column.type):
            return cls(name, column.type, None, timestamp_seconds(column))
        return cls(name, column.type, unit, as_seconds(floats(column), unit or "s"))

    def is_near(self, job_time: "Time") -> bool:
        first, last = np.nanmin(job_time.seconds), np.nanmax(job_time.seconds)
        margin = max(last - first, 10 * YEAR if first > 1e8 else 0)
        return bool(((first - margin <= self.seconds) & (self.seconds <= last + margin)).mean() > 0.1)

    @property
    def span(self) -> float:
        return float(np.nanmax(self.seconds) - np.nanmin(self.seconds))


def timestamp_seconds(column: pa.Array) -> Floats:
    """A column of timestamps or dates as seconds since 1970."""
    return floats(column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False).cast(pa.int64())) / 1e6


def number_as_time(name: str, column: pa.Array, job_time: Time) -> Time | None:
    """A column of numbers in the unit, if any, that puts them among the job's own times."""
    if not is_number(column.type) or pa.types.is_boolean(column.type) or is_named_as_id(name):
        return None
    numbers = floats(column)
    if not len(numbers := numbers[np.isfinite(numbers)]):
        return None
    units: list[str | None] = [unit for unit, least in _LARGE_UNITS.items() if np.median(numbers) >= least]
    del units[1:]
    if not is_time(job_time.type) and (folded(name) == folded(job_time.column) or is_named_as_time(name)):
        units.append(job_time.unit)
    times = (Time.of(name, column, unit) for unit in units)
    # Years or weekdays, say, also lie among a job's seconds since its start, but cover next to none of them.
    return next((time for time in times if time.is_near(job_time) and time.span >= job_time.span / 100), None)


def are_dates(times: Array, day: int) -> bool:
    """Whether times on a wall clock stand for whole days, where `day` is a day's length in their unit.

    pandas has no dates but midnights, and a feed that gained its times of day late has midnights before then.
    """
    of_day = times % day
    if not of_day.any():
        return bool(times.any())
    on_the_hour = np.bincount((of_day[of_day % (day // 24) == 0] // (day // 24)).astype(int), minlength=24)
    return bool(on_the_hour[0] >= max(_FEWEST_AT_MIDNIGHT, len(times) / 4, 3 * on_the_hour[1:].max()))
