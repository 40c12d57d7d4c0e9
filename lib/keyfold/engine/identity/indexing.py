"""Joins the row index to the engine: it is written from splits, and what a search found marks their rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from keyfold.config.tables import Role
from keyfold.engine.identity.index import describe, microseconds_of
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.timing import Timing
from keyfold.engine.sinks import Sink
from keyfold.io.arrays import raw, to_arrow
from keyfold.io.location import Location
from keyfold.io.parquet import Written, write_own
from keyfold.io.splits import Split
from keyfold.store.catalog import Chunk, IndexColumns, IndexPart
from keyfold.store.row_set import RowSet

_ROW = " row"  # A row's place in its split, before any is left out.
_DETAIL = "index"
_PARTS = TypeAdapter(list[IndexPart])


@dataclass(frozen=True)
class Marks:
    """A sidecar with one column, which is true in some rows of some chunks."""

    name: str
    rows: Mapping[tuple[Role, Location], RowSet]

    @classmethod
    def of(cls, name: str, marked: Mapping[Chunk, RowSet]) -> "Marks":
        return cls(name, {(chunk.role, chunk.source.location): rows for chunk, rows in marked.items() if rows})

    def read(self, split: Split, wanted: Collection[str]) -> dict[str, pa.Array]:
        if not (self.rows and self.name in wanted):
            return {}
        marked = [self.rows.get((split.role, piece.source.location), RowSet()) for piece in split.pieces]
        flags = (rows.flags(piece.first_row, piece.rows) for piece, rows in zip(split.pieces, marked, strict=True))
        return {self.name: to_arrow(np.concatenate([*flags]))} if any(marked) else {}


class RowNumbers:
    """The sidecar that an `Indexer` needs."""

    def read(self, split: Split, wanted: Collection[str]) -> dict[str, pa.Array]:
        return {_ROW: to_arrow(np.arange(split.rows))} if _ROW in wanted else {}


@dataclass(frozen=True)
class Indexer:
    columns: IndexColumns
    timing: Timing | None
    folder: Location

    @property
    def needs(self) -> list[str]:
        return [_ROW, *self.columns.names, *([self.timing.column] if self.timing else [])]

    def write(self, split: Split, rows: Rows) -> list[IndexPart]:
        pieces = [range(piece.first_row, piece.first_row + piece.rows) for piece in split.pieces]
        name, times = f"rows-{split.number:06}.parquet", microseconds_of(rows, self.timing)
        table, parts = describe(self.columns, rows, times, pieces, raw(rows.columns[_ROW]), name)
        write_own(pa.table(table), self.folder / name)
        return parts

    def assign(self, chunks: Iterable[Chunk], written: Iterable[tuple[Split, Sequence[IndexPart]]]) -> None:
        """Gives the chunks the parts that were written of their splits."""
        found: dict[tuple[Role, Location], list[IndexPart]] = {}
        for split, parts in written:
            for piece, part in zip(split.pieces, parts, strict=True):
                found.setdefault((split.role, piece.source.location), []).append(part)
        for chunk in chunks:
            chunk.index, chunk.index_at = found.get((chunk.role, chunk.source.location), ()), self.folder


def split_number(part: IndexPart) -> int:
    return int(part.file.removesuffix(".parquet").rpartition("-")[2])


@dataclass(frozen=True)
class IndexingSink(Sink):
    """Indexes the rows in the task that has read them anyway."""

    sink: Sink
    indexer: Indexer

    def needs(self, split: Split) -> Sequence[str]:
        return [*self.sink.needs(split), *self.indexer.needs]

    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written:
        written = self.sink.write(split, count, columns)
        written.details[_DETAIL] = _PARTS.dump_python(self.indexer.write(split, Rows(count, dict(columns))))
        return written

    @staticmethod
    def parts(written: Written) -> list[IndexPart]:
        return _PARTS.validate_python(written.details[_DETAIL])
