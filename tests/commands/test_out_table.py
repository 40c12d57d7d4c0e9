"""`--out` as a table: one commit, each row once, and never a row lost. A folder of scores is the reference."""

import json
import shutil
from datetime import date
from pathlib import Path

import deltalake
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import keyfold
from keyfold.commands.append import append
from keyfold.commands.score import score
from keyfold.config.load import load_job
from keyfold.errors import InputError
from keyfold.io.catalog_writer import CatalogOut
from keyfold.io.lakes import delta_writer, iceberg_writer
from keyfold.progress import SILENT
from tests import harness
from tests.batches import done, refused
from tests.lakes import IcebergWriter
from tests.monitoring.shop import ROWS, define_shop, payments, write_day


class Delta:
    writer = delta_writer.DeltaOut

    def __init__(self, folder):
        self.folder = folder / "lake/t"
        self.out = f"delta://{self.folder}"

    def create(self, rows, **options):
        deltalake.write_deltalake(self.folder, rows, **options)

    def read(self):
        return pa.table(deltalake.DeltaTable(self.folder).scan().read_all()).to_pandas()

    def commits(self):
        return deltalake.DeltaTable(self.folder).version() + 1

    def live(self):
        return {Path(uri).name for uri in deltalake.DeltaTable(self.folder).file_uris()}

    def ever_listed(self):
        lines = (line for file in self.folder.glob("_delta_log/*.json") for line in file.read_text().splitlines())
        return {Path(action["add"]["path"]).name for action in map(json.loads, lines) if "add" in action}

    def delete(self, condition):
        deltalake.DeltaTable(self.folder).delete(condition)


class Iceberg:
    writer = iceberg_writer.IcebergOut
    out = "iceberg://shop/db.t"

    def __init__(self, lake):
        self.lake, self.folder = lake, lake.folder.parent / "db/t"

    @property
    def table(self):
        return self.lake.catalog.load_table("db.t")

    def create(self, rows):
        self.lake.catalog.create_table("db.t", rows.schema).append(rows)

    def read(self):
        return self.table.scan().to_pandas()

    def commits(self):
        return len(self.table.snapshots())

    def live(self, snapshot=None):
        return {Path(task.file.file_path).name for task in self.table.scan(snapshot_id=snapshot).plan_files()}

    def ever_listed(self):
        return {name for snapshot in self.table.snapshots() for name in self.live(snapshot.snapshot_id)}

    def delete(self, condition):
        self.table.delete(condition)


@pytest.fixture
def delta(tmp_path):
    return Delta(tmp_path)


@pytest.fixture
def iceberg(tmp_path, monkeypatch):
    from pyiceberg import catalog
    from pyiceberg.utils.config import Config

    with IcebergWriter(tmp_path) as lake:
        for name, value in lake.settings.items():
            monkeypatch.setenv(f"PYICEBERG_CATALOG__SHOP__{name.upper()}", value)
        monkeypatch.setattr(catalog, "_ENV_CONFIG", Config())
        yield Iceberg(lake)


@pytest.fixture(params=["delta", "iceberg"])
def table(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def shop(project):
    define_shop(project, days=2, features=[{"count": "card", "window": "2d"}]).features()
    return project


def scoring(project, rows, out, *options):
    source = project.write("batch.parquet", pa.table(rows.drop(columns="y").reset_index(drop=True)))
    return project.command("score", source, "--out", out, *options)


def appending(project, out):
    return project.command("append", "--accept", "--out", out)


def backfilling(project, out, start, end):
    return project.command("backfill", "--from", f"2024-01-{start}", "--to", f"2024-01-{end}", "--out", out)


def listed(rows, columns=("id", "t", "amount")):
    return sorted(rows[[*columns]].astype(object).itertuples(index=False, name=None))


def days(*numbers):
    return pd.concat(map(payments, numbers))


def assert_no_stray_files(table):
    assert {file.name for file in table.folder.rglob("*.parquet")} == table.ever_listed()
    assert not [*table.folder.rglob("_attempt-*"), *table.folder.rglob("writing-*")]


def test_a_batch_is_one_commit_with_the_values_of_a_folder(shop, table):
    run = shop.run().overview["run"]
    done(scoring(shop, days(2, 3), shop.folder / "plain"))
    for commits in 1, 2:
        done(scoring(shop, days(2, 3), table.out))
        found, expected = table.read().sort_values("id", ignore_index=True), pd.read_parquet(shop.folder / "plain")
        pd.testing.assert_frame_equal(found.drop(columns=["scored_by", "t_date"]), expected, check_dtype=False)
        assert table.commits() == commits
    assert set(found["scored_by"]) == {run}
    assert list(found["t_date"]) == list(found["t"].dt.date)
    assert {file.parent.name for file in table.folder.rglob("*.parquet")} == {"t_date=2024-01-03", "t_date=2024-01-04"}
    assert_no_stray_files(table)


def test_a_row_is_its_id_and_its_time_and_other_days_are_not_read(shop, table):
    done(scoring(shop, days(2, 3, 6), table.out))
    [other_day] = table.folder.rglob("t_date=2024-01-04/*.parquet")
    content = other_day.read_bytes()
    other_day.write_bytes(b"unreadable")
    corrected = pd.concat([payments(2)[:10], payments(6)[:10]]).assign(amount=1.5)
    done(scoring(shop, corrected, table.folder))
    other_day.write_bytes(content)
    same_ids = payments(2).assign(t=payments(4)["t"])
    done(scoring(shop, same_ids, table.out))
    expected = [corrected, payments(2)[10:], payments(6)[10:], payments(3), same_ids]
    assert listed(table.read()) == listed(pd.concat(expected))


def test_dates_are_on_the_jobs_clock_and_an_empty_range_makes_the_table(project, delta):
    define_shop(project, days=0)
    write_day(project, 0, days(0, 1).assign(t=lambda rows: rows["t"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")))
    project.features()
    done(backfilling(project, delta.out, "20", "21"))
    assert delta.read().empty
    done(backfilling(project, delta.out, "02", "03"))
    assert delta.read()["t_date"].tolist() == [date(2024, 1, 2)] * ROWS


def test_with_a_version_a_row_is_its_id_alone(project, delta):
    define_shop(project, days=2, data={"version": "weekday"}).features()
    done(scoring(project, payments(2), delta.out))
    later = payments(2)[:20].assign(t=payments(9)["t"][:20], weekday=5)
    done(scoring(project, later, delta.out))
    assert listed(delta.read()) == listed(pd.concat([later, payments(2)[20:]]))


def test_with_no_time_ids_that_start_again_replace_nothing(project, delta):
    """The features read only `channel`, so a third of the rows have an earlier one's id and values by chance."""
    data = {"time": None, "columns": ["note"]}
    define_shop(project, days=1, data=data, features=[{"count": "channel"}], model={}).features()
    first, second = (payments(day).assign(id=5000 + np.arange(ROWS)) for day in (2, 3))
    for batch in first, second, second, first:
        done(scoring(project, batch, delta.out))
    columns = ("id", "channel", "note")
    assert listed(delta.read(), columns) == listed(pd.concat([first, second]), columns)


@pytest.mark.parametrize("data", [{}, {"time": None}, {"id": None}], ids=["timed", "no time", "no id"])
def test_after_a_rollback_the_corrected_day_replaces_the_bad_one(project, delta, data):
    define_shop(project, days=2, data=data).features()
    write_day(project, 2)
    done(appending(project, delta.out))
    write_day(project, 3, payments(3).assign(t=payments(8)["t"], card=payments(3)["card"] + 1))
    done(appending(project, delta.out))
    done(project.command("rollback"))
    write_day(project, 3, payments(3)[:250])
    done(appending(project, delta.out))
    assert listed(delta.read()) == listed(pd.concat([payments(2), payments(3)[:250]]))
    assert delta.commits() == 3


def alike(seed, rows=40):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {"k": random.choice(["a", "b"], rows), "x": random.integers(0, 2, rows), "y": np.arange(rows) % 2}
    )


def test_without_an_id_equal_rows_of_other_batches_stay(project, table):
    project.write("days/0.parquet", alike(0, 200))
    project.define(project.folder / "days", features=[{"count": "k"}]).features()
    for batch in alike(1), alike(2), alike(1)[::-1], alike(2):
        done(scoring(project, batch, table.out))
    for day in 3, 4:
        project.write(f"days/{day}.parquet", alike(day))
        done(appending(project, table.out))
    done(project.command("rollback"))
    done(appending(project, table.out))
    assert listed(table.read(), "kx") == listed(pd.concat(map(alike, (1, 2, 3, 4))), "kx")


@pytest.mark.parametrize("has_id", [True, False])
@pytest.mark.parametrize("kind", ["table", "folder"])
def test_backfills_and_appends_leave_each_row_once(project, delta, kind, has_id):
    define_shop(project, days=2, data={} if has_id else {"id": None}).features()
    out = delta.out if kind == "table" else project.folder / "scores"
    twins = pd.concat([payments(2), *([] if has_id else [payments(2)[:3]])])
    write_day(project, 2, twins)
    write_day(project, 3)
    done(appending(project, out))
    done(backfilling(project, out, "02", "03T12:00"))
    done(backfilling(project, out, "03", "05"))
    done(project.command("rollback"))
    done(appending(project, out))
    assert listed(delta.read() if kind == "table" else pd.read_parquet(out)) == listed(pd.concat([days(1, 3), twins]))


def test_lookups_are_known_by_key_and_time_and_replace_no_score(shop, delta):
    rows = payments(2).assign(t=pd.Timestamp("2024-01-03"))
    done(scoring(shop, rows, delta.out))
    for at in "2024-01-03", "2024-01-03T06:00", "2024-01-03":
        done(shop.command("lookup", "--key", "card", "--at", at, "--out", delta.out))
    found = delta.read()
    looked_up = found[found["id"].isna()]
    assert len(found) - len(looked_up) == ROWS
    assert looked_up["t"].nunique() == 2
    assert not looked_up.duplicated(["card", "t"]).any()


def test_a_new_feature_adds_a_column_and_a_removed_one_is_missing(shop, table):
    done(scoring(shop, payments(2), table.out))
    define_shop(shop, days=2, features=[{"count": "channel"}]).features()
    done(scoring(shop, payments(3), table.out))
    assert table.commits() == 2
    define_shop(shop, days=2, features=[{"count": "note"}]).features()
    done(scoring(shop, payments(3)[:100], table.out))
    assert table.read().count()[["id", "card_count_2d", "channel_count", "note_count"]].tolist() == [600, 300, 200, 100]


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        ({"id": ["a"]}, '"id" is text there and int64 here'),
        ({"id": [1], "amount": [1]}, '"amount" is int64 there, which would change a value'),
        ({"other": [1]}, 'it lacks "id"'),
    ],
)
def test_columns_that_do_not_fit_are_refused(shop, table, columns, said):
    table.create(pa.table(columns))
    assert said in refused(scoring(shop, payments(2), table.out))
    assert table.commits() == 1
    assert_no_stray_files(table)


def test_a_delta_table_keeps_its_own_partitions_types_and_change_feed(shop, delta):
    own = payments(2)[:5].drop(columns="y").assign(channel=["a b/%", None, "web", "web", "web"], remark="mine")
    own = own.astype({"card": "int32"}).assign(t=own["t"].dt.tz_localize("UTC")).rename(columns={"card": "CARD"})
    delta.create(own, partition_by=["channel"], configuration={"delta.enableChangeDataFeed": "true"})
    batch = payments(2)[:3].assign(channel=["a b/%", None, "x=y"])
    for _ in range(2):
        done(scoring(shop, batch, delta.folder))
    found = delta.read().sort_values("id").fillna({"channel": "", "remark": ""})
    assert found["channel"].tolist() == ["a b/%", "", "x=y", "web", "web"]
    assert found["remark"].tolist() == ["", "", "", "mine", "mine"]
    assert found["CARD"].tolist() == own["CARD"].tolist()
    assert not {"t_date", "card"} & {*found}
    changes = pa.table(deltalake.DeltaTable(delta.folder).load_cdf(0).read_all())["_change_type"].to_pylist()
    assert changes.count("insert") - changes.count("delete") == 5
    assert not [name for name in deltalake.DeltaTable(delta.folder).vacuum(0, True, False, full=True) if "_key" in name]


def test_rules_that_keyfold_would_not_keep_are_refused(shop, delta):
    delta.create(pa.table({"id": [1]}), configuration={"delta.appendOnly": "true"})
    done(scoring(shop, payments(2), delta.folder))
    assert "append-only" in refused(scoring(shop, payments(2), delta.folder))
    deltalake.DeltaTable(delta.folder).alter.add_constraint({"positive": "id > 0"})
    assert "has constraints" in refused(scoring(shop, payments(3), delta.folder))
    assert len(delta.read()) == ROWS + 1


def test_an_iceberg_table_keeps_its_hidden_partitions(shop, iceberg):
    iceberg.create(pa.table(payments(2)[:0].drop(columns="y")))
    with iceberg.table.update_spec() as spec:
        spec.add_field("t", "day").add_field("card", "bucket[2]")
    for batch in days(2, 3), payments(3)[:50]:
        done(scoring(shop, batch, iceberg.out))
    assert listed(iceberg.read()) == listed(days(2, 3))
    card = int(payments(3)["card"][0])
    found = iceberg.table.scan(f"t >= '2024-01-04T00:00:00' and card = {card}")
    assert len(found.to_arrow()) == (payments(3)["card"] == card).sum()
    assert len(iceberg.live()) > 2 * len(found.plan_files())


def test_an_iceberg_table_is_written_by_its_path_only_where_readers_will_see_it(shop, iceberg, monkeypatch):
    from pyiceberg.table import StaticTable

    iceberg.create(pa.table({"id": [1]}))
    monkeypatch.delenv("PYICEBERG_CATALOG__SHOP__TYPE")
    monkeypatch.delenv("PYICEBERG_CATALOG__SHOP__URI")
    monkeypatch.delenv("PYICEBERG_CATALOG__SHOP__WAREHOUSE")
    assert "belongs to a catalog" in refused(scoring(shop, payments(2), iceberg.folder))
    shutil.move(iceberg.table.metadata_location.removeprefix("file://"), iceberg.folder / "metadata/v7.metadata.json")
    for _ in range(2):
        done(scoring(shop, payments(2), iceberg.folder))
    assert (iceberg.folder / "metadata/version-hint.text").read_text() == "9"
    assert len(StaticTable.from_metadata(str(iceberg.folder)).scan().to_arrow()) == ROWS + 1


def test_a_conflicting_commit_changes_nothing(shop, table, monkeypatch):
    done(scoring(shop, payments(2), table.out))
    commit = table.writer.commit
    with monkeypatch.context() as patch:
        patch.setattr(table.writer, "commit", lambda *given: (table.delete("id = 2000"), commit(*given)))
        assert "another writer" in refused(scoring(shop, payments(2)[200:], table.out), status=1)
    assert listed(table.read()) == listed(payments(2)[1:])
    assert_no_stray_files(table)


@pytest.mark.parametrize("is_committed", [False, True])
def test_an_append_that_dies_at_its_commit_is_done_again(shop, table, monkeypatch, is_committed):
    write_day(shop, 2)
    commit = table.writer.commit

    def die(*given):
        if is_committed:
            commit(*given)
        raise OSError("the connection was lost")

    with monkeypatch.context() as patch:
        patch.setattr(table.writer, "commit", die)
        refused(appending(shop, table.out), status=1)
    done(appending(shop, table.out))
    assert listed(table.read()) == listed(payments(2))
    assert_no_stray_files(table)


def test_places_that_are_refused(project, delta):
    delta.create(pa.table(days(0, 1)), partition_by=["weekday"])
    project.define(delta.folder, data={"id": "id"}, features=[{"count": "card"}]).features()
    project.write("files/a.parquet", {"a": [1]})
    for out, said in {
        delta.out: "is the input",
        delta.folder / "weekday=3": "lies in the Delta table",
        f"delta://{project.folder}/files": "is no Delta table",
        f"delta://{project.folder}/out/runs/t": "among the job's published runs",
        "table:db.scores": "only Spark can write",
        Path("delta://t"): "Write delta://PATH",
        "Iceberg://shop/db.t": "Write iceberg://",
    }.items():
        assert said in refused(scoring(project, payments(2), out))
    assert not [*project.folder.rglob("_keyfold")]


def test_from_python_a_frame_comes_back_too(delta):
    built = keyfold.build_features(train=payments(0), id="id", target="y", features=[{"count": "card"}])
    batch = payments(2).drop(columns="y")
    pd.testing.assert_frame_equal(keyfold.score(built, batch, delta.out), keyfold.score(built, batch))
    assert keyfold.append(built, delta.out, test=batch) == str(delta.folder)
    assert listed(delta.read()) == listed(batch)


def test_missed_nights_go_to_the_folders_of_their_own_days(project):
    def deliver(day, rows):
        write_day(project, day, rows.assign(day=rows["t"].dt.date))

    def check(expected):
        found = duckdb.read_parquet(f"{scores}/*/*.parquet", hive_partitioning=True).df()
        assert (found["day"] == found["t"].dt.normalize()).all()
        assert listed(found) == listed(pd.read_parquet(scores)) == listed(expected)

    scores = project.folder / "scores"
    define_shop(project, days=0)
    deliver(0, days(0, 1))
    project.features()
    for day in 2, 3, 4:
        deliver(day, payments(day))
    done(appending(project, scores / f"day={date(2024, 1, 5)}"))
    check(days(2, 3, 4))
    done(project.command("rollback"))
    deliver(2, payments(2)[:100])
    done(appending(project, scores / "day=2024-01-05"))
    check(pd.concat([payments(2)[:100], days(3, 4)]))
    done(backfilling(project, scores, "02", "05"))
    check(pd.concat([payments(2)[:100], days(1, 3, 4)]))


@pytest.mark.parametrize("data", [{}, {"id": None}], ids=["id", "no id"])
@pytest.mark.parametrize("has_day", [True, False], ids=["a column", "no column"])
def test_the_folders_of_the_days_are_one_table_to_a_later_night_and_to_a_backfill(project, data, has_day):
    def deliver(day, rows):
        write_day(project, day, rows.assign(day=rows["t"].dt.date) if has_day else rows)

    scores, columns = project.folder / "scores", ("t", "amount")
    define_shop(project, days=0, data=data)
    deliver(0, days(0, 1))
    project.features()
    deliver(2, payments(2))
    deliver(3, payments(3))
    done(appending(project, scores / "day=2024-01-04"))
    done(project.command("rollback"))
    deliver(2, payments(2)[:100])
    deliver(4, payments(4))
    done(appending(project, scores / "day=2024-01-05"))
    expected = listed(pd.concat([payments(2)[:100], days(3, 4)]), columns)
    assert listed(pd.read_parquet(scores), columns) == expected
    for out in scores / "day=2024-01-03", scores, scores:
        done(backfilling(project, out, "03", "06"))
        assert listed(found := pd.read_parquet(scores), columns) == expected
        assert (found["day"].astype(str) == found["t"].dt.date.astype(str)).all()


@pytest.mark.parametrize("is_table", [True, False], ids=["table", "folder"])
def test_without_an_id_a_backfill_knows_rows_that_have_gained_columns(project, delta, is_table):
    out, read = (delta.out, delta.read) if is_table else (f := project.folder / "scores", lambda: pd.read_parquet(f))
    define_shop(project, days=0, data={"id": None})
    for added, end in ({}, "02"), ({"fee": 1.5}, "03"), ({"fee": 1.5, "till": 7}, "04"):
        for day in range(3):
            write_day(project, day, payments(day).assign(**added))
        project.features()
        done(backfilling(project, out, "01" if end == "04" else f"{int(end) - 1:02}", end))
    assert listed(read(), ("t", "amount")) == listed(days(0, 1, 2), ("t", "amount"))


def test_a_backfill_replaces_corrected_rows_though_most_times_have_moved(shop, delta):
    done(backfilling(shop, delta.out, "01", "02"))
    moved, corrected = payments(0)[50:], payments(0)[:50].assign(amount=1.5)
    write_day(shop, 0, pd.concat([corrected, moved.assign(t=moved["t"] - pd.Timedelta("1us"))]))
    done(backfilling(shop, delta.out, "01", "02"))
    assert listed(delta.read().query("id in @corrected.id")) == listed(corrected)


def test_a_row_that_was_scored_twice_is_replaced_whole_and_nanoseconds_are_dropped(project, table):
    history, rows = (payments(day).assign(t=lambda rows: rows["t"] + pd.Timedelta("7ns")) for day in (0, 2))
    define_shop(project, days=0)
    write_day(project, 0, history)
    project.features()
    for batch in pd.concat([rows, rows[:5]]), rows:
        done(scoring(project, batch, table.out))
    assert listed(table.read()) == listed(payments(2))


@pytest.mark.parametrize("change", ["the file", "a kept model"])
def test_a_backfill_names_a_column_that_only_the_model_reads(project, change):
    old = define_shop(project, days=2).run().overview["run"]
    for day in (2,) if change == "the file" else (0, 1):
        write_day(project, day, payments(day).drop(columns="weekday"))
    if change == "a kept model":
        project.run()
    assert '"weekday"' in refused(project.command("backfill", "--model", old, "--out", project.folder / "scores"))


@pytest.mark.spark
def test_spark_writes_a_catalog_table(shop, spark, monkeypatch):
    def read():
        return pd.DataFrame(row.asDict() for row in spark.table("scores").collect())

    def die_with_a_partition_gone(table, *_):
        shutil.rmtree(f"{table.location}/t_date=2024-01-03")
        raise KeyboardInterrupt

    job, runner = load_job(shop.job_file), harness.spark_runner(spark)
    monkeypatch.setattr(runner, "run", shop.runner.run)  # Starting a Spark job takes longer than all these do here.
    monkeypatch.setattr(runner, "map", shop.runner.map)
    try:
        score(job, str(shop.write("2.parquet", pa.table(payments(2)))), "table:scores", runner, SILENT)
        write_day(shop, 3, payments(3).assign(t=payments(8)["t"]))
        append(job, "table:scores", runner, SILENT, accept=True)
        done(shop.command("rollback"))
        write_day(shop, 3, pd.concat([payments(2)[:10].assign(amount=1.5), payments(3)]))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(CatalogOut, "recover", die_with_a_partition_gone)
            append(job, "table:scores", runner, SILENT, accept=True)
        append(job, "table:scores", runner, SILENT, accept=True)
        assert listed(read()) == listed(pd.concat([payments(2)[:10].assign(amount=1.5), payments(2)[10:], payments(3)]))
        with pytest.raises(InputError, match="is the input"):
            score(job, "table:default.scores", "table:scores", runner, SILENT)
    finally:
        spark.sql("DROP TABLE IF EXISTS scores")
