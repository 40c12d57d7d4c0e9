"""Filters, categories, frames and labels as events, in random combinations against the plain loop."""

import random

import pyarrow as pa
import pytest

import keyfold
from tests import batches
from tests.doors import rows_in
from tests.harness import Project
from tests.oracles import assert_same, by_job

START, HOUR = 1_700_000_100, 3600
STATS = ["sum", "std", "max", "skew", "slope", "first", "median", "mode", "zscore"]
ARRIVALS = {
    "delayed": {"label_delay": "2h"},
    "known": {"label_known": "known"},
    "reported": {"labels": {"from": "reports", "default": 0, "final_after": "5h"}},
}
TABLES = {
    "logins": {"path": "logins", "time": "at", "delay": "1h"},
    "large": {"where": "amount > 3"},
    "frauds": {"where": "y = 1"},
}


def rows_of(draw, count, first_id=0):
    """Over two days, with ties, gaps and a hot card."""

    def seldom_missing(value):
        return value if draw.random() < 0.9 else None

    return [
        {
            "id": first_id + number,
            "at": (at := START + HOUR // 2 * draw.randrange(96)),
            "known": at + HOUR // 2 * draw.randrange(24),
            "card": seldom_missing(draw.choice([0, 0, 0, 0, 1, 2, 3])),
            "kind": [None, "food", "fuel"][number % 3],
            "amount": seldom_missing(draw.randrange(1, 30) / 4),
            "part": number % 2,
            "y": draw.randrange(2),
        }
        for number in range(count)
    ]


def reports_of(draw, rows):
    """Early and late. Some take an earlier one back, and none shares its time with another of its row."""
    return [
        {"id": row["id"], "at": row["at"] + HOUR * hours, "y": int(draw.random() < 0.7)}
        for row in rows
        for hours in draw.sample(range(14), draw.choice([0, 0, 1, 2, 3]))
    ]


def entry_of(draw, family):
    def sometimes(share, **settings):
        return {name: draw.choice(values) for name, values in settings.items()} if draw.random() < share else {}

    by = {"by": "card"}
    entry = {
        "count": {"count": "card"},
        "aggregate": {"aggregate": "amount", "stats": draw.sample(STATS, 3)} | by,
        "nunique": {"nunique": "amount"} | by,
        "previous": {"previous": "amount", "lag": draw.choice([1, 2])} | by,
        "last_known": {"last_known": "amount"} | by,
        "since": {"since": "card", "of": draw.choice(["previous", "first"])},
        "target": {"target": "card", "smoothing": 2, "window": "past"} | sometimes(0.3, stats=[["sum", "count"]]),
    }[family]
    entry |= sometimes(0.5, window=["3h", "9h"]) | sometimes(0.3, where=["amount < 6", "kind <> 'food'"])
    if family != "target":
        entry |= sometimes(0.7, **{"from": ["logins", "large", "frauds", "frauds"]}) or sometimes(0.3, where=["y = 0"])
    if family in ("count", "aggregate", "nunique", "target"):
        entry |= sometimes(0.5, last=[1, 3])
    if family in ("count", "aggregate"):
        entry |= sometimes(0.4, per=["kind"])
    if family in ("count", "aggregate", "target") and (half_life := sometimes(0.3, half_life=["4h"])):
        entry |= half_life | ({"stats": ["sum", "mean"]} if family == "aggregate" else {})
    return entry


def job_of(draw, arrival):
    entries, names = [], set()
    for family in [*by_job.FAMILIES] * 2 + ["aggregate"] * 3:
        entry = entry_of(draw, family)
        name = (family, *map(entry.get, ("from", "window", "last", "half_life")))
        entries += [] if name in names else [entry]
        names.add(name)
    data = {"id": "id", "time": "at", "target": "y", "label_every": draw.choice([0, "1h"])} | ARRIVALS[arrival]
    return {
        "data": data | {"pooled": draw.random() < 0.25},
        "tables": TABLES | ({"reports": {"path": "reports", "time": "at"}} if "labels" in data else {}),
        "features": entries,
        "folds": {"column": "part", "kind": "forward", "count": 2},
        "engine": draw.choice([{}, {"split_rows": 30, "buckets": 4}]),
    }


def deliver(project, job, name, tables):
    for table, rows in tables.items():
        unused = {"known"} - {job["data"].get("label_known")}
        unused |= {"y"} if table == "logins" or (table == "train" and "labels" in job["data"]) else set()
        given = pa.Table.from_pylist(rows)
        project.write(f"{table}/{name}.parquet", given.drop_columns([*unused.intersection(given.column_names)]))


def play(project, seed, arrival):
    """A build of the first day and appends of the second, after which every row is asked for again."""
    draw = random.Random(seed)
    job, tables = job_of(draw, arrival), {"train": rows_of(draw, 90), "logins": rows_of(draw, 50)}
    tables |= {"reports": reports_of(draw, tables["train"])} if "labels" in job["data"] else {}

    def between(start, end):
        return {name: [r for r in rows if start <= (r["at"] - START) / HOUR < end] for name, rows in tables.items()}

    deliver(project, job, 0, first := between(0, 28))
    built = project.define(project.folder / "train", **job).features().table("train").to_pylist()
    assert_same(built, by_job.out_of_fold(job, first, first["train"]))
    for hours in (28, 38), (38, 48):
        deliver(project, job, hours[0], between(*hours))
        batches.done(batches.append(project, "--accept"))

    held = between(0, 48)
    batches.done(project.command("backfill", "--out", project.folder / "all"))
    found = sorted(rows_in(*project.folder.glob("all/*.parquet")), key=lambda row: row["id"])
    assert_same(found, by_job.out_of_fold(job, held, held["train"]))

    newest = max(row["at"] for row in held["train"])
    probe = [row | {"at": newest - HOUR * n**2, "y": None} for n, row in enumerate(rows_of(draw, 6, 1000))]
    given = [{name: row[name] for name in ("id", "at", "card", "kind", "amount", "part")} for row in probe]
    expected = by_job.features(job, held, probe)
    assert_same(keyfold.load(project.job_file).score(given), expected)
    assert_same(
        batches.score(project, project.write("probe.parquet", pa.Table.from_pylist(given))).to_pylist(), expected
    )


@pytest.mark.parametrize("arrival", ARRIVALS)
@pytest.mark.parametrize("seed", range(4))
def test_random_entries_have_the_loops_values(project, seed, arrival):
    play(project, seed, arrival)


@pytest.mark.spark
def test_on_spark(tmp_path, spark):
    from tests.harness import spark_runner

    play(Project(tmp_path, spark_runner(spark)), 4, "reported")
