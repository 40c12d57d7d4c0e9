"""The commands on the shared session, against the same commands in-process."""

import shutil
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keyfold.commands.append import append
from keyfold.commands.refresh import refresh
from keyfold.commands.score import score
from keyfold.config.load import load_job
from keyfold.engine.shuffle.job import ShuffleJob
from keyfold.errors import InputError, KeyfoldError
from keyfold.io.location import Location
from keyfold.progress import SILENT
from keyfold.runners import spark_worker
from tests import harness
from tests.tables import payments, six_rows

pytestmark = pytest.mark.spark

FEATURES = [{"frequency": "card"}, {"aggregate": "amount", "by": "shop", "stats": "std"}, {"target": "card"}]
TWO = {"split_rows": 300, "buckets": 2}


@pytest.fixture
def on_spark(spark):
    return harness.spark_runner(spark)


@pytest.fixture
def database(spark):
    spark.sql("create database shop")
    yield
    spark.sql("drop database shop cascade")


def scored(project, source, runner):
    out = project.folder / "scored"
    score(load_job(project.job_file), str(source), Location.parse(str(out)), runner, SILENT)
    return pq.read_table(out)


def test_a_join_a_score_and_an_append_give_the_in_process_values(tmp_path, on_spark):
    def history(project):
        train, test = payments(700)
        train = train.drop_columns("part")
        project.write("side.parquet", {"card": np.arange(0, 90, 2), "limit": np.arange(45.0)})
        days = project.write("days/1.parquet", train[:500], 100).parent
        data = {"id": "id", "join": {"table": "side.parquet", "key": "card"}}
        project.define(days, None, data, features=FEATURES, engine=TWO)
        tables = [project.run().table("train")]
        project.write("days/2.parquet", train[500:])
        append(load_job(project.job_file), Location.parse(str(project.folder / "appended")), project.runner, SILENT)
        batch = project.write("batch.parquet", test)
        return [*tables, pq.read_table(project.folder / "appended"), scored(project, batch, project.runner)]

    expected, found = history(harness.Project(tmp_path / "a")), history(harness.Project(tmp_path / "b", on_spark))
    assert [len(table) for table in found] == [500, 200, 200]
    assert all({"limit", "prediction"} <= {*table.column_names} for table in found[1:])
    assert found == expected


def test_catalog_tables_and_views_are_inputs_and_are_copied_only_when_changed(project, spark, on_spark, database):
    train, test = payments()
    project.define(train, test, {"id": "id"}, features=FEATURES, engine=TWO)
    expected = {role: project.features().table(role).sort_by("id") for role in ("train", "test")}
    for role in expected:
        spark.read.parquet(str(project.folder / f"{role}.parquet")).write.saveAsTable(f"shop.{role}")
    spark.sql("create view shop.recent as select * from shop.test")
    shutil.rmtree(project.folder / "out")
    project.define(data={"id": "id", "train": "table:shop.train", "test": "table:shop.recent"}, features=FEATURES)

    def refreshed():
        run = refresh(load_job(project.job_file), on_spark, SILENT).features.run
        return run, {file: file.stat().st_mtime_ns for file in project.folder.glob("out/*/*-table/*.parquet")}

    first = refreshed()
    for role, table in expected.items():
        found = project.show().table(role).sort_by("id")
        assert found.column_names == table.column_names
        assert found["shop"] == table["shop"]
        for name in "card_freq", "amount_std_by_shop", "card_target":
            np.testing.assert_allclose(found[name], table[name], rtol=1e-6)
    assert refreshed() == first

    spark.sql("create view shop.batch as select * from shop.test where id % 2 = 0")
    batch = project.write("batch.parquet", test.filter(test["id"].to_numpy() % 2 == 0))
    assert scored(project, "table:shop.batch", on_spark) == scored(project, batch, harness.thread_runner())

    # The same files and the same number of rows, but other values.
    spark.sql("alter view shop.recent as select id, card, shop, amount + 1 as amount, items from shop.test")
    run, copies = refreshed()
    assert run != first[0]
    assert copies and copies.keys() != first[1].keys()


def test_a_tables_types_survive_the_copy(project, spark, on_spark):
    columns = "id, id % 2 y, null note, timestamp'2024-05-01 12:00:00.000001Z' seen, date'0001-01-01' never"
    spark.sql(f"create or replace temporary view odd as select {columns} from range(20)")
    published = replace(project, runner=on_spark).define(data={"id": "id", "train": "table:odd"}).features()
    assert published.values("seen")[0] == datetime(2024, 5, 1, 12, 0, 0, 1, UTC)
    assert (published.values("never")[0], published.values("note")[0]) == (date(1, 1, 1), None)
    assert spark.conf.get("spark.sql.parquet.outputTimestampType") == "INT96"


def test_an_absent_table_is_bad_input(project, on_spark):
    with pytest.raises(InputError, match=r'Spark cannot read the table "absent".*\n.*Hive metastore'):
        replace(project, runner=on_spark).define(data={"id": "id", "train": "table:absent"}).features()


def test_spark_reads_every_table_that_keyfold_writes(project, spark):
    odd = {
        "seen": pa.array(np.arange(6) * 1000, pa.timestamp("ns")),
        "big": pa.array([2**64 - 1 - n for n in range(6)], pa.uint64()),
        "nothing": pa.nulls(6),
        "no text": pa.nulls(6, pa.string()),
        "distance, km": pa.array([Decimal("1.5")] * 6),
        "a.b [größe]": pa.array(list("aabbcc")).dictionary_encode(),
    }
    rows = pa.table(six_rows() | odd)
    features = [{"count": ["seen", "big", "nothing", "distance, km"]}, {"target": "k"}, {"nunique": "big", "by": "k"}]
    test = rows.drop_columns(["id", "y"]).append_column("id", pa.array(range(7, 13)))
    published = project.define(rows, test, {"id": "id"}, features=features, folds={"count": 2}).run()
    scored(project, project.write("batch.parquet", test[:3]), project.runner)

    written = [*(project.folder / "out/runs").rglob("*.parquet"), *(project.folder / "scored").glob("*.parquet")]
    assert {"train", "test", "predictions", "state", "scored"} <= {part for file in written for part in file.parts}
    for file in written:
        found, own = spark.read.parquet(str(file)), pq.read_table(file)
        assert (found.columns, len(found.collect())) == (own.column_names, len(own)), file
    found = spark.read.parquet(str(published.path("train"))).selectExpr("big", "unix_micros(timestamp(seen))")
    big, micros = zip(*found.collect(), strict=True)
    assert (list(big), np.diff(micros).tolist()) == (odd["big"].to_pylist(), [1] * 5)


def test_an_output_that_executors_do_not_share_is_an_error(project, on_spark):
    class Unshared(harness.Watched):
        def run(self, shuffle, progress):
            receipts = on_spark.run(shuffle, progress)
            for file in project.folder.glob("out/runs/*/train/*.parquet"):
                file.unlink()  # As the driver would see a file on another machine's disk.
            return receipts

    with pytest.raises(InputError, match="a place that all machines share"):
        replace(project, runner=Unshared(None)).define(six_rows()).features()
    assert not (project.folder / "out/current.json").exists()


def relay(size):
    @dataclass
    class Relay(ShuffleJob):
        """Sends random bytes there and back. Defined here, so that it is sent by value to the workers."""

        split_count: int = 2
        bucket_count: int = 2

        def summarise(self, split):
            return [pa.py_buffer(np.random.default_rng([split, bucket]).bytes(size)) for bucket in range(2)]

        def merge(self, bucket, messages):
            return list(messages), b""

        def attach(self, split, answers):
            return b"same" if list(answers) == self.summarise(split) else b"garbled"

    return Relay()


def test_a_message_of_many_chunks_arrives_whole(on_spark):
    size = spark_worker.CHUNK_BYTES * (spark_worker.CHUNKS_PER_BATCH + 1) + 3
    assert on_spark.run(relay(size), SILENT).of_splits == [b"same"] * 2


def test_a_tasks_crash_ends_in_two_lines(on_spark):
    with pytest.raises(KeyfoldError, match=r"Spark failed: ValueError: negative dimensions") as raised:
        on_spark.run(relay(-100), SILENT)
    assert (raised.value.exit_status, len(str(raised.value).splitlines())) == (1, 2)
