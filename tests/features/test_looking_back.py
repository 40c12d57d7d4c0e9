"""Windows and lags, against a loop over every pair of rows."""

import datetime
import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import batches, families
from tests.families import KEYS
from tests.harness import Project, Watched, bytes_per_bucket
from tests.oracles import assert_same, by_loop

WINDOWS = {"20m": 1200, "5h": 18_000, "past": math.inf}
STATS = ["sum", "mean", "std", "min", "max", "difference", "ratio", "zscore"]
DELAY = 1800
DATA = {"id": "id", "time": "t", "label_every": 0, "label_delay": f"{DELAY}s"}
SECTIONS = {
    "keys": {"both": KEYS["both"]},
    "features": [
        {"count": [*KEYS], "window": [*WINDOWS]},
        {"aggregate": "x", "by": [*KEYS], "stats": STATS, "window": [*WINDOWS]},
        {"nunique": "device", "by": [*KEYS], "window": [*WINDOWS]},
        {"target": [*KEYS], "smoothing": 3, "window": [*WINDOWS]},
        {"previous": ["x", "device"], "by": [*KEYS]},
        {"last_known": ["x", "device"], "by": [*KEYS]},
        {"since": [*KEYS]},
    ],
}


def events(rows=240, seed=0, hot=0.7):
    return families.events(rows, seed, hot)


def expected(rows):
    rows = [{"known": row["t"] + DELAY} | row for row in rows]
    return [dict(_features_of(rows, row)) for row in rows]


def _features_of(rows, row):
    for name, key in KEYS.items():
        for ending, window in WINDOWS.items():
            seen = by_loop.seen(rows, row, key, window)
            yield f"{name}_count_{ending}", len(seen)
            yield f"device_nunique_by_{name}_{ending}", by_loop.statistic("nunique", by_loop.known(seen, "device"))
            yield f"{name}_target_{ending}", by_loop.target(rows, row, key, window, 3)
            for stat in STATS:
                yield f"x_{stat}_by_{name}_{ending}", by_loop.statistic(stat, by_loop.known(seen, "x"), row["x"])
        for column in "x", "device":
            for lag, value in by_loop.lags(rows, row, key, column, ["x", "device"]).items():
                yield f"{name}_{lag}" if lag.startswith("since") else f"{column}_{lag}_by_{name}", value


def published_rows(published):
    return [row for role in published.overview["rows"] for row in published.table(role).to_pylist()]


def check(project, table, engine, data=DATA):
    train, test = table[: len(table) * 3 // 4], table[len(table) * 3 // 4 :].drop_columns("y")
    published = project.define(train, test, data, engine=engine, **SECTIONS).features()
    assert_same(published_rows(published), expected(train.to_pylist() + test.to_pylist()))


def test_they_equal_a_loop_under_both_runners(tmp_path, runner):
    check(Project(tmp_path, runner), events(), {"split_rows": 50, "buckets": 5})


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([0, 0.5, 1]), st.integers(10, 80), st.integers(1, 12))
def test_they_equal_a_loop_however_the_work_is_cut(tmp_path_factory, seed, hot, split_rows, buckets):
    project = Project(tmp_path_factory.mktemp("cut"))
    check(project, events(80, seed, hot), {"split_rows": split_rows, "buckets": buckets})


@pytest.mark.parametrize("buckets", [1, 5])
def test_a_batch_sees_keys_with_few_old_events_as_well_as_those_with_a_summary(project, buckets):
    table = events(400)
    cards = np.repeat(np.arange(25), np.arange(25))  # Each has as many rows as its number.
    cards = np.append(np.random.default_rng(0).permutation(cards), np.arange(100) % 25)
    table = table.sort_by("t").set_column(table.column_names.index("card"), "card", pa.array(cards))
    project.define(table[:300], data=DATA, engine={"split_rows": 100, "buckets": buckets}, **SECTIONS).features()
    scored = batches.score(project, project.write("batch.parquet", batch := table[300:].drop_columns("y")))
    assert_same(scored.to_pylist(), expected(table[:300].to_pylist() + batch.to_pylist())[300:])


def test_a_column_may_say_when_each_label_became_known(project):
    table, random = events(120), np.random.default_rng(1)
    known = pa.array(table["t"].to_numpy() + 600 * random.integers(0, 30, 120), mask=random.random(120) < 0.2)
    table = table.append_column("known", known)
    data = {"id": "id", "time": "t", "label_known": "known", "label_every": 0}
    published = project.define(table, data=data, engine={"split_rows": 40, "buckets": 4}, **SECTIONS).features()
    assert_same(published_rows(published), expected(table.to_pylist()))


def test_a_label_known_before_its_own_row_is_not_seen_by_it(project):
    table = {"k": [1, 1, 1], "t": [10, 20, 30], "known": [0, 0, 0], "y": [1, 0, 0]}
    features = [{"target": "k", "window": "past", "smoothing": 0}]
    published = project.define(
        table, data={"time": "t", "label_known": "known", "label_every": 0}, features=features
    ).features()
    assert published.values("k_target_past") == [None, 1, 0.5]


@pytest.mark.parametrize(
    "times",
    [
        [day * 86_400 for day in range(5)],
        [day * 86_400.0 + 0.25 for day in range(5)],
        [datetime.date(2024, 2, 27) + datetime.timedelta(day) for day in range(5)],
        [datetime.datetime(1969, 12, 30, 5) + datetime.timedelta(day) for day in range(5)],
    ],
    ids=["seconds", "fractions", "dates", "timestamps"],
)
def test_a_past_only_mean_never_falls_back_on_later_labels(project, times):
    features = [{"target": "k", "window": "past", "smoothing": 0}, {"count": "k", "window": "2d"}]
    published = project.define(
        {"k": [1] * 5, "t": times, "y": range(5)}, data={"time": "t", "label_every": 0}, features=features
    ).features()
    assert published.values("k_target_past") == [None, 0, 0.5, 1, 1.5]
    assert published.values("k_count_2d") == [0, 1, 2, 2, 2]


def test_events_at_one_instant_do_not_see_each_other_in_training_or_scoring(project):
    features = [{"count": "k", "window": "past"}, {"target": "k", "window": "past"}, {"previous": "x", "by": "k"}]
    train = {"k": [1, 1], "t": [7200, 7200], "x": [1, 2], "y": [0, 1]}
    published = project.define(train, data={"time": "t"}, features=features).features()
    scored = batches.score(project, project.write("batch.parquet", {"k": [1, 1], "t": [7200, 7200], "x": [3, 4]}))
    for table in published.table("train"), scored:
        assert table["k_count_past"].to_pylist() == [0, 0]
        assert table["k_target_past"].null_count == table["x_previous_by_k"].null_count == 2


def test_a_huge_value_leaves_no_trace_once_it_is_out_of_the_window(project):
    table = {"k": [1] * 5, "t": range(5), "x": [1e18, 1e9 + 0.1, 1e9 + 0.1, 1e9 + 0.3, 0], "y": [0, 1, 0, 1, 0]}
    features = [{"aggregate": "x", "by": "k", "stats": "std", "window": "2s"}]
    published = project.define(table, data={"time": "t"}, features=features).features()
    assert published.values("x_std_by_k_2s")[3:] == [0, pytest.approx(0.02**0.5, rel=1e-5)]


def test_no_later_row_or_label_moves_an_earlier_row(project):
    table, other, cut = events(), events(seed=1), 90_000
    later = pc.greater_equal(table["t"], cut)
    changed = pa.table({n: pc.if_else(later, other[n], table[n]) if n != "t" else table[n] for n in table.column_names})
    sections = SECTIONS | {"features": [*SECTIONS["features"], {"count": "card"}], "engine": {"buckets": 4}}
    before, after = (
        project.define(t, data=DATA | {"pooled": True}, **sections).features().table("train") for t in (table, changed)
    )
    earlier = pc.invert(later)
    moved = [name for name in before.column_names if before[name].filter(earlier) != after[name].filter(earlier)]
    assert moved == ["card_count"]  # The control: a pooled count with no window does see later rows.


def test_a_batch_is_scored_as_test_rows_would_be(project):
    table = events()
    train, test, batch = table[:140], table[140:190].drop_columns("y"), table[190:]
    published = project.define(train, test, DATA, engine={"split_rows": 40, "buckets": 4}, **SECTIONS).features()
    pooled = train.to_pylist() + test.to_pylist() + batch.drop_columns("y").to_pylist()
    assert_same(batches.score(project, project.write("batch.parquet", batch)).to_pylist(), expected(pooled)[190:])
    assert_same(
        batches.score(project, project.folder / "test.parquet").to_pylist(), published.table("test").to_pylist()
    )


def test_a_key_with_most_of_the_rows_does_not_fill_one_task(tmp_path):
    random, rows, sizes = np.random.default_rng(0), 40_000, []
    table = {
        "k": np.where(random.random(rows) < 0.8, 0, random.integers(1, 5000, rows)),
        "t": random.integers(0, 10**7, rows),
        "x": random.random(rows),
        "y": random.integers(0, 2, rows),
    }
    project = Project(tmp_path, Watched(lambda shuffle: sizes.append(bytes_per_bucket(shuffle))))

    def largest_share(*features):
        project.define(table, data={"time": "t"}, features=features, engine={"split_rows": 20_000, "buckets": 16})
        project.features()
        return max(sizes[-1]) / sum(sizes[-1])

    windows = {"window": ["1h", "30d", "past"]}
    spread = [{"count": "k"}, {"aggregate": "x", "by": "k", "stats": "std"}, {"target": "k"}]
    assert largest_share(*(entry | windows for entry in spread)) < 0.15
    assert largest_share({"nunique": "x", "by": "k"} | windows) > 0.5  # The stated limit.


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"features": [{"count": "card", "window": "1h"}]}, "Set `data.time`"),
        ({"features": [{"since": "card"}]}, "Set `data.time`"),
        ({"features": [{"code": "card", "window": "1h"}], "data": DATA}, "no such setting"),
        ({"features": [{"count": "card", "window": "1 month"}], "data": DATA}, "not a length of time"),
        ({"features": [{"target": "card", "window": "1h"}], "data": DATA, "folds": {"kind": "random"}}, "forward"),
        ({"features": [{"previous": "y", "by": "card"}], "data": DATA}, "is the label"),
        ({"features": [{"count": "x"}], "data": {"time": "t", "label_known": "x"}}, "tells of the label"),
        ({"data": DATA, "folds": {"gap": "1m"}}, "shorter than the label delay"),
        ({"features": [{"since": "card"}], "data": {"time": "x"}}, 'the time "x" is missing in some rows'),
    ],
)
def test_what_cannot_look_back_is_refused(project, sections, cause):
    assert cause in project.define(events(), **sections).refusal()


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_lags_of_rows_at_one_instant_are_all_of_one_row(project, order):
    """The two come in two appends, so far back that only what a segment keeps of its old events can answer."""
    tied = pa.table({"k": [1, 1], "at": [1000, 1000], "balance": [900, 100], "debt": [0, 800]}).take(order)
    others = {"k": [1] * 9 + [2], "at": [*range(9), 10**6], "balance": range(10), "debt": range(10)}
    features = [{family: ["debt", "balance"], "by": "k", "from": "books"} for family in ("previous", "last_known")]
    project.write("books/0.parquet", pa.concat_tables([pa.table(others), tied[:1]]))
    job = {"tables": {"books": {"path": "books", "time": "at"}}, "features": features}
    project.define({"k": [1, 2], "t": [5, 5], "y": [0, 1]}, data={"time": "t", "time_unit": "s"}, **job).features()
    project.write("books/1.parquet", pa.concat_tables([pa.table(others), tied[1:]]))
    batches.done(batches.append(project, "--accept"))
    appended = batches.score(project, batch := project.write("batch.parquet", {"k": [1], "t": [10**7]}))
    project.features()
    for scored in appended, batches.score(project, batch):
        assert [column[0].as_py() for column in scored.columns[2:]] == [0, 900, 0, 900]


@pytest.mark.parametrize("data", [{}, {"time": "t", "time_unit": "s"}], ids=["pooled", "looking back"])
def test_sums_extremes_and_repeated_values_keep_64_bits(project, data):
    amount, stats = 1_234_567.89, ["sum", "min", "max"]
    features = [{"aggregate": "x", "by": "k", "stats": [*stats, "mode"]}, {"across": ["x"], "stats": stats}]
    features += [{"previous": "x", "by": "k"}, {"last_known": "x", "by": "k"}] * bool(data)
    rows = {"k": [1, 1], "t": [1, 2], "x": [amount, None], "y": [0, 1]}
    first, second = project.define(rows, data=data, features=features).features().table("train").to_pylist()
    assert {value for name, value in second.items() if "_by_" in name} == {amount}
    assert {value for name, value in first.items() if "_row_" in name} == {amount}


def test_an_infinite_value_is_missing_under_a_half_life(project):
    rows = {
        "k": [1] * 4,
        "t": [0, 3600, 7200, 150 * 3600],
        "x": [math.inf, 1_234_567.89, -math.inf, 0],
        "y": [0, 1] * 2,
    }
    features = [{"aggregate": "x", "by": "k", "stats": ["sum", "mean"], "half_life": "1h"}]
    published = project.define(rows, data={"time": "t"}, features=features).features()
    assert published.values("x_sum_by_k_decay_1h") == [None, None, 1_234_567.89 / 2, 1_234_567.89 / 2**149]
    assert published.values("x_mean_by_k_decay_1h")[2:] == pytest.approx([1_234_567.89] * 2)
