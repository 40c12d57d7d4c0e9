"""A left join as a round trip. Only the side table's rows move; each split gets its joined columns as a sidecar."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.job import Role
from keyfold.engine import hashing
from keyfold.engine.arrays import gather, present, to_arrow
from keyfold.engine.grouping import sort_by
from keyfold.engine.messages import KEYS, Message, Parcel, Part
from keyfold.engine.pool import Pool, key_part
from keyfold.engine.reader import RowReader, Sidecar
from keyfold.engine.routing import CHECK, Route
from keyfold.engine.rows import Key, Rows
from keyfold.engine.runners import Trip
from keyfold.errors import InputError
from keyfold.io.parquet import part_name, write_table
from keyfold.io.splits import Split
from keyfold.io.types import decoded, without_nan

_JOIN, _VALUES = "join", "values"


@dataclass(frozen=True)
class JoinTrip(Trip):
    reader: RowReader
    splits: Sequence[Split]  # The side table's come last.
    buckets: int
    side: Role
    key: Key
    sidecar: Sidecar

    @property
    def split_count(self) -> int:
        return len(self.splits)

    @property
    def bucket_count(self) -> int:
        return self.buckets

    def _route(self, split: Split) -> Route:
        return Route.of(Rows(split.rows, self.reader.read_stored(split, self.key)).groups(self.key), self.buckets, ())

    def summarise(self, split: int) -> list[pa.Buffer]:
        if self.splits[split].role == self.side:
            parcels = self._offer(self.splits[split])
        else:
            tables = self._route(self.splits[split]).tables()
            parcels = [{name: parts[bucket] for name, parts in tables.items()} for bucket in range(self.buckets)]
        return [Message(parcels={_JOIN: parcel}).pack() for parcel in parcels]

    def _offer(self, split: Split) -> list[Parcel]:
        """The side table's rows by bucket. As in SQL, one with a missing key joins nothing."""
        columns = replace(self.reader, sidecars=()).read_stored(split, [*self.key, *self.sidecar.names])
        groups = Rows(split.rows, columns).groups(self.key)
        buckets = gather(hashing.deal(groups.hashes(), self.buckets), groups.ids)
        for name in self.key:
            buckets[~present(without_nan(decoded(columns[name])))] = self.buckets
        order, bounds = sort_by(buckets, self.buckets + 1)
        parcels = []
        for bucket in range(self.buckets):
            rows = to_arrow(order[bounds[bucket] : bounds[bucket + 1]])
            keys, values = (
                [decoded(pc.take(columns[n], rows)) for n in names] for names in (self.key, self.sidecar.names)
            )
            parcels.append({KEYS: key_part(keys), _VALUES: key_part(values)})
        return parcels

    def merge(self, bucket: int, messages: Sequence[pa.Buffer]) -> tuple[list[pa.Buffer], bytes]:
        parcels = [Message.unpack(message).parcels[_JOIN] for message in messages]
        pool, asking = Pool(parcels), sum(split.role != self.side for split in self.splits)
        bounds = pool.bounds(KEYS)
        offered = pool.groups.ids[bounds[asking] :]
        if len(repeated := np.flatnonzero(np.bincount(offered) > 1)):
            value = ", ".join(str(key.decode()[repeated[0]]) for key in pool.groups.keys)
            raise InputError(
                f"data.{self.side}: the side table has several rows with {', '.join(self.key)} = {value}, which would "
                "multiply rows. Keep one row for each key."
            )
        row_of_key = np.full(pool.groups.count, -1, np.int32)
        row_of_key[offered] = np.arange(len(offered))
        values = _concatenate([parcel[_VALUES] for parcel in parcels[asking:]])
        answers = [Message() for _ in parcels]
        for number in range(asking):
            rows = gather(row_of_key, pool.groups.ids[bounds[number] : bounds[number + 1]])
            found = {name: pc.take(column, to_arrow(rows, rows >= 0)) for name, column in values.items()}
            answers[number].parcels[_JOIN] = {CHECK: parcels[number][CHECK], _VALUES: found}
        return [answer.pack() for answer in answers], b""

    def attach(self, split: int, answers: Sequence[pa.Buffer]) -> bytes:
        if self.splits[split].role != self.side:
            parcels = [Message.unpack(answer).parcels[_JOIN] for answer in answers]
            route = self._route(self.splits[split])
            route.check(parcels)
            values = _concatenate([parcel[_VALUES] for parcel in parcels]).values()
            table = pa.table([pc.take(column, to_arrow(route.ids)) for column in values], list(self.sidecar.names))
            write_table(table, self.sidecar.folder / part_name(self.splits[split].number), for_people=False)
        return b""


def _concatenate(parts: Sequence[Part]) -> Part:
    return {name: pa.concat_arrays([part[name] for part in parts]) for name in parts[0]}
