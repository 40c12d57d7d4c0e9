"""What a full build settles about its tables' times from a sample of their values, before any row is counted."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.job import Job
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import OWN_TABLE, Source
from keyfold.engine.input.timing import Timing
from keyfold.engine.kernels.kernel import Counts
from keyfold.engine.operators.global_statistics import Findings
from keyfold.errors import InputError
from keyfold.io.arrays import texts
from keyfold.io.times import parse_times
from keyfold.io.types import decoded, is_number
from keyfold.plan.time_columns import Time, are_dates, number_as_time
from keyfold.plan.times import DATE_DELAYS, LABEL_KNOWN, seen_whole

# Some columns of a source's rows, from all over it. Unless it is to be thorough, a few thousand rows will do.
Sample = Callable[[Source, Collection[str], bool], Sequence[Rows]]
_SAMPLED_TEXTS = 200


def date_delays(timing: Timing, sources: Sequence[Source], sample: Sample) -> Findings:
    """For each source whose times are coarser than the job's, the time by which they are surely past.

    A row with only a date may have happened at any time of that day, so no row of that day may see it.
    """
    own = _SampledTimes(Source(timing=timing), timing.column, sample)
    columns = {
        source.timing.setting: _SampledTimes(source, source.timing.column, sample)
        for source in sources
        if source.timing and (source.table, source.timing.column) != (OWN_TABLE, timing.column)
    }
    if timing.label_known:
        columns[LABEL_KNOWN] = _SampledTimes(own.source, timing.label_known, sample)
    steps = {setting: column.step() for setting, column in columns.items()}
    delays = {setting: step for setting, step in steps.items() if step and own.is_finer_than(step)}
    return {DATE_DELAYS: pa.table({"of": texts([*delays]), "delay": texts([*delays.values()])})} if delays else {}


@dataclass(frozen=True)
class _SampledTimes:
    source: Source
    column: str
    sample: Sample

    @property
    def _timing(self) -> Timing:
        assert self.source.timing
        return replace(self.source.timing, zone=None, known_zone=None)

    def step(self) -> str | None:
        """A day if its times are dates, or else the unit of which they are whole numbers."""
        unit, day = self._timing.unit, self._timing.ticks("1d")

        def fits(step: str, times: Counts) -> bool:
            return are_dates(times, day) if step == "1d" else not (times % self._timing.ticks(step)).any()

        steps = ["1w", "1d"] if unit == "w" else ["1d", f"1{unit}"] if unit in ("h", "m") else ["1d"]
        return next(
            (step for step in steps if self._may_be(step) and any(fits(step, t) for t in self._read(True))), None
        )

    def _may_be(self, step: str) -> bool:
        """A first look, which spares most tables the thorough one."""
        return any(8 * np.count_nonzero(t % self._timing.ticks(step) == 0) >= len(t) for t in self._read(False))

    def is_finer_than(self, step: str) -> bool:
        length = self._timing.ticks(step)
        return any(all((times % length).any() for times in self._read(is_thorough)) for is_thorough in (False, True))

    def _read(self, is_thorough: bool) -> Iterator[Counts]:
        """The times as they are stored and, if they have a zone, also as its clocks show them."""
        parts = [
            rows.columns.get(self.column, pa.nulls(0)) for rows in self.sample(self.source, [self.column], is_thorough)
        ]
        parts = [part.drop_null() for part in parts if part.null_count < len(part)]
        has_zone = any(getattr(part.type, "tz", None) for part in parts)
        for columns in [parts, [*map(pc.local_timestamp, parts)]] if has_zone else [parts]:
            read = (self._timing.in_ticks(Rows(len(column), {self.column: column}), self.column) for column in columns)
            yield np.concatenate([np.empty(0, np.int64), *(ticks[known] for ticks, known in read)])


def check_untimed(job: Job, timing: Timing, types: Mapping[Source, Mapping[str, pa.DataType]], sample: Sample) -> None:
    """Refuses a table that would be seen whole, though it has times as numbers or as text."""
    for source, columns in types.items():
        if source.timing or job.tables[source.name].static:
            continue
        keys = job.shared_keys()  # An account number may well look like seconds since 1970.
        names = [n for n, type_ in columns.items() if (is_number(type_) and n not in keys) or pa.types.is_string(type_)]
        own = _joined(sample(Source(timing=timing), [timing.column], True), timing.column)
        job_time, parts = Time.of(timing.column, own, timing.unit), sample(source, names, False)
        for name in names if own.null_count < len(own) else ():
            column = _joined(parts, name)
            if _are_times(column) if pa.types.is_string(column.type) else number_as_time(name, column, job_time):
                raise InputError(f"tables.{source.name}: {seen_whole(name)}")


def _joined(parts: Sequence[Rows], name: str) -> pa.Array:
    return pa.concat_arrays([decoded(rows.columns[name]) for rows in parts] or [pa.nulls(0)])


def _are_times(values: pa.Array) -> bool:
    values = values.drop_null()[:_SAMPLED_TEXTS]
    return 2 * parse_times(values).null_count < len(values)
