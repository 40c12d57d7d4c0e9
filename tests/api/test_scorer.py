"""`keyfold.load` gives the values of `keyfold score`, and `observe` those of `append`."""

import copy
import datetime
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import keyfold
from tests import batches
from tests.families import entries, events, sections
from tests.harness import process
from tests.oracles import assert_same

OTHERS = [
    {"target": "card"},
    {"scale": "x"},
    {"code": "device"},
    {"count": "region"},
    {"formula": {"z": "card_count + x"}},
]
TIMED = [{"target": "card", "window": "past"}, *entries("logins")]


def later(rows, seed, start=150_000):
    table = events(rows, seed, first_id=1000 * seed)
    return table.set_column(1, "t", pc.add(pc.divide(pc.abs(table["t"]), 10), start))


def logins(table):
    return table.drop_columns(["id", "y"]).rename_columns({"t": "at"})


def define(project, data, **more):
    project.write("days/0.parquet", events())
    project.write("logins/0.parquet", logins(events(seed=5)))
    project.write("shops.csv", "shop,region\na,north\nb,south\n")
    is_timed = "time" in data
    tables = {"logins": {"path": "logins", "time": "at", "delay": "10m"}} if is_timed else {}
    data = {"id": "id", "join": {"table": "shops.csv", "key": "shop"}} | data
    job = sections(entries(looks_back=is_timed), OTHERS, TIMED if is_timed else [])
    return project.define(project.folder / "days", data=data, tables=tables, engine={"buckets": 3}, **job, **more)


@pytest.mark.parametrize("data", [{"time": "t"}, {}, {"pooled": False}], ids=["timed", "pooled", "unpooled"])
def test_it_follows_score_and_append(project, data):
    define(project, data).run()
    scorer, probe = keyfold.load(project.job_file), later(12, 9, start=220_000).drop_columns("y")

    def check():
        expected = batches.score(project, project.write("probe.parquet", probe))
        assert_same(scorer.score(probe.to_pylist()), expected.to_pylist())
        assert_same(scorer.score(probe).to_pylist(), expected.to_pylist())

    check()
    for seed in 1, 2:
        day = later(30, seed, start=140_000 + 20_000 * seed)
        project.write(f"days/{seed}.parquet", day)
        scorer.observe(day[:20])
        scorer.observe(day[20:].to_pylist())
        if "time" in data:
            project.write(f"logins/{seed}.parquet", logins(day))
            scorer.observe(logins(day), table="logins")
        batches.done(batches.append(project))
    check()


def test_a_tables_files_that_no_append_has_taken_are_seen(project):
    define(project, {"time": "t"}).features()
    project.write("logins/1.parquet", logins(later(40, 1)))
    probe = later(5, 9, start=170_000).drop_columns("y")
    expected = batches.score(project, project.write("probe.parquet", probe)).to_pylist()
    assert_same(keyfold.load(project.job_file).score(probe.to_pylist()), expected)


@pytest.mark.slow
def test_a_copy_has_what_was_observed_and_goes_its_own_way(project):
    members = ["lightgbm", "xgboost", "catboost", "logistic"]
    model = {"kind": "average", "members": members, "max_rounds": 2}
    define(project, {"time": "t"}, model=model, folds={"count": 2}).run()
    scorer, probe = keyfold.load(project.job_file), later(12, 9, start=220_000).drop_columns("y").to_pylist()
    as_loaded = scorer.score(probe)
    scorer.observe(later(30, 1))
    scorer.observe(logins(later(30, 1)), table="logins")
    expected = scorer.score(probe)
    assert [row["card_count"] for row in expected] != [row["card_count"] for row in as_loaded]

    joblib.dump((scorer, probe), saved := project.folder / "scorer.joblib")
    (project.folder / "out").rename(project.folder / "gone")
    program = "import joblib, sys; s, rows = joblib.load(sys.argv[1]); joblib.dump(s.score(rows), sys.argv[1])"
    assert process(sys.executable, "-c", program, saved).err == ""
    assert joblib.load(saved) == expected
    for twin in pickle.loads(pickle.dumps(scorer)), copy.deepcopy(scorer), copy.copy(scorer):
        twin.observe(later(30, 1))  # It knows these.
        assert twin.score(probe) == expected
        twin.observe(later(30, 2))
        assert twin.score(probe) != expected
    assert scorer.score(probe) == expected


def test_threads_see_each_observation_whole(project):
    rows = {"id": [0, 1], "k": [1, 2], "x": [1.0, 1.0], "t": [0, 0], "y": [0, 1]}
    features = [{"count": "k"}, {"aggregate": "x", "by": "k", "stats": "sum"}, {"nunique": "t", "by": "k"}]
    project.define(rows, data={"id": "id", "time": "t"}, derive={"z": "2 * x"}, features=features).features()
    scorer = keyfold.load(project.job_file)

    def work(number):
        scorer.observe({"id": 10 + number, "k": 1, "x": 1.0, "t": 10 + number})
        return scorer.score({"id": -1, "k": 1, "x": 0.0, "t": 1000})

    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(work, range(60)))
    assert all(row["k_count"] == row["x_sum_by_k"] == row["t_nunique_by_k"] for row in seen)
    assert max(row["k_count"] for row in seen) == 61


@pytest.fixture
def scorer(project):
    start = datetime.datetime(2024, 5, 1)
    rows = {
        "k": pa.array([1, 2] * 50, pa.int8()),
        "x": [0.0, 1.0] * 50,
        "at": [start + datetime.timedelta(hours=n) for n in range(100)],
        "y": [0, 1] * 50,
    }
    project.define(rows, data={"time": "at", "where": "k > 0"}, features=[{"count": "k", "window": "1d"}]).run()
    return keyfold.load(project.job_file)


def test_rows_may_come_as_json_has_them(scorer):
    row = {"K": 1, "x": 1, "at": "2024-05-05T04:00:00"}
    assert scorer.score({"k": 1, "x": 1, "at": "2024-05-05T04:00:00"})["k_count_1d"] == 12
    assert scorer.score(row)["k_count_1d"] == 12
    assert scorer.score(row | {"K": 300})["k_count_1d"] == 0
    assert scorer.score([row | {"K": 0}, row])[0]["K"] == 1
    assert (scorer.score(row | {"K": 0}), scorer.score([])) == (None, [])


def test_contributions_add_up_to_the_log_odds(scorer):
    row = scorer.score({"k": 1, "x": 1.0, "at": datetime.datetime(2024, 5, 6)}, explain=True)
    log_odds = sum(value for name, value in row.items() if name.startswith("contribution_"))
    assert 1 / (1 + 2.718281828459045**-log_odds) == pytest.approx(row["prediction"])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"k": 1, "x": 1.0}, 'lacks "at"'),
        ({"k": "one", "x": 1.0, "at": "2024-05-05"}, '"k" is int8 .* but text'),
        ({"k": 1, "x": 1.0, "at": None}, "is missing"),
        ({"k": 1, "x": 1.0, "at": "2024-05-05", "k_count_1d": 3}, "makes itself"),
        ([{"k": 1}, {"k": "1"}], "holds both"),
        ("batch.csv", "Give dicts"),
    ],
)
def test_bad_rows_are_named(scorer, rows, cause):
    with pytest.raises(keyfold.InputError, match=cause):
        scorer.score(rows)
