"""`target` with a window: the labels of a key that reached the state in [t - window, t).

The prior is the mean of all labels that arrived before the hour in which `t` falls. The grid of hours is fixed, so no
later row can move it. While no hour has a label, a key's own mean stands unshrunk.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyfold.config.by_key import TargetSpec
from keyfold.engine.aggregates.labels import KnownLabels, Labels
from keyfold.engine.input.rows import EVERYONE, Key, Rows
from keyfold.engine.input.timing import FOREVER
from keyfold.engine.kernels.arrays import as_floats, float32_column, float_column
from keyfold.engine.operators.answers import Answer
from keyfold.engine.operators.base import Feature
from keyfold.engine.operators.by_time import PastFeature
from keyfold.engine.operators.history import Lookback
from keyfold.engine.shuffle.payload import Table
from keyfold.features.by_key.shrinkage import Shrinkage
from keyfold.features.resolver import Resolver
from keyfold.io.arrays import raw, to_arrow


@dataclass(frozen=True)
class LabelsSoFar(PastFeature):
    labels: Labels

    @cached_property
    def aggregator(self) -> KnownLabels:
        return KnownLabels(self.labels)


@dataclass(frozen=True)
class LabelTally(LabelsSoFar):
    """The labels' sum, which for two classes is the number of known positives, or their number."""

    field: str

    def answer(self, lookback: Lookback) -> Table:
        return {"value": as_floats(lookback.over_window(self.aggregator, self.window)[self.field], self.type)}

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        return float_column(answer["value"], self.type)


@dataclass(frozen=True)
class RunningRatio(LabelsSoFar):
    """Of two sums over all labels."""

    fields: tuple[str, str]

    @property
    def grain(self) -> int:
        return self.timing.ticks("1h")

    def answer(self, lookback: Lookback) -> Table:
        sums = lookback.over_window(self.aggregator, self.window)
        with np.errstate(all="ignore"):
            return {"value": sums[self.fields[0]] / sums[self.fields[1]]}

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        return to_arrow(answer["value"])


@dataclass(frozen=True)
class WindowedTarget(LabelsSoFar):
    shrinkage: Shrinkage

    @cached_property
    def helpers(self) -> Sequence[Feature]:
        """The prior, and if need be the weight of a mean row."""
        ratios = [
            ("sum", "weight" if self.labels.is_weighted else "n"),
            *[("weight", "n")] * self.shrinkage.counts_rows,
        ]
        return [
            RunningRatio(f" {fields} of {self.aggregator.name}", (EVERYONE,), self.timing, FOREVER, self.labels, fields)
            for fields in ratios
        ]

    def answer(self, lookback: Lookback) -> Table:
        sums = lookback.over_window(self.aggregator, self.window)
        return {"n": sums["weight"] if "weight" in sums else sums["n"].astype(np.int64), "sum": sums["sum"]}

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        prior, *row_weight = (raw(rows.columns[helper.name]) for helper in self.helpers)
        return float32_column(
            self.shrinkage.apply(answer["n"], answer["sum"], prior, row_weight[0] if row_weight else 1.0)
        )


def windowed_targets(
    name: str, key: Key, labels: Labels, shrinkage: Shrinkage, spec: TargetSpec, resolver: Resolver
) -> Iterator[LabelsSoFar]:
    timing = resolver.timing_for("window")
    if timing and resolver.job.folds.kind != "forward":
        resolver.fault(
            "window",
            f"a windowed target needs forward validation: with {resolver.job.folds.kind} folds, validated rows' labels "
            'would reach later fitted rows. Remove "folds.kind".',
        )
    elif timing:
        for statistic in spec.stats or ["mean"]:
            for window, ticks in zip(spec.window, map(timing.ticks, spec.window), strict=True):
                if statistic == "mean":
                    yield WindowedTarget(f"{name}_{window}", key, timing, ticks, labels, shrinkage)
                else:
                    how = key, timing, ticks, Labels(labels.of_class), "sum" if statistic == "sum" else "n"
                    yield LabelTally(f"{name}_{statistic}_{window}", *how, float_type=resolver.sum_type)
