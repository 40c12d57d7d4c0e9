"""What `score` and `append` share: rows that ask get a prediction, are watched, and are written to `--out`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.commands.out.base import Out
from keyfold.commands.out.same_rows import SameRows
from keyfold.config.patterns import folded
from keyfold.config.tables import OWN_ROLES
from keyfold.driver.diff import ChangeSet
from keyfold.driver.reading import ChunkReader, check_columns
from keyfold.driver.update import Update
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.datasets import SplitDataset
from keyfold.engine.identity.index import counted_rows
from keyfold.engine.input.timing import DAY
from keyfold.engine.kernels.kernel import Counts
from keyfold.engine.sinks import Sink, TableSink
from keyfold.errors import InputValueError, listing
from keyfold.io.location import Location
from keyfold.io.parquet import Written, check_written
from keyfold.monitoring.feed_monitor import FeedMonitor
from keyfold.monitoring.monitor import Monitor
from keyfold.plan.plan import Plan
from keyfold.progress import Progress
from keyfold.store.catalog import Chunk
from keyfold.store.manifest import Manifest
from keyfold.store.runs import Store
from keyfold.training.predictor import PredictingSink, Predictor

MOST_WARNINGS = 10


@dataclass(frozen=True)
class Scored:
    """What a batch came to."""

    out: str
    files: int
    rows: int
    left_out: int  # By `data.where`.
    has_predictions: bool
    places: Counts | None = None  # Of the rows that were written, if all came from one frame in memory.


@dataclass(frozen=True)
class Output:
    """The columns that a plan and a model give a row."""

    plan: Plan
    predictor: Predictor | None
    explain: bool

    def __post_init__(self) -> None:
        if self.explain and not self.predictor:
            raise InputValueError("explaining needs a model, and none is published. Run `keyfold train`.")

    @property
    def renamed(self) -> dict[str, str]:
        """The input columns that have the name of one of the model's."""
        names = [field.name for field, _ in self.plan.columns["train"]]
        return self.predictor.renamed(names, self.explain) if self.predictor else {}

    def schema(self, inputs: Sequence[pa.Field]) -> pa.Schema:
        """The inputs, the derived columns, the features and what the model adds."""
        made = [field for field, origin in self.plan.columns["train"] if origin in ("derived", "feature")]
        renamed, added = self.renamed, self.predictor.schema(self.explain) if self.predictor else []
        return pa.schema([field.with_name(renamed.get(field.name, field.name)) for field in (*inputs, *made)] + added)

    def check(self, given: Collection[str], called: str, also_needed: Sequence[str] = ()) -> None:
        """Of rows to score."""
        check_columns(
            self.plan, "test", given, called, [*also_needed, *(self.predictor.needs if self.predictor else ())]
        )
        published = {folded(field.name) for field, origin in self.plan.columns["train"] if origin in ("input", "kept")}
        made = {folded(name) for name in (*self.schema([]).names, *self.renamed.values())} - published
        if clashes := [name for name in given if folded(name) in made]:
            is_raw = any(name in self.plan.reader.types["train"] for name in clashes)
            remedy = "Rename that in all tables, and run `keyfold refresh`" if is_raw else "Give it the raw rows"
            raise InputValueError(f"{called} has {listing(clashes)}, which the job makes itself. {remedy}.")


class Batch:
    """Runs a change set whose rows that ask go to `--out`."""

    def __init__(self, update: Update, manifest: Manifest, out: Out, explain: bool) -> None:
        self.update, self.manifest, self.out = update, manifest, out
        self.model = Store.of(update.plan.job_file).folder(manifest.model.run) / "model" if manifest.model else None
        self.output = Output(update.plan, Predictor.load(self.model) if self.model else None, explain)
        self.monitor: Monitor | None = None
        inputs = update.reader.inputs
        for role in (role for role in OWN_ROLES if role in inputs.types):
            example = next(file.source for file in inputs.files if file.role == role)
            self.output.check(inputs.types[role], str(example), update.plan.job.data.naming)

    def schema(self, inputs: Sequence[pa.Field]) -> pa.Schema:
        """A table also gets the columns that tell its rows apart, whatever `data.columns` says."""
        plan, chosen = self.update.plan, {field.name for field in inputs}
        telling = SameRows.of_job(plan, {}).telling if self.out.is_table else []
        hidden = [pa.field(*pair) for pair in plan.reader.types["train"].items() if pair[0] in {*telling} - chosen]
        return self.output.schema([*inputs, *hidden])

    def run(
        self, change: ChangeSet, schema: pa.Schema, files_for: Callable[[SplitDataset], Sequence[Location]]
    ) -> list[Written]:
        """`files_for` names a file for each of the dataset's own splits."""
        context, renamed, totals = self.update.reader.context, self.output.renamed, self.update.state.totals()

        def sink_for(plan: Plan, data: SplitDataset) -> Sink:
            given = self.out.partition_columns(schema, data.reader, data.own)
            fields = pa.schema(field for field in schema if field.name not in given)
            self.monitor = Monitor(plan, self.manifest, data.own, context.scratch, renamed)
            sink = self.monitor.sink(TableSink(dict.fromkeys(OWN_ROLES, fields), files_for(data)))
            return PredictingSink(sink, self.model, renamed, self.output.explain) if self.model else sink

        if not (done := self.update.run(change, sink_for)):
            return []
        written = [done.outcome.tables[split.number] for split in done.data.own]
        check_written(self.out.written_in, written)
        _say_if_labels_are_stale(done.plan, totals, change.ask, context.progress)
        return written

    def scored(self, files: int, rows: int, given: Sequence[Chunk], asked: Sequence[Chunk]) -> Scored:
        """`asked` are the `given` chunks, with the rows skipped that were not written."""
        left_out = sum(chunk.rows - sum(part.rows for part in chunk.index) for chunk in given)
        places = None
        if asked and all(chunk.source.table is not None for chunk in asked):
            places = np.flatnonzero(np.concatenate([counted_rows(chunk).flags(0, chunk.rows) for chunk in asked]))
        is_whole = places is not None and len(places) == rows
        return Scored(str(self.out), files, rows, left_out, bool(self.model), places if is_whole else None)


def feed_monitor(reader: ChunkReader) -> FeedMonitor:
    return FeedMonitor(reader.plan, reader.reader, reader.context)


def warn_of(problems: Sequence[str], progress: Progress) -> None:
    for problem in problems[:MOST_WARNINGS]:
        progress.note(f"Warning: {problem}.")
    if len(problems) > MOST_WARNINGS:
        progress.note(f"Warning: there are {len(problems) - MOST_WARNINGS:,} more such problems.")


def say_repeats(chunks: Sequence[Chunk], progress: Progress) -> None:
    if repeating := [*dict.fromkeys(str(chunk) for chunk in chunks if chunk.skipped)]:
        progress.note(f"Rows in {listing(repeating, 3)} have been delivered more than once, and count once.")


def _say_if_labels_are_stale(plan: Plan, saved: Totals, asked: Sequence[Chunk], progress: Progress) -> None:
    timing, ends = plan.reader.labelling.timing, [part.span[1] for chunk in asked for part in chunk.index if part.span]
    if not (timing and plan.job.has_label_windows and ends) or saved.labels_until is None:
        return
    promised, newest = timing.ticks(timing.label_every), max(ends) * (timing.ticks_per_second // 10**6)
    # Rows do not come at every moment, so the newest label is always somewhat older than it might be.
    pause = timing.ticks(snapshots.longest_step if (snapshots := plan.job.data.snapshots) else "1h")
    if (age := newest - saved.labels_until) > promised + max(promised // 2, pause):
        days = age / DAY / timing.ticks_per_second
        progress.note(
            f"The state's newest label is {days:.1f} days older than the batch's last row, and the job was validated "
            f"with labels every {timing.label_every}. Expect a lower score: append the labelled rows, or raise "
            "`data.label_every` and refresh."
        )
