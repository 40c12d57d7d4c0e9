"""`keyfold score`: a batch's features and predictions from the saved state. It changes nothing that is published."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from keyfold.commands.batch import Batch, Scored, table_sink
from keyfold.commands.out_folder import out_folder
from keyfold.commands.published import published_for
from keyfold.commands.reading import Workplace
from keyfold.commands.row_index import known_rows, marking, refuse_training_rows
from keyfold.commands.saved_index import SavedIndex
from keyfold.commands.sources import files_at, find_sources
from keyfold.commands.watching import warn_of
from keyfold.config.load import JobFile
from keyfold.config.patterns import matches
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.engine.execution import Stage
from keyfold.engine.identity.indexing import Indexer
from keyfold.engine.identity.known_rows import either, rows_left
from keyfold.engine.input.rows import HELD
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError, listing
from keyfold.io import catalog
from keyfold.io.location import Location
from keyfold.plan.tables import joined_to
from keyfold.progress import Progress
from keyfold.store.held import Held, Sources, is_intact
from keyfold.store.manifest import Manifest
from keyfold.store.row_index import RowSet
from keyfold.store.runs import Store

_REMEDY = "Use the out-of-fold predictions that `keyfold show` lists."


def score(
    job_file: JobFile, source: str, out: str, runner: Runner, progress: Progress, explain: bool = False
) -> Scored:
    """`source` and `out` are relative to the working folder. An earlier score's files in `out` are replaced.

    The job's other tables are seen as they are now, though the state has not taken in their latest files.
    """
    job, manifest = job_file.job, published_for(job_file)
    source = source if catalog.is_table(source) else str(Location.parse(source))
    with out_folder(job_file, Location.parse(out), [Location.parse(source)]) as folder:
        place = Workplace(runner, progress, folder.work)
        with progress.stage("Checking the batch"):
            asking = [("test", file) for file in files_at(job_file, source, runner.spark, place.scratch / "staged")]
            paths = {role: path for role, path in job.paths().items() if role not in OWN_ROLES}
            others = find_sources(job_file, paths, runner.spark, place.scratch / "staged")
            batch = Batch.prepare(
                job_file, manifest, asking, Held(manifest.state.files).without_copies(others), place, explain
            )
            if not (given := sum(file.rows for file in batch.inputs.files if file.role == "test")):
                raise InputError(f"the batch {source} is empty. Give one that has rows.")
            _check_types(batch)
            held = _held_rows(batch, manifest, asking, place)
        stale = [segment for todo in batch.pending.values() for segment in todo.stale]
        state = batch.saved.state_of([segment for segment in manifest.state.segments if segment not in stale])
        state = replace(state, key_types=batch.saved.plan.column_types if batch.plan is not batch.saved.plan else {})
        feeding = [file for todo in batch.pending.values() for file in (*todo.again, *todo.new)]
        rows = marking(batch.read([*asking, *feeding], place), HELD, asking, held)
        shares = batch.shares_to_ask_with(rows, place)

        names = [f"scored-{split.number:06}.parquet" for split in rows.own]
        sink = table_sink(_schema(job_file, batch), rows, folder.start(names), folder)
        written, monitor = batch.lookup(rows, state, sink, manifest, place, {}, shares)
        counts = {name: file.rows for name, file in zip(names, written, strict=True)}
        of_feeds = batch.feed_monitor(place).check_score(manifest, batch.files, monitor.sample)
        summary = monitor.summary(sum(counts.values()), of_feeds)
        warn_of([f"the batch looks broken: {p}" if p in summary.broken else p for p in summary.problems], progress)
        folder.finish(summary, counts, replaces=r"scored-\d{6,}\.parquet")
        monitor.log_predictions(are_inputs=False)
    return Scored(str(folder.folder), len(names), summary.rows, given - summary.rows, batch.model is not None)


def _check_types(batch: Batch) -> None:
    if columns := batch.misfits(OWN_TABLE, keys_too=False):
        raise InputError(
            f"{listing(columns)} had no value, or coarser ones, when the state was built, and it has no place for "
            "values of this type. Put such rows among the inputs, and run `keyfold append` or `keyfold refresh`."
        )


def _held_rows(batch: Batch, manifest: Manifest, asking: Sources, place: Workplace) -> list[RowSet]:
    """For each file, the rows that count already, in the state or in an earlier file. Training rows are refused."""
    saved = SavedIndex(Store.of(batch.plan.job_file), manifest, batch.saved.plan, place.scratch)
    held, has_id = Held(saved.records), bool(saved.columns.id)
    for _, file in asking:
        if (record := held.record_of("train", file)) and is_intact(record, file):
            raise InputError(
                f"{file} is a training file, whose labels are in the state, so its scores would leak. {_REMEDY}"
            )
    lacks_some = not batch.inputs.types["test"].keys() >= {*saved.columns.others}
    known = replace(known_rows(batch.plan, saved.columns, place), needed_only=lacks_some)
    old = saved.files(saved.records)
    new = batch.index(asking, Indexer(saved.columns, place.scratch, "batch"), place, share_files=True)

    def as_before(role: Role) -> Iterator[RowSet]:
        """A file of the job's own is known by its path, even if its rows have been corrected since."""
        for (_, source), file in zip(asking, new, strict=True):
            if not (record := held.record_of(role, source)):
                yield RowSet()
            elif is_intact(record, source):
                yield rows_left(file)
            else:
                yield from known.delivered_rows([], saved.files([record]), [replace(file, role=role, name=record.name)])

    refuse_training_rows(new, either(known.training_rows(old, new), [*as_before("train")]), has_id, _REMEDY)
    if not batch.plan.execution(Stage()).feeds("test"):
        return [RowSet() for _ in new]
    return either(known.test_rows(old, new), known.repeated_rows([], new), [*as_before("test")])


def _schema(job_file: JobFile, batch: Batch) -> pa.Schema:
    """The batch's columns in the published order, then any of its own that `data.columns` takes, then what is made."""
    types = batch.inputs.types["test"] | joined_to(OWN_TABLE, batch.plan.sides)
    published = [field.name for field, _ in batch.plan.columns["train"] if field.name in types]
    chosen = [name for name in types if any(matches(pattern, name) for pattern in job_file.job.data.columns)]
    return batch.schema([pa.field(name, types[name]) for name in dict.fromkeys([*published, *chosen])])
