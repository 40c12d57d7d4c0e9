"""The operator for statistics by key: aggregate states go out for each distinct key, and feature values come back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.engine.aggregates.base import AggregateState, Aggregator, PairAggregator
from keyfold.engine.aggregates.counts import ValueCounts
from keyfold.engine.aggregates.labels import LabelSums
from keyfold.engine.aggregates.merger import PLAIN_ROWS, Merger
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.input.timing import Timing
from keyfold.engine.kernels.arrays import float_column, gather, take
from keyfold.engine.kernels.grouping import Coded, Pairs, pair_up
from keyfold.engine.kernels.kernel import Counts, Ids
from keyfold.engine.operators.answers import Answer, onto_rows, reply
from keyfold.engine.operators.base import Operator, OperatorFeature, Question, Use
from keyfold.engine.operators.lookback import Frame
from keyfold.engine.shuffle.payload import KEYS, Partitioned, Payload, Stack, Table, as_numbers, take_rows
from keyfold.engine.shuffle.routing import Route
from keyfold.io.arrays import to_arrow

ADDED_ROWS = "added rows"  # In a state that includes the asking row, 1 where the totals lack that row.
_TOTALS = "totals"


@dataclass(frozen=True)
class KeyedFeature(OperatorFeature, ABC):
    """A function of one aggregate state of a key."""

    key: Key

    @property
    @abstractmethod
    def aggregator(self) -> Aggregator: ...

    @property
    def needs(self) -> Sequence[str]:
        return self.key

    @property
    def source_needs(self) -> Sequence[str]:
        return (*self.key, *self.aggregator.within(self.category).needs)

    @abstractmethod
    def answer(self, state: AggregateState, totals: Totals) -> Table:
        """What rows need to know of their key. If the aggregator is spread, the buckets' answers are added up."""

    def answer_pairs(self, state: AggregateState, totals: Totals) -> Table:
        """For a pair aggregator: the same for a row that has the pair's value, such as its fold."""
        raise NotImplementedError

    def answer_some_pairs(self, state: AggregateState, totals: Totals, pairs: Ids) -> Table:
        """The same for just these pairs, where a few rows ask a large state."""
        return {name: take_rows(column, pairs) for name, column in self.answer_pairs(state, totals).items()}

    def looking_back(self, name: str, timing: Timing, frame: Frame) -> Any:
        """Its look-back form, where that is more than the same formula over a window."""
        return None

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        """The column, from the answer as gathered onto the rows."""
        if isinstance(value := answer["value"], pa.Array):
            return value.cast(self.type)
        if self.is_never_missing:
            return to_arrow(value.astype(self.type.to_pandas_dtype(), copy=False))
        return float_column(value, self.type)

    @property
    def operator_identity(self) -> tuple[object, ...]:
        return ("by key", *self.key)

    def operator_for(self, features: Sequence[Any], stage: int) -> "ByKey":
        return ByKey(features, stage)


@dataclass(frozen=True)
class ValuesFeature(KeyedFeature, ABC):
    """A function of a column's distinct values among a key's rows, and of how many rows have each."""

    column: str

    @property
    def aggregator(self) -> Aggregator:
        return ValueCounts(self.column, spread=False)

    @abstractmethod
    def of_ranges(self, values: Coded, n: Counts, starts: Ids, stops: Ids, extra: Ids) -> Table:
        """For each range of the values, with one more row of the code `extra` unless that is -1."""

    def answer(self, state: AggregateState, totals: Totals) -> Table:
        starts, nothing = state.starts.astype(np.int32), np.full(state.key_count, -1, np.int32)
        return self.of_ranges(state.pairs.values, state["n"], starts[:-1], starts[1:], nothing)

    def answer_pairs(self, state: AggregateState, totals: Totals) -> Table:
        starts, keys, values = state.starts.astype(np.int32), state.pairs.key_ids, state.pairs.values
        extra = np.where(values.codes == values.vocabulary.missing, np.int32(-1), values.codes)
        return self.of_ranges(values, state["n"], gather(starts, keys), gather(starts[1:], keys), extra)


@dataclass(frozen=True)
class ByKey(Operator):
    features: Sequence[KeyedFeature]

    @property
    def key(self) -> Key:
        return self.features[0].key

    @cached_property
    def aggregators(self) -> dict[Aggregator, list[tuple[str, KeyedFeature]]]:
        """Each aggregator, with its features and the names of their answers."""
        aggregators: dict[Aggregator, list[tuple[str, KeyedFeature]]] = {}
        for number, feature in enumerate(self.features):
            aggregators.setdefault(feature.aggregator.within(feature.category), []).append((str(number), feature))
        return aggregators

    @property
    def counts_asking_row(self) -> bool:
        return len(self.label_sums) < len(self.aggregators)

    @property
    def can_spread(self) -> bool:
        return any(aggregator.is_spread for aggregator in self.aggregators)

    @cached_property
    def label_sums(self) -> Sequence[LabelSums]:
        return [aggregator for aggregator in self.aggregators if isinstance(aggregator, LabelSums)]

    @property
    def label_tables(self) -> Sequence[str]:
        return [aggregator.name for aggregator in self.label_sums]

    def reads(self, table: str, cutoff: int | None, earliest: int | None) -> str | None:
        return table if table in self._tables else None

    @cached_property
    def _tables(self) -> set[str]:
        return {aggregator.name for aggregator in self.aggregators}

    def send(self, rows: Rows, use: Use, route: Route) -> Payload:
        if use is Use.ASK_IN_FOLD:
            return self._cells_of_asking_rows(rows, route)
        if not use.feeds:
            return self._values_of_asking_rows(rows, route) if use is Use.ASK_AND_COUNT else {}
        payload: Payload = {}
        aggregated = [aggregator for aggregator in self.aggregators if not (aggregator.is_plain and route.is_by_row)]
        if len(aggregated) < len(self.aggregators):
            needs = dict.fromkeys(name for a in self.aggregators if a.is_plain for name in a.needs)
            columns = {name: take(rows.columns[name], route.order) for name in needs}
            payload[PLAIN_ROWS] = Partitioned(columns, route.bounds)
        for aggregator in aggregated:
            if isinstance(aggregator, PairAggregator):
                pairs = _pairs(aggregator, rows, route)
                numbers = aggregator.of_rows(rows, pairs.ids, len(pairs.key_ids))
                payload[aggregator.name] = route.by_entry(pairs.key_ids, {"value": pairs.values, **numbers})
            else:
                payload[aggregator.name] = Partitioned(aggregator.of_rows(rows, route.ids, route.count), route.bounds)
        return payload

    def update(self, merger: Merger, totals: Totals) -> Payload:
        return {aggregator.name: merger.state(aggregator).as_table() for aggregator in self.aggregators}

    def lookup(self, question: Question) -> Payload:
        merger, asked, totals, answers = question.merger, question.payload, question.totals, {}
        keys = merger.ids[question.place]
        for aggregator, features in self.aggregators.items():
            state = merger.state(aggregator)
            if _is_asked_by_pair(aggregator, question.use, question.in_folds):
                pairs = state.pairs.ids[merger.rows_of(question.place, aggregator.name)]
                for name, feature in features:
                    if question.use is Use.ASK_IN_FOLD:
                        each = np.arange(len(pairs), dtype=np.int32)
                        answer = reply(asked[aggregator.name], each, feature.answer_some_pairs(state, totals, pairs))
                    else:
                        answer = reply(asked[aggregator.name], pairs, feature.answer_pairs(state, totals))
                    answers[name] = answer
            elif _is_finished_by_row(aggregator, question.use):
                answers[aggregator.name] = reply(asked[KEYS], keys, dict(state.numbers))
                counts = {"rows": np.array([totals.rows]), "real_rows": np.array([totals.real_rows])}
                answers[_TOTALS] = Partitioned.for_each(counts, asked[KEYS].runs)
            else:
                answers |= {name: reply(asked[KEYS], keys, feature.answer(state, totals)) for name, feature in features}
        return answers

    def attach(self, rows: Rows, use: Use, in_folds: bool, answers: Payload, route: Route) -> dict[str, pa.Array]:
        columns: dict[str, pa.Array] = {}
        for aggregator, features in self.aggregators.items():
            if _is_finished_by_row(aggregator, use):
                state = self._with_asking_rows(aggregator, rows, answers[aggregator.name], route)
                totals = Totals(**{name: int(as_numbers(n)[0]) for name, n in answers[_TOTALS].columns.items()})
                columns |= {f.name: f.finish(dict(f.answer(state, totals)), rows) for _, f in features}
                continue
            ids, count, collect = route.ids, route.count, route.collect if aggregator.is_spread else None
            if isinstance(aggregator, PairAggregator) and _is_asked_by_pair(aggregator, use, in_folds):
                pair_rows = self._asking_pairs if use is Use.ASK_AND_COUNT else _pairs
                pairs = pair_rows(aggregator, rows, route)
                ids, count, collect = pairs.ids, len(pairs.key_ids), None
            for name, feature in features:
                columns[feature.name] = feature.finish(onto_rows(answers[name], ids, count, collect), rows)
        return columns

    def _own_share(self, rows: Rows) -> tuple[Rows, Ids]:
        """Those of the asking rows that are in the source, and their places."""
        view = rows.once(("view", self.name), lambda: self.source.view(rows, self.source_needs))
        return view, np.arange(rows.count, dtype=np.int32) if view is rows or view.places is None else view.places

    def _asking_pairs(self, aggregator: PairAggregator, rows: Rows, route: Route) -> Pairs:
        view, places = self._own_share(rows)
        within = np.full(rows.count, -1, np.int32)
        within[places] = np.arange(view.count)
        return pair_up(route.ids, route.count, aggregator.values(view).pick(within))

    def _values_of_asking_rows(self, rows: Rows, route: Route) -> Payload:
        """As pairs that count no row."""
        payload = {}
        for aggregator in self.aggregators:
            if isinstance(aggregator, ValueCounts):
                pairs = self._asking_pairs(aggregator, rows, route)
                table: Table = {"value": pairs.values, "n": np.zeros(len(pairs.key_ids), np.int64)}
                payload[aggregator.name] = route.by_entry(pairs.key_ids, table)
        return payload

    def _cells_of_asking_rows(self, rows: Rows, route: Route) -> Payload:
        """As pairs that hold no label."""
        payload = {}
        for aggregator in self.label_sums:
            pairs = _pairs(aggregator, rows, route)
            no_labels = aggregator.of_rows(rows.as_batch(), pairs.ids, len(pairs.key_ids))
            payload[aggregator.name] = route.by_entry(pairs.key_ids, {"value": pairs.values, **no_labels})
        return payload

    def _with_asking_rows(self, aggregator: Aggregator, rows: Rows, told: Partitioned, route: Route) -> AggregateState:
        """A state for each row: its key's, and the row itself."""
        (view, places), each = self._own_share(rows), np.arange(rows.count, dtype=np.int32)
        parts = onto_rows(told, route.ids, route.count), aggregator.of_rows(view, places, rows.count)
        numbers = aggregator.merge(Stack([*map(Partitioned.whole, parts)]), np.tile(each, 2), rows.count)
        return AggregateState(numbers | {ADDED_ROWS: np.bincount(places, minlength=rows.count)}, rows.count)


def _is_asked_by_pair(aggregator: Aggregator, use: Use, in_folds: bool) -> bool:
    """A training row's encoding depends on its fold, and a row that counts itself adds its own value."""
    if isinstance(aggregator, LabelSums):
        return use is Use.ASK_IN_FOLD or (in_folds and use.feeds)
    return isinstance(aggregator, PairAggregator) and use is Use.ASK_AND_COUNT


def _is_finished_by_row(aggregator: Aggregator, use: Use) -> bool:
    return use is Use.ASK_AND_COUNT and not isinstance(aggregator, PairAggregator)


def _pairs(aggregator: PairAggregator, rows: Rows, route: Route) -> Pairs:
    if route.is_by_row and not aggregator.skips_missing:
        return Pairs(route.ids, np.arange(route.count, dtype=np.int32), aggregator.values(rows)[route.order])
    keys = route.by_value(aggregator.values(rows)) if aggregator.is_spread else route.ids
    return aggregator.pairs(rows, keys, route.count)
