"""`keyfold score`: a batch's features and predictions from the saved state. It changes nothing that is published."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from keyfold.commands.batch import Batch, Scored, feed_monitor, warn_of
from keyfold.commands.out.opening import Destination, open_out
from keyfold.commands.out.same_rows import SameRows
from keyfold.commands.published import list_inputs
from keyfold.commands.serving import serving
from keyfold.commands.sources import files_at
from keyfold.config.load import JobFile
from keyfold.config.patterns import matches
from keyfold.config.tables import Role
from keyfold.driver.changes import survey
from keyfold.driver.diff import diff
from keyfold.driver.indexing import known_rows
from keyfold.driver.reading import ChunkReader
from keyfold.driver.recognition import SCORING_REMEDY, counted_already, refuse
from keyfold.driver.saved_state import SavedState
from keyfold.driver.update import Update
from keyfold.engine.datasets import Context, SplitDataset
from keyfold.engine.identity.index import counted_rows
from keyfold.engine.identity.known_rows import either
from keyfold.engine.identity.search import Marked
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError
from keyfold.io import catalog
from keyfold.io.location import Location
from keyfold.io.sources import is_frame
from keyfold.plan.tables import joined_to
from keyfold.progress import Progress
from keyfold.store.catalog import Chunk
from keyfold.store.listing import compare, is_intact


def score(
    job_file: JobFile,
    source: str,
    out: Destination,
    runner: Runner,
    progress: Progress,
    explain: bool = False,
    model: str | None = None,
) -> Scored:
    """`source` is relative to the working folder. An earlier score's files in a folder `out` are replaced.

    The job's other tables are seen as they are now, though the state has not taken in their latest files.
    """
    served = serving(job_file, model)
    job_file, manifest = served.job_file, served.manifest
    source = source if catalog.is_table(source) or is_frame(source) else str(Location.parse(source))
    with open_out(job_file, out, runner, progress, [source]) as folder:
        context, staged = Context(runner, progress, folder.work), folder.work / "staged"
        with progress.stage("Checking the batch"):
            saved = served.open(context)
            asking = [Chunk.of("test", file) for file in files_at(job_file, source, runner.spark, staged)]
            held = [chunk for chunk in saved.catalog.chunks if chunk.role in saved.plan.lookup_tables]
            sources = list_inputs(job_file, manifest, runner.spark, staged, saved.plan.lookup_tables)
            reader, changes = survey(saved, compare(held, sources), context, asking)
            if not any(chunk.rows for chunk in asking):
                called = asking[0] if is_frame(source) else f"the batch {source}"
                raise InputError(f"{called} is empty. Give one that has rows.")
            batch = Batch(Update(saved, reader, None), manifest, folder, explain)
            change = diff(saved.catalog, reader.plan, changes, saved.plan.lookup_tables)
            change = replace(change, ask=asking, counted=_counted_already(saved, reader, asking))
        names: list[str] = []

        def files_for(data: SplitDataset) -> list[Location]:
            names.extend(f"scored-{split.number:06}.parquet" for split in data.own)
            return folder.start(names)

        written = batch.run(change, _schema(batch), files_for)
        assert batch.monitor
        counts, listing = {name: file.rows for name, file in zip(names, written, strict=True)}, changes.listing
        feeds = feed_monitor(reader)
        of_feeds = feeds.check_score(manifest, reader.files(listing.added), listing, batch.monitor.sample)
        summary = batch.monitor.summary(sum(counts.values()), of_feeds)
        warn_of([f"the batch looks broken: {p}" if p in summary.broken else p for p in summary.problems], progress)
        folder.finish(
            summary, counts, SameRows.of_job(reader.plan, batch.output.renamed), replaces=r"scored-\d{6,}\.parquet"
        )
        batch.monitor.log_predictions(are_inputs=False)
        return batch.scored(len(names), summary.rows, asking, asking)


def _counted_already(saved: SavedState, reader: ChunkReader, asking: Sequence[Chunk]) -> Marked:
    columns, held = saved.catalog.settings.index_columns[OWN_TABLE], saved.catalog.chunks
    known = known_rows(reader.plan, OWN_TABLE, columns, reader.context)
    known = replace(known, lacks_others=not reader.inputs.types["test"].keys() >= {*columns.others})
    by_path = {(chunk.role, chunk.path): chunk for chunk in held}

    def as_before(role: Role) -> Marked:
        """A file of the job's own is known by its path, even if its rows have been corrected since."""
        marked: Marked = {}
        for chunk in (chunk for chunk in asking if (role, chunk.path) in by_path):
            if is_intact(was := by_path[role, chunk.path], chunk.source):
                marked[chunk] = counted_rows(chunk)
            elif columns.id and role == "train":
                marked |= known.with_known_ids([was], [chunk])
            else:
                marked |= known.rewritten([was], [chunk])
        return marked

    refuse(as_before("train"), known, SCORING_REMEDY)
    tests_count = "test" in reader.plan.feeding_roles
    counted = counted_already(known, held, asking, SCORING_REMEDY, tests_count)
    return either(counted, as_before("test")) if tests_count else {}


def _schema(batch: Batch) -> pa.Schema:
    """The batch's columns in the published order, then any of its own that `data.columns` takes, then what is made."""
    plan = batch.update.plan
    types = batch.update.reader.inputs.types["test"] | joined_to(OWN_TABLE, plan.sides)
    published = [field.name for field, _ in plan.columns["train"] if field.name in types]
    chosen = [name for name in types if any(matches(pattern, name) for pattern in plan.job.data.columns)]
    return batch.schema([pa.field(name, types[name]) for name in dict.fromkeys([*published, *chosen])])
