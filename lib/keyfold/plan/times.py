"""Checks the columns that hold times, their units, and how fresh the labels are promised to be."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from keyfold.config import durations
from keyfold.config.features import family_of
from keyfold.config.job import Job
from keyfold.config.tables import Role
from keyfold.engine.aggregates.totals import TotalsBySource
from keyfold.engine.input.labelling import LATEST
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import Source
from keyfold.engine.input.timing import DAY, FOREVER, Timing, ticks_per_second
from keyfold.engine.operators.global_statistics import GlobalStatistic, StatisticValues
from keyfold.errors import InputError
from keyfold.features.resolver import Resolver, TableResolver
from keyfold.io.arrays import raw, texts, to_arrow
from keyfold.io.inputs import Inputs, Types
from keyfold.io.time_units import Guess, guess_unit
from keyfold.io.types import describe, is_number, is_time
from keyfold.plan.clocks import Clock
from keyfold.plan.time_columns import FORMS, forms_of

# For each guess at a unit that is not seconds, what the numbers look like and what to use.
_REMEDIES: dict[Guess | None, tuple[str, str]] = {
    "yyyymmdd": ("dates", "`data.time_unit: yyyymmdd`"),
    "digits": ("the digits of dates", "a timestamp made in `derive`, as by make_date(...)"),
    "spreadsheet": ("a spreadsheet's dates", "`data.time_unit: spreadsheet`"),
    "days or hours": ("days or hours", "`data.time_unit: d` or `h`"),
    "calendar": ("days, hours or the digits of dates", "`data.time_unit`, or a timestamp made in `derive`"),
}
# What a build learns: the delay of each table whose times are only dates, by its section, and that of `label_known`.
DATE_DELAYS, LABEL_KNOWN = "delays-of-dates", "data.label_known"
_WRITTEN_ZONE = "zone-of-text"
_OTHER_UNIT = 30  # Times of one unit that differ by this factor, and never overlap, are not met with.


@dataclass(frozen=True)
class TimeSpan(GlobalStatistic):
    """How far the test rows reach past the labels. On the way it refuses numbers that do not look like seconds."""

    timing: Timing
    longest: float  # The job's longest length of time in seconds, or 0 if the unit is not in doubt.

    @property
    def identity(self) -> tuple[object, ...]:
        return ("time span", self.timing.column)

    @property
    def needs(self) -> list[str]:
        return [self.timing.column]

    def share(self, rows: Rows) -> pa.Table:
        """Each is the greatest of something, so that shares merge alike."""
        times = self.timing.times(rows)
        labelled = times[rows.labelling.target.has_label(rows)] if rows.labelling else times[:0]
        labelled = times if LATEST in rows.columns else labelled  # A table of labels has the young rows' reports too.
        ends = {"-first": -times, "last": times, "labelled": labelled, "test": times[:0] if rows.labelling else times}
        share = {name: values.max(initial=-FOREVER) for name, values in ends.items()}
        if self.longest:
            forms = forms_of(rows.floats(self.timing.column))
            share |= {f"not {form}": form not in forms for form in FORMS}
        return pa.table({name: to_arrow(np.array([value], np.int64)) for name, value in share.items()})

    def merge(self, shares: pa.Table, saved: pa.Table | None) -> pa.Table:
        span = {name: raw(shares[name].combine_chunks()).max(keepdims=True) for name in shares.column_names}
        if self.longest and span["last"][0] > -FOREVER:
            self._check_unit({name: int(values[0]) for name, values in span.items()})
        return pa.table({name: to_arrow(values) for name, values in span.items()})

    def _check_unit(self, span: Mapping[str, int]) -> None:
        first, last = (ticks / self.timing.ticks_per_second for ticks in (-span["-first"], span["last"]))
        forms = [form for form in FORMS if not span[f"not {form}"]]
        if (guess := guess_unit(first, last, forms, self.longest)) in _REMEDIES:
            looks, remedy = _REMEDIES[guess]
            raise InputError(
                f'data.time: "{self.timing.column}" runs from {first:.12g} to {last:.12g}, which looks like {looks} '
                f"rather than seconds. Use {remedy}. If it does count seconds, set `data.time_unit: s`."
            )


def longest_duration(job: Job) -> float:
    """In seconds. 0 if nothing depends on the unit of the times."""
    lengths = [job.data.label_delay, job.folds.gap, *(table.delay for table in job.tables.values())]
    lengths += [job.data.label_table.final_after] if job.data.label_table else []
    lengths += [job.data.label_every or "1d"] if job.has_label_windows else []
    for entry in job.features:
        lengths += [*getattr(entry, "window", ()), *getattr(entry, "half_life", ())]
        lengths += ["1s"] if family_of(entry) == "since" or getattr(entry, "tables", None) else []
        lengths += ["1d"] if "slope" in getattr(entry, "stats", ()) else []
    return float(max((durations.seconds(n) for n in lengths if n and n != durations.PAST), default=0))


def timing_for(resolver: Resolver, inputs: Mapping[Role, Types]) -> Timing | None:
    job, data = resolver.job, resolver.job.data
    if data.label_delay and data.label_known:
        resolver.fault("data.label_delay", '"label_known" says when each label is known already. Keep one of the two.')
    if not data.time:
        if data.label_delay or data.label_known or data.label_table:
            resolver.fault("data.time", "when a label is known is of no use without its row's time. Set this too.")
        return None
    columns = {"data.time": data.time} if resolver.is_column("data.time", data.time) else {}
    if data.label_known in job.derive:
        resolver.fault("data.label_known", "this must be an input column, so that its sources cannot feed the model.")
    elif data.label_known and data.label_known == data.target:
        resolver.fault("data.label_known", "this is the label itself. Name the column that says when it became known.")
    elif data.label_known and resolver.exists("data.label_known", data.label_known):
        columns["data.label_known"] = data.label_known
    types = [resolver.types[name] for setting, name in columns.items() if _holds_times(resolver, setting, name)]
    if len(types) == 2 and is_time(types[0]) and is_number(types[1]) and not data.time_unit:
        resolver.fault("data.label_known", _no_unit(str(data.label_known), data.time, "data"))
    in_tables = [inputs.get(job.table_role(n) or "train", {}).get(t.time or "") for n, t in job.tables.items()]
    has_nanoseconds = "ns" in [data.time_unit, *(table.time_unit for table in job.tables.values())] or any(
        pa.types.is_timestamp(type_) and type_.unit == "ns" for type_ in filter(None, [*types, *in_tables])
    )
    longest = longest_duration(job)
    timing = Timing(
        data.time,
        ticks_per_second(has_nanoseconds),
        unit=data.time_unit or (None if longest else "s"),
        label_delay=data.label_delay or _date_delay(resolver, LABEL_KNOWN),
        label_known=data.known_column,
        label_every=data.label_every or "1d",
    )
    own = _own_clock(resolver)
    known = Clock("data", str(data.label_known), resolver.types.get(data.label_known or ""), own.unit, own.zone)
    others = [known, *(_clock_of(job, name, type_) for name, type_ in zip(job.tables, in_tables, strict=True))]
    timing = replace(timing, zone=own.zone_beside(others, resolver), known_zone=known.zone_beside([own], resolver))
    is_in_doubt = bool(types and is_number(types[0]) and not timing.unit)
    if not (is_in_doubt or (job.has_label_windows and data.label_every is None)):
        return timing
    span = resolver.found(TimeSpan(timing, longest * is_in_doubt))
    if span is None or data.label_every is not None:
        return timing
    labelled, test = (int(raw(span[name].combine_chunks())[0]) for name in ("labelled", "test"))
    days = math.ceil((test - labelled) / (DAY * timing.ticks_per_second)) if labelled > -FOREVER else 1
    return replace(timing, label_every=f"{max(days, 1)}d")


def table_timing(resolver: Resolver, rows: TableResolver) -> Timing | None:
    """A table that is the job's own rows has their time, unless it names another."""
    data, table, section = resolver.job.data, resolver.job.tables[rows.name], f"tables.{rows.name}"
    column, timing = table.time or (None if table.path else data.time), resolver.labelling.timing
    if not column:
        if table.delay:
            resolver.fault(f"{section}.delay", f"a delay needs the time of the table's rows. Set `{section}.time`.")
        return None
    if not timing:
        resolver.fault(f"{section}.time", "the job's own rows have no time to look back from. Set `data.time`.")
        return None
    if not (rows.is_column(f"{section}.time", column) and _holds_times(rows, f"{section}.time", column)):
        return None
    ours, theirs = resolver.types.get(timing.column, pa.null()), rows.types[column]
    if is_time(ours) and is_number(theirs) and not table.time_unit:
        resolver.fault(f"{section}.time", _no_unit(column, timing.column, section))
    elif is_number(ours) and is_time(theirs) and not data.time_unit:
        resolver.fault(f"{section}.time", _no_unit(timing.column, column, "data"))
    own, clock = _own_clock(resolver), replace(_clock_of(resolver.job, rows.name, theirs), column=column)
    own.check_beside(clock, resolver)
    zone = clock.zone_beside([replace(own, zone=own.zone or timing.zone)], resolver)
    if default := _date_delay(resolver, section):
        resolver.defaults.setdefault(section, {})["delay"] = default
    delay = timing.ticks(table.delay or default)
    return Timing(column, timing.ticks_per_second, table.time_unit or timing.unit, section, delay, zone=zone)


def check_not_seen_whole(resolver: Resolver, rows: TableResolver) -> None:
    """By its columns' types and names. A full build looks at their values too."""
    time, table = resolver.job.data.time, resolver.job.tables[rows.name]
    is_seen_whole = table.path and not (table.time or table.delay or rows.holds_labels)
    times = [name for name, type_ in rows.types.items() if is_time(type_) or name == time]
    if time and times and is_seen_whole and not table.static:
        resolver.fault(f"tables.{rows.name}", seen_whole(times[0]))


def seen_whole(column: str) -> str:
    return (
        f'"{column}" holds times, and without `time` every row would see the whole table, its future included. '
        f"Set `time: {column}`, or `static: true` if the table tells of nothing that happens later."
    )


def _date_delay(resolver: Resolver, setting: str) -> str | None:
    found = resolver.learned.get(DATE_DELAYS)
    return None if found is None else dict(zip(*found.to_pydict().values(), strict=True)).get(setting)


def written_zone(job: Job, inputs: Inputs) -> StatisticValues:
    """For a full build. Times with an offset in a CSV file become UTC, but dates beside them are that zone's days."""
    zone = job.data.time and job.tables and inputs.written_zone(job.data.time)
    return {_WRITTEN_ZONE: pa.table({"zone": texts([zone])})} if zone else {}


def _own_clock(resolver: Resolver) -> Clock:
    data, found = resolver.job.data, resolver.learned.get(_WRITTEN_ZONE)
    column, written = str(data.time), None if found is None else found["zone"][0].as_py()
    return Clock("data", column, resolver.types.get(column), data.time_unit, data.time_zone, written)


def _clock_of(job: Job, name: str, type_: pa.DataType | None) -> Clock:
    table, data = job.tables[name], job.data
    unit, zone = table.time_unit or data.time_unit, table.time_zone or data.time_zone
    return Clock(f"tables.{name}", table.time or "", type_, unit, zone)


def check_tables_meet(job: Job, totals: TotalsBySource, sources: list[Source]) -> None:
    """Refuses a table whose times lie so far from the job's that they must have another unit."""
    ours = totals[""].times if "" in totals else None
    for source in sources:
        theirs = totals[source.name].times if source.name in totals else None
        if (name := source.whole.name) and ours and theirs and not job.tables[name].time_unit:
            earlier, later = sorted([ours, theirs])
            if later[0] > _OTHER_UNIT * earlier[1] > 0 and source.timing and later[0] > source.timing.ticks("365d"):
                raise InputError(
                    f'tables.{name}.time: "{source.timing.column}" is nowhere near "{job.data.time}", so they '
                    f"have different units. Set `data.time_unit` and `tables.{name}.time_unit`."
                )


def _holds_times(resolver: Resolver, setting: str, name: str) -> bool:
    if not (fits := is_time(type_ := resolver.types[name]) or is_number(type_) or pa.types.is_null(type_)):
        resolver.fault(setting, f'"{name}" is {describe(type_)}. Give a timestamp, a date or seconds.')
    return fits


def _no_unit(number: str, timestamp: str, section: str) -> str:
    return (
        f'"{number}" is a number and "{timestamp}" is a timestamp or a date. Say what the number counts in '
        f"`{section}.time_unit`: s or ms since 1970, yyyymmdd or spreadsheet."
    )
