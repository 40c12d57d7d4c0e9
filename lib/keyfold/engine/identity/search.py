"""Looks for the rows of some chunks among those of others, by their indexes.

The ranges of ids and times rule out most parts unread, and the keys of the smaller side most rows of the other. What
is left is compared here if it is small, and else in a shuffle job, so that no machine holds more than a bucket of it.
"""

import math
import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, reduce
from itertools import groupby, pairwise
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.engine.datasets import Context
from keyfold.engine.identity import matching
from keyfold.engine.identity.index import (
    NO_TIME,
    WHOLE,
    IndexFile,
    MemoryIndex,
    Slice,
    key_of,
    read_columns,
    read_slices,
)
from keyfold.engine.identity.matching import RUN, IdCounts, Match, Table, ValueCounts
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.arrays import gather
from keyfold.engine.kernels.grouping import in_one_type, sort_by
from keyfold.engine.kernels.kernel import Flags, Hashes, Ids
from keyfold.engine.shuffle.job import ShuffleJob
from keyfold.engine.shuffle.payload import Partitioned, as_arrow, as_numbers, take_rows
from keyfold.engine.shuffle.serialization import Inbox, pack
from keyfold.engine.sizing import MOST_ROWS, MOST_TASKS
from keyfold.io.arrays import Array, present, raw, to_arrow
from keyfold.io.digest import digest
from keyfold.io.types import decoded
from keyfold.store.catalog import Chunk, IndexPart
from keyfold.store.row_set import RowSet

MOST_IN_ONE_PROCESS = 2_000_000  # Rows. Starting a job on a cluster takes longer than comparing so many.
_SAMPLED_ROWS = 200_000  # Enough to tell how often rows repeat by chance.
_FEWEST_SAMPLED = 1000
_FILTER_BITS = 24

Marked = dict[Chunk, RowSet]  # A chunk with no marked row is left out.
_Part = tuple[Chunk, IndexPart, bool]  # And whether it is new.


class By(Enum):
    """What rows are compared by."""

    ID = auto()
    PLACE = auto()  # Their file's name and their place in it stand in for an id.
    VALUES = auto()
    RUNS = auto()  # Their values, and those of the rows around them.


@dataclass(frozen=True)
class Found:
    marked: Mapping[Match, Marked]
    old_rows: int  # Of those that were compared.
    ids: IdCounts
    values: ValueCounts

    def __getitem__(self, match: Match) -> Marked:
        return self.marked.get(match, {})

    def count(self, match: Match) -> int:
        return sum(map(len, self[match].values()))


@dataclass(frozen=True)
class Search:
    by: By
    id_type: pa.DataType = pa.null()  # noqa: RUF009
    mask: np.uint64 = WHOLE  # Of the hashes. The new rows may lack some of the other columns.
    among_new: bool = False  # By id, a new row is also looked for among the new rows before it.
    at_any_time: bool = False  # Whether an id is of interest, though the row's time shows that it is another row.
    rank: matching.Ranking | None = None  # By id, of an id's rows, old or new, all but one are outranked.
    verdict_only: bool = False  # By values, a sample of many new rows is enough.

    @property
    def uses_ids(self) -> bool:
        return self.by in (By.ID, By.PLACE)

    def run(self, old: Sequence[Chunk], new: Sequence[Chunk], context: Context | None) -> Found:
        """Without a context, all is done in this thread."""
        parts = [(c, part, is_new) for is_new in (False, True) for c in (new if is_new else old) for part in c.index]
        parts = self._that_may_match([each for each in parts if each[1].rows]) if new else []
        old_rows = sum(part.rows for _, part, is_new in parts if not is_new)
        if old_rows and not self.uses_ids:
            parts = [*_more_than(parts, old, _FEWEST_SAMPLED - old_rows), *parts]
        slices = [_Compared(c.index_at, part, c.skipped, is_new, c.name, str(c)) for c, part, is_new in parts]
        results = _SearchJob(self, slices).narrowed().run(context) if slices else []
        marked: dict[Match, Marked] = defaultdict(dict)
        for match, number, rows in (mark for result in results for mark in result.marks):
            chunk = parts[number][0]
            marked[match][chunk] = marked[match].get(chunk, RowSet()) | rows
        return Found(
            marked,
            old_rows,
            reduce(add, (result.ids for result in results), IdCounts()),
            reduce(add, (result.values for result in results), ValueCounts()),
        )

    def _that_may_match(self, parts: list[_Part]) -> list[_Part]:
        is_new, keep = np.array([each[2] for each in parts], bool), np.ones(len(parts), bool)
        is_among_new = self.among_new or self.rank is not None
        if self.by is By.ID:
            keep &= overlapping([part.ids for _, part, _ in parts], is_new, is_among_new)
        if not (self.at_any_time or self.rank):
            # Old ids with other times still show that ids have started again.
            spares_old = self.by is By.ID
            keep &= overlapping([part.span for _, part, _ in parts], is_new, is_among_new) | (spares_old & ~is_new)
        if is_among_new:
            keep |= is_new & ~np.array([part.ids_ascend for _, part, _ in parts], bool)
        return [each for each, is_kept in zip(parts, keep, strict=True) if is_kept] if (keep & is_new).any() else []


def _more_than(parts: Sequence[_Part], old: Sequence[Chunk], rows: int) -> Iterator[_Part]:
    """About so many other old rows. None equals a new one, but a few alone would not show how often rows repeat."""
    chosen = {id(part) for _, part, _ in parts}
    others = ((chunk, part) for chunk in old for part in chunk.index if id(part) not in chosen)
    for chunk, part in others:
        if rows > 0 and part.rows:
            yield chunk, part, False
        rows -= part.rows


def overlapping(ranges: Sequence[Any], is_new: Flags, among_new: bool) -> Flags:
    """Whether each range meets one that it is compared with. One that is not known meets all."""
    ends = {end for pair in ranges if pair for end in pair}
    if len(set(map(type, ends))) > 1:
        ranges, ends = [None] * len(ranges), set()
    rank = {end: number for number, end in enumerate(sorted(ends))}
    low = np.array([rank[pair[0]] if pair else -1 for pair in ranges], int)
    high = np.array([rank[pair[1]] if pair else len(rank) for pair in ranges], int)

    def meetings(others: Flags) -> Array:
        return np.searchsorted(np.sort(low[others]), high, "right") - np.searchsorted(np.sort(high[others]), low)

    with_new = meetings(is_new)
    return np.where(is_new, (meetings(~is_new) > 0) | (among_new & (with_new > 1)), with_new > 0)


@dataclass(slots=True)
class _Compared(Slice):
    is_new: bool
    name: str
    called: str


@dataclass(frozen=True)
class _Filter:
    """Lets through some keys, and a sample of all."""

    keys: Hashes  # In order.
    sampled_below: int
    of_new: bool  # The side that it thins. Without keys it samples both.

    @cached_property
    def _bits(self) -> Array:
        bits, slots = np.zeros(1 << (_FILTER_BITS - 3), np.uint8), _slots(self.keys)
        np.bitwise_or.at(bits, slots >> 3, (1 << (slots & 7)).astype(np.uint8))
        return bits

    def places_among(self, keys: Hashes) -> Ids:
        slots = _slots(keys)
        likely = np.flatnonzero(gather(self._bits, slots >> 3) >> (slots & 7).astype(np.uint8) & 1)
        found = likely[self.keys[np.minimum(self.keys.searchsorted(keys[likely]), len(self.keys) - 1)] == keys[likely]]
        if self.sampled_below:
            found = np.union1d(found, np.flatnonzero(keys <= np.uint64(self.sampled_below)))
        return found.astype(np.int32)

    def places_in(self, index: MemoryIndex, name: str, mask: np.uint64) -> Ids:
        lows, highs = np.append(self.keys, np.uint64(0)), np.append(self.keys | ~mask, np.uint64(self.sampled_below))
        return index.places_between(name, lows, highs)


def _slots(keys: Hashes) -> Ids:
    return (keys >> np.uint64(64 - _FILTER_BITS)).astype(np.int32)


@dataclass(frozen=True)
class _Result:
    ids: IdCounts = field(default_factory=IdCounts)
    values: ValueCounts = field(default_factory=ValueCounts)
    marks: Sequence[tuple[Match, int, RowSet]] = ()  # Each with the number of its slice.


@dataclass(frozen=True)
class _SearchJob(ShuffleJob):
    """Old rows come first, so in a bucket every row follows those that it may repeat."""

    search: Search
    slices: Sequence[_Compared]
    filter: _Filter | None = None

    @cached_property
    def tasks(self) -> list[range]:
        """The slices of each, which are all old or all new."""
        most_rows = max(MOST_ROWS, sum(each.part.rows for each in self.slices) // MOST_TASKS)
        starts, rows = list[int](), 0
        for number, each in enumerate(self.slices):
            if not starts or rows + each.part.rows > most_rows or each.is_new != self.slices[number - 1].is_new:
                starts.append(number)
                rows = 0
            rows += each.part.rows
        return [range(start, stop) for start, stop in pairwise([*starts, len(self.slices)])]

    @property
    def split_count(self) -> int:
        return len(self.tasks)

    @property
    def bucket_count(self) -> int:
        return math.ceil(len(self.tasks) / 16) if self.filter else len(self.tasks)

    def _rows(self, is_new: bool) -> int:
        return sum(each.part.rows for each in self.slices if each.is_new == is_new)

    def narrowed(self) -> "_SearchJob":
        """The same job, in which the larger side's rows are left out if they plainly equal none of the other's."""
        search, old, new = self.search, self._rows(is_new=False), self._rows(is_new=True)
        sample = 0 if search.uses_ids else min(2**64 * _SAMPLED_ROWS // max(old, 1), 2**64 - 1)
        of_new = search.by is By.ID and old < new and not (search.among_new or search.rank)
        if not old or sample == 2**64 - 1 or search.by is By.PLACE:
            return self
        if (old if of_new else new) > MOST_ROWS:
            is_sampled = search.verdict_only and sample
            return replace(self, filter=_Filter(np.zeros(1, np.uint64), sample, True)) if is_sampled else self
        tasks = (number for number, task in enumerate(self.tasks) if self.slices[task[0]].is_new != of_new)
        keys = np.concatenate([np.zeros(1, np.uint64), *(self._read(task)["key"] for task in tasks)])
        return replace(self, filter=_Filter(np.unique(keys), sample, of_new))

    def run(self, context: Context | None) -> list[_Result]:
        rows = self._rows(is_new=False) + self._rows(is_new=True)
        if context and rows > MOST_IN_ONE_PROCESS:
            receipts = context.runner.run(self, context.progress.within("Comparing rows"))
            return [pickle.loads(receipt) for receipt in (*receipts.of_buckets, *receipts.of_splits)]
        table = _concatenated([self._read(task) for task in range(len(self.tasks))])
        matches, result = self._compare(table)
        return [result, self._marks(table, matches)]

    def _read(self, task: int) -> Table:
        runs = groupby(self.tasks[task], lambda n: (self.slices[n].index_at, self.slices[n].part.file))
        return _concatenated([self._read_file([*numbers]) for _, numbers in runs])

    def _read_file(self, numbers: Sequence[int]) -> Table:
        search, slices, first = self.search, [self.slices[number] for number in numbers], np.int32(numbers[0])
        is_thinned = self.filter and (self.filter.of_new == slices[0].is_new or len(self.filter.keys) == 1)
        if search.by is By.RUNS:
            return _runs(read_slices(slices, ["hash"]), search.mask, first, self.filter if is_thinned else None)
        places = self._places(slices[0].file, self.filter) if self.filter and is_thinned else None
        if places is not None and not len(places):
            slices = [replace(slices[0], index_at=MemoryIndex({"hash": to_arrow(np.empty(0, np.uint64))}))]
        names = ["hash", "id", "key", "time", "labels", "version"] if search.by is By.ID else ["hash"]
        stored = read_slices(slices, names, places)
        table = {"slice": stored["slice"] + first, "row": stored["row"], "hash": raw(stored["hash"]) & search.mask}
        if not search.uses_ids:
            return table | {"key": table["hash"]}
        count = len(table["row"])
        if search.by is By.PLACE:
            salts = np.array([int(digest(each.name)[:15], 16) for each in slices])
            ids = to_arrow(table["row"] + salts[stored["slice"]])
        else:
            ids = self._ids(stored.get("id", pa.nulls(count)))
        table |= {"id": ids, "key": raw(stored["key"]) if "key" in stored else key_of(ids)}
        table["time"] = raw(stored["time"]).astype(np.int64) if "time" in stored else np.full(count, NO_TIME)
        if search.rank:
            table["labels"] = raw(stored["labels"]) if "labels" in stored else np.zeros(count, np.int16)
            table |= {"version": stored.get("version", pa.nulls(count))} if search.rank.has_versions else {}
        return _taken(table, np.flatnonzero(present(ids)).astype(np.int32)) if ids.null_count else table

    def _ids(self, stored: pa.Array) -> pa.Array:
        return decoded(stored).cast(self.search.id_type, safe=False)

    def _places(self, file: IndexFile, filter_: _Filter) -> Ids:
        name, mask = ("key", WHOLE) if self.search.uses_ids else ("hash", self.search.mask)
        if isinstance(file, MemoryIndex) and hashing.hashes_alike(
            file.columns.get("id", pa.nulls(0)).type, self.search.id_type
        ):
            return filter_.places_in(file, name, mask)
        if stored := read_columns(file, [name]):
            return filter_.places_among(raw(stored[name]) & mask)
        return filter_.places_among(key_of(self._ids(read_columns(file, ["id"]).get("id", pa.nulls(0)))))

    def _compare(self, table: Table) -> tuple[Array, _Result]:
        """For each row, its matches as bits."""
        search, first_new = self.search, sum(not each.is_new for each in self.slices)
        old = int(np.searchsorted(table["slice"], first_new))
        if not search.uses_ids:
            sampled_below = self.filter.sampled_below if self.filter else 2**64 - 1
            matches, values = matching.match_by_values(table["hash"], old, sampled_below)
            return matches, _Result(values=values)
        if search.rank:
            return search.rank.match(table, lambda row: self.slices[table["slice"][row]].called), _Result()
        matches, ids = matching.match_by_id(table, old, search.among_new)
        return matches, _Result(ids=ids)

    def _marks(self, table: Table, matches: Array) -> _Result:
        return _Result(marks=[mark for match in Match for mark in self._marked(table, match, matches & match > 0)])

    def _marked(self, table: Table, match: Match, flags: Flags) -> Iterator[tuple[Match, int, RowSet]]:
        places = np.flatnonzero(flags)
        places = places[np.argsort(table["slice"][places], kind="stable")]
        numbers, starts = np.unique(table["slice"][places], return_index=True)
        for number, found in zip(numbers.tolist(), np.split(places, starts[1:]), strict=False):
            rows = table["row"][found]
            if "last_row" in table:
                rows = _covered(rows, table["last_row"][found])
            yield match, number, RowSet.at(rows)

    def summarise(self, split: int) -> list[pa.Buffer]:
        table = self._read(split)
        order, _, bounds = sort_by(
            hashing.deal(hashing.seeded(1, table.pop("key")), self.bucket_count), self.bucket_count
        )
        return pack([("", {"": Partitioned(_taken(table, order), bounds.astype(int))})], self.bucket_count)

    def merge(self, bucket: int, messages: Sequence[pa.Buffer]) -> tuple[list[pa.Buffer], bytes]:
        sent = Inbox(messages).payload("")[""]
        table = {n: as_arrow(sent[n]) if n in ("id", "version") else as_numbers(sent[n]) for n in sent.columns}
        matches, result = self._compare(table)
        rows = np.flatnonzero(matches)
        found = {name: table[name][rows] for name in ("slice", "row", "last_row") if name in table}
        answer = Partitioned(found | {"matches": matches[rows]}, np.searchsorted(rows, sent.bounds))
        return pack([("", {"": answer})], self.split_count), pickle.dumps(result)

    def attach(self, split: int, answers: Sequence[pa.Buffer]) -> bytes:
        found = Inbox(answers).payload("")[""]
        table = {name: as_numbers(column).astype(np.int64) for name, column in found.columns.items()}
        return pickle.dumps(self._marks(table, table["matches"]))


def _runs(stored: Table, mask: np.uint64, first_slice: np.int32, filter_: _Filter | None) -> Table:
    """A row for each run that lies within one slice."""
    hashes = matching.hash_runs(raw(stored["hash"]) & mask)
    starts = np.arange(len(hashes)) if filter_ is None else filter_.places_among(hashes)
    starts = starts[stored["slice"][starts] == stored["slice"][starts + RUN - 1]]
    rows = {"row": stored["row"][starts], "last_row": stored["row"][starts + RUN - 1]}
    return rows | {"slice": stored["slice"][starts] + first_slice, "hash": hashes[starts], "key": hashes[starts]}


def _covered(firsts: Array, lasts: Array) -> Array:
    """The rows that lie in any of these runs."""
    start, size = firsts.min(), lasts.max() - firsts.min() + 2
    edges = np.bincount(firsts - start, minlength=size) - np.bincount(lasts + 1 - start, minlength=size)
    return start + np.flatnonzero(edges.cumsum())


def _taken(table: Table, rows: Ids) -> Table:
    return {name: take_rows(column, rows) for name, column in table.items()}


def _concatenated(tables: Sequence[Table]) -> Table:
    def joined(columns: list[Any]) -> Any:
        return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else pa.concat_arrays(in_one_type(columns))

    return tables[0] if len(tables) == 1 else {name: joined([table[name] for table in tables]) for name in tables[0]}
