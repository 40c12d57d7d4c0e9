"""`half_life`: a count, sum or mean in which an earlier row of age `a` has the weight `2^(-a / half_life)`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.engine.aggregates.decay import Decay
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.kernels.arrays import FLOAT32, as_floats, float_column
from keyfold.engine.operators.answers import Answer
from keyfold.engine.operators.lookback import Lookback
from keyfold.engine.operators.past_feature import PastFeature
from keyfold.engine.shuffle.payload import Table
from keyfold.features.by_time.window import named_frames
from keyfold.features.resolver import Resolver


@dataclass(frozen=True)
class Decayed(PastFeature):
    decay: Decay
    statistic: str

    @property
    def aggregator(self) -> Decay:
        return self.decay

    def answer(self, lookback: Lookback) -> Table:
        state = lookback.state(self.decay, self.frame)
        with np.errstate(all="ignore"):
            if self.statistic == "mean":
                value = state["sum"] / state["weight"]
            else:  # An event's time includes its table's delay, and its age does not.
                value = state["sum"] * self.decay.faded(state, lookback.questions.times + self.delay)
        value = np.where(state["n"] > 0, value, 0 if self.statistic == "count" else np.nan)
        return {"value": as_floats(value, self.type)}

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        return float_column(answer["value"], self.type)


def decayed(name: str, key: Key, column: str | None, statistic: str, spec: Any, table: Resolver) -> Iterator[Decayed]:
    if timing := table.timing_for("half_life"):
        float_type = table.sum_type if statistic == "sum" else FLOAT32
        for half_life in spec.half_life:
            decay = Decay(column, timing.ticks(half_life))
            for full_name, frame in named_frames(f"{name}_decay_{half_life}", spec, timing):
                yield Decayed(
                    full_name, key, timing, frame, decay, statistic, source=table.source, float_type=float_type
                )
