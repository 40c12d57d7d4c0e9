"""The exchange for statistics by key: measures go out per distinct key, and feature values come back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa

from keyfold.engine.arrays import Array, float32_column, gather, raw, to_arrow
from keyfold.engine.exchange import Exchange, Feature, Merged
from keyfold.engine.grouping import Coded, Pairs, pair_up
from keyfold.engine.kernel import Ids
from keyfold.engine.measures import Measure, Numbers, PairMeasure
from keyfold.engine.messages import KEYS, Parcel, Part, Stack, cut
from keyfold.engine.pool import Pool, Summary, table_name
from keyfold.engine.routing import CHECK, Route
from keyfold.engine.rows import Key, Rows
from keyfold.engine.totals import Totals
from keyfold.io.digest import digest
from keyfold.io.sources import changed_in_mid_run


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


def exchange_name(key: Key) -> str:
    return digest("by key", *key)


@dataclass(frozen=True)
class KeyedExchange(Exchange):
    key: Key
    features: Sequence[KeyedFeature]
    hot: Sequence[int] = field(default=())

    @cached_property
    def name(self) -> str:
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
    def tables(self) -> list[str]:
        return [table_name(measure) for measure in self.measures]

    @property
    def key_to_spread(self) -> Key | None:
        return self.key if any(isinstance(m, PairMeasure) and m.is_spread for m in self.measures) else None

    def with_hot_keys(self, hashes: Sequence[int]) -> Exchange:
        return replace(self, hot=hashes)

    def summarise(self, rows: Rows, buckets: int) -> Sequence[Parcel]:
        route = Route.of(rows.groups(self.key), buckets, self.hot)
        bounds = route.bounds.tolist()
        tables = route.tables()
        for measure in self.measures:
            if isinstance(measure, PairMeasure):
                tables[table_name(measure)] = _summarise_pairs(measure, rows, route)
            else:
                tables[table_name(measure)] = cut(_measure(measure, rows, route.ids, route.count), bounds)
        return [{name: parts[bucket] for name, parts in tables.items()} for bucket in range(buckets)]

    def merge(
        self, parcels: Sequence[Parcel], saved: Sequence[Parcel], totals: Totals, *, answer: bool, save: bool
    ) -> Merged:
        pool = Pool([*parcels, *saved])
        answers: list[Parcel] = [{CHECK: parcel[CHECK]} for parcel in parcels]
        state: Parcel = {KEYS: pool.keys_to_save()} if save else {}
        for measure, features in self.measures.items():
            summary = pool.summary(measure)
            if save:
                state[table_name(measure)] = _to_save(summary)
            for name, feature in features if answer else ():
                bounds = pool.bounds(table_name(measure) if feature.answers_pairs else KEYS)[: len(parcels) + 1]
                asked = (summary.pairs.ids if feature.answers_pairs else pool.groups.ids)[: bounds[-1]]
                values = {field: gather(array, asked) for field, array in feature.answer(summary, totals).items()}
                for parcel, part in zip(answers, cut(values, bounds), strict=True):
                    parcel[name] = part
        return Merged(answers, state)

    def attach(self, rows: Rows, answers: Sequence[Parcel]) -> dict[str, pa.Array]:
        route = Route.of(rows.groups(self.key), len(answers), self.hot)
        route.check(answers)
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


def _measure(measure: Measure, rows: Rows, ids: Ids, count: int) -> Numbers:
    numbers = measure.of_rows(rows, ids, count)
    return numbers if rows.counted else {name: np.zeros_like(values) for name, values in numbers.items()}


def _pairs(measure: PairMeasure, rows: Rows, route: Route) -> Pairs:
    values = measure.values(rows)
    return pair_up(route.spread(values) if measure.is_spread else route.ids, route.count, values, measure.skips_missing)


def _summarise_pairs(measure: PairMeasure, rows: Rows, route: Route) -> list[Part]:
    pairs = _pairs(measure, rows, route)
    bounds = np.searchsorted(pairs.owners, route.bounds)
    # A pair's owner is a row of the key table in the same parcel.
    owners: Ids = pairs.owners - np.repeat(route.bounds[:-1], np.diff(bounds))
    table: dict[str, Array | Coded] = {"owner": owners, "value": pairs.values}
    return cut(table | _measure(measure, rows, pairs.ids, len(owners)), bounds.tolist())


def _to_save(summary: Summary) -> Part:
    part = {name: to_arrow(values) for name, values in summary.numbers.items()}
    if summary.pairs_if_any is None:
        return part
    return {"owner": to_arrow(summary.pairs.owners), "value": summary.pairs.values.decode()} | part
