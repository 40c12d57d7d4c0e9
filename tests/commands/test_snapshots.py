"""`data.snapshots`: the rows and labels against a plain loop and against SQL, and such a job through every door."""

import shutil
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from deltalake import DeltaTable, QueryBuilder

import keyfold
from tests.harness import SEVERAL, InputError, command

DAY, FIRST = timedelta(days=1), datetime(2024, 1, 1)
SNAPSHOTS = {
    "key": "customer",
    "from": "orders",
    "start": date(2024, 1, 15),
    "every": "7d",
    "active": "12d",
    "horizon": "10d",
    "label": "count(*) = 0",
}
FEATURES = [
    {"count": "customer", "from": "orders", "window": "9d"},
    {"target": "customer", "window": "past", "stats": ["sum", "count"]},
]
ROW = ["cutoff", "customer"]


def orders(rows=900, days=100, seed=0):
    """Many fall on the windows' very edges. One customer has a third of them, and some have none."""
    random = np.random.default_rng(seed)
    customers = np.where(random.random(rows) < 0.3, 0, (80 * random.random(rows) ** 1.5).astype(int))
    return pd.DataFrame(
        {
            "order": np.arange(rows),
            "customer": pd.Series(customers, dtype="Int64").mask(random.random(rows) < 0.02),
            "shop": random.choice(["north", "south", "web"], rows),
            "at": FIRST + pd.to_timedelta(np.sort(random.integers(0, 2 * days, rows)) * 12, "h").as_unit("us"),
            "amount": pd.Series(random.integers(1, 400, rows) / 4).mask(random.random(rows) < 0.2),
            "items": random.integers(1, 5, rows),
        }
    )


def define(project, events=None, table=None, data=None, sections=None, **snapshots):
    if events is not None:
        project.write("orders/first.parquet", events, 100)
    job = {
        "data": {"snapshots": SNAPSHOTS | snapshots} | (data or {}),
        "tables": {"orders": {"path": "orders", "time": "at"} | (table or {})},
        "model": {"max_rounds": 5},
        "folds": {"count": 2},
        "output": "out",
    }
    project.write("job.yaml", yaml.safe_dump(job | (sections or {})))
    return project


def by_loop(events, cutoffs=None, active=12 * DAY, horizon=10 * DAY):
    """Each cut-off and customer, with whether they left. It is None in the test rows."""
    pairs = [(event["customer"], event["at"]) for event in pa.table(events).to_pylist()]
    newest, rows = max(at for _, at in pairs), {}
    for cutoff in cutoffs or (datetime(2024, 1, 15) + 7 * DAY * n for n in range(99)):
        for customer in {who for who, at in pairs if cutoff - active <= at < cutoff <= newest}:
            has_left = not any(who == customer and cutoff <= at < cutoff + horizon for who, at in pairs)
            rows[cutoff, customer] = has_left if cutoff + horizon <= newest else None
    return rows


def rows_of(published, names=ROW):
    rows = [row for role in published.overview["rows"] for row in published.table(role).to_pylist()]
    by_name = {tuple(row[name] for name in names): row for row in rows}
    assert len(by_name) == len(rows)
    return by_name


def labels_of(published, names=ROW):
    return {name: row.get("label") for name, row in rows_of(published, names).items()}


def features_of(rows):
    names = ["orders_customer_count_9d", "customer_target_sum_past", "customer_target_count_past"]
    return {(row["cutoff"], row["customer"]): [row[name] for name in names] for row in rows}


def appended(project):
    ended = project.command("append", "--out", project.folder / "scores")
    assert ended.status == 0, ended.err
    return ended


def test_rows_and_labels_are_those_of_a_loop(project, runner):
    project.runner, events = runner, orders().sample(frac=1, random_state=0)
    built = define(project, events, sections={"engine": {"split_rows": 450, "buckets": 2}}).features()
    assert labels_of(built) == by_loop(events)
    assert built.table("train").column_names[:3] == ["customer", "cutoff", "label"]
    assert None not in built.values("label") and "label" not in built.table("test").column_names


@pytest.mark.parametrize(
    "label",
    [
        "sum(amount)",
        "avg(items) + count(amount) + sum(items)",
        "max(amount) - min(amount * items)",
        "coalesce(sum(price) filter (where items > 2), 0)::double + avg(price)",
        "count(distinct items) + count(*) filter (where amount > 50)",
        "coalesce(max(size), 'none')",
        'coalesce(epoch(min("at")) - epoch(cutoff), -1)',
    ],
)
def test_a_label_is_what_sql_gives(project, label):
    events = orders()
    events = pa.table(
        events.assign(price=[Decimal(n) / 100 for n in range(900)], size=events["items"].map("sml!x".__getitem__))
    )
    table = {"where": "items < 4", "derive": {"channel": "shop = 'web'"}}
    built = define(project, events, table, sections={"engine": SEVERAL}, key=["customer", "channel"], label=label)
    expected = duckdb.sql(f"""
        with e as (select *, shop = 'web' as channel, 1 as one from events where items < 4),
        cutoffs as (select unnest(generate_series(timestamp '2024-01-15', max("at") - interval 10 day, interval 7 day))
            as cutoff from e),
        active as (select distinct cutoff, customer, channel from cutoffs join e
            on "at" >= cutoff - interval 12 day and "at" < cutoff)
        select cutoff, a.customer, a.channel, {label.replace("count(*)", "count(one)")} from active a left join e
            on a.customer is not distinct from e.customer and a.channel = e.channel
            and "at" >= cutoff and "at" < cutoff + interval 10 day
        group by cutoff, a.customer, a.channel""").fetchall()
    found = built.features().table("train").select([*ROW, "channel", "label"]).to_pylist()
    assert len(found) == len(expected) > 300
    assert {(*row.values(),)[:3]: row["label"] for row in found} == pytest.approx({r[:3]: r[3] for r in expected})


@pytest.mark.parametrize("form", ["date", "seconds", "milliseconds", "csv"])
def test_times_in_other_forms(project, form):
    events = orders()
    events["at"] = events["at"].dt.floor("D") if form == "date" else events["at"]
    convert = {
        "date": datetime.date,
        "seconds": lambda at: int(at.replace(tzinfo=UTC).timestamp()),
        "milliseconds": lambda at: int(at.replace(tzinfo=UTC).timestamp() * 1000),
    }.get(form, lambda at: at)
    project.write(f"orders/all.{'csv' if form == 'csv' else 'parquet'}", events.assign(at=events["at"].map(convert)))
    built = define(project, table={"time_unit": "ms"} if form == "milliseconds" else {}).features()
    assert labels_of(built) == {(convert(cutoff), who): label for (cutoff, who), label in by_loop(events).items()}


def test_months_keep_their_day_and_their_hour_on_the_wall(project):
    events, zone = orders(days=130), ZoneInfo("Europe/Berlin")
    events["at"] = events["at"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    days = (1, 31), (2, 29), (3, 31), (4, 30)
    cutoffs = [datetime(2024, month, day, 6, tzinfo=zone).astimezone(UTC) for month, day in days]
    built = define(project, events, start="2024-01-31T06:00", every="month").features()
    assert labels_of(built) == by_loop(events, cutoffs)


def test_a_mistyped_year_labels_no_row(project):
    events = orders(2000)
    project.write("orders/stray.parquet", events[:1].assign(at=events["at"][:1] + 3650 * DAY))
    ended = define(project, events).command("features")
    assert "1 event long after all others" in ended.err
    assert labels_of(project.show()) == by_loop(events)


def test_an_event_counts_in_its_greatest_version(project):
    events = orders().assign(version=1)
    moved = events[300:600:3].assign(version=2, customer=999)
    define(project, events, {"id": "order", "version": "version"}, sections={"features": FEATURES}).features()
    project.write("orders/moved.parquet", moved)
    appended(project)
    assert project.command("refresh", "--accept").status == 0
    assert labels_of(project.show()) == by_loop(pd.concat([events.drop(moved.index), moved]))


@pytest.mark.parametrize("delay", [0, 2])
def test_a_label_is_seen_only_after_its_horizon(project, delay):
    events = orders()
    built = define(project, events, {"delay": f"{delay}d"}, sections={"features": FEATURES}).features()
    labels = by_loop(events)

    def seen(wait):
        known = {
            (cutoff, who): [y for (then, other), y in labels.items() if other == who and then + wait < cutoff]
            for cutoff, who in labels
        }
        return {row: [sum(filter(None, ys)), len(ys)] for row, ys in known.items()}

    found = {row: [total or 0, count] for row, (_, total, count) in features_of(rows_of(built).values()).items()}
    assert found == seen((10 + delay + 1) * DAY)  # `label_every` is the last day.
    assert found != seen(DAY)


@pytest.mark.parametrize("leaks", [False, True])
def test_later_events_change_no_feature(project, leaks):
    """The control has the same rows as a table of its own, whose labels count as known at once."""
    events, cut, versions = orders(), datetime(2024, 3, 4), []
    others = orders(seed=1)
    for version in events, pd.concat([events[events["at"] < cut], others[others["at"] >= cut]]):
        built = define(project, version, sections={"features": FEATURES}).features()
        if leaks:
            project.write("rows.parquet", built.table("train").drop_columns("fold").select([*ROW, "label"]))
            data = {"snapshots": None, "train": "rows.parquet", "target": "label", "time": "cutoff"}
            built = define(project, data=data, sections={"features": FEATURES}).features()
        versions.append(features_of(row for row in rows_of(built).values() if row["cutoff"] <= cut))
    assert len(versions[0]) > 200
    assert (versions[0] != versions[1]) == leaks


def test_a_schedule_scores_each_cutoff_once_and_moves_none(project):
    events, cut = orders(), datetime(2024, 3, 9)
    first = rows_of(define(project, events[events["at"] < cut], sections={"features": FEATURES}).run())
    for day in range(0, 18, 3):
        part = events[events["at"].between(cut + day * DAY, cut + (day + 3) * DAY, "left")]
        project.write(f"orders/{day}.parquet", part)
        assert "Expect a lower score" not in appended(project).err
    events = events[events["at"] < cut + 18 * DAY]
    assert "No new rows" in appended(project).out
    scores = pq.read_table(project.folder / "scores").to_pylist()
    assert {row["cutoff"].day for row in scores} == {11, 18, 25} and None not in {r["prediction"] for r in scores}
    backfill = "--from", "2024-03-09", "--to", "2024-04-01", "--out", project.folder / "again"
    assert project.command("backfill", *backfill).status == 0

    assert project.command("refresh").status == 0
    now = rows_of(project.show())
    assert labels_of(project.show()) == by_loop(events)
    assert features_of(first.values()) == features_of(now[row] for row in first)
    new = features_of(row for name, row in now.items() if name not in first)
    assert len(scores) == len(new)
    assert features_of(scores) == features_of(pq.read_table(project.folder / "again").to_pylist()) == new
    assert "nothing to do" in project.command("refresh").err


def test_a_late_file_corrects_the_labels_and_a_removed_one_leaves_no_key(project):
    events = orders()
    late = events[400:420].assign(customer=4242)
    define(project, events, sections={"features": FEATURES, "keep": 1}).run()
    file = project.write("orders/late.parquet", pd.concat([late, events[500:560].assign(at=events["at"][400])]))
    appended(project)
    assert labels_of(project.features()) == by_loop(pq.read_table(file.parent)) != by_loop(events)
    file.unlink()
    assert labels_of(project.features()) == by_loop(events)
    cached = (project.folder / "out" / "staged").rglob("*.parquet")
    assert 4242 not in {key for each in cached for key in pq.read_table(each)["customer"].to_pylist()}


def test_every_door_gives_the_same_features(project):
    built = define(project, orders(), sections={"features": FEATURES}).run()
    expected, asked = features_of(built.table("test").to_pylist()), built.table("test").select(ROW)
    predictions = built.table("predictions")
    assert predictions.column_names == ["customer", "cutoff", "prediction"]
    shutil.rmtree(project.folder / "out" / "staged")
    stored = project.stored()
    assert keyfold.check(project.job_file)["tables"]["test"]["rows"] == len(asked)
    assert project.stored() == stored and not (project.folder / "out" / "staged").exists()
    for name in "score", "lookup":
        assert project.command(name, project.write("asked.parquet", asked), "--out", project.folder / name).status == 0
        assert features_of(pq.read_table(project.folder / name).to_pylist()) == expected
    assert "No new rows" in appended(project).out
    for scorer in keyfold.load(project.job_file), keyfold.load(keyfold.export(project.job_file, project.folder / "x")):
        scored = scorer.score(asked)
        assert features_of(scored.to_pylist()) == expected
        assert scored["prediction"].to_pylist() == pytest.approx(predictions["prediction"].to_pylist())
        with pytest.raises(InputError, match="training rows"):
            scorer.score(built.table("train").select(ROW)[:3])


def test_a_table_holds_each_scored_row_once(project):
    built = define(project, orders(), data={"columns": "label"}, sections={"features": FEATURES}).run()
    asked, out = built.table("test").select(ROW), f"delta://{project.folder / 'lake'}"
    for rows in asked, *(asked[row : row + 1] for row in range(4)):
        assert project.command("score", project.write("asked.parquet", rows), "--out", out).status == 0
    assert project.command("backfill", "--from", "2024-04-01", "--to", "2024-05-01", "--out", out).status == 0
    stored = pa.table(
        QueryBuilder().register("t", DeltaTable(project.folder / "lake")).execute("select * from t").read_all()
    )
    assert len(stored) == len(asked) == len(features_of(stored.to_pylist()))


def test_a_corrected_snapshot_keeps_its_out_of_fold_prediction(project):
    events = orders()
    validated = define(project, events, sections={"features": FEATURES}).run().table("out_of_fold").to_pandas()
    project.write("orders/late.parquet", events[650:700].assign(customer=range(30, 80)))
    appended(project)
    out = project.folder / "again"
    assert project.command("backfill", "--from", "2024-03-01", "--to", "2024-03-26", "--out", out).status == 0
    both = pd.read_parquet(out).merge(validated, on=ROW, validate="1:1")
    assert (both["label_x"] != both["label_y"]).any()
    assert both["prediction_x"].tolist() == pytest.approx(both["prediction_y"].tolist(), nan_ok=True)


def test_a_challenger_shares_the_snapshots(project):
    events = orders()
    define(project, events[:700], sections={"features": FEATURES}).run()
    wider = "features=[{since: customer, from: orders}]"
    assert project.command("run", "--as", "wider", "--set", wider).status == 0
    other = project.command("run", "--as", "other", "--set", "data.snapshots.horizon=5d")
    assert other.status == 2 and "data.snapshots" in other.err
    project.write("orders/more.parquet", events[700:])
    ended = project.command("append", "--model", "wider", "--out", project.folder / "scores")
    assert ended.status == 0 and "cannot" not in ended.err
    assert pq.read_table(project.folder / "scores").num_rows == len(by_loop(events)) - len(by_loop(events[:700]))


def test_frames():
    events, settings = orders(), {"snapshots": SNAPSHOTS, "features": FEATURES, "model": {"max_rounds": 5}}
    result = keyfold.run(tables={"orders": {"path": events[:800], "time": "at"}}, **settings)
    made = pa.table(result.train).to_pylist()
    labelled = {row: label for row, label in by_loop(events[:800]).items() if label is not None}
    assert {(row["cutoff"], row["customer"]): row["label"] for row in made} == labelled
    scored = keyfold.append(result, tables={"orders": events[800:]})
    assert {(r["cutoff"], r["customer"]) for r in pa.table(scored).to_pylist()} == by_loop(events).keys() - by_loop(
        events[:800]
    )
    with pytest.raises(InputError, match="Pass new events as tables="):
        keyfold.append(result, train=events)


def test_init_writes_a_job_that_runs(project):
    events = orders(2500).drop(columns="order")
    table = f"orders={project.write('orders.parquet', events)}"
    settings = f"data.snapshots={yaml.safe_dump(SNAPSHOTS, default_flow_style=True, width=999).strip()}"
    ended = command("init", "--out", project.job_file, "--table", table, "--set", settings, "--budget", 5)
    assert ended.status == 0, ended.err
    assert labels_of(project.features()) == by_loop(events)
    job = keyfold.init(snapshots=SNAPSHOTS, tables={"orders": events}, budget=1)
    assert len(keyfold.build_features(job).train) == sum(label is not None for label in by_loop(events).values())
    ended = command("init", "--out", project.folder / "other.yaml", "--table", table)
    assert ended.status == 2 and "Give TRAIN and --target" in ended.err


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"label": "amount > 5"}, '"amount" is outside any aggregate'),
        ({"label": "1"}, "this is not an aggregate"),
        ({"label": "sum(amount) > items"}, '"items" is outside any aggregate'),
        ({"label": "median(amount)"}, "Use count, sum, avg, min or max"),
        ({"label": "sum(amont)"}, 'Did you mean "amount"'),
        ({"label": "sum(shop)"}, "sum() needs numbers"),
        ({"label": "sum(count(*))"}, "data.snapshots.label"),
        ({"label": "count(*) over ()"}, "data.snapshots.label"),
        ({"label": "count(* ="}, "data.snapshots.label"),
        ({"label": "sum(amount) filter (where items > 9)"}, "`label` is missing in all"),
        ({"start": "2024-04-05"}, "Give an earlier `start` or a shorter `horizon`"),
        ({"start": "2030-01-01"}, "no row has a label"),
        ({"start": "2020-01-01", "end": "2020-06-01"}, "Move `start` or `end`"),
        ({"start": "soon"}, '"soon" is no time'),
        ({"end": "2024-01-01"}, "is before the start"),
        ({"every": "1m"}, "over 5,000 cut-offs"),
        ({"every": "fortnight"}, 'or "month"'),
        ({"horizon": "0d"}, "must be longer than 0"),
        ({"key": "client"}, "data.snapshots.key"),
        ({"from": "order"}, 'Did you mean "orders"'),
        ({"table": {"time": None}}, "tables.orders.time"),
        ({"table": {"where": "items > 9"}}, "has no events"),
        ({"data": {"train": "orders"}}, "they are the training rows"),
        ({"data": {"label_delay": "1d"}}, "not known before 10d"),
        ({"data": {"pooled": True}}, "give its label away"),
        ({"sections": {"folds": {"kind": "random"}}}, "validation runs forward"),
        ({"sections": {"features": [{"target": "customer"}]}}, 'Add "window: past"'),
    ],
)
def test_bad_settings_get_a_cause_and_a_remedy(project, settings, words):
    define(project, orders(), **settings)
    assert words in project.refusal()
    assert words in project.refusal("check")


def test_too_few_cutoffs_to_validate(project):
    assert "Give an earlier `start`" in define(project, orders(), start="2024-03-20").refusal("run")
