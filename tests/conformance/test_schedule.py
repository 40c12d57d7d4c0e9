"""What a schedule meets, where one or two doors can tell."""

import random

import pyarrow as pa
import pytest

import keyfold
from tests.conformance.cases import (
    BY_CARD,
    NO_ID,
    PROBE,
    TEST,
    TIMED,
    TRAIN,
    UNTIMED,
    assert_holds,
    assert_values,
    assert_wrote,
    build,
    changed,
    for_each,
    ids,
    job_of,
    logins,
    moved,
    payments,
    refused,
    through,
    unlabelled,
    with_data,
    with_logins,
)
from tests.doors import Delta, Dicts, Files, Frames

DAY, LOGINS = payments(50, 10), logins(0, 30)


@through(Files, Dicts, Delta)
def test_the_advice_for_a_row_with_no_time_lets_append_go_on(door):
    build(door, TIMED, train=TRAIN)
    with refused("data.where", "is not null"):
        door.append(train=DAY + changed(payments(60, 1), at=None))
    door.define(with_data(TIMED, where="at is not null"))
    door.append()
    door.append(train=payments(70, 3))
    assert_wrote(door, DAY + payments(70, 3))
    assert_holds(door, train=TRAIN + DAY + payments(70, 3))


@through(Files, Dicts, Delta)
def test_the_advice_for_another_tables_row_with_no_time_lets_append_go_on(door):
    build(door, with_logins(TIMED), train=TRAIN, logins=LOGINS)
    with refused("tables.logins.where", "is not null"):
        door.append(train=DAY, logins=logins(30, 5) + changed(logins(35, 1), at=None))
    door.define(with_logins(TIMED, where="at is not null"))
    door.append()
    assert_wrote(door, DAY)
    assert_holds(door, train=TRAIN + DAY, logins=LOGINS + logins(30, 5))


@through(Files)
def test_a_new_filter_that_leaves_out_held_rows_is_still_refused(door):
    build(door, TIMED, train=TRAIN)
    door.define(with_data(TIMED, where="card > 0"))
    with refused("data.where", "refresh"):
        door.append(train=DAY)


@through(Files)
def test_of_two_deliveries_of_a_test_row_the_first_by_name_holds_whichever_came_first(door):
    build(door, TIMED, train=TRAIN, test=TEST)
    first = moved(TEST[:4], "amount", 1)
    door.project.write("test/0-early.parquet", pa.Table.from_pylist(first))
    door.append()
    assert_wrote(door, [])
    assert_holds(door, train=TRAIN, test=first + TEST[4:])


@through(Files)
def test_the_model_does_not_predict_fitted_rows_whose_file_comes_back(door):
    door.deliver(train=payments(100, 200))
    build(door, UNTIMED, model=True, train=TRAIN)
    honest = {row["id"]: row["prediction"] for row in door.published("out_of_fold")}
    (door.folder / "train/001.parquet").unlink()
    door.append()
    door.append(train=TRAIN)
    assert_holds(door, train=payments(100, 200) + TRAIN)
    assert [row["id"] for row in door.written() if row["prediction"] not in (None, honest[row["id"]])] == []


@through(Files, Delta)
@for_each(id=TIMED, no_id=job_of(BY_CARD, time="at"))
def test_daily_compaction_adds_to_the_folder_of_scores_only_what_was_scored(door, job):
    def size(pattern):
        return sum(file.stat().st_size for file in door.out.glob(pattern) if file.is_file())

    numbers = random.Random(0).sample(range(10**4, 10**15), 4030)  # In no order, so that they do not compress.
    rows = [row | {"id": number} for row, number in zip(payments(0, 4030), numbers, strict=True)]
    build(door, job, train=rows[:4000])
    for end in 4010, 4020, 4030:
        door.deliver(train=rows[end - 10 : end])
        if isinstance(door, Delta):
            door.lakes["train"].compact()
        else:
            for file in door.folder.glob("train/*"):
                file.unlink()
            door.store("train", pa.Table.from_pylist(rows[:end]))
        door.append()
    assert_wrote(door, rows[4000:])
    assert size("_rows/**/*") <= size("*.parquet")


@pytest.mark.spark
@through(Files)
def test_a_job_whose_other_table_is_in_the_catalog_loads(door, spark):
    door.deliver(train=TRAIN, logins=LOGINS)
    door.define(with_logins(TIMED, path="table:loaded_logins"))
    spark.read.parquet(str(door.folder / "logins")).write.saveAsTable("loaded_logins")
    try:
        keyfold.build_features(door.project.job_file, spark=spark)
        scorer = keyfold.load(door.project.job_file, spark=spark)
    finally:
        spark.sql("drop table loaded_logins")
    assert_values(door.job, scorer.score(PROBE), PROBE, {"train": TRAIN, "table:loaded_logins": LOGINS})


@through(Files)
def test_after_a_rollback_corrected_rows_replace_their_scores_under_any_name_and_after_other_days(door):
    build(door, TIMED, train=TRAIN)
    door.append(train=changed(day := payments(50, 8), amount=-1.0))
    door.command("rollback")
    (door.folder / "train/001.parquet").unlink()
    door.append(train=(other := payments(60, 5)))
    door.append(train=day)
    assert_wrote(door, day + other)
    assert all(row["amount"] > 0 for row in door.written())


@through(Files)
def test_a_model_that_outlives_its_tables_does_not_predict_its_own_rows(door):
    door.deliver(train=TRAIN[:30])
    build(door, UNTIMED, model=True, train=TRAIN[30:])
    (door.folder / "train/001.parquet").unlink()
    door.command("features")
    door.append(train=TRAIN[30:] + (new := payments(50, 3)))
    assert_wrote(door, new)


@through(Frames)
@pytest.mark.parametrize("labelled", [4, 10])
@for_each(timed=TIMED, no_id=NO_ID)
def test_a_frames_test_rows_that_returned_with_their_labels_do_not_stop_a_refresh(door, job, labelled):
    build(door, job, model=True, train=payments(0, 200))
    door.append(test=unlabelled(day := payments(300, 10)))
    door.append(train=day[:labelled])
    refreshed = keyfold.refresh(door.result, accept=True)
    assert len(refreshed.train) == 200 + labelled
    assert ids(refreshed.test.to_pylist()) == ids(day[labelled:])
    assert len(refreshed.predictions) == 10 - labelled
