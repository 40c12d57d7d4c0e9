"""What `diff` decides, from a catalog that no file stands behind."""

from itertools import count

import pyarrow as pa
import pytest

from keyfold.config.load import load_job
from keyfold.driver.diff import Changes, diff
from keyfold.io.location import Location
from keyfold.plan.fingerprints import fingerprints
from keyfold.plan.plan import compile_plan
from keyfold.store.catalog import Catalog, Chunk, IndexPart, SegmentEntry, Settings
from keyfold.store.listing import Listing
from keyfold.store.row_set import RowSet

DAY = 86_400 * 10**6
COLUMNS = {"id": pa.int64(), "at": pa.timestamp("us"), "card": pa.int64(), "shop": pa.int64()}
TYPES = {
    "train": COLUMNS | {"y": pa.int8()},
    "tables.logins": COLUMNS,
    "tables.reports": {"id": pa.int64(), "at": pa.timestamp("us"), "y": pa.int8()},
    "join[0]": {"shop": pa.int64(), "town": pa.int64(), "sign": pa.string()},
}
COUNT = {"count": "card"}
LOGINS = {"tables": {"logins": {"path": "logins", "time": "at"}}, "features": [COUNT, COUNT | {"from": "logins"}]}
TWO_HOPS = {"features": [{"previous": "shop", "by": "card"}, {"count": "shop_previous_by_card"}]}
LABELS = {
    "data": {"labels": {"from": "reports", "default": 0, "final_after": "2d"}},
    "tables": {"reports": {"path": "reports", "time": "at"}},
    "features": [{"target": "card"}],
}
ONE_ROW = RowSet(((0, 1, "a bitmap"),))


def plan_of(data=None, features=(COUNT,), **sections):
    data = {"train": "train", "target": "y", "id": "id", "time": "at"} | (data or {})
    job_file = load_job({"data": data, "features": [*features], "output": "out", **sections})
    types = {role: TYPES[role] for role in job_file.job.paths()}
    plan = compile_plan(job_file, types | ({"train": COLUMNS} if "labels" in data else {}))
    job_file.faults.raise_any()
    return plan


def chunk(day, role="train"):
    part = IndexPart("", 0, 10, 0, 10, span=(day * DAY, (day + 1) * DAY - 1))
    return Chunk(role, name := f"{role} {day}", name, rows=10, index=[part])


class History:
    """Each table has days 0 and 1 in one segment, and days 2 and 3 in one each."""

    def __init__(self, **job):
        self.plan, self.chunks, segments, numbers = plan_of(**job), {}, [], count()
        named = fingerprints(self.plan)
        for table in self.plan.state_tables:
            for days in (0, 1), (2,), (3,):
                chunks, folder = (
                    [chunk(day, table.replace("rows", "train")) for day in days],
                    Location.parse(f"/{next(numbers)}"),
                )
                held = {named[op.name]: folder for op in self.plan.stateful if op.source.table == table}
                segments.append(SegmentEntry(table, folder, chunks, held, newest=(days[-1] + 1) * DAY - 1))
                self.chunks |= {each.name: each for each in chunks}
        self.catalog = Catalog(Settings(split_rows=100, watermark={"now": 4 * DAY}), segments=segments)

    def after(self, added=(), removed=(), plan=None, **facts):
        """Returns the chunks of the segments that are dropped, and those of each new one."""
        gone = [self.chunks[name] for name in removed]
        listing = Listing([*(c for c in self.chunks.values() if c not in gone), *added], [*added], gone, {})
        plan = plan or self.plan
        self.change = diff(self.catalog, plan, Changes(listing, **facts), plan.state_tables)
        dropped = [each.name for segment in self.change.drop for each in segment.chunks]
        return dropped, [[each.name for each in segment.chunks] for segment in self.change.feed]


def train(*days):
    return [f"train {day}" for day in days]


ALL = train(0, 1, 2, 3)


def test_with_no_change_nothing_is_done():
    assert History(**LOGINS).after() == ([], [])


def test_a_new_day_is_a_new_segment_of_each_table_and_the_own_rows_come_last():
    assert History(**LOGINS).after([chunk(4), chunk(4, "tables.logins")]) == ([], [["tables.logins 4"], train(4)])


def test_a_removed_file_costs_its_segment():
    assert History(**LOGINS).after([chunk(4)], train(1)) == (train(0, 1), [train(0), train(4)])


def test_a_row_that_a_later_version_replaces_is_skipped_when_its_segment_is_fed_again():
    history = History()
    assert history.after([chunk(4)], superseded={history.chunks["train 2"]: ONE_ROW}) == (
        train(2),
        [train(2), train(4)],
    )
    assert history.change.feed[0].chunks[0].skipped == ONE_ROW
    assert not history.chunks["train 2"].skipped


def test_a_type_that_the_state_has_no_place_for_feeds_that_table_again():
    assert History(**LOGINS).after([chunk(4)], outgrown=["rows"]) == (ALL, [ALL, train(4)])


@pytest.mark.parametrize(("key", "expected"), [("town", ALL), ("card", [])])
def test_a_side_table_matters_only_if_its_columns_feed_the_state(key, expected):
    history = History(data={"join": {"table": "shops", "key": "shop"}}, features=[{"count": key}])
    assert history.after([chunk(4, "join[0]")])[0] == expected


def test_only_the_table_of_an_operator_that_has_no_state_is_fed_again():
    wider = plan_of(**LOGINS | {"features": [*LOGINS["features"], {"count": "shop", "from": "logins"}]})
    logins = [f"tables.logins {day}" for day in range(4)]
    assert History(**LOGINS).after(plan=wider) == (logins, [logins])


@pytest.mark.parametrize(("day", "again"), [(4, []), (3, [3]), (1, [0, 1, 2, 3])])
def test_where_a_feature_is_a_key_a_late_row_costs_the_segments_that_can_see_it(day, again):
    dropped, fed = History(**TWO_HOPS).after([chunk(9)], earliest=day * DAY)
    assert (dropped, fed) == (train(*again), [train(*again, 9)])


def test_where_such_a_feature_is_pooled_any_row_costs_them_all():
    history = History(data={"pooled": True}, features=[COUNT, {"count": "card_count"}])
    assert history.after([chunk(4)], earliest=4 * DAY) == (ALL, [train(0, 1, 2, 3, 4)])


def test_whole_labels_are_corrected_in_place():
    history = History(**LABELS)
    named = {"tables.reports": {history.chunks["train 0"]: ONE_ROW}}
    assert history.after([chunk(4), chunk(4, "tables.reports")], named=named, has_exact_sums=True)[0] == []
    assert history.change.relabel == named["tables.reports"]


@pytest.mark.parametrize(("day", "again"), [(3, [3]), (2, [0, 1, 2, 3]), (0, [0, 1, 2, 3])])
def test_a_segment_that_corrections_may_refer_to_is_not_dropped_alone(day, again):
    history = History(**LABELS)
    history.catalog.segments[-2].has_corrections, history.chunks[f"train {day}"].role = True, "test"
    assert history.after(removed=train(day), has_exact_sums=True)[0] == train(*again)


def test_other_labels_feed_the_young_rows_again_and_set_the_final_ones_apart():
    history = History(**LABELS)
    assert history.after([chunk(4)]) == (train(2, 3), [train(2, 3), train(4)])
    named = {"tables.reports": {history.chunks["train 0"]: ONE_ROW}}
    assert history.after([chunk(4, "tables.reports")], named=named)[1][1:] == [train(0, 1), train(2, 3)]
    assert history.change.relabel is None


def test_a_report_that_is_withdrawn_may_make_any_label_young_again():
    history = History(**LABELS)
    assert history.after(removed=["tables.reports 3"], has_exact_sums=True)[0] == ["tables.reports 3", *ALL]
    assert history.change.recounts
