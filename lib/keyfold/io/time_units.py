"""Guesses what a time that is a number counts."""

from collections.abc import Collection
from typing import Literal

from keyfold.config.durations import TimeUnit

# The last three say that the numbers are no seconds, but not which unit they have.
Guess = TimeUnit | Literal["digits", "days or hours", "calendar"]
# What all the numbers may have in common: a way to write dates in digits, or being consecutive whole numbers.
YYYYMMDD, STEPS = "yyyymmdd", "steps"
MOST_DAYS = 10_000  # That a table spans.
# The least number that each unit since 1970 is guessed for. They all fall in 1973.
EPOCH_UNITS: dict[TimeUnit, float] = {"ns": 1e17, "us": 1e14, "ms": 1e11, "s": 1e8}
# Where our years lie as yymmdd, yyyyww, hours since 1970 and days since the year 1; and as yyyyddd and Julian days.
_CALENDARS = (200_001, 750_000), (1_970_001, 2_500_000)
_HOUR, _DAY = 3600, 86_400


def guess_unit(first: float, last: float, forms: Collection[str] = (), longest: float = 0) -> Guess | None:
    """For numbers from `first` to `last` that all have these `forms`. None if they may count anything.

    `longest` is the job's longest length of time in seconds. A table that is briefer than that is not in seconds.

    >>> guess_unit(1.7e12, 1.8e12), guess_unit(45_000, 45_400), guess_unit(0, 3000)
    ('ms', 'spreadsheet', None)
    """
    is_span_of_days = 2 <= last - first < MOST_DAYS
    is_brief = is_span_of_days and last - first < longest
    digits = set(forms) - {STEPS} if last > 0 else set()
    if YYYYMMDD in digits:
        return "yyyymmdd"
    if digits or (is_brief and 1900 <= first <= last <= 2100):
        return "digits"
    if is_span_of_days and 30_000 <= first <= last <= 60_000:
        return "spreadsheet"
    if is_brief and longest >= _HOUR and (STEPS in forms or 15_000 <= first <= last <= 25_000):
        return "days or hours"
    if longest >= _DAY and any(low <= first < last < min(high, first + _DAY / 2) for low, high in _CALENDARS):
        return "calendar"
    return next((unit for unit, least in EPOCH_UNITS.items() if first >= least), None)
