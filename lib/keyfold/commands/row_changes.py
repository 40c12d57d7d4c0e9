"""Counts what an append does to the job's own rows: how many are new, corrected, withdrawn and labelled."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from keyfold.config.tables import OWN_ROLES
from keyfold.driver.diff import Changes
from keyfold.driver.indexing import known_rows
from keyfold.driver.reading import ChunkReader
from keyfold.driver.recognition import came_before
from keyfold.driver.saved_state import SavedState
from keyfold.engine.datasets import Context
from keyfold.engine.identity.index import Slice, counted_rows, describe, read_slices
from keyfold.engine.identity.known_rows import KnownRows, either, without
from keyfold.engine.identity.matching import Match
from keyfold.engine.identity.row_hash import hash_columns
from keyfold.engine.identity.search import By, Marked, Search
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.source import OWN_TABLE, Source
from keyfold.engine.input.timing import FOREVER
from keyfold.engine.input.watermark import Watermark
from keyfold.engine.skew import sample_rows
from keyfold.io.arrays import raw, to_arrow
from keyfold.io.location import Location
from keyfold.io.parquet import write_own
from keyfold.io.splits import Split
from keyfold.monitoring.summary import RowChanges
from keyfold.store.catalog import Chunk, IndexColumns, IndexPart, of_role
from keyfold.store.listing import Listing
from keyfold.store.row_set import RowSet


def count_changes(saved: SavedState, reader: ChunkReader, changes: Changes) -> RowChanges:
    """It reads the row index of the files that came and went, and no other unless labels name its rows."""
    listing, context = changes.listing, reader.context.within("row changes")
    known = known_rows(reader.plan, OWN_TABLE, saved.catalog.settings.index_columns[OWN_TABLE], context)
    arrived, removed = _own(listing.added), _own(listing.removed)
    superseded = _own(_only(changes.superseded))
    left = [*removed, *superseded]
    again = _only(came_before(known, Listing([], arrived, removed, listing.earlier), superseded) if left else {})
    corrected, labelled = _differences(known, left, again, context)
    held = of_role("train", [*without(listing.held, changes.superseded), *again])
    return RowChanges(
        new=_rows(arrived) - _rows(again),
        corrected=corrected,
        withdrawn=max(_rows(left) - _rows(again), 0),  # Two rows that left may have come back as one.
        labelled=labelled + _reported(saved, reader, listing, known, held, context),
    )


def described(rows: RowChanges) -> str:
    new = "1 row was" if rows.new == 1 else f"{rows.new:,} rows were"
    return f"{new} new, {rows.corrected:,} corrected, {rows.withdrawn:,} withdrawn and {rows.labelled:,} labelled."


def _differences(known: KnownRows, before: Sequence[Chunk], now: Sequence[Chunk], context: Context) -> tuple[int, int]:
    """Of rows that were there before, how many have been corrected, and how many have gained a label."""
    if not now:
        return 0, 0
    if not known.columns.id:  # A row is then its values, and the index does not have its label.
        return 0, _count(_paired(of_role("test", before), of_role("train", now), context))
    (old, unlabelled), (new, still_unlabelled) = _whole(before, context.within(0)), _whole(now, context.within(1))
    unchanged = _paired(old, new, context)
    as_before = {chunk: unchanged[whole] for chunk, whole in zip(now, new, strict=True) if whole in unchanged}
    others = either(still_unlabelled, as_before)
    labelled = _count(known.with_known_ids(_only(unlabelled), without(now, others)))
    return _rows(now) - _count(unchanged) - labelled, labelled


def _paired(old: Sequence[Chunk], new: Sequence[Chunk], context: Context) -> Marked:
    return Search(By.VALUES).run(old, new, context)[Match.PAIRED]


def _whole(chunks: Sequence[Chunk], context: Context) -> tuple[list[Chunk], Marked]:
    """The same chunks, indexed by one hash of all that the index has of a row. Also their rows that have no label."""
    parts = [(chunk, part) for chunk in chunks for part in chunk.index if part.rows]
    task = _Rehashing([(Slice.of(chunk, part), chunk.role == "train") for chunk, part in parts], context.scratch)
    results = context.map(task, len(parts), sum(part.rows for _, part in parts), "Counting the changed rows")
    indexes: dict[Chunk, list[IndexPart]] = {chunk: [] for chunk in chunks}
    for (chunk, _), (part, _) in zip(parts, results, strict=True):
        indexes[chunk].append(part)
    unlabelled = either(*({chunk: rows} for (chunk, _), (_, rows) in zip(parts, results, strict=True) if rows))
    return [replace(chunk, index=indexes[chunk], index_at=context.scratch) for chunk in chunks], unlabelled


@dataclass(frozen=True)
class _Rehashing:
    slices: Sequence[tuple[Slice, bool]]  # And whether its labels count.
    folder: Location

    def __call__(self, number: int) -> tuple[IndexPart, RowSet]:
        own, has_labels = self.slices[number]
        stored = read_slices([own], ["hash", "id", "time", "version", *(["labels"] if has_labels else [])])
        rows = stored["row"]
        labels = raw(stored["labels"]) if "labels" in stored else np.zeros(len(rows), np.int16)
        columns = {name: stored[name] for name in ("hash", "id", "time", "version") if name in stored}
        hashes = hash_columns(columns | {"labels": to_arrow(labels)}, len(rows))
        table = pa.table({"hash": to_arrow(hashes), "row": to_arrow(rows - own.part.first_row)})
        write_own(table, self.folder / str(number))
        return replace(own.part, file=str(number), start=0, rows=len(rows)), RowSet.at(rows[labels == 0])


def _reported(
    saved: SavedState, reader: ChunkReader, listing: Listing, known: KnownRows, held: Sequence[Chunk], context: Context
) -> int:
    """The earlier rows that new entries in the table of labels name."""
    labels, id_ = reader.plan.reader.label_source, known.columns.id
    if not (labels and id_ and (added := of_role(labels.source.table, listing.added))):
        return 0
    after = -FOREVER
    if of_role(labels.source.table, listing.removed):  # A file that is written again repeats its earlier entries.
        days = Watermark.model_validate(saved.catalog.settings.watermark or {}).labels.days
        after = max((newest for _, newest in days.values()), default=after)
    data = reader.dataset(added, "reported")
    task = _IndexingReports(data.reader, labels.source, data.splits, id_, after, context.scratch)
    parts = context.map(task, len(data.splits), sum(split.rows for split in data.splits), "Counting the new labels")
    return _count(known.with_known_ids([Chunk("train", "", "", index=parts, index_at=context.scratch)], held))


@dataclass(frozen=True)
class _IndexingReports:
    reader: RowReader
    source: Source
    splits: Sequence[Split]
    id: str
    after: int  # In ticks.
    folder: Location

    def __call__(self, number: int) -> IndexPart:
        [rows] = sample_rows(self.reader, self.source, [self.splits[number]], [self.id])
        assert self.source.timing
        rows = rows.filter(self.source.timing.times(rows) > self.after)
        columns, name = IndexColumns(id=self.id, needed=[]), f"reports-{number}"
        table, [part] = describe(columns, rows, None, [range(rows.count)], np.arange(rows.count), name)
        write_own(pa.table(table), self.folder / name)
        return part


def _own(chunks: Iterable[Chunk]) -> list[Chunk]:
    return [chunk for chunk in chunks if chunk.role in OWN_ROLES]


def _only(marked: Marked) -> list[Chunk]:
    return [chunk.without(counted_rows(chunk) - rows) for chunk, rows in marked.items()]


def _rows(chunks: Iterable[Chunk]) -> int:
    return sum(len(counted_rows(c)) if c.skipped else sum(part.rows for part in c.index) for c in chunks)


def _count(marked: Marked) -> int:
    return sum(map(len, marked.values()))
