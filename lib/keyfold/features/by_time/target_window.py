"""`target` that looks back: the labels of a key that reached the state in [t - window, t).

With `last` or `half_life` they are read as events, since the steps back and the ages go by their rows' own times.

The prior is the mean of all labels that arrived before the hour in which `t` falls. The grid of hours is fixed, so no
later row can move it. While no hour has a label, a key's own mean stands unshrunk.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.config.by_key import TargetSpec
from keyfold.engine.aggregates.base import Aggregator
from keyfold.engine.aggregates.decay import Decay, DecayedLabels
from keyfold.engine.aggregates.labels import KnownLabels, Labels
from keyfold.engine.input.label_events import LABEL
from keyfold.engine.input.rows import EVERYONE, Key, Rows
from keyfold.engine.input.source import Source
from keyfold.engine.kernels.arrays import as_floats, float32_column, float_column
from keyfold.engine.operators.answers import Answer
from keyfold.engine.operators.base import Feature
from keyfold.engine.operators.lookback import Frame, Lookback
from keyfold.engine.operators.past_feature import PastFeature
from keyfold.engine.shuffle.payload import Table
from keyfold.features.by_key.shrinkage import Shrinkage
from keyfold.features.by_time.window import named_frames
from keyfold.features.resolver import Resolver
from keyfold.io.arrays import Array, raw, to_arrow


@dataclass(frozen=True)
class LabelsSoFar(PastFeature):
    labels: Labels
    half_life: float | None = field(default=None, kw_only=True)  # In ticks, where the labels are read as events.

    reads_labels = True

    @cached_property
    def aggregator(self) -> Aggregator:
        if self.half_life is None:
            return KnownLabels(self.labels)
        return DecayedLabels(LABEL, self.half_life, replace(self.labels, where=None))  # Its source has the condition.

    def sums(self, lookback: Lookback) -> tuple[Array, Array]:
        """The weight of the labels that each question sees, and their weighted sum."""
        state = lookback.state(self.aggregator, self.frame)
        if not isinstance(self.aggregator, Decay):
            return state["weight"] if "weight" in state else state["n"].astype(np.int64), state["sum"]
        left = self.aggregator.faded(state, lookback.questions.times + self.delay)
        return state["weight"] * left, state["sum"] * left


@dataclass(frozen=True)
class LabelTally(LabelsSoFar):
    """The labels' sum, which for two classes is the number of known positives, or their number."""

    statistic: str

    def answer(self, lookback: Lookback) -> Table:
        count, total = self.sums(lookback)
        return {"value": as_floats(total if self.statistic == "sum" else count, self.type)}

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
        sums = lookback.state(self.aggregator, self.frame)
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
        of_all = KnownLabels(self.labels).name
        return [
            RunningRatio(f" {fields} of {of_all}", (EVERYONE,), self.timing, Frame(), self.labels, fields)
            for fields in ratios
        ]

    def answer(self, lookback: Lookback) -> Table:
        return dict(zip(("n", "sum"), self.sums(lookback), strict=True))

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        prior, *row_weight = (raw(rows.columns[helper.name]) for helper in self.helpers)
        return float32_column(
            self.shrinkage.apply(answer["n"], answer["sum"], prior, row_weight[0] if row_weight else 1.0)
        )


def windowed_targets(
    name: str, key: Key, labels: Labels, shrinkage: Shrinkage, spec: TargetSpec, resolver: Resolver
) -> Iterator[LabelsSoFar]:
    setting = "half_life" if spec.half_life else "last" if spec.last else "window"
    if not ((timing := resolver.timing_for(setting)) and resolver.may_see_labels(setting, "a windowed target")):
        return
    source, half_lives = Source(), dict[str, float | None]({"": None})
    if spec.half_life or spec.last:
        source = source.as_label_events(timing)
        source = source.narrowed(labels.where, timing) if labels.where else source
        half_lives = {f"_decay_{each}": timing.ticks(each) for each in spec.half_life} or {"": math.inf}
    for statistic, (ending, half_life) in product(spec.stats or ["mean"], half_lives.items()):
        how: dict[str, Any] = {"source": source, "half_life": half_life}
        called = name if statistic == "mean" else f"{name}_{statistic}"
        for full_name, frame in named_frames(called + ending, spec, timing):
            if statistic == "mean":
                yield WindowedTarget(full_name, key, timing, frame, labels, shrinkage, **how)
            else:
                unweighted = Labels(labels.of_class, where=labels.where)
                yield LabelTally(
                    full_name, key, timing, frame, unweighted, statistic, float_type=resolver.sum_type, **how
                )
