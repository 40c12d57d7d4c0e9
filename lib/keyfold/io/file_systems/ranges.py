"""A file across a network, read in ranges of bytes."""

import io
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyarrow as pa

Fetch = Callable[[int, int], bytes]  # Takes the offset and the length of a range.

_AT_ONCE = 8
_BLOCK_BYTES = 8 << 20
_GAP_BYTES = 64 << 10  # Ranges that are closer than this are fetched as one.


class RangedFile(pa.PythonFile):
    _reader: "_Reader"

    @classmethod
    def of(cls, size: int, fetch: Fetch) -> "RangedFile":
        file = cls(reader := _Reader(size, fetch), mode="r")
        file._reader = reader
        return file

    @contextmanager
    def prefetched(self, ranges: Iterable[range]) -> Iterator[None]:
        """Fetches several ranges at once. Arrow asks a file that Python holds for only one at a time."""
        blocks = [span[at : at + _BLOCK_BYTES] for span in _joined(ranges) for at in range(0, len(span), _BLOCK_BYTES)]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            contents = pool.map(lambda block: self._reader.fetch(block.start, len(block)), blocks)
            self._reader.held = list(zip(blocks, contents, strict=True))
        try:
            yield
        finally:
            self._reader.held = []


def _joined(ranges: Iterable[range]) -> list[range]:
    joined: list[range] = []
    for span in sorted(ranges, key=lambda span: span.start):
        if joined and span.start <= joined[-1].stop + _GAP_BYTES:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined


class _Reader(io.RawIOBase):
    def __init__(self, size: int, fetch: Fetch) -> None:
        self._size, self.fetch, self._offset = size, fetch, 0
        self.held: list[tuple[range, bytes]] = []  # In order.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._offset, io.SEEK_END: self._size}[whence]
        return self._offset

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._offset + size, self._size)
        parts: list[bytes | memoryview] = []
        while self._offset < end and (part := self._next_part(end)):
            parts.append(part)
            self._offset += len(part)
        return b"".join(parts)

    def _next_part(self, end: int) -> bytes | memoryview:
        if place := bisect_right(self.held, self._offset, key=lambda held: held[0].start):
            block, content = self.held[place - 1]
            if self._offset in block:
                return memoryview(content)[self._offset - block.start : end - block.start]
        return self.fetch(self._offset, end - self._offset)
