"""Dates, time zones and tables without a time, none of which may show a row its future."""

from contextlib import nullcontext
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import keyfold
from tests import batches
from tests.harness import command

DAY, NEW_YORK = 86_400, ZoneInfo("America/New_York")
EPOCH_DAY = (date(2024, 5, 1) - date(1970, 1, 1)).days
COUNT = [{"count": "k", "from": "other"}]


def define(project, times, other, table=None, data=None, features=COUNT):
    project.write("other.parquet", {"k": [1] * len(other), "at": other})
    rows = {"k": [1] * len(times), "t": times, "y": [n % 2 for n in range(len(times))]}
    tables = {"other": {"path": "other.parquet", "time": "at"} | (table or {})}
    return project.define(rows, data={"time": "t"} | (data or {}), tables=tables, features=features)


def counts(project):
    return project.features().values("other_k_count")


LATE_AND_NEXT_DAY = [datetime(2024, 5, 1, 23), datetime(2024, 5, 2, 1)]


@pytest.mark.parametrize(
    ("day", "unit"),
    [
        (date(2024, 5, 1), None),
        (datetime(2024, 5, 1), None),
        (20240501, "yyyymmdd"),
        (45413, "spreadsheet"),
        (EPOCH_DAY, "d"),
        (EPOCH_DAY * DAY, "s"),
        (EPOCH_DAY * DAY * 1000.0, "ms"),
    ],
)
def test_a_date_in_any_form_is_seen_once_its_day_is_over(project, day, unit):
    assert counts(define(project, LATE_AND_NEXT_DAY, [day], {"time_unit": unit})) == [0, 1]
    batch = {"k": [1, 1], "t": [time + timedelta(minutes=1) for time in LATE_AND_NEXT_DAY]}
    assert batches.score(project, project.write("batch.parquet", batch))["other_k_count"].to_pylist() == [0, 1]
    assert keyfold.load(project.job_file).score(pa.table(batch))["other_k_count"].to_pylist() == [0, 1]
    assert counts(define(project, LATE_AND_NEXT_DAY, [day], {"time_unit": unit, "delay": 0})) == [1, 1]


def test_a_transformer_delays_dates_too():
    rows, other = (
        pd.DataFrame({"k": [1, 1], "t": LATE_AND_NEXT_DAY}),
        pd.DataFrame({"k": [1], "at": [datetime(2024, 5, 1)]}),
    )
    encoder = keyfold.KeyFeatures(COUNT, data={"time": "t"}, tables={"other": {"path": other, "time": "at"}})
    assert encoder.fit_transform(rows).ravel().tolist() == [0, 1]


@pytest.mark.parametrize("days", [[date(2024, 5, 1), date(2024, 5, 2)], [datetime(2024, 5, 1), datetime(2024, 5, 2)]])
def test_rows_that_are_dates_themselves_see_the_day_before(project, days):
    assert counts(define(project, days, [date(2024, 5, 1)])) == [0, 1]


def test_whole_hours_are_seen_once_their_hour_is_over(project):
    times = [datetime(2024, 5, 1, 5, 30), datetime(2024, 5, 1, 6, 30)]
    assert counts(define(project, times, [EPOCH_DAY * 24 + 5], {"time_unit": "h"})) == [0, 1]


def test_only_a_table_with_far_more_midnights_than_other_hours_has_dates(project):
    midnight, times = datetime(2024, 5, 1), [datetime(2024, 5, 1, 6), datetime(2024, 5, 3)]
    hourly = [midnight + timedelta(hours=hours) for hours in range(24) for _ in range(5000)]
    assert counts(define(project, times, hourly)) == [30_000, 120_000]
    timed_of_late = [midnight] * 150 + [midnight + timedelta(1, 77 * n + 1) for n in range(150)]
    assert counts(define(project, times, timed_of_late))[0] == 0


DAYS = pd.date_range("2024-03-01", periods=20).repeat(10)  # Summer time begins among them.
MIDNIGHTS = DAYS.tz_localize("America/New_York").tz_convert("UTC")
EVENINGS = (DAYS[::10] + pd.Timedelta("22h")).tz_localize("America/New_York")


@pytest.mark.parametrize(
    ("days", "table"),
    [
        (MIDNIGHTS, {}),
        (MIDNIGHTS.as_unit("s").asi8, {"time_unit": "s"}),
        (MIDNIGHTS[:10], {"time_zone": "America/New_York"}),
    ],
    ids=["in UTC", "as seconds", "a few, with their zone"],
)
def test_the_midnights_of_another_zone_are_dates(project, days, table):
    seen = counts(define(project, EVENINGS.tz_convert("UTC"), days, table))
    assert seen == [min(10 * day, len(days)) for day in range(20)]


@pytest.mark.parametrize(("hour", "seen"), [(12, 0), (6, 10)])
def test_noon_on_every_day_stands_for_a_date_and_another_hour_for_itself(project, hour, seen):
    assert counts(define(project, EVENINGS.tz_localize(None), DAYS + pd.Timedelta(hours=hour)))[0] == seen


def test_a_feed_that_lost_its_times_of_day_for_a_while_has_dates(project):
    days = pd.date_range("2024-01-01", periods=100).repeat(20)
    times = days + pd.to_timedelta(np.where(np.arange(2000) < 1800, 1 + np.arange(2000), 0), "s")
    assert counts(define(project, [datetime(2024, 4, 9, 12)] * 2, times)) == [1980] * 2


@pytest.mark.parametrize("through_init", [False, True])
def test_dates_are_the_days_of_the_offset_in_a_csv_file(project, through_init):
    random = np.random.default_rng(0)
    cards, y, days = random.integers(0, 500, 2000), random.random(2000) < 0.2, np.sort(random.integers(1, 29, 2000))
    times = [f"2024-06-{day:02}T{17 + n % 6}:{n % 59:02}:00-07:00" for n, day in enumerate(days)]
    project.write("train.csv", {"card": cards, "t": times, "y": y.astype(int)})
    tickets = project.write("tickets.parquet", {"card": cards[y], "day": [date(2024, 6, day) for day in days[y]]})
    job = {
        "tables": {"tickets": {"path": tickets.name, "time": "day"}},
        "features": [{"since": "card", "from": "tickets"}],
    }
    project.define(project.folder / "train.csv", data={"time": "t"}, **job)
    if through_init:
        options = "--target", "y", "--time", "t", "--table", f"tickets={tickets}", "--out", project.job_file, "--force"
        batches.done(command("init", project.folder / "train.csv", *options))
    assert project.run().metrics["auc"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("second_file", ["0.csv", "1.csv"])
def test_a_csv_column_of_times_may_not_have_an_offset_only_in_part(project, second_file):
    files = {"0.csv": "k,at\n1,2024-05-01T11:00:00-04:00\n"}
    files[second_file] = files.get(second_file, "k,at\n") + "1,2024-05-01 15:00:00\n"
    for name, text in files.items():
        project.write(f"logins/{name}", text)
    assert "have no zone in" in define(project, NOON, NOON, {"path": "logins"}).refusal()


def test_a_default_delay_is_part_of_what_was_built(project):
    ended = batches.done(define(project, LATE_AND_NEXT_DAY, [date(2024, 5, 1)]).command("features"))
    assert "is seen 1d late" in ended.err
    score = [
        "score",
        project.write("batch.parquet", {"k": [1], "t": [datetime(2024, 6, 1)]}),
        "--out",
        project.folder / "s",
    ]
    batches.done(project.command(*score, "--set", "tables.other.delay=1d"))
    assert '"tables" changed' in batches.refused(project.command(*score, "--set", "tables.other.delay=0"))


def test_a_label_that_is_known_on_a_date_is_seen_once_that_day_is_over(project):
    rows = {"k": [1] * 3, "t": [datetime(2024, 4, 1, 9), *LATE_AND_NEXT_DAY], "y": [1, 0, 0]}
    rows["known"] = [date(2024, 5, 1), None, None]
    data, features = (
        {"time": "t", "label_known": "known", "label_every": 0},
        [{"target": "k", "window": "past", "stats": "sum"}],
    )
    assert project.define(rows, data=data, features=features).features().values("k_target_sum_past") == [0, 0, 1]


NOON = [datetime(2024, 5, 1, 12, tzinfo=NEW_YORK)] * 2
AROUND_NOON = [datetime(2024, 5, 1, 11), datetime(2024, 5, 1, 15)]


@pytest.mark.parametrize("zone", ["America/New_York", "UTC"])
def test_times_without_a_zone_beside_times_with_one_need_theirs(project, zone):
    noon = pa.array(NOON).cast(pa.timestamp("us", zone))
    assert "`tables.other.time_zone: " in define(project, noon, AROUND_NOON).refusal()
    assert counts(define(project, noon, AROUND_NOON, {"time_zone": "america/new_york"})) == [1, 1]
    assert counts(define(project, noon, AROUND_NOON, data={"time_zone": "America/New_York"})) == [1, 1]
    assert counts(define(project, noon, AROUND_NOON, {"time_zone": "UTC"})) == [2, 2]
    assert "`data.time_zone: " in define(project, AROUND_NOON, noon).refusal()
    assert counts(define(project, AROUND_NOON, noon, data={"time_zone": "America/New_York"})) == [0, 2]


def test_other_clocks_without_a_zone_are_refused_too(project):
    assert "time_zone" in define(project, NOON, [45413.5], {"time_unit": "spreadsheet"}).refusal()
    assert (
        "`data.time_zone: Asia/Tokyo`"
        in define(project, AROUND_NOON, AROUND_NOON, {"time_zone": "Asia/Tokyo"}).refusal()
    )
    assert 'Did you mean "Europe/Oslo"' in define(project, NOON, AROUND_NOON, {"time_zone": "Europe/Olso"}).refusal()
    rows = {"t": NOON, "known": AROUND_NOON, "y": [0, 1]}
    assert "`data.time_zone: " in project.define(rows, data={"time": "t", "label_known": "known"}).refusal()


def test_dates_are_the_days_of_the_zone_beside_them(project):
    evening_and_night = [time.replace(tzinfo=NEW_YORK) for time in LATE_AND_NEXT_DAY]
    assert counts(define(project, evening_and_night, [date(2024, 5, 1)])) == [0, 1]
    morning = [datetime(2024, 5, 1, 7, tzinfo=ZoneInfo("Asia/Tokyo"))]
    assert counts(define(project, [date(2024, 5, 1), date(2024, 5, 2)], morning)) == [0, 1]


def test_an_hour_that_the_clocks_repeat_or_skip_shows_nothing_early(project):
    first_time, second_time = (datetime(2024, 11, 3, 1, 45, fold=fold, tzinfo=NEW_YORK) for fold in (0, 1))
    instants = pa.array([int(t.timestamp()) for t in (first_time, second_time)], pa.timestamp("s", "UTC"))
    other = [datetime(2024, 3, 10, 2, 30), datetime(2024, 11, 3, 1, 30)]
    assert counts(define(project, instants, other, {"time_zone": "America/New_York"})) == [1, 2]


SECONDS = [EPOCH_DAY * DAY + 3600 * n for n in range(1, 50)]
STAMPS = pa.array(SECONDS, pa.timestamp("s"))


@pytest.mark.parametrize(
    ("times", "other"),
    [
        (STAMPS, STAMPS),
        (STAMPS, STAMPS.cast(pa.date32(), safe=False)),
        (STAMPS, STAMPS.cast(pa.string())),
        (STAMPS, ["03/15/2024 10:00", "03/16/2024 11:00"]),
        (STAMPS, ["20240501", "20240502"]),
        (STAMPS, [20240501120000, 20240502130000]),
        (STAMPS, SECONDS),
        (STAMPS, [20240501, 20240502]),
        (SECONDS, [1000 * seconds for seconds in SECONDS]),
        (range(10, 5000, 70), range(0, 5000, 30)),
    ],
    ids=[
        "timestamps",
        "dates",
        "text",
        "American",
        "digits in text",
        "with the clock",
        "seconds",
        "digits",
        "milliseconds",
        "its own clock",
    ],
)
def test_a_table_with_times_and_no_time_is_refused_unless_it_is_static(project, times, other):
    message = define(project, times, other, {"time": None}).refusal()
    assert "`time: at`" in message and "`static: true`" in message
    assert set(counts(define(project, times, other, {"time": None, "static": True}))) == {len(other)}


@pytest.mark.parametrize("other", [[1.5, 250.0], ["gold", "plain"], [1985, 2001], [4_000_123_412_341_234] * 2])
def test_a_table_without_times_needs_no_setting(project, other):
    assert set(counts(define(project, STAMPS, other, {"time": None}))) == {2}


def test_seconds_from_the_jobs_own_start_are_times_under_any_name(project):
    define(project, range(DAY, 50 * DAY, 7000), [1], {"time": None})
    project.write("other.parquet", {"k": [1] * 100, "opened": range(DAY, 51 * DAY, DAY // 2)})
    assert "`time: opened`" in project.refusal()


def test_a_spreadsheets_days_are_times_only_under_a_times_name(project):
    days = range(EPOCH_DAY + 25_569 - 50, EPOCH_DAY + 25_569 + 50)
    assert "`time: at`" in define(project, STAMPS, days, {"time": None}).refusal()
    project.write("other.parquet", {"k": [1] * 100, "salary": days})
    assert set(counts(project)) == {100}


def test_init_does_not_take_a_table_with_unusual_times_for_static(project):
    cards, days = noise(project, 400)
    tickets = project.write("tickets.parquet", {"card": cards, "day": [f"{day:%d %b %Y}" for day in days.to_pylist()]})
    options = "--target", "y", "--time", "t", "--table", f"tickets={tickets}", "--out", project.job_file
    assert 'has times in "day"' in batches.refused(command("init", project.folder / "train.parquet", *options))
    batches.done(command("init", project.folder / "train.parquet", *options, "--set", "tables.tickets.static=true"))


def test_a_static_table_takes_no_time(project):
    assert "Keep one of the two" in define(project, STAMPS, STAMPS, {"static": True}).refusal()


def noise(project, rows=6000):
    """Nothing predicts the label, but a ticket is opened later on the day of each bad payment."""
    random = np.random.default_rng(0)
    seconds = EPOCH_DAY * DAY + np.sort(random.integers(0, 60, rows) * DAY + random.integers(0, DAY // 2, rows))
    cards, y = random.integers(0, 1500, rows), random.random(rows) < 0.2
    project.write("train.parquet", {"card": cards, "t": pa.array(seconds, pa.timestamp("s")), "y": y.astype(int)})
    return cards[y], pa.array(seconds[y] // DAY, pa.int32()).cast(pa.date32())


@pytest.mark.parametrize("is_unique", [False, True], ids=["events", "one for each card"])
def test_init_and_run_find_nothing_in_tickets_that_have_only_a_date(project, is_unique):
    cards, days = noise(project)
    kept = np.unique(cards, return_index=True)[1] if is_unique else np.arange(len(cards))
    tickets = project.write("tickets.parquet", {"card": cards[kept], "day": days.take(kept), "size": kept % 7})
    options = "--target", "y", "--time", "t", "--table", f"tickets={tickets}", "--budget", 10, "--out", project.job_file
    batches.done(command("init", project.folder / "train.parquet", *options))
    assert "join" not in yaml.safe_load(project.job_file.read_text())["data"]
    assert project.run().metrics["auc"] == pytest.approx(0.5, abs=0.04)
    tables, features = {"path": "tickets.parquet", "time": "day"}, [{"since": "card", "from": "tickets"}]
    leaky = project.define(data={"time": "t"}, tables={"tickets": tables | {"delay": 0}}, features=features)
    assert leaky.run().metrics["auc"] > 0.7  # The control.


WHOLE = {"cards": {"path": "cards.parquet", "static": True}}


@pytest.mark.parametrize(
    ("job", "seen"),
    [
        ({"features": [{"count": "card"}], "tables": WHOLE}, "sees only earlier rows, and the labels that"),
        ({"features": [{"count": "card", "window": "1d"}], "data": {"pooled": True}}, "sees only earlier rows"),
        ({"features": [{"count": "card"}], "data": {"pooled": True}}, "sees all rows, later ones included"),
        ({"features": [{"count": "card", "from": "cards"}], "tables": WHOLE}, 'earlier rows, the whole of "cards"'),
        ({"data": {"join": {"table": "cards.parquet", "key": "card"}}}, 'earlier rows, the whole of "cards.parquet"'),
        ({"features": [{"pair": ["a", "b"]}], "derive": dict.fromkeys("ab", "'x ' || card")}, "words over all the job"),
        ({"features": [{"target": "card", "window": ["past"]}, {"target": "card"}]}, "known, or without a window"),
    ],
)
def test_the_verdict_says_how_each_source_is_really_seen(project, job, seen):
    cards, days = noise(project, 400)
    project.write("cards.parquet", {"card": (firsts := np.unique(cards)), "issued": days[: len(firsts)]})
    said = project.define(**job | {"data": {"time": "t"} | job.get("data", {})}).run().overview["model"]["assumptions"]
    assert seen in said
    assert ("only earlier rows" in said) == (not {"whole", "all"}.intersection(seen.split()))


@pytest.mark.parametrize(
    ("built", "zone", "later", "is_refused"),
    [
        (AROUND_NOON, None, "2024-05-02T12:00:00-04:00", True),
        (AROUND_NOON, "UTC", "2024-05-02T12:00:00Z", False),
        (AROUND_NOON, "UTC", "2024-05-02T12:00:00-04:00", False),
        (AROUND_NOON, "America/New_York", "2024-05-02T12:00:00Z", True),
        (AROUND_NOON, "America/New_York", "2024-05-02 12:00:00", False),
        (NOON, None, "2024-05-02 12:00:00", True),
        (NOON, None, "2024-05-02T16:00:00+00:00", False),
    ],
)
def test_a_batch_on_another_clock_is_refused_in_every_form(project, built, zone, later, is_refused):
    define(project, built, built, data={"time_zone": zone}).features()
    ended = project.command("score", project.write("batch.csv", f"k,t\n1,{later}\n"), "--out", project.folder / "s")
    assert (ended.status, "have no zone in" in ended.err) == (2 * is_refused, is_refused)
    scorer, time = keyfold.load(project.job_file), datetime.fromisoformat(later)
    for rows in [{"k": 1, "t": later}], [{"k": 1, "t": time}], pa.table({"k": [1], "t": [time]}):
        with pytest.raises(keyfold.InputError, match="have no zone in") if is_refused else nullcontext():
            assert len(scorer.score(rows)) == 1
