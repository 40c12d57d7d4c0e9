"""`target` with a window: the labels of a key that became known in [t - window, t).

The prior is the mean of all labels known before the hour in which `t` falls. The grid of hours is fixed, so no later
row can move it. While no hour has a label, a key's own mean stands unshrunk.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.config.by_key import Blend
from keyfold.engine.answers import Answer
from keyfold.engine.arrays import float32_column
from keyfold.engine.exchange import Feature
from keyfold.engine.history import History
from keyfold.engine.measures import KnownLabels, Labels
from keyfold.engine.parcels import Table
from keyfold.engine.past import PastFeature
from keyfold.engine.rows import EVERYONE, Key, Rows
from keyfold.engine.timing import FOREVER
from keyfold.features.scheme import time_quantiles
from keyfold.features.scope import Scope
from keyfold.features.shrinkage import shrink
from keyfold.io.arrays import raw, to_arrow


@dataclass(frozen=True)
class _LabelsSoFar(PastFeature):
    labels: Labels

    @property
    def measure(self) -> KnownLabels:
        return KnownLabels(self.labels)

    def answer(self, history: History) -> Table:
        sums = history.over_window(self.measure, self.window)
        return {"n": sums["weight"] if "weight" in sums else sums["n"].astype(np.int64), "sum": sums["sum"]}


@dataclass(frozen=True)
class RunningPrior(_LabelsSoFar):
    @property
    def grain(self) -> int:
        return self.timing.ticks("1h")

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        with np.errstate(all="ignore"):
            return to_arrow(answer["sum"] / answer["n"])


@dataclass(frozen=True)
class WindowedTarget(_LabelsSoFar):
    smoothing: float | Blend

    @property
    def helpers(self) -> Sequence[Feature]:
        return [RunningPrior(f" prior of {self.measure.name}", (EVERYONE,), self.timing, None, FOREVER, self.labels)]

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        return float32_column(
            shrink(answer["n"], answer["sum"], raw(rows.columns[self.helpers[0].name]), self.smoothing)
        )


def windowed_targets(
    name: str, key: Key, labels: Labels, smoothing: float | Blend, windows: Sequence[str], scope: Scope
) -> Iterator[WindowedTarget]:
    timing = scope.timing_for("window")
    if timing and scope.job.folds.kind != "forward":
        scope.fault(
            "window",
            f"a windowed target needs forward validation: with {scope.job.folds.kind} folds, validated rows' labels "
            'would reach later fitted rows. Remove "folds.kind".',
        )
    elif timing:
        for window in windows:
            yield WindowedTarget(
                f"{name}_{window}", key, timing, time_quantiles(scope), timing.ticks(window), labels, smoothing
            )
