"""Columns that Spark wrote come back to Spark as they were."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keyfold.io.spark_calls import configured
from tests.harness import spark_runner


def test_int96_is_an_instant_at_any_depth(project):
    at = [datetime(2024, 1, 1, 22), datetime(1, 1, 2)]
    table = pa.table({"s": [{"n": 1, "at": [t]} for t in at], "at": at, "y": [0, 1]})
    pq.write_table(
        table, file := project.folder / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    found = project.define(file).features().table("train")
    assert found["at"].to_pylist() == [t.replace(tzinfo=UTC) for t in at]
    assert found["s"].to_pylist() == [{"n": 1, "at": [t.replace(tzinfo=UTC)]} for t in at]


@pytest.mark.spark
def test_timestamps_and_intervals_return_to_spark_as_they_left(project, spark):
    with configured(spark, {"spark.sql.session.timeZone": "America/New_York"}):
        rows = spark.range(100).selectExpr(
            "id",
            "id % 2 AS y",
            "timestamp'2024-01-01 22:00:00' + make_dt_interval(id) AS at",
            "timestamp_ntz'2024-01-01 22:00:00' AS wall",
            "make_dt_interval(0, id, 0, 0.5) AS took",
            "named_struct('at', array(timestamp'2024-01-01 22:00:00'), 'd', 1.5) AS nested",
        )
        rows.write.parquet(str(project.folder / "in"))
        published = project.define(project.folder / "in").features()
        back = spark.read.parquet(str(published.path("train"))).drop("fold")
        assert back.dtypes == rows.dtypes
        assert back.join(rows, rows.columns).count() == 100
    assert published.values("took")[1] == timedelta(hours=1, seconds=0.5)


@pytest.mark.spark
@pytest.mark.parametrize(
    ("value", "name"),
    [
        ("make_ym_interval(1, 2)", "interval year to month"),
        ("array(make_dt_interval(1))", "interval day to second"),
        ("parse_json('[1]')", "variant"),
    ],
)
def test_a_column_that_could_not_return_as_it_came_is_refused_unless_left_out(project, spark, value, name):
    if name == "variant" and spark.version < "4":
        pytest.skip("Spark 3 has no variants")
    spark.range(10).selectExpr("id % 2 AS y", f"{value} AS odd").write.parquet(str(project.folder / "in"))
    message = project.define(project.folder / "in").refusal()
    assert all(word in message for word in ('"odd"', name, "data.columns"))
    assert len(project.define(project.folder / "in", data={"columns": "y"}).features().values("y")) == 10


PLAIN = {
    "instant": "timestamp'2024-07-01 22:00:00.5' + make_dt_interval(id)",
    "wall": "timestamp_ntz'2024-03-10 02:30:00'",
    "day": "date'2024-01-31'",
    "flag": "id = 1",
    "tiny": "1Y",
    "share": "0.1F",
    "price": "1.50BD",
    "code": "if(id = 1, NULL, '007')",
    "bytes": "X'6162'",
}
OTHER = {"took": "make_dt_interval(1, 2)"}
NESTED = {"deep": "map('a', named_struct('at', array(timestamp'2024-01-01 22:00:00')))"}


@pytest.mark.spark
@pytest.mark.parametrize(
    ("values", "partitions", "is_copied"),
    [(PLAIN | OTHER | NESTED, ["y"], False), (PLAIN, PLAIN, False), (OTHER, OTHER, True)],
    ids=["data", "partitions", "interval partitions"],
)
def test_a_catalog_table_has_the_values_that_spark_reads(project, spark, values, partitions, is_copied):
    columns = ", ".join(f"{value} AS {name}" for name, value in values.items())
    layout = f"USING parquet PARTITIONED BY ({', '.join(partitions)})"
    with configured(spark, {"spark.sql.session.timeZone": "America/New_York"}):
        spark.sql(f"CREATE TABLE typed {layout} AS SELECT id, id % 2 AS y, {columns} FROM range(3)")
        try:
            on_spark = replace(project, runner=spark_runner(spark))
            published = on_spark.define(data={"train": "table:typed", "id": "id"}).features()
            expected = spark.table("typed").orderBy("id")
            found = spark.read.parquet(str(published.path("train"))).select(expected.columns).orderBy("id")
            assert (found.dtypes, found.collect()) == (expected.dtypes, expected.collect())
        finally:
            spark.sql("DROP TABLE typed")
    assert any(project.folder.glob("out/staged/*")) == is_copied
