"""What the operators that look back ask of a feature."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from keyfold.engine.aggregates.base import Aggregator
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.input.timing import Timing
from keyfold.engine.operators.answers import Answer
from keyfold.engine.operators.base import Operator, OperatorFeature
from keyfold.engine.operators.lookback import Frame, Lookback
from keyfold.engine.shuffle.payload import Table


@dataclass(frozen=True)
class PastFeature(OperatorFeature, ABC):
    """A function of a key's events before a row's time."""

    key: Key
    timing: Timing  # Of the rows that ask.
    looks: Frame  # How far back.

    @property
    def window(self) -> int:
        return self.looks.window

    @cached_property
    def frame(self) -> Frame:
        return self.looks._replace(category=self.category)

    @property
    def aggregator(self) -> Aggregator | None:
        """What it merges over the frame."""
        return None

    @cached_property
    def merged(self) -> Aggregator | None:
        return self.aggregator and self.aggregator.within(self.category)

    @property
    def can_spread(self) -> bool:
        """Otherwise it needs all of a hot key's events in one bucket."""
        return bool(self.aggregator) and self.grain == 1 and not (self.lags or self.source.is_out_of_order)

    @property
    def values_of(self) -> str | None:
        """The column whose values it needs one by one."""
        return None

    @property
    def lags(self) -> int:
        """How many of a key's latest instants it tells apart, if that is all that it needs of them."""
        return self.looks.last

    @property
    def skips_gaps(self) -> bool:
        """Whether it needs a key's latest value, however far back that lies."""
        return False

    @property
    def takes_first(self) -> bool:
        """Whether the earliest of those values is all that it needs."""
        return False

    @property
    def picks_a_row(self) -> bool:
        """Whether, of several rows at one instant, it must take the same as the others that do."""
        return False

    @property
    def grain(self) -> int:
        """Times are rounded down to this many ticks."""
        return 1

    @property
    def delay(self) -> int:
        """The ticks that its source's times have been put off by."""
        return self.source.timing.delay if self.source.timing else 0

    @property
    def needs(self) -> Sequence[str]:
        return (*self.key, self.timing.column)

    @property
    def source_needs(self) -> Sequence[str]:
        return (*self.key, *self.event_columns)

    @property
    def event_columns(self) -> Sequence[str]:
        if self.merged:
            return self.merged.needs
        return [*filter(None, [self.values_of, self.category.column if self.category else None])]

    @abstractmethod
    def answer(self, lookback: Lookback) -> Table:
        """A row for each question."""

    @abstractmethod
    def finish(self, answer: Answer, rows: Rows) -> pa.Array: ...

    @property
    def operator_identity(self) -> tuple[object, ...]:
        return ("past by period" if self.can_spread else "whole past", self.grain, *self.key)

    def operator_for(self, features: Sequence[Any], stage: int) -> Operator:
        from keyfold.engine.operators.by_arrival import ByArrival  # They import this module.
        from keyfold.engine.operators.by_time import ByTime

        return (ByArrival if self.source.is_out_of_order else ByTime)(features, stage)
