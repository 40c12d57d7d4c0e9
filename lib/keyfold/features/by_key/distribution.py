"""The statistics of `aggregate` that need a key's every distinct value: quantiles, the mode and the entropy."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.engine.kernels import order_statistics
from keyfold.engine.kernels.arrays import as_float32, floats, gather
from keyfold.engine.kernels.grouping import Coded
from keyfold.engine.kernels.kernel import Counts, Ids
from keyfold.engine.operators.by_key import KeyedFeature, ValuesFeature
from keyfold.engine.shuffle.payload import Table
from keyfold.features.by_key.aggregate import Asked
from keyfold.registry import QUANTILE


@dataclass(frozen=True)
class Quantile(ValuesFeature):
    """Between two neighbouring values it interpolates, as NumPy, pandas and Spark's `percentile` do."""

    share: float

    def of_ranges(self, values: Coded, n: Counts, starts: Ids, stops: Ids, extra: Ids) -> Table:
        in_order, extra = gather(floats(values.vocabulary.values), values.vocabulary.order), _ranks(extra, values)
        quantiles = order_statistics.quantile(values.ranks(), n, in_order, starts, stops, extra, self.share)
        return {"value": as_float32(quantiles)}


@dataclass(frozen=True)
class Mode(ValuesFeature):
    """The commonest value, and the least of them where several are."""

    result_type: pa.DataType

    @property
    def type(self) -> pa.DataType:
        return self.result_type

    def of_ranges(self, values: Coded, n: Counts, starts: Ids, stops: Ids, extra: Ids) -> Table:
        vocabulary = values.vocabulary
        ranks = order_statistics.mode(values.ranks(), n, len(vocabulary), starts, stops, _ranks(extra, values))
        return {"value": Coded(vocabulary.order, vocabulary).pick(ranks.astype(np.int32)).for_answer(self.type)}


@dataclass(frozen=True)
class Entropy(ValuesFeature):
    """`-sum(p * ln(p))` over the shares `p` of a key's values."""

    def of_ranges(self, values: Coded, n: Counts, starts: Ids, stops: Ids, extra: Ids) -> Table:
        entropy = order_statistics.entropy(values.codes, n, len(values.vocabulary), starts, stops, extra)
        return {"value": as_float32(entropy)}


def _ranks(codes: Ids, values: Coded) -> Ids:
    """-1 stays -1."""
    return np.append(values.vocabulary.ranks, np.int32(-1))[codes]


def mode(asked: Asked) -> KeyedFeature:
    return Mode(asked.name, asked.key, asked.column, asked.table.exact_type(asked.column))


def entropy(asked: Asked) -> KeyedFeature:
    return Entropy(asked.name, asked.key, asked.column)


def quantile(asked: Asked) -> KeyedFeature:
    percent = QUANTILE.fullmatch(asked.statistic)
    return Quantile(asked.name, asked.key, asked.column, float(percent[1]) / 100 if percent else 0.5)
