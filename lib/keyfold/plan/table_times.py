"""What a full build settles about its tables' times from a sample of their values, before any row is counted."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.job import Job
from keyfold.config.zones import UTC, is_utc
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import OWN_TABLE, Source
from keyfold.engine.input.timing import DAY, Timing
from keyfold.engine.kernels.kernel import Counts
from keyfold.engine.operators.global_statistics import StatisticValues
from keyfold.errors import InputError
from keyfold.io.arrays import raw, texts, to_arrow
from keyfold.io.types import decoded, is_number, is_time
from keyfold.plan.names import is_named_as_id
from keyfold.plan.time_columns import Time, are_dates, are_midnights_somewhere, are_times_in_text, number_as_time
from keyfold.plan.times import DATE_DELAYS, LABEL_KNOWN, seen_whole

SampleReader = Callable[[Source, Collection[str]], Sequence[Rows]]  # Some columns of a source's rows, from all over it.


def date_delays(
    timing: Timing, sources: Sequence[Source], zones: Collection[str], sample: SampleReader
) -> StatisticValues:
    """For each source whose times are coarser than the job's, the time by which they are surely past.

    A row with only a date may have happened at any time of that day, so no row of that day may see it. `zones` are
    those that the job has to do with.
    """
    own = _SampledTimes(Source(timing=timing), timing.column, zones, sample)
    columns = {
        source.timing.setting: replace(own, source=source, column=source.timing.column)
        for source in sources
        if source.timing and (source.table, source.timing.column) != (OWN_TABLE, timing.column)
    }
    if timing.label_known:
        columns[LABEL_KNOWN] = replace(own, column=timing.label_known)
    steps = {setting: column.step() for setting, column in columns.items()}
    delays = {setting: step for setting, step in steps.items() if step and own.is_finer_than(step)}
    return {DATE_DELAYS: pa.table({"of": texts([*delays]), "delay": texts([*delays.values()])})} if delays else {}


@dataclass(frozen=True)
class _SampledTimes:
    source: Source
    column: str
    zones: Collection[str]
    sample: SampleReader

    @cached_property
    def _values(self) -> pa.Array:
        return _column(self.sample(self.source, [self.column]), self.column).drop_null()

    @cached_property
    def _timing(self) -> Timing:
        assert self.source.timing
        return replace(self.source.timing, zone=None, known_zone=None)

    @cached_property
    def _ticks(self) -> Counts:
        if not len(values := self._values):
            return np.empty(0, np.int64)
        ticks, known = self._timing.in_ticks(Rows(len(values), {self.column: values}), self.column)
        return ticks[known]

    @property
    def _are_instants(self) -> bool:
        is_since_1970 = is_number(self._values.type) and self._timing.unit in (None, "s", "ms", "us", "ns")
        return is_since_1970 or bool(getattr(self._values.type, "tz", None))

    @property
    def _are_daily(self) -> bool:
        """Whether they are the midnights of a zone that is not known, or dates that were stamped at noon."""
        day = self._timing.ticks("1d")
        may_be_dates = self._are_instants or bool((self._ticks % day == day // 2).all())
        return may_be_dates and are_midnights_somewhere(self._ticks, day)

    def _on_each_clock(self) -> Iterator[Counts]:
        """The times as they are stored and, if they are instants, as the clocks of each zone show them."""
        yield self._ticks
        zones = {*self.zones, getattr(self._values.type, "tz", None) or UTC} if self._are_instants else ()
        for zone in (zone for zone in zones if not is_utc(zone)):
            yield raw(pc.local_timestamp(to_arrow(self._ticks, type_=self._timing.timestamp_type(zone))))

    def step(self) -> str | None:
        """A day if its times are dates, or else the unit of which they are whole numbers."""
        unit, day = self._timing.unit, self._timing.ticks("1d")
        is_whole = unit in ("w", "h", "m") and not (self._ticks % self._timing.ticks(f"1{unit}")).any()
        if is_whole and unit == "w":
            return "1w"
        if self._are_daily or any(are_dates(times, day) for times in self._on_each_clock()):
            return "1d"
        return f"1{unit}" if is_whole else None

    def is_finer_than(self, step: str) -> bool:
        length = self._timing.ticks(step)
        if step == "1d" and self._are_daily:
            return False
        return all((times % length).any() for times in self._on_each_clock())


def check_untimed(
    job: Job, timing: Timing, types: Mapping[Source, Mapping[str, pa.DataType]], sample: SampleReader
) -> None:
    """Refuses a table that would be seen whole, though it has times as numbers or as text."""
    if not (untimed := [source for source in types if not (source.timing or job.tables[source.name].static)]):
        return
    own = _column(sample(Source(timing=timing), [timing.column]), timing.column).drop_null()
    job_time, keys = Time.of(timing.column, own, timing.unit), job.shared_keys()
    for source in untimed if len(own) else ():
        for name, type_ in types[source].items():
            # An account number may well look like seconds since 1970.
            may_be_time = pa.types.is_string(type_) or (is_number(type_) and name not in keys)
            if may_be_time and _holds_times(name, _column(sample(source, [name]), name), job_time):
                raise InputError(f"tables.{source.name}: {seen_whole(name)}")


def _holds_times(name: str, values: pa.Array, job_time: Time) -> bool:
    if pa.types.is_string(values.type):
        return are_times_in_text(values)
    if not is_number(values.type) or is_named_as_id(name):
        return False
    is_on_own_clock = not is_time(job_time.type) and job_time.span > DAY
    return bool(
        number_as_time(name, values, job_time)
        or (pa.types.is_integer(values.type) and are_times_in_text(values))
        or (is_on_own_clock and Time.of(name, values, job_time.unit).is_spread_like(job_time))
    )


def _column(parts: Sequence[Rows], name: str) -> pa.Array:
    """Test rows may lack it."""
    return pa.concat_arrays([decoded(rows.columns[name]) for rows in parts if name in rows.columns] or [pa.nulls(0)])
