"""`append` follows the commits of a Delta or Iceberg table."""

import json
import shutil
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keyfold.commands.append import append as append_rows
from keyfold.config.load import load_job
from keyfold.io.location import Location
from keyfold.progress import SILENT
from tests.batches import append, done, score
from tests.harness import Project, spark_runner
from tests.lakes import DeltaWriter, IcebergWriter, by_id, rows

pytest.importorskip("deltalake")
pytest.importorskip("pyiceberg")

FEATURES = [{"count": ["k", "day"]}, {"aggregate": "x", "by": "k", "stats": ["mean", "max"]}, {"target": "k"}]

with_and_without_an_id = pytest.mark.parametrize("data", [{"id": "id"}, {}], ids=["with an id", "without"])


def newly_scored(project):
    out = project.folder / "appended"
    before = set(out.glob("*.parquet"))
    done(append(project))
    return sorted(id_ for file in set(out.glob("*.parquet")) - before for id_ in pq.read_table(file)["id"].to_pylist())


def assert_as_a_full_build(project, writer, data):
    """Of a plain file with the rows that the format's own reader gives."""
    live = pa.Table.from_pylist(by_id(writer.read()))
    batch = project.write("batch.parquet", live[:30].drop_columns(["id", "y"]).append_column("id", [range(-30, 0)]))
    shutil.rmtree(folder := project.folder / "full", ignore_errors=True)
    Project(folder).define(live, data=data, features=FEATURES).features()
    expected, found = score(Project(folder), batch), score(project, batch)
    for name in "k_count", "day_count", "x_mean_by_k", "x_max_by_k", "k_target":
        assert found[name].to_pylist() == pytest.approx(expected[name].to_pylist(), rel=1e-5), name


@with_and_without_an_id
@pytest.mark.parametrize("format_", [DeltaWriter, IcebergWriter], ids=["delta", "iceberg"])
def test_append_scores_each_new_row_once_and_ends_as_a_full_build(project, format_, data):
    updated = [] if data else [*range(340, 360)]  # Without an id, a row with other values is another row.
    with format_(project.folder) as writer:
        writer.create(rows(0, 300), partition_by="day")
        project.define(writer.folder, data=data, features=FEATURES).features()
        for commit, new in [
            (lambda: writer.append(rows(300, 360)), [*range(300, 360)]),
            (writer.compact, []),
            (lambda: writer.delete("id >= 100 and id < 150"), []),
            (lambda: writer.merge(rows(340, 380, seed=1)), [*updated, *range(360, 380)]),
            (lambda: (writer.append(rows(380, 390)), writer.compact()), [*range(380, 390)]),
            (lambda: writer.overwrite(rows(500, 600)), [*range(500, 600)]),
        ]:
            commit()
            writer.vacuum()
            assert newly_scored(project) == new
            assert_as_a_full_build(project, writer, data)
        assert newly_scored(project) == []
        newest = max(project.folder.glob("out/runs/*/manifest.json"), key=lambda file: file.stat().st_mtime_ns)
        assert any(json.dumps(writer.snapshot()) in file.read_text() for file in newest.parent.glob("state/chunks-*"))


@with_and_without_an_id
def test_append_follows_commits_that_leave_the_data_files_as_they_are(project, data):
    with IcebergWriter(project.folder) as writer:
        writer.create(rows(0, 300))
        project.define(writer.folder, data=data, features=FEATURES).features()
        (task,) = writer.table.scan().plan_files()
        deletes = project.write("deletes.parquet", {"file_path": [task.file.file_path] * 100, "pos": range(50, 150)})
        writer.commit_delete_file(deletes, "POSITION_DELETES")
        assert newly_scored(project) == []
        assert_as_a_full_build(project, writer, data)

        writer.append_with_new_columns(rows(300, 310).append_column("note", [["new"] * 10]))
        assert newly_scored(project) == [*range(300, 310)]
        assert_as_a_full_build(project, writer, data)

        writer.compact()  # Which writes the new column into the old rows' file.
        assert newly_scored(project) == []
        assert_as_a_full_build(project, writer, data)


@pytest.mark.spark
def test_append_takes_the_new_rows_of_a_catalog_table(project, spark):
    def insert(mode, table):
        spark.read.parquet(str(project.write("new.parquet", table))).write.mode(mode).saveAsTable("daily")

    insert("overwrite", rows(0, 100))
    try:
        job = replace(project, runner=spark_runner(spark))
        job.define(data={"train": "table:daily", "id": "id"}, features=FEATURES[:1]).features()
        insert("append", rows(100, 120))
        out = project.folder / "appended"
        append_rows(load_job(job.job_file), Location.parse(str(out)), job.runner, SILENT)
        assert sorted(pq.read_table(out)["id"].to_pylist()) == [*range(100, 120)]
    finally:
        spark.sql("DROP TABLE daily")
