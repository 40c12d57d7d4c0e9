"""The exchange for statistics by key: measures go out per distinct key, and feature values come back."""

import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa

from keyfold.engine.arrays import Array, float32_column, gather, raw, to_arrow
from keyfold.engine.exchange import Exchange, Feature, Merged
from keyfold.engine.grouping import Coded, Groups, Pairs, pair_up
from keyfold.engine.kernel import Ids
from keyfold.engine.measures import Measure, Numbers, PairMeasure
from keyfold.engine.messages import Parcel, Part, Stack, cut
from keyfold.engine.routing import Route
from keyfold.engine.rows import Key, Rows
from keyfold.engine.state import KEYS
from keyfold.engine.totals import Totals
from keyfold.io.sources import changed_in_mid_run
from keyfold.io.staging import digest


@dataclass(frozen=True)
class Summary:
    """One measure of all the keys in a bucket."""

    numbers: Numbers
    key_count: int
    pairs_if_any: Pairs | None = None

    @property
    def pairs(self) -> Pairs:
        """For a pair measure, the key and value of each row of `numbers`."""
        assert self.pairs_if_any is not None
        return self.pairs_if_any

    def __getitem__(self, name: str) -> Array:
        return self.numbers[name]


@dataclass(frozen=True)
class KeyedFeature(Feature, ABC):
    """A function of one measure of a key."""

    key: Key
    # Whether `answer` has a row for each of a pair measure's pairs, rather than for each key.
    answers_pairs: ClassVar[bool] = False

    @property
    @abstractmethod
    def measure(self) -> Measure: ...

    @abstractmethod
    def answer(self, summary: Summary, totals: Totals) -> Numbers:
        """What rows need to know of their key. If the measure is spread, the buckets' answers are added up."""

    def finish(self, answer: Numbers, rows: Rows) -> pa.Array:
        """The column, from the answer as gathered onto the rows."""
        if self.is_never_missing:
            return to_arrow(answer["value"])
        return float32_column(answer["value"])


class Pool:
    """Parcels of one key, merged. It is lazy, so that one measure at a time takes memory."""

    def __init__(self, parcels: Sequence[Parcel]) -> None:
        self.parcels = parcels
        keys = self._stack(KEYS)
        self.groups = Groups.of(*(keys.coded(name) for name in parcels[0][KEYS] if name != "hash"))
        self._starts = np.cumsum([0, *keys.lengths])

    def _stack(self, table: str) -> Stack:
        return Stack([parcel.get(table, {}) for parcel in self.parcels])

    def summary(self, measure: Measure) -> Summary:
        parts = self._stack(table_name(measure))
        if not isinstance(measure, PairMeasure):
            return Summary(measure.merge(parts, self.groups.ids, self.groups.count), self.groups.count)
        owners = [
            gather(self.groups.ids[start:], raw(part["owner"]).astype(np.int32, copy=False))
            for start, part in zip(self._starts, parts.parts, strict=False)
            if part
        ]
        pairs = pair_up(np.concatenate(owners), self.groups.count, parts.coded("value"))
        return Summary(measure.merge(parts, pairs.ids, len(pairs.owners)), self.groups.count, pairs)

    def bounds(self, table: str) -> list[int]:
        """Where each parcel's rows start among all rows of a table."""
        return np.cumsum([0, *self._stack(table).lengths]).tolist()


def table_name(measure: Measure) -> str:
    kind, *columns = measure.identity
    return " ".join([kind, *map(json.dumps, columns)])


def key_part(columns: Sequence[pa.Array]) -> Part:
    return {str(number): column for number, column in enumerate(columns)}


def exchange_name(key: Key) -> str:
    return digest("by key", *key)


@dataclass(frozen=True)
class KeyedExchange(Exchange):
    key: Key
    features: Sequence[KeyedFeature]
    hot: Sequence[int] = field(default=())

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        return exchange_name(self.key)

    @cached_property
    def measures(self) -> dict[Measure, list[tuple[str, KeyedFeature]]]:
        """Each measure, with its features and the names of their answers."""
        measures: dict[Measure, list[tuple[str, KeyedFeature]]] = {}
        for number, feature in enumerate(self.features):
            measures.setdefault(feature.measure, []).append((str(number), feature))
        return measures

    @property
    def needs(self) -> set[str]:
        return {*self.key, *(column for measure in self.measures for column in measure.needs)}

    @property
    def spreads(self) -> bool:
        return any(isinstance(measure, PairMeasure) and measure.is_spread for measure in self.measures)

    def summarise(self, rows: Rows, buckets: int) -> Sequence[Parcel]:
        route = Route.of(rows.groups(self.key), buckets, self.hot)
        bounds = route.bounds.tolist()
        tables = {KEYS: cut({str(number): key for number, key in enumerate(route.keys)}, bounds)}
        for measure in self.measures:
            if isinstance(measure, PairMeasure):
                tables[table_name(measure)] = _summarise_pairs(measure, rows, route)
            else:
                tables[table_name(measure)] = cut(measure.of_rows(rows, route.ids, route.count), bounds)
        tables["check"] = [{"digest": to_arrow(np.array([_digest(route, b)]))} for b in range(buckets)]
        return [{name: parts[bucket] for name, parts in tables.items()} for bucket in range(buckets)]

    def merge(self, parcels: Sequence[Parcel], totals: Totals) -> Merged:
        pool = Pool(parcels)
        answers: list[Parcel] = [{"check": parcel["check"]} for parcel in parcels]
        keys = key_part([key.decode() for key in pool.groups.keys])
        state: Parcel = {KEYS: keys | {"hash": to_arrow(pool.groups.hashes())}}
        for measure, features in self.measures.items():
            summary = pool.summary(measure)
            state[table_name(measure)] = _to_save(summary)
            for name, feature in features:
                asked = summary.pairs.ids if feature.answers_pairs else pool.groups.ids
                values = {field: gather(array, asked) for field, array in feature.answer(summary, totals).items()}
                bounds = pool.bounds(table_name(measure) if feature.answers_pairs else KEYS)
                for answer, part in zip(answers, cut(values, bounds), strict=True):
                    answer[name] = part
        return Merged(answers, state)

    def attach(self, rows: Rows, answers: Sequence[Parcel]) -> dict[str, pa.Array]:
        route = Route.of(rows.groups(self.key), len(answers), self.hot)
        if any(raw(answer["check"]["digest"])[0] != _digest(route, b) for b, answer in enumerate(answers)):
            raise changed_in_mid_run("An input file")
        columns = {}
        for measure, features in self.measures.items():
            for name, feature in features:
                stack = Stack([answer[name] for answer in answers])
                values = {field: stack.numbers(field, _widest(stack, field)) for field in stack.parts[0]}
                ids, count = route.ids, route.count
                if isinstance(measure, PairMeasure) and feature.answers_pairs:
                    pairs = _pairs(measure, rows, route)
                    ids, count = pairs.ids, len(pairs.owners)
                elif isinstance(measure, PairMeasure) and measure.is_spread:
                    values = {field: route.collect(array) for field, array in values.items()}
                if sum(stack.lengths) != count:
                    raise changed_in_mid_run("An input file")
                columns[feature.name] = feature.finish({f: gather(array, ids) for f, array in values.items()}, rows)
        return columns


def _widest(stack: Stack, name: str) -> np.dtype:
    """Integers were narrowed for the journey, each sender's in its own way."""
    dtype = raw(stack.parts[0][name]).dtype
    return np.dtype(np.int64) if dtype.kind in "iu" else dtype


def _digest(route: Route, bucket: int) -> int:
    return zlib.crc32(route.hashes[route.bounds[bucket] : route.bounds[bucket + 1]].data)


def _pairs(measure: PairMeasure, rows: Rows, route: Route) -> Pairs:
    values = measure.values(rows)
    return pair_up(route.spread(values) if measure.is_spread else route.ids, route.count, values, measure.skips_missing)


def _summarise_pairs(measure: PairMeasure, rows: Rows, route: Route) -> list[Part]:
    pairs = _pairs(measure, rows, route)
    bounds = np.searchsorted(pairs.owners, route.bounds)
    # A pair's owner is a row of the key table in the same parcel.
    owners: Ids = pairs.owners - np.repeat(route.bounds[:-1], np.diff(bounds))
    table: dict[str, Array | Coded] = {"owner": owners, "value": pairs.values}
    return cut(table | measure.of_rows(rows, pairs.ids, len(owners)), bounds.tolist())


def _to_save(summary: Summary) -> Part:
    part = {name: to_arrow(values) for name, values in summary.numbers.items()}
    if summary.pairs_if_any is None:
        return part
    return {"owner": to_arrow(summary.pairs.owners), "value": summary.pairs.values.decode()} | part
