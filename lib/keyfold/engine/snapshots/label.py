"""SQL's aggregates, with SQL's types and missing values. Each has a partial state, so that events are reduced early."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as kinds

from keyfold.engine.input.rows import Columns, Rows
from keyfold.engine.kernels import sums
from keyfold.engine.kernels.arrays import floats, take
from keyfold.engine.kernels.grouping import code, pair_up
from keyfold.engine.kernels.kernel import Counts, Ids
from keyfold.errors import InputError
from keyfold.io.arrays import Array, is_true, only, present, raw, to_arrow
from keyfold.io.expressions import Expression
from keyfold.io.types import decoded, without_nan

_TOO_LARGE = "data.snapshots.label: a sum has over 18 digits. Cast its argument to double."


@dataclass(frozen=True)
class Aggregate:
    function: str
    argument: Expression | str | None  # A column by its name keeps its type, as a decimal would not in an expression.
    argument_type: pa.DataType
    condition: Expression | None = None
    is_distinct: bool = False

    @property
    def needs(self) -> list[str]:
        parts = filter(None, [self.argument, self.condition])
        return [name for part in parts for name in ([part] if isinstance(part, str) else part.needs)]

    @property
    def type(self) -> pa.DataType:
        if self.function in ("min", "max"):
            return self.argument_type
        if self.function == "sum" and kinds.is_decimal(self.argument_type):
            return pa.decimal128(38, self.argument_type.scale)
        is_whole = kinds.is_integer(self.argument_type) or kinds.is_boolean(self.argument_type)
        return pa.int64() if self.function == "count" or (self.function == "sum" and is_whole) else pa.float64()

    def values(self, rows: Rows) -> pa.Array | None:
        """Each row's, or missing where the row does not count. None if all rows do, and have no value."""
        if not self.condition:
            return self._argument(rows)
        counts = is_true(self.condition.evaluate(rows.columns, rows.count))
        if self.argument is None:
            return to_arrow(counts.view(np.uint8), counts)
        # The argument is not evaluated for the other rows, which may be those that would make it fail.
        values = self._argument(rows.filter(counts))
        assert values is not None
        return values.take(to_arrow(np.cumsum(counts) - 1, counts))

    def _argument(self, rows: Rows) -> pa.Array | None:
        if isinstance(self.argument, Expression):
            return decoded(self.argument.evaluate(rows.columns, rows.count))
        return without_nan(decoded(rows.columns[self.argument])) if self.argument else None

    def state(self, values: pa.Array | None, ids: Ids, size: int) -> Columns:
        """Of each of `size` groups of rows. For a distinct count, a group's rows all have one value."""
        if values is None:
            return {"n": to_arrow(sums.count(ids, size))}
        if self.function in ("min", "max") or self.is_distinct:
            return {"value": _extreme(values, ids, size, is_greatest=self.function == "max")}
        state = {"n": sums.add_up(present(values).astype(np.int64), ids, size)}
        state |= {} if self.function == "count" else {"sum": _add_up(_addends(values), ids, size)}
        return {field: to_arrow(numbers) for field, numbers in state.items()}

    def value(self, states: Mapping[str, pa.Array], ids: Ids, size: int) -> pa.Array:
        """Of each of `size` groups of states."""
        if self.is_distinct:
            pairs = pair_up(ids, size, code(states["value"]), skip_missing=True)
            return to_arrow(sums.count(pairs.key_ids, size))
        if self.function in ("min", "max"):
            return _extreme(states["value"], ids, size, is_greatest=self.function == "max").cast(self.type)
        n = sums.add_up(raw(states["n"]), ids, size)
        if self.function == "count":
            return to_arrow(n)
        total = _add_up(raw(states["sum"]), ids, size)
        if self.function == "avg":
            return to_arrow(total / (np.maximum(n, 1) * 10.0 ** getattr(self.argument_type, "scale", 0)), n > 0)
        if kinds.is_decimal(self.type):
            return only(to_arrow(total).cast(pa.decimal128(38, 0)).view(self.type), n > 0)
        return to_arrow(total, n > 0)


def _addends(values: pa.Array) -> Array:
    """With 0 for a missing value. A decimal is its digits, so that its sums are exact."""
    if kinds.is_floating(values.type) or kinds.is_null(values.type):
        return np.where(present(values), floats(values), 0)
    if kinds.is_decimal(values.type):
        values = values.cast(pa.decimal128(38, values.type.scale)).view(pa.decimal128(38, 0))
    try:
        return np.where(present(values), raw(values.cast(pa.int64())), 0)
    except pa.ArrowInvalid:
        raise InputError(_TOO_LARGE) from None


def _add_up(values: Array, ids: Ids, size: int) -> Array:
    may_overflow = values.dtype.kind == "i" and float(np.abs(values).max(initial=0)) * len(values) >= 2.0**62
    if may_overflow and np.abs(sums.add_up(values.astype(np.float64), ids, size)).max() >= 2.0**62:
        raise InputError(_TOO_LARGE)
    return sums.add_up(values, ids, size)


def _extreme(values: pa.Array, ids: Ids, size: int, is_greatest: bool) -> pa.Array:
    """Each group's least or greatest value, or a missing one."""
    if values.null_count == len(values):
        return pa.nulls(size, values.type)
    if values.null_count:
        values, ids = pc.drop_null(values), ids[present(values)]
    has_value = sums.count(ids, size) > 0
    if kinds.is_primitive(values.type) and not kinds.is_boolean(values.type):
        return to_arrow(_best(raw(values), ids, size, is_greatest), has_value, values.type)
    coded = code(values)
    ranks = _best(coded.ranks(), ids, size, is_greatest)
    return only(take(coded.vocabulary.values, coded.vocabulary.order[ranks]), has_value)


def _best(numbers: Array, ids: Ids, size: int, is_greatest: bool) -> Counts:
    best = np.full(size, numbers.min() if is_greatest else numbers.max())
    (np.maximum if is_greatest else np.minimum).at(best, ids, numbers)
    return best


@dataclass(frozen=True)
class Label:
    aggregates: Mapping[str, Aggregate]  # By the names that `expression` has for them.
    expression: Expression

    @property
    def needs(self) -> list[str]:
        return [name for aggregate in self.aggregates.values() for name in aggregate.needs]
