"""The statistic `first`: the value at a key's earliest instant that has one, and the greatest of several."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.engine.aggregates.base import AggregateState, Aggregator
from keyfold.engine.aggregates.first_times import FirstTimes, least
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.timing import FOREVER, Timing
from keyfold.engine.kernels.arrays import gather
from keyfold.engine.kernels.grouping import Coded
from keyfold.engine.operators.answers import Answer
from keyfold.engine.operators.by_key import KeyedFeature
from keyfold.engine.operators.lookback import Frame, Lookback
from keyfold.engine.operators.past_feature import PastFeature
from keyfold.engine.shuffle.payload import Table
from keyfold.features.by_key.aggregate import Asked


@dataclass(frozen=True)
class First(KeyedFeature):
    column: str
    result_type: pa.DataType
    timing: Timing

    @property
    def type(self) -> pa.DataType:
        return self.result_type

    @property
    def aggregator(self) -> Aggregator:
        return FirstTimes(self.column, self.timing)

    def answer(self, state: AggregateState, totals: Totals) -> Table:
        keys, values, times = state.pairs.key_ids, state.pairs.values, state["time"]
        is_earliest = times == gather(least(times, keys, state.key_count), keys)
        ranks = -least(-values.ranks()[is_earliest].astype(np.int64), keys[is_earliest], state.key_count)
        in_order = Coded(values.vocabulary.order, values.vocabulary)
        return {"value": in_order.pick(np.where(ranks == -FOREVER, -1, ranks)).for_answer(self.type)}

    def looking_back(self, name: str, timing: Timing, frame: Frame) -> PastFeature:
        return EarlierFirst(name, self.key, timing, frame, self.column, self.type, source=self.source)


@dataclass(frozen=True)
class EarlierFirst(PastFeature):
    column: str
    result_type: pa.DataType

    takes_first = True

    @property
    def type(self) -> pa.DataType:
        return self.result_type

    @property
    def values_of(self) -> str:
        return self.column

    def answer(self, lookback: Lookback) -> Table:
        return {"value": lookback.first(self.column, self.frame).for_answer(self.type)}

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        return answer["value"]


def first(asked: Asked) -> KeyedFeature:
    return First(asked.name, asked.key, asked.column, asked.table.exact_type(asked.column), asked.timing)
