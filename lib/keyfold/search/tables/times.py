"""Finds the column that says when each of a table's rows happened."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from keyfold.engine.input.timing import DAY
from keyfold.errors import InputError, listing
from keyfold.io.types import is_number, is_time
from keyfold.plan.names import is_named_as_id
from keyfold.plan.time_columns import YEAR, Time, are_dates, are_midnights_somewhere, are_times_in_text, number_as_time
from keyfold.search import roles
from keyfold.search.tables.table import SampledTable


def time_in(table: SampledTable, column: str, unit: str | None) -> Time:
    return Time.of(column, table.columns[column], unit)


def may_be_later(time: Time, other: Time) -> float:
    """By how many seconds a time may be later than it seems beside another: as a date, or on an unknown clock."""
    known = (each.seconds[~np.isnan(each.seconds)] for each in (time, other))
    is_date, is_other_date = (are_dates(seconds, DAY) or are_midnights_somewhere(seconds, DAY) for seconds in known)
    has_zone, has_other_zone = (bool(getattr(t.type, "tz", None)) for t in (time, other))
    is_on_other_clock = has_zone != has_other_zone and is_time(time.type) and is_time(other.type)
    return DAY * ((is_date and not is_other_date) + is_on_other_clock)


def possible_times(table: SampledTable, main: SampledTable, job_time: Time) -> list[Time]:
    """Every date, and each number that is a time on the job's own clock."""
    times = [time for name in table.stored for time in _as_time(table, name, job_time)]
    if not (times or table.given.get("time")):
        _refuse_unread_times(table)
    if times or is_time(main.columns[job_time.column].type):
        return times
    # To miss a time would show every row the table's future, so failing all else its spread alone may tell.
    numbers = [name for name in table.stored if is_number(table.columns[name].type) and not is_named_as_id(name)]
    unlinked = [name for name in numbers if not main.has(name) and table.profile(name).distinct > 2]
    return [time for name in unlinked if (time := time_in(table, name, job_time.unit)).is_spread_like(job_time)]


def _refuse_unread_times(table: SampledTable) -> None:
    """Or else the table would be seen whole."""
    for name in (name for name in table.stored if not is_named_as_id(name)):
        if (column := table.columns[name]).type in ("string", "int64") and are_times_in_text(column):
            raise InputError(
                f'the table "{table.name}" has times in "{name}" that init cannot read. Save them as timestamps, or if '
                f"it tells of nothing that happens later, add --set tables.{table.name}.static=true."
            )


def _as_time(table: SampledTable, name: str, job_time: Time) -> Iterator[Time]:
    column = table.columns[name]
    if column.null_count == len(column):
        return
    if is_time(column.type):
        yield time_in(table, name, None)
    elif column.type == "string" and roles.type_in_disguise(table.profile(name)) == "timestamp":
        sql = f"try_cast({roles.quoted(name)} as timestamp)"
        yield replace(Time.of(name, table.evaluate(sql), None), sql=sql)
    elif time := number_as_time(name, column, job_time):
        yield time


def choose_time(table: SampledTable, times: list[Time], job_time: Time) -> Time | None:
    """The one time among several that can be the rows' own. To guess between two could let the future in."""
    # Of columns that fall on the same days, such as a date and its timestamp, the latest is safe.
    times = sorted(times, key=lambda time: -np.nanmean(time.seconds))
    times = [time for place, time in enumerate(times) if not any(_restates(time, other) for other in times[:place])]
    # A date of birth, say, lies long before the job's rows.
    start = job_time.seconds.min() - max(np.ptp(job_time.seconds), YEAR)
    times = [time for time in times if np.nanquantile(time.seconds, 0.99) >= start] or times[:1]
    if len(times) > 1:
        names = [name for name in table.columns if any(time.column == name for time in times)]
        raise InputError(
            f'the table "{table.name}" has several times: {listing(names)}. '
            f"Name the one from which a row's values are known, with --set tables.{table.name}.time=COL."
        )
    return times[0] if times else None


def _restates(time: Time, other: Time) -> bool:
    return np.array_equal(time.seconds // DAY, other.seconds // DAY, equal_nan=True) and not (
        (time.seconds % DAY).any() and (time.seconds != other.seconds).any()
    )
