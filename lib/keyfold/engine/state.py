"""The saved state: every key's merged measures, as parquet files by bucket.

A full build writes one layer, and each append adds a layer with only its own rows' keys.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from keyfold.config.job import Role
from keyfold.engine.arrays import narrowed, take
from keyfold.engine.kernel import Hashes, Ids, kernel
from keyfold.engine.parcels import KEYS, Column, Parcel, Part, Table, as_arrow
from keyfold.engine.totals import Totals
from keyfold.io.arrays import raw
from keyfold.io.digest import digest
from keyfold.io.inputs import Types
from keyfold.io.location import Location
from keyfold.io.parquet import Written, part_name, write_own, write_table

MOST_LAYERS = 8


class StateFacts(BaseModel):
    """What is true of the state up to and including a layer."""

    buckets: int
    split_rows: int
    hot: dict[str, list[int]]
    totals: Totals
    roles: list[Role]
    surveys: list[str]


@dataclass(frozen=True)
class Layer:
    """The state that one run wrote.

    An exchange's tables that have a row for each key share one file. Each table with an `owner` has a file of its own.
    """

    folder: Location

    def _file(self, exchange: str, table: str, bucket: int) -> Location:
        return self.folder / digest(exchange, table) / part_name(bucket)

    def save(self, exchange: str, bucket: int, state: Parcel) -> list[Written]:
        files: dict[str, dict[str, pa.Array]] = {}
        for table, part in state.items():
            columns = files.setdefault(table if "owner" in part.columns else KEYS, {})
            columns |= {f"{table}.{name}": _stored(column) for name, column in part.columns.items()}
        return [write_own(_as_table(columns), self._file(exchange, table, bucket)) for table, columns in files.items()]

    def load(self, exchange: str, bucket: int, tables: Collection[str], hashes: Hashes | None = None) -> Parcel:
        """The keys and `tables`. With `hashes`, only the keys that have one of them."""
        with self._file(exchange, KEYS, bucket).open() as source:
            file = pq.ParquetFile(source, pre_buffer=not self.folder.is_local)
            keys = None if hashes is None else _places_of(hashes, raw(_column(file, f"{KEYS}.hash")))
            if keys is not None and not len(keys):
                return {}
            parcel = _read(file, {KEYS, *tables}, keys)
        for table in set(tables) - parcel.keys():
            with self._file(exchange, table, bucket).open() as source:
                file = pq.ParquetFile(source, pre_buffer=not self.folder.is_local)
                parcel[table] = _read(file, {table}, None)[table] if keys is None else _read_owned(file, table, keys)
        return {table: Part.whole(columns) for table, columns in parcel.items()}

    def save_facts(self, facts: StateFacts, types: Mapping[Role, Types], found: Mapping[str, pa.Table]) -> None:
        (self.folder / "state.json").write(facts.model_dump_json(indent=1).encode())
        for role in facts.roles:
            write_table(pa.Table.from_batches([], pa.schema(types[role])), self._types_file(role))
        for survey in facts.surveys:
            write_own(found[survey], self.folder / f"{survey}.parquet")

    def findings(self) -> dict[str, pa.Table]:
        found = {}
        for survey in self.facts().surveys:
            with (self.folder / f"{survey}.parquet").open() as file:
                found[survey] = pq.ParquetFile(file).read()
        return found

    def facts(self) -> StateFacts:
        return StateFacts.model_validate_json((self.folder / "state.json").read())

    def types(self) -> dict[Role, Types]:
        types = {}
        for role in self.facts().roles:
            with self._types_file(role).open() as file:
                types[role] = {field.name: field.type for field in pq.read_schema(file)}
        return types

    def _types_file(self, role: Role) -> Location:
        return self.folder / f"{digest('types', role)}.parquet"


def layers_to_keep(layers: Sequence[Layer]) -> int:
    """How many of the oldest layers an append leaves alone. The rest it folds into its own.

    The first, largest layer is rewritten only once the others together hold half as many rows.
    """
    if len(layers) < MOST_LAYERS:
        return len(layers)
    return 1 if layers[-1].facts().totals.rows < 1.5 * layers[0].facts().totals.rows else 0


def _stored(column: Column) -> pa.Array:
    """Keys and values keep their types. A measure's numbers are widened again when they are merged."""
    return as_arrow(narrowed(column) if isinstance(column, np.ndarray) else column)


def _as_table(columns: dict[str, pa.Array]) -> pa.Table:
    """A column declared to have no nulls is written and read much faster."""
    fields = [
        pa.field(name, c.type, nullable=bool(c.null_count) or pa.types.is_null(c.type)) for name, c in columns.items()
    ]
    return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))


def _column(file: pq.ParquetFile, name: str) -> pa.Array:
    column = file.read([name], use_threads=False).column(0)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _read(file: pq.ParquetFile, tables: Collection[str], rows: Ids | None) -> dict[str, Table]:
    parcel: dict[str, Table] = {}
    for stored in file.schema_arrow.names:
        table, _, name = stored.rpartition(".")
        if table in tables and not (name == "owner" and rows is not None):
            column = _column(file, stored)
            parcel.setdefault(table, {})[name] = column if rows is None else take(column, rows)
    return parcel


def _read_owned(file: pq.ParquetFile, table: str, keys: Ids) -> Table:
    """The rows that belong to some keys, with their owners numbered among those keys."""
    owners = raw(_column(file, f"{table}.owner"))
    starts, stops = np.searchsorted(owners, keys), np.searchsorted(owners, keys, side="right")
    new_owners = np.repeat(np.arange(len(keys), dtype=np.int32), stops - starts)
    rows = np.arange(len(new_owners)) + (stops - np.cumsum(stops - starts))[new_owners]
    return _read(file, {table}, rows.astype(np.int32))[table] | {"owner": new_owners}


@kernel
def _places_of(wanted: Hashes, saved: Hashes) -> Ids:
    """Where `saved` may hold a wanted hash. A few false hits only add keys that nobody asks about."""
    mask = 1 << 16
    while mask < 256 * len(wanted) and mask < 1 << 26:
        mask *= 2
    marked = np.zeros(mask, np.bool_)
    for hash_ in wanted:
        marked[hash_ & np.uint64(mask - 1)] = True
    places, count = np.empty(len(saved), np.int32), 0
    for place, hash_ in enumerate(saved):
        places[count] = place
        count += marked[hash_ & np.uint64(mask - 1)]
    return places[:count]
