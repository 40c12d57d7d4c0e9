"""The rows of a full build: which input row each row of its published tables is."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from keyfold.config.tables import OWN_ROLES, Role
from keyfold.engine.identity.index import MemoryIndex, Slice, counted_rows, read_slices
from keyfold.engine.identity.indexing import split_number
from keyfold.engine.identity.portions import ChosenRows, only, portions_of, rows_of, runs_of
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.kernels.kernel import Ids
from keyfold.engine.sizing import MOST_ROWS
from keyfold.io.location import Location
from keyfold.io.parquet import count_rows, part_name
from keyfold.io.splits import Split
from keyfold.store.catalog import Catalog, Chunk, IndexColumns, IndexPart, SegmentEntry, of_role
from keyfold.store.manifest import FORMAT, FeatureTables
from keyfold.store.row_set import RowSet
from keyfold.store.runs import Store


def identity(chunk: Chunk) -> tuple[object, ...]:
    """Equal for one file as two catalogs have it, if it has not changed in between."""
    return chunk.role, chunk.path, chunk.rows, chunk.version or (chunk.size, chunk.modified_ns)


def has_same_rows(chunk: Chunk, twin: Chunk) -> bool:
    """Whether it is plain, without reading their indexes, that the same rows of the file count in both."""
    indexed = [sum(part.rows for part in each.index) for each in (chunk, twin)]
    return chunk.skipped == twin.skipped and indexed[0] == indexed[1]


@dataclass(frozen=True)
class BuiltRows:
    tables: Mapping[Role, Location]
    chunks: Sequence[Chunk]  # Of train and test. Their index has the tables' rows, file by file and in order.
    catalog: Catalog | None = None  # Without one, each chunk stands for a file of a table.

    @classmethod
    def of(cls, store: Store, tables: FeatureTables, known: Iterable[SegmentEntry] = ()) -> "BuiltRows":
        folders = {role: store.folder(tables.run) / role for role in tables.rows}
        if tables.format < FORMAT:
            return cls.of_files(folders)
        catalog = store.catalog(tables, known)
        return cls(folders, [chunk for chunk in catalog.chunks if chunk.role in OWN_ROLES], catalog)

    @classmethod
    def of_files(cls, tables: Mapping[Role, Location]) -> "BuiltRows":
        """For a run of an earlier format, whose rows are known by their values alone."""
        chunks = []
        for role, folder in tables.items():
            for name in (name for name in folder.files() if name.startswith("part-")):
                part = IndexPart(name, 0, rows := count_rows(folder / name), 0, rows)
                chunks.append(Chunk(role, name, name, rows=rows, index=[part], index_at=MemoryIndex({})))
        return cls(tables, chunks)

    @property
    def index_columns(self) -> IndexColumns | None:
        return self.catalog.settings.index_columns[OWN_TABLE] if self.catalog else None

    @cached_property
    def _by_identity(self) -> dict[tuple[object, ...], Chunk]:
        return {identity(chunk): chunk for chunk in self.chunks}

    def twin_of(self, chunk: Chunk) -> Chunk | None:
        """The same file, as the build read it."""
        return self._by_identity.get(identity(chunk))

    def not_in(self, now: Iterable[Chunk]) -> list[Chunk]:
        """Its rows that no longer count where they were. They may have gone, or be in other files."""
        twins = {twin: chunk for chunk in now if (twin := self.twin_of(chunk))}
        changed = (chunk for chunk in self.chunks if chunk not in twins or not has_same_rows(chunk, twins[chunk]))
        return [chunk.without(counted_rows(twins[chunk])) if chunk in twins else chunk for chunk in changed]

    def lacking(self, now: Iterable[Chunk]) -> list[Chunk]:
        """The other way round: the rows that it does not have from the very same file."""
        twins = ((chunk, self.twin_of(chunk)) for chunk in now)
        changed = ((chunk, twin) for chunk, twin in twins if not (twin and has_same_rows(chunk, twin)))
        return [chunk.without(counted_rows(twin)) if twin else chunk for chunk, twin in changed]

    def rows_at(self, role: Role, starts: Mapping[str, int], places: Ids) -> list[Chunk]:
        """The rows at some ascending places in a table. `starts` has the place of each file's first row."""
        found: dict[Chunk, RowSet] = {}
        for chunk in of_role(role, self.chunks):
            for part in (part for part in chunk.index if part.rows):
                start = starts[part_name(split_number(part))]
                within = places[slice(*places.searchsorted(start + np.array([part.start, part.start + part.rows])))]
                if len(within):
                    rows = read_slices([Slice.of(chunk, part)], (), (within - start).astype(np.int32))["row"]
                    found[chunk] = found.get(chunk, RowSet()) | RowSet.at(rows)
        return [only(chunk, rows) for chunk, rows in found.items()]

    def chosen(self, chunks: Iterable[Chunk], most_rows: int = MOST_ROWS) -> list[ChosenRows]:
        """Some of its own chunks' rows, to be read from its tables."""
        runs = (run for _, run in runs_of(portions_of(chunks), most_rows, lambda _: None))
        return [self.task(number, run) for number, run in enumerate(runs)]

    def task(self, number: int, portions: Sequence[Chunk]) -> ChosenRows:
        role = portions[0].role
        return ChosenRows(Split(number, role, ()), portions, self.index_columns, self.tables[role])


def places_in_build(task: ChosenRows, twins: Sequence[Chunk | None]) -> Iterator[tuple[Ids, str, Ids]]:
    """For each published file with some of a task's rows: their places in the task, its name, and their places there.

    `twins` has the build's chunk for each of the task's portions.
    """
    start = 0
    for portion, twin in zip(task.portions, twins, strict=True):
        rows = rows_of(portion)
        for part in twin.index if twin and len(rows) else ():
            if twin and part.rows and part.first_row <= rows[-1] and rows[0] < part.first_row + part.input_rows:
                built = read_slices([Slice.of(twin, part)], ())
                at = np.searchsorted(built["row"], rows)
                found = np.flatnonzero(np.append(built["row"], -1)[at] == rows).astype(np.int32)
                yield np.int32(start) + found, part_name(split_number(part)), built["place"][at[found]]
        start += len(rows)
