"""The data files of a Delta table, as tasks read and write them. Executors need no deltalake for this."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as kinds

from keyfold.io.lakes.writing import NO_VALUE, ParquetFile, Writer, filled, grouped
from keyfold.io.location import Location
from keyfold.io.parquet import write_table

_DESCRIBED_COLUMNS = 32  # As Delta's own writers have it.
_LONGEST_TEXT = 128


@dataclass(frozen=True, eq=False)
class DeltaFile(ParquetFile):
    path: str = ""  # As the log has it, but not escaped.
    size: int = 0

    @property
    def partitions(self) -> Mapping[str, str | None]:
        return self.overlay.partitions if self.overlay else {}

    @property
    def has_deletion_vector(self) -> bool:
        return bool(self.overlay and self.overlay.packed_deletes)


@dataclass(frozen=True)
class DeltaWriter(Writer):
    folder: Location
    schema: pa.Schema
    partition_by: Sequence[str]
    token: uuid.UUID

    def add(self, rows: pa.Table, label: str) -> list[Any]:
        rows, added = filled(rows, self.schema), []
        keys = [rows[name].cast(pa.string()) for name in self.partition_by]
        for number, (values, own) in enumerate(grouped(rows.drop_columns([*self.partition_by]), keys)):
            partition = {name: value.as_py() or None for name, value in zip(self.partition_by, values, strict=True)}
            folders = [f"{quote(name, '')}={quote(value or NO_VALUE, '')}" for name, value in partition.items()]
            path = "/".join([*folders, f"part-{label}-{number}-{self.token}.parquet"])
            size = write_table(own, self.folder / path).size
            (self.folder / path).sync()
            (self.folder / path).parent.sync()
            added.append({"path": path, "size": size, "partition_values": partition, "stats": _statistics(own)})
        return added


def _statistics(rows: pa.Table) -> str:
    """By which readers skip files."""
    least, greatest, missing = {}, {}, {}
    for name, column in zip(rows.column_names[:_DESCRIBED_COLUMNS], rows.columns, strict=False):
        if not kinds.is_nested(column.type):
            missing[name] = column.null_count
        if column.null_count < len(column) and (extremes := _extremes(column)):
            least[name], greatest[name] = extremes
    return json.dumps({"numRecords": len(rows), "minValues": least, "maxValues": greatest, "nullCount": missing})


def _extremes(column: pa.ChunkedArray) -> Sequence[Any]:
    """As the log spells them. Nothing for a type whose order or spelling differs among readers."""
    if kinds.is_timestamp(column.type):
        low, high = (end.as_py() for end in pc.min_max(column.cast(pa.int64())).values())
        ends = np.array([low // 1000, -(-high // 1000)], "datetime64[ms]")
        return [f"{end}{'Z' if column.type.tz else ''}" for end in np.datetime_as_string(ends)]
    if kinds.is_integer(column.type):
        return [end.as_py() for end in pc.min_max(column).values()]
    if kinds.is_date(column.type) or kinds.is_string(column.type):
        texts = [end.cast(pa.string()).as_py() for end in pc.min_max(column).values()]
        return texts if max(map(len, texts)) <= _LONGEST_TEXT else ()
    return ()
