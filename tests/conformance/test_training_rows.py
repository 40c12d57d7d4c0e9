"""No door shows a training row its own label, and none takes a new row for a training row."""

import random

import pytest

from tests.conformance.cases import (
    APPENDING,
    BY_CARD,
    EVERY_DOOR,
    NO_ID,
    TEST,
    TIMED,
    TRAIN,
    UNTIMED,
    assert_holds,
    assert_scores,
    assert_training_rows,
    assert_wrote,
    build,
    changed,
    for_each,
    job_of,
    moved,
    payments,
    refused,
    through,
    unlabelled,
    with_data,
    without,
)
from tests.doors import Csv, Dicts, Files, Frames, Observed, Spark


@through(*EVERY_DOOR, Csv)
@for_each(timed=TIMED, untimed=UNTIMED)
def test_a_column_that_no_feature_reads_makes_no_new_row(door, job):
    build(door, job, train=TRAIN)
    for fitted, new in (TRAIN, []), (TRAIN[7:8], []), (TRAIN[30:3:-9], TEST):
        assert_training_rows(door, changed(unlabelled(fitted), status="settled") + new, fitted, TRAIN)


@through(Spark)
def test_training_rows_are_refused_on_spark(door):
    build(door, TIMED, train=TRAIN)
    assert_training_rows(door, changed(unlabelled(TRAIN[:3]), status="settled") + TEST, TRAIN[:3], TRAIN)


@through(*EVERY_DOOR)
def test_a_row_of_a_timed_job_is_its_id_and_its_time(door):
    build(door, TIMED, train=TRAIN)
    assert_training_rows(door, moved(unlabelled(TRAIN[20:23]), "amount", 1), TRAIN[20:23], TRAIN)
    assert_scores(door, moved(unlabelled(TRAIN[20:23]), "at", 1), {"train": TRAIN})


@through(*EVERY_DOOR)
def test_a_row_with_no_time_is_its_id_and_the_columns_that_features_read(door):
    build(door, UNTIMED, train=TRAIN)
    assert_training_rows(door, moved(unlabelled(TRAIN[20:23]), "at", 1), TRAIN[20:23], TRAIN)
    assert_scores(door, moved(unlabelled(TRAIN[20:23]), "amount", 1), {"train": TRAIN})


@through(*EVERY_DOOR)
def test_with_a_version_a_row_is_its_id_alone(door):
    train = changed(TRAIN, version=1)
    build(door, with_data(TIMED, version="version"), train=train)
    later = changed(moved(moved(unlabelled(TRAIN[20:23]), "at", 1), "amount", 1), version=2)
    assert_training_rows(door, later, train[20:23], train)


@through(*EVERY_DOOR)
@pytest.mark.parametrize(("job", "column"), [(TIMED, "at"), (UNTIMED, "amount")], ids=["timed", "untimed"])
def test_where_most_ids_have_started_again_only_an_equal_row_is_known(door, job, column):
    build(door, job, train=TRAIN)
    rows = unlabelled(TRAIN)
    alike, others = changed(rows[:1], status="settled"), moved(rows[2:12], column, 1)
    assert_scores(door, alike + others, {"train": TRAIN})
    assert_training_rows(door, rows[1:2] + others, TRAIN[1:2], TRAIN)
    # Where most of the known ids come as they were, the ids have not started again.
    assert_training_rows(door, changed(rows[20:30], status="settled") + others[:3], TRAIN[20:30], TRAIN)


@through(*APPENDING)
@pytest.mark.parametrize(("job", "column"), [(TIMED, "at"), (UNTIMED, "amount")], ids=["timed", "untimed"])
def test_test_ids_may_start_again_in_every_delivery(door, job, column):
    def restarted(by):
        rows = unlabelled(TRAIN[:10])
        return changed(rows[:1], status=f"day {by}") + moved(rows[1:], column, by)

    build(door, job, train=TRAIN, test=restarted(1))
    door.append(test=restarted(2))
    assert_wrote(door, restarted(2))
    assert_holds(door, train=TRAIN, test=restarted(1) + restarted(2))


@through(Files, Frames)
@for_each(timed=TIMED, untimed=UNTIMED)
def test_the_test_table_may_hold_no_training_row(door, job):
    again = changed(unlabelled(TRAIN[5:7]), status="settled")
    build(door, job, train=TRAIN, test=TEST)
    with refused("training rows"):
        door.append(test=again + unlabelled(payments(50, 5)))
    with refused("training rows"):
        build(door, job, test=again)


@through(*APPENDING, Observed)
def test_an_appended_label_makes_a_training_row(door):
    build(door, TIMED, train=TRAIN)
    door.append(train=payments(50, 10))
    with refused("training rows"):
        door.score(changed(unlabelled(payments(50, 10)[4:5]), status="settled"))


def of_few_values(seed, count):
    draw = random.Random(seed)
    sizes = {"card": 5, "shop": 3, "part": 2, "y": 2}
    return [{name: draw.randrange(size) for name, size in sizes.items()} for _ in range(count)]


@through(*EVERY_DOOR)
def test_with_no_id_and_few_values_a_stretch_of_training_rows_is_known(door):
    train = of_few_values(0, 1200)
    build(door, job_of([{"count": "card"}, {"target": "card"}]), train=train)
    assert_training_rows(door, unlabelled(train[300:800]), train[300:800], train)
    assert_scores(door, unlabelled(of_few_values(1, 500)), {"train": train})
    assert_scores(door, unlabelled(train[7:8]), {"train": train})


@through(*EVERY_DOOR)
@pytest.mark.parametrize(("distinct", "pairs"), [(20, 0), (19, 1), (200, 1), (600, 3)])
def test_with_no_id_one_training_row_is_known_if_hardly_any_are_alike(door, distinct, pairs):
    train = payments(0, distinct) + payments(0, distinct)[:pairs]
    build(door, NO_ID, train=train)
    assert_training_rows(door, unlabelled(train[9:10]), train[9:10], train)
    assert_holds(door, train=train)


@through(*EVERY_DOOR)
def test_a_derived_id_is_an_id(door):
    build(door, with_data(TIMED, id="code") | {"derive": {"code": "'p' || id"}}, train=TRAIN)
    again = changed(unlabelled(TRAIN[:9]), status="settled")
    assert_training_rows(door, again, TRAIN[:9], TRAIN)


@through(*APPENDING)
@for_each(filtered=with_data(UNTIMED, where="status <> 'void'"), derived=UNTIMED | {"derive": {"s": "upper(status)"}})
def test_a_column_that_only_a_filter_or_an_unused_expression_reads_makes_no_new_row(door, job):
    build(door, job, train=TRAIN)
    assert_training_rows(door, changed(unlabelled(TRAIN[:9]), status="settled"), TRAIN[:9], TRAIN)


@through(Files, Dicts)
def test_a_time_from_a_side_table_tells_a_training_row(door):
    times = [{"id": row["id"], "at": row["at"]} for row in TRAIN]
    build(door, with_data(TIMED, join=[{"table": "times", "key": "id"}]), train=without(TRAIN, "at"), times=times)
    assert_training_rows(door, changed(without(TRAIN[:9], "at", "y"), amount=1.0), TRAIN[:9], TRAIN)


@through(Files, Dicts, Observed)
def test_with_no_id_a_row_of_a_small_late_delivery_is_known(door):
    build(door, job_of(BY_CARD, time="at"), train=TRAIN)
    door.append(train=(few := payments(500, 3)))
    assert_training_rows(door, unlabelled(few[:1]), few[:1], TRAIN + few)
