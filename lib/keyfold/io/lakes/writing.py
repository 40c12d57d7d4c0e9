"""What keyfold needs of a table that it writes to. Tasks write the data files, and the driver commits their names."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types as kinds

from keyfold.errors import InputError, KeyfoldError
from keyfold.io.arrays import to_arrow
from keyfold.io.lakes.overlay import Overlay
from keyfold.io.location import ATTEMPT_PREFIX, Location
from keyfold.io.parquet import opened
from keyfold.io.types import decoded, is_time

OWN_FOLDER = "_keyfold"  # In a table's folder. Readers and vacuums skip names that start with an underscore.
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"  # In the name of a partition's folder.
PIECE_ROWS = 1 << 19

# The least and the greatest value of some columns. A row lies within them if each of its values does, or is missing.
Bounds = Mapping[str, pa.Array]
Flags = np.ndarray


class DataFile(ABC):
    """Some of a table's rows. It travels to a task."""

    @abstractmethod
    def pieces(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Its live rows, always in the same order. It passes over a column that the table lacks."""


@dataclass(frozen=True, eq=False)
class ParquetFile(DataFile):
    location: Location
    overlay: Overlay | None = None

    def pieces(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        with opened(self.location) as file:
            schema = self.overlay.schema if self.overlay else file.schema_arrow
            wanted = [column for column in schema if columns is None or column.name in columns]
            stored = self.overlay.stored_names(file.schema_arrow) if self.overlay else {n: n for n in schema.names}
            first, deleted = 0, self.overlay.deleted if self.overlay else ()
            for batch in file.iter_batches(PIECE_ROWS, columns=[stored[c.name] for c in wanted if c.name in stored]):
                rows = pa.Table.from_batches([batch])
                rows = self.overlay.project(rows, len(batch), stored, wanted) if self.overlay else rows
                places, first = np.arange(first, first + len(batch)), first + len(batch)
                yield rows.filter(to_arrow(~np.isin(places, deleted))) if len(deleted) else rows


class Writer(ABC):
    """It travels to a task. A task that runs again uses the same `label`, and so writes the same files."""

    @abstractmethod
    def add(self, rows: pa.Table, label: str) -> list[Any]:
        """Returns what the commit needs to know of each file."""

    def remove(self, rows: pa.Table, is_removed: Flags, label: str) -> list[Any]:
        """For a piece of a file that the commit removes."""
        return [] if is_removed.all() else self.add(rows.filter(to_arrow(~is_removed)), label)


@dataclass(frozen=True)
class Change:
    """One commit."""

    token: uuid.UUID  # It is in the names of the files, and the table remembers it.
    work: Location
    added_columns: pa.Schema  # For a new table, all of them.
    partition_by: Sequence[str]  # Of a new table.
    bounds: Sequence[Bounds] = ()  # Each removed row lies within one.
    removed: Sequence[DataFile] = ()
    added: Sequence[Any] = field(default_factory=list)


class Table(ABC):
    """A table as it was at the last `refresh`. It may not exist yet."""

    location: Location | None  # Its folder, if that is known.
    schema: pa.Schema | None  # None if it does not exist.
    required: Sequence[str] = ()  # The columns that every batch must have.

    @abstractmethod
    def refresh(self) -> None:
        """Refuses a table that keyfold cannot write to."""

    @abstractmethod
    def files(self, bounds: Sequence[Bounds], columns: Sequence[str], work: Location) -> list[DataFile]:
        """Those that may have rows within any of the `bounds`, newest first. Only `columns` are needed of them."""

    @abstractmethod
    def writer(self, change: Change) -> Writer: ...

    @abstractmethod
    def commit(self, change: Change) -> None:
        """Raises `NotCommitted` where it is certain that the table does not have the change."""

    @abstractmethod
    def recover(self, token: uuid.UUID, work: Location) -> None:
        """After a run that failed or was killed. It leaves no file that the table does not list."""

    def close(self) -> None:  # noqa: B027
        """Lets go of a catalog."""


class NotCommitted(KeyfoldError):
    """Another writer came first."""

    def __init__(self, table: object) -> None:
        super().__init__(f"another writer changed {table} meanwhile, so nothing was written. Run again.")


def unwritable(table: object, reason: str, remedy: str = "Name it as table:NAME on Spark.") -> InputError:
    return InputError(f"cannot write to {table}, because it {reason}. {remedy}")


def remove_files(folder: Location, token: uuid.UUID | None) -> None:
    """Those that are half written, and those that were written for a commit which never came about."""
    for name in folder.files():
        file = folder / name
        is_left_over = file.name.startswith(ATTEMPT_PREFIX) or (token and str(token) in name)
        if is_left_over and not name.startswith(OWN_FOLDER):
            file.delete()
            while (file := file.parent) != folder:
                file.delete_if_empty()


def may_hold(extremes: Mapping[str, tuple[Any, Any]], bounds: Sequence[Mapping[str, Sequence[Any]]]) -> bool:
    """Whether a file with these least and greatest values may have rows within any bounds. All are `comparable`."""

    def meets(name: str, low: Any, high: Any) -> bool:
        least, greatest = extremes.get(name, (None, None))
        is_known = low is not None and type(least) is type(greatest) is type(low)
        return not is_known or (least <= high and low <= greatest)

    return any(all(meets(name, *ends) for name, ends in each.items()) for each in bounds)


def comparable(values: pa.Array) -> list[Any]:
    """As Python's values. None where a file's statistics are not to be relied on."""
    if is_time(values.type):
        ticks = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64()).to_pylist()
        return [None if each is None else np.datetime64(each, "us") for each in ticks]
    is_exact = kinds.is_integer(values.type) or kinds.is_string(values.type) or kinds.is_large_string(values.type)
    return list(values.to_pylist()) if is_exact else [None] * len(values)


def grouped(rows: pa.Table, keys: Sequence[pa.Array | pa.ChunkedArray]) -> Iterator[tuple[list[pa.Scalar], pa.Table]]:
    """The rows of each combination of keys, in their order."""
    if not keys:
        yield [], rows
        return
    named = {str(number): key for number, key in enumerate(keys)}
    places = pa.table(named | {"place": to_arrow(np.arange(len(rows)))})
    groups = places.group_by([*named], use_threads=False).aggregate([("place", "list")])
    for number, own in enumerate(groups["place_list"]):
        yield [groups[name][number] for name in named], rows if len(groups) == 1 else rows.take(own.values)


def filled(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """With every column of the table. Those that the rows lack are missing."""
    columns = [rows[c.name] if c.name in rows.column_names else pa.nulls(len(rows), c.type) for c in schema]
    return pa.table(dict(zip(schema.names, columns, strict=True)))


def whole(column: pa.ChunkedArray) -> pa.Array:
    return decoded(column.combine_chunks())
