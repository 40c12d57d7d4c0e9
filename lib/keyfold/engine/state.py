"""The saved state: every key's merged measures, as parquet files by bucket."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from keyfold.config.job import Role
from keyfold.engine.messages import Parcel
from keyfold.engine.totals import Totals
from keyfold.io.inputs import Types
from keyfold.io.location import Location
from keyfold.io.parquet import Written, part_name, write_table
from keyfold.io.staging import digest

KEYS = "keys"


class StateFacts(BaseModel):
    """What the files' contents depend on."""

    buckets: int
    hot: dict[str, list[int]]
    totals: Totals


@dataclass(frozen=True)
class Layer:
    """The state that one run wrote.

    An exchange's tables that have a row for each key share one file. Each table of pairs has a file of its own.
    """

    folder: Location

    def _file(self, exchange: str, table: str, bucket: int) -> Location:
        return self.folder / digest(exchange, table) / part_name(bucket)

    def save(self, exchange: str, bucket: int, state: Parcel) -> list[Written]:
        files: dict[str, dict[str, pa.Array]] = {}
        for table, part in state.items():
            columns = files.setdefault(table if "owner" in part else KEYS, {})
            columns |= {f"{table}.{name}": column for name, column in part.items()}
        return [
            write_table(_as_table(columns), self._file(exchange, table, bucket), for_people=False)
            for table, columns in files.items()
        ]

    def load(self, exchange: str, bucket: int, tables: Collection[str]) -> Parcel:
        parcel: Parcel = {table: {} for table in (KEYS, *tables)}
        for table in parcel:
            if not parcel[table]:
                with self._file(exchange, table, bucket).open() as source:
                    file = pq.ParquetFile(source)
                    names = [name for name in file.schema_arrow.names if name.rpartition(".")[0] in parcel]
                    for name, column in zip(names, file.read(names, use_threads=False).columns, strict=True):
                        owner, _, field = name.rpartition(".")
                        parcel[owner][field] = column.combine_chunks()
        return parcel

    def save_facts(self, facts: StateFacts, types: Mapping[Role, Types]) -> None:
        (self.folder / "state.json").write(facts.model_dump_json(indent=1).encode())
        for role, columns in types.items():
            write_table(pa.schema(columns).empty_table(), self.folder / f"{role}-types.parquet")

    def facts(self) -> StateFacts:
        return StateFacts.model_validate_json((self.folder / "state.json").read())

    def types(self, role: Role) -> Types:
        with (self.folder / f"{role}-types.parquet").open() as file:
            return {field.name: field.type for field in pq.read_schema(file)}


def _as_table(columns: dict[str, pa.Array]) -> pa.Table:
    """A column declared to have no nulls is written and read much faster."""
    fields = [
        pa.field(name, c.type, nullable=bool(c.null_count) or pa.types.is_null(c.type)) for name, c in columns.items()
    ]
    return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))
