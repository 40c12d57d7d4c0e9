"""Each form of feature has the loop's values through every door. To add a form, add it to a job here."""

import pytest

from tests.conformance.cases import (
    APPENDING,
    EVERY_DOOR,
    TEST,
    TIMED,
    TRAIN,
    assert_holds,
    assert_scores,
    assert_values,
    build,
    changed,
    for_each,
    job_of,
    logins,
    moved,
    payments,
    through,
    unlabelled,
    with_logins,
)
from tests.doors import Csv, Iceberg, Observed, Spark, Transformer
from tests.oracles import assert_same, by_job

BY_KEY = [
    {"count": "card"},
    {"aggregate": "amount", "by": "card", "stats": ["sum", "mean", "std", "min", "max", "median", "zscore"]},
    {"nunique": "shop", "by": "card"},
    {"target": "card"},
    {"target": "shop", "weight": "amount", "smoothing": 3},
    {"aggregate": "amount", "by": "shop", "stats": ["skew"], "where": "card > 0", "name": "lopsided"},
    {"count": "shop", "per": "part"},
    {"target": "shop", "where": "card > 1", "name": "of_some_cards"},
]
LOOKING_BACK = [
    {"count": "card", "window": "9h"},
    {"aggregate": "amount", "by": "shop", "stats": ["sum", "max"], "window": "1d"},
    {"nunique": "card", "by": "shop", "window": "past"},
    {"previous": "amount", "by": "card"},
    {"since": "card", "of": "previous"},
    {"target": "card", "window": "1d", "smoothing": 2},
    {"aggregate": "amount", "by": "card", "stats": ["first", "slope"]},
    {"aggregate": "amount", "by": "card", "stats": ["mean", "first"], "last": 3, "per": "part"},
    {"previous": "amount", "by": "shop", "window": "2h"},
    {"target": "shop", "half_life": "9h"},
    {"since": "card", "of": "previous", "where": "y = 1", "name": "since_fraud"},
]
TWO_HOPS = [{"count": "card", "window": "9h"}, {"count": "card_count_9h", "window": "past"}]
EVERY_FORM = with_logins(job_of(BY_KEY + LOOKING_BACK + TWO_HOPS[1:], id="id", time="at", label_delay="2h"))
JOBS = {
    "pooled": job_of(BY_KEY, id="id"),
    "unpooled with no id": job_of(BY_KEY, pooled=False),
    "timed": EVERY_FORM,
    "timed and pooled": job_of(BY_KEY + LOOKING_BACK, id="id", time="at", pooled=True),
}


def go_through_a_day(door, job):
    tables = {"train": TRAIN} | ({"logins": logins(0, 50)} if "tables" in job else {})
    assert_same(build(door, job, **tables), by_job.out_of_fold(job, tables, TRAIN))
    assert_scores(door, TEST, tables)
    if isinstance(door, Transformer):
        return
    day = payments(50, 10)
    door.append(train=day)
    if door.writes:
        assert_values(job, door.written(), day, tables)
    assert_holds(door, **tables | {"train": TRAIN + day})


@through(*EVERY_DOOR, Observed)
@for_each(**JOBS)
def test_built_scored_and_appended_rows_have_the_loops_values(door, job):
    go_through_a_day(door, job)


@through(Csv, Iceberg)
def test_every_form_in_other_formats(door):
    go_through_a_day(door, EVERY_FORM)


@through(Spark)
def test_a_day_on_spark(door):
    go_through_a_day(door, TIMED)


@through(*APPENDING, Observed)
def test_side_tables_are_joined_on_a_key_and_on_the_id(door):
    joins = [{"table": "shops", "key": "shop"}, {"table": "devices", "key": "id"}]
    job = job_of([{"count": "town"}, {"target": "town"}, {"nunique": "device", "by": "card"}], id="id", join=joins)
    shops = [{"shop": "a", "town": "Ely"}, {"shop": "007", "town": "Ely"}, {"shop": "b", "town": "Rye"}]
    sides = {"shops": shops, "devices": [{"id": n, "device": n % 11} for n in [*range(0, 60, 2), 9001]]}
    build(door, job, train=TRAIN, **sides)
    door.append(train=payments(50, 10))
    assert_holds(door, train=TRAIN + payments(50, 10), **sides)


@through(*EVERY_DOOR)
def test_a_late_row_changes_a_feature_that_is_a_key(door):
    job, tables = job_of(TWO_HOPS, id="id", time="at"), {"train": TRAIN}
    batch = moved(moved(TRAIN[25:30], "id", 100), "at", -50) + payments(40, 5)
    assert by_job.features(job, tables, batch) != by_job.features(job, tables, batch, regroup=True)
    build(door, job, **tables)
    assert_values(job, door.score(unlabelled(batch)), batch, tables, regroup=True)
    if not isinstance(door, Transformer):
        door.append(train=batch)
        assert_values(job, door.written(), batch, tables, regroup=True)
        assert_holds(door, train=TRAIN + batch)


@through(*APPENDING)
def test_an_input_column_named_prediction_is_renamed(door):
    build(door, TIMED, model=True, train=changed(TRAIN, prediction=7.5))
    scored = door.score(changed(TEST, prediction=8.5))
    door.append(train=changed(payments(50, 10), prediction=8.5))
    for rows in scored, door.written():
        assert [row["input_prediction"] for row in rows] == [8.5] * 10
        assert all(0 < row["prediction"] < 1 for row in rows)


@through(*EVERY_DOOR)
def test_the_comparison_notices_one_row_too_many(door):
    """The control."""
    build(door, TIMED, train=TRAIN)
    with pytest.raises(AssertionError, match="card_count"):
        assert_holds(door, train=TRAIN[1:])
