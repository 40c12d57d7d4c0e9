"""Labels from a table of their own."""

import json
import re
import shutil
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import keyfold
from keyfold.commands.published import open_state
from keyfold.config.load import load_job
from keyfold.engine.state import merging
from keyfold.io.location import Location
from keyfold.store.runs import Store
from keyfold.training.reading import read_rows, validation_folds
from keyfold.training.selection import select_inputs
from keyfold.training.tables import PublishedTable
from tests import batches
from tests.oracles import assert_same, by_loop

DAY, START = 86_400, 1_700_000_000
LABELS = {"from": "chargebacks", "default": 0, "final_after": "10d"}
TABLES = {"chargebacks": {"path": "chargebacks", "time": "reported", "derive": {"y": 1}}}
FEATURES = [{"target": "k", "window": "past", "smoothing": 2}, {"target": "k"}]


def define(project, labels=LABELS, tables=TABLES, features=FEATURES, engine=None, **data):
    data = {"id": "id", "time": "t", "labels": labels, "label_every": 0} | data
    return project.define(project.folder / "days", data=data, tables=tables, features=features, engine=engine)


def history(project, rows=200):
    random = np.random.default_rng(0)
    times = np.sort(START + random.integers(0, 40 * DAY, rows))
    frauds = np.flatnonzero(random.random(rows) < 0.3)
    reported = dict(
        zip(frauds.tolist(), (times[frauds] + random.integers(DAY, 9 * DAY, len(frauds))).tolist(), strict=True)
    )
    payments = {"id": np.arange(rows), "t": times, "k": random.integers(0, 4, rows)}

    def deliver(name, since, until):
        keep = (times >= START + since * DAY) & (times < START + until * DAY)
        project.write(f"days/{name}.parquet", {column: values[keep] for column, values in payments.items()})
        listed = {id_: at for id_, at in reported.items() if since * DAY <= at - START < until * DAY}
        project.write(f"chargebacks/{name}.parquet", {"id": [*listed], "reported": [*listed.values()]})

    return reported, deliver


def test_young_rows_have_no_label_and_windows_see_each_label_from_when_it_is_known(project, runner):
    project.runner = runner
    reported, deliver = history(project)
    deliver("0", 0, 30)
    rows = define(project).features().table("train").to_pylist()
    reported = {id_: at for id_, at in reported.items() if at < START + 30 * DAY}
    now = max(rows[-1]["t"], *reported.values())
    assert [row["y"] for row in rows] == [int(r["id"] in reported) if r["t"] + 10 * DAY <= now else None for r in rows]
    assert any(row["y"] is None and row["id"] in reported for row in rows)
    known = [r | {"y": int(r["id"] in reported), "known": reported.get(r["id"], r["t"] + 10 * DAY)} for r in rows]
    assert_same(rows, [{"k_target_past": by_loop.target(known, row, ["k"], float("inf"), 2)} for row in rows])


def test_young_rows_are_neither_fitted_on_nor_validated(project):
    history(project, 2000)[1]("0", 0, 40)
    published = define(project).run()
    rows = published.table("out_of_fold").to_pylist()
    assert {row["prediction"] is None for row in rows if row["y"] is None} == {True}
    assert any(row["prediction"] is not None for row in rows)
    assert "y_known" not in published.model_inputs()


def test_new_labels_join_the_state_by_append(project):
    deliver = history(project)[1]
    deliver("0", 0, 25)
    define(project).features()
    probe = project.write("probe.parquet", {"id": range(900, 904), "k": range(4), "t": [START + 45 * DAY] * 4})
    before = batches.score(project, probe)
    for day in range(25, 40, 5):
        deliver(str(day), day, day + 5)
        batches.done(batches.append(project))
    project.write("chargebacks/late.parquet", {"id": [1, 1, 2], "reported": [START + 41 * DAY] * 3})
    batches.done(batches.append(project))
    appended = batches.score(project, probe)
    project.features()
    assert_same(appended.to_pylist(), batches.score(project, probe).to_pylist())
    assert appended["k_target"] != before["k_target"]


def test_of_several_entries_the_latest_counts(project):
    project.write("days/0.parquet", {"id": [1, 2, 3], "t": [START] * 3, "k": [1] * 3})
    verdicts = {"id": [1, 1, 2, 2], "y": ["bad", "good", "bad", "bad"], "reported": [START + n for n in (5, 9, 7, 3)]}
    project.write("chargebacks/0.parquet", verdicts)
    tables = {"chargebacks": {"path": "chargebacks", "time": "reported"}}
    train = define(project, {"from": "chargebacks"}, tables, [], positive="bad").features().table("train")
    assert train["y"].to_pylist() == ["good", "bad", None]
    assert train["y_known"].cast("int64").to_pylist() == [(START + 9) * 10**6, (START + 3) * 10**6, None]


def test_ids_match_across_types(project):
    project.write("days/0.parquet", {"id": range(20), "t": [START] * 20, "k": [1] * 20})
    project.write("chargebacks/0.parquet", {"id": [*map(Decimal, range(9))], "reported": [START + 20 * DAY] * 9})
    define(project, features=[])
    batches.done(project.command("features", "--set", "engine.buckets=5"))
    assert project.show().values("y") == [1] * 9 + [0] * 11


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"id": None}, "matched to rows by their id"),
        ({"labels": LABELS | {"from": "charges"}}, 'no table named "charges"'),
        ({"labels": {"from": "chargebacks", "default": 0}}, "final_after"),
        ({"labels": LABELS | {"final_after": "900d"}}, "no row has a final label"),
        ({"tables": {"chargebacks": {"path": "chargebacks", "time": "reported"}}}, 'has no column "y"'),
        ({"tables": {"chargebacks": {"path": "chargebacks", "derive": {"y": 1}}}}, "needs a `path`, and a `time`"),
        ({"features": [{"count": "id", "from": "chargebacks"}]}, "holds the labels"),
        ({"features": [{"count": "y_known"}]}, "tells of the label"),
    ],
)
def test_bad_input_names_its_cause(project, settings, cause):
    history(project)[1]("0", 0, 30)
    assert cause in define(project, **settings).refusal()


def as_known_at(time, rows, reports, final_after):
    """Each row with the label that it had just before a time, and since when it had that."""
    known = []
    for row in rows:
        given = sorted((report["reported"], report["y"]) for report in reports if report["id"] == row["id"])
        if not any(at <= row["t"] + final_after for at, _ in given):
            given.insert(0, (row["t"] + final_after, 0))
        label = since = None
        for at, value in dict(given).items():
            if at < time and value != label:
                label, since = value, at
        known.append(row | {"y": label, "known": since})
    return known


def late_history(rows=120):
    """Half of the reports come after `final_after`, and some take an earlier one back. One key has most rows."""
    random = np.random.default_rng(1)
    times, ids = START + 3600 * np.sort(random.integers(0, 60 * 24, rows)), random.integers(0, rows, rows)
    payments = {"id": np.arange(rows), "t": times, "k": random.choice(3, rows, p=[0.8, 0.1, 0.1])}
    reports = {"id": ids, "reported": times[ids] + DAY * random.integers(0, 21, rows), "y": random.random(rows) < 0.7}
    return pa.table(payments), pa.table(reports | {"y": reports["y"].astype(int)})


WITH_LABELS = {"chargebacks": {"path": "chargebacks", "time": "reported"}}
WINDOWS = {"4d": 4 * DAY, "past": float("inf")}
OVER_WINDOWS = [{"target": "k", "window": [*WINDOWS], "smoothing": 2, "stats": ["mean", "count"]}]


def seen_live(row, payments, reports):
    def labels_at(time):
        return as_known_at(time, payments.to_pylist(), reports.to_pylist(), 10 * DAY)

    found, known = {}, labels_at(row["t"])
    before = by_loop.known(labels_at(row["t"] // 3600 * 3600), "y")
    for name, window in WINDOWS.items():
        labels = by_loop.known(by_loop.seen(known, row, ["k"], window, "known"), "y")
        prior = np.mean(before or labels) if before or labels else None
        found[f"k_target_{name}"] = None if prior is None else (sum(labels) + 2 * prior) / (len(labels) + 2)
        found[f"k_target_count_{name}"] = len(labels)
    return found


@pytest.mark.parametrize("buckets", [1, 6])
def test_each_row_sees_the_labels_as_they_stood_at_its_time(project, runner, buckets):
    project.runner, (payments, reports) = runner, late_history()
    project.write("days/0.parquet", payments)
    project.write("chargebacks/0.parquet", reports)
    define(project, tables=WITH_LABELS, features=OVER_WINDOWS, engine={"split_rows": 50, "buckets": buckets})
    rows = project.features().table("train").to_pylist()
    assert_same(rows, [seen_live(row, payments, reports) for row in rows])


def test_appends_a_merge_and_a_scorer_keep_what_earlier_rows_saw(project, monkeypatch):
    monkeypatch.setattr(merging, "MOST_SEGMENTS", 3)
    payments, reports = late_history()
    for number, (since, until) in enumerate(pairwise([0, 30, 40, 50, 60, 90])):
        for folder, table, time in ("days", payments, "t"), ("chargebacks", reports, "reported"):
            is_new = (pc.field(time) >= START + since * DAY) & (pc.field(time) < START + until * DAY)
            project.write(f"{folder}/{number}.parquet", table.filter(is_new))
        if number:
            batches.done(batches.append(project, "--accept"))
        else:
            define(project, tables=WITH_LABELS, features=OVER_WINDOWS, engine={"buckets": 4}).features()
    for days in range(5, 85, 2), [58, 62, 66]:  # The later rows need no old events.
        probes = [{"id": 900 + day, "k": day % 4 // 3, "t": START + day * DAY + 1} for day in days]
        expected = [seen_live(probe, payments, reports) for probe in probes]
        batch = project.write("probe.parquet", pa.Table.from_pylist(probes))
        assert_same(batches.score(project, batch).to_pylist(), expected)
        assert_same(keyfold.load(project.job_file).score(probes), expected)


def test_a_late_chargeback_replaces_the_default_from_its_own_time_on(project):
    times = [START + day * DAY for day in (0, 20, 55)]
    project.write("days/0.parquet", {"id": [0, 1, 2], "t": times, "k": [1] * 3})
    project.write("chargebacks/0.parquet", {"id": [0], "reported": [START + 50 * DAY]})
    published = define(project, features=[{"target": "k", "window": "past", "stats": ["count", "sum"]}]).features()
    assert published.values("y") == [1, 0, None]
    assert published.values("k_target_count_past") == [0, 1, 2]
    assert published.values("k_target_sum_past") == [0, 0, 1]


@pytest.mark.parametrize("slip", [1e18, float("inf")])
def test_an_amount_that_was_corrected_leaves_no_trace(project, slip):
    project.write("days/0.parquet", {"id": [0, 1, 2], "t": [START + n * DAY for n in (0, 2, 4)], "k": [1] * 3})
    reports = {"id": [0, 0, 1], "y": [slip, 0.1, 7], "reported": [START + n * DAY for n in (1, 3, 5)]}
    project.write("chargebacks/0.parquet", reports)
    features = [{"target": "k", "window": "past", "stats": "sum"}]
    sums = define(project, {"from": "chargebacks"}, WITH_LABELS, features).features().values("k_target_sum_past")
    assert sums == [0, slip if slip < float("inf") else 0, 0.1]


@pytest.mark.parametrize(
    ("table", "days_ahead"),
    [
        ("chargebacks", [18 * 365]),
        ("chargebacks", [25]),
        ("chargebacks", [365, 366, 368, 369]),
        ("chargebacks", [200_000] * 30),
        ("days", [18 * 365]),
        ("days", [365] * 60),
        ("days", [365, 366, 367]),
    ],
    ids=["2042", "day and month swapped", "a few years", "never", "a payment", "a whole file", "a few payments"],
)
@pytest.mark.slow
def test_times_far_ahead_make_no_young_row_final(project, table, days_ahead):
    history(project, 2000)[1]("0", 0, 30)
    expected = define(project).features().values("y")
    ahead, ids = [START + (30 + days) * DAY for days in days_ahead], 5000 + np.arange(len(days_ahead))
    project.write(
        f"{table}/1.parquet", {"id": ids, "t": ahead, "k": ids} if table == "days" else {"id": ids, "reported": ahead}
    )
    batches.done(batches.append(project, "--accept"))
    probe = project.write("probe.parquet", {"id": range(9000, 9004), "k": range(4), "t": [START + 30 * DAY] * 4})
    appended = batches.score(project, probe)["k_target"]
    assert project.features().values("y")[: len(expected)] == expected
    assert expected.count(None) > 400
    assert appended == batches.score(project, probe)["k_target"]


def test_a_lone_label_after_a_long_wait_makes_no_young_row_final(project):
    project.write("days/0.parquet", {"id": range(100), "t": START + DAY * np.arange(100), "k": [1] * 100})
    project.write("chargebacks/0.parquet", {"id": range(5), "reported": START + DAY * np.array([5, 30, 60, 90, 125])})
    assert define(project).features().values("y").count(None) == 10


def test_test_rows_make_no_label_final_and_labels_that_keep_coming_do(project):
    history(project, 2000)[1]("0", 0, 30)
    young = define(project).features().values("y").count(None)
    project.write("later.parquet", {"id": range(5000, 5030), "k": [0] * 30, "t": START + DAY * np.arange(30, 60)})
    assert define(project, test="later.parquet").features().values("y").count(None) == young > 400
    project.write("chargebacks/1.parquet", {"id": range(11), "reported": START + DAY * np.arange(30, 41)})
    assert project.features().values("y").count(None) == 0


@pytest.mark.parametrize(
    "path",
    ["./chargebacks", "chargebacks/", "charge*/*.parquet", "chargebacks/1.parquet", "link", "copy", "copy/0.parquet"],
)
@pytest.mark.parametrize("place", ["tables.again", "data.join[0]", "tables.other.join[0]"])
def test_the_labels_are_refused_under_any_other_name(project, path, place):
    deliver = history(project)[1]
    deliver("0", 0, 20), deliver("1", 20, 30)
    (project.folder / "link").symlink_to("chargebacks")
    shutil.copytree(project.folder / "chargebacks", project.folder / "copy")
    project.write("other.parquet", {"id": [1], "k": [1]})
    join, feature = {"table": path, "key": "id"}, {"count": "id", "from": "again"}
    job = {
        "tables.again": {"tables": TABLES | {"again": {"path": path, "static": True}}, "features": [feature]},
        "data.join[0]": {"join": join},
        "tables.other.join[0]": {"tables": TABLES | {"other": {"path": "other.parquet", "join": join, "static": True}}},
    }[place]
    assert f"{place}: this holds the labels" in define(project, **job).refusal()


def test_a_frame_of_labels_is_refused_as_a_side_table():
    payments, reports = late_history()
    job = {"train": payments, "id": "id", "time": "t", "target": "y", "labels": LABELS}
    for again in reports, reports.slice(0):
        with pytest.raises(keyfold.InputError, match="holds the labels"):
            tables = {"chargebacks": {"path": reports, "time": "reported"}}
            keyfold.build_features(**job, tables=tables, join={"table": again, "key": "id"})


def test_a_fold_has_the_labels_as_they_stood_when_its_block_began(project):
    payments, reports = late_history(300)
    project.write("days/0.parquet", payments)
    project.write("chargebacks/0.parquet", reports)
    define(project, tables=WITH_LABELS, features=[{"target": "k", "smoothing": 2}], engine={"split_rows": 100})
    published, job_file = project.features(), load_job(project.job_file)
    saved = open_state(job_file, Store.of(job_file).published(), as_built=True)
    table, plan = PublishedTable(Location.parse(str(published.path("train"))), 300), saved.plan
    whole = read_rows(plan.job, plan, select_inputs(plan.job, plan), table, saved.state, None, [])[0]
    rows, column = published.table("train").to_pylist(), [each.name for each in whole.inputs].index("k_target")

    def encoding(row, seen):
        labels = [other["y"] for other in seen if other["k"] == row["k"]]
        return (sum(labels) + 2 * np.mean([other["y"] for other in seen])) / (len(labels) + 2)

    for start, fold in zip(plan.reader.labelling.block_starts, validation_folds(whole), strict=True):
        old_enough = [row for row in rows if row["t"] + 10 * DAY < start / 1e6]
        known = as_known_at(start / 1e6, old_enough, reports.to_pylist(), 10 * DAY)
        assert fold.labels[fold.fitted].tolist() == [row["y"] for row in known] != [row["y"] for row in old_enough]
        out_of_fold = [encoding(row, [other for other in known if other["fold"] != row["fold"]]) for row in known]
        assert fold.matrix()[fold.fitted, column] == pytest.approx(out_of_fold, rel=1e-6)
        validated = [encoding(rows[place], known) for place in fold.validated]
        assert fold.matrix()[fold.validated, column] == pytest.approx(validated, rel=1e-6)


@pytest.mark.parametrize(
    ("model", "data"),
    [({"memory": "30KB"}, {}), ({"kind": "two_stage"}, {"exposure": "w"}), ({"tune": {"trials": 2}}, {"weight": "w"})],
)
def test_late_reports_suit_a_sample_a_rate_and_inner_folds(project, model, data):
    payments, reports = late_history(600)
    project.write("days/0.parquet", payments.append_column("w", [1 + np.arange(600) % 3]))
    project.write("chargebacks/0.parquet", reports)
    define(project, tables=WITH_LABELS, **data)
    batches.done(project.command("run", "--set", f"model={json.dumps(model | {'max_rounds': 5})}"))
    predictions = project.show().table("out_of_fold")["prediction"].drop_null()
    assert len(predictions) > 50 and np.isfinite(predictions).all()


def test_init_finds_no_sign_of_a_chargeback_that_is_still_to_come(project):
    """Half of the cards are bad, but are reported only after their last payment. Until then, nothing tells."""
    random = np.random.default_rng(0)
    cards = np.repeat(np.arange(1500), 6)
    times = START + DAY * (random.integers(0, 400, 1500)[cards] + 12 * np.tile(np.arange(6), 1500)) + cards
    bad = np.flatnonzero((random.random(1500) < 0.5)[cards])
    project.write("days/0.parquet", {"id": (ids := random.permutation(9000)), "t": times, "k": cards.astype(str)})
    project.write("chargebacks/0.parquet", {"id": ids[bad], "reported": times[bad] + 70 * DAY})
    job = {
        "id": "id",
        "time": "t",
        "labels": LABELS,
        "tables": {"chargebacks": TABLES["chargebacks"] | {"path": project.folder / "chargebacks"}},
    }
    proposed = keyfold.init(project.folder / "days", "y", out=project.job_file, budget=5, **job)
    printed = float(re.search(r"auc was ([\d.]+)", project.job_file.read_text())[1])
    assert proposed["data"]["labels"] and printed < 0.6
