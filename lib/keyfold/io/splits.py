"""Cuts the input into splits, the unit of work."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from keyfold.config.job import Role
from keyfold.config.patterns import folded
from keyfold.io.inputs import InputFile, Inputs
from keyfold.io.parquet import Footer, RowGroup
from keyfold.io.sources import SourceFile
from keyfold.io.staging import Staging

SPLIT_BYTES = 100 << 20  # Counted as in `RowGroup.size`.


@dataclass(frozen=True)
class ParquetSource:
    """An input file, as the engine reads it."""

    source: SourceFile
    parquet: SourceFile  # The same file, or its staged copy.
    role: Role
    row_groups: Sequence[RowGroup]
    partitions: Mapping[str, str | None]
    skip: int = 0  # Small CSV files share a copy of one row group. These are the rows before its own.

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.row_groups)


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one file. Rows that its table has deleted are not counted."""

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

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def head(self, rows: int) -> "Split":
        first = self.pieces[0]
        piece = Piece(first.source, first.parquet, first.row_groups, first.skip, min(rows, first.rows), first.first_row)
        return replace(self, pieces=[piece])


def as_parquet(file: InputFile, inputs: Inputs, staging: Staging) -> ParquetSource:
    # A column in the file wins over a folder's name. A table's partition values are those of its columns.
    stored = set() if file.source.overlay else set(map(folded, file.names))
    partitions = {name: value for name, value in file.source.partitions().items() if folded(name) not in stored}
    if isinstance(file.content, Footer):
        return ParquetSource(file.source, file.copy or file.source, file.role, file.content.row_groups, partitions)
    if file.omits_nulls and not file.rows:  # With no columns either, it has no copy.
        return ParquetSource(file.source, file.source, file.role, [], partitions)
    copy = staging.convert(file.content.bundle, inputs.types[file.role])
    groups = copy.row_groups
    if len(file.content.bundle.sources) > 1:
        groups = [RowGroup(file.rows, whole.size * file.rows // whole.rows) for whole in groups]
    return ParquetSource(file.source, copy.file, file.role, groups, partitions, file.content.start)


def cut(files: Iterable[ParquetSource], split_rows: int, share_files: bool = True) -> list[Split]:
    """Splits of about `split_rows` rows, in input order. Small files may share one; train and test never do."""
    splits: list[tuple[Role, list[Piece]]] = []
    load = 0.0
    for file in files:
        # Joining large tables in memory would copy them.
        is_alone = not share_files or (file.source.table is not None and 4 * file.rows > split_rows)
        load = math.inf if is_alone else load
        for piece, share in _pieces(file, split_rows):
            if not splits or splits[-1][0] != file.role or load + share / 2 > 1:
                splits.append((file.role, []))
                load = 0
            _extend(splits[-1][1], piece)
            load += share
    return [Split(number, role, pieces) for number, (role, pieces) in enumerate(splits)]


def piece_of(file: ParquetSource, rows: range) -> Piece:
    """It has only the row groups that hold these rows."""
    starts = [0, *accumulate(group.rows for group in file.row_groups)]
    groups = range(bisect_right(starts, rows.start) - 1, bisect_left(starts, rows.stop))
    return Piece(file.source, file.parquet, groups, file.skip + rows.start - starts[groups[0]], len(rows), rows.start)


def _pieces(file: ParquetSource, split_rows: int) -> Iterator[tuple[Piece, float]]:
    """Each row group, whole or in parts, with the share of a split that it fills."""
    first_row = 0
    for number, group in enumerate(file.row_groups):
        share = max(group.rows / split_rows, group.size / SPLIT_BYTES)
        step = math.ceil(group.rows / max(round(share), 1))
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
