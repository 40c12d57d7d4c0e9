"""With a time, a row sees only earlier rows, and only labels that a scheduled job would have."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import batches, families
from tests.families import entries, events, published_rows, sections
from tests.harness import Project
from tests.oracles import assert_same, by_loop

DATA = {"id": "id", "time": "t"}
LABEL_WINDOWS = [{"target": "card", "window": ["5h", "past"], "smoothing": 3, "stats": ["mean", "sum", "count"]}]


def with_labels(rows, wait):
    known = [row | {"known": row["t"] + wait} for row in rows]
    for row in rows:
        found = families.looking_back(row, rows)
        for ending, window in ("5h", 18_000), ("past", float("inf")):
            labels = by_loop.known(by_loop.seen(known, row, ["card"], window, "known"), "y")
            found[f"card_target_{ending}"] = by_loop.target(known, row, ["card"], window, 3)
            found |= {f"card_target_sum_{ending}": sum(labels), f"card_target_count_{ending}": len(labels)}
        yield found


def build(project, table, engine, data=()):
    job = sections(entries(), LABEL_WINDOWS)
    return project.define(table, data=DATA | {"label_every": "3h"} | dict(data), engine=engine, **job).features()


def test_every_family_equals_a_loop(tmp_path, runner):
    published = build(Project(tmp_path, runner), events(), {"split_rows": 50, "buckets": 5})
    assert_same(published_rows(published), list(with_labels(events().to_pylist(), 10_800)))


def test_splits_that_send_rows_and_splits_that_send_groups_meet_in_one_bucket(project):
    cards = np.append(np.arange(100), np.zeros(100, int))  # The first split's are all distinct.
    table = events().set_column(2, "card", pa.array(cards))
    published = build(project, table, {"split_rows": 100, "buckets": 2})
    assert_same(published_rows(published), list(with_labels(table.to_pylist(), 10_800)))


def check_cut(project, seed, cut, split_rows, buckets):
    table, engine = events(90, seed), {"split_rows": split_rows, "buckets": buckets}
    earlier = pc.field("t") < cut
    whole = build(project, table, engine)
    names = whole.overview["features"]
    expected = whole.table("train").filter(earlier).select(names).to_pylist()
    assert_same(build(project, table.filter(earlier), engine).table("train").select(names).to_pylist(), expected)
    return table, earlier, expected


@settings(max_examples=6)
@given(st.integers(0, 999), st.integers(30_000, 140_000), st.integers(15, 90), st.integers(1, 7))
def test_cutting_the_input_at_any_instant_changes_no_earlier_row(tmp_path_factory, seed, cut, split_rows, buckets):
    check_cut(Project(tmp_path_factory.mktemp("cut")), seed, cut, split_rows, buckets)


@pytest.mark.spark
@settings(max_examples=2)
@given(st.integers(0, 999), st.integers(30_000, 140_000))
@pytest.mark.slow
def test_nor_does_it_on_spark(tmp_path_factory, spark, seed, cut):
    from tests.harness import spark_runner

    check_cut(Project(tmp_path_factory.mktemp("cut"), spark_runner(spark)), seed, cut, 40, 3)


def test_pooling_is_the_control_that_does_see_later_rows(project):
    table, earlier, expected = check_cut(project, 0, 60_000, 50, 2)
    pooled = build(project, table, {}, {"pooled": True}).table("train").filter(earlier)
    assert pooled["card_count"].to_pylist() != [row["card_count"] for row in expected]
    assert pooled["card_count_5h"].to_pylist() == [row["card_count_5h"] for row in expected]


@pytest.mark.parametrize(("start", "buckets"), [(0, 1), (7200, 4)])
def test_scoring_and_appending_batch_by_batch_gives_the_values_of_a_full_build(project, start, buckets):
    """Thirteen appends, so that segments are merged and old events are summarised."""
    table, length = events(260, seed=start).sort_by("t"), 10_800
    project.write("days/00.parquet", first := table.filter(pc.field("t") < start + length))
    build(project, project.folder / "days", {"split_rows": 25, "buckets": buckets})
    scored = []
    for number, low in enumerate(range(start + length, 150_000, length), 1):
        batch = table.filter((pc.field("t") >= low) & (pc.field("t") < low + length))
        if number % 4 == 0:
            scored += batches.score(project, project.write("batch.parquet", batch)).to_pylist()
        project.write(f"days/{number:02}.parquet", batch)
        batches.done(batches.append(project))
    appended = batches.read(project.folder / "appended").to_pylist()
    assert_same(appended, list(with_labels(table.to_pylist(), length))[len(first) :])
    assert scored == [row for row in appended if row["id"] in {each["id"] for each in scored}]


def test_a_batch_from_the_middle_of_the_history_sees_what_came_before_it(project):
    build(project, history := events(), {"split_rows": 50, "buckets": 4})
    batch = events(40, seed=1, first_id=1000).drop_columns("y")
    scored = batches.score(project, project.write("batch.parquet", batch))
    assert_same(scored.to_pylist(), list(with_labels(history.to_pylist() + batch.to_pylist(), 10_800))[200:])


@pytest.mark.parametrize(("reach", "every"), [(0.5, "1d"), (2.2, "3d"), (3, "3d")])
def test_labels_wait_a_day_or_as_far_as_the_test_rows_reach(project, reach, every):
    train = {"k": [1] * 10, "t": [86_400 * day for day in range(10)], "y": [0, 1] * 5}
    test = {"k": [1], "t": [int(86_400 * (9 + reach))]}
    features = [{"target": "k", "window": "past", "stats": "count"}]
    default = project.define(train, test, {"time": "t"}, features=features).features().values("k_target_count_past")
    assert default == [max(0, day - int(every[0])) for day in range(10)]


def test_score_says_when_the_labels_are_staler_than_promised(project):
    train = {"k": [1] * 48, "t": range(0, 48 * 3600, 3600), "y": [0, 1] * 24}
    project.define(train, data={"time": "t"}, features=[{"target": "k", "window": "7d"}]).features()

    def said(hours):
        batch = project.write("batch.parquet", {"k": [1], "t": [3600 * hours]})
        return batches.done(project.command("score", batch, "--out", project.folder / "scores")).err

    assert "label_every" not in said(72)
    assert "3.0 days older" in said(47 + 72)


def cards_that_stop_after_a_fraud(cards=3000):
    """No payment is likelier to be a fraud than any other, but a card's number of payments tells."""
    random = np.random.default_rng(0)
    payments = np.minimum(first_fraud := random.geometric(0.1, cards), 15)
    card = np.repeat(np.arange(cards), payments)
    number = np.arange(len(card)) - np.repeat(np.cumsum(payments) - payments, payments)
    time = 1.7e9 + 86_400 * (random.random(cards)[card] * 60 + 4 * number + random.random(len(card)))
    fraud = (number + 1 == first_fraud[card]).astype(int)
    return pa.table({"card": card, "t": time.astype(int), "amount": random.random(len(card)), "y": fraud})


def test_noise_that_decides_whether_a_card_pays_again_validates_at_chance(project):
    features = [
        {"frequency": "card"},
        {"aggregate": "amount", "by": "card", "stats": ["mean", "std"]},
        {"count": "card", "window": "past"},
        {"target": "card"},
    ]

    def auc(**data):
        job = {"features": features, "model": {"max_rounds": 30, "drop": "card"}}
        return project.define(cards_that_stop_after_a_fraud(), data={"time": "t"} | data, **job).run().metrics["auc"]

    assert auc() == pytest.approx(0.5, abs=0.03)
    assert auc(pooled=True) > 0.75  # The control.


@pytest.mark.parametrize(
    ("times", "unit", "counts"),
    [
        ([1_700_000_000_000 + 60_000 * n for n in range(3)], "ms", [0, 1, 2]),
        ([1_700_000_000_000_000 + 86_400_000_000 * 5 * n for n in range(3)], "us", [0, 1, 1]),
        ([20240101, 20240201, 20240205], "yyyymmdd", [0, 0, 1]),
        ([45292.0, 45323.5, 45330.5], "spreadsheet", [0, 0, 1]),
        ([19_700, 19_701, 19_731], "d", [0, 1, 0]),
        ([1, 1, 2, 2, 3, 3], "d", [0, 0, 2, 2, 4, 4]),
    ],
)
def test_a_number_that_is_not_seconds_is_refused_until_it_has_a_unit(project, times, unit, counts):
    table, features = (
        {"k": [1] * len(times), "t": times, "y": [n % 2 for n in range(len(times))]},
        [{"count": "k", "window": "7d"}],
    )
    assert f"time_unit: {unit}" in project.define(table, data={"time": "t"}, features=features).refusal()
    published = project.define(table, data={"time": "t", "time_unit": unit}, features=features).features()
    assert published.values("k_count_7d") == counts


@pytest.mark.parametrize(
    ("feature", "name", "values"),
    [
        ({"since": "k", "of": "first"}, "k_since_first", [0, 21_600, 2_700_000]),
        ({"count": "k", "window": "10s"}, "k_count_10s", [0, 0, 0]),
    ],
)
def test_spreadsheet_times_are_refused_in_a_job_with_no_long_window(project, feature, name, values):
    table = {"k": [1] * 3, "t": [45292.25, 45292.5, 45323.5], "y": [0, 1, 0]}
    assert "time_unit: spreadsheet" in project.define(table, data={"time": "t"}, features=[feature]).refusal()
    published = project.define(table, data={"time": "t", "time_unit": "spreadsheet"}, features=[feature]).features()
    assert published.values(name) == values


@pytest.mark.parametrize(
    "times",
    [
        [202401, 202402, 202403],
        [2024010100, 2024010123, 2024020100],
        [2019, 2020, 2021],
        [1012024, 31012024, 5022024],
        [1012024, 1312024, 12052024],
    ],
)
def test_other_dates_in_digits_are_refused(project, times):
    table = {"k": [1] * 3, "t": times, "y": [0, 1, 0]}
    assert "make_date" in project.define(table, data={"time": "t"}, features=[{"count": "k", "window": "7d"}]).refusal()


@pytest.mark.parametrize("missing", [0, -1, 99999999])
def test_a_stand_in_for_a_missing_date_does_not_hide_that_the_rest_are_dates(project, missing):
    table, features = (
        {"k": [1] * 3, "t": [20240101, missing, 20240205], "y": [0, 1, 0]},
        [{"count": "k", "window": "7d"}],
    )
    assert "time_unit: yyyymmdd" in project.define(table, data={"time": "t"}, features=features).refusal()


@pytest.mark.parametrize("times", [[231231, 240201], [2024001, 2024061], [2460310.5, 2460370.5], [473_352, 474_792]])
def test_other_calendars_are_refused(project, times):
    table = {"k": [1] * 2, "t": times, "y": [0, 1]}
    assert "time_unit" in project.define(table, data={"time": "t"}, features=[{"count": "k", "window": "7d"}]).refusal()


def test_labels_known_in_milliseconds_beside_seconds_are_refused(project):
    table = {"k": [1, 1], "t": [1_700_000_000, 1_700_100_000], "y": [0, 1]}
    table["known"] = [time * 1000 for time in table["t"]]
    data = {"time": "t", "label_known": "known", "label_every": 0}
    assert "another unit" in project.define(table, data=data, features=[{"target": "k", "window": "past"}]).refusal()


def test_a_batch_in_another_unit_is_refused(project):
    table = {"k": [1, 1], "t": [1_700_000_000, 1_700_100_000], "y": [0, 1]}
    project.define(table, data={"time": "t"}, features=[{"count": "k"}]).features()
    batch = project.write("batch.parquet", {"k": [1], "t": [20231128]})
    assert "another unit" in batches.refused(project.command("score", batch, "--out", project.folder / "scores"))


@pytest.mark.parametrize("time", [pa.timestamp("s"), pa.int64()])
def test_when_a_label_is_known_must_be_in_the_unit_of_the_time(project, time):
    table = {"t": pa.array([1_700_000_000, 1_700_100_000]).cast(time), "known": [20231128, 20231129], "y": [0, 1]}
    assert "unit" in project.define(table, data={"time": "t", "label_known": "known"}).refusal()
