"""Rows that a full build took in before any `append` had written them. The next `append` writes them.

By then their labels are in the state and the model, so they cannot be scored as a batch. They are written as
`backfill` writes rows: with features that are out of fold, and with predictions that have not seen their labels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from keyfold.commands.batch import Batch
from keyfold.commands.held.fitted import FittedRows
from keyfold.commands.held.rows import HeldRows, copy
from keyfold.commands.held.sinks import HonestSink, table_sink
from keyfold.commands.prepare import Prepared
from keyfold.config.tables import OWN_ROLES
from keyfold.driver.held import ask, from_inputs, own_chunks
from keyfold.driver.indexing import index, index_columns, known_rows
from keyfold.driver.reading import ChunkReader
from keyfold.driver.recognition import came_before, with_rows
from keyfold.engine.identity.index import counted_rows
from keyfold.engine.identity.known_rows import KnownRows
from keyfold.engine.identity.portions import extent, only
from keyfold.engine.input.source import OWN_TABLE
from keyfold.io.location import Location
from keyfold.io.parquet import Written, check_written, write_table
from keyfold.store.catalog import Catalog, Chunk, SegmentEntry
from keyfold.store.listing import Listing
from keyfold.store.manifest import FORMAT, Manifest
from keyfold.store.row_set import RowSet
from keyfold.store.runs import Store


def find_unwritten(before: Manifest, prepared: Prepared, reader: ChunkReader) -> dict[int, RowSet]:
    """The rows of a build that had not come before it, or had not been written then either, by their chunks' places."""
    plan, store, listing = prepared.plan, Store.of(prepared.plan.job_file), prepared.listing
    in_state = SegmentEntry(OWN_TABLE, store.root, [*listing.held, *listing.removed], {})
    catalog = replace(store.catalog(before.state), segments=[in_state])
    waiting = {(chunk.role, chunk.path): counted_rows(chunk) for chunk in unwritten_chunks(store, before, catalog)}
    built = {was: now for was, now in zip(listing.chunks, prepared.chunks, strict=True) if now.role in OWN_ROLES}
    # Which of two deliveries counts may have changed, so a chunk with repeats is looked at again.
    settled = dict.fromkeys(chunk for chunk in listing.held if not chunk.skipped)
    arriving = {was: replace(now) for was, now in built.items() if was not in settled and not now.is_frame}
    gone = [*listing.removed, *(chunk for chunk in listing.held if chunk.skipped)]
    if before.state.format < FORMAT:
        from keyfold.conversion.row_index import with_row_index

        catalog, published = with_row_index(catalog, plan, store, before)
        gone += published
    columns = catalog.settings.index_columns.get(OWN_TABLE) or index_columns(plan)[OWN_TABLE]
    if columns.id not in plan.column_types[""]:  # The earlier id is gone, so only the values can tell.
        columns = columns.model_copy(update={"id": None, "version": None})
    if arriving and columns != index_columns(plan)[OWN_TABLE]:  # Rows are compared as the earlier job compared them.
        index(reader, [*arriving.values()], {OWN_TABLE: columns}, prepared.chunks, "as before")

    def written(chunks: Iterable[Chunk]) -> list[Chunk]:
        return [chunk.without(waiting.get((chunk.role, chunk.path))) for chunk in chunks]

    earlier = {now: listing.earlier[was] for was, now in arriving.items() if was in listing.earlier}
    known = known_rows(plan, OWN_TABLE, columns, reader.context)
    seen = came_before(known, Listing([], [*arriving.values()], written(gone), earlier), written(settled))
    rows = {was: waiting.get((was.role, was.path)) for was in built}
    rows |= {was: counted_rows(built[was].without(seen.get(now))) for was, now in arriving.items()}
    return {place: each for place, each in enumerate(rows.values()) if each}


def unwritten_chunks(store: Store, manifest: Manifest, state: Catalog) -> list[Chunk]:
    """Their other rows are skipped."""
    if not manifest.history.unwritten:
        return []
    built = [chunk for chunk in store.catalog(manifest.features, state.segments).chunks if chunk.role in OWN_ROLES]
    return [only(built[n], rows) for n, rows in manifest.history.unwritten.items()]


def owed_rows(batch: Batch, changed: Listing, known: KnownRows) -> list[Chunk]:
    """The unwritten rows, as `copy_unwritten` takes them.

    The latest tables are of no use to a model with other features. It needs the rows as the inputs have them now.
    """
    store, catalog = Store.of(batch.update.plan.job_file), batch.update.saved.catalog
    unwritten = unwritten_chunks(store, latest := store.published(), catalog)
    if batch.manifest.features.run == latest.features.run:
        return unwritten
    rows = {(chunk.role, chunk.name): counted_rows(chunk) for chunk in unwritten}

    def only_unwritten(chunks: Iterable[Chunk]) -> list[Chunk]:
        return [only(chunk, rows[chunk.role, chunk.name]) for chunk in chunks if (chunk.role, chunk.name) in rows]

    gone = only_unwritten(changed.removed)
    moved = came_before(known, Listing([], changed.added, gone, {}), []) if gone else {}
    return with_rows([*only_unwritten(changed.held), *(only(chunk, found) for chunk, found in moved.items())])


def copy_unwritten(
    batch: Batch, chunks: Sequence[Chunk], schema: pa.Schema, files: Sequence[Location]
) -> list[Written]:
    """Once the state is up to date. `files` has one for each part that has rows."""
    parts = [replace(chunk, index=[part]) for chunk in chunks for part in chunk.index if part.rows]
    if not (portions := {file: portion for file, portion in zip(files, parts, strict=True) if extent(portion)}):
        return [write_table(schema.empty_table(), file) for file in files]
    update, manifest, output = batch.update, batch.manifest, batch.output
    held, context = HeldRows(update, manifest, own_chunks(update)), update.reader.context
    is_published = manifest.features.run == Store.of(update.plan.job_file).published().features.run
    if is_published:
        tasks, own = held.built.chosen(portions.values(), most_rows=0), held.built.chunks
    else:
        tasks, own = from_inputs(update, dict(enumerate([each] for each in portions.values())), "owed"), held.chunks
    sink = table_sink(output, schema, [*portions])
    if manifest.model:
        fitted = FittedRows.among(tasks, own, manifest.model, update.plan, context, update.segments)
        sink = HonestSink(sink, fitted, output.renamed, output.explain)
    receipts = copy(tasks, sink, context) if is_published else ask(update, tasks, sink)
    check_written(batch.out.written_in, [*receipts.values()])
    written = {file: receipts[number] for number, file in enumerate(portions)}
    return [written.get(file) or write_table(schema.empty_table(), file) for file in files]
