"""`count` and `frequency`: the rows with a key, in train and test together, and their share of all rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from keyfold.config.features import CountSpec, FrequencySpec
from keyfold.engine.arrays import as_float32
from keyfold.engine.keyed import KeyedFeature
from keyfold.engine.measures import Measure, Numbers, RowCount
from keyfold.engine.pool import Summary
from keyfold.engine.totals import Totals
from keyfold.features.scope import Scope


@dataclass(frozen=True)
class Count(KeyedFeature):
    as_share: bool

    @property
    def type(self) -> pa.DataType:
        return pa.float32() if self.as_share else pa.int64()

    @property
    def is_never_missing(self) -> bool:
        return True

    @property
    def measure(self) -> Measure:
        return RowCount()

    def answer(self, summary: Summary, totals: Totals) -> Numbers:
        return {"value": as_float32(summary["n"] / totals.rows) if self.as_share else summary["n"]}


def expand_count(spec: CountSpec, scope: Scope) -> Iterator[Count]:
    for name, key in scope.keys_named("count", spec.count):
        yield Count(f"{name}_count", key, as_share=False)


def expand_frequency(spec: FrequencySpec, scope: Scope) -> Iterator[Count]:
    for name, key in scope.keys_named("frequency", spec.frequency):
        yield Count(f"{name}_freq", key, as_share=True)
