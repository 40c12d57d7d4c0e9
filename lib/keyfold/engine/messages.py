"""What tasks send each other: named arrays of any lengths, packed as one Arrow record batch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from keyfold.engine.arrays import Array, raw, to_arrow
from keyfold.engine.grouping import Coded, code

Table = dict[str, Array | Coded]  # Columns of one length, as a task works on them.
Part = dict[str, pa.Array]  # The same, as they travel and are stored.
Parcel = dict[str, Part]  # One exchange's tables for one address, by name.

KEYS = "keys"  # The table of key columns, which are named by their numbers.


@dataclass
class Message:
    header: bytes = b""
    parcels: dict[str, Parcel] = field(default_factory=dict)

    def pack(self) -> pa.Buffer:
        # A batch's columns must be of one length, so each array goes as a list in the batch's only row.
        arrays = {
            f"{exchange}\n{table}\n{name}": pa.LargeListArray.from_arrays(to_arrow(np.array([0, len(array)])), array)
            for exchange, parcel in self.parcels.items()
            for table, part in parcel.items()
            for name, array in part.items()
        }
        batch = pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays), metadata={"header": self.header})
        measure = pa.MockOutputStream()
        _write(batch, measure)
        buffer = pa.allocate_buffer(measure.size())
        _write(batch, pa.FixedSizeBufferWriter(buffer))
        return buffer

    @classmethod
    def unpack(cls, buffer: pa.Buffer) -> "Message":
        """The arrays are views of `buffer`."""
        batch = pa.ipc.open_stream(buffer).read_next_batch()
        parcels: dict[str, Parcel] = defaultdict(lambda: defaultdict(dict))
        for path, column in zip(batch.schema.names, batch.columns, strict=True):
            exchange, table, name = path.split("\n")
            parcels[exchange][table][name] = column.values
        return cls(batch.schema.metadata[b"header"], parcels)


def _write(batch: pa.RecordBatch, sink: pa.NativeFile) -> None:
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)


def as_part(numbers: Mapping[str, Array]) -> Part:
    return {name: to_arrow(values) for name, values in numbers.items()}


def by_bucket(tables: Mapping[str, Sequence[Part]]) -> list[Parcel]:
    """From each table's parts to each bucket's parcel."""
    return [dict(zip(tables, parts, strict=True)) for parts in zip(*tables.values(), strict=True)]


def cut(table: Mapping[str, Array | Coded], bounds: Sequence[int]) -> list[Part]:
    """The table's rows between each two bounds, in as few bytes as hold them exactly."""
    columns = {name: _compact(column, len(bounds) - 1) for name, column in table.items()}
    return [{name: column[start:stop] for name, column in columns.items()} for start, stop in pairwise(bounds)]


def _compact(column: Array | Coded, parts: int) -> pa.Array:
    if not isinstance(column, Coded):
        return to_arrow(_narrow(column))
    if len(column.vocabulary) * parts * 2 > len(column):  # Each part would carry the whole vocabulary.
        return column.decode()
    codes = column.codes.astype(np.min_scalar_type(len(column.vocabulary)))
    return pa.DictionaryArray.from_arrays(to_arrow(codes), column.vocabulary.values, safe=False)


def _narrow(values: Array) -> Array:
    if values.dtype.kind == "i" and len(values) and values.min() >= 0 and (top := values.max()) < 2**32:
        return values.astype(np.min_scalar_type(top))
    return values


@dataclass(frozen=True)
class Stack:
    """The same table from several senders, read end to end."""

    parts: Sequence[Part]

    @property
    def lengths(self) -> list[int]:
        return [len(next(iter(part.values()), ())) for part in self.parts]

    def numbers(self, name: str, dtype: DTypeLike = np.float64) -> Array:
        arrays = [raw(part[name]) for part in self.parts if part]
        return np.concatenate(arrays or [np.empty(0)], dtype=dtype, casting="unsafe")

    def coded(self, name: str) -> Coded:
        return code(*(part[name] for part in self.parts if part))
