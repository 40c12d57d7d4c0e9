"""The exchange for statistics by key: measures go out per distinct key, and feature values come back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from keyfold.engine.answers import Answer, gather_answers, send_answers
from keyfold.engine.arrays import float32_column, raw, to_arrow
from keyfold.engine.exchange import Exchange, ExchangedFeature, Merged
from keyfold.engine.grouping import Pairs, pair_up
from keyfold.engine.measures import LabelSums, Measure, Numbers, PairMeasure
from keyfold.engine.messages import KEYS, Parcel, Part, Table, as_part, by_bucket, cut
from keyfold.engine.pool import Pool, Summary
from keyfold.engine.routing import CHECK, Route
from keyfold.engine.rows import Key, Rows
from keyfold.engine.totals import Totals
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
        """A bucket's share of a few sums over all keys. `finish` finds them, added up, beside the answer."""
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

    def summarise(self, rows: Rows, buckets: int) -> Sequence[Parcel]:
        route = Route.of(rows.groups(self.key), buckets, self.hot)
        tables = route.tables()
        for measure in self.measures:
            if isinstance(measure, PairMeasure):
                pairs = _pairs(measure, rows, route)
                numbers = measure.added_by(rows, pairs.ids, len(pairs.owners))
                tables[measure.name] = route.cut_owned(pairs.owners, {"value": pairs.values, **numbers})
            else:
                tables[measure.name] = cut(measure.added_by(rows, route.ids, route.count), route.bounds.tolist())
        return by_bucket(tables)

    def merge(
        self, parcels: Sequence[Parcel], saved: Sequence[Parcel], totals: Totals, *, answer: bool, save: bool
    ) -> Merged:
        pool = Pool([*parcels, *saved])
        answers: list[Parcel] = [{CHECK: parcel[CHECK]} for parcel in parcels]
        state: Parcel = {KEYS: pool.keys_to_save()} if save else {}
        for measure, features in self.measures.items():
            summary = pool.summary(measure)
            if save:
                state[measure.name] = _to_save(summary)
            for name, feature in features if answer else ():
                asked = summary.pairs.ids if feature.answers_pairs else pool.groups.ids
                bounds = pool.bounds(measure.name if feature.answers_pairs else KEYS)
                send_answers(answers, name, feature.answer(summary, totals), asked, bounds)
                if overall := as_part(feature.overall(summary, totals)):
                    for parcel in answers:
                        parcel[name + _OVERALL] = overall
        return Merged(answers, state)

    def attach(self, rows: Rows, answers: Sequence[Parcel]) -> dict[str, pa.Array]:
        route = Route.of(rows.groups(self.key), len(answers), self.hot)
        route.check(answers)
        columns = {}
        for measure, features in self.measures.items():
            for name, feature in features:
                if isinstance(measure, PairMeasure) and feature.answers_pairs:
                    pairs = _pairs(measure, rows, route)
                    answer = gather_answers(answers, name, pairs.ids, len(pairs.owners))
                else:
                    collect = route.collect if measure.is_spread else None
                    answer = gather_answers(answers, name, route.ids, route.count, collect)
                for overall in answers[0].get(name + _OVERALL, ()):
                    answer[overall] = np.sum([raw(parcel[name + _OVERALL][overall]) for parcel in answers], axis=0)
                columns[feature.name] = feature.finish(answer, rows)
        return columns


def _pairs(measure: PairMeasure, rows: Rows, route: Route) -> Pairs:
    values = measure.values(rows)
    return pair_up(
        route.by_value(values) if measure.is_spread else route.ids, route.count, values, measure.skips_missing
    )


def _to_save(summary: Summary) -> Part:
    part = as_part(summary.numbers)
    if summary.pairs_if_any is None:
        return part
    return {"owner": to_arrow(summary.pairs.owners), "value": summary.pairs.values.decode()} | part
