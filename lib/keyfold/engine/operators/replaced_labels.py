"""Labels that a later report replaced. Each is seen by the rows between its own arrival and that of its successor.

They are kept apart from the labels that still hold, and are added to just those rows' windows. To take one off a sum
again would leave it behind in the rounding.
"""

from dataclasses import dataclass

import numpy as np

from keyfold.engine.aggregates.base import Numbers
from keyfold.engine.kernels import sums
from keyfold.engine.kernels.kernel import Counts, Ids
from keyfold.engine.operators.timeline import Timeline
from keyfold.io.arrays import Array

REPLACED = "replaced labels"  # A table of `since`, `time` and aggregate states. The time is that of the successor.


@dataclass(frozen=True)
class ReplacedLabels:
    key_ids: Ids
    key_count: int
    since: Counts
    until: Counts
    sums: Numbers  # Each adds up.

    def take(self, places: Array) -> "ReplacedLabels":
        taken = {name: values[places] for name, values in self.sums.items()}
        return ReplacedLabels(self.key_ids[places], self.key_count, self.since[places], self.until[places], taken)

    def columns(self) -> Numbers:
        return {"since": self.since, "time": self.until, **self.sums}

    def seen_by(self, questions: Timeline, window: int) -> Numbers:
        """For each question, the sums of those that arrived in its window and still held."""
        starts, stops = questions.seeing(self.key_ids, self.key_count, self.since, self.until, window)
        return {name: sums.add_over_ranges(values, starts, stops, len(questions)) for name, values in self.sums.items()}

    def flattened(self) -> "ReplacedLabels":
        """Cut and added up so that none overlap. It is the same to a window without end, and small on a coarse grid."""
        ends = Timeline.of(np.tile(self.key_ids, 2), self.key_count, np.append(self.since, self.until))
        (starts, stops), edges = np.split(ends.instant_ids, 2), ends.instants
        added = {name: sums.add_over_ranges(values, starts, stops, len(edges)) for name, values in self.sums.items()}
        pieces = ReplacedLabels(edges.key_ids, self.key_count, edges.times, np.roll(edges.times, -1), added)
        return pieces.take(np.any([values != 0 for values in added.values()], axis=0))
