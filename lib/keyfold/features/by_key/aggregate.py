"""`aggregate`: a statistic of a column over a key's rows, skipping missing values."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pyarrow as pa

from keyfold.config.by_key import AggregateSpec
from keyfold.engine.aggregates.base import AggregateState, Aggregator
from keyfold.engine.aggregates.extremes import Extremes
from keyfold.engine.aggregates.moments import Moments
from keyfold.engine.aggregates.skewness import ThirdMoments
from keyfold.engine.aggregates.sums import Sum
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.aggregates.trend import Trend
from keyfold.engine.aggregates.user import UserAggregator
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.input.timing import DAY, Timing
from keyfold.engine.kernels.arrays import FLOAT32, as_floats, float32_column
from keyfold.engine.kernels.kernel import Floats, kernel
from keyfold.engine.operators.answers import Answer
from keyfold.engine.operators.base import Feature, OperatorFeature
from keyfold.engine.operators.by_key import KeyedFeature
from keyfold.engine.operators.lookback import Frame
from keyfold.engine.shuffle.payload import Table
from keyfold.features.by_key.per import split
from keyfold.features.by_time.decay import decayed
from keyfold.features.by_time.window import Windowed, with_windows
from keyfold.features.resolver import Resolver
from keyfold.io.arrays import Array, to_arrow
from keyfold.io.types import is_time
from keyfold.registry import OF_A_USER, Statistic, imported, statistic_named


def _statistic(name: str, state: AggregateState) -> Floats:
    n, numbers = state["n"], state.numbers
    if name == "std":
        return _std(n, state["m2"])
    if name == "skew":
        return _skew(n, state["m2"], state["m3"])
    if name == "slope":
        return _slope(n, state["m2"], state["cross"])
    if name in numbers or "sum" in numbers:
        return _of_values(n, state[name if name in numbers else "sum"], name == "mean")
    return _of_moments(n, state["anchor"], state["offset"], name == "mean")


@kernel
def _std(n: Array, m2: Floats) -> Floats:
    result = np.empty(len(n))
    for i in range(len(n)):
        result[i] = np.sqrt(m2[i] / (n[i] - 1)) if n[i] > 1 else np.nan
    return result


@kernel
def _skew(n: Array, m2: Floats, m3: Floats) -> Floats:
    """The adjusted Fisher-Pearson coefficient. It takes three values that are not all equal."""
    result = np.full(len(n), np.nan)
    for i in range(len(n)):
        if n[i] > 2 and m2[i] > 0:
            result[i] = n[i] / (n[i] - 2) * np.sqrt((n[i] - 1) / m2[i]) * (m3[i] / m2[i])
    return result


@kernel
def _slope(n: Array, m2: Floats, cross: Floats) -> Floats:
    """Of the least-squares line, in a day. It takes two different times."""
    result = np.empty(len(n))
    for i in range(len(n)):
        result[i] = DAY * cross[i] / m2[i] if n[i] > 1 and m2[i] > 0 else np.nan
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
    of: Aggregator

    @property
    def aggregator(self) -> Aggregator:
        return self.of

    def answer(self, state: AggregateState, totals: Totals) -> Table:
        of = self.of
        values = of.values(state.numbers) if isinstance(of, UserAggregator) else _statistic(self.statistic, state)
        return {"value": as_floats(values, self.type)}

    def looking_back(self, name: str, timing: Timing, frame: Frame) -> Windowed:
        plain = replace(self, of=replace(self.of, is_of_events=True)) if isinstance(self.of, Trend) else self
        return Windowed(name, self.key, timing, frame, plain, source=self.source)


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


@dataclass(frozen=True)
class Asked:
    """One statistic of one column by one key, for the function that the registry names to make a feature of."""

    name: str
    key: Key
    statistic: str
    column: str
    table: Resolver
    has_moments: bool  # Whether another statistic of the entry needs them. They give sums and means too.

    @property
    def timing(self) -> Timing:
        """For a statistic that needs a time."""
        timing = self.table.timing_for("stats")
        assert timing
        return timing


def expand(spec: AggregateSpec, resolver: Resolver) -> Iterator[Feature]:
    for table in resolver.sources_of(spec):
        yield from split(_of_table(spec, table), spec, table)


def _of_table(spec: AggregateSpec, table: Resolver) -> Iterator[OperatorFeature]:
    of_users = table.job.code["statistics"]
    statistics = {name: OF_A_USER if name in of_users else statistic_named(name) for name in spec.stats}
    has_moments = "std" in statistics or any(statistic.is_relative for statistic in statistics.values())
    keys, columns = table.keys_named("by", spec.by), [*_columns(spec, statistics.values(), table)]
    timed = [name for name, statistic in statistics.items() if statistic.needs_time]
    if timed and not table.timing_for("stats", f'"{timed[0]}"'):
        return
    for column, (key_name, key), statistic in product(columns, keys, spec.stats):
        name = f"{table.prefix}{column}_{statistic}_by_{key_name}"
        if spec.half_life:
            yield from decayed(name, key, column, statistic, spec, table)
        else:
            feature = imported(statistics[statistic].feature)(Asked(name, key, statistic, column, table, has_moments))
            yield from with_windows(replace(feature, source=table.source), spec, table)


def _columns(spec: AggregateSpec, statistics: Collection[Statistic], table: Resolver) -> Iterator[str]:
    taken = {statistic.takes for statistic in statistics}
    if taken == {"any type"}:
        yield from table.columns("aggregate", spec.aggregate)
        return
    for column in table.numbers("aggregate", spec.aggregate, pa.types.is_temporal):
        if is_time(table.types[column]) and "numbers" in taken:
            table.fault("stats", f'"{column}" is a time, which has only min and max. Derive epoch({column}) for more.')
        elif not any(statistic.is_relative for statistic in statistics) or table.asking_number("aggregate", column):
            yield column


def moment(asked: Asked) -> KeyedFeature:
    of = Moments(asked.column) if asked.has_moments else Sum(asked.column)  # Moments take over twice the bytes.
    float_type = asked.table.sum_type if asked.statistic == "sum" else FLOAT32
    return Aggregate(asked.name, asked.key, asked.statistic, of, float_type=float_type)


def skew(asked: Asked) -> KeyedFeature:
    return Aggregate(asked.name, asked.key, asked.statistic, ThirdMoments(asked.column))


def slope(asked: Asked) -> KeyedFeature:
    return Aggregate(asked.name, asked.key, asked.statistic, Trend(asked.column, asked.timing))


def relative(asked: Asked) -> KeyedFeature:
    return Relative(asked.name, asked.key, asked.statistic, Moments(asked.column))


def extreme(asked: Asked) -> KeyedFeature:
    column, table, type_ = asked.column, asked.table, asked.table.types[asked.column]
    counts_seconds = column == table.time_column and (pa.types.is_integer(type_) or pa.types.is_floating(type_))
    if is_time(type_) or counts_seconds:
        return TimeExtreme(asked.name, asked.key, asked.statistic, column, type_)
    of = Extremes(column, as_integers=False)
    return Aggregate(asked.name, asked.key, asked.statistic, of, float_type=table.sum_type)


def of_a_user(asked: Asked) -> KeyedFeature:
    of = UserAggregator(asked.column, asked.table.job.code["statistics"][asked.statistic])
    return Aggregate(asked.name, asked.key, asked.statistic, of)
