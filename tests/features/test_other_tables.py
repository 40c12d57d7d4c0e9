"""Features from other tables, against a loop and against Spark SQL."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keyfold
from tests import batches, families
from tests.families import entries, events, published_rows, sections
from tests.harness import Project, Watched
from tests.oracles import assert_same

DATA = {"id": "id", "time": "t"}
TABLES = {
    "logins": {"path": "logins", "time": "at", "delay": "10m"},
    "failed": {"path": "logins", "time": "at", "where": "cheap", "derive": {"cheap": "x < 4"}},
    "cards": {"path": "logins", "static": True},
    "own": {"where": "shop = 'a'"},
}
JOB = sections(entries("logins"), entries("failed"), entries("cards", looks_back=False), entries("own"))


def logins(rows=150, seed=5, hot=0.6):
    return events(rows, seed, hot).drop_columns(["id", "y"]).rename_columns({"t": "at"})


def expected(rows, other):
    other = [row | {"t": row["at"]} for row in other.to_pylist()]
    failed = [row for row in other if row["x"] is not None and row["x"] < 4]
    own = [row for row in rows if row["shop"] == "a"]
    return [
        families.looking_back(row, other, "logins", delay=600)
        | families.looking_back(row, failed, "failed")
        | families.whole(row, other, "cards")
        | families.looking_back(row, own, "own")
        for row in rows
    ]


def check(project, table, other, engine, data=DATA):
    project.write("logins/0.parquet", other)
    published = project.define(table[:-10], table[-10:].drop_columns("y"), data, tables=TABLES, engine=engine, **JOB)
    assert_same(published_rows(published.features()), expected(table.to_pylist(), other))


def test_every_family_equals_a_loop(tmp_path, runner):
    check(Project(tmp_path, runner), events(70), logins(), {"split_rows": 40, "buckets": 4})


@settings(max_examples=5)
@given(st.integers(0, 999), st.sampled_from([0, 0.6, 1]), st.integers(15, 90), st.integers(1, 7), st.booleans())
def test_however_the_work_is_cut_and_whatever_is_pooled(tmp_path_factory, seed, hot, split_rows, buckets, pooled):
    project, engine = Project(tmp_path_factory.mktemp("cut")), {"split_rows": split_rows, "buckets": buckets}
    check(project, events(40, seed, hot), logins(80, seed + 1, hot), engine, DATA | {"pooled": pooled})


@pytest.mark.spark
@settings(max_examples=2)
@given(st.integers(0, 999))
def test_windows_equal_a_join_in_spark_sql(tmp_path_factory, spark, seed):
    project = Project(tmp_path_factory.mktemp("sql"))
    other = project.write("logins/0.parquet", logins(seed=seed))
    published = project.define(events(60, seed + 1), data=DATA, tables=TABLES, **sections(entries("logins"))).features()
    weight = "pow(2, (l.at - r.t) / 7200)"
    recent = {
        "card_count": "count(l.at)",
        "x_sum_by_card": "sum(l.x)",
        "x_std_by_card": "stddev(l.x)",
        "x_max_by_card": "max(l.x)",
        "x_median_by_card": "percentile(l.x, 0.5)",
        "device_nunique_by_card": "count(distinct l.device)",
    }
    columns = [f"{sql} filter (where l.at + 600 >= r.t - 18000) as logins_{name}_5h" for name, sql in recent.items()]
    columns += [
        "r.t - max(l.at) as logins_card_since_previous",
        f"coalesce(sum({weight}), 0) as logins_card_count_decay_2h",
        f"sum({weight} * l.x) as logins_x_sum_by_card_decay_2h",
    ]
    query = f"""select {", ".join(columns)} from parquet.`{project.folder / "train.parquet"}` r
        left join parquet.`{other}` l on l.card <=> r.card and l.at + 600 < r.t group by r.id, r.t order by r.id"""
    assert_same(published_rows(published), [row.asDict() for row in spark.sql(query).collect()])


def test_a_tables_rows_at_or_after_a_rows_time_never_change_it(project):
    def build(other):
        project.write("logins/0.parquet", other)
        table = project.define(events(60), data=DATA, tables=TABLES, **JOB).features().table("train")
        return table.filter(pc.field("t") <= 60_000)

    whole, cut = build(logins()), build(logins().filter(pc.field("at") < 60_000))
    names = [name for name in whole.column_names if name.startswith(("logins_", "failed_"))]
    assert_same(cut.select(names).to_pylist(), whole.select(names).to_pylist())
    assert cut["cards_card_count"] != whole["cards_card_count"]  # The control: a table with no time is seen whole.


def test_tables_that_share_a_path_are_read_once(project):
    jobs = []
    project.runner = Watched(jobs.append)
    check(project, events(30), logins(), {})
    assert [split.role for split in jobs[-1].splits] == ["train", "test", "tables.logins"]


def test_score_and_append_follow_new_replaced_and_removed_files(project):
    files = {"0": logins(), "1": logins(30, 6)}
    for name, rows in files.items():
        project.write(f"logins/{name}.parquet", rows)
    project.define(train := events(50), data=DATA, tables=TABLES, **JOB).features()
    batch = events(20, seed=9, first_id=1000).drop_columns("y")
    for name, rows in ("2", logins(40, 7)), ("2", logins(25, 8)), ("1", None):
        files[name] = rows
        project.write(f"logins/{name}.parquet", rows) if rows else (project.folder / f"logins/{name}.parquet").unlink()
        wanted = expected(train.to_pylist() + batch.to_pylist(), pa.concat_tables(filter(None, files.values())))[50:]
        assert_same(batches.score(project, project.write("batch.parquet", batch)).to_pylist(), wanted)
        batches.done(batches.append(project))
        assert_same(batches.score(project, project.folder / "batch.parquet").to_pylist(), wanted)


RESULTS = {"at": [0, 0, 100, 100], "driver": [1, 2, 1, 2], "team": ["a", "b", "b", "b"], "points": [10, 4, 7, 1]}
TEAM_FORM = [
    {"previous": "team", "by": "driver", "from": "results"},
    {"formula": {"team": "results_team_previous_by_driver"}},
    {"aggregate": "points", "by": ["team", "seat"], "stats": "sum", "from": "results"},
    {"formula": {"share": "results_points_sum_by_seat / results_points_sum_by_team"}},
    {"count": "team"},
]


def test_a_feature_may_be_a_key_of_a_later_one(project, runner):
    project.runner = runner
    project.write("results.parquet", RESULTS)
    project.write("days/0.parquet", {"driver": [1, 2, 1], "t": [50, 50, 150], "y": [0, 1, 0]})
    job = {"tables": {"results": {"path": "results.parquet", "time": "at"}}, "keys": {"seat": ["team", "driver"]}}
    published = project.define(project.folder / "days", data={"time": "t"}, features=TEAM_FORM, **job).features()
    assert published.values("team") == ["a", "b", "b"]
    assert published.values("results_points_sum_by_team") == [10, 4, 12]
    assert published.values("share") == pytest.approx([1, 1, 7 / 12])
    assert published.values("team_count") == [0, 0, 1]

    # A late result moves the first row to another team, and later counts follow.
    project.write(
        "results.parquet",
        {name: [*values, new] for (name, values), new in zip(RESULTS.items(), [20, 1, "b", 0], strict=True)},
    )
    project.write("days/1.parquet", {"driver": [2], "t": [200], "y": [1]})
    batches.done(batches.append(project))
    assert (
        batches.score(project, project.write("batch.parquet", {"driver": [2], "t": [300]}))["team_count"][0].as_py()
        == 4
    )


def test_a_table_may_join_another_under_new_names(project):
    project.write("votes.parquet", {"id": [1, 2, 3], "post": [7, 7, 8], "at": [1, 2, 3]})
    project.write("posts.csv", "id,owner,at\n7,ann,x\n8,bob,y\n")
    join = {"table": "posts.csv", "key": "post", "columns": {"post": "id", "user": "owner"}}
    project.define(
        {"user": ["ann", "bob"], "t": [9, 9], "y": [0, 1]},
        data={"time": "t"},
        tables={"votes": {"path": "votes.parquet", "time": "at", "join": join}},
        features=[{"count": "user", "from": "votes"}],
    )
    assert project.features().values("votes_user_count") == [2, 1]


@pytest.mark.parametrize("key", [pa.array([7.0, 7.0]), pa.array([7, 7], pa.int8()), pa.array([Decimal("7.0")] * 2)])
def test_keys_match_across_types(project, key):
    project.write("other.parquet", {"k": key})
    job = {"tables": {"other": {"path": "other.parquet"}}, "features": [{"count": "k", "from": "other"}]}
    published = project.define({"k": [7, 8], "y": [0, 1]}, engine={"buckets": 7}, **job).features()
    assert published.values("other_k_count") == [2, 0]


@pytest.mark.parametrize(("ours", "theirs"), [("007", "8"), ("8", "A1")])
def test_a_csv_key_is_text_in_both_tables_if_it_is_in_one(project, ours, theirs):
    project.write("other.csv", f"k,x\n7,1\n{theirs},2\n")
    job = {"tables": {"other": {"path": "other.csv"}}, "features": [{"count": "k", "from": "other"}]}
    assert project.define(f"k,y\n7,0\n{ours},1\n", **job).features().values("other_k_count") == [1, 0]
    project.write("other.csv", "k,x\n7,1\n7,2\n")
    assert batches.score(project, project.write("batch.csv", "k,z\n7,0\n"))["other_k_count"].to_pylist() == [2]


NOW = datetime.datetime(2024, 5, 1)
WIDER = [
    ([Decimal("7.5"), Decimal("8.5")], [Decimal("7.5"), Decimal("100000.25")]),
    ([7, 8], [Decimal(7), Decimal("8.5")]),
    (pa.array([7, 8], pa.uint64()), [7, -1]),
    ([NOW.date(), datetime.date(2024, 5, 2)], [NOW, NOW.replace(day=2, hour=5)]),
]


@pytest.mark.parametrize(("ours", "theirs"), WIDER)
def test_a_key_that_the_job_cannot_hold_matches_no_row(project, ours, theirs):
    project.write("other.parquet", {"k": theirs})
    job = {"tables": {"other": {"path": "other.parquet"}}, "features": [{"count": "k", "from": "other"}]}
    published = project.define({"k": ours, "y": [0, 1]}, engine={"buckets": 7}, **job).features()
    scored = batches.score(project, project.write("batch.parquet", {"k": ours, "z": [0, 0]}))
    assert published.values("other_k_count") == scored["other_k_count"].to_pylist() == [1, 0]


def test_a_table_is_still_found_once_the_jobs_key_has_widened(project):
    project.write("other.parquet", {"k": [7, 7]})
    project.write("days/0.parquet", {"k": [7, 8], "y": [0, 1]})
    job = {"tables": {"other": {"path": "other.parquet"}}, "features": [{"count": "k", "from": "other"}]}
    project.define(project.folder / "days", engine={"buckets": 7}, **job).features()
    rows = pa.table({"k": [Decimal("7.0"), Decimal("7.5")], "z": [0, 0]})
    batch = project.write("batch.parquet", rows)
    assert keyfold.load(project.job_file).score(rows)["other_k_count"].to_pylist() == [2, 0]
    assert batches.score(project, batch)["other_k_count"].to_pylist() == [2, 0]
    project.write("days/1.parquet", {"k": [Decimal("9.5")], "y": [0]})
    batches.done(batches.append(project))
    assert batches.score(project, batch)["other_k_count"].to_pylist() == [2, 0]


@pytest.mark.parametrize(
    ("old", "new"), [([1], [1.5]), (pa.array([1], pa.int8()), [300]), ([Decimal("2.5")], [Decimal("100.125")])]
)
def test_values_that_a_later_file_widened_come_back_whole(project, old, new):
    """Each key is in one file, so some buckets hold only the narrow values."""
    project.write("other/0.parquet", {"k": range(10), "at": [NOW] * 10, "v": pa.array(old).take([0] * 10)})
    features = [{"previous": "v"}, {"aggregate": "v", "stats": "mode"}]
    later = [NOW.replace(day=2)]
    project.define(
        {"k": [1, 2], "t": [NOW, *later], "y": [0, 1]},
        data={"time": "t"},
        tables={"other": {"path": "other", "time": "at"}},
        features=[entry | {"by": "k", "from": "other"} for entry in features],
        engine={"buckets": 7},
    ).features()
    project.write("other/1.parquet", {"k": [10], "at": [NOW], "v": new})
    batches.done(batches.append(project))
    scored = batches.score(project, project.write("batch.parquet", {"k": range(11), "t": [NOW.replace(day=3)] * 11}))
    expected = pa.array(old).to_pylist() * 10 + new
    assert scored["other_v_previous_by_k"].to_pylist() == scored["other_v_mode_by_k"].to_pylist() == expected


OTHER = {"k": [1], "name": ["1"], "at": [NOW], "n": [20240501], "y": [1], "x": [2]}


def define(project, table, features, time=NOW):
    project.write("other.parquet", OTHER)
    rows = {"k": [1, 2], "name": [1, 2], "only_here": [1, 2], "t": [time, time], "y": [0, 1]}
    is_static = "time" not in table and table.get("path", True)
    tables = {"other": {"path": "other.parquet", "static": bool(is_static)} | table}
    return project.define(rows, data={"time": "t"}, tables=tables, features=[{"from": "other"} | f for f in features])


@pytest.mark.parametrize(
    ("table", "feature", "cause"),
    [
        ({"path": "nowhere"}, {"count": "k"}, "tables.other: no file or folder"),
        ({}, {"count": "k", "from": "others"}, 'no table named "others". Did you mean "other"?'),
        ({}, {"count": "only_here"}, 'the table "other" has no column "only_here"'),
        ({}, {"count": "x"}, 'no column named "x"'),
        ({"time": "att"}, {"count": "k"}, 'has no column "att"'),
        ({}, {"count": "k", "window": "1d"}, "Set `tables.other.time`"),
        ({}, {"count": "name"}, "so no value can match"),
        ({"time": "n"}, {"count": "k"}, "`tables.other.time_unit`"),
        ({}, {"aggregate": "y", "by": "k"}, "is the label"),
        ({"path": "train.parquet", "where": "y = 1"}, {"count": "k"}, "is the label"),
        ({"path": "train.parquet", "derive": {"z": "y"}}, {"aggregate": "z", "by": "k"}, "is the label"),
        ({}, {"target": "k"}, "no such setting"),
    ],
)
def test_bad_input_names_its_cause(project, table, feature, cause):
    assert cause in define(project, table, [feature]).refusal()


def test_a_time_of_another_unit_is_refused(project):
    assert "different units" in define(project, {"time": "n"}, [{"count": "k"}], time=1_714_521_600).refusal()


def test_a_key_that_matches_no_row_is_named(project):
    assert (
        'The key (k) matches no row of the table "other"'
        not in define(project, {}, [{"count": "k"}]).command("features").err
    )
    ended = define(project, {"where": "k > 5"}, [{"count": "k"}]).command("features")
    assert (ended.status, 'The key (k) matches no row of the table "other"' in ended.err) == (0, True)


def test_a_formula_over_an_encoding_is_recomputed_in_each_split(project):
    random, rows = np.random.default_rng(0), 20_000
    train = {"k": random.integers(0, 1000, rows), "x": np.ones(rows), "y": random.integers(0, 2, rows)}
    features = [{"target": "k"}, {"count": "k"}, {"formula": {"scaled": "k_target * x", "again": "scaled + 1"}}]
    model = {"max_rounds": 40, "params": {"learning_rate": 0.3, "feature_fraction": 1}}
    honest = project.define(train, features=features, model=model | {"drop": ["k_target", "scaled"]}).run()
    assert honest.metrics["auc"] == pytest.approx(0.5, abs=0.015)
    leaky = project.define(honest.table("train"), folds={"kind": "column", "column": "fold"}, model=model).run()
    assert leaky.metrics["auc"] > 0.55  # The control: the same column as a plain input.


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        ({"count": "k_target"}, "made from labels"),
        ({"aggregate": "twice", "by": "k"}, "made from labels"),
        ({"scale": "k_count"}, "only a formula or a family by key"),
        ({"formula": {"leak": "y + 1"}}, "is the label"),
        ({"formula": {"k": "k_count"}}, "clashes with an input column"),
    ],
)
def test_what_may_not_use_a_feature_is_refused(project, later, cause):
    features = [{"target": "k"}, {"count": "k"}, {"formula": {"twice": "2 * k_target"}}, later]
    assert cause in project.define({"k": [1, 2], "y": [0, 1]}, features=features).refusal()
