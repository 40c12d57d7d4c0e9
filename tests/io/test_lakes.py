"""Delta and Iceberg tables that deltalake and pyiceberg wrote. scripts/prove_lakes.py has those that Spark writes."""

import json
import shutil
import struct
import sys
import uuid
import zlib
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyfold.errors import InputError
from keyfold.io.lakes import delta_log
from keyfold.io.lakes.overlay import Overlay, pack
from keyfold.io.lakes.snapshot import Lineage
from keyfold.io.location import Location
from keyfold.io.sources import find_files
from tests.batches import done, score
from tests.harness import spark_runner
from tests.lakes import DeltaWriter, IcebergWriter, by_id, rows

deltalake = pytest.importorskip("deltalake")
pytest.importorskip("pyiceberg")

JOB = {"features": [{"count": "k"}], "engine": {"split_rows": 100}}


@pytest.fixture(params=[DeltaWriter, IcebergWriter], ids=["delta", "iceberg"])
def writer(request, project):
    with request.param(project.folder) as writer:
        yield writer


@pytest.fixture
def iceberg(project):
    with IcebergWriter(project.folder) as writer:
        yield writer


def published(project, source, **data):
    table = project.define(data={"train": str(source), "id": "id"} | data, **JOB).features().table("train")
    return by_id(table.drop_columns(["fold", "k_count"]))


def listed(source):
    return find_files(Location.parse(str(source)), ())


def test_only_live_rows_count_after_each_kind_of_commit(project, writer):
    writer.create(rows(0, 300), partition_by="day")
    for commit in (
        lambda: writer.overwrite(rows(100, 400, seed=1)),
        lambda: writer.append(rows(400, 450)),
        lambda: writer.delete("id >= 150 and id < 200"),
        lambda: writer.merge(rows(440, 470, seed=2)),
        writer.compact,
    ):
        commit()
        assert published(project, writer.folder) == by_id(writer.read())
    assert {file.snapshot for file in listed(writer.folder)} == {writer.snapshot()}
    assert not list((project.folder / "out").glob("staged/*"))


def test_both_runners_read_the_same_rows(project, writer, runner):
    writer.create(rows(0, 300), partition_by="day")
    writer.delete("id < 20")
    found = replace(project, runner=runner).define(data={"train": str(writer.folder)}, **JOB).features().table("train")
    keys = writer.read()["k"].to_pylist()
    assert sorted(found["id"].to_pylist()) == list(range(20, 300))
    assert found["k_count"].to_pylist() == [keys.count(key) for key in found["k"].to_pylist()]


@pytest.mark.spark
def test_a_catalog_entry_that_takes_a_table_for_plain_parquet_gives_its_live_rows(project, writer, spark):
    writer.create(rows(0, 300))
    writer.overwrite(rows(0, 200, seed=1))
    spark.sql(f"CREATE TABLE lake USING parquet LOCATION '{writer.data_folder}'")
    try:
        assert spark.table("lake").count() == 500
        assert published(replace(project, runner=spark_runner(spark)), "table:lake") == by_id(rows(0, 200, seed=1))
    finally:
        spark.sql("DROP TABLE lake")


@pytest.mark.spark
def test_a_parquet_table_is_read_in_place_with_the_partitions_that_its_catalog_lists(project, spark):
    for number, folder in enumerate(["t/day=1", "t/day=2", "elsewhere/day=9"]):
        project.write(f"{folder}/a.parquet", rows(number * 10, number * 10 + 10).drop_columns("day"))
    columns = "id BIGINT, K STRING, y BIGINT, later INT, day STRING"
    spark.sql(f"CREATE TABLE parts ({columns}) USING parquet PARTITIONED BY (day) LOCATION '{project.folder}/t'")
    try:
        spark.sql("ALTER TABLE parts ADD PARTITION (day='1')")
        spark.sql(f"ALTER TABLE parts ADD PARTITION (day='007') LOCATION '{project.folder}/elsewhere/day=9'")
        expected = [row.asDict() for row in spark.sql("SELECT id, K AS k, y, later, day FROM parts").collect()]
        assert {row["day"] for row in expected} == {"1", "007"}
        found = published(replace(project, runner=spark_runner(spark)), "table:parts")
        assert found == sorted(expected, key=lambda row: row["id"])
        assert not list(project.folder.glob("out/staged/*"))
    finally:
        spark.sql("DROP TABLE parts")


def test_every_route_into_a_table_gives_live_rows_or_a_message(project, writer):
    writer.create(rows(0, 300), partition_by="day")
    dead = listed(writer.folder)[0].location
    writer.overwrite(rows(0, 300, seed=1))
    live, data = by_id(writer.read()), writer.data_folder
    (project.folder / "link").symlink_to(data / "day=1")
    for route in "*", "**/*.parquet", f"{data}/day=*", f"{data}/day=*/*.parquet", data:
        assert published(project, writer.folder / route) == live
    for route in data / "day=1", data / "day=[1]/*", project.folder / "link":
        assert published(project, route) == [row for row in live if row["day"] == 1]
    (file, *_) = listed(writer.folder)
    assert listed(file.location) == [file]

    (project.folder / "links").mkdir()
    (project.folder / "links/a").symlink_to(data / "day=1")
    above = writer.folder.parent
    for route in dead, writer.folder / "*.parquet":
        assert "no live file" in project.define(data={"train": str(route)}).refusal()
    for route in above, above / "*", above / "**/*.parquet", above / "*" / data.relative_to(writer.folder) / "day=1":
        assert "deleted rows" in project.define(data={"train": str(route)}).refusal()
    assert "deleted rows" in project.define(data={"train": "links"}).refusal()


def test_a_csv_file_in_a_tables_folder_is_a_plain_file(project, writer):
    writer.create(rows(0, 30))
    file = project.write(writer.folder / "exports/a.csv", rows(50, 60))
    assert [found.location.path for route in (file, file.parent) for found in listed(route)] == [str(file)] * 2


def test_a_file_keeps_its_name_and_version_while_other_files_come_and_go(writer):
    writer.create(rows(0, 30), partition_by="day")
    before = listed(writer.folder)
    writer.append(rows(30, 60))
    writer.delete("day = 2")
    kept = [file for file in before if file.partitions() != {"day": "2"}]
    assert listed(writer.folder)[:2] == kept


def test_a_new_column_is_missing_in_older_rows_and_leaves_their_content_alone(project, writer):
    writer.create(rows(0, 30))
    digest = listed(writer.folder)[0].overlay_digest
    writer.append_with_new_columns(rows(30, 40).append_column("note", [["new"] * 10]))
    assert [row["note"] for row in published(project, writer.folder)] == [None] * 30 + ["new"] * 10
    assert listed(writer.folder)[0].overlay_digest == digest


@pytest.mark.parametrize(
    "values",
    [
        ["007", "a b/%=é", None],
        [date(2024, 1, 31), date(1969, 1, 1), None],
        [datetime(2024, 1, 1, 1, 2, 3, 4, UTC), datetime(2024, 1, 2, tzinfo=UTC), None],
        [Decimal("1.50"), Decimal("20.00"), None],
        [True, False, None],
    ],
    ids=["text", "date", "timestamp", "decimal", "boolean"],
)
def test_partition_values_keep_their_types(project, writer, values):
    writer.create(table := rows(0, 30).append_column("p", [values * 10]), partition_by="p")
    assert published(project, writer.folder) == by_id(table)


def test_where_passes_over_partitions(project, writer):
    writer.create(rows(0, 30), partition_by="day")
    assert {row["day"] for row in published(project, writer.folder, where="day = 1")} == {1}


def test_a_table_is_scored_as_its_rows_are(project, writer):
    project.define(rows(1000, 1300), data={"id": "id"}, **JOB).run()
    writer.create(rows(0, 50), partition_by="day")
    writer.delete("id < 10")
    assert by_id(score(project, writer.folder)) == by_id(score(project, project.write("b.parquet", writer.read())))


def test_a_table_with_no_rows_or_a_lost_file_gets_a_message(project, writer):
    writer.create(rows(0, 30))
    (file,) = listed(writer.folder)
    file.location.delete()
    assert file.location.name in project.define(writer.folder).refusal()
    writer.delete("true")
    assert "has no rows" in project.refusal()


def test_a_missing_library_is_named(project, writer, monkeypatch):
    writer.create(rows(0, 30))
    monkeypatch.delitem(sys.modules, "keyfold.io.lakes.iceberg", raising=False)
    monkeypatch.delattr("keyfold.io.lakes.iceberg", raising=False)
    for name in "deltalake", "pyiceberg.catalog":
        monkeypatch.setitem(sys.modules, name, None)
    assert 'pip install "keyfold[' in project.define(writer.folder).refusal()
    monkeypatch.undo()


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_columns_are_found_under_their_physical_names(project, mode):
    nested = [{"a": n, "b": [{"c": "x"}, None]} if n % 3 else None for n in range(300)]
    table = rows(0, 300).append_column("nested", pa.array(nested))
    deltalake.write_deltalake(
        folder := project.folder / "t", table, partition_by="day", configuration={"delta.columnMapping.mode": mode}
    )
    assert "id" not in pq.read_schema(listed(folder)[0].location.path).names
    assert published(project, folder) == by_id(table)
    assert "data.where" in project.define(folder / "day=1").refusal()


def test_a_delta_deletion_vector_hides_its_rows(project):
    """deltalake writes no deletion vectors, so this one is laid out as the protocol describes."""
    from pyroaring import BitMap

    small_groups = deltalake.WriterProperties(max_row_group_size=250)
    enabled = {"delta.enableDeletionVectors": "true"}
    folder = project.folder / "a t%20#"
    deltalake.write_deltalake(folder.as_uri(), rows(0, 1000), configuration=enabled, writer_properties=small_groups)
    (before,) = listed(folder)
    deleted = [0, 7, 99, 100, *range(240, 510), 700]
    bitmap = struct.pack("<iqi", 1681511377, 1, 0) + BitMap(deleted).serialize()
    (file := project.folder / "vector.bin").write_bytes(
        b"\1" + struct.pack(">i", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1, "sizeInBytes": len(bitmap)}
    first = map(json.loads, (folder / f"_delta_log/{0:020}.json").read_text().splitlines())
    added = next(action["add"] for action in first if "add" in action)
    actions = [
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector | {"cardinality": len(deleted)}}},
    ]
    (folder / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert published(project, folder) == [row for row in by_id(rows(0, 1000)) if row["id"] not in deleted]
    (after,) = listed(folder)
    assert after.name == before.name
    assert after.version != before.version
    assert after.overlay_digest != before.overlay_digest


def test_an_unknown_delta_feature_is_refused_by_name(project):
    deltalake.write_deltalake(folder := project.folder / "t", rows(0, 30))
    features = {"readerFeatures": ["timeMachine"], "writerFeatures": ["timeMachine"]}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features}
    (folder / f"_delta_log/{1:020}.json").write_text(json.dumps(protocol))
    assert "timeMachine" in project.define(folder).refusal()


def test_a_hudi_table_is_refused(project):
    project.write("t/.hoodie/hoodie.properties", "")
    project.write("t/day=1/a.parquet", rows(0, 30))
    for route in "t", "t/day=1", "t/day=*":
        assert "Hudi" in project.define(project.folder / route).refusal()


def test_a_folder_named_metadata_is_no_table(project):
    project.write("t/metadata/a.parquet", rows(0, 30))
    assert len(published(project, project.folder / "t")) == 30


def test_iceberg_columns_are_known_by_id_through_renames_and_drops(project, iceberg):
    from pyiceberg.types import DoubleType, LongType, StringType

    def extra(table, **columns):
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)

    nested = pa.array([{"u": n, "v": "old"} for n in range(30)])
    narrow = pa.array(range(30), pa.int32())
    iceberg.create(extra(rows(0, 30), a=["a"] * 30, b=["b"] * 30, gone=["old"] * 30, n=narrow, s=nested))
    (before,) = listed(iceberg.folder)
    digest = before.overlay_digest
    for change in (
        lambda schema: schema.rename_column("a", "c").delete_column("gone").update_column("n", LongType()),
        lambda schema: schema.rename_column("b", "a").add_column("gone", StringType()).delete_column("s.v"),
        lambda schema: schema.rename_column("s.u", "w").add_column(("s", "v"), DoubleType()),
    ):
        with iceberg.table.update_schema() as schema:
            change(schema)
    found = published(project, iceberg.folder)
    assert found == by_id(iceberg.read())
    assert {name: found[3][name] for name in ("a", "c", "gone", "s")} == {
        "a": "b",
        "c": "a",
        "gone": None,
        "s": {"w": 3, "v": None},
    }
    (after,) = listed(iceberg.folder)
    assert (after.version != before.version, after.overlay_digest != digest) == (True, True)


def test_iceberg_uuids_are_text_and_lists_and_maps_keep_their_gaps(project, iceberg):
    ids = [uuid.UUID(int=n % 4) for n in range(300)]
    tags = pa.array([[("a", n)] if n % 3 else None for n in range(300)], pa.map_(pa.string(), pa.int64()))
    lists = pa.array([[n] * (n % 3) if n % 5 else None for n in range(300)])
    table = rows(0, 300).append_column("tags", tags).append_column("lists", lists)
    iceberg.create(table.append_column("u", pa.array([id_.bytes for id_ in ids], pa.uuid())))
    assert published(project, iceberg.folder) == by_id(table.append_column("u", [[*map(str, ids)]]))


def test_iceberg_files_without_ids_are_read_by_the_name_mapping(project, iceberg):
    iceberg.create(rows(0, 30))
    iceberg.table.add_files([str(project.write("elsewhere/a.parquet", rows(30, 60)))])
    with iceberg.table.update_schema() as schema:
        schema.rename_column("x", "amount")
    assert published(project, iceberg.folder) == by_id(iceberg.read())
    assert "would miss rows" in project.define(iceberg.data_folder).refusal()


def test_iceberg_position_deletes_are_read_and_equality_deletes_refused(project, iceberg):
    iceberg.create(rows(0, 300))
    (task,) = iceberg.table.scan().plan_files()
    for name, positions in {"a": [0, 5, 299], "b": [5, *range(100, 200)]}.items():
        deletes = {"file_path": [task.file.file_path] * len(positions) + ["another"], "pos": [*positions, 1]}
        iceberg.commit_delete_file(project.write(f"{name}.parquet", deletes), "POSITION_DELETES")
    found = published(project, iceberg.folder)
    assert (len(found), found) == (197, by_id(iceberg.read()))
    iceberg.commit_delete_file(project.write("c.parquet", {"id": [1]}), "EQUALITY_DELETES")
    assert "equality delete files" in project.refusal()


def test_iceberg_is_named_by_a_metadata_file_or_a_catalog(project, iceberg, monkeypatch):
    iceberg.create(rows(0, 30))
    earlier = iceberg.table.metadata_location
    iceberg.overwrite(rows(50, 90))
    assert published(project, earlier) == by_id(rows(0, 30))

    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", {"catalog": {"shop": iceberg.settings}})
    assert published(project, "iceberg://shop/db.t") == by_id(rows(50, 90))
    done(project.command("check"))
    assert "db.absent" in project.define(data={"train": "iceberg://shop/db.absent"}).refusal()


def test_an_iceberg_folder_with_two_candidates_is_refused(project, iceberg):
    iceberg.create(rows(0, 30))
    newest = max((iceberg.folder / "metadata").glob("*.metadata.json"))
    shutil.copy(newest, twin := newest.with_name(f"{newest.name[:6]}lost.metadata.json"))
    assert "Name its metadata file" in project.define(iceberg.folder).refusal()
    twin.unlink()

    iceberg.append(rows(30, 40))
    iceberg.catalog.drop_table("db.t")
    iceberg.create(rows(50, 90))
    with pytest.raises(InputError, match="Name its metadata file"):
        listed(iceberg.folder)


@given(st.lists(st.booleans(), min_size=1, max_size=40).filter(any), st.data())
def test_a_span_holds_exactly_the_live_rows_that_were_asked_for(is_live, data):
    live = np.flatnonzero(is_live)
    first = data.draw(st.integers(0, len(live) - 1))
    count = data.draw(st.integers(1, len(live) - first))
    span, mask = Overlay(pa.schema([]), {}, pack(np.flatnonzero(np.logical_not(is_live)))).span(first, count)
    assert list(np.array(span) if mask is None else np.array(span)[mask]) == list(live[first : first + count])


def test_only_a_delta_file_that_a_compaction_wrote_is_a_rewrite(project):
    writer = DeltaWriter(project.folder)
    writer.create(rows(0, 10))
    writer.append(rows(10, 20))
    writer.compact()
    writer.append(rows(20, 30))
    writer.table.create_checkpoint()
    compacted, appended = listed(writer.folder)
    assert (compacted.lineage is Lineage.REWRITTEN, appended.lineage is Lineage.REWRITTEN, compacted.delivery) == (
        True,
        False,
        appended.delivery,
    )

    def commit(version, *actions):
        (writer.folder / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))

    first, second = (
        next(delta_log.actions(Location.parse(str(writer.folder)), f"{n:020}.json", "add")) for n in (2, 3)
    )
    commit(4, {"add": first | {"dataChange": True}}, {"remove": {"path": first["path"], "dataChange": True}})
    commit(5, {"add": second | {"dataChange": False}})  # As when statistics are computed again.
    assert [file.lineage is Lineage.REWRITTEN for file in listed(writer.folder)] == [True, False]
    for version in range(4):
        (writer.folder / f"_delta_log/{version:020}.json").unlink()
    assert [file.lineage is Lineage.REWRITTEN for file in listed(writer.folder)] == [False, False]


def test_only_an_iceberg_file_that_a_replace_wrote_is_a_rewrite(iceberg):
    iceberg.create(rows(0, 10))
    iceberg.append(rows(10, 20))
    metadata = iceberg.declare()
    metadata["snapshots"][0]["summary"]["operation"] = "replace"  # pyiceberg has no compaction.
    with open(iceberg.table.metadata_location.removeprefix("file://"), "w") as file:
        json.dump(metadata, file)
    assert [file.lineage is Lineage.REWRITTEN for file in listed(iceberg.folder)] == [True, False]
