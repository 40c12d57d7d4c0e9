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


@pytest.mark.parametrize(("seed", "arrival"), list(enumerate([*ARRIVALS] * 2)))
def test_random_entries_have_the_loops_values(project, seed, arrival):
    play(project, seed, arrival)


@pytest.mark.spark
@pytest.mark.slow
def test_on_spark(tmp_path, spark):
    from tests.harness import spark_runner

    play(Project(tmp_path, spark_runner(spark)), 4, "reported")


@pytest.mark.spark
def test_the_forms_agree_with_spark_sql(project, spark):
    rows, before = rows_of(random.Random(0), 150), "range between unbounded preceding and 1 preceding"
    past, by = f"over (partition by card order by at {before})", {"aggregate": "amount", "by": "card"}
    n, labelled = f"count(amount) {past}", past.replace("1 preceding", f"{2 * HOUR + 1} preceding")
    forms = [
        (
            by | {"last": 3},
            "avg(amount) over (partition by card order by step range between 3 preceding and 1 preceding)",
        ),
        (by | {"stats": "first"}, f"-(min(if(amount is null, null, struct(at, -amount as a))) {past}).a"),
        (by | {"stats": "skew"}, f"if({n} > 2, skewness(amount) {past} * sqrt({n} * ({n} - 1)) / ({n} - 2), null)"),
        (by | {"stats": "slope"}, f"86400 * regr_slope(amount, at - {START}) {past}"),
        (by | {"where": "kind = 'food'"}, f"avg(if(kind = 'food', amount, null)) {past}"),
        ({"since": "card", "of": "previous", "where": "y = 1"}, f"at - max(if(y = 1, at, null)) {labelled}"),
    ]
    features = [entry | {"name": f"f{number}"} for number, (entry, _) in enumerate(forms)]
    columns = [f"double({sql}) as f{number}" for number, (_, sql) in enumerate(forms)]
    data = {"id": "id", "time": "at", "label_every": "2h"}
    built = project.define(
        pa.Table.from_pylist(rows), data=data, features=[*features, {"count": "card", "per": "kind"}]
    )
    steps = spark.read.parquet(str(project.folder / "train.parquet"))
    steps = steps.selectExpr("*", "dense_rank() over (partition by card order by at) as step")
    expected = steps.selectExpr("id", *columns, f"count_if(kind = 'fuel') {past} as card_count_kind_is_fuel")
    assert_same(built.features().table("train").to_pylist(), [row.asDict() for row in sorted(expected.collect())])


UNTIMED = {"time": None}


@pytest.mark.parametrize(
    ("entry", "job", "cause"),
    [
        ({"count": "card", "last": 3}, {"data": UNTIMED}, "Set `data.time`"),
        ({"count": "card", "last": 0}, {}, "last"),
        ({"aggregate": "amount", "by": "card", "stats": "first"}, {"data": UNTIMED}, '"first" needs each row'),
        ({"count": "card", "where": "y = 1"}, {"data": UNTIMED}, "only of earlier rows"),
        ({"count": "card", "where": "y = 1"}, {"folds": {"kind": "random"}}, "needs forward validation"),
        ({"target": "card", "last": 2}, {"folds": {"kind": "random"}}, "needs forward validation"),
        ({"target": "card", "where": "y = 1"}, {}, "is the label"),
        ({"aggregate": "y", "by": "card"}, {}, "is the label"),
        ({"count": "card", "where": "amount"}, {}, "Write a condition"),
        ({"count": "card", "where": "amout > 1"}, {}, "amout"),
        ({"count": "card", "per": "y"}, {}, "is the label"),
        ({"count": "card", "per": "id"}, {}, "over 10,000 values"),
        ({"count": "card", "most": 3}, {}, 'Add "per"'),
        ({"count": "card", "per": "kind", "name": "n"}, {}, "makes several"),
        ({"count": "card", "window": ["1h", "2h"], "name": "n"}, {}, "several columns"),
        ({"count": "card", "name": "amount"}, {}, "clashes with an input column"),
    ],
)
def test_bad_entries_are_refused(project, entry, job, cause):
    rows = pa.Table.from_pylist(rows_of(random.Random(0), 10_001 if entry.get("per") == "id" else 20))
    sections = job | {"data": {"time": "at"} | job.get("data", {})}
    assert cause in project.define(rows, features=[entry], **sections).refusal()


def test_per_keeps_the_values_of_the_fit_and_a_formula_may_name_one(project):
    project.write("days/0.parquet", {"k": [1] * 6, "kind": [*"aaabbc"], "y": [0, 1] * 3})
    features = [
        {"count": "k", "per": "kind", "most": 2},
        {"formula": {"more": "k_count_kind_is_a - k_count_kind_is_b"}},
    ]
    made = project.define(project.folder / "days", features=features).features().overview["features"]
    assert made == ["k_count_kind_is_a", "k_count_kind_is_b", "more"]
    project.write("days/1.parquet", {"k": [1] * 6, "kind": [*"cccccb"], "y": [1, 0] * 3})
    batches.done(batches.append(project, "--accept"))
    assert batches.read(project.folder / "appended").select(made).to_pylist()[0] == dict(
        zip(made, (3, 3, 0), strict=True)
    )


def test_a_description_reaches_check_the_report_and_the_files(project):
    text, rows = "Payments <b>before</b> this one", pa.Table.from_pylist(rows_of(random.Random(0), 200))
    published = project.define(rows, data={"time": "at"}, features=[{"count": "card", "description": text}]).run()
    assert text in project.command("check").out
    assert "Payments &lt;b&gt;before&lt;/b&gt; this one" in published.path("report").read_text()
    scored = batches.score(project, project.write("batch.parquet", {**rows[:5].to_pydict(), "id": range(500, 505)}))
    for table in published.table("train"), scored:
        assert table.schema.field("card_count").metadata == {b"description": text.encode()}
