"""Cutting every input at any instant, by when each row became known, changes no earlier row's look-back features."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import families
from tests.harness import Project

HOUR, DAY, START = 3600, 86_400, 19_700 * 86_400
DAYS, FINAL_AFTER, LOGIN_DELAY = 24, 3 * DAY, 2 * HOUR

OF_LABELS = [
    {"target": ["card", "both"], "window": ["2d", "past"], "smoothing": 2},
    {"target": "shop", "window": ["5d", "past"], "stats": ["sum", "count"]},
    {"target": "device", "window": "past", "blend": {"k": 2, "f": 1}, "weight": "w"},
    {"target": "card", "half_life": "2d", "last": [2, 50]},
    {"target": "shop", "window": "5d", "where": "x > 2", "name": "of_large"},
    {"count": "card", "from": "frauds", "window": ["2d", "past"], "last": [1, 3]},
    {"aggregate": "x", "by": "card", "from": "frauds", "stats": ["first", "slope", "median"]},
    {"previous": "device", "by": "card", "from": "frauds"},
    {"since": "shop", "where": "y = 0"},
]
FORMS = [
    {"aggregate": "x", "by": "shop", "stats": ["first", "skew", "slope"], "last": 4, "where": "x < 7"},
    {"aggregate": "x", "by": "shop", "stats": ["first", "skew", "slope"], "from": "tickets"},
    {"count": "card", "per": "shop", "window": "3d", "from": "logins"},
    {"previous": "x", "by": "device", "window": "9h", "from": "logins"},
]
TWO_HOPS = [
    {"previous": "device", "by": "shop", "from": "logins"},
    {"count": "logins_device_previous_by_shop", "window": "3d"},
    {"aggregate": "card_target_past", "by": "device", "stats": "max"},
]
OF_ROWS = [entry for table in (None, "logins", "tickets", "own") for entry in families.entries(table)]


def stamps(seconds, zone=None):
    return pa.array(seconds * 10**6, pa.timestamp("us", zone))


FORMS_OF_TIME = {"timestamps": stamps, "zoned": lambda t: stamps(t, "America/New_York"), "seconds": pa.array}
FORMS_OF_DATE = {
    "dates": lambda days: pa.array(days.astype(np.int32), pa.date32()),
    "midnights": lambda days: stamps(days * DAY),
    "seconds": lambda days: pa.array(days * DAY),
}


@dataclass
class World:
    """Tables, each with the time at which each of its rows became known."""

    seed: int
    hot: float = 0.5
    time: str = "timestamps"
    date: str = "dates"

    def __post_init__(self):
        random, as_time = np.random.default_rng(self.seed), FORMS_OF_TIME[self.time]

        def events(number, rows):
            table = families.events(rows, 3 * self.seed + number, self.hot).drop_columns(["t", "y"])
            return table, START + HOUR * random.integers(0, DAYS * 24, rows) + 1800 * random.integers(0, 2, rows)

        payments, paid = events(0, 150)
        paid[:2] = START + 1800  # So that a cut leaves a final label of each class.
        payments = payments.append_column("t", as_time(paid)).append_column("w", [random.integers(1, 4, 150) / 3])
        logins, logged_in = events(1, 80)
        tickets, opened = events(2, 80)
        logged_in[0] = opened[0] = START + HOUR * 6
        local_day = (opened - 5 * HOUR * (self.time == "zoned")) // DAY
        # Reports come early, late and at the very moment of `final_after`. Some take an earlier one back.
        reported = np.append(0, random.integers(2, 150, 110))
        at = paid[reported] + np.append(HOUR, DAY // 2 * random.integers(0, 24, 110))
        reports = pa.table({"id": reported, "at": as_time(at), "y": np.append(1, random.random(110) < 0.75)})
        self.tables = {
            "train": (payments, paid),
            "logins": (logins.append_column("at", as_time(logged_in)), logged_in + LOGIN_DELAY),
            "tickets": (tickets.append_column("day", FORMS_OF_DATE[self.date](local_day)), opened),
            "reports": (reports, at),
            "frauds": (payments.take(reported), at),
        }

    def built(self, folder, cut, features, data=None, tables=None, **sections):
        project = Project(folder)
        for name, (table, known) in self.tables.items():
            project.write(f"{name}.parquet", table.filter(known < cut))
        zone = {"time_zone": "America/New_York"} if (self.time, self.date) == ("zoned", "midnights") else {}
        tables = {
            "logins": {"path": "logins.parquet", "time": "at", "delay": "2h"},
            "tickets": {"path": "tickets.parquet", "time": "day", **zone},
            "own": {"where": "shop = 'a'"},
            "frauds": {"where": "y = 1"},
            "reports": {"path": "reports.parquet", "time": "at"},
        } | (tables or {})
        labels = {"from": "reports", "default": 0, "final_after": f"{FINAL_AFTER}s"}
        data = {"id": "id", "time": "t", "time_unit": "s", "labels": labels} | (data or {})
        if self.date == "seconds":
            tables["tickets"] |= {"time_unit": "s"}
        published = project.define(data=data, tables=tables, **families.sections(features), **sections).features()
        return published.table("train").select(["id", *published.overview["features"]])

    def moved(self, folder, cut, features, **job):
        """The features that differ, in the rows before the cut, between builds with and without what came after."""
        before, whole = (self.built(folder, until, features, **job) for until in (cut, np.inf))
        whole = whole.filter(self.tables["train"][1] < cut)
        assert len(before) == len(whole) > 0

        def are_same(name):
            if not pa.types.is_floating(whole[name].type):
                return before[name] == whole[name]
            return np.allclose(before[name], whole[name], rtol=1e-6, atol=1e-9, equal_nan=True)

        return [name for name in whole.column_names if not are_same(name)]


@st.composite
def jobs(draw):
    time, date = draw(
        st.sampled_from(
            [*((t, d) for t in ("timestamps", "zoned") for d in ("dates", "midnights")), ("seconds", "seconds")]
        )
    )
    world = World(draw(st.integers(0, 10**6)), draw(st.sampled_from([0, 0.5, 0.9])), time, date)
    chosen = draw(st.sets(st.integers(0, len(OF_ROWS) - 1), min_size=6, max_size=14))
    features = [*OF_LABELS, *FORMS, *(OF_ROWS[number] for number in sorted(chosen)), *TWO_HOPS * draw(st.booleans())]
    engine = {"split_rows": draw(st.sampled_from([40, 1000])), "buckets": draw(st.integers(1, 6))}
    data = {"label_every": draw(st.sampled_from([0, "6h", None]))}
    return world, START + 1800 * draw(st.integers(7 * 48, DAYS * 48)), features, {"engine": engine, "data": data}


@settings(max_examples=8)
@given(jobs())
def test_no_earlier_row_changes(tmp_path_factory, job):
    world, cut, features, sections = job
    assert world.moved(tmp_path_factory.mktemp("cut"), cut, features, **sections) == []


CUT, BY_SHOP = START + 15 * DAY + 13 * HOUR, {"count": "shop"}


@pytest.mark.parametrize(
    ("feature", "job"),
    [
        (BY_SHOP, {"data": {"pooled": True}}),
        (BY_SHOP | {"from": "logins"}, {"tables": {"logins": {"path": "logins.parquet", "static": True}}}),
        (BY_SHOP | {"from": "logins"}, {"tables": {"logins": {"path": "logins.parquet", "time": "at"}}}),
        (
            BY_SHOP | {"from": "tickets"},
            {"tables": {"tickets": {"path": "tickets.parquet", "time": "day", "delay": 0}}},
        ),
        ({"target": "shop"}, {}),
        (BY_SHOP | {"from": "frauds"}, {"tables": {"frauds": {"path": "frauds.parquet", "time": "t"}}}),
    ],
    ids=["pooled", "static", "no delay", "dates without their delay", "no window", "frauds at their own times"],
)
def test_the_control_leaks(tmp_path, feature, job):
    assert any(World(seed).moved(tmp_path, CUT, [feature], **job) for seed in range(12))
