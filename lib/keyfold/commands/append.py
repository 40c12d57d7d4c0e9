"""`keyfold append`: scores the rows that are new, and brings the state up to date with all the inputs."""

from dataclasses import dataclass, replace
from functools import partial

from keyfold.commands.batch import Batch, Scored, feed_monitor, say_repeats, warn_of
from keyfold.commands.gates import Gatekeeper
from keyfold.commands.held.unwritten import copy_unwritten, owed_rows
from keyfold.commands.out.ledger import Ledger
from keyfold.commands.out.opening import Destination, open_out
from keyfold.commands.out.same_rows import SameRows
from keyfold.commands.published import refuse_other_reading
from keyfold.commands.row_changes import count_changes, described
from keyfold.commands.serving import serving
from keyfold.commands.states import Upkeep, note_arrivals, state_roles, state_sources
from keyfold.config.load import JobFile
from keyfold.config.patterns import folded
from keyfold.config.tables import OWN_ROLES
from keyfold.driver.changes import survey
from keyfold.driver.diff import ChangeSet, diff
from keyfold.driver.indexing import known_rows
from keyfold.driver.reading import ChunkReader
from keyfold.driver.recognition import came_before, with_rows
from keyfold.driver.saved_state import SavedState
from keyfold.driver.update import Update
from keyfold.engine.datasets import Context
from keyfold.engine.identity.index import counted_rows
from keyfold.engine.identity.known_rows import without
from keyfold.engine.identity.search import Marked
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError, listing
from keyfold.io.location import Location
from keyfold.io.parquet import write_table
from keyfold.monitoring.monitor import bare_summary
from keyfold.monitoring.prediction_log import PredictionLog
from keyfold.progress import Progress, Stopwatch
from keyfold.store.catalog import Catalog, Chunk, of_role
from keyfold.store.listing import Listing, compare
from keyfold.store.manifest import AppendHistory, Manifest, ModelState
from keyfold.store.runs import Store
from keyfold.wording import counted


@dataclass(frozen=True)
class _Due:
    """The rows that `--out` is to get. In each chunk the others are skipped."""

    new: list[Chunk]  # Every one of the job's own that has arrived.
    counted: Marked  # Those of their rows that the state seems to hold already.
    unwritten: list[Chunk]  # Of the last build.
    ledger: Ledger


def append(
    job_file: JobFile,
    out: Destination,
    runner: Runner,
    progress: Progress,
    accept: bool = False,
    explain: bool = False,
    model: str | None = None,
) -> Scored | None:
    """None if there are no new rows to write. The state is committed last, so a run that dies is simply done again.

    `accept` takes in a batch that looks broken.
    """
    job, progress, store = job_file.job, Stopwatch(progress), Store.of(job_file)
    serving(job_file, model)
    with store.writing() as draft, open_out(job_file, out, runner, progress) as folder:
        served = serving(job_file, model)  # Read again, now that no other run can replace it.
        before, context = served.manifest, Context(runner, progress, folder.work)
        saved = served.open(context, draft.folder / "state" / "missed")
        if not (changed := _compare(saved, before, context)) and not before.history.unwritten:
            return None
        with progress.stage("Checking the new files"):
            reader, changes = survey(saved, changed, context)
            note_arrivals(changed := changes.listing)
            batch = Batch(Update(saved, _as_written(reader, changed), draft.folder / "state"), before, folder, explain)
            change = diff(saved.catalog, reader.plan, changes, reader.plan.state_tables) if changed else ChangeSet()
            due, row_changes = _due(batch, changed), count_changes(saved, reader, changes)
        counts = _write(batch, replace(change, ask=with_rows(due.new), counted=due.counted), due)
        problems = batch.monitor.problems if batch.monitor else []
        Gatekeeper(job, before, accept, progress).check_batch([p.text for p in problems if p.is_certain])
        state = draft.commit(_committed(batch.update)) if changed or served.is_behind else before.state
        own = ModelState(job=served.job_file.job.model_dump(mode="json"), features=before.features, state=state)
        states = Upkeep(job_file, draft, context, [batch.update]).after_append(own)
        of_feeds = _check_feeds(batch, changed, draft.folder)
        warn_of([*(problem.text for problem in problems if not problem.is_certain), *of_feeds], progress)
        due.ledger.save(draft.run)
        rows = sum(counts.values())
        if counts:
            summarise = batch.monitor.summary if batch.monitor else partial(bare_summary, before)
            summary = summarise(rows, of_feeds).model_copy(update={"changes": row_changes})
            folder.finish(summary, counts, _same_rows(batch, due.ledger))
        _log(batch, changed)
        history = AppendHistory(origin=due.ledger.origin, appends=due.ledger.append)
        draft.publish("append", job, progress.seconds, history=history, **states)
        _say_what_changed(changed, progress)
        progress.note(described(row_changes))
        if owed := sum(len(counted_rows(chunk)) for chunk in due.unwritten):
            progress.note(f"A build had taken in {counted(owed, 'row')} that no append had written until now.")
        arrived = [chunk for chunk in changed.added if chunk.role in OWN_ROLES and chunk.is_appended]
        return batch.scored(len(counts), rows, arrived, due.new) if rows else None


def _compare(saved: SavedState, before: Manifest, context: Context) -> Listing:
    plan, roles, sources = saved.plan, state_roles(saved), state_sources(saved, before, context, holds_output=True)
    refuse_other_reading(before.features, plan)
    return compare([chunk for chunk in saved.catalog.chunks if chunk.role in roles], sources, context.progress)


def _as_written(reader: ChunkReader, changed: Listing) -> ChunkReader:
    """Train and test rows share one folder, and so one schema. What test files hold for a label is left out."""
    plan, types = reader.plan, dict(reader.inputs.types)
    for role in {chunk.role for chunk in changed.added if chunk.snapshot}.intersection(OWN_ROLES):
        published = [field.name for field, origin in plan.columns.get(role, ()) if origin in ("input", "kept")]
        stored = plan.reader.types.get(role, {}).keys() - set(plan.job.data.labels)
        present = {name for file in reader.inputs.files if file.role == role for name in map(folded, file.names)}
        if lost := [name for name in published if name in stored and folded(name) not in present]:
            raise InputError(
                f"the {role} table no longer has {listing(lost)}, which the job publishes. Run `keyfold refresh`."
            )
    if "test" in types:
        types["test"] = {name: type_ for name, type_ in types["test"].items() if name not in plan.job.data.labels}
    return replace(reader, inputs=replace(reader.inputs, types=types))


def _withdrawn(store: Store, before: Manifest, saved: SavedState) -> list[Chunk]:
    """The chunks that have left the state since the build, or since the model's. Their rows are never new."""
    builds = [before.features] if before.state.run != before.features.run else []
    if (model := before.model) and model.features_run != before.features.run and store.has(model.features_run):
        builds.append(store.manifest(model.features_run).features)
    held = {(chunk.path, chunk.version) for chunk in saved.catalog.chunks} if builds else set()
    built = (chunk for build in builds for chunk in store.catalog(build, known=saved.catalog.segments).chunks)
    return [chunk for chunk in built if chunk.role in OWN_ROLES and (chunk.path, chunk.version) not in held]


def _due(batch: Batch, changed: Listing) -> _Due:
    saved, before, store = batch.update.saved, batch.manifest, Store.of(batch.update.plan.job_file)
    columns = saved.catalog.settings.index_columns[OWN_TABLE]
    known = known_rows(batch.update.plan, OWN_TABLE, columns, batch.update.reader.context)
    unwritten = owed_rows(batch, changed, known)
    ledger = Ledger.open(
        batch.out, batch.update.plan.reader.labelling.timing, before, [*unwritten, *changed.added], known
    )
    if unwritten:
        in_folder = came_before(known, Listing(unwritten, unwritten, [], {}), [], ledger.written())
        unwritten = with_rows(without(unwritten, in_folder))
    # Without versions, an added row that a training row stands for is skipped already.
    held = changed.held if columns.version else of_role("test", changed.held)
    gone = [*_withdrawn(store, before, saved), *ledger.written(but_for=changed.held)]
    arrived = [chunk for chunk in changed.added if chunk.role in OWN_ROLES]
    new = without(arrived, came_before(known, changed, held, gone))
    # Without an id, rows that seem to be held count again, as in a full build. They ask as they would in `score`.
    counted = {} if columns.id else known.among(of_role("test", held), of_role("test", new))
    return _Due(new, counted, unwritten, ledger)


def _write(batch: Batch, change: ChangeSet, due: _Due) -> dict[str, int]:
    """Runs the change set. Returns the rows of each file that it wrote: one for each split, and each part owed."""
    owed, ledger = due.unwritten, due.ledger
    # The same from day to day, whatever the day's files add or lack.
    inputs = [field for field, origin in batch.update.plan.columns["train"] if origin in ("input", "kept")]
    schema, splits = batch.schema(inputs), batch.update.reader.dataset(change.ask, "", share_files=False).own
    copied = [name for chunk in owed for name in ledger.add(chunk, [p.first_row for p in chunk.index if p.rows])]
    first_rows: dict[Location, list[int]] = {}
    for split in splits:
        first_rows.setdefault(split.pieces[0].source.location, []).append(split.pieces[0].first_row)
    by_place = {chunk.source.location: chunk for chunk in change.ask}
    scored = [name for place, rows in first_rows.items() for name in ledger.add(by_place[place], rows)]
    emptied = sorted({*ledger.replaced}.difference(copied, scored))
    names = [*copied, *scored, *emptied]
    files = dict(zip(names, batch.out.start(names), strict=True)) if names else {}
    asked = batch.run(change, schema, lambda _: [files[name] for name in scored])
    written = [*copy_unwritten(batch, owed, schema, [files[name] for name in copied]), *asked]
    # A reader may be about to open a file that is to go, so it is emptied instead.
    written += [write_table(schema.empty_table(), files[name]) for name in emptied]
    return {name: file.rows for name, file in zip(names, written, strict=True)}


def _same_rows(batch: Batch, ledger: Ledger) -> SameRows:
    columns = batch.update.saved.catalog.settings.index_columns[OWN_TABLE]  # As the ledger has them.
    same = SameRows.of_job(batch.update.plan, batch.output.renamed)
    return replace(same, columns=columns, command="append", undone=ledger.undone, undone_files=ledger.replaced)


def _check_feeds(batch: Batch, changed: Listing, run_folder: Location) -> list[str]:
    reader, fed = batch.update.reader, [(data.reader, data.own) for data in batch.update.fed]
    feeds, scored = feed_monitor(reader), batch.monitor.sample if batch.monitor else None
    problems = feeds.check_append(batch.manifest, reader.files(changed.added), changed, fed, scored)
    feeds.save_days(run_folder)
    return problems


def _committed(update: Update) -> Catalog:
    catalog = update.catalog()
    has_target = update.plan.job.data.has_target
    if not (update.state.totals().cells if has_target else with_rows(of_role("train", catalog.chunks))):
        raise InputError("no training row is left in the inputs. Restore them, or run `keyfold refresh`.")
    return catalog


def _log(batch: Batch, changed: Listing) -> None:
    """For `show` to compare past predictions with their labels."""
    if batch.monitor:
        batch.monitor.log_predictions(are_inputs=True)
    job_file, arrived = batch.update.plan.job_file, {chunk.source for chunk in changed.added}
    log = PredictionLog.of(Store.of(job_file), job_file.job, batch.manifest.features)
    for data in batch.update.fed:
        is_relabelled = data.reader.label_source is not None
        splits = [s for s in data.own if is_relabelled or any(piece.source in arrived for piece in s.pieces)]
        log.add_labels(data.reader, splits, batch.manifest)


def _say_what_changed(changed: Listing, progress: Progress) -> None:
    files = [chunk for chunk in changed.added if not (chunk.is_frame or changed.is_reopened(chunk))]
    replaced = sum(chunk in changed.earlier for chunk in files)
    counts = {"new": len(files) - replaced, "changed": replaced, "removed": len(changed.removed) - len(changed.earlier)}
    if said := ", ".join(f"{count:,} {what}" for what, count in counts.items() if count > 0):
        progress.note(f"The state is up to date with the input files: {said}.")
    say_repeats([chunk for chunk in changed.added if not changed.is_reopened(chunk)], progress)
