"""Lengths of time, such as `90s`, `1h` and `14 days`."""

import functools
import re
from datetime import timedelta
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import AfterValidator

PAST = "past"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_FORM = re.compile(r"(\d{1,9}(?:\.\d{1,6})?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)")
_LONGEST = 100 * 366 * 86_400


@functools.lru_cache(maxsize=1024)
def seconds(duration: str) -> Fraction:
    return Fraction(duration[:-1]) * _SECONDS[duration[-1]]


def spelled(length: timedelta) -> str:
    """In the largest unit, up to days, of which it is a whole number."""
    microseconds = length // timedelta(microseconds=1)
    for unit in "dhms":
        count, rest = divmod(microseconds, _SECONDS[unit] * 1_000_000)
        if not rest:
            return f"{count}{unit}"
    return f"{length.total_seconds():f}".rstrip("0") + "s"


def shortest(text: str) -> str:
    """In its shortest spelling, which is also what ends a feature's name."""
    # A capital M is months to many, and minutes to others.
    form = _FORM.fullmatch("0s" if text == "0" else text.strip().lower()) if not text.endswith("M") else None
    if not form or seconds(short := form[1] + form[2][0]) > _LONGEST:
        raise ValueError(f'"{text}" is not a length of time up to 100 years. Write it like 90s, 15m, 6h, 7d or 4w')
    return short if seconds(short) else "0s"


def _window(text: str) -> str:
    if text.strip().lower() == PAST:
        return PAST
    if not seconds(short := shortest(text)):
        raise ValueError(f'a window of {text} holds nothing. Give a length of time, or "{PAST}"')
    return short


Duration = Annotated[str, AfterValidator(shortest)]
Window = Annotated[str, AfterValidator(_window)]
# How a number stands for a time: as so many of a unit since 1970, as a spreadsheet's day number, or as a date's digits.
TimeUnit = Literal["s", "ms", "us", "ns", "m", "h", "d", "w", "spreadsheet", "yyyymmdd"]
