"""A left join as a shuffle job. Only the side table's rows move; each split gets its joined columns as a sidecar."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.config.tables import OWN_ROLES, Role, place_of
from keyfold.engine.aggregates.merger import Merger
from keyfold.engine.input.label_table import LISTED, LISTED_AT, as_lists
from keyfold.engine.input.reader import Sidecar
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.input.source import Selection
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.arrays import gather, take
from keyfold.engine.kernels.grouping import Groups, code, sort_by
from keyfold.engine.kernels.kernel import Flags, Ids
from keyfold.engine.operators.answers import onto_rows
from keyfold.engine.operators.rows_job import RowsJob
from keyfold.engine.shuffle.payload import KEYS, Partitioned, Payload, as_arrow, key_columns
from keyfold.engine.shuffle.routing import CHECK, Route
from keyfold.engine.shuffle.serialization import Inbox, pack
from keyfold.errors import InputError
from keyfold.io.arrays import present, raw, to_arrow
from keyfold.io.parquet import part_name, write_own
from keyfold.io.splits import Split
from keyfold.io.types import conform, decoded, without_nan

_ASKED, _OFFERED, _VALUES = "asked", "offered", "values"


@dataclass(frozen=True)
class JoinJob(RowsJob):
    side: Role
    key: Key
    sidecar: Sidecar
    side_names: Mapping[str, str]  # For each key or joined column, its name in the side table.
    casts: Mapping[str, pa.DataType]  # For keys whose two types hash differently, the type for both.

    def _route(self, split: Split) -> Route:
        # Only a table of labels is joined by a column that may be derived.
        selection = Selection(self.reader.selection.derived if split.role in OWN_ROLES else {})
        rows = Rows(split.rows, self.reader.read_stored(split, selection.with_sources(self.key)))
        keys = self._cast(selection.apply(rows, self.key).columns)
        return Route.cheapest(Rows(rows.count, keys), self.key, self.buckets, ())

    def _cast(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        where = place_of(self.side)
        return columns | {name: conform(columns[name], type_, (), where) for name, type_ in self.casts.items()}

    def _side_columns(self, split: Split) -> dict[str, pa.Array]:
        stored = self.reader.read_stored(split, set(self.side_names.values()))
        return {name: stored[side_name] for name, side_name in self.side_names.items()}

    def summarise(self, split: int) -> list[pa.Buffer]:
        rows = self.splits[split]
        payload = (_OFFERED, self._offer(rows)) if rows.role == self.side else (_ASKED, self._route(rows).tables())
        return pack([payload], self.buckets)

    def _offer(self, split: Split) -> Payload:
        """The side table's rows by bucket."""
        columns = self._cast(self._side_columns(split))
        buckets = hashing.deal(hashing.hash_rows([columns[name] for name in self.key]), self.buckets)
        buckets[~has_key(columns, self.key)] = self.buckets
        order, _, bounds = sort_by(buckets, self.buckets + 1)
        return {
            table: Partitioned(
                key_columns([take(columns[name], order[: bounds[-2]]) for name in names]), bounds[:-1].astype(int)
            )
            for table, names in ((KEYS, self.key), (_VALUES, self.sidecar.names))
        }

    def merge(self, bucket: int, messages: Sequence[pa.Buffer]) -> tuple[list[pa.Buffer], bytes]:
        inbox = Inbox(messages)
        asked, offered = inbox.payload(_ASKED), inbox.payload(_OFFERED)
        if not offered:  # The side table has no rows yet.
            found = self._nothing(len(asked[KEYS]))
        else:
            found = self._found(Merger([asked, offered]), [*map(as_arrow, offered[_VALUES].columns.values())])
        answer = {CHECK: asked[CHECK], _VALUES: Partitioned(key_columns(found), asked[KEYS].bounds)}
        return pack([(_ASKED, answer)], self.split_count), b""

    def _nothing(self, count: int) -> list[pa.Array]:
        return [pa.nulls(count)] * len(self.sidecar.names)

    def _found(self, merger: Merger, values: Sequence[pa.Array]) -> list[pa.Array]:
        """The joined columns of the keys that ask, which are the merger's first payload."""
        rows = gather(row_of_each_key(merger.groups, merger.ids[1], self.side, self.key), merger.ids[0])
        return [column.take(to_arrow(rows, rows >= 0)) for column in values]

    def attach(self, split: int, answers: Sequence[pa.Buffer]) -> bytes:
        if self.splits[split].role != self.side:
            found, route = Inbox(answers).payload(_ASKED), self._route(self.splits[split])
            route.check(found)
            table = pa.table([*onto_rows(found[_VALUES], route.ids, route.count).values()], list(self.sidecar.names))
            write_own(table, self.sidecar.folder / part_name(self.splits[split].number))
        return b""


@dataclass(frozen=True)
class LabelJoinJob(JoinJob):
    """Joins a table of labels by id. Each row gets all its entries, in order of time."""

    def _side_columns(self, split: Split) -> dict[str, pa.Array]:
        assert self.reader.label_source and self.reader.label_source.source.timing
        source, timing = self.reader.label_source.source, self.reader.label_source.source.timing
        wanted = [*self.key, target := self.reader.data.target]
        rows = source.view(self.reader.read(split, source.with_sources(wanted)), wanted)
        rows = rows.filter(present(without_nan(decoded(rows.columns[target]))))
        label = conform(decoded(rows.columns[target]), self.reader.label_source.type, (), f"tables.{source.name}")
        return rows.columns | {LISTED: label, LISTED_AT: to_arrow(timing.times(rows))}

    def _nothing(self, count: int) -> list[pa.Array]:
        assert self.reader.label_source
        return [pa.nulls(count, pa.list_(type_)) for type_ in (self.reader.label_source.type, pa.int64())]

    def _found(self, merger: Merger, values: Sequence[pa.Array]) -> list[pa.Array]:
        assert self.reader.label_source
        labels, times = decoded(values[0]).cast(self.reader.label_source.type), values[1].cast(pa.int64())
        asking, keys = merger.ids
        # Of entries at one time the greatest label counts, so that the order of the files plays no part.
        order = np.lexsort([code(labels).ranks(), raw(times), keys]).astype(np.int32)
        is_last_of_its_time = np.ones(len(order), bool)
        is_last_of_its_time[:-1] = (np.diff(keys[order]) != 0) | (np.diff(raw(times)[order]) != 0)
        kept = order[is_last_of_its_time]
        return [
            take(as_lists(take(column, kept), keys[kept], merger.groups.count), asking) for column in (labels, times)
        ]


def has_key(columns: Mapping[str, pa.Array], key: Key) -> Flags:
    """As in SQL, a side table's row with a missing key joins nothing."""
    return np.logical_and.reduce([present(without_nan(decoded(columns[name]))) for name in key])


def row_of_each_key(groups: Groups, offered: Ids, side: Role, key: Key) -> Ids:
    """Its place among the side table's rows, whose keys are `offered`, or -1."""
    if len(repeated := np.flatnonzero(np.bincount(offered) > 1)):
        value = ", ".join(str(column.decode()[repeated[0]]) for column in groups.keys)
        raise InputError(
            f"{place_of(side)}: the side table has several rows with {', '.join(key)} = {value}, which "
            "would multiply rows. Keep one row for each key."
        )
    rows = np.full(groups.count, -1, np.int32)
    rows[offered] = np.arange(len(offered))
    return rows
