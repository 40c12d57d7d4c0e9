"""Converts text, such as some files with one header, to one parquet file, and profiles its columns on the way."""

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from keyfold.config.csv import CsvSettings
from keyfold.io.arrays import is_true, only, texts, to_arrow
from keyfold.io.cores import usable_cores
from keyfold.io.csv.columns import ColumnProfile, without_markers
from keyfold.io.csv.layout import CsvFile
from keyfold.io.csv.numbers import normalise
from keyfold.io.csv.rows import data_rows, read_rows
from keyfold.io.extent import Extent
from keyfold.io.types import conform

_GROUP_ROWS = 120_000
_THREADED_ROWS = 20_000  # Below this a column is mostly Python's work, which threads only slow.

Reading = tuple[str | None, str]  # A convention, or None for text as it is written, and a type by its name.
_TEXT: Reading = None, "string"


class Profile(BaseModel):
    """What one pass over the files found."""

    rows: list[int]  # Of each file.
    columns: dict[str, ColumnProfile]
    written: dict[str, Reading]  # How the copy has each column. Empty if the copy was given up.

    def readings_for(self, types: Mapping[str, pa.DataType]) -> dict[str, Reading]:
        """How a copy must have each column so that `conform` can bring it to its type in the table."""
        readings = {}
        for name, column in self.columns.items():
            type_, written = types[name], self.written.get(name)
            if pa.types.is_null(type_) or column.example is None:
                readings[name] = written or _TEXT
            elif type_ in (pa.string(), pa.binary()):
                readings[name] = _TEXT
            elif not column.convention:  # Nothing but NA.
                readings[name] = None, "null"
            else:
                extent = column.fits[column.convention]
                as_digits = column.too_long and extent.type == pa.float64()
                convention = column.convention if column.doubt else column.likeliest
                readings[name] = convention, "string" if as_digits else extent.type_name
        return readings


def convert(
    files: Sequence[CsvFile],
    settings: CsvSettings,
    missing: Callable[[str], Sequence[str]],
    destination: str | None,
    readings: Mapping[str, Reading] | None = None,
) -> Profile:
    names, rows = files[0].names, np.zeros(len(files), int)
    shown = str(files[0].location) + (f" or one of the {len(files) - 1:,} after it" if len(files) > 1 else "")
    separator = files[0].separator if len(names) > 1 or settings.separator else ""
    columns = {name: ColumnProfile.start(shown, separator, settings) for name in names}
    _, written = _copy(columns, _batches(files, settings, rows), missing, destination, readings, len(files) > 1)
    for name, given in zip(names, files[0].header, strict=True):
        if not given and rows.any() and columns[name].example is None:  # A spreadsheet's margin.
            del columns[name]
    return Profile(rows=rows.tolist(), columns=columns, written={name: written[name] for name in columns if written})


def convert_fields(
    file: str,
    are_quoted: Mapping[str, bool],
    batches: Generator[list[pa.Array]],
    settings: CsvSettings,
    missing: Callable[[str], Sequence[str]],
    destination: str | None,
    readings: Mapping[str, Reading] | None = None,
) -> Profile:
    """The same for a format whose numbers have a decimal point and no quotes. What is in quotes is text or a time."""
    settings = settings.model_copy(update={"decimal": "."})
    columns = {name: ColumnProfile.start(file, ":", settings) for name in are_quoted}
    for name in filter(are_quoted.get, columns):
        del columns[name].fits["bool"], columns[name].fits["."]
    rows, written = _copy(columns, batches, missing, destination, readings, False)
    return Profile(rows=[rows], columns=columns, written=written)


def _copy(
    columns: Mapping[str, ColumnProfile],
    batches: Generator[list[pa.Array]],
    missing: Callable[[str], Sequence[str]],
    destination: str | None,
    readings: Mapping[str, Reading] | None,
    is_one_group: bool,
) -> tuple[int, dict[str, Reading]]:
    """The number of rows, and how the copy has each column.

    Without `readings`, the copy is written as the first batch suggests, and given up if a later one disagrees.
    """
    names, rows = list(columns), 0
    listed = {name: texts([spelling.strip() for spelling in missing(name)]) for name in names}

    def read(name: str, values: pa.Array) -> tuple[Reading, pa.Array]:
        if len(listed[name]):
            values = only(values, ~is_true(pc.is_in(pc.utf8_trim_whitespace(values), listed[name])))
        reading, typed = _read(columns[name], values, readings.get(name, _TEXT) if readings else None)
        return reading, conform(typed, Extent(type_name=reading[1]).type, (), f'{columns[name].file}, column "{name}"')

    written, writer, is_whole = None, None, True
    with closing(batches), ExitStack() as stack, ThreadPoolExecutor(usable_cores() + 2) as pool:
        # While one batch gets its types, the next is parsed and the last is written.
        parsing, writing = pool.submit(next, batches, None), pool.submit(lambda: None)
        while batch := parsing.result():
            parsing, rows = pool.submit(next, batches, None), rows + len(batch[0])
            each: Callable[..., Iterator] = pool.map if len(batch[0]) >= _THREADED_ROWS else map
            now, typed = zip(*each(read, names, batch), strict=True)
            is_whole, written = is_whole and written in (None, now), now
            if not destination or not is_whole:
                continue
            table = pa.table(typed, names)
            writer = writer or stack.enter_context(_open_copy(destination, table.schema))
            groups = 1 if is_one_group else max(1, round(len(table) / _GROUP_ROWS))
            writing.result()
            if len(table):
                writing = pool.submit(writer.write_table, table, math.ceil(len(table) / groups))
        writing.result()
    return rows, dict(zip(names, written or (), strict=True)) if is_whole else {}


def _open_copy(path: str, schema: pa.Schema) -> pq.ParquetWriter:
    """Only keyfold reads the copy, so it is made to be quick to write and to read."""
    options = {"compression": "lz4", "write_statistics": False, "dictionary_pagesize_limit": 256 << 10}
    return pq.ParquetWriter(path, schema, use_dictionary=[f.name for f in schema if f.type == pa.string()], **options)


def _read(column: ColumnProfile, values: pa.Array, reading: Reading | None) -> tuple[Reading, pa.Array]:
    """The values by the given reading, or else by the likeliest one."""
    if reading is None:
        typed = column.read(values)
        type_name = column.fits[column.likeliest].type_name if column.likeliest else None
        if not type_name or (column.too_long and type_name == "double"):
            return _TEXT, values
        return (column.likeliest, type_name), typed
    convention, type_name = reading
    if convention is None:
        return reading, values
    if type_name == "string":
        return reading, normalise(without_markers(values), convention)
    column.fits, column.has_values = {convention: Extent(type_name=type_name)}, True
    return reading, column.read(values)


def _batches(files: Sequence[CsvFile], settings: CsvSettings, rows: np.ndarray) -> Generator[list[pa.Array]]:
    """The columns of each block, or of all files at once if there are several. Counts each file's `rows`."""
    blocks = ((number, table) for number, file in enumerate(files) for table in read_rows(file, settings))
    for some in filter(None, [list(blocks)]) if len(files) > 1 else ([block] for block in blocks):
        numbers, tables = zip(*some, strict=True)
        columns = [column.chunk(0) for column in pa.concat_tables(tables).combine_chunks().columns]
        keep = data_rows(columns, files[0].header)
        rows += np.bincount(np.repeat(numbers, list(map(len, tables)))[keep], minlength=len(files))
        if keep.any():
            yield columns if keep.all() else [column.filter(to_arrow(keep)) for column in columns]
    if not rows.any():
        yield [texts([])] * len(files[0].header)
