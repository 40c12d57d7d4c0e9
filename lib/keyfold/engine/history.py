"""All that a bucket knows of its keys' events, for features to look back over."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from keyfold.engine import sliding
from keyfold.engine.arrays import gather
from keyfold.engine.grouping import Coded
from keyfold.engine.kernel import Counts, Ids
from keyfold.engine.measures import KnownLabels, Measure, Numbers
from keyfold.engine.parcels import Stack
from keyfold.engine.pool import Pool
from keyfold.engine.timeline import Instants, by_owner, time_order

ROWS, LABELS = "rows", "labels"  # The two timelines.
HALO = " halo"


Method = TypeVar("Method", bound=Callable[..., Any])


def _remembered(method: Method) -> Method:
    """Unlike functools.cache, this keeps results no longer than the history itself."""

    @wraps(method)
    def call(self: "History", *arguments: Any) -> Any:
        if (what := (method, *arguments)) not in self._known:
            self._known[what] = method(self, *arguments)
        return self._known[what]

    return call  # type: ignore[return-value]


def column_name(measure: Measure, field: str) -> str:
    """A timeline's measures share one table. A stored column's own name may hold no dot."""
    return measure.name.replace(".", r"\u002e") + " " + field


@dataclass(frozen=True)
class Values:
    """A column's values that are not missing, in order of (owner, time)."""

    owners: Ids
    times: Counts
    values: Coded


class History:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._known: dict[object, object] = {}

    @property
    def instants(self) -> Instants:
        """The moments that rows ask about."""
        return self.timeline(ROWS)

    @_remembered
    def timeline(self, name: str) -> Instants:
        owners = np.concatenate([self._pool.owners(name), self._pool.owners(name + HALO)])
        return Instants.of(owners, self._pool.groups.count, self._stack(name).numbers("time", np.int64))

    def _stack(self, timeline: str) -> Stack:
        return Stack([*self._pool.stack(timeline).parts, *self._pool.stack(timeline + HALO).parts])

    @_remembered
    def measured(self, measure: Measure) -> Numbers:
        """The measure at each instant of its timeline."""
        name = _timeline_of(measure)
        parts = Stack(self._stack(name).parts, prefix=column_name(measure, ""))
        return measure.merge(parts, self.timeline(name).ids, len(self.timeline(name)))

    @_remembered
    def values(self, table: str) -> Values:
        owners, stack = self._pool.owners(table), self._pool.stack(table)
        times = stack.numbers("time", np.int64)
        order = by_owner(time_order(times), owners, self._pool.groups.count)
        return Values(gather(owners, order), gather(times, order), stack.coded("value")[order])

    def ranges(self, events: Instants | Values, window: int) -> tuple[Ids, Ids]:
        """For each of `instants`, where its window starts and stops among some events."""
        return sliding.window_ranges(self.instants.owners, self.instants.times, events.owners, events.times, window)

    @_remembered
    def _timeline_ranges(self, name: str, window: int) -> tuple[Ids, Ids]:
        return self.ranges(self.timeline(name), window)

    @_remembered
    def over_window(self, measure: Measure, window: int) -> Numbers:
        """The measure over the window of each of `instants`."""
        return measure.over_ranges(self.measured(measure), *self._timeline_ranges(_timeline_of(measure), window))


def _timeline_of(measure: Measure) -> str:
    return LABELS if isinstance(measure, KnownLabels) else ROWS
