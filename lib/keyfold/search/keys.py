"""Grows keys greedily: single columns, then pairs, then one more column on each key that is taken."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, islice

from keyfold.engine import sums
from keyfold.engine.grouping import Coded, Groups
from keyfold.engine.rows import Key
from keyfold.search.budget import Budget
from keyfold.search.proposal import FoundKey
from keyfold.search.residuals import Evidence, Residuals

LONGEST_KEY = 4
WORK = 60e6  # Rows weighed, over all candidates.
STEP = 0.3  # Trees gain from keys that overlap, so a key takes only some of what it explains from the others.
RIVALS = 12  # The candidates that are weighed again before one is taken.
LEAST_GAIN, LEAST_OF_FIRST = 0.0005, 0.02  # A key that adds less is not worth its lines in the job.
FINER = 1.03  # A column must make this many times the groups to be worth adding to a key.


@dataclass
class _Pool:
    columns: Mapping[str, Coded]
    residuals: Residuals

    def __post_init__(self) -> None:
        self.weighed: dict[frozenset[str], tuple[Key, Evidence]] = {}
        self.sizes: dict[frozenset[str], int] = {}  # Of every key that was tried.
        self._shapes: set[int] = set()
        self._last: tuple[Key, Groups] | None = None

    def groups(self, key: Key) -> Groups:
        """Candidates come in runs that differ in their last column."""
        if len(key) == 1:
            return Groups.of(self.columns[key[0]])
        if not self._last or self._last[0] != key[:-1]:
            self._last = key[:-1], Groups.of(*(self.columns[name] for name in key[:-1]))
        return self._last[1].refine(self.columns[key[-1]])

    def new(self, keys: Iterable[Key]) -> Iterator[Key]:
        return (key for key in keys if len(set(key)) == len(key) and frozenset(key) not in self.sizes)

    def add(self, key: Key) -> None:
        groups = self.groups(key)
        self.sizes[frozenset(key)] = groups.count
        coarser = max(self.sizes.get(frozenset(key) - {name}, 1) for name in key)
        # Two names for one thing group the rows alike, and so give each row a group of the same size.
        shape = hash(sums.count(groups.ids, groups.count)[groups.ids[:2000]].tobytes() + str(groups.count).encode())
        is_twin = shape in self._shapes and groups.count > 20 and len(set(sums.count(groups.ids, groups.count))) > 5
        if groups.count >= FINER * coarser and not is_twin:
            self._shapes.add(shape)
            self.weighed[frozenset(key)] = key, self.residuals.weigh(groups.ids, groups.count)

    def weigh_again(self, key: Key) -> Evidence:
        groups = self.groups(key)
        self.weighed[frozenset(key)] = key, (evidence := self.residuals.weigh(groups.ids, groups.count))
        return evidence

    def ranked(self, only_sure: bool = True) -> list[Key]:
        own = [(key, seen) for key, seen in self.weighed.values() if seen.is_sure or not only_sure]
        # A longer key must be clearly better than a shorter one.
        return [key for key, _ in sorted(own, key=lambda pair: -pair[1].gain * 0.95 ** len(pair[0]))]


def grow_keys(
    columns: Mapping[str, Coded], seeds: Sequence[Key], residuals: Residuals, most: int, budget: Budget
) -> list[FoundKey]:
    """Takes each key that it returns into `residuals`. The likeliest parts of keys come first in `columns`."""
    pool = _Pool(columns, residuals)
    trials = budget.affords(WORK, residuals.cost, most=1500)

    def try_out(keys: Iterable[Key], count: int) -> None:
        for key in budget.while_it_lasts(islice(pool.new(keys), count)):
            pool.add(key)

    try_out([*((name,) for name in columns), *seeds], 10 * trials)
    telling = [key[0] for key in pool.ranked() if len(key) == 1]
    order = list(dict.fromkeys([*telling, *(name for name in columns if frozenset([name]) in pool.weighed)]))
    side = int((trials * 0.8) ** 0.5) + 1  # So many columns have two fifths of the trials as their pairs.
    try_out(combinations(order[:side], 2), trials)

    found: list[FoundKey] = []
    grown: set[Key] = set()
    while len(found) < most and not budget.ran_out and (rivals := pool.ranked()[:RIVALS]):
        for key in budget.while_it_lasts(rivals):
            pool.weigh_again(key)
        if not (best := next(iter(pool.ranked()), None)) or best not in rivals:
            continue
        if best not in grown and len(best) < LONGEST_KEY:  # One of its refinements may be better still.
            grown.add(best)
            spare = max(0, min(trials // 10, 2 * trials - len(pool.sizes)))
            try_out(((*best, name) for name in order), spare)
            if pool.ranked()[0] != best and len(grown) < 2 * most:
                continue
        groups, (_, evidence) = pool.groups(best), pool.weighed.pop(frozenset(best))
        gain = residuals.take_in(groups.ids, groups.count, evidence, STEP)
        if gain < max(LEAST_GAIN, LEAST_OF_FIRST * found[0].gain if found else 0):
            break
        found.append(FoundKey(best, groups.count, gain))
    return found
