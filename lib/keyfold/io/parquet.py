"""Reading footers and writing tables."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from keyfold.errors import InputError
from keyfold.io import encodings, spark_types, text_sizes
from keyfold.io.arrays import present, raw
from keyfold.io.file_systems.base import AccessError, StoreError
from keyfold.io.file_systems.ranges import RangedFile
from keyfold.io.lakes.overlay import bare
from keyfold.io.location import Location
from keyfold.io.memory import MemoryFolder
from keyfold.io.types import plain

if TYPE_CHECKING:
    from keyfold.io.sources import SourceFile

_TINY_BYTES = 64 << 10
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class Written(BaseModel):
    """A task's word that it wrote a file."""

    path: str
    rows: int
    size: int
    details: dict[str, Any] = {}  # What a sink that wraps another has to tell the driver.


@dataclass(frozen=True)
class RowGroup:
    rows: int
    size: int  # Before compression, and with long texts decoded.


@dataclass(frozen=True)
class Footer:
    """What a parquet file says of itself."""

    columns: list[tuple[str, pa.DataType]]
    empty: frozenset[str]  # Columns with no value at all, whose type is an accident of the tool that wrote them.
    row_groups: list[RowGroup]


def check_written(folder: Location, receipts: Sequence[Written]) -> None:
    """Every file that a task says it wrote below `folder` must be there, whole."""
    sizes = {str(folder / name): info.size for name, info in folder.files().items()}
    for receipt in receipts:
        if sizes.get(receipt.path) != receipt.size:
            raise InputError(
                f"a task wrote {receipt.path}, but the driver does not see that file. "
                "Write to a place that all machines share."
            )


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


@contextmanager
def opened(
    location: Location, read_dictionary: list[str] | None = None, by_page: bool = False
) -> Iterator[pq.ParquetFile]:
    """An input file. Whatever cannot be decoded in it is bad input. `by_page` spares the memory for whole columns."""
    try:
        with location.open() as file:
            is_tiny = file.size() <= _TINY_BYTES  # One read of it all then costs less than one for each column.
            yield (_RemoteFile if isinstance(file, RangedFile) and not by_page else pq.ParquetFile)(
                pa.BufferReader(file.read_buffer()) if is_tiny else file,
                read_dictionary=read_dictionary,
                coerce_int96_timestamp_unit="us",
                pre_buffer=not (location.is_local or by_page or is_tiny),
                buffer_size=(64 << 10 if location.is_local else 1 << 20) if by_page else 0,
            )
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        if isinstance(error, StoreError | AccessError):
            raise
        is_out_of_reach = getattr(error, "errno", None)
        remedy = "Check the file." if is_out_of_reach else "It is truncated or damaged: write it again."
        raise InputError(f"{location}: cannot read this parquet file ({str(error).strip()}). {remedy}") from None


class _RemoteFile(pq.ParquetFile):
    """Fetches the columns that it is asked for side by side, since each may take a request."""

    def __init__(self, file: RangedFile, **options: Any) -> None:
        super().__init__(file, **options)
        self._file = file

    def read(self, columns: Sequence[str] | None = None, **options: Any) -> pa.Table:
        with self._file.prefetched(self._ranges(range(self.num_row_groups), columns)):
            return super().read(columns, **options)

    def read_row_groups(self, groups: Sequence[int], columns: Sequence[str] | None = None, **options: Any) -> pa.Table:
        with self._file.prefetched(self._ranges(groups, columns)):
            return super().read_row_groups(groups, columns, **options)

    def iter_batches(
        self,
        batch_size: int = 65536,
        row_groups: Sequence[int] | None = None,
        columns: Sequence[str] | None = None,
        **options: Any,
    ) -> Iterator[pa.RecordBatch]:
        for group in range(self.num_row_groups) if row_groups is None else row_groups:
            with self._file.prefetched(self._ranges([group], columns)):
                yield from super().iter_batches(batch_size, [group], columns, **options)

    def _ranges(self, groups: Iterable[int], columns: Sequence[str] | None) -> Iterator[range]:
        names = set(self.schema_arrow.names if columns is None else columns)
        leaves = [leaf for leaf, path in enumerate(self.reader.column_paths) if path[0] in names]
        for group in map(self.metadata.row_group, groups):
            for chunk in map(group.column, leaves if group.num_rows else ()):
                start = min(filter(None, [chunk.dictionary_page_offset, chunk.data_page_offset]))
                yield range(start, start + chunk.total_compressed_size)


def footer_of(source: "SourceFile") -> Footer:
    """The columns and rows of an input file. For a table's file, these are the table's columns and the live rows."""
    if source.table is not None:
        return footer_of_table(source.table)
    if not (overlay := source.overlay):
        return read_footer(source.location)
    with opened(source.location) as file:
        footer, names = _footer(file, source.location), overlay.stored_names(file.schema_arrow)
    stored_types = dict(footer.columns)
    if not names:
        raise InputError(
            f"{source}: the table's metadata matches none of this file's columns, as when it has neither field ids "
            "nor a name mapping. Write the table's files again."
        )

    def type_of(column: pa.Field) -> pa.DataType:
        stored = stored_types.get(names.get(column.name, ""))
        has_nanoseconds = stored is not None and pa.types.is_timestamp(stored) and stored.unit == "ns"
        return column.type if has_nanoseconds else plain(bare(column.type))

    def is_empty(column: pa.Field) -> bool:
        return names[column.name] in footer.empty if column.name in names else overlay.constant(column) is None

    counts = overlay.live_counts([group.rows for group in footer.row_groups])
    return Footer(
        [(column.name, type_of(column)) for column in overlay.schema],
        frozenset(column.name for column in overlay.schema if is_empty(column)),
        [RowGroup(rows, group.size) for rows, group in zip(counts, footer.row_groups, strict=True)],
    )


def read_footer(location: Location) -> Footer:
    with opened(location) as file:
        return _footer(file, location)


def _footer(file: pq.ParquetFile, location: Location) -> Footer:
    schema, metadata, meant = file.schema_arrow, file.metadata, spark_types.meant_types(file)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    filled = [group for group in groups if group.num_rows]
    leaves = {path[0]: leaf for leaf, path in enumerate(file.reader.column_paths) if len(path) == 1}

    def type_of(name: str, type_: pa.DataType) -> pa.DataType:
        if isinstance(type_, pa.TimestampType) and type_.unit == "ns":
            known = filter(None, (group.column(leaves[name]).statistics for group in filled))
            if any(stats.has_min_max and (stats.min_raw % 1000 or stats.max_raw % 1000) for stats in known):
                return type_  # Real nanoseconds are kept, though Spark cannot read them.
        return plain(type_)

    columns = [
        (name, meant[name] if name in meant else type_of(name, type_))
        for name, type_ in zip(schema.names, schema.types, strict=True)
        if not _PANDAS_INDEX.fullmatch(name)
    ]
    empty = [name for name, _ in columns if name in leaves]
    for group in filled:
        empty = [
            name for name in empty if (s := group.column(leaves[name]).statistics) and s.null_count == group.num_rows
        ]
    width = 0
    for number, names in text_sizes.to_sample(file).items():
        with opened(location, read_dictionary=names, by_page=True) as coded:
            width += text_sizes.sampled_width(coded, number, names)
    sizes = [RowGroup(group.num_rows, max(group.total_byte_size, group.num_rows * width)) for group in groups]
    return Footer(columns, frozenset(empty), sizes)


def footer_of_table(table: pa.Table) -> Footer:
    def type_of(column: pa.ChunkedArray) -> pa.DataType:
        is_fine = pa.types.is_timestamp(column.type) and column.type.unit == "ns"
        if is_fine and any((raw(chunk)[present(chunk)] % 1000).any() for chunk in column.chunks):
            return column.type
        return plain(column.type)

    width = sum(text_sizes.width(column.chunk(0)[:1024]) for column in table.columns if column.num_chunks)
    pairs = zip(table.column_names, table.columns, strict=True)
    columns = [(name, column) for name, column in pairs if not _PANDAS_INDEX.fullmatch(name)]
    return Footer(
        [(name, type_of(column)) for name, column in columns],
        frozenset(name for name, column in columns if column.null_count == len(column)),
        [RowGroup(table.num_rows, max(table.nbytes, table.num_rows * width))],
    )


def read_table(location: Location, columns: Sequence[str] | None = None, coded: Sequence[str] = ()) -> pa.Table:
    """One of keyfold's own files. Its text is plain however it was written, but for the `coded` columns."""
    if (table := _kept(location)) is None:
        with opened(location, read_dictionary=list(coded)) as file:
            return file.read(columns)  # It passes over a column that the file lacks.
    table = table if columns is None else table.select([n for n in columns if n in table.column_names])
    for place, column in enumerate(_with_plain_text(table.schema)):
        type_ = pa.dictionary(pa.int32(), column.type) if column.name in coded else column.type
        if type_ != table.column(place).type:
            table = table.set_column(place, column.name, table.column(place).cast(type_))
    return table


def read_batches(location: Location, columns: Sequence[str], rows: int = 1 << 16) -> Iterator[pa.RecordBatch]:
    """The same, so many rows at a time, for a reader that may stop early."""
    if (table := _kept(location)) is None:
        with opened(location) as file:
            yield from file.iter_batches(rows, columns=list(columns))
        return
    table = table.select(list(columns))
    for start in range(0, len(table), rows):
        yield from table.slice(start, rows).cast(_with_plain_text(table.schema)).combine_chunks().to_batches()


def read_schema(location: Location) -> pa.Schema:
    if (table := _kept(location)) is not None:
        return _with_plain_text(table.schema)
    with opened(location) as file:
        return file.schema_arrow


def count_rows(location: Location) -> int:
    if (table := _kept(location)) is not None:
        return len(table)
    with opened(location) as file:
        return int(file.metadata.num_rows)


def write_table(table: pa.Table, location: Location) -> Written:
    """Writes a file for any reader, which appears whole or not at all. Whoever publishes it syncs it."""
    if isinstance(location, MemoryFolder):
        return _keep(table, location)
    # Most features are float32, and their ranges would help no reader to skip rows.
    floats = {field.name for field in table.schema if field.type == pa.float32()}
    with_ranges = [leaf for leaf in encodings.leaves(table.schema) if leaf not in floats]
    return _write(table, location, write_statistics=with_ranges, **encodings.writer_options(table, for_any_reader=True))


def write_own(table: pa.Table, location: Location) -> Written:
    """The same for a file that only keyfold reads, in the encodings that are fastest both ways."""
    if isinstance(location, MemoryFolder):
        return _keep(table, location)
    return _write(table, location, write_statistics=False, **encodings.writer_options(table, for_any_reader=False))


def _kept(location: Location) -> pa.Table | None:
    return location.get() if isinstance(location, MemoryFolder) and isinstance(location.get(), pa.Table) else None


def _keep(table: pa.Table, location: MemoryFolder) -> Written:
    """In memory nothing is encoded."""
    location.put(table)
    return Written(path=str(location), rows=table.num_rows, size=0)


def _with_plain_text(schema: pa.Schema) -> pa.Schema:
    """Text travels as a dictionary for speed, but readers should see text."""
    return pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field for field in schema
    )


def _write(table: pa.Table, location: Location, **options: Any) -> Written:
    seen_as = _with_plain_text(table.schema)
    with location.create(sync=False) as file:
        with pq.ParquetWriter(file, table.schema, store_schema=False, **options) as writer:
            writer.write_table(table)
            writer.add_key_value_metadata(
                {"ARROW:schema": base64.b64encode(seen_as.serialize())} | spark_types.footer_metadata(seen_as)
            )
        size = file.tell()
    return Written(path=str(location), rows=table.num_rows, size=size)
