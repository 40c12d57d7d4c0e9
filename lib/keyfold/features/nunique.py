"""`nunique`: exactly how many distinct values a column has among a key's rows. Missing is not one of them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.config.features import NuniqueSpec
from keyfold.engine.keyed import KeyedFeature
from keyfold.engine.measures import Measure, Numbers, ValueCounts, add_up
from keyfold.engine.pool import Summary
from keyfold.engine.totals import Totals
from keyfold.features.scope import Scope


@dataclass(frozen=True)
class Nunique(KeyedFeature):
    column: str

    @property
    def type(self) -> pa.DataType:
        return pa.int64()

    @property
    def is_never_missing(self) -> bool:
        return True

    @property
    def measure(self) -> Measure:
        # No value is in two buckets, so a hot key's count is the sum of theirs.
        return ValueCounts(self.column, spread=True)

    def answer(self, summary: Summary, totals: Totals) -> Numbers:
        return {"value": add_up(np.minimum(summary["n"], 1), summary.pairs.owners, summary.key_count)}


def expand(spec: NuniqueSpec, scope: Scope) -> Iterator[Nunique]:
    keys = scope.keys_named("by", spec.by)
    for column in scope.columns("nunique", spec.nunique):
        for name, key in keys:
            yield Nunique(f"{column}_nunique_by_{name}", key, column)
