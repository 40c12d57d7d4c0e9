"""`aggregate`: a statistic of a column over a key's rows, skipping missing values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pyarrow as pa

from keyfold.config.by_key import EXTREMES, MOMENTS, OF_ANY_TYPE, RELATIVE, AggregateSpec
from keyfold.engine.aggregates.base import AggregateState, Aggregator
from keyfold.engine.aggregates.extremes import Extremes
from keyfold.engine.aggregates.moments import Moments
from keyfold.engine.aggregates.sums import Sum
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.kernels.arrays import FLOAT32, as_floats, float32_column
from keyfold.engine.kernels.kernel import Floats, kernel
from keyfold.engine.operators.answers import Answer
from keyfold.engine.operators.base import Feature
from keyfold.engine.operators.by_key import KeyedFeature
from keyfold.engine.shuffle.payload import Table
from keyfold.features.by_key import distribution
from keyfold.features.by_time.decay import decayed
from keyfold.features.by_time.window import with_windows
from keyfold.features.resolver import Resolver
from keyfold.io.arrays import Array, to_arrow
from keyfold.io.types import is_time


def _statistic(name: str, state: AggregateState) -> Floats:
    n, numbers = state["n"], state.numbers
    if name == "std":
        return _std(n, state["m2"])
    if name in EXTREMES or "sum" in numbers:
        return _of_values(n, state[name if name in EXTREMES else "sum"], name == "mean")
    return _of_moments(n, state["anchor"], state["offset"], name == "mean")


@kernel
def _std(n: Array, m2: Floats) -> Floats:
    result = np.empty(len(n))
    for i in range(len(n)):
        result[i] = np.sqrt(m2[i] / (n[i] - 1)) if n[i] > 1 else np.nan
    return result


@kernel
def _of_values(n: Array, values: Floats, per_row: bool) -> Floats:
    result = np.empty(len(n))
    for i in range(len(n)):
        result[i] = values[i] / (n[i] if per_row else 1) if n[i] > 0 else np.nan
    return result


@kernel
def _of_moments(n: Array, anchor: Floats, offset: Floats, per_row: bool) -> Floats:
    result = np.empty(len(n))
    for i in range(len(n)):
        result[i] = (n[i] * anchor[i] + offset[i]) / (n[i] if per_row else 1) if n[i] > 0 else np.nan
    return result


@dataclass(frozen=True)
class Aggregate(KeyedFeature):
    statistic: str
    of: Sum | Moments | Extremes

    @property
    def aggregator(self) -> Aggregator:
        return self.of

    def answer(self, state: AggregateState, totals: Totals) -> Table:
        return {"value": as_floats(_statistic(self.statistic, state), self.type)}


@dataclass(frozen=True)
class Relative(KeyedFeature):
    """A row's value `x` against its key's: `x - mean`, `x / mean` or `(x - mean) / std`. Missing if it divides by 0."""

    statistic: str
    of: Moments

    @property
    def aggregator(self) -> Aggregator:
        return self.of

    @property
    def needs(self) -> Sequence[str]:
        return (*self.key, self.of.column)

    def answer(self, state: AggregateState, totals: Totals) -> Table:
        if self.statistic == "ratio":
            return {"mean": _statistic("mean", state)}
        # The mean goes in its two parts, so that a row of a constant key differs from it by exactly 0.
        with np.errstate(all="ignore"):
            mean: Table = {"anchor": state["anchor"], "offset": state["offset"] / state["n"]}
        return mean | ({"std": _statistic("std", state)} if self.statistic == "zscore" else {})

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        x = rows.floats(self.of.column)
        with np.errstate(all="ignore"):
            value = (
                x / answer["mean"]
                if "mean" in answer
                else (x - answer["anchor"] - answer["offset"]) / answer.get("std", 1)
            )
        return float32_column(np.where(np.isfinite(value), value, np.nan))


@dataclass(frozen=True)
class TimeExtreme(KeyedFeature):
    """The first or last of a key's times, in the column's own type."""

    statistic: str
    column: str
    column_type: pa.DataType

    @property
    def type(self) -> pa.DataType:
        return self.column_type

    @property
    def aggregator(self) -> Aggregator:
        return Extremes(self.column, as_integers=not pa.types.is_floating(self.column_type))

    def answer(self, state: AggregateState, totals: Totals) -> Table:
        return {"value": state[self.statistic], "n": np.minimum(state["n"], 1).astype(np.int64)}

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        kind = "f" if pa.types.is_floating(self.type) else "i"
        return to_arrow(answer["value"].astype(f"{kind}{self.type.byte_width}"), answer["n"] > 0, self.type)


def expand(spec: AggregateSpec, resolver: Resolver) -> Iterator[Feature]:
    for table in resolver.tables_named(spec.tables):
        keys = table.keys_named("by", spec.by)
        for column, (key_name, key), statistic in product(_columns(spec, table), keys, spec.stats):
            name = f"{table.prefix}{column}_{statistic}_by_{key_name}"
            if spec.half_life:
                yield from decayed(name, key, column, statistic, spec.half_life, spec.window, table)
            else:
                feature = replace(_feature(spec, name, key, column, statistic, table), source=table.source)
                yield from with_windows(feature, spec.window, table)


def _columns(spec: AggregateSpec, table: Resolver) -> Iterator[str]:
    if set(spec.stats).issubset(OF_ANY_TYPE):
        yield from table.columns("aggregate", spec.aggregate)
        return
    for column in table.numbers("aggregate", spec.aggregate, pa.types.is_temporal):
        if is_time(table.types[column]) and not set(spec.stats).issubset((*EXTREMES, *OF_ANY_TYPE)):
            table.fault("stats", f'"{column}" is a time, which has only min and max. Derive epoch({column}) for more.')
        elif set(spec.stats).isdisjoint(RELATIVE) or table.asking_number("aggregate", column):
            yield column


def _feature(spec: AggregateSpec, name: str, key: Key, column: str, statistic: str, table: Resolver) -> KeyedFeature:
    type_ = table.types[column]
    if statistic in RELATIVE:
        return Relative(name, key, statistic, Moments(column))
    if statistic in MOMENTS:  # Moments give sums and means too, but take over twice the bytes.
        has_moments = not set(spec.stats).isdisjoint(("std", *RELATIVE))
        of, float_type = (
            Moments(column) if has_moments else Sum(column),
            table.sum_type if statistic == "sum" else FLOAT32,
        )
        return Aggregate(name, key, statistic, of, float_type=float_type)
    if statistic not in EXTREMES:
        return distribution.feature(name, key, statistic, column, table.exact_type(column))
    counts_seconds = column == table.time_column and (pa.types.is_integer(type_) or pa.types.is_floating(type_))
    if is_time(type_) or counts_seconds:
        return TimeExtreme(name, key, statistic, column, type_)
    return Aggregate(name, key, statistic, Extremes(column, as_integers=False), float_type=table.sum_type)
