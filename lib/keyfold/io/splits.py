"""Cuts the input into splits, the unit of work, and reads one."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.parquet as pq

from keyfold.config.job import Role
from keyfold.io.arrays import texts
from keyfold.io.inputs import InputFile, Inputs, Types, folded
from keyfold.io.parquet import Footer, RowGroup, opened
from keyfold.io.sources import SourceFile
from keyfold.io.staging import Staging
from keyfold.io.types import conform, decoded

# A row group can only be decoded from its start, so each further cut costs another pass over it.
MOST_CUTS = 8
SPLIT_BYTES = 256 << 20

Markers = Callable[[str], Sequence[str]]  # A column's spellings of a missing value.


@dataclass(frozen=True)
class ParquetSource:
    """An input file, as the engine reads it."""

    source: SourceFile
    parquet: SourceFile  # The same file, or its staged copy.
    role: Role
    row_groups: Sequence[RowGroup]
    partitions: Mapping[str, str | None]
    counted: bool
    skip: int = 0  # Small CSV files share a copy of one row group. These are the rows before its own.

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.row_groups)


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one file."""

    source: SourceFile
    parquet: SourceFile
    row_groups: range
    skip: int  # Rows to pass over in the first row group.
    rows: int
    first_row: int  # Its place in the file.


@dataclass(frozen=True)
class Split:
    number: int
    role: Role
    pieces: Sequence[Piece]
    counted: bool = True  # False for rows that the saved state holds already: they ask, but add nothing.

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def head(self, rows: int) -> "Split":
        first = self.pieces[0]
        piece = Piece(first.source, first.parquet, first.row_groups, first.skip, min(rows, first.rows), first.first_row)
        return replace(self, pieces=[piece])


def as_parquet(file: InputFile, inputs: Inputs, staging: Staging, counted: bool = True) -> ParquetSource:
    own = set(map(folded, file.names))
    partitions = {name: value for name, value in file.source.partitions().items() if folded(name) not in own}
    if isinstance(file.content, Footer):
        return ParquetSource(file.source, file.source, file.role, file.content.row_groups, partitions, counted)
    copy = staging.convert(file.content.bundle, inputs.types[file.role])
    groups = copy.row_groups
    if len(file.content.bundle.sources) > 1:
        groups = [RowGroup(file.rows, whole.size * file.rows // whole.rows) for whole in groups]
    return ParquetSource(file.source, copy.file, file.role, groups, partitions, counted, file.content.start)


def cut(files: Iterable[ParquetSource], split_rows: int, share_files: bool = True) -> list[Split]:
    """Splits of about `split_rows` rows, in input order. Small files may share one; train and test never do."""
    splits: list[tuple[tuple[Role, bool], list[Piece]]] = []
    load = 0.0
    for file in files:
        kind = file.role, file.counted
        load = load if share_files else math.inf
        for piece, share in _pieces(file, split_rows):
            if not splits or splits[-1][0] != kind or load + share / 2 > 1:
                splits.append((kind, []))
                load = 0
            _extend(splits[-1][1], piece)
            load += share
    return [Split(number, role, pieces, counted) for number, ((role, counted), pieces) in enumerate(splits)]


def _pieces(file: ParquetSource, split_rows: int) -> Iterator[tuple[Piece, float]]:
    """Each row group, whole or in parts, with the share of a split that it fills."""
    first_row = 0
    for number, group in enumerate(file.row_groups):
        share = max(group.rows / split_rows, group.size / SPLIT_BYTES)
        step = math.ceil(group.rows / min(max(round(share), 1), MOST_CUTS))
        for skip in range(0, group.rows, step or 1):
            rows = min(step, group.rows - skip)
            piece = Piece(
                file.source, file.parquet, range(number, number + 1), file.skip + skip, rows, first_row + skip
            )
            yield piece, share * rows / group.rows
        first_row += group.rows


def _extend(pieces: list[Piece], piece: Piece) -> None:
    if pieces and (last := pieces[-1]).source == piece.source:
        groups = range(last.row_groups.start, piece.row_groups.stop)
        pieces[-1] = Piece(last.source, last.parquet, groups, last.skip, last.rows + piece.rows, last.first_row)
    else:
        pieces.append(piece)


def read_split(split: Split, types: Types, markers: Markers) -> dict[str, pa.Array]:
    """The columns named in `types`, in those types. A column that a file lacks is missing there."""
    parts = [_read_pieces(run, types, markers) for run in _runs(split.pieces)]
    return {name: _join([chunk for part in parts for chunk in part[name]]) for name in types}


def _runs(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """Pieces that follow each other in a shared copy are read at once."""
    runs: list[list[Piece]] = []
    for piece in pieces:
        if runs and (last := runs[-1][-1]).parquet == piece.parquet and last.skip + last.rows == piece.skip:
            runs[-1].append(piece)
        else:
            runs.append([piece])
    return runs


def _read_pieces(run: Sequence[Piece], types: Types, markers: Markers) -> Mapping[str, list[pa.Array]]:
    piece = replace(run[0], rows=sum(piece.rows for piece in run))
    piece.parquet.ensure_unchanged()
    with opened(piece.parquet.location) as file:
        stored = {folded(name): name for name in file.schema_arrow.names}
        wanted = [stored[folded(name)] for name in types if folded(name) in stored]
        repetitive = _repetitive_text(file, piece.row_groups.start, set(wanted))
    with opened(piece.parquet.location, read_dictionary=repetitive) as file:
        table = _read_rows(file, piece, wanted)
    piece.parquet.ensure_unchanged()

    partitions = [{folded(name): value for name, value in own.source.partitions(True).items()} for own in run]

    def chunks(name: str, type_: pa.DataType) -> list[pa.Array]:
        where, missing = f'{piece.source}, "{name}"', markers(name)
        if folded(name) in stored:
            return [conform(chunk, type_, missing, where) for chunk in table[stored[folded(name)]].chunks]
        values = conform(texts([own.get(folded(name)) for own in partitions]), type_, missing, where)
        return [pa.repeat(value, own.rows) for value, own in zip(values, run, strict=True)]

    return {name: chunks(name, type_) for name, type_ in types.items()}


def _repetitive_text(file: pq.ParquetFile, row_group: int, wanted: set[str]) -> list[str]:
    """Text columns so compact that they must be stored as dictionaries. Read as such, no row's text is copied."""
    group = file.metadata.row_group(row_group)
    text = {field.name for field in file.schema_arrow if field.type in (pa.string(), pa.large_string())} & wanted
    chunks = map(group.column, range(group.num_columns)) if text else ()
    return [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.path_in_schema in text and chunk.total_uncompressed_size < 4 * group.num_rows
    ]


def _read_rows(file: pq.ParquetFile, piece: Piece, columns: list[str]) -> pa.Table:
    if piece.rows == sum(file.metadata.row_group(number).num_rows for number in piece.row_groups):
        return file.read_row_groups(piece.row_groups, columns, use_threads=False)
    batches, start = [], -piece.skip
    for batch in file.iter_batches(1 << 15, piece.row_groups, columns, use_threads=False):
        if start + len(batch) > 0:
            batches.append(batch[max(-start, 0) : piece.rows - start])
        if (start := start + len(batch)) >= piece.rows:
            break
    return pa.Table.from_batches(batches)


def _join(chunks: list[pa.Array]) -> pa.Array:
    if len(chunks) == 1:
        return chunks[0]
    if len({chunk.type for chunk in chunks}) > 1:
        chunks = [decoded(chunk) for chunk in chunks]
    return pa.concat_arrays(chunks)
