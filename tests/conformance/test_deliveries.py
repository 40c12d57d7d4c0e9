"""A row that is delivered again counts once and is written once, through every door."""

import pytest

from tests.conformance.cases import (
    APPENDING,
    EVERY_DOOR,
    NO_ID,
    PROBE,
    TEST,
    TIMED,
    TRAIN,
    UNTIMED,
    assert_holds,
    assert_scores,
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
)
from tests.doors import Csv, Dicts, Files, Frames, Iceberg, Observed, Spark

DAY, LOGINS = payments(50, 10), logins(0, 30)
VERSIONED, WITH_LOGINS = with_data(TIMED, version="version"), with_logins(TIMED, id="login")
CONFLICTS = {
    "value": lambda rows: moved(rows, "amount", 1),
    "time": lambda rows: moved(rows, "at", 1),
    "label": lambda rows: [row | {"y": 1 - row["y"]} for row in rows],
}


def settled(rows):
    return changed(rows, status="settled")


def corrected(rows, version):
    """Nothing but the id stays."""
    rows = moved(moved(rows, "at", version), "amount", version)
    return [
        row | {"card": (row["card"] + version) % 6, "y": (row.get("y", 0) + version) % 2, "version": version}
        for row in rows
    ]


@through(*EVERY_DOOR)
@for_each(timed=TIMED, untimed=UNTIMED)
def test_a_full_build_counts_a_training_row_once_whatever_its_status(door, job):
    door.deliver(train=TRAIN)
    build(door, job, train=settled(TRAIN[30:]) + DAY + settled(DAY[:2]))
    assert_holds(door, train=TRAIN + DAY)


@through(*APPENDING, Observed)
@for_each(timed=TIMED, untimed=UNTIMED)
def test_an_append_counts_a_training_row_once_whatever_its_status(door, job):
    build(door, job, train=TRAIN)
    door.append(train=settled(TRAIN[30:]) + DAY + settled(DAY[:2]))
    door.append(train=settled(DAY))
    assert_wrote(door, DAY)
    assert_holds(door, train=TRAIN + DAY)


@through(*APPENDING)
@for_each(timed=TIMED, untimed=UNTIMED)
def test_a_test_row_returns_with_its_label_and_another_status(door, job):
    build(door, job, train=TRAIN, test=TEST)
    door.append(test=unlabelled(DAY))
    labelled = settled(payments(40, 10)[:4] + DAY[:6])
    door.append(train=labelled)
    assert_wrote(door, DAY)
    assert_holds(door, train=TRAIN + labelled, test=TEST[4:] + unlabelled(DAY[6:]))


@through(*APPENDING)
def test_the_first_delivery_of_a_test_row_holds(door):
    day = unlabelled(DAY)
    door.deliver(test=TEST + moved(TEST[:2], "amount", 1))
    build(door, TIMED, train=TRAIN, test=moved(TEST[2:4], "amount", 1))
    door.append(test=moved(TEST[4:6], "amount", 1) + day + moved(day[:2], "amount", 1))
    assert [row["amount"] for row in door.written()] == [row["amount"] for row in day]
    assert_holds(door, train=TRAIN, test=TEST + day)


@through(*EVERY_DOOR)
@for_each(timed=TIMED, untimed=UNTIMED)
def test_a_row_that_is_twice_in_a_batch_is_scored_twice_and_counts_once(door, job):
    build(door, job, train=TRAIN)
    assert_scores(door, TEST[:5] + settled(TEST[:5]) + TEST[5:], {"train": TRAIN}, batch=TEST)


@through(*APPENDING, Observed)
@for_each(timed=TIMED, untimed=UNTIMED)
def test_a_held_test_row_is_scored_again_and_not_counted_again(door, job):
    day, new = unlabelled(DAY), unlabelled(payments(60, 8))
    build(door, job, train=TRAIN, test=TEST)
    door.append(test=day)
    assert_scores(door, settled(TEST[:3] + day[:3]) + new, {"train": TRAIN, "test": TEST + day}, batch=new)


@through(Files, Frames, Dicts, Csv)
def test_with_no_id_a_whole_delivery_that_comes_again_counts_once(door):
    build(door, NO_ID, train=TRAIN)
    door.append(train=DAY)
    door.append(train=DAY)
    assert_wrote(door, DAY)
    assert_holds(door, train=TRAIN + DAY)


@through(*EVERY_DOOR)
def test_with_no_id_one_delivery_may_hold_equal_rows(door):
    tables = {"train": TRAIN + TRAIN[:2], "logins": LOGINS + LOGINS[:2]}
    job = with_logins(TIMED)
    build(door, job | {"data": {name: value for name, value in job["data"].items() if name != "id"}}, **tables)
    assert_holds(door, **tables)


@through(*EVERY_DOOR)
@pytest.mark.parametrize("conflict", CONFLICTS.values(), ids=CONFLICTS)
def test_a_full_build_refuses_one_id_with_two_sets_of_values(door, conflict):
    door.deliver(train=TRAIN)
    with refused("data.version"):
        build(door, TIMED, train=conflict(TRAIN[17:18]) + DAY)


@through(Files, Frames, Iceberg)
@pytest.mark.parametrize("conflict", CONFLICTS.values(), ids=CONFLICTS)
def test_an_append_refuses_one_id_with_two_sets_of_values(door, conflict):
    build(door, TIMED, train=TRAIN)
    with refused("data.version"):
        door.append(train=conflict(TRAIN[17:18]) + DAY)
    assert_wrote(door, [])
    assert_holds(door, train=TRAIN)


@through(*EVERY_DOOR)
@for_each(timed=VERSIONED, untimed=with_data(UNTIMED, version="version"))
def test_the_greatest_version_holds_in_a_full_build(door, job):
    door.deliver(train=corrected(TRAIN[:5], 3) + corrected(TRAIN, 2))
    build(door, job, train=corrected(TRAIN[:10], 1) + corrected(TRAIN[10:15], 4) + settled(corrected(TRAIN[15:20], 2)))
    expected = corrected(TRAIN[:5], 3) + corrected(TRAIN[5:10], 2) + corrected(TRAIN[10:15], 4)
    assert_holds(door, train=expected + corrected(TRAIN[15:], 2))


def append_versions(door, job):
    build(door, job, train=corrected(TRAIN, 2))
    door.append(train=corrected(DAY, 1) + corrected(TRAIN[:5], 3) + corrected(TRAIN[5:10], 1))
    door.append(train=corrected(DAY[:4], 2))
    assert_wrote(door, DAY)
    expected = corrected(TRAIN[:5], 3) + corrected(TRAIN[5:] + DAY[:4], 2) + corrected(DAY[4:], 1)
    assert_holds(door, train=expected)


@through(*APPENDING)
@for_each(timed=VERSIONED, untimed=with_data(UNTIMED, version="version"))
def test_the_greatest_version_holds_in_an_append_and_is_not_written_again(door, job):
    append_versions(door, job)


@through(Spark)
def test_versions_on_spark(door):
    append_versions(door, VERSIONED)


@through(*APPENDING)
def test_the_greatest_version_of_a_test_row_holds(door):
    def version(rows, number):
        return unlabelled(corrected(rows, number))

    train = corrected(TRAIN, 1)
    build(door, VERSIONED, train=train, test=version(TEST, 2))
    door.append(test=version(TEST[:3], 3) + version(TEST[3:6], 1) + version(DAY, 1))
    assert_wrote(door, DAY)
    assert_holds(door, train=train, test=version(TEST[:3], 3) + version(TEST[3:], 2) + version(DAY, 1))


@through(Files, Frames)
def test_one_version_with_two_sets_of_values_is_refused(door):
    train = corrected(TRAIN, 1)
    build(door, VERSIONED, train=train)
    with refused("data.version"):
        door.append(train=moved(train[17:18], "amount", 1))
    with refused("data.version"):
        build(door, VERSIONED, train=moved(train[17:18], "amount", 1))


@through(*EVERY_DOOR)
def test_a_full_build_counts_a_row_of_another_table_once(door):
    door.deliver(logins=LOGINS + settled(LOGINS[:3]))
    build(door, WITH_LOGINS, train=TRAIN, logins=settled(LOGINS[20:]))
    assert_holds(door, train=TRAIN, logins=LOGINS)


@through(*APPENDING, Observed)
def test_an_append_counts_a_row_of_another_table_once(door):
    new = logins(30, 10)
    build(door, WITH_LOGINS, train=TRAIN, logins=LOGINS)
    door.append(logins=settled(LOGINS[20:]) + new + new[:2])
    assert_holds(door, train=TRAIN, logins=LOGINS + new)


@through(Files, Frames)
def test_one_id_of_another_table_with_two_sets_of_values_is_refused(door):
    build(door, WITH_LOGINS, train=TRAIN, logins=LOGINS)
    with refused("tables.logins.version"):
        door.append(logins=moved(LOGINS[7:8], "length", 1))
    with refused("tables.logins.version"):
        build(door, WITH_LOGINS, logins=moved(LOGINS[7:8], "length", 1))


@through(*EVERY_DOOR)
def test_the_greatest_version_of_another_tables_row_holds(door):
    def version(rows, number):
        return changed(moved(moved(rows, "length", number), "at", number), version=number)

    job = with_logins(TIMED, id="login", version="version")
    build(door, job, train=TRAIN, logins=version(LOGINS[:5], 3) + version(LOGINS, 2))
    assert_holds(door, train=TRAIN, logins=version(LOGINS[:5], 3) + version(LOGINS[5:], 2))
    if not door.scores_training_rows:
        door.append(logins=version(LOGINS[5:10], 3) + version(LOGINS[10:15], 1))
        assert_holds(door, train=TRAIN, logins=version(LOGINS[:10], 3) + version(LOGINS[10:], 2))


@through(Observed)
@for_each(id=WITH_LOGINS, no_id=with_logins(with_data(TIMED, id=None)))
def test_the_same_event_is_observed_once(door, job):
    build(door, job, train=TRAIN, logins=LOGINS)
    events = {"train": DAY[:1], "test": TEST[:1], "logins": logins(30, 1)}
    door.append(**{name: rows * 2 for name, rows in events.items()})
    door.append(**events)
    assert_holds(door, **events | {"train": TRAIN + DAY[:1], "logins": LOGINS + events["logins"]})


@through(Observed)
def test_with_no_id_observed_events_that_differ_in_any_column_are_two(door):
    build(door, with_logins(with_data(TIMED, id=None)), train=TRAIN, logins=LOGINS)
    test, new = TEST[:1] + settled(TEST[:1]), logins(30, 1) + moved(logins(30, 1), "length", 1)
    door.append(test=test, logins=new)
    assert_holds(door, train=TRAIN, test=test, logins=LOGINS + new)


@through(Observed)
@for_each(id=WITH_LOGINS, version=with_logins(VERSIONED, id="login", version="version"))
def test_an_observed_correction_counts_once_and_only_a_version_replaces_an_observed_row(door, job):
    held = {"train": changed(TRAIN, version=1), "logins": changed(LOGINS, version=1)}
    test, new = changed(TEST, version=1), changed(logins(30, 3), version=1)
    build(door, job, **held)
    door.append(test=test, logins=new)
    corrected = changed(moved(test[:3], "amount", 1), version=2)
    longer = changed(moved(new + held["logins"][:2], "length", 1), version=2)
    door.append(test=corrected, logins=longer)
    door.append(test=test, logins=new)
    if "version" in job["data"]:
        test, new = corrected + test[3:], longer[:3]
    assert_holds(door, train=held["train"], test=test, logins=held["logins"] + new)


@through(*EVERY_DOOR, Observed)
def test_the_greatest_version_holds_within_a_batch(door):
    build(door, with_data(TIMED, version="v"), train=changed(TRAIN, v=1))
    first, second = changed(TEST[:4], v=1), changed(TEST[:4], v=2, amount=50.0)
    later = changed(PROBE, v=1)
    assert_values(door.job, door.score(first + second + later)[8:], later, {"train": TRAIN}, batch=second + later)


@through(Observed)
def test_with_no_id_the_label_of_an_observed_row_is_refused(door):
    build(door, NO_ID, train=TRAIN)
    door.append(test=TEST[:1])
    with refused("without their labels"):
        door.append(train=changed(TEST[:1], y=1))


@through(Files)
def test_a_version_of_a_report_changes_no_earlier_feature(door):
    reports = [{"id": row["id"], "at": row["at"] + 60, "y": 1, "v": 1} for row in TRAIN[:6]]
    reports += [report | {"at": TRAIN[-5]["at"], "y": 0, "v": 2} for report in reports[:4]]
    door.deliver(train=unlabelled(TRAIN), reports=reports)
    labels, built = {"from": "reports", "default": 0, "final_after": "1h"}, []
    for known_by in {}, {"id": "id", "version": "v"}:
        tables = {"reports": {"path": "reports", "time": "at"} | known_by}
        job = job_of([{"target": "card", "window": "past", "stats": "sum"}], tables, id="id", time="at", labels=labels)
        built.append([row["card_target_sum_past"] for row in door.build(job)])
    assert built[0] == built[1]
    assert sum(built[0][10:30]) > sum(built[0][-4:]) * 5
