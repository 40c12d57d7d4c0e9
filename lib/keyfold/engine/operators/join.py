"""Left joins, as operators: a side table's rows are the state of their keys, and other rows look them up."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.config.tables import place_of
from keyfold.engine.aggregates.base import Aggregator
from keyfold.engine.aggregates.merger import Merger
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.input.label_table import LISTED, LISTED_AT, as_lists
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.kernels.arrays import gather, take
from keyfold.engine.kernels.grouping import code, sort_by
from keyfold.engine.kernels.kernel import Flags, Ids
from keyfold.engine.operators.answers import onto_rows
from keyfold.engine.operators.base import Operator, OperatorFeature, Question, Use
from keyfold.engine.shuffle.payload import KEY_ID, KEYS, Partitioned, Payload, key_columns
from keyfold.engine.shuffle.routing import Route
from keyfold.errors import InputError
from keyfold.io.arrays import present, raw, to_arrow
from keyfold.io.types import conform, decoded, without_nan

_ROWS = "joined rows"


@dataclass(frozen=True)
class JoinedColumns(OperatorFeature):
    """What one side table adds to the rows that it is joined to."""

    key: Key
    columns: tuple[pa.Field, ...]

    @property
    def needs(self) -> Sequence[str]:
        return self.key

    @property
    def source_needs(self) -> Sequence[str]:
        return (*self.key, *(column.name for column in self.columns))

    @property
    def operator_identity(self) -> tuple[object, ...]:
        return ("join", *self.key)

    def operator_for(self, features: Sequence[Any], stage: int) -> "Join":
        return Join(features, stage)


@dataclass(frozen=True)
class Join(Operator):
    """A key has one row at most."""

    features: Sequence[JoinedColumns]

    @property
    def key(self) -> Key:
        return self.features[0].key

    @property
    def aggregators(self) -> Collection[Aggregator]:
        return ()

    @property
    def outputs(self) -> list[str]:
        return [column.name for column in self.features[0].columns]

    def _values(self, rows: Rows) -> list[pa.Array]:
        return [rows.columns[name] for name in self.outputs]

    def _is_usable(self, rows: Rows) -> Flags:
        """As in SQL, a row with a missing key joins nothing."""
        return _are_present(rows, self.key)

    def send(self, rows: Rows, use: Use, route: Route) -> Payload:
        if not use.feeds:
            return {}
        ids, values = route.ids, self._values(rows)
        if not (is_usable := self._is_usable(rows)).all():
            usable = np.flatnonzero(is_usable).astype(np.int32)
            ids, values = gather(ids, usable), [take(column, usable) for column in values]
        return {_ROWS: route.by_bucket(ids, key_columns(values))}

    def _stored(self, merger: Merger) -> tuple[Ids, list[pa.Array]]:
        """The key of each of the side table's rows, and their columns."""
        stack = merger.stack(_ROWS)
        columns = [stack.values(str(number)) if stack.parts else pa.nulls(0) for number in range(len(self.outputs))]
        return merger.key_ids(_ROWS), columns

    def _row_of_each_key(self, merger: Merger, keys: Ids) -> Ids:
        if len(repeated := np.flatnonzero(np.bincount(keys) > 1)):
            value = ", ".join(str(column.decode()[repeated[0]]) for column in merger.groups.keys)
            raise InputError(
                f"{place_of(self.source.table)}: the side table has several rows with {', '.join(self.key)} = {value}, "
                "which would multiply rows. Keep one row for each key."
            )
        rows = np.full(merger.groups.count, -1, np.int32)
        rows[keys] = np.arange(len(keys))
        return rows

    def _in_order(self, merger: Merger, keys: Ids) -> Ids:
        rows = self._row_of_each_key(merger, keys)
        return rows[rows >= 0]

    def update(self, merger: Merger, totals: Totals) -> Payload:
        keys, columns = self._stored(merger)
        order = self._in_order(merger, keys)
        table = key_columns([decoded(take(column, order)) for column in columns])
        return {_ROWS: Partitioned.whole({KEY_ID: gather(keys, order), **table})}

    def _of_keys(self, merger: Merger, asking: Ids) -> list[pa.Array]:
        keys, columns = self._stored(merger)
        rows = gather(self._row_of_each_key(merger, keys), asking)
        return [column.take(to_arrow(rows, rows >= 0)) for column in columns]

    def lookup(self, question: Question) -> Payload:
        columns = self._of_keys(question.merger, question.merger.ids[question.place])
        return {_ROWS: Partitioned(key_columns(columns), question.payload[KEYS].bounds)}

    def attach(self, rows: Rows, use: Use, in_folds: bool, answers: Payload, route: Route) -> dict[str, pa.Array]:
        found = onto_rows(answers[_ROWS], route.ids, route.count).values()
        # A column may have been widened since its segment was fed.
        return {
            field.name: column if column.type == field.type else conform(column, field.type, (), field.name)
            for field, column in zip(self.features[0].columns, found, strict=True)
        }


@dataclass(frozen=True)
class LabelJoin(Join):
    """A row gets all the reports that a table of labels has for its id, in order of time."""

    @property
    def outputs(self) -> list[str]:
        return [LISTED, LISTED_AT]

    @property
    def _label(self) -> pa.Field:
        return self.features[0].columns[0]

    def _values(self, rows: Rows) -> list[pa.Array]:
        assert self.source.timing
        labels = conform(decoded(rows.columns[self._label.name]), self._label.type, (), f"tables.{self.source.name}")
        return [labels, to_arrow(self.source.timing.times(rows))]

    def _is_usable(self, rows: Rows) -> Flags:
        return _are_present(rows, [*self.key, self._label.name])

    def _in_order(self, merger: Merger, keys: Ids) -> Ids:
        return sort_by(keys, merger.groups.count)[0]

    def _of_keys(self, merger: Merger, asking: Ids) -> list[pa.Array]:
        keys, (labels, times) = self._stored(merger)
        labels, times = decoded(labels).cast(self._label.type), times.cast(pa.int64())
        # Of reports at one time the greatest label counts, so that the order of the files plays no part.
        order = np.lexsort([code(labels).ranks(), raw(times), keys]).astype(np.int32)
        is_last_of_its_time = np.ones(len(order), bool)
        is_last_of_its_time[:-1] = (np.diff(keys[order]) != 0) | (np.diff(raw(times)[order]) != 0)
        kept = order[is_last_of_its_time]
        lists = (as_lists(take(column, kept), keys[kept], merger.groups.count) for column in (labels, times))
        return [take(column, asking) for column in lists]

    def attach(self, rows: Rows, use: Use, in_folds: bool, answers: Payload, route: Route) -> dict[str, pa.Array]:
        return dict(zip(self.outputs, onto_rows(answers[_ROWS], route.ids, route.count).values(), strict=True))


def _are_present(rows: Rows, names: Sequence[str]) -> Flags:
    return np.logical_and.reduce([present(without_nan(decoded(rows.columns[name]))) for name in names])
