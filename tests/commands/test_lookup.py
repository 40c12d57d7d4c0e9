"""Looked-up rows against a plain loop over the job's rows."""

import datetime
import json
import re
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import keyfold
from tests import families
from tests.harness import ROOT, SEVERAL, Project, command
from tests.io.test_formats import STORED, copy_of
from tests.oracles import assert_same, by_loop

TIMED = {"id": "id", "time": "t", "time_unit": "s"}
COUNT = [{"count": "card"}]


def looked_up(project, rows=None, *options):
    source = [] if rows is None else [project.write("asking.parquet", rows)]
    ended = project.command("lookup", *source, "--out", project.folder / "found", *options)
    assert ended.status == 0, ended.err
    return pq.read_table(project.folder / "found").to_pylist(), ended.err


def refusal(project, *arguments):
    ended = project.command("lookup", *arguments, "--out", project.folder / "found")
    assert ended.status == 2, ended
    return ended.err


def asking(count=40):
    """With rows that are alike, and times before, among and after the job's."""
    rows = families.events(count, seed=7).drop_columns(["id", "y"])
    rows = rows.set_column(0, "t", pa.array([2 * t for t in rows["t"].to_pylist()]))
    return pa.concat_tables([rows, rows[:5]])


def only(rows, names):
    return [{name: row[name] for name in names if name in row} for row in rows]


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    """Built from one file and appended to, with a table that has a file which the state has not taken in."""
    project = Project(tmp_path_factory.mktemp("timed"))
    days = [families.events(100, seed=day, first_id=100 * day) for day in range(2)]
    logins = [families.events(60, seed=day).drop_columns(["id", "y"]) for day in (3, 4)]
    logins[0] = logins[0].set_column(1, "card", pa.array([99, *logins[0]["card"].to_pylist()[1:]]))
    project.write("days/0.parquet", days[0])
    project.write("logins/0.parquet", logins[0])
    project.define(
        project.folder / "days",
        data=TIMED | {"label_delay": "1h", "label_every": 0},
        tables={"logins": {"path": "logins", "time": "t", "delay": "10m"}},
        engine={"split_rows": 40, "buckets": 3},
        **families.sections(families.entries(), families.entries("logins"), [{"target": "card", "window": "5h"}]),
    ).features()
    project.write("days/1.parquet", days[1])
    assert project.command("append", "--out", project.folder / "scores", "--accept").status == 0
    project.write("logins/1.parquet", logins[1])
    rows = [row | {"known": row["t"] + 3600} for day in days for row in day.to_pylist()]
    return project, rows, [day.to_pylist() for day in logins]


def as_of(row, rows, logins):
    of_labels = {"card_target_5h": by_loop.target(rows, row, ["card"], 18_000, 20)}
    return families.looking_back(row, rows) | families.looking_back(row, logins, "logins", 600) | of_labels


def test_each_row_gets_the_values_as_of_its_time(timed):
    project, rows, logins = timed
    before, given = project.stored(), asking().to_pylist()
    expected = [row | as_of(row, rows, logins[0] + logins[1]) for row in given]
    found, notes = looked_up(project, asking())
    assert_same(found, expected)
    assert (found[0].keys(), project.stored()) == (expected[0].keys(), before)
    assert "Warning" not in notes


def test_rows_get_the_features_that_their_columns_allow(timed):
    project, rows, logins = timed
    found, notes = looked_up(project, asking().select(["card", "t"]))
    expected = [row | as_of(row, rows, logins[0] + logins[1]) for row in asking().to_pylist()]
    allowed = [name for name in expected[0] if not re.search("both|zscore|difference|^x_last|^(x|shop|device)$", name)]
    assert found[0].keys() == {*allowed}
    assert_same(found, only(expected, allowed))
    assert 'for lack of "shop", "x"' in notes


@pytest.mark.parametrize(("key", "at"), [("card", None), ("Both", None), ("card", -18_000), ("both", 6000.5)])
def test_a_key_has_a_row_for_each_value_that_had_come_by_then(timed, tmp_path, key, at):
    built, rows, logins = timed
    project = Project(shutil.copytree(built.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("days", "logins")))
    found, _ = looked_up(project, None, "--key", key, *([f"--at={at}"] if at else []))
    columns, time = families.KEYS[key.lower()], at or max(row["t"] for row in rows) + 1
    seen = [row for row in rows if row["t"] < time] + [row for row in logins[0] if row["t"] + 600 < time]
    values = [tuple(row[name] for name in columns) for row in found]
    assert sorted(values, key=str) == sorted({tuple(row[name] for name in columns) for row in seen}, key=str)
    expected = [as_of({"shop": None, "x": None} | row | {"t": time}, rows, logins[0]) for row in found]
    assert_same(found, only([row | {"t": time} for row in expected], found[0]))


@pytest.mark.parametrize("pooled", [True, False])
def test_without_a_time_a_row_counts_neither_itself_nor_its_batch(project, pooled):
    train, test = families.events(120), families.events(30, seed=1, first_id=500).drop_columns("y")
    features = families.sections(families.entries(looks_back=False), [{"target": "card", "smoothing": 0}])
    project.define(train, test, data={"id": "id", "pooled": pooled}, engine=SEVERAL, **features).run()
    held, given = train.to_pylist() + test.to_pylist() * pooled, train[:50]

    def encoding(row):
        return by_loop.statistic("mean", by_loop.known([each for each in held if each["card"] == row["card"]], "y"))

    expected = [row | families.whole(row, held) | {"card_target": encoding(row)} for row in given.to_pylist()]
    found, _ = looked_up(project, given)
    assert_same(found, expected)
    assert found[0].keys() == expected[0].keys()
    by_card, _ = looked_up(project, None, "--key", "card")
    assert {row["card"]: row["card_count"] for row in by_card} == {
        row["card"]: families.whole(row, held)["card_count"] for row in held
    }


def test_rows_of_one_card_do_not_count_each_other_as_they_do_in_score(project):
    project.define({"id": range(116), "t": range(116), "card": [7] * 116, "y": [0, 1] * 58}, data=TIMED, features=COUNT)
    project.features()
    rows = {"id": [1000, 1001], "card": [7, 7], "t": [200, 300]}
    assert keyfold.score(project.job_file, pa.table(rows))["card_count"].to_pylist() == [116, 117]
    assert keyfold.lookup(project.job_file, pa.table(rows))["card_count"].to_pylist() == [116, 116]


def test_a_past_time_sees_no_later_label_and_an_encoding_that_does_is_named(project):
    features = [{"target": "card", "window": "past"}, {"target": "card"}, {"formula": {"odds": "2 * card_target"}}]
    found = []
    for later in 0, 1:
        train = {"id": range(20), "t": [7200 * n for n in range(20)], "card": [7] * 20, "y": [0, 1] * 5 + [later] * 10}
        project.define(train, data=TIMED | {"label_every": 0}, features=features).features()
        [row], notes = looked_up(project, {"card": [7], "t": [72_000]})
        found.append(row)
        assert 'Warning: "card_target", "odds" cannot be given as of an earlier time' in notes
    assert found[0]["card_target_past"] == found[1]["card_target_past"] == 0.5
    assert found[0]["card_target"] != found[1]["card_target"]
    assert "Warning" not in looked_up(project, None, "--key", "card")[1]


@pytest.fixture
def linked(project):
    project.write("shops.parquet", {"shop": ["a", "b", "c"], "town": ["x", "x", "z"]})
    train = {"id": range(6), "shop": [*"aaabcc"], "card": [1, 1, 2, 2, 2, 3], "x": [1, 2, 3, 4, 5, -6], "y": [0, 1] * 3}
    return project.define(
        train,
        data={"id": "id", "join": {"table": "shops.parquet", "key": "shop"}, "where": "x > 0"},
        derive={"uid": "card::varchar", "double": "2 * x"},
        keys={"place": ["uid", "town"]},
        features=[
            {"count": ["town", "uid", "place", "shop"]},
            {"aggregate": "double", "by": "shop_count", "stats": "sum"},
            {"formula": {"share": "shop_count / town_count"}},
            {"code": "shop"},
        ],
    )


def test_features_come_through_joins_derived_columns_formulas_and_other_features(linked):
    linked.features()
    assert looked_up(linked, {"note": ["n"] * 3, "shop": ["c", "a", "new"]})[0] == [
        {"note": "n", "shop": shop, "town": town, "town_count": n, "shop_count": m, "shop_code": code}
        | {"double_sum_by_shop_count": total, "share": share}
        for shop, town, n, m, total, share, code in [
            ("c", "z", 1, 1, 18, 1, 2),
            ("a", "x", 4, 3, 12, 0.75, 0),
            ("new", None, 0, 0, None, None, None),
        ]
    ]
    unfiltered = {"card": [2], "x": [-1], "town": ["x"]}
    made = {"uid": "2", "double": -2, "town_count": 4, "uid_count": 3, "place_count": 2}
    assert looked_up(linked, unfiltered)[0] == [{"card": 2, "x": -1, "town": "x"} | made]
    assert keyfold.lookup(linked.job_file, linked.write("uids.csv", "uid\n2\n"))["uid_count"].to_pylist() == [3]


def test_a_key_may_be_derived_joined_or_a_feature(linked):
    linked.features()
    places = [(row["uid"], row["town"], row["place_count"]) for row in looked_up(linked, None, "--key", "place")[0]]
    assert places == [("1", "x", 2), ("2", "x", 2), ("2", "z", 1)]
    sums = [{"shop_count": 1, "double_sum_by_shop_count": 18}, {"shop_count": 3, "double_sum_by_shop_count": 12}]
    assert looked_up(linked, None, "--key", "shop_count")[0] == sums


def test_row_features_and_name_pairs_are_those_of_a_row_that_the_job_holds(project):
    train = {"a": ["Acme Ltd", "Bolt", "Acme Inc"] * 4, "b": ["acme", "Volt", "Bolt"] * 4, "y": [0, 1] * 6}
    train |= {"u": [n * n for n in range(12)], "v": [None, *range(11)]}
    by_row = [{"scale": "u"}, {"fill": "v"}, {"one_hot": "a"}, {"pca": ["u", "v"], "components": 1}]
    published = project.define(train, features=[*by_row, {"pair": ["a", "b"]}]).features()
    expected = published.table("train").drop_columns("fold").to_pylist()[:2]
    assert_same(looked_up(project, pa.table(train)[:2])[0], expected)


def test_what_cannot_be_looked_up_is_refused_with_the_remedy(linked):
    rows = linked.write("rows.parquet", {"shop": ["a"]})
    assert "keyfold features" in refusal(linked, rows)
    linked.features()
    assert "Give one of the two" in refusal(linked)
    assert "Give one of the two" in refusal(linked, rows, "--key", "shop")
    assert 'Did you mean "shop"?' in refusal(linked, "--key", "shpo")
    assert "have no time" in refusal(linked, "--key", "shop", "--at", "2024-03-08")
    assert 'Add "shop", or "card", or "card" and "shop"' in refusal(linked, linked.write("x.csv", "x\n1\n"))
    assert 'makes "shop_count" itself' in refusal(linked, linked.write("made.csv", "shop,shop_count\na,1\n"))
    assert "there are no rows" in refusal(linked, linked.write("none.csv", "shop\n"))
    assert not (linked.folder / "found").exists()


def test_rows_have_their_own_times_or_one_from_at(project):
    project.define({"id": [1, 2], "t": [10, 20], "card": [7, 7], "y": [0, 1]}, data=TIMED, features=COUNT).features()
    assert looked_up(project, {"card": [7]}, "--at", 20)[0] == [{"card": 7, "t": 20, "card_count": 1}]
    assert 'Add "t"' in refusal(project, project.folder / "asking.parquet")
    with_a_gap = project.write("gap.parquet", {"card": [7, 7], "t": [15, None]})
    assert "Give each a time" in refusal(project, with_a_gap)
    assert "times of their own" in refusal(project, with_a_gap, "--at", 20)
    assert looked_up(project, None, "--key", "card", "--at", 10)[0] == []


DAYS = [datetime.date(2024, 3, day) for day in (1, 2, 3)]
NOONS = [datetime.datetime(2024, 3, day, 12) for day in (1, 2, 3)]


@pytest.mark.parametrize(
    ("times", "data"),
    [
        (DAYS, {}),
        (NOONS, {}),
        (NOONS, {"time_zone": "America/New_York"}),
        (pa.array(NOONS, pa.timestamp("us", "Asia/Tokyo")), {}),
        (pa.array([1_709_294_400 * 10**9 + 1 + n * 86_400 * 10**9 for n in range(3)], pa.timestamp("ns")), {}),
        ([20240301, 20240302, 20240303], {"time_unit": "yyyymmdd"}),
        ([45352.5, 45353.5, 45354.5], {"time_unit": "spreadsheet"}),
        ([1_709_294_400.25 + n * 86_400 for n in range(3)], {}),
        (NOONS, {"pooled": True}),
    ],
)
def test_by_default_the_time_is_just_after_the_newest_row(times, data):
    train, features = pa.table({"t": times, "card": [7] * 3}), [{"count": "card", "window": "2d"}]
    built = keyfold.build_features(train=train, time="t", features=features, **data)
    latest = keyfold.lookup(built, key="card")
    assert latest["card_count_2d"].to_pylist() == [2]
    assert keyfold.lookup(built, latest.select(["card", "t"])).to_pydict() == latest.to_pydict()
    assert keyfold.lookup(built, key="card", at="2024-03-02")["card_count_2d"].to_pylist() == [1]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_frame_comes_back_in_its_order(kind):
    train = kind({"card": [*"aab"], "x": [1, 2, 4]})
    visits = {"visits": {"path": kind({"card": [*"cc"]})}}
    features = [{"aggregate": "x", "by": "card", "stats": "sum"}, {"count": "card", "from": "visits"}]
    built = keyfold.build_features(train=train, tables=visits, features=features, engine={"split_rows": 1})
    found = keyfold.lookup(built, kind({"card": [*"baba"]}))
    assert (type(found), list(found["x_sum_by_card"])) == (kind, [4, 3, 4, 3])
    by_card = keyfold.lookup(built, key="card")
    assert (list(by_card["card"]), list(by_card["visits_card_count"])) == ([*"abc"], [0, 0, 2])
    later = keyfold.lookup(built, {"card": ["a"]}, tables={"visits": {"path": kind({"card": [*"cca"]})}})
    assert list(later["visits_card_count"]) == [1]


@pytest.mark.parametrize("name", sorted(folder.name for folder in STORED.glob("format-*")))
def test_a_stored_run_gives_what_it_scored(tmp_path, name):
    """A scored row saw the rest of its batch, unless it is the first or the feature is made of labels."""
    project = copy_of(name, tmp_path)
    shutil.rmtree(project.folder / "days")
    scored = pq.read_table(project.folder / "scored.parquet").to_pylist()
    first = min(range(len(scored)), key=lambda place: scored[place].get("t", 0))
    found = keyfold.lookup(project.job_file, project.folder / "batch.csv").to_pylist()
    is_pooled = name.startswith("format-1")
    features = [feature for feature in project.show().overview["features"] if not is_pooled or "target" in feature]
    assert features
    assert_same([found[first]], only([scored[first]], features))
    key = "holder" if "card" not in scored[0] else "card"
    by_key = keyfold.lookup(project.job_file, key=key)
    assert {*project.show().values(key)} <= {*by_key[key].to_pylist()}
    assert len(by_key) == len({*by_key[key].to_pylist()})
    again = keyfold.lookup(project.job_file, by_key.select([key] if name.endswith("weights") else [key, "t"]))
    assert again.to_pydict() == by_key.to_pydict()
    if "t" in by_key.column_names:
        rows = project.show().table("train").to_pylist()
        at = sorted(row["t"] for row in rows)[5]
        early = keyfold.lookup(project.job_file, key=key, at=at)[key].to_pylist()
        assert {row[key] for row in rows if row["t"] < at} <= {*early} <= {*by_key[key].to_pylist()}


def test_the_manual_fills_a_key_value_store(project, monkeypatch):
    project.define({"card": ["a", "a", None], "at": NOONS}, data={"target": None, "time": "at"}, features=COUNT)
    project.features()
    monkeypatch.chdir(project.folder)
    section = (ROOT / "docs/lookups.md").read_text().partition("## Feeding a key-value store")[2]
    line, program = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    assert command(*line.replace("fraud.yaml", "job.yaml").split()[1:]).status == 0
    exec(program, {})
    with closing(sqlite3.connect("cards.db")) as store:
        stored = {json.loads(card): json.loads(values) for card, values in store.execute("select * from cards")}
    assert {card: values["card_count"] for card, values in stored.items()} == {"a": 2, None: 1}


def test_a_late_row_of_another_table_changes_the_keys_that_held_rows_have(project):
    project.write("logins/0.parquet", {"card": [1], "t": [0]})
    train = {"id": range(4), "t": [10, 20, 30, 40], "card": [1, 2, 2, 3], "y": [0, 1] * 2}
    features = [{"count": "card", "from": "logins"}, {"count": "logins_card_count"}]
    project.define(train, data=TIMED, tables={"logins": {"path": "logins", "time": "t"}}, features=features).features()
    rows = {"card": [1, 3], "t": [50, 50]}
    assert [row["logins_card_count_count"] for row in looked_up(project, rows)[0]] == [1, 3]
    project.write("logins/1.parquet", {"card": [2], "t": [25]})
    assert [row["logins_card_count_count"] for row in looked_up(project, rows)[0]] == [2, 2]


def test_a_hot_key_and_one_of_two_types_come_once(project):
    project.write("cards.parquet", {"card": pa.array([0, 1, 50], pa.int32()).cast(pa.decimal128(12, 2))})
    tables, features = {"cards": {"path": "cards.parquet"}}, [*COUNT, {"count": "card", "from": "cards"}]
    project.define(families.events(600), tables=tables, features=features, engine=SEVERAL).features()
    cards = families.events(600)["card"].to_pylist()
    found = looked_up(project, None, "--key", "card")[0]
    assert len(found) == len({*cards, 50})
    expected = {card: (cards.count(card), int(card in (0, 1, 50))) for card in {*cards, 50}}
    assert {row["card"]: (row["card_count"], row["cards_card_count"]) for row in found} == expected


def test_it_gives_the_features_of_the_current_model_or_of_a_named_one(project):
    project.define(families.events(), data={"id": "id"}, features=COUNT).run()
    project.define(data={"id": "id"}, features=[{"frequency": "card"}])
    assert project.command("run", "--as", "other").status == 0
    assert [*looked_up(project, {"card": [0]})[0][0]] == ["card", "card_count"]
    assert [*looked_up(project, {"card": [0]}, "--model", "other")[0][0]] == ["card", "card_freq"]


@pytest.mark.spark
def test_spark_gives_what_threads_give(linked, spark):
    linked.features()
    by_place = keyfold.lookup(linked.job_file, key="place", spark=spark)
    assert [row.asDict() for row in by_place.collect()] == keyfold.lookup(linked.job_file, key="place").to_pylist()
    shops = keyfold.lookup(linked.job_file, spark.createDataFrame([("c",), ("a",)], ["shop"]))
    assert [row.town_count for row in shops.collect()] == [1, 4]
