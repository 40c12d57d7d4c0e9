"""`across`: a statistic of each row's values in some columns, skipping missing ones. They are defined as in pandas."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.config.by_row import AcrossSpec
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels.arrays import FLOAT32
from keyfold.engine.kernels.kernel import Floats, kernel
from keyfold.engine.operators.base import RowFeature
from keyfold.features.by_row.columns import blocks, finite_column, group_name
from keyfold.features.resolver import NAME_IT, Resolver
from keyfold.io.arrays import Array, present, raw, to_arrow

_OF_KERNEL = ("n", "sum", "mean", "min", "max", "std", "skew", "kurtosis")
_OF_DEVIATIONS = frozenset(_OF_KERNEL[5:])


@dataclass(frozen=True)
class MissingCount(RowFeature):
    columns: tuple[str, ...]

    type = pa.int32()
    is_never_missing = True

    @property
    def needs(self) -> tuple[str, ...]:
        return self.columns

    def compute(self, rows: Rows) -> pa.Array:
        count = np.full(rows.count, len(self.columns), np.int32)
        for name in self.columns:
            known = present(column := rows.columns[name])
            count -= known & np.isfinite(raw(column)) if pa.types.is_floating(column.type) else known
        return to_arrow(count)


@dataclass(frozen=True)
class Across(RowFeature):
    columns: tuple[str, ...]
    statistic: str
    together: tuple[str, ...]  # The statistics that are worked out in the same pass.

    @property
    def needs(self) -> tuple[str, ...]:
        return self.columns

    def compute(self, rows: Rows) -> pa.Array:
        results = rows.once(("across", self.columns, self.together), lambda: self._all(rows))
        return finite_column(results[self.statistic], self.type)

    def _all(self, rows: Rows) -> dict[str, Array]:
        results = {name: np.empty(rows.count) for name in self.together}
        for run, block in blocks(rows, self.columns):
            found = dict(zip(_OF_KERNEL, _describe(block, not _OF_DEVIATIONS.isdisjoint(results)), strict=True))
            if "median" in results:
                found["median"] = _medians(block, found["n"].astype(int))
            for name, values in results.items():
                values[run] = found[name]
        return results


def _medians(block: Floats, n: Array) -> Floats:
    ordered, rows = _by_row(block), np.arange(len(n))
    ordered.sort(axis=1)  # NumPy's vectorised sort is quicker than selecting in a loop.
    return np.where(n > 0, ordered[rows, (n - 1) // 2] / 2 + ordered[rows, n // 2] / 2, np.nan)


@kernel
def _by_row(block: Floats) -> Floats:
    """Transposed, with missing values made to sort last."""
    result = np.empty((block.shape[1], block.shape[0]))
    for row in range(block.shape[1]):
        for column in range(block.shape[0]):
            value = block[column, row]
            result[row, column] = value if abs(value) < np.inf else np.inf
    return result


@kernel
def _describe(block: Floats, with_deviations: bool) -> Floats:
    """A line for each of `_OF_KERNEL`. The inner loops run along the rows, where they can be vectorised."""
    width, count = block.shape
    found = np.full((8, count), np.nan)
    for start in range(0, count, 512):
        size = min(512, count - start)
        ns, total, low, high = np.zeros(size), np.zeros(size), np.full(size, np.inf), np.full(size, -np.inf)
        for column in range(width):
            values = block[column, start : start + size]
            for i in range(size):
                value = values[i]
                known = abs(value) < np.inf
                ns[i] += 1.0 if known else 0.0
                total[i] += value if known else 0.0
                low[i] = value if known & (value < low[i]) else low[i]
                high[i] = value if known & (value > high[i]) else high[i]
        # Deviations are from the mean as rounded, and `s1` then makes up for that rounding.
        centre = np.where(low == high, low, total / ns)
        s1, s2, s3, s4 = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
        for column in range(width if with_deviations else 0):
            values = block[column, start : start + size]
            for i in range(size):
                d = values[i] - centre[i] if abs(values[i]) < np.inf else 0.0
                s1[i] += d
                s2[i] += d * d
                s3[i] += d * d * d
                s4[i] += (d * d) * (d * d)
        for i in range(size):
            row, n = start + i, ns[i]
            found[0, row] = n
            if n > 0:
                found[1, row], found[2, row], found[3, row], found[4, row] = total[i], centre[i], low[i], high[i]
            if n > 1 and with_deviations:
                e = s1[i] / n
                m2 = s2[i] - n * e * e
                m3 = s3[i] - 3 * e * s2[i] + 2 * n * e**3
                m4 = s4[i] - 4 * e * s3[i] + 6 * e * e * s2[i] - 3 * n * e**4
                found[5, row] = std = np.sqrt(m2 / (n - 1))
                if n > 2:
                    found[6, row] = n / ((n - 1) * (n - 2)) * m3 / std**3 if std else 0.0
                if n > 3:
                    excess = n * (n + 1) / (n - 1) * m4 / std**4 - 3 * (n - 1) ** 2
                    found[7, row] = excess / ((n - 2) * (n - 3)) if std else 0.0
    return found


def expand(spec: AcrossSpec, resolver: Resolver) -> Iterator[RowFeature]:
    together = tuple(statistic for statistic in spec.stats if statistic != "missing")
    columns = tuple((resolver.numbers if together else resolver.columns)("across", spec.across))
    for statistic in dict.fromkeys(spec.stats) if columns else ():
        name = f"{spec.name or group_name(spec.across)}_row_{statistic}"
        if not resolver.is_free(name, NAME_IT):
            return
        if statistic == "missing":
            yield MissingCount(name, columns)
        else:
            float_type = resolver.sum_type if statistic in ("sum", "min", "max") else FLOAT32
            yield Across(name, columns, statistic, together, float_type=float_type)
