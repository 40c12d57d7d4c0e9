"""Reads a table's events, and finds when those of each file happened."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import Source
from keyfold.engine.input.timing import DAY
from keyfold.engine.kernels.kernel import Counts
from keyfold.engine.skew import sample_rows
from keyfold.io.arrays import raw, to_arrow
from keyfold.io.splits import Split
from keyfold.store.snapshots import Stretch

_PIECE = " piece"
_PAUSE = 30 * DAY * 10**6  # Events that are twice this far apart are always in different stretches.


def read_events(reader: RowReader, source: Source, split: Split, names: Iterable[str]) -> tuple[Rows, Counts]:
    """With their times in microseconds."""
    assert source.timing
    [rows] = sample_rows(reader, source, [split], [*names])
    return rows, source.timing.microseconds(source.timing.times(rows))


class _PieceNumbers:
    def read(self, split: Split, wanted: Collection[str]) -> dict[str, pa.Array]:
        numbers = np.arange(len(split.pieces), dtype=np.int32)
        return {_PIECE: to_arrow(numbers.repeat([piece.rows for piece in split.pieces]))} if _PIECE in wanted else {}


@dataclass(frozen=True)
class FindStretches:
    """A task. It gives the stretches of each of a split's pieces."""

    reader: RowReader
    source: Source
    splits: Sequence[Split]

    def __call__(self, number: int) -> list[list[Stretch]]:
        split = self.splits[number]
        rows, times = read_events(self.reader.with_sidecar(_PieceNumbers()), self.source, split, [_PIECE])
        bounds = np.searchsorted(raw(rows.columns[_PIECE]), np.arange(len(split.pieces) + 1, dtype=np.int32))
        return [_stretches(times[start:stop]) for start, stop in pairwise(bounds)]


def _stretches(times: Counts) -> list[Stretch]:
    def stretch(own: Counts) -> Stretch:
        return Stretch(int(own.min()), int(own.max()), len(own))

    if not len(times):
        return []
    if (whole := stretch(times)).last - whole.first <= _PAUSE:
        return [whole]
    periods = (times - whole.first) // _PAUSE
    filled = np.flatnonzero(np.bincount(periods))
    runs = np.split(filled, np.flatnonzero(np.diff(filled) > 1) + 1)
    return [stretch(times[(run[0] <= periods) & (periods <= run[-1])]) for run in runs] if len(runs) > 1 else [whole]
