"""Other tables, side tables and labels that stop coming, or break."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from keyfold.monitoring.silence import Calendar, active
from tests.batches import append, done, refused
from tests.harness import Project
from tests.monitoring.shop import define_shop, payments, restored_afterwards, write_day

FIRST_DAYS = 12
FEEDS = ("logins", "chargebacks", "devices")


def logins(day):
    rows = payments(day + 500).assign(t=payments(day)["t"])
    return pd.DataFrame({"card": rows["card"], "at_time": rows["t"], "seconds": rows["amount"]})


def chargebacks(day):
    """Of the day before."""
    rows = payments(max(day - 1, 0)).query("y == 1")
    return pd.DataFrame({"id": rows["id"], "reported": rows["t"] + pd.Timedelta(days=1)})


def devices(day):
    return payments(day)[["id"]].assign(screen=np.arange(300) % 7)


def deliver(project, days, **changes):
    """A change is a function of a feed's rows, or None for a feed that has stopped."""
    for day in days:
        write_day(project, day, payments(day).drop(columns="y"))
        for feed in logins, chargebacks, devices:
            (folder := project.folder / feed.__name__).mkdir(exist_ok=True)
            if (change := changes.get(feed.__name__, lambda rows: rows)) and day:
                change(feed(day)).to_parquet(folder / f"{day:02}.parquet", index=False)


def define(project):
    labels = {"from": "chargebacks", "default": 0, "final_after": "2d"}
    tables = {
        "logins": {"path": "logins", "time": "at_time"},
        "chargebacks": {"path": "chargebacks", "time": "reported", "derive": {"y": "1"}},
    }
    features = [
        {"aggregate": "seconds", "by": "card", "from": "logins", "window": "7d"},
        {"target": "card", "window": "7d"},
    ]
    data = {"labels": labels, "join": {"table": "devices", "key": "id"}}
    return define_shop(project, 0, data, tables=tables, features=features, gates={"score_drop": 1})


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    deliver(project := Project(tmp_path_factory.mktemp("feeds")), range(FIRST_DAYS))
    define(project).run()
    return project


@pytest.fixture
def shop(built, tmp_path):
    yield from restored_afterwards(built, tmp_path)


def problems(project, ended, folder="appended"):
    found = json.loads((project.folder / folder / "_summary.json").read_text())["problems"]
    assert all(problem in done(ended).err for problem in found)
    return found


def test_sound_feeds_raise_nothing(shop):
    for days in range(12, 13), range(13, 20):
        deliver(shop, days)
        assert problems(shop, append(shop)) == []
    assert "Warning: the" not in done(shop.command("refresh")).err


@pytest.mark.parametrize("feed", FEEDS)
def test_a_feed_that_stops_is_named_and_closes_a_gate(shop, feed):
    rows = globals()[feed](11)[:1]
    stray = rows.assign(**{name: pd.Timestamp("2042-01-01") for name in rows.select_dtypes("datetime")}, id=-1)
    stray[rows.columns].to_parquet(shop.folder / feed / "stray.parquet", index=False)
    deliver(shop, range(12, 19), **{feed: None})
    done(append(shop))
    deliver(shop, [19], **{feed: None})
    named = problems(shop, append(shop))
    assert all(feed in problem for problem in named) and "for 8 days, from 2024-01-13 to 2024-01-20" in named[-1]
    before = shop.stored()
    assert feed in refused(shop.command("refresh")) and shop.stored() == before
    if feed == "logins":
        done(shop.command("refresh", "--accept"))
        deliver(shop, [20], logins=None)
        assert "for 9 days" in problems(shop, append(shop))[0]


def test_score_names_a_table_that_has_stopped_and_not_one_that_append_has_yet_to_read(shop):
    payments(20).drop(columns="y").to_parquet(batch := shop.folder / "batch.parquet")
    devices(20).to_parquet(shop.folder / "devices/20.parquet")
    [problem] = problems(shop, shop.command("score", batch, "--out", shop.folder / "scores"), "scores")
    assert 'the table "logins" has had no rows for 9 days' in problem
    deliver(shop, range(12, 20), chargebacks=None)
    assert problems(shop, shop.command("score", batch, "--out", shop.folder / "scores"), "scores") == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows.assign(seconds=rows["seconds"] * 1000), '"seconds" has a typical size'),
        (lambda rows: rows.assign(seconds=np.nan), '"seconds" is missing'),
        (lambda rows: rows.assign(card=rows["card"] * 2_654_435_761 % 2**32), 'the key "card" is new'),
        (lambda rows: rows.assign(at_time=pd.Timestamp(0).as_unit("us")), '"at_time" is 0'),
        (lambda rows: rows.assign(at_time=np.datetime64("9999-12-31", "us")), '"at_time" lies around 9999'),
    ],
    ids=["unit", "empty", "keys", "times", "far times"],
)
def test_a_table_that_breaks_is_named_and_closes_a_gate(shop, change, words):
    deliver(shop, [12], logins=change)
    [problem] = problems(shop, append(shop))
    assert problem.startswith('in the table "logins"') and words in problem
    deliver(shop, [13])
    assert words in refused(shop.command("refresh"))


def test_the_new_rows_of_a_file_that_grows_are_judged_alone(project):
    def deliver_until(end, factor):
        write_day(project, end - 1)
        rows = [*map(logins, range(end - 1)), logins(end - 1).eval(f"seconds = seconds * {factor}")]
        pd.concat(rows).to_parquet(project.folder / "logins.parquet", index=False)

    tables = {"logins": {"path": "logins.parquet", "time": "at_time"}}
    define_shop(project, 7, tables=tables, features=[{"aggregate": "seconds", "by": "card", "from": "logins"}])
    deliver_until(8, 1)
    project.features()
    deliver_until(9, 1000)
    assert '"seconds" has a typical size' in problems(project, append(project))[0]


def test_a_labels_table_whose_labels_are_all_1_is_named(project):
    def deliver_labelled(day, **labels):
        write_day(project, day, payments(day).drop(columns="y"))
        payments(day)[["id", "t", "y"]].assign(**labels).to_parquet(project.folder / f"verdicts/{day}.parquet")

    (project.folder / "verdicts").mkdir()
    for day in range(6):
        deliver_labelled(day)
    tables = {"verdicts": {"path": "verdicts", "time": "t"}}
    define_shop(project, 0, {"labels": {"from": "verdicts"}}, tables=tables).features()
    deliver_labelled(6, y=1)
    [problem] = problems(project, append(project))
    assert problem.startswith('in the table "verdicts", "y" is 1 in 100%')


def test_labels_that_match_no_row_are_named(shop):
    deliver(shop, range(12, 20), chargebacks=lambda rows: rows.assign(id=-rows["id"]))
    [problem] = problems(shop, append(shop))
    assert 'no id in the labels table "chargebacks" has matched' in problem


def test_a_run_without_a_record_of_its_feeds_appends_and_its_next_refresh_sees_a_dead_one(shop):
    shutil.rmtree(shop.show().path("train").parent / "monitoring")
    deliver(shop, range(12, 20), logins=None)
    assert problems(shop, append(shop)) == []
    assert '"logins" has had no rows' in refused(shop.command("refresh"))


@pytest.mark.parametrize(
    ("label", "days", "data", "words"),
    [
        (1, 1, {}, '"y" is 1 in 100%'),
        (0, 6, {}, '"y" has been 0 in every row for 6 days'),
        (np.nan, 20, {}, '"y" has been missing for 20 days'),
        (np.nan, 6, {}, None),
        (np.nan, 20, {"label_delay": "20d"}, None),
    ],
    ids=["all 1", "all 0", "missing", "late", "late as the job says"],
)
def test_labels_in_the_rows(project, label, days, data, words):
    define_shop(project, 8, data).features()
    for day in range(8, 8 + days):
        write_day(project, day, payments(day).assign(y=label))
    found = problems(project, append(project))
    assert words in " ".join(found) if words else not found


YEARS = np.arange(800)
CALENDARS = {
    "daily": (YEARS, 3, 5),
    "weekdays": (YEARS[YEARS % 7 < 5], 5, 10),
    "monthly": (YEARS[::30], 45, 70),
    "a season": (YEARS[(YEARS % 365 < 250) & (YEARS % 7 == 0)], 130, 250),
    "sparse": (YEARS[np.random.default_rng(0).random(800) < 0.1], 40, 130),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_silence_is_judged_by_the_feeds_own_gaps(name):
    days, quiet, dead = CALENDARS[name]
    calendar = Calendar(days, np.arange(2000))
    assert calendar.silence(np.arange(400, days[-1] + quiet + 1)) is None
    assert calendar.silence(np.array([days[-1] + dead])).last == days[-1]


def test_a_pause_of_the_job_itself_is_no_silence():
    assert Calendar(np.arange(50), np.r_[:50, 80]).silence(np.array([80])) is None
    assert Calendar(np.arange(50), np.arange(81)).silence(np.array([80]))


def test_a_feed_that_always_runs_behind_or_ended_long_ago_is_not_dead():
    for behind, later, is_dead in (10, np.arange(300), False), (10, np.arange(290), True), (200, np.arange(100), False):
        lag = Calendar(np.arange(300 - behind), np.arange(300)).lag()
        assert bool(Calendar(later, np.arange(310)).silence(np.array([309]), lag)) == is_dead


def test_stray_rows_do_not_keep_a_feed_alive():
    assert active(dict.fromkeys(range(30), 500) | {40: 1, 41: 2, 9000: 1})[-1] == 29
