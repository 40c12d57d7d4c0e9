"""The exchange for statistics by key: measures go out per distinct key, and feature values come back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from keyfold.engine.answers import Answer, onto_rows, reply
from keyfold.engine.arrays import float32_column, take
from keyfold.engine.exchange import Exchange, ExchangedFeature, Merged
from keyfold.engine.grouping import Pairs
from keyfold.engine.measures import LabelSums, Measure, Numbers, PairMeasure
from keyfold.engine.parcels import KEYS, Parcel, Part, Table, as_numbers
from keyfold.engine.pool import PLAIN_ROWS, Pool, Summary
from keyfold.engine.routing import CHECK, Route
from keyfold.engine.rows import Key, Rows
from keyfold.engine.totals import Totals
from keyfold.io.arrays import to_arrow
from keyfold.io.digest import digest

_OVERALL = " overall"


@dataclass(frozen=True)
class KeyedFeature(ExchangedFeature, ABC):
    """A function of one measure of a key."""

    key: Key
    # Whether `answer` has a row for each of a pair measure's pairs, rather than for each key.
    answers_pairs: ClassVar[bool] = False

    @property
    @abstractmethod
    def measure(self) -> Measure: ...

    @abstractmethod
    def answer(self, summary: Summary, totals: Totals) -> Table:
        """What rows need to know of their key. If the measure is spread, the buckets' answers are added up."""

    @property
    def needs_every_key(self) -> bool:
        """Whether it has an `overall`."""
        return False

    def overall(self, summary: Summary, totals: Totals) -> Numbers:
        """A bucket's share of a few sums over all keys, in arrays of one length. `finish` gets them added up."""
        return {}

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        """The column, from the answer as gathered onto the rows."""
        if isinstance(value := answer["value"], pa.Array):
            return value.cast(self.type)
        return to_arrow(value).cast(self.type) if self.is_never_missing else float32_column(value)

    @property
    def exchange_name(self) -> str:
        return digest("by every key" if self.needs_every_key else "by key", *self.key)

    def exchange_for(self, features: Sequence[Any]) -> "KeyedExchange":
        return KeyedExchange(features)


@dataclass(frozen=True)
class KeyedExchange(Exchange):
    features: Sequence[KeyedFeature]
    hot: Sequence[int] = field(default=())

    @cached_property
    def name(self) -> str:
        return self.features[0].exchange_name

    @property
    def key(self) -> Key:
        return self.features[0].key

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
        return [measure.name for measure in self.measures]

    @property
    def label_totals(self) -> Sequence[LabelSums]:
        return [measure for measure in self.measures if isinstance(measure, LabelSums)]

    @property
    def recalls_every_key(self) -> bool:
        return self.features[0].needs_every_key

    @property
    def key_to_spread(self) -> Key | None:
        return self.key if any(measure.is_spread for measure in self.measures) else None

    def with_hot_keys(self, hashes: Sequence[int]) -> Exchange:
        return replace(self, hot=hashes)

    def summarise(self, rows: Rows, buckets: int) -> Parcel:
        route = Route.cheapest(rows, self.key, buckets, self.hot)
        parcel = route.tables()
        summarised = [measure for measure in self.measures if not (measure.is_plain and route.is_by_row)]
        if len(summarised) < len(self.measures):
            needs = dict.fromkeys(name for measure in self.measures if measure.is_plain for name in measure.needs)
            parcel[PLAIN_ROWS] = Part({name: take(rows.columns[name], route.order) for name in needs}, route.bounds)
        for measure in summarised:
            if isinstance(measure, PairMeasure):
                pairs = _pairs(measure, rows, route)
                numbers = measure.added_by(rows, pairs.ids, len(pairs.owners))
                parcel[measure.name] = route.owned(pairs.owners, {"value": pairs.values, **numbers})
            else:
                parcel[measure.name] = Part(measure.added_by(rows, route.ids, route.count), route.bounds)
        return parcel

    def merge(self, sent: Parcel, saved: Sequence[Parcel], totals: Totals, *, answer: bool, save: bool) -> Merged:
        pool, answers = Pool([sent, *saved]), {CHECK: sent[CHECK]}
        state: Parcel = {KEYS: pool.keys_to_save()} if save else {}
        for measure, features in self.measures.items():
            summary = pool.summary(measure)
            if save:
                state[measure.name] = summary.as_part()
            for name, feature in features if answer else ():
                question, asked = (
                    (measure.name, summary.pairs.ids) if feature.answers_pairs else (KEYS, pool.groups.ids)
                )
                answers[name] = reply(sent[question], asked, feature.answer(summary, totals))
                if overall := feature.overall(summary, totals):
                    answers[name + _OVERALL] = Part.for_each(overall, sent[KEYS].runs)
        return Merged(answers, state)

    def attach(self, rows: Rows, answers: Parcel) -> dict[str, pa.Array]:
        route = Route.cheapest(rows, self.key, answers[CHECK].runs, self.hot)
        route.check(answers)
        columns = {}
        for measure, features in self.measures.items():
            for name, feature in features:
                if isinstance(measure, PairMeasure) and feature.answers_pairs:
                    pairs = _pairs(measure, rows, route)
                    answer = onto_rows(answers[name], pairs.ids, len(pairs.owners))
                else:
                    collect = route.collect if measure.is_spread else None
                    answer = onto_rows(answers[name], route.ids, route.count, collect)
                if (overall := answers.get(name + _OVERALL)) is not None:
                    for field_, shares in overall.columns.items():
                        answer[field_] = as_numbers(shares).reshape(overall.runs, -1).sum(axis=0)
                columns[feature.name] = feature.finish(answer, rows)
        return columns


def _pairs(measure: PairMeasure, rows: Rows, route: Route) -> Pairs:
    if route.is_by_row and not measure.skips_missing:
        return Pairs(route.ids, np.arange(route.count, dtype=np.int32), measure.values(rows)[route.order])
    return measure.pairs(rows, route.by_value(measure.values(rows)) if measure.is_spread else route.ids, route.count)
