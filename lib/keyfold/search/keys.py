"""Grows keys greedily: single columns, then pairs, then one more column on each key that comes to the top."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, islice

import numpy as np

from keyfold.engine.input.rows import Key
from keyfold.engine.kernels import sums
from keyfold.engine.kernels.grouping import Coded, Groups
from keyfold.search.budget import Budget
from keyfold.search.proposal import FoundKey
from keyfold.search.residuals import Residuals, ScoreTest

WORK = 60e6  # Rows weighed, over the single columns and pairs. Longer keys may take as much again.
LONGEST_KEY = 4
STEP = 0.3  # Trees gain from keys that overlap, so a key takes only some of what it explains from the others.
RIVALS = 12  # The candidates that are weighed again before one is taken.
FINER = 1.03  # A column must make this many times the groups to be worth adding to a key.
PER_COLUMN = 0.93  # What a key's gain counts for with each of its columns, so that a longer one must be clearly better.
LEAST_GAIN, LEAST_OF_FIRST = 0.0005, 0.02  # A key that adds less is not worth its line in the job.
MOST_MISSES = 3  # Such keys, after which the search ends.


class _Candidates:
    def __init__(self, columns: Mapping[str, Coded], residuals: Residuals, budget: Budget) -> None:
        self._columns, self._residuals, self._budget = columns, residuals, budget
        self.evidence: dict[Key, ScoreTest] = {}
        self.sizes: dict[frozenset[str], int] = {}  # The number of groups of every key that was tried.
        self._shapes: set[tuple[int, bytes]] = set()
        self._stem: tuple[Key, Groups] | None = None

    def groups(self, key: Key) -> Groups:
        """Candidates come in runs that differ only in their last column."""
        if len(key) == 1:
            return Groups.of(self._columns[key[0]])
        if not self._stem or self._stem[0] != key[:-1]:
            self._stem = key[:-1], Groups.of(*(self._columns[name] for name in key[:-1]))
        return self._stem[1].refine(self._columns[key[-1]])

    def try_out(self, keys: Iterable[Key], most: int) -> None:
        new = (key for key in keys if len(set(key)) == len(key) and frozenset(key) not in self.sizes)
        for key in self._budget.while_it_lasts(islice(new, max(most, 0))):
            groups = self.groups(key)
            self.sizes[frozenset(key)] = groups.count
            coarser = max(self.sizes.get(frozenset(key) - {name}, 1) for name in key)
            if groups.count >= FINER * coarser and self._is_new(groups):
                self.evidence[key] = self._residuals.weigh(groups.ids, groups.count)

    def _is_new(self, groups: Groups) -> bool:
        """A code and its name group the rows alike. Then each row's group has the same sum of row numbers."""
        totals = sums.add_up(np.arange(len(groups.ids)), groups.ids, groups.count)
        shape = groups.count, totals[groups.ids[:: len(groups.ids) // 200 + 1]].tobytes()
        is_new = shape not in self._shapes
        self._shapes.add(shape)
        return is_new

    def ranked(self) -> list[Key]:
        sure = [key for key, evidence in self.evidence.items() if evidence.is_sure]
        return sorted(sure, key=lambda key: -self.evidence[key].gain * PER_COLUMN ** len(key))

    def best(self) -> Key | None:
        """Gains fall as keys are taken, so those that were far behind need not be weighed again."""
        fresh: set[Key] = set()
        while (ranked := self.ranked()) and ranked[0] not in fresh and not self._budget.is_spent():
            for key in (key for key in ranked[:RIVALS] if key not in fresh):
                groups = self.groups(key)
                self.evidence[key] = self._residuals.weigh(groups.ids, groups.count)
                fresh.add(key)
        return ranked[0] if ranked and ranked[0] in fresh else None

    def take(self, key: Key, step: float) -> FoundKey:
        groups = self.groups(key)
        evidence = self.evidence.pop(key, None) or self._residuals.weigh(groups.ids, groups.count)
        return FoundKey(key, groups.count, self._residuals.take_in(groups.ids, evidence, step, groups.count))


def grow_keys(
    columns: Mapping[str, Coded], seeds: Sequence[Key], residuals: Residuals, most: int, budget: Budget
) -> list[FoundKey]:
    """The likeliest parts of keys come first in `columns`. What the keys explain is taken out of `residuals`."""
    candidates, trials = _Candidates(columns, residuals, budget), budget.affords(WORK, residuals.cost, most=1500)
    candidates.try_out(((name,) for name in columns), 5 * trials)
    candidates.try_out(seeds, len(seeds))
    telling = [key[0] for key in candidates.ranked() if len(key) == 1]
    order = list(dict.fromkeys([*telling, *(name for name in columns if (name,) in candidates.evidence)]))
    candidates.try_out(combinations(order[: int(trials**0.5) + 1], 2), trials)

    found: list[FoundKey] = []
    grown: set[Key] = set()
    limit, misses = len(candidates.sizes) + trials, 0
    while len(found) < most and misses < MOST_MISSES and (best := candidates.best()):
        # One of its refinements may be better still.
        while best not in grown and len(best) < LONGEST_KEY:
            grown.add(best)
            candidates.try_out(((*best, name) for name in order), min(trials // 10, limit - len(candidates.sizes)))
            best = candidates.ranked()[0]
        key = candidates.take(best, STEP)
        if key.gain >= max(LEAST_GAIN, LEAST_OF_FIRST * found[0].gain if found else 0):
            found.append(key)
        else:
            misses += 1
    for key in budget.while_it_lasts(found):  # Or any statistic by a key would seem to tell what the key does.
        candidates.take(key.columns, 1)
    return found
