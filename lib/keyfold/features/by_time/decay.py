"""`half_life`: a count, sum or mean in which an earlier row of age `a` has the weight `2^(-a / half_life)`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.engine.aggregates.decay import Decay
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.kernels.arrays import FLOAT32, as_floats, float_column
from keyfold.engine.operators.answers import Answer
from keyfold.engine.operators.by_time import PastFeature
from keyfold.engine.operators.history import Lookback
from keyfold.engine.shuffle.payload import Table
from keyfold.features.by_time.window import named_windows
from keyfold.features.resolver import Resolver


@dataclass(frozen=True)
class Decayed(PastFeature):
    decay: Decay
    statistic: str

    @property
    def aggregator(self) -> Decay:
        return self.decay

    def answer(self, lookback: Lookback) -> Table:
        state = lookback.over_window(self.decay, self.window)
        with np.errstate(all="ignore"):
            if self.statistic == "mean":
                value = state["sum"] / state["weight"]
            else:  # An event's time includes its table's delay, and its age does not.
                value = state["sum"] * np.exp2(
                    state["time"] - self.decay.in_half_lives(lookback.questions.times + self.delay)
                )
        value = np.where(state["n"] > 0, value, 0 if self.statistic == "count" else np.nan)
        return {"value": as_floats(value, self.type)}

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        return float_column(answer["value"], self.type)


def decayed(
    name: str,
    key: Key,
    column: str | None,
    statistic: str,
    half_lives: Sequence[str],
    windows: Sequence[str],
    table: Resolver,
) -> Iterator[Decayed]:
    if timing := table.timing_for("half_life"):
        float_type = table.sum_type if statistic == "sum" else FLOAT32
        for half_life in half_lives:
            decay = Decay(column, timing.ticks(half_life))
            for full_name, window in named_windows(f"{name}_decay_{half_life}", windows):
                how = key, timing, timing.ticks(window), decay, statistic
                yield Decayed(full_name, *how, source=table.source, float_type=float_type)
