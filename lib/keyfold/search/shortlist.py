"""Chooses among computed features with no fit: each is cut into bins, which are weighed as a key's groups are."""

import copy
from collections.abc import Callable, Mapping, Sequence

from keyfold.engine.kernels.kernel import Ids
from keyfold.io.arrays import Array
from keyfold.search.proposal import Entry
from keyfold.search.residuals import Residuals, ScoreTest, binned

STEP = 0.5
LEAST_GAIN = 0.0005


class Shortlist:
    """The candidates that tell more of the residuals than chance would."""

    def __init__(self, residuals: Residuals, chosen_by: Ids) -> None:
        self._residuals, self._chosen_by = residuals, chosen_by
        self._bins: dict[Entry, Array] = {}
        self.evidence: dict[Entry, ScoreTest] = {}

    def consider(self, computed: Mapping[Entry, Sequence[Array]]) -> None:
        """An entry with several columns is judged by its best."""
        for entry, columns in computed.items():
            for bins in (binned(column[self._chosen_by]) for column in columns):
                evidence = self._residuals.weigh(bins)
                if evidence.is_sure and (entry not in self.evidence or evidence.gain > self.evidence[entry].gain):
                    self._bins[entry], self.evidence[entry] = bins, evidence

    def ranked(self) -> list[Entry]:
        """By what each explains alone."""
        return sorted(self.evidence, key=lambda entry: -self.evidence[entry].gain)

    def preview(self, most: int) -> list[Entry]:
        """What `take` would give now."""
        trial = copy.copy(self)
        trial._residuals = copy.deepcopy(self._residuals)
        return trial.take(most)

    def take(self, most: int, allows: Callable[[Entry], bool] = lambda _: True) -> list[Entry]:
        """The best first. Each is partly taken out of the residuals, so that the next must add something."""
        chosen: list[Entry] = []
        evidence, fresh = dict(self.evidence), set(self.evidence)
        while evidence and len(chosen) < most:  # A gain only falls, so the best need be weighed again and no other.
            best = max(evidence, key=lambda entry: evidence[entry].gain)
            known = evidence.pop(best)
            if best not in fresh:
                fresh.add(best)
                if (known := self._residuals.weigh(self._bins[best])).is_sure:
                    evidence[best] = known
            elif known.gain >= LEAST_GAIN and allows(best):
                self._residuals.take_in(self._bins[best], known, STEP)
                chosen.append(best)
                fresh.clear()
        return chosen
