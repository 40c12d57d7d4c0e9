"""Writes to a table in Spark's catalog, with Spark's own writer.

Spark copies out the columns that tell some of the table's rows apart, with a digest of each whole row. Rows are then
removed by their digests: in a Delta or Iceberg table by one MERGE, and in any other by overwriting their partitions.
"""

import json
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pyarrow as pa

from keyfold.errors import InputError, KeyfoldError
from keyfold.io import spark_types
from keyfold.io.arrays import to_arrow
from keyfold.io.catalog import EXACT_TIMES, for_spark, write_rows
from keyfold.io.catalog_files import PLAIN_NAME, details
from keyfold.io.lakes.snapshot import located
from keyfold.io.lakes.writing import Bounds, Change, DataFile, Flags, ParquetFile, Table, Writer, unwritable
from keyfold.io.location import Location
from keyfold.io.parquet import write_table
from keyfold.io.spark_calls import configured, failures_explained
from keyfold.io.spark_types import quoted

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_DIGEST, _COUNT = "keyfold_digest", "keyfold_count"
_WITH_COMMITS = ("delta", "iceberg")
_READING = {
    "spark.sql.parquet.inferTimestampNTZ.enabled": "true",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.variable.substitute": "false",  # Or it would put a setting in the place of `${name}` in users' text.
    "spark.sql.orc.filterPushdown": "false",  # It misses rows whose times are finer than milliseconds.
    "hive.exec.dynamic.partition.mode": "nonstrict",
}
_REFUSALS = r"(DELTA_(VIOLATE|NOT_NULL|CANNOT_MODIFY|EXCEED)|EXCEED_LIMIT_LENGTH|NOT_NULL_ASSERT_VIOLATION).*"
_OVERWRITING = "spark.sql.sources.partitionOverwriteMode"


class CatalogOut(Table):
    def __init__(self, spark: "SparkSession", name: str) -> None:
        if not PLAIN_NAME.fullmatch(name):  # The name goes into queries.
            raise InputError(f'"{name}" is no name of a table. Write table:DATABASE.NAME, with odd names in backticks.')
        self._spark, self._name = spark, name
        self.refresh()

    def __str__(self) -> str:
        return f'the table "{self._name}"'

    def refresh(self) -> None:
        self.schema = self.location = None
        with self._explained():
            if not self._spark.catalog.tableExists(self._name):
                return
            self._spark.catalog.refreshTable(self._name)
            facts, declared = details(self._spark, self._name), self._spark.table(self._name).schema
            self._provider, self._partition_by = facts.get("Provider", "").lower(), []
            if self._provider not in _WITH_COMMITS:
                self._check_files(facts)
                self._partition_by = [c.name for c in self._spark.catalog.listColumns(self._name) if c.isPartition]
        self.location = location_in(facts)
        types = [spark_types.arrow_type(column["type"]) or pa.null() for column in declared.jsonValue()["fields"]]
        self.schema = pa.schema(pa.field(c.name, type_, c.nullable) for c, type_ in zip(declared, types, strict=True))
        self._types, self.required = {c.name: c.dataType.simpleString() for c in declared}, self._partition_by

    def _check_files(self, facts: dict[str, str]) -> None:
        from keyfold.io.lakes.roots import table_around

        remedy = "Name a Delta, Iceberg, parquet or ORC table."
        is_typed = self._provider in ("parquet", "orc") or re.search("Parquet|Orc", facts.get("Serde Library", ""))
        if not is_typed or "hoodie" in facts.get("InputFormat", "").lower():
            kind = f"a {self._provider} table" if self._provider else "a view, or a table with rules of access"
            raise unwritable(self, f"is {kind}, in which rows cannot be replaced safely", remedy)
        if "partitionoverwritemode=static" in facts.get("Storage Properties", "").lower():
            raise unwritable(self, "can only be overwritten whole", "Unset its option partitionOverwriteMode.")
        if (folder := location_in(facts)) and folder.is_local and (lake := table_around(folder)):
            raise unwritable(self, f"is {lake}, which this session takes for plain files", "Name its folder.")

    def files(self, bounds: Sequence[Bounds], columns: Sequence[str], work: Location) -> list[DataFile]:
        if not (self.schema and bounds):
            return []
        chosen = ", ".join([*map(quoted, columns), f"{self._digest} AS {_DIGEST}"])
        with self._explained():
            write_rows(
                self._spark.sql(f"SELECT {chosen} FROM {self._name} t WHERE {self._within(bounds)}"), work / "old"
            )
        return [ParquetFile(work / "old" / name) for name in (work / "old").files() if name.endswith(".parquet")]

    def writer(self, change: Change) -> Writer:
        return _StagingWriter(change.work)

    def commit(self, change: Change) -> None:
        if not (change.added and (self.schema or any(kind == "new" for kind in change.added))):
            return
        with self._explained():
            new = self._read(change.work / "new") if "new" in change.added else None
            if not self.schema:
                assert new is not None
                new.write.partitionBy(*change.partition_by).saveAsTable(self._name)
                return
            if new is not None and len(change.added_columns):
                added = (f"{quoted(name)} {_sql_type(new, name)}" for name in change.added_columns.names)
                self._spark.sql(f"ALTER TABLE {self._name} ADD COLUMNS ({', '.join(added)})")
                self.refresh()
            if not change.removed:
                self._insert(new)
            elif self._provider in _WITH_COMMITS:
                self._merge(change, new)
            else:
                self._overwrite(change, new)

    def _insert(self, new: Any) -> None:
        with self._view(new) as view:
            self._spark.sql(f"INSERT INTO {self._name} ({', '.join(map(quoted, new.columns))}) SELECT * FROM {view}")

    def _removal(self, change: Change, new: "DataFrame | None") -> tuple["DataFrame", "DataFrame"]:
        """The digests to remove, and the rows to add. Of rows that are equal in every column, some may have to stay."""
        from pyspark.sql import Window, functions

        gone = self._read(change.work / "gone").groupBy(_DIGEST).agg(functions.count("*").alias(_COUNT))
        old = self._spark.sql(
            f"SELECT *, {self._digest} AS {_DIGEST} FROM {self._name} t WHERE {self._within(change.bounds)}"
        )
        place = functions.row_number().over(Window.partitionBy(_DIGEST).orderBy(_DIGEST))
        twins = old.join(gone, _DIGEST).withColumn(_COUNT, place - functions.col(_COUNT)).where(f"{_COUNT} > 0")
        twins = twins.drop(_DIGEST, _COUNT)
        if new is None or not twins.isEmpty():
            new = twins if new is None else twins.unionByName(new, allowMissingColumns=True)
        return gone.drop(_COUNT), new

    def _merge(self, change: Change, new: "DataFrame | None") -> None:
        gone, rows = self._removal(change, new)
        names = [*map(quoted, rows.columns)]
        with self._view(rows.unionByName(gone, allowMissingColumns=True)) as view:
            self._spark.sql(
                f"MERGE INTO {self._name} t USING {view} s "
                f"ON s.{_DIGEST} = {self._digest} AND ({self._within(change.bounds)}) WHEN MATCHED THEN DELETE "
                f"WHEN NOT MATCHED AND s.{_DIGEST} IS NULL "
                f"THEN INSERT ({', '.join(names)}) VALUES ({', '.join(f's.{name}' for name in names)})"
            )

    def _overwrite(self, change: Change, new: "DataFrame | None") -> None:
        """Such a table has no commits. All that its partitions are to hold is saved first, for `recover` to finish."""
        from pyspark.sql import functions

        gone, rows = self._removal(change, new)
        old = self._spark.sql(f"SELECT *, {self._digest} AS {_DIGEST} FROM {self._name} t")
        if names := [*map(quoted, self._partition_by)]:
            losing = old.where(self._within(change.bounds)).join(gone, _DIGEST).select(names)
            spelled = losing.union(rows.select(names)).selectExpr(*(f"CAST({name} AS STRING)" for name in names))
            touched = [tuple(row) for row in spelled.distinct().collect()]
            old = old.where(" OR ".join(self._is_partition(values) for values in touched))
        else:
            touched = [()]
        rows = old.join(gone, _DIGEST, "left_anti").drop(_DIGEST).unionByName(rows, allowMissingColumns=True)
        write_rows(rows.select([functions.col(quoted(name)) for name in self._types]), change.work / "partitions")
        (change.work / "partitions").sync_all()
        (change.work / "partitions.json").write(json.dumps(touched).encode())
        self.recover(change.token, change.work)

    def recover(self, token: uuid.UUID, work: Location) -> None:
        self.refresh()
        if not (self.schema and (work / "partitions.json").exists()):
            return
        names = [*map(quoted, self._partition_by)]
        with self._explained():
            rows = self._read(work / "partitions")
            spelled = rows.selectExpr(*(f"CAST({name} AS STRING)" for name in names), "1").distinct().collect()
            emptied = {*map(tuple, json.loads((work / "partitions.json").read()))} - {tuple(r[:-1]) for r in spelled}
            with self._view(rows) as view, configured(self._spark, {_OVERWRITING: "dynamic"}):
                if names and str(self._spark.conf.get(_OVERWRITING)).lower() != "dynamic":
                    raise unwritable(self, "can only be overwritten whole in this session", "Name a Delta table.")
                columns = ", ".join(map(quoted, rows.columns))
                self._spark.sql(f"INSERT OVERWRITE {self._name} ({columns}) SELECT * FROM {view}")
                others = ", ".join(quoted(name) for name in rows.columns if name not in self._partition_by)
                for values in emptied if names else ():
                    partition = ", ".join(f"{n} = {_literal(value)}" for n, value in zip(names, values, strict=True))
                    with configured(self._spark, {_OVERWRITING: "static"}):
                        self._spark.sql(
                            f"INSERT OVERWRITE {self._name} PARTITION ({partition}) ({others}) "
                            f"SELECT {others} FROM {view} WHERE false"
                        )
        (work / "partitions.json").delete()

    @property
    def _digest(self) -> str:
        """Of a row of the table `t`. Missing values are left out, so a column that is added does not change it."""
        options = {**EXACT_TIMES, "ignoreNullFields": "true"}
        spelled = ", ".join(f"{_literal(name)}, {_literal(value)}" for name, value in options.items())
        return f"sha2(to_json(struct({', '.join(f't.{quoted(name)}' for name in self._types)}), map({spelled})), 256)"

    def _within(self, bounds: Sequence[Bounds]) -> str:
        def between(name: str, ends: pa.Array) -> str:
            low, high = (self._value(name, end) for end in ends.cast(pa.string()).to_pylist())
            return f"(t.{quoted(name)} BETWEEN {low} AND {high} OR t.{quoted(name)} IS NULL)"

        return " OR ".join(f"({' AND '.join(between(*pair) for pair in each.items()) or 'true'})" for each in bounds)

    def _is_partition(self, values: Sequence[str | None]) -> str:
        pairs = zip(self._partition_by, values, strict=True)
        return " AND ".join(f"{quoted(name)} <=> {self._value(name, value)}" for name, value in pairs)

    def _value(self, name: str, spelled: str | None) -> str:
        return f"CAST({_literal(spelled)} AS {self._types[name]})"

    def _read(self, folder: Location) -> "DataFrame":
        """File by file, since Spark skips a folder whose name starts with an underscore."""
        return self._spark.read.parquet(*(for_spark(folder / n) for n in folder.files() if n.endswith(".parquet")))

    @contextmanager
    def _view(self, rows: "DataFrame") -> Iterator[str]:
        rows.createTempView(name := f"keyfold_{uuid.uuid4().hex}")
        try:
            yield name
        finally:
            self._spark.catalog.dropTempView(name)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from pyspark.errors import AnalysisException

        try:
            with failures_explained(), configured(self._spark, _READING):
                yield
        except KeyfoldError as error:
            if re.search("LOCATION_ALREADY_EXISTS", str(error.__cause__)):
                raise InputError(
                    f"{self} is not in this session's catalog, but its folder exists. Spark's own catalog lasts for "
                    "one session: set spark.sql.catalogImplementation=hive, or write to delta://PATH."
                ) from None
            is_refusal = re.search(_REFUSALS, str(error.__cause__))
            if not (is_refusal or isinstance(error.__cause__, AnalysisException)):
                raise
            cause = is_refusal[0] if is_refusal else str(error.__cause__).strip().splitlines()[0]
            raise InputError(f"Spark cannot write to {self}: {cause[:500]}") from None


@dataclass(frozen=True)
class _StagingWriter(Writer):
    work: Location

    def add(self, rows: pa.Table, label: str) -> list[Any]:
        write_table(rows, self.work / "new" / f"part-{label}.parquet")
        return ["new"]

    def remove(self, rows: pa.Table, is_removed: Flags, label: str) -> list[Any]:
        write_table(rows.select([_DIGEST]).filter(to_arrow(is_removed)), self.work / "gone" / f"part-{label}.parquet")
        return ["gone"]


def location_of(spark: "SparkSession", name: str) -> Location | None:
    """The folder of a table, if it exists and has one."""
    with failures_explained():
        return (
            location_in(details(spark, name))
            if PLAIN_NAME.fullmatch(name) and spark.catalog.tableExists(name)
            else None
        )


def location_in(facts: dict[str, str]) -> Location | None:
    return located(unquote(facts["Location"]), Location("", "/")) if "Location" in facts else None


def _sql_type(rows: "DataFrame", name: str) -> str:
    return _spelled(rows.schema[name].dataType.jsonValue())


def _spelled(type_: Any) -> str:
    """A type in Spark's JSON, as SQL. The names of a struct's fields are users' text."""
    if isinstance(type_, str):
        return type_
    if type_["type"] == "struct":
        return f"struct<{', '.join(quoted(f['name']) + ': ' + _spelled(f['type']) for f in type_['fields'])}>"
    parts = (type_[key] for key in ("elementType", "keyType", "valueType") if key in type_)
    return f"{type_['type']}<{', '.join(map(_spelled, parts))}>"


def _literal(text: str | None) -> str:
    return "NULL" if text is None else "'" + re.sub(r"[\\']", lambda sign: f"\\u{ord(sign[0]):04x}", text) + "'"
