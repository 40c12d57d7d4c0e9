"""Finds rows among earlier ones, and judges whether they are the same rows or only look the same.

Equal values prove little in a table of few columns with few values, and equal ids prove nothing where ids start
again at 0. So each search also counts how often rows agree by chance. The counts of several partitions add up.
"""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass
from enum import IntFlag, auto
from typing import Any, Self

import numpy as np

from keyfold.engine.identity.index import NEEDED_HALF, NO_TIME
from keyfold.engine.kernels.arrays import gather, take
from keyfold.engine.kernels.grouping import Coded, code, pair_up
from keyfold.engine.kernels.kernel import Counts, Flags, Hashes, Ids, kernel
from keyfold.errors import InputError
from keyfold.io.arrays import Array, present, to_arrow

RUN = 32  # Consecutive rows that are compared as one, where single rows are too much alike.

_BY_CHANCE = 1e-6  # How unlikely a number of matches must be, to count as the same rows.
_SAME_COUNTS = 1e-4  # The same for a table whose every row comes exactly as often as in another.
_ODDS = 3  # How far above chance it must be too, since new rows may resemble recent ones more than most.
_BURST = 50  # How many times more often than usual some new rows may equal old ones.
_FEWEST_DISTINCT = 20  # Of rows that hardly ever repeat, for that to say something of new rows.
_SELDOM = 0.01  # The share of such rows that may repeat, and the chance that a match is then let pass with.
_FEWEST_REORDERED = 100

Table = dict[str, Any]  # Rows of the index, old ones first.


class Match(IntFlag):
    """What a row has in common with an earlier one."""

    ID = auto()
    SAME = auto()  # Its id and its time or, with no time, its id and the columns that the features read.
    EQUAL = auto()  # Every column.
    PAIRED = auto()  # Every column, with an earlier row that no other has taken.
    OUTRANKED = auto()  # Another row with its id holds in its place.


@dataclass(frozen=True)
class _Counts:
    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class IdCounts(_Counts):
    same_id: int = 0  # Rows with an earlier row's id.
    same_values: int = 0  # Those of them that have its values too.
    pairs: int = 0  # Of one such row and another's earlier row.
    equal_pairs: int = 0

    @property
    def are_same_rows(self) -> bool:
        """Whether the rows that have an earlier one's id and values are more than chance explains."""
        if self.same_values in (0, self.same_id) or not self.equal_pairs:
            return self.same_values > 0
        return _is_unlikely(self.same_values, self.same_id, self.equal_pairs / self.pairs)


@dataclass(frozen=True)
class ValueCounts(_Counts):
    distinct: int = 0  # Among the new rows.
    found: int = 0  # Those of them that an old row equals.
    sampled: int = 0  # Old rows.
    repeating: int = 0  # Those of them that equal another.

    @property
    def _repeats(self) -> int:
        """One pair of equal rows in a table is as likely a slip as a sign that new rows will equal old ones."""
        return max(self.repeating - 2, 0) if self.sampled >= _FEWEST_DISTINCT else self.repeating

    @property
    def chance(self) -> float:
        """A new row equals an old one about as often as the old ones equal each other (Good and Turing)."""
        return (self._repeats + 1) / (self.sampled + 1)

    @property
    def seldom_repeat(self) -> bool:
        return self._repeats <= _SELDOM * self.sampled

    def identify(self, columns: int) -> bool:
        """Whether values tell rows apart. One column never does: it is a key that is asked about."""
        return columns > 1 and self.sampled >= _FEWEST_DISTINCT and self.seldom_repeat

    def are_same_rows(self, columns: int) -> bool:
        values_identify = self.identify(columns)
        if values_identify and self.found == self.distinct > 0:
            return True
        return self._are_beyond(_SELDOM if values_identify else _BY_CHANCE)

    def _are_beyond(self, level: float) -> bool:
        # Repeats come in bursts, as when policies are renewed. Where there are any, only a large share is telling.
        is_large = self.found >= self.distinct * min(1 / 3, _BURST * self._repeats / (self.sampled + 1))
        return is_large and _is_unlikely(self.found, self.distinct, self.chance, level)

    @property
    def are_likely_same_rows(self) -> bool:
        """A lower bar, for rows that are expected to be the same."""
        is_most = not self._repeats and 2 * self.found >= min(self.distinct, self.sampled)
        return is_most or self._are_beyond(level=1e-3)

    @property
    def are_same_runs(self) -> bool:
        """For the counts of runs, which overlap and so are far fewer independent trials."""
        return _is_unlikely(self.found / RUN, self.distinct / RUN, self.chance)


def _is_unlikely(found: float, trials: float, chance: float, level: float = _BY_CHANCE) -> bool:
    if not found or chance >= 1 or found * (1 - chance) < _ODDS * chance * (trials - found):
        return False
    share = found / trials
    rest = (1 - share) * math.log((1 - share) / (1 - chance)) if share < 1 else 0
    return trials * (share * math.log(share / chance) + rest) > -math.log(level)  # Chernoff's bound.


def is_reordering(found: int, new_rows: int, old_rows: int, counts: ValueCounts) -> bool:
    """Whether the new rows hold every old row, each as often, and little else. Few distinct rows do so by chance."""
    if found == old_rows == new_rows >= _FEWEST_REORDERED and counts.found:
        # About the chance that each distinct row but one comes just as often in two samples.
        return (counts.found - 1) / 2 * math.log(4 * math.pi * found / counts.found) > -math.log(_SAME_COUNTS)
    return found == old_rows and 10 * found >= 9 * new_rows and counts.found >= 30


def coded(hashes: Hashes) -> Coded:
    return code(to_arrow(hashes))


@kernel
def first_rows(groups: Ids, count: int) -> Ids:
    """For each row, the first row of its group."""
    first, result = np.full(count, -1, np.int32), np.empty(len(groups), np.int32)
    for row in range(len(groups)):
        group = np.uint32(groups[row])
        first[group] = result[row] = row if first[group] < 0 else first[group]
    return result


def match_by_id(table: Table, old: int, among_new: bool) -> tuple[Array, IdCounts]:
    """The matches of each row after the first `old`: with those, and if `among_new` with any row before it."""
    ids, count = code(table["id"]), len(table["id"])
    places = np.arange(count, dtype=np.int32)

    def earlier(groups: Ids, size: int) -> tuple[Flags, Ids]:
        first = first_rows(groups, size)
        return (places >= old) & (first < (places if among_new else old)), first

    def with_id_and(values: Coded) -> tuple[Flags, Ids]:
        pairs = pair_up(ids.codes, len(ids.vocabulary), values)
        return earlier(pairs.ids, len(pairs.key_ids))

    has_id, first = earlier(ids.codes, len(ids.vocabulary))
    if not has_id.any():
        return np.zeros(count, np.uint8), IdCounts()
    values, is_timed = coded(table["hash"]), table["time"] != NO_TIME
    is_equal, has_time = with_id_and(values)[0], with_id_and(coded(table["time"]))[0] & is_timed
    has_needed, partner = with_id_and(coded(table["hash"] & NEEDED_HALF))
    is_same = has_time | (has_needed & ~(is_timed & is_timed[partner]))
    later, before = values.codes[has_id], values.codes[first[has_id]]
    size, known = len(values.vocabulary), len(later)
    equal = int(np.bincount(later, minlength=size) @ np.bincount(before, minlength=size) - (later == before).sum())
    matches = has_id * Match.ID + is_same * Match.SAME + (is_equal & is_same) * Match.EQUAL
    return matches.astype(np.uint8), IdCounts(known, int((is_equal & is_same).sum()), known * (known - 1), equal)


@dataclass(frozen=True)
class Ranking:
    """Of an id's rows, the one with the greatest version holds, and of those the first."""

    has_versions: bool
    section: str | None  # Of the job. Where it is given, rows that tie must be the same row.

    def match(self, table: Table, called: Callable[[int], str]) -> Array:
        ids = code(table["id"])
        matches = np.zeros(len(ids.codes), np.uint8)
        if len(ids.vocabulary) == len(matches):
            return matches
        rivals = np.flatnonzero(gather(np.bincount(ids.codes), ids.codes) > 1).astype(np.int32)
        ranks = np.zeros(len(rivals), np.int64)
        if self.has_versions:
            versions = take(table["version"], rivals)
            ranks = np.where(present(versions), code(versions).ranks(), -1).astype(np.int64)
        order = np.lexsort((-ranks, ids.codes[rivals]))
        rivals, ranks = rivals[order], ranks[order]
        best = first_rows(ids.codes[rivals], len(ids.vocabulary))
        matches[rivals] = (best != np.arange(len(rivals))) * Match.OUTRANKED
        differs = np.any([values[rivals] != values[rivals[best]] for values in self._compared(table, rivals)], axis=0)
        if self.section and (clashes := differs & (ranks == ranks[best])).any():
            row, other = rivals[np.argmax(clashes)], rivals[best[np.argmax(clashes)]]
            raise self._clash(table["id"][row], called(other), called(row))
        return matches

    def _compared(self, table: Table, rivals: Ids) -> list[Array]:
        are_timed = (table["time"][rivals] != NO_TIME).all()
        return [table["hash"] & NEEDED_HALF, table["labels"], *([table["time"]] if are_timed else [])]

    def _clash(self, id_: object, earlier: str, later: str) -> InputError:
        where = f"in {later}" if earlier == later else f"in {earlier} and in {later}"
        if self.has_versions:
            remedy = f"Both have the same version. Correct one, or check `{self.section}.version`."
        else:
            remedy = f"An id names one row. To let a later one correct it, set `{self.section}.version: COLUMN`."
        if self.section == "data" and not self.has_versions:
            remedy += " To keep rows in one fold, remove `data.id` and use `folds: {kind: group, by: COLUMN}`."
        return InputError(f"{self.section}.id: the id {str(id_)[:80]} has two different rows, {where}. {remedy}")


def match_by_values(hashes: Hashes, old: int, sampled_below: int) -> tuple[Array, ValueCounts]:
    """The matches of each row after the first `old`, with those.

    Old rows that no new row equals may have been left out, unless their hash is at most `sampled_below`.
    """
    values, matches = coded(hashes), np.zeros(len(hashes), np.uint8)
    size, old_codes, new_codes = len(values.vocabulary), values.codes[:old], values.codes[old:]
    in_old, is_asked = np.bincount(old_codes, minlength=size), np.bincount(new_codes, minlength=size) > 0
    copies = in_old[old_codes[hashes[:old] <= np.uint64(sampled_below)]]
    counts = int(is_asked.sum()), int((is_asked & (in_old > 0)).sum()), len(copies), int((copies > 1).sum())
    matches[old:] = (in_old[new_codes] > 0) * Match.EQUAL + _give_out(new_codes, in_old) * Match.PAIRED
    return matches, ValueCounts(*counts)


@kernel
def _give_out(groups: Ids, stock: Counts) -> Flags:
    result, left = np.empty(len(groups), np.bool_), stock.copy()
    for row in range(len(groups)):
        result[row] = left[groups[row]] > 0
        left[groups[row]] -= 1
    return result


@kernel
def hash_runs(hashes: Hashes) -> Hashes:
    """A hash of each `RUN` consecutive rows, by its first row."""
    result = np.zeros(max(len(hashes) - RUN + 1, 0), np.uint64)
    for offset in range(RUN):
        for i in range(len(result)):
            word = (result[i] ^ hashes[i + offset]) * np.uint64(0x9E3779B97F4A7C15)
            result[i] = word ^ (word >> np.uint64(29))
    return result
