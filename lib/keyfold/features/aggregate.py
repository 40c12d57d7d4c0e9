"""`aggregate`: a statistic of a column over a key's rows in train and test together, skipping missing values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.config.features import AggregateSpec, Statistic
from keyfold.engine.arrays import as_float32, to_arrow
from keyfold.engine.keyed import KeyedFeature
from keyfold.engine.measures import Extremes, Measure, Moments, Numbers, Sum
from keyfold.engine.pool import Summary
from keyfold.engine.rows import Rows
from keyfold.engine.totals import Totals
from keyfold.features.scope import Scope
from keyfold.io.types import is_time


@dataclass(frozen=True)
class Aggregate(KeyedFeature):
    statistic: Statistic
    source: Sum | Moments | Extremes

    @property
    def measure(self) -> Measure:
        return self.source

    def answer(self, summary: Summary, totals: Totals) -> Numbers:
        n = summary["n"]
        with np.errstate(all="ignore"):
            if self.statistic == "std":
                return {"value": as_float32(np.where(n > 1, np.sqrt(summary["m2"] / (n - 1)), np.nan))}
            if self.statistic in ("min", "max"):
                value = summary[self.statistic]
            else:
                value = (
                    n * summary["anchor"] + summary["offset"] if isinstance(self.source, Moments) else summary["sum"]
                )
                value = value / n if self.statistic == "mean" else value
        return {"value": as_float32(np.where(n > 0, value, np.nan))}


@dataclass(frozen=True)
class TimeExtreme(KeyedFeature):
    """The first or last of a key's times, in the column's own type: float32 would round it to minutes."""

    statistic: Statistic
    column: str
    column_type: pa.DataType

    @property
    def type(self) -> pa.DataType:
        return self.column_type

    @property
    def measure(self) -> Measure:
        return Extremes(self.column, as_integers=not pa.types.is_floating(self.column_type))

    def answer(self, summary: Summary, totals: Totals) -> Numbers:
        return {"value": summary[self.statistic], "n": np.minimum(summary["n"], 1)}

    def finish(self, answer: Numbers, rows: Rows) -> pa.Array:
        values = answer["value"]
        return to_arrow(values.astype(f"{values.dtype.kind}{self.type.byte_width}"), answer["n"] > 0, self.type)


def expand(spec: AggregateSpec, scope: Scope) -> Iterator[KeyedFeature]:
    extremes = {"min", "max"}
    keys = scope.keys_named("by", spec.by)
    for column in scope.numbers("aggregate", spec.aggregate, also=is_time):
        type_ = scope.types[column]
        if is_time(type_) and not extremes.issuperset(spec.stats):
            scope.fault("stats", f'"{column}" is a time, which has only min and max. Derive epoch({column}) for more.')
            continue
        counts_seconds = column == scope.job.data.time and (pa.types.is_integer(type_) or pa.types.is_floating(type_))
        # Moments give sums and means too, but take over twice the bytes.
        sums = Moments(column) if "std" in spec.stats else Sum(column)
        for key_name, key in keys:
            for statistic in spec.stats:
                name = f"{column}_{statistic}_by_{key_name}"
                if statistic not in extremes:
                    yield Aggregate(name, key, statistic, sums)
                elif is_time(type_) or counts_seconds:
                    yield TimeExtreme(name, key, statistic, column, type_)
                else:
                    yield Aggregate(name, key, statistic, Extremes(column, as_integers=False))
