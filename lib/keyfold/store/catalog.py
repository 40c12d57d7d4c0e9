"""The catalog of a state: its segments, and the chunks of input that fed each. `docs/stored-format.md` has the files.

A segment's list of chunks is written once, so a commit costs what it changes.
"""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, TypeAdapter

from keyfold.config.tables import Role
from keyfold.io.lakes.snapshot import Lineage
from keyfold.io.location import Location
from keyfold.io.parquet import read_table, write_own
from keyfold.io.sources import FRAMES_FOLDER, SourceFile
from keyfold.store.row_set import RowSet


class IndexColumns(BaseModel):
    """The input columns that tell a table's rows apart."""

    id: str | None
    with_id: list[str] = []  # Columns that name a row together with its id.
    key: list[str] = []  # Of snapshots. Their id is the cut-off, together with these columns' exact values.
    version: str | None = None
    needed: list[str]  # By the features, so every batch has them.
    others: list[str] = []
    labels: list[str] = []  # These and weights, folds and the like, which a row to score may lack.
    kept: list[str] = []  # Those that the index holds as they are, so that a row can feed again without its file.
    is_complete: bool = False  # Whether these are all the columns that the files have.

    @property
    def has_hashed_id(self) -> bool:
        """Several columns that name a row together give it a hash."""
        return bool(self.id and (self.with_id or self.key))

    def id_type(self, stored: pa.DataType) -> pa.DataType:
        return pa.uint64() if self.has_hashed_id else stored

    @property
    def names(self) -> list[str]:
        return [
            *filter(None, [self.id, self.version]),
            *self.with_id,
            *self.key,
            *self.needed,
            *self.others,
            *self.labels,
            *self.kept,
        ]


@dataclass(slots=True)
class IndexPart:
    """Consecutive rows of a chunk, in a file of the row index. Rows that `data.where` leaves out are not there."""

    file: str
    start: int  # In that file.
    rows: int
    first_row: int  # In the chunk.
    input_rows: int
    ids: tuple[int, int] | tuple[str, str] | None = None  # The least and the greatest.
    ids_ascend: bool = False  # Strictly, so that none is repeated.
    span: tuple[int, int] | None = None  # The first and the last time, in microseconds.
    values_sum: int = 0  # Of the hashes, each weighted by its row's place, modulo 2**64.
    labels_sum: int = 0


@dataclass(slots=True, eq=False)
class Chunk:
    """An input file, or a part of a data frame, as it was when it was read."""

    role: Role
    path: str
    name: str  # Within its table's folder.
    size: int = 0
    modified_ns: int = 0
    version: str = ""  # See `SourceFile.version`.
    rows: int = 0
    snapshot: str | None = None  # Of a Delta or Iceberg table.
    delivery: str = ""  # See `SourceFile.delivery`. Empty for a file on its own.
    digest: str = ""  # Of its bytes, unless those were too many to read.
    is_appended: bool = False
    index: Sequence[IndexPart] = ()
    skipped: RowSet = RowSet()  # noqa: RUF009  Rows that do not count, since another delivery of them does.
    source: Any = None  # Its `SourceFile`, if it is among the inputs now.
    index_at: Any = None  # The folder of its index files, or its index in memory.

    @classmethod
    def of(cls, role: Role, file: SourceFile) -> "Chunk":
        delivery = "" if file.delivery == file.path else file.delivery
        facts = file.size, file.modified_ns, file.version
        return cls(role, path_of(file), file.name, *facts, snapshot=file.snapshot, delivery=delivery, source=file)

    def __str__(self) -> str:
        return str(self.source or self.path)

    @property
    def is_frame(self) -> bool:
        return self.path.startswith(f"{FRAMES_FOLDER}/")

    @property
    def lineage(self) -> Lineage:
        return self.source.lineage if self.source else Lineage.WRITTEN

    def fits(self, file: SourceFile) -> bool:
        """Whether the listing alone shows that the file is unchanged."""
        if self.version:
            return self.version == file.version
        return (self.size, self.modified_ns) == (file.size, file.modified_ns)

    def without(self, rows: RowSet | None) -> "Chunk":
        return replace(self, skipped=self.skipped | rows) if rows else self


def path_of(file: SourceFile) -> str:
    """A frame's is within the output, which may be moved."""
    return f"{FRAMES_FOLDER}/{file.path.rpartition(f'/{FRAMES_FOLDER}/')[2]}" if file.is_frame else file.path


def of_role(role: Role, chunks: Iterable[Chunk]) -> list[Chunk]:
    return [chunk for chunk in chunks if chunk.role == role]


CHUNKS = TypeAdapter(list[Chunk])


@dataclass(eq=False)
class SegmentEntry:
    """Chunks of one table that fed the state together, and that leave it together."""

    table: Role  # "rows" for train and test, or another table's role.
    folder: Location  # With its totals and its row index.
    chunks: Sequence[Chunk]
    operators: Mapping[str, Location]  # By fingerprint, the folder of each operator's state of these chunks.
    newest: int | None = None  # The last time of the job's own rows, in ticks.
    has_corrections: bool = False  # Of the labels of rows that other segments hold.
    listed_in: Location | None = None  # The file that lists its chunks, once it is committed.


class _StoredSegment(BaseModel):
    """Paths are within the output."""

    table: Role
    folder: str
    chunks: str
    operators: dict[str, str]
    newest: int | None
    has_corrections: bool


class Settings(BaseModel):
    """What a build settled, by which later rows are read."""

    split_rows: int
    conventions: dict[str, Any] = {}  # How each table's text is read, such as its decimal mark.
    index_columns: dict[Role, IndexColumns] = {}  # By table.
    watermark: dict[str, Any] | None = None  # With a table of labels.


class _StoredCatalog(BaseModel):
    settings: Settings
    types: dict[Role, str]  # Arrow's schemas.
    statistics: list[str]
    segments: list[_StoredSegment]


@dataclass(frozen=True)
class Catalog:
    settings: Settings
    types: Mapping[Role, dict[str, pa.DataType]] = field(default_factory=dict)
    statistics: Mapping[str, pa.Table] = field(default_factory=dict)
    segments: Sequence[SegmentEntry] = ()  # Each table's are oldest first.

    @property
    def chunks(self) -> list[Chunk]:
        return [chunk for segment in self.segments for chunk in segment.chunks]

    @classmethod
    def read(cls, root: Location, folder: Location, known: Iterable[SegmentEntry] = ()) -> "Catalog":
        """A list of chunks that one of the `known` segments has is not read again."""
        stored = _StoredCatalog.model_validate_json((folder / "catalog.json").read())
        lists, segments = {segment.listed_in: segment.chunks for segment in known}, []
        for entry in stored.segments:
            listed_in, at = root / entry.chunks, root / entry.folder
            chunks = lists[listed_in] if listed_in in lists else indexed_at(at, CHUNKS.validate_json(listed_in.read()))
            operators = {name: root / path for name, path in entry.operators.items()}
            segments.append(
                SegmentEntry(entry.table, at, chunks, operators, entry.newest, entry.has_corrections, listed_in)
            )
        statistics = {name: read_table(folder / f"{name}.parquet") for name in stored.statistics}
        return cls(stored.settings, types_from_text(stored.types), statistics, segments)

    def write(self, root: Location, folder: Location) -> set[str]:
        """Returns the paths within the output that it refers to."""
        paths = set()

        def within(place: Location) -> str:
            paths.add(path := place.path.removeprefix(root.path).lstrip("/"))
            return path

        segments = []
        for number, segment in enumerate(self.segments):
            if not (listed_in := segment.listed_in):
                listed_in, unsaved = folder / f"chunks-{number}.json", {"__all__": {"source", "index_at"}}
                listed_in.write(CHUNKS.dump_json([*segment.chunks], exclude=unsaved, exclude_defaults=True))
            segments.append(
                _StoredSegment(
                    table=segment.table,
                    folder=within(segment.folder),
                    chunks=within(listed_in),
                    operators={name: within(place) for name, place in segment.operators.items()},
                    newest=segment.newest,
                    has_corrections=segment.has_corrections,
                )
            )
        for name, statistic in self.statistics.items():
            write_own(statistic, folder / f"{name}.parquet")
        types = types_as_text(self.types)
        stored = _StoredCatalog(settings=self.settings, types=types, statistics=[*self.statistics], segments=segments)
        (folder / "catalog.json").write(stored.model_dump_json().encode())
        return paths


def types_as_text(types: Mapping[Role, Mapping[str, pa.DataType]]) -> dict[Role, str]:
    return {role: base64.b64encode(pa.schema(each).serialize()).decode() for role, each in types.items()}


def types_from_text(texts: Mapping[Role, str]) -> dict[Role, dict[str, pa.DataType]]:
    schemas = {role: pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))) for role, text in texts.items()}
    return {role: {column.name: column.type for column in schema} for role, schema in schemas.items()}


def indexed_at(folder: Location, chunks: list[Chunk]) -> list[Chunk]:
    for chunk in chunks:
        chunk.index_at = folder
    return chunks
