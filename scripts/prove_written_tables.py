"""Has keyfold write Delta, Iceberg and catalog tables, and checks that Spark, DuckDB and Polars read the same rows.

    python scripts/prove_written_tables.py [TABLE ...]

Each table gets the same history: appends, a rollback and a corrected day, a delete and a compaction by Spark, a new
feature and backfills. It must then have the rows of a plain folder with that history. Spark is started as in
prove_lakes.py. DuckDB needs its delta and iceberg extensions, and `--duckdb` names a Python whose DuckDB has them.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from prove_lakes import start
from pyspark.sql import SparkSession

from keyfold.commands.append import append
from keyfold.commands.backfill import backfill
from keyfold.commands.rollback import rollback
from keyfold.commands.run import run
from keyfold.config.load import load_job
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError
from keyfold.io.lakes.iceberg import current_metadata_file
from keyfold.io.location import Location
from keyfold.progress import SILENT
from keyfold.runners.in_process import InProcessRunner
from keyfold.runners.spark import SparkRunner

ROWS = 200
COLUMNS = "(id BIGINT, at TIMESTAMP, card INT, part STRING, amount DOUBLE, remark STRING)"
DATED = COLUMNS.replace("remark STRING", "at_date DATE")
GENERATED = COLUMNS.replace("remark STRING", "tens BIGINT GENERATED ALWAYS AS (id * 10)")
DUCKDB = """
import sys, duckdb
kind, table, file = sys.argv[1:]
duckdb.sql(f"INSTALL {kind}; LOAD {kind}; SET TimeZone = 'UTC'")
duckdb.sql(f"FROM {kind}_scan(?)", params=[table]).write_parquet(file)
"""


@dataclass(frozen=True)
class Case:
    kind: str
    declared: str | None = None  # How Spark creates it. Otherwise keyfold does.
    by_name: bool = False
    on_spark: bool = False  # Whether keyfold's own tasks run there too.
    has_id: bool = True
    refusal: str | None = None


def delta(properties: str, partitions: str = "") -> str:
    return f"{COLUMNS} USING delta {partitions} TBLPROPERTIES ({properties})"


_MAPPED, _VECTORS = "'delta.columnMapping.mode'='name'", "'delta.enableDeletionVectors'='true'"
_ON_READ = "TBLPROPERTIES ('write.delete.mode'='merge-on-read', 'write.merge.mode'='merge-on-read')"
CASES = {
    "delta_new": Case("delta", on_spark=True),
    "delta_no_id": Case("delta", has_id=False),
    "delta_default": Case("delta", f"{COLUMNS} USING delta"),
    "delta_feed": Case("delta", delta("'delta.enableChangeDataFeed'='true'", "PARTITIONED BY (part)")),
    "delta_vectors": Case("delta", f"{DATED} USING delta PARTITIONED BY (at_date) TBLPROPERTIES ({_VECTORS})"),
    "delta_mapped": Case("delta", delta(_MAPPED), refusal="column mapping"),
    "delta_generated": Case("delta", f"{GENERATED} USING delta", refusal="generated columns"),
    "iceberg_default": Case("iceberg", f"{DATED} USING iceberg PARTITIONED BY (at_date)", on_spark=True),
    "iceberg_hidden": Case("iceberg", f"{COLUMNS} USING iceberg PARTITIONED BY (days(at), bucket(2, part)) {_ON_READ}"),
    "iceberg_3": Case("iceberg", f"{COLUMNS} USING iceberg TBLPROPERTIES ('format-version'='3')", refusal="version 3"),
    "named_delta": Case("delta", delta(f"{_MAPPED}, {_VECTORS}"), by_name=True, on_spark=True),
    "named_generated": Case("delta", f"{GENERATED} USING delta", by_name=True, has_id=False),
    "named_iceberg": Case("iceberg", by_name=True),
    "named_parquet": Case("parquet", by_name=True, has_id=False),
    "named_orc": Case("orc", f"{COLUMNS} USING orc", by_name=True),
    "named_hive": Case("hive", f"{COLUMNS} STORED AS PARQUET PARTITIONED BY (part)", by_name=True),
    "named_csv": Case("csv", f"{COLUMNS} USING csv", by_name=True, refusal="cannot be replaced safely"),
}


class WithSession(InProcessRunner):
    """Only the table's writer uses Spark, which is much quicker."""

    session: SparkSession

    def spark(self) -> SparkSession:
        return self.session


def payments(day: int, shifted: int = 0) -> pd.DataFrame:
    made = np.random.default_rng([day, shifted])
    at = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(
        (day + shifted) * 86_400 + 431.000_007 * np.arange(ROWS), "s"
    )
    rows = {"id": ROWS * day + np.arange(ROWS), "at": at.floor("us"), "card": made.integers(0, 20, ROWS)}
    rows |= {"part": made.choice(["007", "a b/%='"], ROWS), "amount": made.normal(size=ROWS)}
    return pd.DataFrame(rows | {"y": made.integers(0, 2, ROWS)})


def play(folder: Path, case: Case, out: str, runner: Runner, meddle=lambda: None) -> None:
    def define(*features: dict):
        data = {"train": "days", "target": "y", "time": "at"} | ({"id": "id"} if case.has_id else {})
        job = {"data": data, "features": [{"count": "card", "window": "2d"}, *features], "output": "out"}
        job |= {"model": {"max_rounds": 3}, "folds": {"count": 2}, "engine": {"split_rows": 150}}
        (folder / "job.yaml").write_text(yaml.safe_dump(job))
        run(load_job(folder / "job.yaml"), InProcessRunner(), SILENT)
        return load_job(folder / "job.yaml")

    def deliver(day: int, shifted: int = 0) -> None:
        payments(day, shifted).to_parquet(folder / f"days/{day}.parquet")

    (folder / "days").mkdir(parents=True)
    deliver(0), deliver(1)
    job = define()
    for day, shifted in (2, 0), (3, 5):
        deliver(day, shifted)
        append(job, out, runner, SILENT, accept=True)
    rollback(job, None)
    deliver(3)
    append(job, out, runner, SILENT, accept=True)
    meddle()
    job = define({"aggregate": "amount", "by": "card", "stats": ["mean"], "window": "2d"})
    backfill(job, out, runner, SILENT, "2024-01-03", "2024-01-04")
    backfill(job, out, runner, SILENT, "2024-01-02T12:00", "2024-01-04T06:00")


def read_by_all(spark: SparkSession, table: str, case: Case, duckdb: str, scratch: Path) -> dict[str, pa.Table]:
    found = {"Spark": spark.sql(f"SELECT * FROM {table}").toArrow()}
    if case.kind in ("delta", "iceberg") and not case.by_name:
        place = folder_of(spark, table)
        subprocess.run([duckdb, "-c", DUCKDB, case.kind, place, scratch / "duckdb.parquet"], check=True)
        found["DuckDB"] = pq.read_table(scratch / "duckdb.parquet")
        scan = (
            pl.scan_delta(place)
            if case.kind == "delta"
            else pl.scan_iceberg(str(current_metadata_file(Location.parse(place))))
        )
        found["Polars"] = scan.collect().to_arrow()
    return found


def folder_of(spark: SparkSession, table: str) -> str:
    facts = {row[0]: row[1] for row in spark.sql(f"DESCRIBE TABLE EXTENDED {table}").collect()}
    return facts["Location"].removeprefix("file:")


def prove(spark: SparkSession, folder: Path, name: str, case: Case, duckdb: str) -> str:
    table = f"{'files' if case.kind == 'iceberg' else 'spark_catalog'}.shop.{name}"
    if case.declared:
        spark.sql(f"CREATE TABLE {table} {case.declared}")
        out = folder_of(spark, table)
    elif not case.by_name:
        out, table = f"delta://{folder}/lake", f"delta.`{folder}/lake`"

    def meddle() -> None:
        """The backfill brings this row back."""
        if case.kind in ("delta", "iceberg"):
            spark.sql(f"REFRESH TABLE {table}")
            spark.sql(f"DELETE FROM {table} WHERE id = {2 * ROWS + 5}")
        if case.kind == "delta" and _VECTORS not in (case.declared or ""):
            spark.sql(f"OPTIMIZE {table}")

    runner = SparkRunner(lambda: spark) if case.on_spark else WithSession()
    runner.session = (lambda: spark) if case.on_spark else spark
    try:
        play(folder / "job", case, f"table:{table}" if case.by_name else out, runner, meddle)
    except InputError as error:
        if not (case.refusal and case.refusal in str(error) and spark.table(table).isEmpty()):
            raise
        return f"refused: {error}"
    assert not case.refusal, f"{name} was not refused"
    play(folder / "plain", case, str(folder / "scores"), InProcessRunner())
    files = map(pq.read_table, (folder / "scores").glob("*.parquet"))
    expected = pa.concat_tables(files, promote_options="default").sort_by("id")
    assert expected["id"].to_pylist() == [*range(ROWS + 101, 4 * ROWS)]
    spark.sql(f"REFRESH TABLE {table}")
    found = read_by_all(spark, table, case, duckdb, folder)
    for reader, rows in found.items():
        if rows.select(expected.column_names).sort_by("id").to_pylist() != expected.to_pylist():
            sys.exit(f"{reader} reads other rows in {name} than the folder has:\n{rows.sort_by('id')}\n{expected}")
        assert len(set(rows["scored_by"].to_pylist())) == 2
        if "at_date" in rows.column_names:
            assert rows["at_date"].to_pylist() == [
                time.date() for time in rows["at"].cast(expected["at"].type).to_pylist()
            ]
    for time in expected["at"].take([0, 99, len(expected) - 1]).to_pylist():  # A wrong statistic would hide the row.
        assert spark.sql(f"SELECT * FROM {table} WHERE at = timestamp'{time}'").count() == 1
    return f"{len(expected):,} rows, the same in {', '.join(found)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(CASES), metavar="TABLE", help=", ".join(CASES))
    parser.add_argument("--duckdb", default=sys.executable, metavar="PYTHON")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="keyfold-tables-") as name:
        spark = start(folder := Path(name), ["delta", "iceberg"])
        spark.conf.set("spark.sql.catalog.files", "org.apache.iceberg.spark.SparkCatalog")
        spark.conf.set("spark.sql.catalog.files.type", "hadoop")
        spark.conf.set("spark.sql.catalog.files.warehouse", str(folder / "files"))
        spark.conf.set("spark.sql.orc.filterPushdown", "false")  # It misses times that are finer than milliseconds.
        spark.sql("CREATE DATABASE shop")
        for table in arguments.tables:
            print(f"{table}: {prove(spark, folder / table, table, CASES[table], arguments.duckdb)}", flush=True)
        spark.stop()


if __name__ == "__main__":
    main()
