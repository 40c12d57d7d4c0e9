"""A Delta or Iceberg log says which rows exist, whatever its files look like."""

import random

import pyarrow as pa
import pytest

from tests.conformance.cases import (
    BY_CARD,
    LAKES,
    NO_ID,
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
    job_of,
    logins,
    moved,
    payments,
    refused,
    through,
    unlabelled,
    with_data,
    with_logins,
    without,
)
from tests.doors import Delta, Iceberg

DAY = payments(50, 10)
WITH_AND_WITHOUT_ID = for_each(id=TIMED, no_id=job_of(BY_CARD, time="at"))


@through(*LAKES)
def test_commits_with_equal_bytes_are_no_copies(door):
    row, login = DAY[:1], logins(0, 1)
    door.deliver(train=TRAIN)
    for _ in range(2):
        door.deliver(train=row, logins=login)
    assert len(door.build(with_logins(job_of(BY_CARD, time="at")))) == 42
    door.append(train=row, logins=login)
    door.deliver(train=row, logins=login)
    door.append(train=row, logins=login)
    assert_wrote(door, row * 3)
    assert_holds(door, train=TRAIN + row * 5, logins=login * 5)


@through(Delta)
def test_equal_parts_of_one_commit_are_no_copies(door):
    from deltalake import convert_to_deltalake

    for part in "ab":
        door.project.write(f"train/lake/t/{part}.parquet", pa.Table.from_pylist(TRAIN))
    door.delivered["train"], door.lakes["train"] = TRAIN * 2, door.writer(door.folder / "train")
    convert_to_deltalake(door.lakes["train"].folder)
    assert len(door.build(NO_ID)) == 80
    assert_holds(door, train=TRAIN * 2)


def alter_status(door, how):
    """Returns the next day's rows as the table now takes them."""
    with door.lakes["train"].table.update_schema() as schema:
        if how == "renamed":
            schema.rename_column("status", "state")
        else:
            schema.delete_column("status")
    return changed(without(DAY, "status"), **({"state": "new"} if how == "renamed" else {}))


@through(Iceberg)
@WITH_AND_WITHOUT_ID
@pytest.mark.parametrize("how", ["renamed", "dropped"])
def test_a_published_column_that_is_gone_is_named(door, job, how):
    build(door, job, train=TRAIN)
    with refused("status", "refresh"):
        door.append(train=alter_status(door, how))
    assert_wrote(door, [])


@through(Iceberg)
@WITH_AND_WITHOUT_ID
@pytest.mark.parametrize("how", ["renamed", "dropped"])
def test_an_unpublished_column_that_is_gone_brings_no_row(door, job, how):
    build(door, with_data(job, columns=["id", "card", "amount"]), train=TRAIN)
    door.append(train=alter_status(door, how))
    assert_wrote(door, DAY)
    assert_holds(door, train=TRAIN + DAY)


@through(*LAKES)
@WITH_AND_WITHOUT_ID
def test_an_update_after_a_rollback_replaces_the_bad_scores(door, job):
    build(door, job, train=TRAIN)
    door.append(train=moved(DAY, "amount", 10**6))
    door.command("rollback")
    door.lakes["train"].merge(pa.Table.from_pylist(DAY))
    door.append()
    written = sorted(door.written(), key=lambda row: row["id"])
    assert [row["amount"] for row in written] == [row["amount"] for row in DAY]
    assert_values(job, written, DAY, {"train": TRAIN})
    assert_holds(door, train=TRAIN + DAY)


@through(*LAKES)
@pytest.mark.parametrize(
    ("job", "update"), [(TIMED, {"amount": 1.5}), (UNTIMED, {"status": "settled"})], ids=["timed", "untimed"]
)
def test_a_merge_into_the_test_table_writes_no_row_again(door, job, update):
    day, new = unlabelled(DAY), unlabelled(payments(60, 5))
    build(door, job, train=TRAIN, test=TEST)
    door.append(test=day)
    updated = changed(TEST[:3] + day[:7], **update)
    door.lakes["test"].merge(pa.Table.from_pylist(updated + new))
    door.append()
    assert_wrote(door, day + new)
    assert_holds(door, train=TRAIN, test=updated + TEST[3:] + day[7:] + new)


@through(*LAKES)
@pytest.mark.parametrize("role", ["train", "test"])
def test_a_rewrite_that_changes_no_data_brings_no_row(door, role):
    """With no id, and rows that repeat. The new rows are rewritten before `append` has seen them."""
    draw = random.Random(0)

    def rows(count, label):
        return [{"card": draw.randrange(5), "part": draw.randrange(2)} | label() for _ in range(count)]

    labels = {"train": lambda: {"y": draw.randrange(2)}, "test": dict}
    tables = {"train": rows(300, labels["train"])}
    if role == "test":  # Other cards, or a stretch of them could pass for training rows.
        tables["test"] = moved(rows(300, dict), "card", 5)
    new = moved(rows(20, labels[role]), "card", 5 if role == "test" else 0)
    build(door, job_of([{"count": "card"}, {"target": "card"}]), **tables)
    door.deliver(**{role: new})
    lake = door.lakes[role]
    if isinstance(door, Iceberg):
        lake.overwrite(lake.read().sort_by("card"))
    else:
        lake.table.optimize.z_order(["card", "part"])
    door.append()
    assert sorted(row["card"] for row in door.written()) == sorted(row["card"] for row in new)
    assert_holds(door, **tables | {role: tables[role] + new})


@through(Delta)
@for_each(id=UNTIMED, no_id=NO_ID)
def test_the_model_does_not_predict_fitted_rows_that_are_restored(door, job):
    train = payments(0, 200)
    build(door, job, model=True, train=train)
    honest = {row["id"]: row["prediction"] for row in with_ids(door.published("out_of_fold"), train)}
    door.lakes["train"].delete("id < 30")
    door.append()
    assert_holds(door, train=train[30:])
    door.lakes["train"].table.restore(0)
    door.append()
    assert_holds(door, train=train)
    assert [row["id"] for row in door.written() if row["prediction"] not in (None, honest[row["id"]])] == []


def with_ids(predictions, train):
    """Out-of-fold predictions are in the order of the training rows, and have an id only if the job names one."""
    return [{"id": row["id"]} | prediction for row, prediction in zip(train, predictions, strict=True)]


@through(*LAKES)
def test_with_no_id_and_rows_that_repeat_a_delete_and_a_restore_bring_no_row(door):
    draw = random.Random(0)
    rows = [{"card": draw.randrange(4), "part": draw.randrange(2), "y": draw.randrange(2)} for _ in range(400)]
    build(door, job_of([{"count": "card"}, {"target": "card"}]), train=rows)
    lake = door.lakes["train"]
    if not (is_iceberg := isinstance(door, Iceberg)):
        lake.table.optimize.z_order(["card", "part"])
    lake.delete("card = 0")
    door.append()
    assert_holds(door, train=[row for row in rows if row["card"]])
    if not is_iceberg:
        lake.table.restore(1)
        door.append()
        assert_holds(door, train=rows)
    assert not door.written()


@through(Delta)
def test_a_merge_writes_no_row_again_though_its_ids_start_at_1(door):
    build(door, TIMED, train=payments(100, 40), test=unlabelled(payments(150, 3)))
    door.append(test=(day := unlabelled(payments(1, 10))))
    door.lakes["test"].merge(pa.Table.from_pylist(moved(day, "at", 1)))
    door.append()
    assert_wrote(door, day)
