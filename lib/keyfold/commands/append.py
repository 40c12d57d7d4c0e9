"""`keyfold append`: scores the rows that are new, and brings the state up to date with all the inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import pyarrow as pa

from keyfold.commands.arrivals import Arrivals, sort_arrivals
from keyfold.commands.batch import Batch, Scored, table_sink
from keyfold.commands.gates import Gatekeeper
from keyfold.commands.ledger import Ledger
from keyfold.commands.out_folder import OutFolder, out_folder
from keyfold.commands.pending import pending_for
from keyfold.commands.published import published_for
from keyfold.commands.reading import Readable, Workplace
from keyfold.commands.row_index import known_rows, marking, say_repeats
from keyfold.commands.saved_index import SavedIndex
from keyfold.commands.saved_state import SavedState
from keyfold.commands.sources import find_sources
from keyfold.commands.unwritten import copy_unwritten, unwritten_files
from keyfold.commands.update import Update
from keyfold.commands.watching import warn_of
from keyfold.config.load import JobFile
from keyfold.engine.identity.index import IndexedFile
from keyfold.engine.identity.known_rows import rows_left
from keyfold.engine.input.rows import SKIPPED
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError
from keyfold.io.location import Location
from keyfold.io.parquet import Written, write_table
from keyfold.monitoring.monitor import Monitor
from keyfold.monitoring.prediction_log import PredictionLog
from keyfold.monitoring.summary import BatchSummary
from keyfold.progress import Progress, Stopwatch
from keyfold.store.held import FRAMES, Held, Source, Sources
from keyfold.store.manifest import InputRecord, Manifest, SegmentRecord
from keyfold.store.row_index import Deliveries
from keyfold.store.runs import Draft, Store


def append(
    job_file: JobFile, out: str, runner: Runner, progress: Progress, accept: bool = False, explain: bool = False
) -> Scored | None:
    """None if there are no new rows to write. The state is committed last, so a run that dies is simply done again.

    `accept` takes in a batch that looks broken.
    """
    job, progress = job_file.job, Stopwatch(progress)
    published_for(job_file)
    with Store.of(job_file).writing() as draft, out_folder(job_file, Location.parse(out)) as folder:
        before = published_for(job_file)  # Read again, now that no other run can replace it.
        place, held = Workplace(runner, progress, folder.work), Held(before.state.files)
        sources = find_sources(job_file, job.paths(), runner.spark, place.scratch / "staged")
        job_file.faults.raise_any()
        if not before.features.was_read_as(job):
            raise InputError("`data.where` or `data.csv` changed since the state was built. Run `keyfold refresh`.")
        sources = held.without_copies(sources, progress)
        has_changes = bool(held.compare(sources)) and _is_pending(job_file, before, sources)
        if not (has_changes or before.deliveries.unwritten):
            return None
        with progress.stage("Checking the new files"):
            batch, saved, arrivals = _prepare(job_file, before, sources, draft, place, explain)
        update = Update(batch, arrivals.feeding, draft, place)
        deliveries = before.deliveries.model_copy(update={"origin": before.deliveries.origin or before.features.run})
        ledger = Ledger(folder.folder, deliveries, known_rows(batch.plan, saved.columns, place))
        writer = _Writer(update, before, folder, ledger)
        writer.run(arrivals, Gatekeeper(job, before, accept, progress))
        state = update.finish(saved.columns) if has_changes else before.state
        scored = writer.finish(writer.check_feeds())
        writer.log(arrivals)
        deliveries = Deliveries(origin=deliveries.origin, appends=deliveries.appends + 1)
        draft.publish("append", job, progress.seconds, state=state, deliveries=deliveries)
        _say_what_changed(batch, arrivals, progress)
        return scored


def _is_pending(job_file: JobFile, before: Manifest, sources: Sources) -> bool:
    plan = SavedState(job_file, before.state).plan
    return any(pending_for(table, plan, before.state, sources) for table in plan.tables)


def _prepare(
    job_file: JobFile, before: Manifest, sources: Sources, draft: Draft, place: Workplace, explain: bool
) -> tuple[Batch, SavedIndex, Arrivals]:
    outdated: list[InputRecord] = []
    while True:
        batch = _without_dummy_labels(Batch.prepare(job_file, before, [], sources, place, explain, outdated))
        saved = SavedIndex(draft.store, before, batch.saved.plan, place.scratch)
        if not (arrivals := sort_arrivals(batch, saved, draft.run, place)).outdated:
            return batch, saved, arrivals
        outdated += arrivals.outdated


@dataclass
class _Writer:
    """Writes the new rows, and feeds the state at the right moments around that."""

    update: Update
    before: Manifest
    folder: OutFolder
    ledger: Ledger

    def __post_init__(self) -> None:
        batch = self.update.batch
        # The same from day to day, whatever the day's files add or lack.
        self._schema = batch.schema([f for f, origin in batch.plan.columns["train"] if origin in ("input", "kept")])
        self._files: dict[str, Location] = {}
        self._written: dict[str, Written] = {}
        self._monitor: Monitor | None = None
        self._left_out = 0

    def run(self, arrivals: Arrivals, gates: Gatekeeper) -> None:
        """New rows see what `score` would show them: the other tables as they are now, and the rest as it was."""
        update, batch, todo = self.update, self.update.batch, self.update.batch.pending[OWN_TABLE]
        for table in batch.plan.tables[:-1]:
            update.replace(table, batch.pending[table].stale, batch.pending[table].again)
            update.replace(table, [], batch.pending[table].new)
        stale, again = todo.stale, todo.again
        if batch.misfits(OWN_TABLE, keys_too=True):
            stale, again = self._widen_state(arrivals)

        earlier, new = self._to_write(arrivals)
        place = update.place.within("new rows")
        # As a rule the rows to write are just those of the new files that count. One job then does both.
        feeds = todo.takes_new_rows and bool(new) and new == {source: arrivals.feeding[source] for source in todo.new}
        # A file's output must not depend on which others came with it, or a rerun could repeat its rows.
        rows = batch.read([*new], place, share_files=False) if new else None
        copied, scored = self._start(earlier, new, rows)
        files = [self._files[name] for name in copied]
        written = copy_unwritten(batch, self.before, earlier, self._schema, files, self.folder.folder, place)
        self._written |= zip(copied, written, strict=True)
        if rows:
            self._score(marking(rows, SKIPPED, [*new], (file.skipped for file in new.values())), scored, feeds, place)
            gates.check_batch(self._problems(are_certain=True))
        if todo.takes_new_rows:
            update.replace(OWN_TABLE, stale, again)
            update.replace(OWN_TABLE, [], [] if feeds else todo.new)
        else:
            update.replace_together(stale, [*again, *todo.new])

    def _widen_state(self, arrivals: Arrivals) -> tuple[list[SegmentRecord], Sources]:
        """Feeds the old rows again in the wider types, so that new rows can ask them. Returns what is then stale."""
        update, todo = self.update, self.update.batch.pending[OWN_TABLE]
        indexes, changed = update.indexes, todo.changes.changed
        # A changed file's new rows must not be there yet, or they would see their own labels.
        early = {
            source: replace(indexes[source], skipped=indexes[source].skipped | rows_left(arrivals.to_write[source]))
            for source in changed
        }
        update.indexes = {**indexes, **early}
        update.replace(OWN_TABLE, todo.stale, todo.again)
        update.indexes = indexes
        return (update.made[-1:], todo.again) if todo.again and (changed or not todo.takes_new_rows) else ([], [])

    def _to_write(self, arrivals: Arrivals) -> tuple[list[IndexedFile], dict[Source, IndexedFile]]:
        """The files with rows to write: those that a build took in, and those that arrive now."""
        earlier, new = unwritten_files(self.update.draft.store, self.before), arrivals.to_write
        given = self.update.batch.rows_by_file()
        self._left_out = sum(given[source] - file.rows for source, file in new.items())
        self.ledger.open([*earlier, *new.values()])
        held = [*self.update.batch.pending[OWN_TABLE].changes.intact.values()]
        files = self.ledger.without_written([*earlier, *new.values()], held)
        later = zip(new, files[len(earlier) :], strict=True)
        return [f for f in files[: len(earlier)] if rows_left(f)], {s: file for s, file in later if rows_left(file)}

    def _start(
        self, earlier: Sequence[IndexedFile], new: Mapping[Source, IndexedFile], rows: Readable | None
    ) -> tuple[list[str], list[str]]:
        """Names the files: one for each part of an earlier file, and one for each split."""
        copied = [
            name for file in earlier for name in self.ledger.add(file, [p.first_row for p in file.parts if p.rows])
        ]
        pieces: dict[Source, list[int]] = {}
        for split in rows.own if rows else ():
            pieces.setdefault((split.role, split.pieces[0].source), []).append(split.pieces[0].first_row)
        scored = [name for source, first_rows in pieces.items() for name in self.ledger.add(new[source], first_rows)]
        emptied = sorted({*self.ledger.replaced}.difference(copied, scored))
        if names := [*copied, *scored, *emptied]:
            self._files = dict(zip(names, self.folder.start(names), strict=True))
        for name in emptied:  # A reader may be about to open such a file, so it is not removed.
            self._written[name] = write_table(self._schema.empty_table(), self._files[name])
        return copied, scored

    def _score(self, rows: Readable, names: Sequence[str], feeds: bool, place: Workplace) -> None:
        update, batch, state = self.update, self.update.batch, self.update.state
        if feeds:
            segments = {OWN_TABLE: update.segment_for(OWN_TABLE, batch.pending[OWN_TABLE].new)}
            shares = update.shares(rows, place)
        else:
            segments, shares = {}, batch.shares_to_ask_with(rows, place)
        sink = table_sink(self._schema, rows, [self._files[name] for name in names], self.folder)
        written, self._monitor = batch.lookup(rows, state, sink, self.before, place, segments, shares)
        self._written |= zip(names, written, strict=True)

    def _problems(self, are_certain: bool) -> list[str]:
        return [p.text for p in self._monitor.problems if p.is_certain == are_certain] if self._monitor else []

    def check_feeds(self) -> list[str]:
        """The problems of the other tables and the labels, once the state is up to date."""
        update, scored = self.update, self._monitor.sample if self._monitor else None
        feeds, fed = update.batch.feed_monitor(update.place), [(rows.reader, rows.own) for rows in update.fed]
        problems = feeds.check_append(self.before, update.batch.files, fed, scored)
        feeds.save_days(update.draft.folder)
        return problems

    def finish(self, of_feeds: Sequence[str]) -> Scored | None:
        """Puts the files in place."""
        warn_of([*self._problems(are_certain=False), *of_feeds], self.update.place.progress)
        self.ledger.save()
        counts = {name: file.rows for name, file in self._written.items()}
        if counts:
            rows, monitor = sum(counts.values()), self._monitor
            summary = monitor.summary(rows, of_feeds) if monitor else _bare_summary(self.before, rows, of_feeds)
            self.folder.finish(summary, counts)
        if not any(counts.values()):
            return None
        has_model = self.before.model is not None
        return Scored(str(self.folder.folder), len(counts), sum(counts.values()), self._left_out, has_model)

    def log(self, arrivals: Arrivals) -> None:
        """For `show` to compare past predictions with their labels."""
        if self._monitor:
            self._monitor.log_predictions(are_inputs=True)
        job, arrived = self.update.batch.plan.job, {file for _, file in arrivals.to_write}
        log = PredictionLog.of(self.update.draft.store, job, self.before.features)
        for rows in self.update.fed:
            is_relabelled = rows.reader.label_source is not None
            splits = [s for s in rows.own if is_relabelled or any(piece.source in arrived for piece in s.pieces)]
            log.add_labels(rows.reader, splits, self.before)


def _bare_summary(manifest: Manifest, rows: int, problems: Sequence[str]) -> BatchSummary:
    """Of rows that were not scored as a batch."""
    return BatchSummary(
        run=manifest.run,
        model=manifest.model.run if manifest.model else None,
        created=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        rows=rows,
        sampled_rows=0,
        problems=[*problems],
        unseen_keys={},
        inputs={},
        predictions={},
    )


def _without_dummy_labels(batch: Batch) -> Batch:
    """Train and test rows share one folder, and so one schema. What test files hold for a label is left out."""
    labels = batch.plan.job.data.labels
    types: dict[str, dict[str, pa.DataType]] = {
        role: {name: type_ for name, type_ in columns.items() if role != "test" or name not in labels}
        for role, columns in batch.inputs.types.items()
    }
    return replace(batch, inputs=replace(batch.inputs, types=types))


def _say_what_changed(batch: Batch, arrivals: Arrivals, progress: Progress) -> None:
    changes = [todo.changes for todo in batch.pending.values()]
    new = sum(FRAMES not in str(file) for each in changes for _, file in each.new)
    changed = sum(len(each.changed) for each in changes)
    counts = {"new": new, "changed": changed, "removed": sum(len(each.gone) for each in changes) - changed}
    if said := ", ".join(f"{count:,} {what}" for what, count in counts.items() if count):
        progress.note(f"The state is up to date with the input files: {said}.")
    say_repeats([arrivals.feeding[source] for source in arrivals.to_write], progress)
