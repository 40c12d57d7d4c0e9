"""A segment as a folder of parquet files. `docs/stored-format.md` describes them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from keyfold.engine.kernels import sums
from keyfold.engine.kernels.arrays import narrowed
from keyfold.engine.kernels.kernel import Counts, Hashes, Ids
from keyfold.engine.operators.base import Operator
from keyfold.engine.shuffle.payload import HASH, KEYS, Payload, Table
from keyfold.engine.state.in_memory import MemorySegment
from keyfold.engine.state.segment import Bucket, SegmentFacts, WritableSegment, select, stored_tables
from keyfold.io.arrays import raw, to_arrow
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.memory import MemoryFolder
from keyfold.io.parquet import Written, check_written, opened, part_name, read_table, write_own

_ROWS_BY_KEY = "#"  # In the file of keys, the column that says how many rows each key has in a table.


@dataclass(frozen=True)
class ParquetSegment(WritableSegment):
    """An operator's tables that have a row for each key share one file in each bucket. Each other table has its own."""

    folder: Location

    @cached_property
    def facts(self) -> SegmentFacts:
        return SegmentFacts.model_validate_json((self.folder / "segment.json").read())

    def file(self, operator: str, table: str, bucket: int) -> Location:
        return self.folder / digest(operator, table) / part_name(bucket)

    def buckets(self, operator: Operator, number: int) -> Iterator[Bucket]:
        with opened(self.file(operator.name, KEYS, number)) as file:
            yield ParquetBucket(self, operator.name, number, file)

    def share_of(self, statistic: str) -> pa.Table:
        return read_table(self.folder / f"{statistic}.parquet")

    def save(self, operator: Operator, bucket: int, state: Payload) -> list[Written]:
        files: dict[str, dict[str, pa.Array]] = {KEYS: {}}
        for name, table in stored_tables(state).items():
            columns = files.setdefault(KEYS if table.rows_by_key is None else name, {})
            columns |= {f"{name}.{field}": column for field, column in table.columns.items()}
            if table.rows_by_key is not None:
                files[KEYS][f"{name}.{_ROWS_BY_KEY}"] = to_arrow(narrowed(table.rows_by_key))
        return [write_own(_table(columns), self.file(operator.name, name, bucket)) for name, columns in files.items()]

    def finish(self, facts: SegmentFacts, shares: Mapping[str, pa.Table], written: Sequence[Written]) -> None:
        check_written(self.folder, [file for file in written if file.path.startswith(f"{self.folder}/")])
        for name, share in shares.items():
            write_own(share, self.folder / f"{name}.parquet")
        (self.folder / "segment.json").write(facts.model_dump_json().encode())


@dataclass(frozen=True)
class ParquetBucket(Bucket):
    segment: ParquetSegment
    operator: str
    number: int
    keys_file: pq.ParquetFile

    @cached_property
    def fields(self) -> dict[str, list[str]]:
        return fields_by_table(self.keys_file)

    def hashes(self) -> Hashes:
        return raw(read_columns(self.keys_file, KEYS, [HASH])[HASH])

    def tables(self) -> Iterable[str]:
        return [table for table in self.fields if table != KEYS]

    def read(self, table: str, keys: Ids) -> Table:
        if self.fields[table] != [_ROWS_BY_KEY]:
            return select(read_columns(self.keys_file, table, [f for f in self.fields[table] if f != HASH]), None, keys)
        with opened(self.segment.file(self.operator, table, self.number)) as file:
            return select(read_columns(file, table, fields_by_table(file)[table]), self._starts(table), keys)

    def _starts(self, table: str) -> Counts:
        return sums.running_total(raw(read_columns(self.keys_file, table, [_ROWS_BY_KEY])[_ROWS_BY_KEY]).astype("i8"))


def fields_by_table(file: pq.ParquetFile) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    for stored in file.schema_arrow.names:
        table, _, field = stored.rpartition(".")
        fields.setdefault(table, []).append(field)
    return fields


def read_columns(file: pq.ParquetFile, table: str, fields: Iterable[str]) -> dict[str, pa.Array]:
    names = {field: f"{table}.{field}" for field in fields}
    read = file.read([*names.values()], use_threads=False)
    return {
        field: c.chunk(0) if (c := read[name]).num_chunks == 1 else c.combine_chunks() for field, name in names.items()
    }


def segment_at(folder: Location) -> WritableSegment:
    """An output in memory keeps each segment as an object."""
    if not isinstance(folder, MemoryFolder):
        return ParquetSegment(folder)
    if not (folder / "segment").exists():
        (folder / "segment").put(MemorySegment())
    return (folder / "segment").get()


def _table(columns: dict[str, pa.Array]) -> pa.Table:
    """A column declared to have no nulls is written and read much faster."""
    fields = [
        pa.field(name, c.type, nullable=bool(c.null_count) or pa.types.is_null(c.type)) for name, c in columns.items()
    ]
    return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))
