"""`nunique`: exactly how many distinct values a column has among a key's rows. Missing is not one of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import pyarrow as pa

from keyfold.config.by_key import NuniqueSpec
from keyfold.engine.aggregates.base import AggregateState, Aggregator
from keyfold.engine.aggregates.counts import ValueCounts
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.kernels import order_statistics
from keyfold.engine.kernels.grouping import Coded
from keyfold.engine.kernels.kernel import Counts, Ids
from keyfold.engine.kernels.sums import add_up
from keyfold.engine.operators.base import Feature
from keyfold.engine.operators.by_key import ValuesFeature
from keyfold.engine.shuffle.payload import Table
from keyfold.features.by_time.window import with_windows
from keyfold.features.resolver import Resolver


@dataclass(frozen=True)
class Nunique(ValuesFeature):
    type = pa.int64()
    is_never_missing = True

    @property
    def aggregator(self) -> Aggregator:
        # No value is in two buckets, so a hot key's count is the sum of theirs.
        return ValueCounts(self.column, spread=True)

    def answer(self, state: AggregateState, totals: Totals) -> Table:
        return {"value": add_up(np.minimum(state["n"], 1), state.pairs.key_ids, state.key_count)}

    def of_ranges(self, values: Coded, n: Counts, starts: Ids, stops: Ids, extra: Ids) -> Table:
        distinct = order_statistics.distinct(values.codes, n, len(values.vocabulary), starts, stops, extra)
        return {"value": distinct.astype(np.int64)}


def expand(spec: NuniqueSpec, resolver: Resolver) -> Iterator[Feature]:
    for table in resolver.sources_of(spec):
        keys = table.keys_named("by", spec.by)
        for column, (key_name, key) in product(table.columns("nunique", spec.nunique), keys):
            feature = Nunique(f"{table.prefix}{column}_nunique_by_{key_name}", key, column, source=table.source)
            yield from with_windows(feature, spec, table)
