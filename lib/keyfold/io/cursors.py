"""Reads part of a parquet row group.

A row group can only be decoded from its start. So a task leaves its decoder behind, and a later task in the same
process that wants later rows carries on with it. That saves time, and no result depends on it.
"""

import os
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

import pyarrow as pa

from keyfold.io.forks import ForkSafeLock

MOST_KEPT = 4


@dataclass
class _Decoder:
    batches: Iterator[pa.RecordBatch]
    start: int = 0  # Of `batch`, or else of the next one.
    batch: pa.RecordBatch | None = None

    def read(self, rows: range) -> list[pa.RecordBatch]:
        found = []
        while self.start < rows.stop:
            batch = self.batch = next(self.batches) if self.batch is None else self.batch
            if self.start + len(batch) > rows.start:
                found.append(batch[max(rows.start - self.start, 0) : rows.stop - self.start])
            if self.start + len(batch) > rows.stop:
                break
            self.start, self.batch = self.start + len(batch), None
        return found


@dataclass(eq=False)
class _Cursor:
    source: Hashable
    place: int  # Where the decoder will stand.
    decoder: Future[_Decoder | None]  # Set once the task that has it is done, to None if that task failed.


_lock = ForkSafeLock()
_cursors: list[_Cursor] = []
os.register_at_fork(after_in_child=_cursors.clear)  # Their tasks would never finish there.


def read_rows(
    source: Hashable, batches: Callable[[], Iterator[pa.RecordBatch]], rows: range, total: int
) -> list[pa.RecordBatch]:
    """Some of the `total` rows that `batches` gives. Equal sources must give equal batches."""
    claim = _Cursor(source, rows.stop, Future())
    with _lock:
        usable = [cursor for cursor in _cursors if cursor.source == source and cursor.place <= rows.start]
        if nearest := max(usable, key=lambda cursor: cursor.place, default=None):
            _cursors.remove(nearest)
        _cursors[:] = [*_cursors, claim][-MOST_KEPT:] if rows.stop < total else _cursors
    left = None
    try:
        decoder = (nearest and nearest.decoder.result()) or _Decoder(batches())
        found, left = decoder.read(rows), decoder
        return found
    finally:
        claim.decoder.set_result(left)


def forget() -> None:
    """Closes the files that unfinished decoders hold."""
    with _lock:
        _cursors.clear()
