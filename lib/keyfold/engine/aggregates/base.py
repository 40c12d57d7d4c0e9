"""What an aggregator is: a way to summarise rows whose results can be merged.

                   of_rows                merge
    rows of a split ------> partial states -----> a key's state --> features

A state is a table of numbers with a count `n` in every row. A row with `n == 0` adds nothing when states are merged.
A new aggregator is one module beside this one; `sums.py` is the smallest.
"""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from keyfold.engine.aggregates.category import Category
from keyfold.engine.input.rows import REAL, TIME, Rows
from keyfold.engine.kernels import sliding, sums
from keyfold.engine.kernels.arrays import gather
from keyfold.engine.kernels.grouping import Coded, Pairs, pair_up
from keyfold.engine.kernels.kernel import Counts, Ids
from keyfold.engine.shuffle.payload import KEY_ID, Partitioned, Stack
from keyfold.io.arrays import Array

Numbers = dict[str, Array]


@dataclass(frozen=True)
class Aggregator(ABC):
    """Equal aggregators of a key are computed once, however many features use them. By default, states add up."""

    @property
    @abstractmethod
    def identity(self) -> tuple[str, ...]:
        """Its kind and its columns. Saved state is filed under it, so it may not change."""

    @cached_property
    def name(self) -> str:
        kind, *columns = self.identity
        return " ".join([kind, *map(json.dumps, columns)])

    @property
    def needs(self) -> tuple[str, ...]:
        return self.identity[1:]

    @property
    def fields(self) -> tuple[str, ...]:
        """Any number, of which the first is `n`."""
        return ("n",)

    @property
    def is_spread(self) -> bool:
        """Whether a hot key's values are dealt over all buckets, so that no bucket sees them all."""
        return False

    @property
    def is_plain(self) -> bool:
        """Whether the columns in `needs` are all that it reads, so that a bucket can work it out from them."""
        return True

    def within(self, category: Category | None) -> "Aggregator":
        """The same of one category's rows."""
        return InCategory(self, category) if category else self

    @property
    def of_all_rows(self) -> "Aggregator":
        return self

    @abstractmethod
    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        """`count` states, to which the rows add by `ids`."""

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        """The same from earlier states."""
        stacked = (parts.numbers(name, np.int64 if name == "n" else np.float64) for name in self.fields)
        return self._named(*(sums.add_up(values, ids, count) for values in stacked))

    def slide(self, states: Array, starts: Ids, stops: Ids) -> Array:
        """The kernel behind `over_ranges`: `sliding.slide` with this aggregator's way to join two states."""
        return sliding.slide_sums(sliding.empty_like(states), states, starts, stops)

    def for_sliding(self, numbers: Numbers) -> Array:
        """The form in which `over_ranges` takes states."""
        if len(self.fields) == 1:
            return sums.running_total(numbers["n"])
        return sliding.as_states(*(numbers[name] for name in self.fields))

    def each_row(self, rows: Rows) -> Array:
        """The state of each row alone, in that form. An aggregator may have a quicker way."""
        return self.for_sliding(self.of_rows(rows, np.arange(rows.count, dtype=np.int32), rows.count))

    def over_ranges(self, states: Array, starts: Ids, stops: Ids) -> Numbers:
        """The merged state of each range. Neither end of the ranges may ever move back."""
        if len(self.fields) == 1:
            return {"n": sums.differences(states, starts, stops)}
        return self._named(*self.slide(states, starts, stops))

    def _named(self, *columns: Array) -> Numbers:
        return dict(zip(self.fields, columns, strict=True))

    def _counted(self, fields: Array) -> Numbers:
        """From what `sliding.merge` returns."""
        return self._named(fields[0].astype(np.int64), *fields[1:])


@dataclass(frozen=True)
class InCategory(Aggregator):
    of: Aggregator
    category: Category

    @property
    def identity(self) -> tuple[str, ...]:
        return (f"{self.of.name} {self.category.name}",)

    @property
    def needs(self) -> tuple[str, ...]:
        return (*self.of.needs, self.category.column)

    @property
    def fields(self) -> tuple[str, ...]:
        return self.of.fields

    @property
    def is_plain(self) -> bool:
        return self.of.is_plain

    @property
    def of_all_rows(self) -> Aggregator:
        return self.of

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        members = self.category.members(rows)
        return self.of.of_rows(rows.take(members, [*self.of.needs, TIME, REAL]), gather(ids, members), count)

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        return self.of.merge(parts, ids, count)

    def for_sliding(self, numbers: Numbers) -> Array:
        return self.of.for_sliding(numbers)

    def over_ranges(self, states: Array, starts: Ids, stops: Ids) -> Numbers:
        return self.of.over_ranges(states, starts, stops)


@dataclass(frozen=True)
class PairAggregator(Aggregator):
    """An aggregator with a state for each value that occurs with a key, rather than one for the key."""

    skips_missing: ClassVar[bool] = False

    @abstractmethod
    def values(self, rows: Rows) -> Coded: ...

    def pairs(self, rows: Rows, keys: Ids, key_count: int) -> Pairs:
        return pair_up(keys, key_count, self.values(rows), self.skips_missing)


@dataclass(frozen=True)
class ValuesAggregator(PairAggregator):
    """One whose values are those of a column that are not missing."""

    column: str
    category: Category | None = field(default=None, kw_only=True)
    skips_missing: ClassVar[bool] = True

    @cached_property
    def name(self) -> str:
        return " ".join([super().name, *([self.category.name] if self.category else [])])

    @property
    def needs(self) -> tuple[str, ...]:
        return (*super().needs, *([self.category.column] if self.category else []))

    def within(self, category: Category | None) -> Aggregator:
        return replace(self, category=category) if category else self

    def values(self, rows: Rows) -> Coded:
        values = rows.coded(self.column)
        return self.category.only(values, rows) if self.category else values


@dataclass(frozen=True)
class AggregateState:
    """One aggregator's states for some keys."""

    numbers: Numbers
    key_count: int
    pairs_if_any: Pairs | None = None

    @classmethod
    def of(cls, aggregator: Aggregator, rows: Rows, keys: Ids, key_count: int) -> "AggregateState":
        if not isinstance(aggregator, PairAggregator):
            return cls(aggregator.of_rows(rows, keys, key_count), key_count)
        pairs = aggregator.pairs(rows, keys, key_count)
        return cls(aggregator.of_rows(rows, pairs.ids, len(pairs.key_ids)), key_count, pairs)

    @property
    def pairs(self) -> Pairs:
        """For a pair aggregator, the key and value of each row of `numbers`."""
        assert self.pairs_if_any is not None
        return self.pairs_if_any

    @cached_property
    def starts(self) -> Counts:
        """Where each key's pairs start, and the last one's end."""
        return sums.running_total(sums.count(self.pairs.key_ids, self.key_count))

    def __getitem__(self, name: str) -> Array:
        return self.numbers[name]

    def as_table(self) -> Partitioned:
        pairs = self.pairs_if_any
        return Partitioned.whole(({KEY_ID: pairs.key_ids, "value": pairs.values} if pairs else {}) | self.numbers)
