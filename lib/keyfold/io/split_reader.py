"""Reads a split's columns in the types that the plan gave them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from keyfold.config.patterns import folded
from keyfold.errors import InputError
from keyfold.io import cursors, spark_types, text_sizes
from keyfold.io.arrays import texts, to_arrow
from keyfold.io.inputs import Types
from keyfold.io.lakes.overlay import Overlay
from keyfold.io.parquet import opened
from keyfold.io.sources import SourceFile
from keyfold.io.splits import Piece, Split
from keyfold.io.types import conform, decoded

Markers = Callable[[str], Sequence[str]]  # A column's spellings of a missing value.

_FEW_ROWS = 4096  # Too few to be worth a look at how their text is stored.
_LEAST_BATCH = 256
_MANY_FILES = 16


def read_split(split: Split, types: Types, markers: Markers) -> dict[str, pa.Array]:
    """The columns named in `types`, in those types. A column that a file lacks is missing there."""
    for name, type_ in types.items():
        if spark_types.is_refused(type_):
            raise spark_types.refusal(split.pieces[0].source, name, type_)
    wanted, chunks = {folded(name) for name in types}, {name: list[pa.Array]() for name in types}
    read = ((run, _read_run(run, wanted)) for run in _runs(split.pieces))
    # Files of one schema are conformed together, since there may be thousands.
    for schema, alike in groupby(read, lambda pair: pair[1].schema):
        runs, tables = zip(*alike, strict=True)
        table, stored = pa.concat_tables(tables), {folded(name): name for name in schema.names}
        table = table.combine_chunks() if len(tables) > _MANY_FILES else table  # With no Python for each chunk.
        for name, type_ in types.items():
            column = stored.get(folded(name))
            if column is None:
                chunks[name] += [chunk for run in runs for chunk in _from_folders(run, name, type_, markers(name))]
                continue
            try:
                chunks[name].append(conform(_join(table[column].chunks), type_, markers(name), name))
            except InputError:  # Once more, to name the file.
                for run, part in zip(runs, tables, strict=True):
                    conform(_join(part[column].chunks), type_, markers(name), f'{run[0].source}, "{name}"')
                raise
    return {name: _join(parts) for name, parts in chunks.items()}


def _runs(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """Pieces that follow each other in a shared copy are read at once."""
    runs: list[list[Piece]] = []
    for piece in pieces:
        if runs and (last := runs[-1][-1]).parquet == piece.parquet and last.skip + last.rows == piece.skip:
            runs[-1].append(piece)
        else:
            runs.append([piece])
    return runs


def _from_folders(run: Sequence[Piece], name: str, type_: pa.DataType, missing: Sequence[str]) -> list[pa.Array]:
    partitions = [{folded(name): value for name, value in piece.source.partitions(True).items()} for piece in run]
    values = conform(
        texts([folders.get(folded(name)) for folders in partitions]), type_, missing, f'{run[0].source}, "{name}"'
    )
    return [pa.repeat(value, piece.rows) for value, piece in zip(values, run, strict=True)]


def _read_run(run: Sequence[Piece], wanted: set[str]) -> pa.Table:
    piece = run[0] if len(run) == 1 else replace(run[0], rows=sum(piece.rows for piece in run))
    if (table := piece.source.table) is not None:
        return table.select([name for name in table.column_names if folded(name) in wanted]).slice(
            piece.skip, piece.rows
        )
    try:
        with opened(piece.parquet.location) as file:
            if overlay := piece.parquet.overlay:
                return _read_live(file, piece, overlay, wanted)
            columns = [name for name in file.schema_arrow.names if folded(name) in wanted]
            return _read_stored(file, piece, columns)
    finally:
        piece.parquet.ensure_unchanged()  # The likelier cause of any failure, too.


def _read_live(file: pq.ParquetFile, piece: Piece, overlay: Overlay, wanted: set[str]) -> pa.Table:
    """A piece of a table's file, with the table's columns and without its deleted rows."""
    columns = [column for column in overlay.schema if folded(column.name) in wanted]
    names = overlay.stored_names(file.schema_arrow)
    span, is_live = overlay.span(piece.first_row, piece.rows)
    before = sum(file.metadata.row_group(number).num_rows for number in range(piece.row_groups.start))
    stored = replace(piece, skip=span.start - before, rows=len(span))
    rows = _read_stored(file, stored, [names[column.name] for column in columns if column.name in names])
    rows = overlay.project(rows, len(span), names, columns)
    return rows.filter(to_arrow(is_live)) if is_live is not None and columns else rows


def _read_stored(file: pq.ParquetFile, piece: Piece, columns: list[str]) -> pa.Table:
    if piece.rows < _FEW_ROWS or not (repetitive := _repetitive_text(file, piece.row_groups.start, {*columns})):
        return _read_rows(file, piece, columns, [])
    with opened(piece.parquet.location, read_dictionary=repetitive) as coded:
        return _read_rows(coded, piece, columns, repetitive)


def _repetitive_text(file: pq.ParquetFile, row_group: int, wanted: set[str]) -> list[str]:
    """Text columns so compact that they must be stored as dictionaries. Read as such, no row's text is copied."""
    group = file.metadata.row_group(row_group)
    text = {field.name for field in file.schema_arrow if field.type in (pa.string(), pa.large_string())} & wanted
    chunks = map(group.column, range(group.num_columns)) if text else ()
    return [chunk.path_in_schema for chunk in chunks if chunk.path_in_schema in text and text_sizes.is_coded(chunk)]


def _read_rows(file: pq.ParquetFile, piece: Piece, columns: list[str], repetitive: list[str]) -> pa.Table:
    sizes = [file.metadata.row_group(number).num_rows for number in piece.row_groups]
    if piece.rows == sum(sizes):
        return file.read_row_groups(piece.row_groups, columns, use_threads=False)
    batches, start = [], piece.skip
    for number, size in zip(piece.row_groups, sizes, strict=True):
        source = piece.parquet, number, tuple(columns), tuple(repetitive)
        rows = range(max(start, 0), min(start + piece.rows, size))
        batches += (
            cursors.read_rows(source, partial(_batches, *source, max(len(rows), _LEAST_BATCH)), rows, size)
            if rows
            else []
        )
        start -= size
    return pa.Table.from_batches(batches)


def _batches(
    file: SourceFile, group: int, columns: Sequence[str], as_codes: Sequence[str], rows: int
) -> Iterator[pa.RecordBatch]:
    """A row group's pieces are of one size, so with batches of that size none needs joining."""
    with opened(file.location, read_dictionary=list(as_codes), by_page=True) as parquet:
        yield from parquet.iter_batches(rows, [group], columns, use_threads=False)


def _join(chunks: list[pa.Array]) -> pa.Array:
    if len(chunks) == 1:
        return chunks[0]
    if len({chunk.type for chunk in chunks}) > 1:
        chunks = [decoded(chunk) for chunk in chunks]
    return pa.concat_arrays(chunks)
