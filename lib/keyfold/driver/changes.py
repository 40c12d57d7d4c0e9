"""Reads the chunks that have arrived, to learn all that `diff` has to know of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from keyfold.config.tables import Role
from keyfold.driver.diff import Changes
from keyfold.driver.indexing import deciding_sides, filters_on_joins, index, known_rows
from keyfold.driver.reading import ChunkReader
from keyfold.driver.recognition import count_once
from keyfold.driver.saved_state import SavedState
from keyfold.driver.widening import outgrown
from keyfold.engine.datasets import Context
from keyfold.engine.identity.index import NO_TIME, in_memory, index_rows
from keyfold.engine.identity.known_rows import either
from keyfold.engine.identity.search import MOST_IN_ONE_PROCESS, Marked
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import OWN_TABLE, Source, table_of
from keyfold.engine.skew import sample_rows
from keyfold.io.types import decoded
from keyfold.store.catalog import Chunk, IndexColumns, of_role
from keyfold.store.listing import Listing


def survey(
    saved: SavedState, listing: Listing, context: Context, asking: Sequence[Chunk] = ()
) -> tuple[ChunkReader, Changes]:
    """The `listing` is of the tables that are to be brought up to date. `asking` are rows from elsewhere."""
    columns = saved.catalog.settings.index_columns
    listing = listing.reopening(_in_doubt(saved, listing))
    own = [chunk for chunk in (*asking, *listing.added) if table_of(chunk.role) == OWN_TABLE]
    sides = deciding_sides(saved.plan, listing.chunks) if own else []
    reader = ChunkReader.beside(saved, [*dict.fromkeys([*asking, *listing.added, *sides])], context)
    plan = reader.plan
    index(reader, [*asking, *listing.added], columns, sides, "index")
    tables = {table_of(chunk.role) for chunk in listing.added}
    known = {table: known_rows(plan, table, columns[table], context) for table in columns if table in tables}
    superseded = either(*(count_once(each, table, listing) for table, each in known.items()))
    changes = Changes(listing, superseded, outgrown=[*outgrown(plan, saved.plan, reader.inputs.conventions)])
    if plan.feeds_on_features:
        changes = replace(changes, earliest=min(_first_times(reader, listing, asking), default=None))
    if not any(table_of(chunk.role) == OWN_TABLE for chunk in listing.held):
        return reader, changes
    named = {role: _rows_named(saved, reader, listing, role) for role in tables if role in plan.id_sources}
    can_correct = plan.feeds_on_label_table and not plan.feeds_on_features and bool(columns[OWN_TABLE].kept)
    return reader, replace(
        changes,
        named={role: rows for role, rows in named.items() if rows is not None},
        has_exact_sums=can_correct and _has_whole_labels(saved),
    )


def count_each_once(reader: ChunkReader, listing: Listing, columns: Mapping[Role, IndexColumns]) -> None:
    """For a build: indexes the chunks of these tables, and skips the rows that another delivery stands for."""
    index(reader, listing.chunks, columns, listing.chunks, "index")
    for table, of_table in columns.items():
        count_once(known_rows(reader.plan, table, of_table, reader.context), table, listing)


def _in_doubt(saved: SavedState, listing: Listing) -> Iterator[Chunk]:
    """The held chunks in which other rows may count now."""
    lost = {table_of(chunk.role) for chunk in listing.removed}
    sides_changed = any(chunk.role in saved.plan.joined for chunk in (*listing.added, *listing.removed))
    is_refiltered = sides_changed and filters_on_joins(saved.plan)
    for chunk in listing.held if lost or is_refiltered else ():
        table = table_of(chunk.role)
        # A second delivery of a row may be its only one, once a chunk has gone.
        if (chunk.skipped and table in lost) or (is_refiltered and table == OWN_TABLE):
            yield chunk


def _rows_named(saved: SavedState, reader: ChunkReader, listing: Listing, role: Role) -> Marked | None:
    """The held rows whose ids are in a table's new chunks. None where that is not quickly told."""
    plan, added = reader.plan, of_role(role, listing.added)
    known = known_rows(plan, OWN_TABLE, saved.catalog.settings.index_columns[OWN_TABLE], reader.context)
    name = plan.id_sources[role]
    if not known.columns.id or sum(chunk.rows for chunk in added) > MOST_IN_ONE_PROCESS:
        return None
    data = reader.dataset(added, "ids")
    parts = [decoded(data.reader.read(split, [name]).columns[name]) for split in data.splits]
    ids = pa.concat_arrays(parts or [pa.nulls(0)]).cast(known.id_type, safe=False)
    naming = in_memory(role, role, index_rows(IndexColumns(id=name, needed=[]), {name: ids}, len(ids), None))
    held = [chunk for chunk in listing.held if table_of(chunk.role) == OWN_TABLE]
    return known.with_known_ids([naming], held if role in plan.sides else of_role("train", held))


def _first_times(reader: ChunkReader, listing: Listing, asking: Sequence[Chunk]) -> Iterator[int]:
    """From when the new rows of each table can be seen, in microseconds. A single row that asks is seen by none."""
    plan = reader.plan
    for chunk in (*listing.added, *(asking if sum(chunk.rows for chunk in asking) > 1 else ())):
        if table_of(chunk.role) == OWN_TABLE:
            yield from (part.span[0] if part.span else NO_TIME for part in chunk.index if part.rows)
    for source in dict.fromkeys(operator.source for operator in plan.operators if operator.source.table != OWN_TABLE):
        added, timing = of_role(source.table, listing.added), source.timing
        is_stored = timing and source.with_sources(()) <= {*plan.reader.types[source.table], *source.selection.derived}
        if added and not is_stored:
            yield NO_TIME
        elif added and timing:
            for rows in (rows for rows in _rows(reader, source, added) if rows.count):
                yield timing.microseconds(int(timing.times(rows).min()))


def _rows(reader: ChunkReader, source: Source, chunks: Sequence[Chunk]) -> Iterator[Rows]:
    data = reader.dataset(chunks, "times")
    return (rows for split in data.splits for rows in sample_rows(data.reader, source, [split], ()))


def _has_whole_labels(saved: SavedState) -> bool:
    labelling, labels = saved.plan.reader.labelling, saved.plan.reader.label_source
    assert labels
    are_classes = labelling.target.positive is not None or labelling.target.classes is not None
    are_fractions = pa.types.is_floating(labels.type) or pa.types.is_decimal(labels.type)
    return are_classes or not are_fractions or saved.state.totals().labels_are_binary
