"""Has Spark write Delta, Iceberg and Hive tables, and checks that keyfold reads in place the rows that Spark reads.

    python scripts/prove_lakes.py [hive] [delta] [iceberg]

The tables are registered in pyspark's embedded Hive metastore. Delta and Iceberg need their jars, which Spark fetches
from Maven Central, and a pyspark that those support: see PACKAGES.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq
import pyspark
import yaml
from pyspark.sql import SparkSession

from keyfold.commands.features import features
from keyfold.commands.show import show
from keyfold.config.load import load_job
from keyfold.engine.shuffle.job import Runner
from keyfold.progress import SILENT
from keyfold.runners.in_process import InProcessRunner
from keyfold.runners.spark import SparkRunner

PACKAGES = {
    "4.1": "io.delta:delta-spark_4.1_2.13:4.4.1,org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
}
# Maven Central alone. By default Spark also looks in ~/.m2, and fails if that has a package's pom without its jar.
IVY = """<ivysettings><settings defaultResolver="central"/>
<resolvers><ibiblio name="central" m2compatible="true"/></resolvers></ivysettings>"""
ROWS = """SELECT id, concat('k', id % 7) AS k, CAST(id AS INT) AS n, CAST(id % 2 AS INT) AS y,
    timestamp'2024-01-01 22:00:00' + make_dt_interval(0, CAST(id % 72 AS INT)) AS at,
    CAST(struct(id, array(struct('x'))) AS STRUCT<a: BIGINT, b: ARRAY<STRUCT<c: STRING>>>) AS s,
    CAST(id / 4 AS DECIMAL(9, 2)) AS amount,
    element_at(array('007', 'a b/%=', NULL), CAST(id % 3 AS INT) + 1) AS part FROM range({}, {}, 1, 2)"""
MERGE = f"""MERGE INTO {{t}} old USING ({ROWS.format(2900, 3100)}) new ON old.id = new.id
    WHEN MATCHED THEN UPDATE SET k = 'merged' WHEN NOT MATCHED THEN INSERT *"""
COMMITS = [
    f"INSERT OVERWRITE {{t}} {ROWS.format(0, 2000)}",
    f"INSERT INTO {{t}} {ROWS.format(2000, 3000)}",
    "DELETE FROM {t} WHERE id % 11 = 0 OR id BETWEEN 500 AND 900",
    "UPDATE {t} SET k = 'updated' WHERE id % 13 = 0",
    MERGE,
]
NEW_SCHEMA = [
    "ALTER TABLE {t} RENAME COLUMN amount TO price",
    "ALTER TABLE {t} RENAME COLUMN part TO place",
    "ALTER TABLE {t} RENAME COLUMN s.a TO z",
    "ALTER TABLE {t} DROP COLUMN at",
    "ALTER TABLE {t} ADD COLUMN at STRING",
    "ALTER TABLE {t} ALTER COLUMN n TYPE BIGINT",
]
_ON_READ = ", ".join(f"'write.{verb}.mode'='merge-on-read'" for verb in ("delete", "update", "merge"))
_VECTORS = "'delta.enableDeletionVectors'='true'"
_ZONED = "spark.databricks.delta.write.utcTimestampPartitionValues"
_ZONE = "America/New_York"
_COMPACT = "CALL ice.system.rewrite_data_files(table => '{t}', options => map('rewrite-all', 'true'))"

# Each table's name, how it is declared, and groups of statements. Its rows are compared after each group.
TABLES = {
    "hive": {
        "shop.native": ("USING parquet PARTITIONED BY (part)", [COMMITS[:2], ["ALTER TABLE {t} ADD COLUMNS (z INT)"]]),
        "shop.serde": (
            "STORED AS PARQUET PARTITIONED BY (part)",
            [COMMITS[:2], ["ALTER TABLE {t} PARTITION (part='007') RENAME TO PARTITION (part='008')"]],
        ),
    },
    "delta": {
        "shop.vectors": (
            f"USING delta PARTITIONED BY (part) TBLPROPERTIES ({_VECTORS}, 'delta.checkpointPolicy'='v2', "
            "'delta.checkpointInterval'='4')",
            [COMMITS[:3], COMMITS[3:], ["OPTIMIZE {t}"]],
        ),
        "shop.mapped": (
            f"USING delta PARTITIONED BY (part) TBLPROPERTIES ({_VECTORS})",
            [[*COMMITS[:3], "ALTER TABLE {t} SET TBLPROPERTIES ('delta.columnMapping.mode'='name')", *NEW_SCHEMA[:-1]]],
        ),
        "shop.by_id": (
            f"USING delta PARTITIONED BY (part) TBLPROPERTIES ({_VECTORS}, 'delta.columnMapping.mode'='id')",
            [[COMMITS[2], *NEW_SCHEMA[:-1]]],
        ),
        "shop.widened": (
            "USING delta TBLPROPERTIES ('delta.enableTypeWidening'='true')",
            [[NEW_SCHEMA[-1], "ALTER TABLE {t} ALTER COLUMN amount TYPE DECIMAL(20, 4)", COMMITS[1]]],
        ),
        "shop.local_times": (
            "USING delta PARTITIONED BY (at) TBLPROPERTIES ('delta.checkpointPolicy'='v2', "
            "'delta.checkpointInterval'='2')",
            [[f"SET {_ZONED}=false", COMMITS[1]], [COMMITS[2], f"SET {_ZONED}=true"]],
        ),
    },
    "iceberg": {
        "ice.shop.delete_files": (
            f"USING iceberg PARTITIONED BY (part, bucket(2, k)) TBLPROPERTIES ('format-version'='2', {_ON_READ})",
            [COMMITS[:3], COMMITS[3:], NEW_SCHEMA, [_COMPACT]],
        ),
        "ice.shop.puffin": (
            f"USING iceberg PARTITIONED BY (days(at)) TBLPROPERTIES ('format-version'='3', {_ON_READ})",
            [
                COMMITS[:3],
                COMMITS[3:],
                ["ALTER TABLE {t} ADD PARTITION FIELD part", f"INSERT INTO {{t}} {ROWS.format(4000, 4500)}"],
            ],
        ),
    },
}


def start(folder: Path, formats: list[str]) -> SparkSession:
    os.environ |= {
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "KEYFOLD_PARTITION_TIME_ZONE": _ZONE,
    }
    settings = {
        "spark.master": "local[2]",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "FATAL",
        "spark.driver.extraJavaOptions": f"-XX:+UseSerialGC -Dderby.system.home={folder}",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": _ZONE,
        "spark.sql.catalogImplementation": "hive",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.hadoop.hive.exec.dynamic.partition.mode": "nonstrict",
        "spark.hadoop.parquet.block.row.count.limit": "200",  # So that deleted rows span row groups.
    }
    if formats != ["hive"]:
        version = ".".join(pyspark.__version__.split(".")[:2])
        if version not in PACKAGES:
            sys.exit(f"Delta and Iceberg need pyspark {' or '.join(PACKAGES)}. Use an environment that has it.")
        (folder / "ivy.xml").write_text(IVY)
        settings |= {
            "spark.jars.packages": PACKAGES[version],
            "spark.jars.ivySettings": str(folder / "ivy.xml"),
            "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
            "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
            "spark.databricks.delta.snapshotPartitions": "2",
            "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.ice.type": "hive",
            "spark.hadoop.iceberg.engine.hive.lock-enabled": "false",  # The embedded metastore has no table of locks.
            "spark.hadoop.hive.metastore.disallow.incompatible.col.type.changes": "false",
            "spark.sql.catalog.ice.warehouse": str(folder / "iceberg"),
        }
    return SparkSession.builder.config(map=settings).getOrCreate()


def routes(spark: SparkSession, kind: str, table: str) -> Iterator[tuple[str, Runner]]:
    yield f"table:{table}", SparkRunner(lambda: spark)
    if kind != "hive":
        facts = {row[0]: row[1] for row in spark.sql(f"DESCRIBE TABLE EXTENDED {table}").collect()}
        yield facts["Location"].removeprefix("file:"), InProcessRunner()


def check(spark: SparkSession, folder: Path, table: str, source: str, runner: Runner) -> int:
    """keyfold's rows, and its count by key, must be Spark's. Returns the number of rows."""
    job = {"data": {"train": source, "id": "id", "target": "y"}, "features": [{"count": "k"}], "output": "out"}
    (job_file := folder / "job.yaml").write_text(yaml.safe_dump(job | {"engine": {"split_rows": 700}}))
    features(load_job(job_file), runner, SILENT)
    found = pq.read_table(str(show(load_job(job_file))["paths"]["train"])).drop_columns("fold").sort_by("id")
    expected = spark.sql(f"SELECT *, count(*) OVER (PARTITION BY k) AS k_count FROM {table} ORDER BY id").toArrow()
    if found.to_pylist() != expected.to_pylist():
        sys.exit(f"{source} has other rows in keyfold than in Spark:\n{found}\n{expected}")
    if list(folder.glob("out/staged/*-table")):
        sys.exit(f"{source} was copied.")
    return len(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("formats", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="keyfold-lakes-") as name:
        spark = start(folder := Path(name), arguments.formats)
        spark.sql("CREATE DATABASE shop")
        for kind in arguments.formats:
            for table, (declaration, groups) in TABLES[kind].items():
                spark.sql(f"CREATE TABLE {table} {declaration} AS {ROWS.format(0, 1500)}")
                for statements in groups:
                    for statement in statements:
                        spark.sql(statement.format(t=table)).collect()
                    counts = [check(spark, folder, table, *route) for route in routes(spark, kind, table)]
                    done = ", ".join(dict.fromkeys(statement.split()[0] for statement in statements))
                    print(f"{kind} {table} after {done}: {counts[0]:,} rows, as in Spark, with no copy", flush=True)
        spark.stop()


if __name__ == "__main__":
    main()
