"""`count`, `frequency` and `unique`: a key's rows, their share of all rows, and whether a row is its key's only one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from keyfold.config.by_key import CountSpec
from keyfold.engine.aggregates.base import AggregateState, Aggregator
from keyfold.engine.aggregates.counts import RowCount
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.input.rows import EVERYONE, Rows
from keyfold.engine.input.timing import Timing
from keyfold.engine.kernels.arrays import as_float32, float32_column
from keyfold.engine.operators.answers import Answer
from keyfold.engine.operators.base import Feature, OperatorFeature
from keyfold.engine.operators.by_key import ADDED_ROWS, KeyedFeature
from keyfold.engine.operators.lookback import Frame
from keyfold.engine.operators.past_feature import PastFeature
from keyfold.engine.shuffle.payload import Table
from keyfold.features.by_key.per import split
from keyfold.features.by_time.decay import decayed
from keyfold.features.by_time.window import Windowed, with_windows
from keyfold.features.resolver import Resolver
from keyfold.io.arrays import raw, to_arrow

Form = Literal["count", "freq", "unique"]


@dataclass(frozen=True)
class Count(KeyedFeature):
    form: Form
    only_real: bool = False

    is_never_missing = True

    @property
    def type(self) -> pa.DataType:
        return {"count": pa.int64(), "freq": pa.float32(), "unique": pa.int8()}[self.form]

    @property
    def aggregator(self) -> Aggregator:
        return RowCount(self.only_real)

    def answer(self, state: AggregateState, totals: Totals) -> Table:
        n = state["n"]
        if self.form == "freq":
            rows = (totals.real_rows if self.only_real else totals.rows) + state.numbers.get(ADDED_ROWS, 0)
            return {"value": as_float32(n / np.maximum(rows, 1))}
        return {"value": (n == 1).astype(n.dtype) if self.form == "unique" else n}

    def looking_back(self, name: str, timing: Timing, frame: Frame) -> PastFeature:
        form = {"count": Windowed, "freq": EarlierShare, "unique": IsFirst}[self.form]
        count = replace(self, form="count", only_real=False)
        return form(name, self.key, timing, frame, count, source=self.source)


@dataclass(frozen=True)
class EarlierShare(Windowed):
    """The key's rows in the window, over all rows in it. Missing while there are none."""

    type = pa.float32()
    is_never_missing = False

    @property
    def helpers(self) -> Sequence[Feature]:
        name, everyone = f" rows of {self.source.name} in {self.window}", (EVERYONE,)
        count = Count(name, everyone, "count", source=self.source)
        return [Windowed(name, everyone, self.timing, self.looks, count, source=self.source)]

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        with np.errstate(all="ignore"):
            return float32_column(answer["value"] / raw(rows.columns[self.helpers[0].name]))


@dataclass(frozen=True)
class IsFirst(Windowed):
    """1 if the window holds no row with the key, so that this row is its only one so far."""

    type = pa.int8()

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        return to_arrow((answer["value"] == 0).view(np.int8))


def _of_table(setting: str, form: Form, spec: Any, table: Resolver) -> Iterator[OperatorFeature]:
    only_real = bool(table.job.data.padded) and not table.source.whole.name
    for key_name, key in table.keys_named(setting, getattr(spec, setting)):
        name = f"{table.prefix}{key_name}_{form}"
        if getattr(spec, "half_life", None):
            yield from decayed(name, key, None, "count", spec, table)
        else:
            yield from with_windows(Count(name, key, form, only_real, source=table.source), spec, table)


def _expand(setting: str, form: Form, spec: Any, resolver: Resolver) -> Iterator[Feature]:
    for table in resolver.sources_of(spec):
        yield from _of_table(setting, form, spec, table)


def expand_count(spec: CountSpec, resolver: Resolver) -> Iterator[Feature]:
    for table in resolver.sources_of(spec):
        yield from split(_of_table("count", "count", spec, table), spec, table)


expand_frequency = partial(_expand, "frequency", "freq")
expand_unique = partial(_expand, "unique", "unique")
