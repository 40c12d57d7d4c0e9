"""`keyfold backfill`: the job's own rows of a range of time, as a full build gives them. It changes no state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from keyfold.commands.batch import Output, Scored
from keyfold.commands.held.fitted import FittedRows
from keyfold.commands.held.rows import HeldRows
from keyfold.commands.held.sinks import HonestSink, LoggingSink, say_fitted, table_sink
from keyfold.commands.out.opening import BACKFILLED, Destination, open_out
from keyfold.commands.out.same_rows import SameRows
from keyfold.commands.published import open_state
from keyfold.commands.serving import serving
from keyfold.config.load import JobFile
from keyfold.engine.datasets import Context
from keyfold.engine.identity.portions import ChosenRows, portions_of, ticks_of
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.timing import FOREVER, Timing
from keyfold.engine.shuffle.job import Runner
from keyfold.engine.sinks import Sink
from keyfold.errors import InputValueError
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.parquet import check_written, write_table
from keyfold.monitoring.monitor import bare_summary
from keyfold.monitoring.prediction_log import PredictionLog, sampled_share
from keyfold.plan.moments import Moment, ticks_at
from keyfold.plan.plan import Plan
from keyfold.progress import Progress
from keyfold.store.catalog import Chunk, IndexPart
from keyfold.store.row_set import RowSet
from keyfold.store.runs import Store
from keyfold.training.predictor import Predictor


def backfill(
    job_file: JobFile,
    out: Destination,
    runner: Runner,
    progress: Progress,
    start: Moment | None = None,
    end: Moment | None = None,
    model: str | None = None,
    explain: bool = False,
) -> Scored:
    """The rows with times from `start` to before `end`. Earlier copies of them in `out` are replaced."""
    served = serving(job_file, model)
    saved, manifest = open_state(served.job_file, served.manifest), served.manifest
    folder = Store.of(job_file).folder(manifest.model.run) / "model" if manifest.model else None
    output = Output(saved.plan, Predictor.load(folder) if folder else None, explain)
    _Range.of(start, end, saved.plan)  # Before any work.
    with open_out(job_file, out, runner, progress) as written_to:
        held = HeldRows.now(saved, manifest, Context(runner, progress, written_to.work))
        output = replace(output, plan=(plan := held.update.plan))
        within = _Range.of(start, end, plan)
        tasks = held.tasks(portions_of(_rows_within(within, held)))
        stem = f"{BACKFILLED}{digest(*((within.start, within.end) if within else ()))[:12]}"
        # With no rows there is one file all the same, so that a reader finds the columns.
        names = [f"{stem}-{number:06}.parquet" for number in range(len(tasks) or 1)]
        schema = output.schema([field for field, origin in plan.columns["train"] if origin in ("input", "kept")])
        files = written_to.start(names)
        sink, logged = _sink(held, tasks, output, table_sink(output, schema, files), folder)
        written = held.write(tasks, sink) or [write_table(schema.empty_table(), files[0])]
        check_written(written_to.written_in, written)
        counts = {name: file.rows for name, file in zip(names, written, strict=True)}
        summary = bare_summary(manifest, sum(counts.values()), [])
        written_to.finish(summary, counts, SameRows.of_job(plan, output.renamed, is_whole=True))
        if logged and manifest.model:
            logged.commit(len(tasks), manifest.model)
        say_fitted(written, progress)
        if within and not tasks:
            _say_where_the_rows_are(held, within.timing)
        return Scored(str(written_to), len(names), summary.rows, 0, bool(folder))


def _sink(
    held: HeldRows, tasks: Sequence[ChosenRows], output: Output, sink: Sink, folder: Location | None
) -> tuple[Sink, LoggingSink | None]:
    plan, manifest, context = output.plan, held.manifest, held.context
    if not (manifest.model and folder and tasks):
        return sink, None
    log, logged = PredictionLog.of(Store.of(plan.job_file), plan.job, manifest.features), None
    if log.key:
        share = sampled_share(sum(task.most_rows for task in tasks))
        logged = LoggingSink(sink, log, folder, output.renamed, share, context.scratch / "logged")
    fitted = FittedRows.among(tasks, held.chunks, manifest.model, plan, context, held.update.segments)
    return HonestSink(logged or sink, fitted, output.renamed, output.explain), logged


def _say_where_the_rows_are(held: HeldRows, timing: Timing) -> None:
    """The usual cause of an empty range is a late delivery, or another zone or unit."""
    ticks = [ticks_of(part, timing) for chunk in held.chunks for part in chunk.index if part.rows and part.span]
    type_ = held.update.plan.column_types[""][timing.column]
    ends = (min(first for first, _ in ticks), max(last for _, last in ticks)) if ticks else ()
    span = " to ".join(str(timing.value_from(end, type_)[0]) for end in ends)
    held.context.progress.note("No row has a time in this range." + (f" The rows run from {span}." if span else ""))


@dataclass(frozen=True)
class _Range:
    """In ticks. The end is not in it."""

    timing: Timing
    start: int
    end: int

    @classmethod
    def of(cls, start: Moment | None, end: Moment | None, plan: Plan) -> "_Range | None":
        """None for all rows."""
        if start is None and end is None:
            return None
        first = -FOREVER if start is None else ticks_at(start, plan, "--from")
        last = FOREVER if end is None else ticks_at(end, plan, "--to")
        if last < first:
            raise InputValueError(f"--from {start} is later than --to {end}. Give the earlier time first.")
        assert plan.reader.labelling.timing
        return cls(plan.reader.labelling.timing, first, last)

    def meets(self, part: IndexPart) -> bool:
        first, last = ticks_of(part, self.timing)
        return first < self.end and self.start <= last

    def holds(self, part: IndexPart) -> bool:
        first, last = ticks_of(part, self.timing)
        return self.start <= first and last < self.end


def _rows_within(within: _Range | None, held: HeldRows) -> list[Chunk]:
    """The times are read only of the parts that lie across an end of the range."""
    if not within:
        return held.as_built(held.chunks)
    near = held.as_built(chunk for chunk in held.chunks if any(map(within.meets, chunk.index)))
    chunks = {(c.role, c.path): replace(c, index=[*filter(within.meets, c.index)]) for c in near}
    across = [portion for portion in portions_of(chunks.values()) if not within.holds(portion.index[0])]
    tasks = held.tasks(across, with_features=False)
    rows = sum(task.most_rows for task in tasks)
    for task, found in zip(
        tasks, held.context.map(_Outside(tasks, within), len(tasks), rows, "Finding the rows"), strict=True
    ):
        for portion, outside in zip(task.portions, found, strict=True):
            chunks[portion.role, portion.path].skipped |= outside
    return [*chunks.values()]


@dataclass(frozen=True)
class _Outside:
    tasks: Sequence[ChosenRows]
    within: _Range

    def __call__(self, number: int) -> list[RowSet]:
        """A row with no time is in no range."""
        task, timing = self.tasks[number], self.within.timing
        columns = task.read([timing.column])
        ticks, has_time = timing.in_ticks(Rows(len(columns[timing.column]), columns), timing.column)
        return task.by_portion(~has_time | (ticks < self.within.start) | (ticks >= self.within.end))
