"""Reads a time that the user gives, such as the start of a range, as the job reads its own."""

import datetime
import numbers
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from keyfold.engine.input.rows import Rows
from keyfold.errors import InputError, InputValueError
from keyfold.io.arrays import texts, to_arrow
from keyfold.io.times import parse_times
from keyfold.io.types import is_number
from keyfold.plan.plan import Plan

Moment = str | float | datetime.date | np.datetime64  # A datetime and a pandas Timestamp are dates too.


def ticks_at(moment: Moment, plan: Plan, option: str) -> int:
    """In the ticks of `Timing.times`. `option` is how messages call it.

    A number counts what the time column's numbers do. A date or a time with no zone is read on that column's clock.
    """
    if not (timing := plan.reader.labelling.timing):
        raise InputValueError(f"{option}: the job's rows have no time. Leave this out, or set `data.time`.")
    column, zone = plan.column_types[""][timing.column], plan.job.data.time_zone
    value = _as_number(moment) if is_number(column) else None
    if value is None:
        value = parse_times(texts([_as_text(moment)]))
    if value.null_count:
        forms = "a number, or a time" if is_number(column) else "a date or a time,"
        raise InputValueError(f'{option}: "{moment}" is no time. Give {forms} like 2024-03-01 or 2024-03-01T12:00.')
    has_instants = bool(getattr(column, "tz", None)) or (
        is_number(column) and timing.unit not in ("yyyymmdd", "spreadsheet")
    )
    if getattr(value.type, "tz", None):
        if not (has_instants or timing.zone or zone):
            raise InputValueError(
                f'{option}: "{moment}" has a time zone, and "{timing.column}" has none. '
                "Leave the zone out, or set `data.time_zone`."
            )
        timing = replace(timing, zone=None)
    elif has_instants and not is_number(value.type):
        timing = replace(timing, zone=zone or getattr(column, "tz", None))
    if pa.types.is_timestamp(value.type):
        value = value.cast(timing.timestamp_type(value.type.tz), safe=False)
    try:
        return int(timing.times(Rows(1, {timing.column: value}))[0])
    except InputError as error:
        raise InputValueError(f"{option}: {error}") from None


def value_at(moment: Moment, plan: Plan, option: str) -> pa.Array:
    """As one value of the time column. It has a finer type where that column's cannot hold it."""
    ticks, timing = ticks_at(moment, plan, option), plan.reader.labelling.timing
    assert timing
    own = plan.column_types[""][timing.column]
    for type_ in own, pa.float64() if is_number(own) else timing.timestamp_type(getattr(own, "tz", None)):
        value = timing.value_from(ticks, type_)
        if abs(timing.times(Rows(1, {timing.column: value}))[0] - ticks) < timing.ticks_per_second // 10**6:
            return value
    raise InputValueError(f'{option}: "{timing.column}" cannot hold "{moment}". Give a time that it can.')


def _as_number(moment: Moment) -> pa.Array | None:
    if isinstance(moment, str | numbers.Real) and not isinstance(moment, bool):
        for kind in np.int64, np.float64:  # A float would round a count of nanoseconds.
            with suppress(ValueError, OverflowError):
                return to_arrow(number := np.array([kind(str(moment))]), np.isfinite(number))
    return None


def _as_text(moment: Moment) -> str:
    return moment.isoformat() if isinstance(moment, datetime.date) else str(moment).strip()
