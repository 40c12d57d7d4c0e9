"""`keyfold lookup`: what the state says of some keys. The rows feed nothing, and nothing that is published changes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from keyfold.commands.batch import Scored
from keyfold.commands.loading import with_tables_as_now
from keyfold.commands.out.opening import Destination, Out, open_out
from keyfold.commands.out.same_rows import SameRows
from keyfold.commands.serving import Served, serving
from keyfold.commands.sources import files_at
from keyfold.config.load import JobFile
from keyfold.driver.asking import Asking
from keyfold.driver.stages import Pass
from keyfold.driver.update import Update
from keyfold.engine.datasets import Context, SplitDataset
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.input.timing import Timing
from keyfold.engine.shuffle.job import Runner
from keyfold.engine.sinks import TableSink
from keyfold.errors import InputValueError, listing
from keyfold.io import catalog
from keyfold.io.location import Location
from keyfold.io.parquet import Written, check_written, write_table
from keyfold.io.sources import is_frame
from keyfold.io.splits import Split
from keyfold.monitoring.monitor import bare_summary
from keyfold.plan.lookups import LookupPlan, key_named
from keyfold.plan.moments import Moment, value_at
from keyfold.progress import Progress
from keyfold.store.catalog import Chunk
from keyfold.wording import counted

_FILE, _FILES = "looked-up-{:06}.parquet", r"looked-up-\d{6,}\.parquet"


def lookup(
    job_file: JobFile,
    source: str | None,
    out: Destination,
    runner: Runner,
    progress: Progress,
    key: str | None = None,
    at: Moment | None = None,
    model: str | None = None,
) -> Scored:
    """Of the rows in `source`, or else of each value of `key`. An earlier lookup's files in `out` are replaced.

    `at` is the time of rows that have none.
    """
    if (source is None) == (key is None):
        raise InputValueError("a lookup takes either rows to look up or --key. Give one of the two.")
    served = serving(job_file, model)
    if source is not None and not (catalog.is_table(source) or is_frame(source)):
        source = str(Location.parse(source))
    with open_out(served.job_file, out, runner, progress, [source] if source else []) as opened:
        with progress.stage("Checking what to look up"):
            update = _state_to_ask(served, Context(runner, progress, opened.work), is_from_state_alone=source is None)
            time = None if at is None else value_at(at, update.plan, "--at")
        asking = _of_key(update, str(key), time) if source is None else _of_source(update, source, time)
        written = _write(asking, opened)
        counts = {_FILE.format(number): file.rows for number, file in enumerate(written)}
        summary = bare_summary(served.manifest, sum(counts.values()), [])
        opened.finish(summary, counts, SameRows.by_values(update.plan, asking.own_columns), replaces=_FILES)
        return Scored(str(opened), len(written), summary.rows, left_out=0, has_predictions=False)


def _state_to_ask(served: Served, context: Context, is_from_state_alone: bool) -> Update:
    """With the other tables as they are now, or else as the state holds them."""
    saved = served.open(context)
    tables = saved.plan.lookup_tables
    if is_from_state_alone:  # In formats 1 and 2, it holds nothing of a side table.
        tables = [table for table in tables if not any(s.operators for s in saved.catalog.segments if s.table == table)]
    return with_tables_as_now(served, saved, tables, context)[0]


def _of_source(update: Update, source: str, time: pa.Array | None) -> Asking:
    context = update.reader.context
    files = files_at(update.plan.job_file, source, context.runner.spark, context.scratch / "staged")
    asking = Asking.of_chunks(update, chunks := [Chunk.of("test", file) for file in files])
    called = str(chunks[0]) if is_frame(source) else source
    if not any(chunk.rows for chunk in chunks):
        raise InputValueError(f"{called}: there are no rows. Give some to look up.")
    plan = (asking := _at(asking, time)).plan
    if clashes := [f.name for f in plan.features if f.name in plan.given and plan.can_make(f.name)]:
        raise InputValueError(f"{called}: the job makes {listing(clashes)} itself. Give it rows without features.")
    _say_what_is_left_out(plan, called, context.progress)
    return asking


def _of_key(update: Update, name: str, time: pa.Array | None) -> Asking:
    key, timing = key_named(update.plan, name), update.plan.reader.labelling.timing
    before = None if time is None or not timing else int(timing.times(Rows(1, {timing.column: time}))[0])
    if time is None and timing and timing.column not in key and (newest := _newest(update, timing)) is not None:
        time = timing.value_from(newest + timing.ticks_per_second // 10**6, update.plan.column_types[""][timing.column])
    asking = _at(Asking.of_key(update, key, before), time)
    _say_what_is_left_out(asking.plan, f"--key {name}", update.reader.context.progress)
    return asking


def _newest(update: Update, timing: Timing) -> int | None:
    """The time of the job's newest row. Where no feature looks back, only the row index has it."""
    if times := update.state.totals().times:
        return times[1]
    chunks = (chunk for segment in update.segments if segment.table == OWN_TABLE for chunk in segment.chunks)
    ends = [part.span[1] for chunk in chunks for part in chunk.index if part.span]
    return max(ends) * (timing.ticks_per_second // 10**6) if ends else None


def _at(asking: Asking, time: pa.Array | None) -> Asking:
    if time is None:
        return asking
    column = str(asking.update.plan.job.data.time)
    if column in asking.types:
        raise InputValueError(f'--at: the rows have times of their own, in "{column}". Leave one of the two out.')
    return replace(asking, constants={column: time[0]})


def _say_what_is_left_out(plan: LookupPlan, called: str, progress: Progress) -> None:
    lacks = {feature.name: plan.lacks[feature.name] for feature in plan.features if feature.name in plan.absent}
    if not plan.possible:
        fewest = sorted(dict.fromkeys(lacks.values()), key=len)[:4]
        choices = ", or ".join(" and ".join(f'"{name}"' for name in sorted(names)) for names in fewest)
        remedy = f"Add {choices}" if choices else "Add some to the job's `features`"
        raise InputValueError(f"{called}: no feature can be made of {listing(sorted(plan.given))}. {remedy}.")
    if lacks:
        columns = listing(sorted(frozenset[str]().union(*lacks.values())), 6)
        progress.note(f"Left out {counted(len(lacks), 'feature')}, for lack of {columns}: {listing(lacks, 6)}.")


def _write(asking: Asking, out: Out) -> list[Written]:
    """The rows' own columns, and then what they gain."""
    plan, data, state = asking.plan, asking.dataset(), asking.state
    schema = pa.schema([*map(pa.field, asking.own_columns, asking.own_columns.values()), *plan.added])
    if not data.splits:
        return [write_table(schema.empty_table(), *out.start([_FILE.format(0)]))]
    _check_times(plan, data, asking.update)
    files = out.start([_FILE.format(split.number) for split in data.splits])
    done = Pass(plan, state, {}, asks=True).run(data, lambda *_: TableSink({"test": schema}, files))
    check_written(out.written_in, written := [done.outcome.tables[split.number] for split in data.splits])
    return written


def _check_times(plan: LookupPlan, data: SplitDataset, update: Update) -> None:
    """A time that comes from a side table is checked only where a feature reads it."""
    if not (timing := plan.reader.labelling.timing) or timing.column in plan.absent:
        return
    joined = {name for columns in plan.joined.values() for name in columns} - plan.given
    if not joined.isdisjoint(plan.reader.with_sources([timing.column])):
        return
    task, rows = _TimeSpan(data.reader, data.splits, timing), sum(split.rows for split in data.splits)
    spans = data.context.map(task, len(data.splits), rows, "Checking the times")
    first, last = min(span[0] for span in spans), max(span[1] for span in spans)
    timing.check_beside((first, last), update.state.totals().times)
    is_in_the_past = (newest := _newest(update, timing)) is not None and first <= newest
    if is_in_the_past and (names := _of_all_times(plan)):
        data.context.progress.note(
            f"Warning: {listing(names, 6)} cannot be given as of an earlier time. A feature that does not look back "
            "covers later rows and labels too, so do not train on it. A `window` makes it look back."
        )


def _of_all_times(plan: LookupPlan) -> list[str]:
    """The features that are written and that see the job's later rows or labels, or read one that does."""
    timeless = (op for op in plan.operators if op.source.table == OWN_TABLE and not op.looks_back)
    names = {name for operator in timeless for name in operator.outputs}
    for feature in plan.possible:
        if names.intersection(feature.needs):
            names.add(feature.name)
    return [feature.name for feature in plan.possible if feature.name in names]


@dataclass(frozen=True)
class _TimeSpan:
    reader: RowReader
    splits: Sequence[Split]
    timing: Timing

    def __call__(self, number: int) -> tuple[int, int]:
        column = self.timing.column
        ticks, is_known = self.timing.in_ticks(self.reader.read(self.splits[number], [column]), column)
        if not is_known.all():
            raise InputValueError(f'the time "{column}" is missing in some of the rows to look up. Give each a time.')
        return int(ticks.min()), int(ticks.max())
