"""Reading footers and writing tables."""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from keyfold.errors import InputError
from keyfold.io.location import Location
from keyfold.io.types import plain

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class Written(BaseModel):
    """A task's word that it wrote a file."""

    path: str
    rows: int
    size: int


@dataclass(frozen=True)
class RowGroup:
    rows: int
    size: int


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
def opened(location: Location, read_dictionary: list[str] | None = None) -> Iterator[pq.ParquetFile]:
    """An input file. Whatever cannot be decoded in it is bad input."""
    try:
        with location.open() as file:
            yield pq.ParquetFile(
                file,
                read_dictionary=read_dictionary,
                coerce_int96_timestamp_unit="us",
                pre_buffer=not location.is_local,
            )
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        # A failing store says nothing about the file, and is worth a task's retry.
        if isinstance(error, OSError) and not location.is_local and "AWS Error" in str(error):
            raise
        remedy = "Check the file." if getattr(error, "errno", None) else "It is truncated or damaged: write it again."
        raise InputError(f"{location}: cannot read this parquet file ({str(error).strip()}). {remedy}") from None


def read_footer(location: Location) -> Footer:
    with opened(location) as file:
        schema, metadata = file.schema_arrow, file.metadata
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    leaves = {metadata.schema.column(leaf).path: leaf for leaf in range(metadata.num_columns)}

    def statistics(name: str) -> Iterator[tuple[int, pq.Statistics | None]]:
        return ((group.num_rows, group.column(leaves[name]).statistics) for group in groups if group.num_rows)

    def type_of(field: pa.Field) -> pa.DataType:
        if pa.types.is_timestamp(field.type) and field.type.unit == "ns":
            known = [stats for _, stats in statistics(field.name) if stats is not None and stats.has_min_max]
            if any(stats.min_raw % 1000 or stats.max_raw % 1000 for stats in known):
                return field.type  # Real nanoseconds are kept, though Spark cannot read them.
        return plain(field.type)

    columns = [(field.name, type_of(field)) for field in schema if not _PANDAS_INDEX.fullmatch(field.name)]
    empty = frozenset(
        name
        for name, _ in columns
        if name in leaves and all(stats is not None and stats.null_count == rows for rows, stats in statistics(name))
    )
    return Footer(columns, empty, [RowGroup(group.num_rows, group.total_byte_size) for group in groups])


def write_table(table: pa.Table, location: Location, for_people: bool = True) -> Written:
    """Writes one file that appears whole or not at all. One that only keyfold reads has no statistics."""
    # Text travels as a dictionary for speed, but readers should see text.
    seen_as = pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in table.schema
    )
    with location.create() as file:
        with pq.ParquetWriter(
            file,
            table.schema,
            store_schema=False,
            compression="snappy",
            # A dictionary pays only while it fits the cache. Past this size a column falls back to plain values.
            dictionary_pagesize_limit=64 << 10,
            write_batch_size=8192,
            write_statistics=for_people,
        ) as writer:
            writer.write_table(table)
            writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(seen_as.serialize())})
        size = file.tell()
    return Written(path=str(location), rows=table.num_rows, size=size)
