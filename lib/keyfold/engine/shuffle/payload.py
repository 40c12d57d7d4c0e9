"""What tasks send each other: tables cut into runs of rows. `serialization.py` turns them into bytes and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from keyfold.engine.kernels.arrays import gather, take
from keyfold.engine.kernels.grouping import Coded, code, in_one_type
from keyfold.engine.kernels.kernel import Counts, Flags, Ids
from keyfold.io.arrays import Array, raw, to_arrow
from keyfold.io.types import decoded

Column: TypeAlias = Array | Coded | pa.Array
Table = dict[str, Column]  # Columns of one length.

KEYS = "keys"  # The table of key columns, which are named by their numbers.
HASH = "hash"  # A further column of that table, in saved state.
KEY_ID = "key_id"  # In any other table, each row's place among the keys. Without it, a table has a row for each key.


@dataclass(frozen=True)
class Partitioned:
    """A table in runs: one for each addressee on its way out, and one from each sender on arrival.

    So a task handles each column once, however many tasks it hears from.
    """

    columns: Mapping[str, Column]
    bounds: Counts  # Where each run starts, and the last one's end.

    @classmethod
    def whole(cls, columns: Mapping[str, Column]) -> "Partitioned":
        """In one run."""
        return cls(columns, np.array([0, len(next(iter(columns.values())))]))

    @classmethod
    def for_each(cls, columns: Mapping[str, Array], runs: int) -> "Partitioned":
        """The same rows in every run."""
        rows = len(next(iter(columns.values())))
        return cls({name: np.tile(values, runs) for name, values in columns.items()}, np.arange(runs + 1) * rows)

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    @property
    def runs(self) -> int:
        return len(self.bounds) - 1

    @property
    def lengths(self) -> Counts:
        return np.diff(self.bounds)


Payload = dict[str, Partitioned]  # One operator's tables, by name.


def key_columns(columns: Sequence[Column]) -> Table:
    return {str(number): column for number, column in enumerate(columns)}


def as_arrow(column: Column) -> pa.Array:
    return (
        to_arrow(column) if isinstance(column, np.ndarray) else column.decode() if isinstance(column, Coded) else column
    )


def as_numbers(column: Column) -> Array:
    return column if isinstance(column, np.ndarray) else raw(as_arrow(column))


@dataclass(frozen=True)
class Stack:
    """Several parts of one table, such as those that were sent and those that were saved, read end to end."""

    parts: Sequence[Partitioned]
    prefix: str = ""  # Starts the name of every column that is asked for.

    @property
    def is_single(self) -> bool:
        return len(self.parts) == 1

    def values(self, name: str) -> pa.Array:
        """A column of data. Parts that were saved before its type was widened are cast."""
        columns = [as_arrow(part[self.prefix + name]) for part in self.parts]
        return columns[0] if len(columns) == 1 else pa.concat_arrays(in_one_type([*map(decoded, columns)]))

    def numbers(self, name: str, dtype: DTypeLike = np.float64) -> Array:
        arrays = [as_numbers(part[self.prefix + name]) for part in self.parts]
        if len(arrays) == 1:
            return arrays[0].astype(dtype, copy=False)
        return np.concatenate(arrays or [np.empty(0)], dtype=dtype, casting="unsafe")

    def coded(self, name: str) -> Coded:
        columns = [part[self.prefix + name] for part in self.parts]
        if not columns:
            return code(pa.nulls(0))
        if len(columns) == 1 and isinstance(columns[0], Coded):
            return columns[0]
        return code(*(column.as_dictionary() if isinstance(column, Coded) else as_arrow(column) for column in columns))


def take_rows(column: Column, rows: Ids) -> Column:
    if isinstance(column, np.ndarray):
        return gather(column, rows)
    return column[rows] if isinstance(column, Coded) else take(column, rows)


def only_keys(payload: Payload, keep: Flags) -> Payload:
    """A payload in one run, with only some of its keys."""
    if keep.all():
        return payload
    new_ids, kept = np.cumsum(keep, dtype=np.int32) - 1, {}
    for table, part in payload.items():
        key_ids = as_numbers(part[KEY_ID]) if KEY_ID in part.columns else None
        rows = np.flatnonzero(keep if key_ids is None else keep[key_ids]).astype(np.int32)
        columns = {name: take_rows(column, rows) for name, column in part.columns.items()}
        kept[table] = Partitioned.whole(columns | ({} if key_ids is None else {KEY_ID: new_ids[key_ids[rows]]}))
    return kept
