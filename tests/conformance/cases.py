"""What the cases are made of: the groups of doors, rows, jobs, and comparisons with the plain loop.

A case says itself which rows should exist, so no logic that recognises rows is shared with keyfold.
"""

import random
import re

import pytest

from tests.doors import Delta, Dicts, Files, Frames, Iceberg, Refused, Spark, Transformer
from tests.oracles import assert_same, by_job

APPENDING = (Files, Frames, Dicts, Delta)
EVERY_DOOR = (*APPENDING, Transformer)
LAKES = (Delta, Iceberg)

START, STEP = 1_700_000_000, 2_777  # Seconds. No row falls on a midnight, which could make its time a date.
MOST_COMPARED = 30  # The loop takes the square of the rows.


def through(*doors):
    marks = {Spark: [pytest.mark.spark]}
    cases = [pytest.param(door, id=door.__name__, marks=marks.get(door, [])) for door in doors]
    return pytest.mark.parametrize("door", cases, indirect=True)


def for_each(**jobs):
    return pytest.mark.parametrize("job", jobs.values(), ids=jobs)


def payments(first, count):
    """In order of id and time. The label is noise, `part` is the fold, and no feature reads `status`."""
    draw = random.Random(first)
    return [
        {
            "id": number,
            "at": START + number * STEP,
            "card": draw.randrange(6),
            "shop": draw.choice(["a", "b", "007", "x7"]),
            "amount": draw.randrange(1, 10**5) / 4,
            "status": "pending",
            "part": number % 2,
            "y": draw.randrange(2),
        }
        for number in range(first, first + count)
    ]


def logins(first, count):
    return [
        {"login": row["id"], "at": row["at"] - 100, "card": row["card"], "length": row["amount"], "status": "pending"}
        for row in payments(first, count)
    ]


def without(rows, *columns):
    return [{name: value for name, value in row.items() if name not in columns} for row in rows]


def unlabelled(rows):
    return without(rows, "y")


def changed(rows, **values):
    return [row | values for row in rows]


def moved(rows, column, by):
    return [row | {column: row[column] + by} for row in rows]


def job_of(features, tables=None, **data):
    timing = {"label_every": 0} if "time" in data else {}
    return {
        "data": {"target": "y"} | timing | data,
        "features": features,
        "folds": {"column": "part"} | ({"kind": "forward", "count": 2} if timing else {"kind": "column"}),
        "model": {"max_rounds": 3},
    } | ({"tables": tables} if tables else {})


def with_data(job, **data):
    return job | {"data": job["data"] | data}


def with_logins(job, **settings):
    table = {"path": "logins", "time": "at"} | settings
    summaries = [
        {"count": "card", "from": "logins", "window": "past"},
        {"aggregate": "length", "by": "card", "stats": ["sum"], "from": "logins", "window": "past"},
    ]
    return job | {"tables": {"logins": table}, "features": job["features"] + summaries}


BY_CARD = [{"count": "card"}, {"aggregate": "amount", "by": "card", "stats": ["sum"]}, {"target": "card"}]
UNTIMED, TIMED, NO_ID = job_of(BY_CARD, id="id"), job_of(BY_CARD, id="id", time="at"), job_of(BY_CARD)
TRAIN, TEST = payments(0, 40), unlabelled(payments(40, 10))
# Later than every other row, with each card and a new one.
PROBE = [row | {"card": card} for card, row in enumerate(unlabelled(payments(9000, 7)))]


def build(door, job, model=False, **tables):
    door.deliver(**tables)
    return door.build(job, model)


def ids(rows):
    return sorted(row["id"] for row in rows)


def assert_values(job, found, asked, tables, **batch):
    """`found` are the rows `asked`, with the values that the loop gives them beside `tables`."""
    assert len(found) == len(asked)
    step = 1 + len(asked) // MOST_COMPARED
    assert_same(found[::step], by_job.features(job, tables, asked[::step], **{"batch": asked} | batch))


def assert_scores(door, rows, tables, **batch):
    assert_values(door.job, door.score(rows), rows, tables, **batch)


def assert_holds(door, **tables):
    """The state has just these rows, each once."""
    columns = unlabelled(tables["train"])[0]
    assert_scores(door, [{name: row.get(name, columns[name]) for name in columns} for row in PROBE], tables)


def assert_wrote(door, rows):
    if door.writes:
        assert ids(door.written()) == ids(rows)


def assert_training_rows(door, batch, fitted, train):
    """The batch is refused. The transformer instead gives its first rows the out-of-fold values of those `fitted`."""
    if not door.scores_training_rows:
        with refused("training rows"):
            door.score(batch)
        return
    found, step = door.score(batch), 1 + len(fitted) // MOST_COMPARED
    assert_same(found[: len(fitted) : step], by_job.out_of_fold(door.job, {"train": train}, fitted[::step]))
    if new := batch[len(fitted) :]:
        assert_values(door.job, found[len(fitted) :], new, {"train": train})


def refused(*words):
    """The message must have all the words."""
    return pytest.raises(Refused, match="(?s)" + "".join(f"(?=.*{re.escape(word)})" for word in words))
