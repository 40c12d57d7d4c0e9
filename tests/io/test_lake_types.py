"""What other engines write into Delta and Iceberg tables: unknown types, defaults, local times and stale deletes."""

import json
import re
import struct
import uuid
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from keyfold.io.spark_calls import configured
from tests import servers
from tests.harness import spark_runner
from tests.io.test_lakes import iceberg, listed, published  # noqa: F401
from tests.lakes import DeltaWriter, by_id, rows

# ruff: noqa: F811

OWN = ["id", "k", "x", "day", "y"]
UUID = "f79c3e09-677c-4bbd-a479-3f349cb785e7"


def list_of(type_):
    return {"type": "list", "element-id": 200, "element": type_, "element-required": False}


def field(number, name, type_, default=None):
    return {"id": number, "name": name, "type": type_, "required": False, "initial-default": default}


class RestCatalog(servers.Proxy):
    def forward(self, method, path, body, headers):
        answer = {"defaults": {}, "overrides": {}} if "/config" in path else {"metadata": self.metadata}
        return 200, [], json.dumps(answer).encode()


@pytest.mark.parametrize(
    "type_", ["variant", list_of("variant"), {"type": "struct", "fields": [field(9, "a", "variant")]}]
)
def test_an_iceberg_variant_is_refused_only_if_it_is_used(project, iceberg, monkeypatch, type_):
    iceberg.create(rows(0, 30))
    with RestCatalog(None) as rest:
        rest.metadata = iceberg.declare({"name": "odd", "type": type_})
        catalogs = {"shop": iceberg.settings, "rest": {"uri": f"http://{servers.HOST}:{rest.port}"}}
        monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", {"catalog": catalogs})
        monkeypatch.setenv("no_proxy", servers.HOST)
        for route in iceberg.folder, "iceberg://shop/db.t", "iceberg://rest/db.t":
            assert published(project, route, columns=OWN) == by_id(rows(0, 30))
    assert '"odd" holds values of the type variant' in project.define(iceberg.folder).refusal()


def test_older_rows_get_an_iceberg_default_of_any_type(project, iceberg):
    """The written forms are the specification's."""
    pair = {"type": "struct", "fields": [field(201, "a", "uuid", UUID), field(202, "b", "int"), field(203, "c", "int")]}
    by_name = {"type": "map", "key-id": 204, "key": "string", "value-id": 205, "value": "date", "value-required": False}
    defaults = [
        ("boolean", False, False),
        ("int", 0, 0),
        ("long", 2**60 + 1, 2**60 + 1),
        ("float", 1.5, 1.5),
        ("double", 0.1, 0.1),
        ("decimal(9, 2)", "14.20", Decimal("14.20")),
        ("date", "2017-11-16", date(2017, 11, 16)),
        ("time", "22:31:08.123456", time(22, 31, 8, 123456)),
        ("timestamp", "2017-11-16T22:31:08.123456", datetime(2017, 11, 16, 22, 31, 8, 123456)),
        ("timestamptz", "2017-11-16T22:31:08+00:00", datetime(2017, 11, 16, 22, 31, 8, tzinfo=UTC)),
        ("timestamp_ns", "2017-11-16T22:31:08.123456000", datetime(2017, 11, 16, 22, 31, 8, 123456)),
        ("string", "", ""),
        ("uuid", UUID, UUID),
        ("fixed[2]", "00FF", b"\0\xff"),
        ("binary", "000102ff", b"\0\1\2\xff"),
        ("geometry(srid:4326)", None, None),
        ("unknown", None, None),
        (list_of("string"), ["a", None], ["a", None]),
        (by_name, {"keys": ["a"], "values": ["2017-11-16"]}, [("a", date(2017, 11, 16))]),
        (pair, {"202": 1}, {"a": uuid.UUID(UUID), "b": 1, "c": None}),
    ]
    iceberg.create(rows(0, 30))
    columns = [field(100 + n, f"c{n}", type_, written) for n, (type_, written, _) in enumerate(defaults)]
    iceberg.declare(*(column | {"write-default": column["initial-default"]} for column in columns))
    expected = {f"c{n}": value for n, (_, _, value) in enumerate(defaults)}
    assert published(project, iceberg.folder) == [row | expected for row in by_id(rows(0, 30))]


def deleting_ids(least, most, nulls=0):
    lower, upper = ({1: struct.pack("<q", bound)} for bound in (least, most))
    return {"equality_ids": [1], "lower_bounds": lower, "upper_bounds": upper, "null_value_counts": {1: nulls}}


def test_an_iceberg_delete_file_that_applies_to_no_file_is_passed_over(project, iceberg):
    def delete(**facts):
        iceberg.commit_delete_file("unread.parquet", "EQUALITY_DELETES", **facts)

    iceberg.create(rows(0, 0), partition_by="day")
    first, later = rows(0, 30).filter(pa.array([True, False, False] * 10)), rows(31, 32)
    delete(partition=[0], beside=first)  # In the rows' own commit.
    delete(partition=[1])  # In another partition, and before that partition's rows.
    iceberg.commit_delete_file("unread.orc", "POSITION_DELETES", partition=[1], file_format="ORC")
    iceberg.append(later)
    delete(partition=[0], **deleting_ids(28, 99))
    assert published(project, iceberg.folder) == by_id(first) + by_id(later)
    delete(partition=[0], **deleting_ids(27, 99))
    assert "equality delete files" in project.refusal()


def test_an_equality_delete_with_no_partition_applies_to_all(project, iceberg):
    iceberg.create(rows(0, 30), partition_by="day")
    with iceberg.table.update_spec() as spec:
        spec.remove_field("day")
    iceberg.commit_delete_file("unread.parquet", "EQUALITY_DELETES", equality_ids=[1])
    assert "equality delete files" in project.define(iceberg.folder).refusal()


def with_last_column_of(type_):
    def change(log):
        actions = [json.loads(line) for line in log.splitlines()]
        (metadata,) = (action["metaData"] for action in actions if "metaData" in action)
        schema = json.loads(metadata["schemaString"])
        schema["fields"][-1]["type"] = type_
        metadata["schemaString"] = json.dumps(schema)
        return "\n".join(map(json.dumps, actions))

    return change


def test_a_delta_column_of_an_unknown_type_is_refused_only_if_it_is_used(project):
    delta = DeltaWriter(project.folder)
    delta.create(rows(0, 30).append_column("odd", [range(30)]), partition_by="day")
    delta.delete("id < 10")
    delta.edit_log(0, with_last_column_of("money(4)"))
    assert published(project, delta.folder, columns=OWN) == by_id(rows(0, 30)[10:])
    assert listed(delta.folder)[0].snapshot == "Delta version 1"
    assert '"odd" holds values of the type money(4)' in project.define(delta.folder).refusal()


def test_a_delta_column_of_a_users_type_is_read_as_it_is_stored(project):
    delta = DeltaWriter(project.folder)
    delta.create(table := rows(0, 30).append_column("vector", [[{"values": [n / 2]} for n in range(30)]]))
    stored = json.loads(delta.table.schema().to_json())["fields"][-1]["type"]
    delta.edit_log(0, with_last_column_of({"type": "udt", "class": "VectorUDT", "sqlType": stored}))
    assert published(project, delta.folder) == by_id(table)


IN_NEW_YORK = [datetime(2024, 7, 2, 2, tzinfo=UTC), datetime(2024, 11, 3, 5, 30, tzinfo=UTC), None]


def in_local_times(project, ending=""):
    """As Spark writes them. The second occurs twice in New York."""
    delta, clock = DeltaWriter(project.folder), [datetime(2024, 7, 1, 22), datetime(2024, 11, 3, 1, 30), None]
    delta.create(
        rows(0, 30).append_column("hour", pa.array(clock * 10, pa.timestamp("us", "UTC"))), partition_by="hour"
    )
    delta.edit_log(0, lambda log: re.sub(r"T(\d\d:\d\d:00)\.000000Z", rf" \1{ending}", log))
    return delta


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_delta_partitions_with_no_zone_need_the_writers(project, monkeypatch, has_checkpoint):
    delta = in_local_times(project)
    if has_checkpoint:
        delta.table.create_checkpoint()
        delta.edit_log(0, lambda log: "")
    assert "KEYFOLD_PARTITION_TIME_ZONE" in project.define(delta.folder).refusal()
    assert published(project, delta.folder, columns=OWN) == by_id(rows(0, 30))
    monkeypatch.setenv("KEYFOLD_PARTITION_TIME_ZONE", "America/New_York")
    assert [row["hour"] for row in published(project, delta.folder)] == IN_NEW_YORK * 10
    monkeypatch.setenv("KEYFOLD_PARTITION_TIME_ZONE", "Mars")
    assert '"Mars" is no time zone' in project.refusal()


@pytest.mark.parametrize("ending", ["Z", ".000000"], ids=["with a zone", "by an older deltalake"])
def test_partitions_that_are_known_to_be_in_utc_stay_so(project, monkeypatch, ending):
    monkeypatch.setenv("KEYFOLD_PARTITION_TIME_ZONE", "Asia/Tokyo")
    assert published(project, in_local_times(project, ending).folder)[0]["hour"] == datetime(2024, 7, 1, 22, tzinfo=UTC)


@pytest.mark.spark
def test_in_a_catalog_they_are_in_the_sessions_zone(project, spark):
    folder = in_local_times(project).folder
    spark.sql(f"CREATE TABLE local_times (id BIGINT) USING parquet LOCATION '{folder}'")
    try:
        with configured(spark, {"spark.sql.session.timeZone": "America/New_York"}):
            found = published(replace(project, runner=spark_runner(spark)), "table:local_times")
    finally:
        spark.sql("DROP TABLE local_times")
    assert [row["hour"] for row in found] == IN_NEW_YORK * 10
