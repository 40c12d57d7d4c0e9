"""Some rows of a chunk, small enough to be kept in the catalog and sent to every task."""

import base64
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class RowSet:
    bitmaps: tuple[tuple[int, int, str], ...] = ()  # The first row, the number of rows, and a compressed bit for each.

    @classmethod
    def of(cls, flags: NDArray[np.bool_], first_row: int = 0) -> Self:
        bits = base64.b64encode(zlib.compress(np.packbits(flags).tobytes(), 1)).decode()
        return cls(((first_row, len(flags), bits),) if flags.any() else ())

    @classmethod
    def at(cls, rows: NDArray[np.int64]) -> Self:
        if not len(rows):
            return cls()
        flags = np.zeros(rows.max() - (first := int(rows.min())) + 1, bool)
        flags[rows - first] = True
        return cls.of(flags, first)

    def __bool__(self) -> bool:
        return bool(self.bitmaps)

    def __len__(self) -> int:
        return int(self.flags(0, self._end).sum())

    @property
    def _end(self) -> int:
        return max((first + length for first, length, _ in self.bitmaps), default=0)

    def __or__(self, other: Self) -> Self:
        return type(self)(self.bitmaps + other.bitmaps)

    def __sub__(self, other: Self) -> Self:
        return self.of(self.flags(0, self._end) & ~other.flags(0, self._end)) if self and other else self

    def flags(self, first_row: int, count: int) -> NDArray[np.bool_]:
        """For `count` consecutive rows, whether each is in the set."""
        result = np.zeros(count, bool)
        for first, length, bits in self.bitmaps:
            if (start := max(first, first_row)) < (stop := min(first + length, first_row + count)):
                flags = np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(bits)), np.uint8)).view(bool)
                result[start - first_row : stop - first_row] |= flags[start - first : stop - first]
        return result

    def holds(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """For rows in ascending order."""
        first = int(rows[0]) if len(rows) else 0
        return self.flags(first, int(rows[-1]) - first + 1 if len(rows) else 0)[rows - first]
