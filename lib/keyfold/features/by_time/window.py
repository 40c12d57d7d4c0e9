"""`window` and `last`: a feature by key over some of the key's earlier rows, instead of over all of them.

A window has the rows with times in [t - window, t), and `last` those of the key's latest instants before `t`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.config.durations import PAST
from keyfold.engine.aggregates.base import AggregateState, Aggregator
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.timing import Timing
from keyfold.engine.operators.answers import Answer
from keyfold.engine.operators.base import OperatorFeature
from keyfold.engine.operators.by_key import KeyedFeature, ValuesFeature
from keyfold.engine.operators.lookback import Frame, Lookback
from keyfold.engine.operators.past_feature import PastFeature
from keyfold.engine.shuffle.payload import Table
from keyfold.features.resolver import Resolver

_NO_TOTALS = Totals()


@dataclass(frozen=True)
class Windowed(PastFeature):
    """The formula is the plain feature's own, applied to the rows in the frame."""

    plain: KeyedFeature

    @property
    def type(self) -> pa.DataType:
        return self.plain.type

    @property
    def is_never_missing(self) -> bool:
        return self.plain.is_never_missing

    @property
    def needs(self) -> Sequence[str]:
        return (*self.plain.needs, self.timing.column)

    @cached_property
    def aggregator(self) -> Aggregator | None:
        return None if self.values_of else self.plain.aggregator

    @property
    def values_of(self) -> str | None:
        return self.plain.column if isinstance(self.plain, ValuesFeature) else None

    def answer(self, lookback: Lookback) -> Table:
        count = len(lookback.questions)
        if isinstance(self.plain, ValuesFeature):
            return self.plain.of_ranges(*lookback.values(self.plain.column, self.frame), np.full(count, -1, np.int32))
        assert self.aggregator is not None
        return self.plain.answer(AggregateState(lookback.state(self.aggregator, self.frame), count), _NO_TOTALS)

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        return self.plain.finish(answer, rows)


def with_windows(feature: KeyedFeature, spec: Any, table: Resolver) -> Iterator[OperatorFeature]:
    """The feature for each of an entry's frames. With none it keeps its name, and sees all rows or all earlier ones."""
    last = getattr(spec, "last", ())
    if not (spec.window or last or table.looks_back):
        yield feature
    elif timing := table.timing_for("last" if last else "window"):
        for name, frame in named_frames(feature.name, spec, timing):
            yield feature.looking_back(name, timing, frame) or Windowed(
                name, feature.key, timing, frame, feature, source=feature.source
            )


def named_frames(name: str, spec: Any, timing: Timing) -> Iterator[tuple[str, Frame]]:
    for last, window in product(getattr(spec, "last", None) or [0], spec.window or [""]):
        parts = filter(None, [name, last and f"last_{last}", window])
        yield "_".join(parts), Frame(timing.ticks(window or PAST), last)
