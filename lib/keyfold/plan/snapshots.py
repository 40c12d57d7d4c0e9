"""Checks `data.snapshots` against its table's columns, and works out the cut-offs."""

import calendar
import datetime
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, islice, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config import durations
from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.config.snapshots import MONTH, MOST_CUTOFFS, PLACE, Snapshots
from keyfold.config.tables import Role
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import Source
from keyfold.engine.input.timing import FOREVER, Timing
from keyfold.engine.snapshots.job import Cutoff
from keyfold.engine.snapshots.label import Aggregate, Label
from keyfold.errors import InputError
from keyfold.features.resolver import TableResolver
from keyfold.io.aggregate_sql import FUNCTIONS, AggregateCall, split_aggregates
from keyfold.io.arrays import raw, to_arrow
from keyfold.io.expressions import Expression, compile_expression, names_in
from keyfold.io.inputs import Types
from keyfold.io.types import describe, is_number, is_time
from keyfold.plan.moments import ticks_at
from keyfold.plan.plan import Plan, compile_plan, resolve
from keyfold.plan.tables import columns_in

_LABEL = f"{PLACE}.label"
_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(microseconds=1)


def job_of_events(job_file: JobFile) -> JobFile:
    """The job, cut down to the table that its snapshots are made from. That table keeps its role."""
    job = job_file.job
    assert job.data.snapshots
    name, role = job.data.snapshots.table, job.table_role(job.data.snapshots.table)
    tables = {each: table for each, table in job.tables.items() if each == name or f"tables.{each}" == role}
    about_rows = {"target", "positive", "classes", "weight", "exposure", "join", "where", "columns"}
    data = job.data.model_dump(exclude=about_rows) | {"snapshots": None, "train": PLACE}
    events = Job.with_code({"data": data, "tables": tables, "output": job.output}, job.code)
    with_snapshots = events.model_copy(
        update={"data": events.data.model_copy(update={"snapshots": job.data.snapshots})}
    )
    return replace(job_file, job=with_snapshots, entry_numbers=())


@dataclass(frozen=True)
class SnapshotPlan:
    """Its times are in microseconds, on the clock that the events are stored by."""

    settings: Snapshots
    plan: Plan  # It reads and joins the table, and has no features.
    source: Source
    label: Label
    types: Types  # Of the table's columns, with those that are joined and derived.

    @classmethod
    def of(cls, events: JobFile, tables: Mapping[Role, Types]) -> "SnapshotPlan":
        """`events` is what `job_of_events` gave."""
        settings, time = events.job.data.snapshots, str(events.job.data.time)
        assert settings
        table = _resolved(events, {**tables, "train": {time: pa.null()}})
        assert table.source.timing
        inputs = {**tables, "train": {time: _cutoff_type(table.types[table.source.timing.column])}}
        table = _resolved(events, inputs)
        key = [name for name in settings.key if table.is_column(f"{PLACE}.key", name)]
        label = _label(settings.label, table, {name: table.types[name] for name in key} | inputs["train"])
        plan = compile_plan(events, inputs)
        events.faults.raise_any()
        assert label and table.source.timing
        source = replace(table.source, timing=replace(table.source.timing, delay=0, zone=None))
        return cls(settings, plan, source, label, dict(table.types))

    @property
    def needs(self) -> set[str]:
        return self.source.with_sources([*self.settings.key, *self.label.needs])

    @property
    def overlap(self) -> int:
        """For about how many cut-offs one event makes its key active."""
        return _length(self.settings.active) // _length(self.settings.longest_step) + 1

    @property
    def lacks_unit(self) -> bool:
        return is_number(self._type) and not self.plan.job.data.time_unit

    def cutoffs(self, newest: int) -> list[Cutoff]:
        """`newest` is the time of the table's last event."""
        settings, start = self.settings, self._moment("start", self.settings.start)
        if (end := self._moment("end", settings.end) if settings.end else FOREVER) < start:
            raise self.error(
                f"{PLACE}.end", f"{settings.end} is before the start, {settings.start}. Give a later time."
            )
        times = [*islice(takewhile(min(end, newest).__ge__, self._times_from(start)), MOST_CUTOFFS + 1)]
        if len(times) > MOST_CUTOFFS:
            raise self.error(
                f"{PLACE}.every",
                f"from {settings.start} to {self.shown(min(end, newest))} there are over {MOST_CUTOFFS:,} cut-offs, "
                "which is the most that a job may have. Lengthen `every`, or move `start` or `end`.",
            )
        active, horizon = _length(settings.active), _length(settings.horizon)
        ends = (time + horizon if time + horizon <= newest else time for time in times)
        return [
            Cutoff(self.shown(time), self._exact_value(time), time - active, time, horizon_end)
            for time, horizon_end in zip(times, ends, strict=True)
        ]

    def shown(self, time: int) -> str:
        value = self._value(time)
        if not pa.types.is_timestamp(value.type):
            return value.cast(pa.string())[0].as_py()
        text = str(np.datetime64(time, "us")).removesuffix(".000000")
        return f"{text}Z" if value.type.tz else text.removesuffix("T00:00:00")

    def error(self, place: str, message: str) -> InputError:
        self.plan.job_file.faults.add(place, message)
        return self.plan.job_file.faults.error()

    @property
    def _timing(self) -> Timing:
        assert self.plan.reader.labelling.timing
        return self.plan.reader.labelling.timing

    @property
    def _type(self) -> pa.DataType:
        return self.plan.column_types[""][self._timing.column]

    def _moment(self, setting: str, text: str) -> int:
        try:
            time = self._timing.microseconds(ticks_at(text, self.plan, f"{PLACE}.{setting}"))
        except InputError as error:
            raise self.error(*str(error).split(": ", 1)) from None
        return _on_the_wall(time, self._timing.zone)

    def _times_from(self, start: int) -> Iterator[int]:
        if self.settings.every != MONTH:
            yield from count(start, _length(self.settings.every))
            return
        has_wall_times = self._timing.unit in ("yyyymmdd", "spreadsheet") if is_number(self._type) else True
        own_zone = getattr(self._type, "tz", None)
        zone = (self.plan.job.data.time_zone or own_zone) if own_zone or not has_wall_times else None
        first = _EPOCH + _on_the_wall(start, zone) * _MICROSECOND
        yield start
        for months in range(first.year * 12 + first.month, (datetime.MAXYEAR + 1) * 12):
            year, month = months // 12, months % 12 + 1
            day = min(first.day, calendar.monthrange(year, month)[1])
            yield _as_instant((first.replace(year, month, day) - _EPOCH) // _MICROSECOND, zone)

    def _value(self, time: int) -> pa.Array:
        return replace(self._timing, zone=None).value_from(time * (self._timing.ticks_per_second // 10**6), self._type)

    def _exact_value(self, time: int) -> pa.Array:
        value, timing = self._value(time), replace(self._timing, zone=None)
        is_exact = timing.microseconds(int(timing.times(Rows(1, {timing.column: value}))[0])) == time
        if not (is_exact or pa.types.is_floating(value.type)):
            assert self.source.timing
            raise self.error(
                PLACE,
                f'a cut-off falls between two values of "{self.source.timing.column}", which holds only dates or whole '
                "numbers. Make `start` and `every` whole days, or whole numbers of its unit.",
            )
        return value


def _resolved(events: JobFile, inputs: Mapping[Role, Types]) -> TableResolver:
    assert events.job.data.snapshots
    table = resolve(events, inputs, lambda _: None, {})[0].tables[events.job.data.snapshots.table]
    events.faults.raise_any()
    assert table
    return table


def _cutoff_type(time: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(time) or pa.types.is_null(time):
        return pa.timestamp("us", getattr(time, "tz", None))
    return time if is_time(time) else pa.int64() if pa.types.is_integer(time) else pa.float64()


def _length(duration: str) -> int:
    return max(round(durations.seconds(duration) * 10**6), 1)


def _on_the_wall(instant: int, zone: str | None) -> int:
    column = to_arrow(np.array([instant]), type_=pa.timestamp("us", zone))
    return int(raw(pc.local_timestamp(column))[0])


def _as_instant(on_the_wall: int, zone: str | None) -> int:
    column = to_arrow(np.array([on_the_wall]), type_=pa.timestamp("us"))
    return int(raw(pc.assume_timezone(column, zone or "UTC", ambiguous="earliest", nonexistent="latest"))[0])


def _label(sql: str, table: TableResolver, of_rows: Types) -> Label | None:
    """`of_rows` are the key and the cut-off, which it may use outside its aggregates."""
    try:
        outer, calls = split_aggregates(sql)
        loose = sorted(columns_in(outer, table.types).difference(of_rows))
        if loose or not calls:
            cause = f'"{loose[0]}" is outside any aggregate' if loose else "this is not an aggregate"
            raise InputError(
                f"{cause}, and a label sums up a key's events in the horizon. "
                f'Use {FUNCTIONS}, as in "count(*) = 0" or "max(amount) > 100".'
            )
        aggregates = {name: _aggregate(call, table) for name, call in calls.items()}
        types = of_rows | {name: aggregate.type for name, aggregate in aggregates.items()}
        expression = compile_expression(_LABEL, outer, types, table.job.code["functions"])
        if not (is_number(expression.type) or pa.types.is_string(expression.type)):
            raise InputError(f"this gives {describe(expression.type)}. Make it a condition, a number or a text.")
    except InputError as error:
        table.fault(_LABEL, str(error))
        return None
    return Label(aggregates, expression)


def _aggregate(call: AggregateCall, table: TableResolver) -> Aggregate:
    def compiled(sql: str) -> Expression:
        return compile_expression(_LABEL, sql, table.types, table.job.code["functions"])

    condition = compiled(f"({call.condition})::boolean") if call.condition else None
    if call.argument is None:
        return Aggregate(call.function, None, pa.null(), condition)
    argument = compiled(call.argument)
    is_column = len(argument.needs) == 1 and names_in(call.argument) == {call.argument.strip('"').casefold()}
    type_ = table.types[argument.needs[0]] if is_column else argument.type
    if call.function in ("sum", "avg") and not (is_number(type_) or pa.types.is_null(type_)):
        raise InputError(f"{call.function}() needs numbers, and {call.argument} is {describe(type_)}. Cast it.")
    if pa.types.is_nested(type_):
        raise InputError(f"{call.argument} holds several values in a row. Give {call.function}() a plain one.")
    return Aggregate(call.function, argument.needs[0] if is_column else argument, type_, condition, call.is_distinct)
