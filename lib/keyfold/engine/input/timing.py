"""When a row happened and when its label became known, in whole ticks so that a window's edges are exact."""

from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as kinds

from keyfold.config import durations
from keyfold.config.durations import TimeUnit
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.kernel import Counts, Flags, Floats
from keyfold.errors import InputError
from keyfold.io.arrays import Array, present, raw, to_arrow
from keyfold.io.time_units import guess_unit

Ticks = TypeVar("Ticks", int, Counts)
FOREVER = 2**63 - 1
DAY = 86_400
_FURTHEST = 2**62  # Leaves room to add a delay or take off a window.
_MOST_SECONDS = 10**11  # The year 5138. As milliseconds it is 1973.
_SECONDS: dict[str, Fraction | int] = {"ns": Fraction(1, 10**9), "us": Fraction(1, 10**6), "ms": Fraction(1, 1000)}
_SECONDS |= {"s": 1, "m": 60, "h": 3600, "d": DAY, "w": 7 * DAY, "spreadsheet": DAY, "yyyymmdd": DAY}
_SPREADSHEET_1970 = 25_569


@dataclass(frozen=True)
class Timing:
    column: str
    ticks_per_second: int
    unit: TimeUnit | None = None  # Of a time that is a number. None for seconds, where the job does not say so.
    setting: str = "data"  # The section that names the column.
    delay: int = 0  # The ticks after which a row of another table can be seen. `times` includes them.
    label_delay: str | None = None
    label_known: str | None = None
    label_every: str | None = None
    zone: str | None = None  # Where the clock hangs that `column` was read from, unless it holds instants.
    known_zone: str | None = None  # The same for `label_known`.

    def ticks(self, duration: str | None) -> int:
        if duration == durations.PAST:
            return FOREVER
        return round(durations.seconds(duration) * self.ticks_per_second) if duration else 0

    def is_after(self, ticks: int, microseconds: int) -> bool:
        """Where ticks are finer than microseconds, whether it may be."""
        return self.microseconds(ticks) + (self.ticks_per_second > 10**6) > microseconds

    def timestamp_type(self, zone: str | None) -> pa.DataType:
        """The type whose values are ticks."""
        return pa.timestamp("us" if self.ticks_per_second == 10**6 else "ns", zone)

    def times(self, rows: Rows) -> Counts:
        def read() -> Counts:
            ticks, known = self.in_ticks(rows, self.column)
            if not known.all():
                raise InputError(
                    f'the time "{self.column}" is missing in some rows. '
                    f"Mend them, or set `{self.setting}.where: {self.column} is not null`."
                )
            return ticks + self.delay if self.delay else ticks

        return rows.once(("times", self.column, self.unit, self.delay, self.zone), read)

    def check_beside(self, new: tuple[int, int] | None, saved: tuple[int, int] | None) -> None:
        """Each is a first and a last time. A number in a coarser unit, such as 20240131, is read as one in 1970."""
        year = self.ticks("365d")
        if new and saved and self.delay < new[0] <= new[1] < year and saved[0] > 10 * year:
            raise InputError(
                f'"{self.column}" lies in 1970 in the new rows, and decades later in the earlier ones, so it has '
                "another unit. Give it the same in every file."
            )

    def label_times(self, rows: Rows) -> Counts:
        """FOREVER where it is not known when. Never before the row's own time, or the row would see its label."""
        times = self.times(rows)
        if self.label_known is None:
            return times + self.ticks(self.label_delay)
        ticks, known = self.in_ticks(rows, self.label_known)
        if known.any():
            # Before 1973 a number may count from anywhere. After it, half of a time is no slip of a clock.
            is_early = times.min() > max(2 * ticks[known].max(), 10**8 * self.ticks_per_second)
            # A timestamp in the year 9999 stands for never. A number that far off counts something finer.
            is_number = not kinds.is_temporal(rows.columns[self.label_known].type)
            is_late = is_number and int(ticks[known].min()) >= _MOST_SECONDS * self.ticks_per_second > int(times.max())
            if is_early or is_late:
                raise InputError(
                    f'"{self.label_known}" is decades {"earlier" if is_early else "later"} than "{self.column}" in '
                    "every row, so it has another unit. Save both as timestamps, or as numbers of one unit."
                )
        return np.where(known, np.maximum(ticks + self.ticks(self.label_delay), times), FOREVER)

    def label_arrivals(self, rows: Rows) -> Counts:
        """From when the state has each label, which is what a window may count on."""
        known = self.label_times(rows)
        return np.where(known == FOREVER, FOREVER, np.minimum(known, _FURTHEST) + self.ticks(self.label_every))

    def readable_ticks(self, rows: Rows) -> tuple[Counts, Flags]:
        """The times without any delay, and where there is one to read. To refuse the others is left to `times`."""
        if self.column in rows.columns:
            with suppress(InputError):
                return self.in_ticks(rows, self.column)
        return np.zeros(rows.count, np.int64), np.zeros(rows.count, bool)

    def microseconds(self, ticks: Ticks) -> Ticks:
        return ticks if self.ticks_per_second == 10**6 else ticks // (self.ticks_per_second // 10**6)

    def in_ticks(self, rows: Rows, name: str) -> tuple[Counts, Flags]:
        """A column of times, and where it is not missing."""
        ticks, known = self._on_its_clock(rows, name)
        if not (zone := self.zone if name == self.column else self.known_zone):
            return ticks, known
        # In the hour that clocks repeat, a row asks as early as it may be, and anything else is seen as late.
        is_asking = self.setting == "data" and name == self.column
        on_the_wall = to_arrow(ticks, type_=self.timestamp_type(None))
        ambiguous = "earliest" if is_asking else "latest"
        return raw(pc.assume_timezone(on_the_wall, zone, ambiguous=ambiguous, nonexistent="latest")), known

    def value_from(self, ticks: int, type_: pa.DataType) -> pa.Array:
        """The first value that a time column of this type can have, from an instant on."""
        if self.zone:
            ticks = int(raw(pc.local_timestamp(pa.array([ticks], self.timestamp_type(self.zone))))[0])
        unit = type_.unit if kinds.is_timestamp(type_) else "d" if kinds.is_date(type_) else self.unit or "s"
        per_unit, start = int(_SECONDS[unit] * self.ticks_per_second), _SPREADSHEET_1970 * (unit == "spreadsheet")
        whole = -(-ticks // per_unit)
        if unit == "yyyymmdd":
            return pa.array([int(str(np.datetime64(whole, "D")).replace("-", ""))])
        if kinds.is_temporal(type_):
            return pa.array([whole], type_)
        if kinds.is_integer(type_):
            return pa.array([whole + start])
        step = self._float_step(per_unit)
        value = float(Fraction(-(-ticks // step) * step, per_unit) + start)
        is_rounded_down = self._on_its_clock(Rows(1, {"": pa.array([value])}), "")[0][0] < ticks
        return pa.array([np.nextafter(value, np.inf) if is_rounded_down else value])

    def _float_step(self, per_unit: Fraction | int) -> int:
        """A float holds a day's fraction to about a microsecond, so it is rounded to what a spreadsheet shows."""
        return self.ticks_per_second // 1000 if per_unit >= DAY * self.ticks_per_second else 1

    def _on_its_clock(self, rows: Rows, name: str) -> tuple[Counts, Flags]:
        column = rows.columns[name]
        values = raw(column) if kinds.is_temporal(column.type) or kinds.is_integer(column.type) else floats(column)
        known = present(column) & (values == values)
        values = values if known.all() else np.where(known, values, 0)
        furthest = max(float(values.max()), -float(values.min())) if len(values) else 0
        if kinds.is_temporal(column.type):
            unit = column.type.unit if kinds.is_timestamp(column.type) else "d"
        elif (unit := self.unit or "s") == "spreadsheet":
            values = values.astype(np.float64) - _SPREADSHEET_1970
        elif unit == "yyyymmdd":
            values = self._days(name, np.where(known, values, 19700101))
            furthest = float(np.abs(values).max(initial=0))
        elif self.unit is None and furthest >= _MOST_SECONDS:
            guess = guess_unit(furthest, furthest)
            raise InputError(
                f'"{name}" holds {furthest:.0f}, which is too large for seconds since 1970. Say what it counts, as in '
                f"`{self.setting}.time_unit: {guess}`, or derive a timestamp from it."
            )
        per_unit = _SECONDS[unit] * self.ticks_per_second
        if furthest * per_unit > _FURTHEST:
            raise InputError(f'"{name}" holds a time too far from 1970. Mend it, or check `{self.setting}.time_unit`.')
        if values.dtype.kind != "f":
            return values.astype(np.int64, copy=False) * int(per_unit), known
        step = self._float_step(per_unit)
        return np.round(values * float(per_unit / step)).astype(np.int64) * step, known

    def _days(self, name: str, digits: Array) -> Counts:
        days, are_dates = days_of_digits(digits)
        if not are_dates.all():
            raise InputError(
                f'"{name}" holds {digits[~are_dates][0]:.15g}, which is no date like 20240131. '
                f"Mend it, or check `{self.setting}.time_unit`."
            )
        return days


def as_seconds(numbers: Floats, unit: str) -> Floats:
    """Since 1970, with NaN for a number that is no time in this unit."""
    if unit == "yyyymmdd":
        days, are_dates = days_of_digits(np.nan_to_num(numbers))
        return np.where(are_dates, days * DAY, np.nan)
    length = Fraction(_SECONDS[unit])
    return (numbers - _SPREADSHEET_1970 * (unit == "spreadsheet")) * length.numerator / length.denominator


def days_of_digits(digits: Array) -> tuple[Counts, Flags]:
    """Days since 1970 from numbers such as 20240131, and which of them are dates."""
    whole = np.clip(digits, 0, 99_999_999).astype(np.int64)
    year, month, day = whole // 10_000, whole // 100 % 100, whole % 100
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    is_date = (whole == digits) & (year >= 1000) & (month >= 1) & (month <= 12) & (dates.astype(months.dtype) == months)
    return dates.astype(np.int64), is_date


def ticks_per_second(has_nanoseconds: bool) -> int:
    """Microseconds, unless a column has finer times."""
    return 10**9 if has_nanoseconds else 10**6
