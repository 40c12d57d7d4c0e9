"""Tells from its values whether a column holds times, and whether those are only dates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.patterns import folded
from keyfold.engine.input.timing import DAY, as_seconds, days_of_digits
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.kernel import Floats
from keyfold.io.arrays import Array
from keyfold.io.time_units import EPOCH_UNITS, MOST_DAYS, STEPS, YYYYMMDD, guess_unit
from keyfold.io.times import ORDERS, parse_times
from keyfold.io.types import is_number, is_time
from keyfold.plan.names import is_named_as_id, is_named_as_time

YEAR = 365 * DAY
_AS_YYYYMMDD: dict[str, Callable[[Floats], Floats]] = {  # From each way to write a date as a number.
    YYYYMMDD: lambda n: n,
    "yyyymm": lambda n: n * 100 + 1,
    "yyyymmddhh": lambda n: n // 100 * (n % 100 < 24),
    "ddmmyyyy": lambda n: (n % 10_000 * 10_000 + n // 10_000 % 100 * 100 + n // 1_000_000) * (n < 1e8),
    "mmddyyyy": lambda n: (n % 10_000 * 10_000 + n // 10_000) * (n < 1e8),
}
FORMS = (*_AS_YYYYMMDD, STEPS)
_FEWEST_ROWS, _FEWEST_DAYS = 100, 5  # Fewer may share a time of day by chance.
_DIGITS = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d\d){0,3}$"
_SAMPLED_TEXTS = 200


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

    def is_spread_like(self, job_time: "Time") -> bool:
        if np.isnan(self.seconds).all():
            return False
        lows, highs = np.transpose([np.nanquantile(each.seconds, [0.1, 0.9]) for each in (self, job_time)])
        return bool(highs.min() - lows.max() > (highs.max() - lows.min()) / 2)

    @property
    def span(self) -> float:
        return float(np.nanmax(self.seconds) - np.nanmin(self.seconds))


def timestamp_seconds(column: pa.Array) -> Floats:
    """A column of timestamps or dates as seconds since 1970."""
    return floats(column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False).cast(pa.int64())) / 1e6


def forms_of(numbers: Floats) -> set[str]:
    """Those of `FORMS` that all the numbers have."""
    dates = numbers[(numbers > 0) & (numbers != 99_999_999)]  # Exports put 0, -1 or all nines where a date is missing.
    # The first few settle most columns.
    forms = {form for form in _AS_YYYYMMDD if _are_written_as(form, dates[:100]) and _are_written_as(form, dates)}
    span = numbers.max(initial=-np.inf) - numbers.min(initial=np.inf)
    # Consecutive whole numbers that many rows share, as the days of a study are.
    are_steps = span < MOST_DAYS and (numbers % 1 == 0).all() and span < 2 * len(np.unique(numbers)) <= len(numbers)
    return forms | {STEPS} if are_steps else forms


def _are_written_as(form: str, numbers: Floats) -> bool:
    digits = _AS_YYYYMMDD[form](numbers)
    return bool(((numbers % 1 == 0) & (digits >= 1900_00_00) & (digits < 2200_00_00) & days_of_digits(digits)[1]).all())


def evident_unit(name: str, numbers: Floats) -> str | None:
    """The unit of a column that is not said to be a time, if its finite numbers look like times."""
    # Stand-ins for a missing time lie at either end, and mostly at the low one.
    typical = np.sort(numbers)[len(numbers) // 2 : len(numbers) * 3 // 4 + 1]
    guess = guess_unit(typical[0], typical[-1], forms_of(typical))
    # Salaries look like a spreadsheet's dates too.
    is_evident = guess in (*EPOCH_UNITS, YYYYMMDD) or (guess == "spreadsheet" and is_named_as_time(name))
    return guess if is_evident else None


def number_as_time(name: str, column: pa.Array, job_time: Time) -> Time | None:
    """A column of numbers in the unit, if any, that puts them among the job's own times."""
    if not is_number(column.type) or pa.types.is_boolean(column.type) or is_named_as_id(name):
        return None
    numbers = floats(column)
    if not len(numbers := numbers[np.isfinite(numbers)]):
        return None
    units: list[str | None] = [unit] if (unit := evident_unit(name, numbers)) else []
    if not is_time(job_time.type) and (folded(name) == folded(job_time.column) or is_named_as_time(name)):
        units.append(job_time.unit)
    times = (Time.of(name, column, unit) for unit in units)
    # Years or weekdays, say, also lie among a job's seconds since its start, but cover next to none of them.
    return next((time for time in times if time.is_near(job_time) and time.span >= job_time.span / 100), None)


def are_dates(times: Array, day: int) -> bool:
    """Whether times on a wall clock stand for whole days, where `day` is a day's length in their unit.

    pandas has no dates but midnights. Some feeds have only dates from one of their sources, or for some weeks.
    """
    of_day, hour = times % day, day // 24
    if not (is_timed := of_day != 0).any():
        return bool(times.any())
    if len(midnights := times[~is_timed] // day) < _FEWEST_ROWS:
        return False
    on_other_hours = np.bincount((of_day[is_timed & (of_day % hour == 0)] // hour).astype(int), minlength=1)
    is_commonest_by_far = len(midnights) >= max(len(times) / 4, 3 * on_other_hours.max())
    on_days_without_times = midnights[~np.isin(midnights, np.unique(times[is_timed] // day))]
    return bool(is_commonest_by_far) or _are_evidence(on_days_without_times)


def are_midnights_somewhere(instants: Array, day: int) -> bool:
    """Whether they all have one time of day, or two that summer time explains, as another zone's dates do in UTC."""
    of_day = np.unique(instants % day)
    has_one_hour = len(of_day) == 1 or (len(of_day) == 2 and of_day[1] - of_day[0] in (day // 24, day - day // 24))
    return has_one_hour and not (of_day % (day // 96)).any() and _are_evidence(instants // day)


def _are_evidence(days: Array) -> bool:
    return len(days) >= _FEWEST_ROWS and len(np.unique(days)) >= _FEWEST_DAYS


def are_times_in_text(values: pa.Array) -> bool:
    """In any spelling that a CSV file may have, or as digits such as 20240131120000."""
    values = values.drop_null()[:_SAMPLED_TEXTS].cast(pa.string())
    unread = min(parse_times(values, order).null_count for order in ORDERS)
    return 2 * unread < len(values) or 0 < len(values) == pc.match_substring_regex(values, _DIGITS).true_count
