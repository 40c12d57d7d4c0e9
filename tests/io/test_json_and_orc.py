"""JSON lines and ORC give what the same rows give in parquet, or a refusal that says what to do."""

import gzip
import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from keyfold.io import json_lines
from tests.harness import InputError, Project, command, spark_runner
from tests.io.staged import look, read, staging_in

NOON = datetime(2024, 7, 1, 12)
TWO = '{"a":1,"b":"é"}\n{"a":2,"b":"x"}\n'.encode()


def save(path, rows):
    """JSON lines leave nulls out, as Spark's do."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(rows, str | bytes):
        path.write_bytes(rows.encode() if isinstance(rows, str) else rows)
    elif ".json" in path.name:
        filled = ({name: value for name, value in row.items() if value is not None} for row in rows)
        lines = "".join(json.dumps(row, default=datetime.isoformat) + "\n" for row in filled).encode()
        path.write_bytes(gzip.compress(lines) if path.suffix == ".gz" else lines)
    else:
        table = pa.Table.from_pylist(rows)
        types = [(field.name, pa.string() if field.type == pa.null() else field.type) for field in table.schema]
        (pq if path.suffix == ".parquet" else orc).write_table(table.cast(pa.schema(types)), path)
    return path


def table_of(folder, files=None, **settings):
    for name, rows in (files or {}).items():
        save(folder / "in" / name, rows)
    staging = staging_in(folder, **settings)
    return read(staging, look(staging, [folder / "in"]))


@pytest.mark.parametrize("name", ["a.jsonl", "A [1].NDJSON", "a.json", "a.json.gz"])
def test_however_lines_are_saved(tmp_path, name):
    content = b"\xef\xbb\xbf" + TWO.replace(b"\n", b"\r\n\r\n  \r\n").rstrip()
    beside = {"b.jsonl": "", "c.jsonl": "\n", "_summary.json": '{\n"rows": 2\n}'}
    files = {name: gzip.compress(content) if name.endswith("gz") else content} | beside
    assert table_of(tmp_path, files, encoding="cp1252", decimal=",").to_pydict() == {"a": [1, 2], "b": ["é", "x"]}


FIELDS = {  # What is written, and what it means.
    "late": ([None, None, "7"], [None, None, 7]),
    "floats": (["1", "1.234", "0.30000000000000004"], [1.0, 1.234, 0.1 + 0.2]),
    "extremes": (["1e300", "5e-324", "1.0E21"], [1e300, 5e-324, 1e21]),
    "ids": (["-1", "null", str(2**53 + 1)], [-1, None, 2**53 + 1]),
    "long ids": (["1", str(2**64 - 1), str(10**25 + 1)], ["1", str(2**64 - 1), str(10**25 + 1)]),
    "ids and floats": ([str(2**53 + 1), "1", "0.5"], [str(2**53 + 1), "1", "0.5"]),
    "as Spark writes": (['"Infinity"', '"NaN"', "1.5"], [float("inf"), None, 1.5]),
    "marked": (['"unknown"', "1", "2"], [None, 1, 2]),
    "digits": (['"1"', '"2"', '"3"'], ["1", "2", "3"]),
    "words": (['""', '"NA"', '" true"'], ["", "NA", " true"]),
    "mixed": (["7", "8", '"007"'], ["7", "8", "007"]),
    "flags": (["true", "false", "null"], [True, False, None]),
    "days": (['"0001-01-01"', '""', '"9999-12-31"'], [date.min, None, date.max]),
    "clock": (['"2024-07-01"', '"2024-07-01T12:00:00.000"', None], [datetime(2024, 7, 1), NOON, None]),
    "zoned": (['"2024-07-01T12:00:00Z"', *['"2024-07-01T08:00:00.000-04:00"'] * 2], [NOON.replace(tzinfo=UTC)] * 3),
    "not days": (['"2024-07-01"', '"2024-07-02"', '"2024-13-45"'], ["2024-07-01", "2024-07-02", "2024-13-45"]),
    "a.\"b'": (['{"x":1}', None, "[2]"], ['{"x":1}', None, "[2]"]),
}


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_every_line_has_a_say_in_the_types(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", block_bytes)
    rows = (",".join(f"{json.dumps(k)}:{v[n]}" for k, (v, _) in FIELDS.items() if v[n]) for n in range(3))
    table = table_of(tmp_path, {"a.jsonl": "".join(f"{{{row}}}\n" for row in rows)}, missing=["unknown"])
    for name, (_, meant) in FIELDS.items():
        assert [(value, type(value)) for value in table[name].to_pylist()] == [(v, type(v)) for v in meant], name


def test_formats_agree_on_types(tmp_path):
    files = {
        "1.jsonl": [{"n": 1, "code": "2024-01-01", "at": "2024-07-01", "price": 0.1, "one": 1}],
        "2.jsonl": [{"n": 0.5, "code": "x", "at": NOON, "price": 2, "two": 2}],
        "3.parquet": [{"n": 2, "code": "y", "at": NOON, "price": Decimal("1.25"), "one": 3, "two": None}],
        "4_0": [{"n": 3, "code": None, "at": NOON.isoformat(), "price": None, "one": 4, "two": 4}],  # Hive's ORC.
        "5.txt": "ORCID,n,code,at,price,one,two\n1,4,z,,,,\n",
    }
    assert table_of(tmp_path, files).to_pydict() == {
        "n": [1, 0.5, 2, 3, 4],
        "code": ["2024-01-01", "x", "y", None, "z"],
        "at": [datetime(2024, 7, 1), NOON, NOON, NOON, None],
        "price": [Decimal("0.1"), 2, Decimal("1.25"), None, None],
        "one": [1, None, 3, 4, None],
        "two": [None, 2, None, 4, None],
        "ORCID": [None, None, None, None, 1],
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jsonl": TWO + b'\n{"a":3,"b'}, "a.jsonl, line 4: .*cut off"),
        ({"a.json": '[{"a":1},{"a":2}]'}, "a.json, line 1: .*array.*lines=True"),
        ({"a.json": '{\n  "a": 1\n}\n'}, "a.json, line 1: .*indented"),
        ({"a.jsonl": TWO + b"null\n"}, "a.jsonl, line 3: "),
        ({"a.jsonl": '{"a":"é"}'.encode("cp1252")}, "a.jsonl is not .*Save it in UTF-8"),
        ({"a.jsonl": '{"a":1}\n{"A":2}'}, "a.jsonl: .*case does not count"),
        ({"a.jsonl": '{"":1}'}, "a.jsonl .*empty name"),
        ({"a.jsonl": "{}"}, "a.jsonl has no fields"),
        ({"a.jsonl.gz": gzip.compress(TWO)[:-9]}, "a.jsonl.gz cannot be read.*write it again"),
        ({"a.json.snappy": "x"}, "not .json.snappy files"),
        ({"a.parquet": [{"a": 1}, {"a": 2}], "a.json": '{"rows":2}'}, "a.json has mostly other fields.*start its name"),
        ({"a.orc": "ORC and no more"}, "a.orc: .*truncated"),
        ({"a.orc": [{"a": datetime(9999, 12, 31)}]}, "a.orc: .*years 1678 to 2261"),
    ],
)
def test_refusals(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        table_of(tmp_path, files)


def day_of(day, labelled=True):
    """From the fifth on, no row has a `device`."""
    return [
        {
            "id": 2**60 + 100 * day + n,
            "at": datetime(2024, 3, day, tzinfo=UTC) + timedelta(minutes=17 * n, microseconds=n),
            "card": f"c{n % 7}",
            "amount": n % 11 + day / 10,
            "device": f"d{n % 3}" if n % 4 and day not in (2, 5, 6) else None,
        }
        | ({"y": int(n % 3 == 0), "w": 1 + n % 2} if labelled else {})
        for n in range(60)
    ]


def trained(folder, ending, **data):
    for day in 1, 2, 3:
        save(folder / f"days/day={day}/part-0{ending}", day_of(day))
    save(folder / f"cards{ending}", [{"card": f"c{n}", "limit": n} for n in range(7)])
    save(folder / f"logins{ending}", [{"card": row["card"], "at": row["at"] - timedelta(hours=1)} for row in day_of(2)])
    return Project(folder).define(
        folder / "days",
        save(folder / f"day=3/test{ending}", [row | {"id": row["id"] + 60} for row in day_of(6, False)[:5]]),
        {"time": "at", "join": {"table": f"cards{ending}", "key": "card"}, "weight": "w"} | data,
        tables={"logins": {"path": f"logins{ending}", "time": "at"}},
        features=[
            {"count": ["card", "device"], "window": "1d"},
            {"aggregate": ["amount", "limit"], "by": "card", "stats": "mean"},
            {"count": "card", "from": "logins"},
        ],
    )


def history(folder, ending):
    """What each command writes."""
    project = trained(folder, ending, id="id")
    assert project.command("check").status == 0
    assert not (folder / "out").exists()
    published = project.run()
    written = {name: published.table(name) for name in ("train", "test")}
    save(folder / f"days/day=5/part-0{ending}", day_of(5))
    batch = save(folder / f"day=6/part-0{ending}", day_of(6, labelled=False)[5:])
    for name, *given in ["append"], ["score", batch]:
        ended = project.command(name, *given, "--out", folder / name)
        assert ended.status == 0, ended.err
        written[name] = pq.read_table(folder / name)
    return {name: table.to_pylist() for name, table in written.items()}


def test_every_command_gives_what_it_gives_for_parquet(tmp_path):
    expected = history(tmp_path / "parquet", ".parquet")
    assert all(expected.values())
    for ending in ".json.gz", ".orc":
        assert history(tmp_path / ending[1:], ending) == expected, ending


@pytest.mark.parametrize(("first", "again"), [(".parquet", ".jsonl"), (".jsonl", ".orc")])
def test_a_row_is_known_in_another_format(tmp_path, first, again):
    project = trained(tmp_path, first)
    project.run()
    known = project.command("score", save(tmp_path / f"day=2/a{again}", day_of(2, False)), "--out", tmp_path / "a")
    assert known.status == 2
    assert "training" in known.err
    new = project.command("score", save(tmp_path / f"day=4/a{again}", day_of(4, False)), "--out", tmp_path / "b")
    assert new.status == 0, new.err
    renamed = [{name.replace("amount", "sum"): value for name, value in row.items()} for row in day_of(4, False)]
    ended = project.command("score", save(tmp_path / f"day=4/b{again}", renamed), "--out", tmp_path / "c")
    assert 'lacks "amount"' in ended.err


def test_what_pandas_writes(tmp_path):
    frame = pd.DataFrame(day_of(1)).assign(amount=lambda frame: frame.amount.round(1))
    (tmp_path / "in").mkdir()
    frame.to_json(tmp_path / "in/a.json.gz", orient="records", lines=True, date_format="iso", date_unit="us")
    frame.to_orc(tmp_path / "in/b.orc")
    assert table_of(tmp_path).to_pylist() == 2 * [row | {"amount": round(row["amount"], 1)} for row in day_of(1)]


@pytest.mark.spark
def test_what_spark_writes_is_converted_by_its_tasks(tmp_path, spark, monkeypatch):
    monkeypatch.setattr("keyfold.io.staging.SHARED_OUT_BYTES", 10)
    rows = spark.sql(
        "SELECT 1152921504606846976 + id AS id, id % 2 AS day, id % 3 % 2 AS y, id / 7 AS amount, "
        "if(id % 2 = 0, 'd' || id % 3, null) AS device, make_timestamp_ntz(2024, 3, 1, 0, id, 0.125) AS at "
        "FROM range(40)"
    )
    for name, half in {"json": "id % 4 < 2", "orc": "id % 4 >= 2"}.items():
        rows.where(half).write.partitionBy("day").format(name).save(str(tmp_path / "days" / name))
    project = Project(tmp_path, spark_runner(spark))
    project.define(tmp_path / "days", data={"id": "id"}, features=[{"count": "device"}])
    found = project.features().table("train").select(rows.columns).sort_by("id")
    assert found.to_pylist() == [row.asDict() for row in rows.collect()]
    spark.sql("SELECT date'1500-01-01' AS born").write.orc(str(tmp_path / "in"))
    with pytest.raises(InputError, match="dates before 1582"):
        table_of(tmp_path)


def test_an_empty_object_is_a_row(tmp_path):
    assert table_of(tmp_path, {"a.jsonl": '{}\n{"a":1}\n{}'}).to_pydict() == {"a": [None, 1, None]}


def test_a_part_of_an_object_can_be_derived(project):
    rows = [{"pay": {"amount": n / 2}, "y": n % 2} for n in range(20)]
    derive = {"amount": "cast(pay ->> 'amount' as double)"}
    project.define(save(project.folder / "a.jsonl", rows), derive=derive, features=[{"count": "amount"}])
    assert project.features().values("amount") == [n / 2 for n in range(20)]


def test_init_writes_a_job(tmp_path):
    for day, ending in enumerate([".jsonl", ".orc"], 1):
        save(tmp_path / f"days/{day}{ending}", day_of(day))
    ended = command("init", tmp_path / "days", "--target", "y", "--time", "at", "--out", tmp_path / "job.yaml")
    assert ended.status == 0, ended.err
    assert Project(tmp_path).features().values("id") == [row["id"] for row in day_of(1) + day_of(2)]
