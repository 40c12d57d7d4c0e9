"""Rows that a full build took in before any `append` had written them. The next `append` writes them.

By then their labels are in the state and the model, so they cannot be scored as a batch. They get their published
features, which are out of fold, and their out-of-fold predictions.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.commands.batch import Batch
from keyfold.commands.prepare import Prepared
from keyfold.config.tables import OWN_ROLES
from keyfold.driver.indexing import index, index_columns, known_rows
from keyfold.driver.reading import ChunkReader
from keyfold.driver.recognition import came_before
from keyfold.engine.identity.index import Slice, counted_rows, read_slices
from keyfold.engine.identity.indexing import split_number
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.kernels.arrays import floats
from keyfold.io.arrays import to_arrow
from keyfold.io.location import Location
from keyfold.io.parquet import Written, check_written, part_name, read_table, write_table
from keyfold.store.catalog import Catalog, Chunk, SegmentEntry
from keyfold.store.listing import Listing
from keyfold.store.manifest import FORMAT, Manifest
from keyfold.store.row_set import RowSet
from keyfold.store.runs import Store
from keyfold.training.matrix import columns_of
from keyfold.training.predictor import PREDICTION, PROBABILITY, Predictor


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
    return [built[n].without(counted_rows(built[n]) - rows) for n, rows in manifest.history.unwritten.items()]


def copy_unwritten(
    batch: Batch, chunks: Sequence[Chunk], schema: pa.Schema, files: Sequence[Location]
) -> list[Written]:
    """`files` has one for each part that has rows."""
    if not (parts := [(chunk.role, Slice.of(chunk, part)) for chunk in chunks for part in chunk.index if part.rows]):
        return []
    job_file, manifest, context = batch.update.plan.job_file, batch.manifest, batch.update.reader.context
    is_of_tables = manifest.model is not None and manifest.model.features_run == manifest.features.run
    task = _CopyingTask(
        parts=parts,
        files=files,
        out=batch.out.folder,
        schema=schema,
        tables=Store.of(job_file).folder(manifest.features.run),
        target=batch.update.plan.reader.labelling.target.column,
        labels=job_file.job.data.labels,
        model=batch.model.parent if batch.model else None,
        has_out_of_fold=is_of_tables,
        were_fitted_on=is_of_tables or manifest.history.were_fitted_on,
        explain=batch.output.explain,
    )
    written = context.runner.map(task, len(parts), "Writing the rows that the last build took in", context.progress)
    check_written(batch.out.written_in, written)
    return written


@dataclass(frozen=True)
class _CopyingTask:
    """A build's index has the rows of its published tables, file by file and in their order."""

    parts: Sequence[tuple[str, Slice]]  # Each with its role.
    files: Sequence[Location]
    out: Location
    schema: pa.Schema
    tables: Location  # The folder of the run that built them.
    target: str
    labels: Sequence[str]
    model: Location | None  # The folder of the run that fitted it.
    has_out_of_fold: bool
    were_fitted_on: bool
    explain: bool

    def __call__(self, number: int) -> Written:
        role, part = self.parts[number]
        rows, name = to_arrow(read_slices([part], ())["place"]), part_name(split_number(part.part))
        columns = columns_of(read_table(self.tables / role / name).take(rows))
        if role == "test":
            columns = {name: column for name, column in columns.items() if name not in self.labels}
        if self.model:
            predictor = Predictor.load(self.model / "model")
            made = predictor.predict(columns, 1, self.explain)
            if role == "train" and self.were_fitted_on:
                validated = read_table(self.model / "out-of-fold" / name).take(rows) if self.has_out_of_fold else None
                made = _out_of_fold(predictor, made, pc.is_null(columns[self.target], nan_is_null=True), validated)
            renamed = predictor.renamed([*columns], self.explain)
            columns = {renamed.get(name, name): column for name, column in columns.items()} | made
        fields = [field for field in self.schema if not self._is_in_folder_name(field.name, columns.get(field.name))]
        arrays = [columns.get(field.name, pa.nulls(len(rows))).cast(field.type) for field in fields]
        return write_table(pa.Table.from_arrays(arrays, schema=pa.schema(fields)), self.files[number])

    def _is_in_folder_name(self, name: str, column: pa.Array | None) -> bool:
        """pandas cannot read a column that is both in a folder's name and in its files."""
        given = [
            step.partition("=")[2] for step in map(unquote, self.out.path.split("/")) if step.startswith(f"{name}=")
        ]
        return bool(given) and column is not None and set(column.cast(pa.string()).to_pylist()) <= {given[-1]}


def _out_of_fold(
    predictor: Predictor, made: dict[str, pa.Array], is_unlabelled: pa.Array, validated: pa.Table | None
) -> dict[str, pa.Array]:
    """The model has seen the other rows' labels. Where no fold validated such a row, it gets no prediction."""
    found = {}
    if validated is not None:
        names = [field.name for field in predictor.fields if field.name.startswith(PROBABILITY)]
        values = [floats(validated[name].combine_chunks()) for name in names or [PREDICTION]]
        found = predictor.columns(np.column_stack(values) if names else values[0])
    return {
        name: pc.if_else(is_unlabelled, column, found.get(name, pa.nulls(len(column))).cast(column.type))
        for name, column in made.items()
    }
