"""A frame as a source: the parts that the commands read, on a disk or in memory."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from keyfold.config.job import STAND_INS, Data, Job
from keyfold.config.patterns import folded
from keyfold.config.tables import Role
from keyfold.errors import InputError
from keyfold.io.cores import usable_cores
from keyfold.io.expressions import names_in
from keyfold.io.inputs import Types
from keyfold.io.location import Location
from keyfold.io.memory import MemoryFolder
from keyfold.io.parquet import part_name
from keyfold.io.sources import SourceFile
from keyfold.io.types import plain

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

PART_ROWS = 1 << 18  # Rows with no id get their folds from their file and place, so this may not follow the machine.
_GROUP_ROWS = 1 << 16
_SAMPLED_ROWS = 1 << 15


@dataclass(frozen=True)
class Schema:
    """What a job expects of one table's columns."""

    saved: Types  # Their types in the published run.
    job: Job | None = None
    role: Role = "train"

    @cached_property
    def by_folded_name(self) -> Types:
        return {folded(name): type_ for name, type_ in self.saved.items()}

    @cached_property
    def named(self) -> set[str]:
        """The folded names of those that the job may read."""
        if not (job := self.job):
            return set(map(folded, self.saved))
        named = set(job.names())
        for sql in job.all_expressions():
            with suppress(InputError):  # Reported later, with its place.
                named |= names_in(sql)
        return set(map(folded, named))


@dataclass(eq=False)
class Frame(ABC):
    native: Any  # The rows, as their library knows them.
    called: str  # How messages speak of them.
    spark: "SparkSession | None" = None

    @abstractmethod
    def write(self, folder: Location, schema: Schema) -> list[SourceFile]:
        """The same rows give parts of the same names, which the folds depend on."""

    @abstractmethod
    def fingerprint(self, parts: Sequence[SourceFile]) -> str:
        """Of the rows and their order."""

    @abstractmethod
    def read(self, folder: Location, data: Data, whole: Location | None = None, places: Any = None) -> Any:
        """What was made from the frame's rows, or from those at `places`, as a frame of its kind.

        `folder` holds the rows with their features. Or else `whole` does, and `folder` some other fact about each.
        """

    @abstractmethod
    def read_alone(self, folder: Location) -> Any:
        """Any rows that keyfold wrote, as a frame of this kind."""


def shown(names: Iterable[str]) -> list[str]:
    return [name for name in names if name not in STAND_INS]


def parts_in(folder: Location) -> list[Location]:
    return [folder / name for name in folder.entries(recursive=False) if name.endswith(".parquet")]


def on_threads(function: Callable[..., Any], *arguments: Iterable[Any], worth_it: bool) -> list[Any]:
    """As `map`. Starting threads would be much of a small frame's time."""
    if not worth_it:
        return list(map(function, *arguments))
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(function, *arguments))


def write_parts(table: pa.Table, folder: Location, schema: Schema, called: str) -> list[SourceFile]:
    """A part that is written has the checksum of its bytes as its version. One in memory is a view of the table."""
    try:
        pq.write_metadata(table.schema, pa.BufferOutputStream())
    except pa.ArrowNotImplementedError as error:
        raise InputError(f"{called} has a column that parquet cannot hold ({error}). Drop or convert it.") from None
    if len(table) > PART_ROWS:
        are_keys = [folded(name) in schema.named for name in table.column_names]
        table = pa.table(on_threads(_coded, table.columns, are_keys, worth_it=True), names=table.column_names)

    def write(start: int) -> SourceFile:
        place, rows = folder / part_name(start // PART_ROWS), table.slice(start, PART_ROWS)
        if isinstance(place, MemoryFolder):
            place.put(rows)
            size, version = rows.nbytes, ""
        else:
            with place.create(sync=False) as file:
                file.write(content := _encoded(rows))
            size, version = content.size, hashlib.sha256(content).hexdigest()
        return SourceFile(place, place.name, size, time.time_ns(), version, is_frame=True, table=rows, called=called)

    return on_threads(write, range(0, len(table) or 1, PART_ROWS), worth_it=len(table) > PART_ROWS)


def checksum(rows: pa.Table) -> str:
    return hashlib.sha256(_encoded(rows)).hexdigest()


def _coded(column: pa.ChunkedArray, is_key: bool) -> pa.ChunkedArray:
    """A key of repetitive text as a dictionary, so that the engine need not hash each row's text."""
    is_text = is_key and column.type in (pa.string(), pa.large_string())
    if not is_text or 4 * len(column[:_SAMPLED_ROWS].unique()) > _SAMPLED_ROWS:
        return column
    encoded = column.dictionary_encode()
    # Every task hashes the whole dictionary. A sorted column's first rows do not show how large that is.
    return encoded if len(encoded.chunk(0).dictionary) <= PART_ROWS // 4 else column


def _encoded(rows: pa.Table) -> pa.Buffer:
    """Only keyfold reads these files, so only text is packed, and nothing is compressed."""
    text = [field.name for field in rows.schema if plain(field.type) == pa.string()]
    # Statistics show a column that has no values, and times that need nanoseconds.
    telling = [
        field.name
        for field, column in zip(rows.schema, rows.columns, strict=True)
        if pa.types.is_timestamp(field.type) or column.null_count == len(rows)
    ]
    options = {"compression": "none", "use_dictionary": text, "write_statistics": telling, "store_schema": True}
    pq.write_table(rows, file := pa.BufferOutputStream(), _GROUP_ROWS, write_batch_size=_GROUP_ROWS, **options)
    return file.getvalue()
