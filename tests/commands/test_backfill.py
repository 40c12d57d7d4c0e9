"""`backfill` gives the features of a fresh full build, and predictions that have not seen their rows' labels."""

import datetime
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import keyfold
from keyfold.commands.backfill import backfill
from keyfold.commands.held.earlier_models import fitted_on_rows_that_are_gone, seen_by_model
from keyfold.commands.published import open_state
from keyfold.commands.serving import serving
from keyfold.config.load import load_job
from keyfold.engine.datasets import Context
from keyfold.io import split_reader
from keyfold.io.location import Location
from keyfold.monitoring.prediction_log import PredictionLog
from keyfold.progress import SILENT
from keyfold.store.runs import Store
from tests import backfills, families
from tests.backfills import assert_as_built, assert_honest, final_predictions, fitted_rows, fresh_rows
from tests.batches import append, done, read, refused
from tests.harness import SEVERAL, Watched
from tests.io.test_formats import STORED, copy_of
from tests.oracles import assert_same, by_job

DAY = 86_400
START = 19_783 * DAY  # 2024-03-01.
LOOKING_BACK = [{"count": "card", "window": "2d"}, {"target": "shop", "window": "past"}]
ENCODING = {"target": "card", "smoothing": 2}


def day(number, rows=40):
    """`n` tells the rows apart for the tests, also where the job has no id."""
    random = np.random.default_rng(number)
    card = random.integers(0, 8, rows)
    return pa.table(
        {
            "n": 1000 * number + np.arange(rows),
            "at": pa.array((START + number * DAY + np.sort(random.choice(DAY, rows, False))) * 10**6, "timestamp[us]"),
            "card": card,
            "shop": random.choice(["a", "b", "c"], rows),
            "amount": random.gamma(2, 30, rows).round(2),
            "y": (card % 2 + random.normal(size=rows) > 0.5).astype(int),
        }
    )


def deliver(project, *numbers):
    for number in numbers:
        project.write(f"days/{number:02}.parquet", day(number))


def define(project, data=None, features=(*LOOKING_BACK, ENCODING), **sections):
    data = {name: value for name, value in ({"id": "n", "time": "at"} | (data or {})).items() if value}
    model = {"max_rounds": 3, "params": {"min_data_in_leaf": 5}} | sections.pop("model", {})
    sections = {"folds": {"count": 2}} | sections
    return project.define(project.folder / "days", data=data, features=[*features], model=model, **sections)


def started(project, days=5, **job):
    deliver(project, *range(days))
    return define(project, **job).run()


def backfilled(project, start=None, end=None, **options):
    shutil.rmtree(out := project.folder / "backfilled", ignore_errors=True)
    backfill(load_job(project.job_file), str(out), project.runner, SILENT, start, end, **options)
    return read(out)


def of_days(rows, *numbers):
    return {n: row for n, row in rows.items() if n // 1000 in numbers}


def compact(project, table=None):
    """Into one file, in another order."""
    table = read(project.folder / "days") if table is None else table
    shutil.rmtree(project.folder / "days")
    project.write("days/all.parquet", table.take(np.random.default_rng(0).permutation(len(table))), 70)


def with_value(table, name, row, value):
    values = table[name].to_pylist()
    values[row] = value
    return table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))


def context_of(project):
    return Context(project.runner, SILENT, Location.parse(str(project.folder / "scratch")))


def test_a_range_has_a_full_builds_values_and_honest_predictions_and_changes_no_state(project, runner):
    started(project, engine=SEVERAL)
    deliver(project, 5)
    done(append(project))
    deliver(project, 6, 7)  # No append has seen these.
    before, project.runner = project.stored(), runner

    written = backfilled(project, "2024-03-02", "2024-03-08")

    assert project.stored() == before
    assert_as_built(written, of_days(fresh_rows(project.job_file, "n"), *range(1, 7)), "n")
    assert written.schema.names == read(project.folder / "appended").schema.names
    assert_honest(project.job_file, written, fitted := fitted_rows(project.job_file, by="n"), by="n")
    validated, never = (sum((fitted.get(n, 0) is None) is kind for n in fitted) for kind in (False, True))
    assert validated > 50 < never
    # The control: the final model says something else of the rows that it has seen.
    assert written["prediction"].to_pylist()[120:160] != final_predictions(project.job_file, written)[120:160]


def test_out_of_fold_encodings_agree_with_a_loop_after_a_file_has_changed(project):
    days = [day(number).append_column("part", pa.array(np.arange(40) % 3)) for number in range(3)]
    for number, table in enumerate(days[:2]):
        project.write(f"days/{number}.parquet", table)
    job = {"features": [{"count": "card"}, ENCODING], "folds": {"kind": "column", "column": "part"}}
    define(project, {"time": None}, **job).features()
    days[0] = with_value(days[0], "y", 0, 1 - days[0]["y"][0].as_py())
    project.write("days/0.parquet", days[0])
    project.write("days/2.parquet", days[2])

    rows = pa.concat_tables(days).to_pylist()
    expected = by_job.out_of_fold(job | {"data": {}}, {"train": rows}, rows)
    assert_same(backfilled(project).to_pylist(), expected)


def test_every_family_asks_the_state_as_it_did_in_a_full_build(project):
    project.write("days/0.parquet", families.events(150))
    sections = families.sections(families.entries(), [{"count": "card_count_5h", "window": "past"}, ENCODING])
    project.define(
        project.folder / "days", data={"id": "id", "time": "t", "time_unit": "s"}, engine=SEVERAL, **sections
    )
    project.features()
    project.write("days/1.parquet", families.events(60, seed=1, first_id=500))  # Among the earlier rows.

    expected = {id_: row for id_, row in fresh_rows(project.job_file).items() if -600 <= row["t"] < 90_000}
    assert_as_built(backfilled(project, -600, "90000"), expected)


@pytest.mark.parametrize(
    "job",
    [
        {"folds": {"kind": "stratified", "count": 3}, "features": [ENCODING | {"noise": 0.1}]},
        {"data": {"pooled": False}, "features": [{"frequency": "card"}, {"nunique": "shop", "by": "card"}, ENCODING]},
        {"data": {"padded": ["amount"]}, "features": [{"count": "card"}, {"scale": "amount"}]},
    ],
    ids=["stratified", "unpooled", "padded"],
)
def test_an_untimed_job_is_backfilled_whole_with_its_test_rows(project, job):
    deliver(project, 0, 1)
    project.write("tests/0.parquet", day(8))
    define(project, {"time": None, "test": "tests"} | job.get("data", {}), job["features"], folds=job.get("folds", {}))
    project.features()
    deliver(project, 2)
    project.write(
        "tests/1.parquet", day(9).set_column(4, "amount", pa.array([*day(8)["amount"].to_pylist()[:20], *range(20)]))
    )
    done(append(project, "--accept"))

    written, expected = backfilled(project), fresh_rows(project.job_file, "n")
    assert_as_built(written, {n: row | ({"y": None} if n >= 8000 else {}) for n, row in expected.items()}, "n")
    message = refused(project.command("backfill", "--from", "2024-03-01", "--out", project.folder / "o"))
    assert "--from: the job's rows have no time" in message


@pytest.mark.parametrize("id_", ["n", None])
@pytest.mark.parametrize("time", ["at", None])
def test_fitted_rows_are_known_after_a_correction_and_a_compaction(project, id_, time):
    started(project, data={"id": id_, "time": time}, features=[{"count": "card"}, ENCODING], engine=SEVERAL)
    fitted = fitted_rows(project.job_file, by="n")
    relabelled = with_value(day(4), "y", 3, 1 - day(4)["y"][3].as_py())
    project.write("days/04.parquet", with_value(relabelled, "amount", 5, 1.5))
    deliver(project, 5)
    assert_honest(project.job_file, backfilled(project), fitted, by="n")

    project.write("days/04.parquet", relabelled)
    compact(project)
    assert_honest(project.job_file, backfilled(project), fitted, by="n")
    project.features()  # The model is now of earlier tables.
    assert_honest(
        project.job_file, backfilled(project, *(["2024-03-04", "2024-03-07"] if time else [])), fitted, by="n"
    )


def test_a_row_that_may_be_a_fitted_one_gets_no_prediction(project):
    started(project, data={"id": None})
    compact(project, with_value(read(project.folder / "days"), "amount", 190, 1.5))

    fitted = fitted_rows(project.job_file, by="n")
    assert fitted[4030] is not None
    assert_honest(project.job_file, backfilled(project), fitted | {4030: None}, by="n")


def test_a_row_whose_time_was_corrected_in_its_place_gets_no_prediction(project):
    started(project, data={"id": None})
    fitted = fitted_rows(project.job_file, by="n")
    project.write(
        "days/04.parquet", with_value(day(4), "at", 30, day(4)["at"][30].as_py() + datetime.timedelta(seconds=1))
    )
    assert_honest(project.job_file, backfilled(project), fitted | {4030: None}, by="n")


def test_equal_rows_with_other_labels_keep_their_own_predictions(project, runner):
    rows = day(0, 100).select(["card", "amount", "y"])
    twins = rows.set_column(2, "y", pc.subtract(1, rows["y"]))
    project.write("days/0.parquet", pa.concat_tables([rows, twins, day(1, 100).select(rows.column_names)]))
    published = define(project, {"id": None, "time": None}, [ENCODING], engine=SEVERAL).run()
    expected = published.table("train").append_column("prediction", published.table("out_of_fold")["prediction"])
    compact(project)
    project.runner = runner

    order, names = [(name, "ascending") for name in rows.column_names], [*rows.column_names, "prediction"]
    assert (
        backfilled(project).sort_by(order).select(names).to_pydict()
        == expected.sort_by(order).select(names).to_pydict()
    )


def test_rows_outside_the_models_condition_and_unlabelled_ones_get_real_predictions(project):
    project.write("days/09.parquet", with_value(day(9), "y", 7, None))
    started(project, model={"where": "shop <> 'a'"})

    written = backfilled(project, explain=True)
    shops = dict(zip(written["n"].to_pylist(), written["shop"].to_pylist(), strict=True))
    fitted = {n: value for n, value in fitted_rows(project.job_file, by="n").items() if shops[n] != "a"}
    assert_honest(project.job_file, written, fitted, by="n")
    assert written["contribution_base"].is_null().to_pylist() == [n in fitted for n in shops]


def test_a_named_model_has_its_own_features_and_rows_and_gets_a_live_score(project):
    started(project, days=4)
    deliver(project, 4)
    define(project, features=[*LOOKING_BACK, {"count": "shop", "window": "1d"}])
    done(project.command("run", "--as", "wider"))
    deliver(project, 5, 6, 7)
    done(append(project))
    expected = fresh_rows(project.job_file, "n")

    assert_as_built(written := backfilled(project, model="wider"), expected, "n")
    assert_honest(project.job_file, written, fitted_rows(project.job_file, "wider", "n"), "wider", "n")
    current = backfilled(project)
    assert "shop_count_1d" not in current.column_names
    assert_honest(project.job_file, current, fitted_rows(project.job_file, by="n"), by="n")
    backfilled(project, model="wider")
    store = Store.of(load_job(project.job_file))
    logged = Counter(PredictionLog(store, None, []).read("predictions")["model"].to_pylist())
    assert logged == {store.named()["wider"].run: 3 * 40, store.published().model.run: 4 * 40}


@pytest.mark.parametrize("is_compacted", [False, True])
def test_rows_that_a_build_of_other_features_took_in_are_appended_with_predictions(project, is_compacted):
    started(project, features=LOOKING_BACK)
    deliver(project, 5)
    done(append(project))
    deliver(project, 6)
    expected = of_days(fresh_rows(project.job_file, "n"), 5, 6)
    define(project, features=[{"count": "shop", "window": "1d"}]).features()
    if is_compacted:
        compact(project)

    done(append(project))
    assert_as_built(written := read(project.folder / "appended"), expected, "n")
    assert_honest(project.job_file, written, {}, by="n")


def test_a_refresh_knows_the_rows_whose_id_has_been_renamed(project):
    started(project)
    deliver(project, 5)
    table = read(project.folder / "days")
    compact(project, table.rename_columns(["m", *table.column_names[1:]]))
    done(define(project, {"id": "m"}).command("refresh", "--accept"))
    done(append(project))
    assert sorted(read(project.folder / "appended")["m"].to_pylist()) == day(5)["n"].to_pylist()


def test_only_the_ranges_files_are_read_and_the_windows_of_a_build_are_not_asked_again(project, monkeypatch):
    started(project)
    deliver(project, 5, 6)
    done(append(project))
    opened, asked, read_run = set(), [], split_reader._read_run
    monkeypatch.setattr(split_reader, "_read_run", lambda run, w: opened.add(run[0].source.name) or read_run(run, w))
    project.runner = Watched(lambda job: asked.extend(n for op in job.execution.stage.operators for n in op.outputs))

    assert len(backfilled(project, "2024-03-03", "2024-03-04")) == 40
    assert (opened, asked) == ({"02.parquet"}, ["card_target"])
    backfilled(project, "2024-03-07")
    assert opened == {"02.parquet", "06.parquet"}
    assert "card_count_2d" in asked


def test_the_ends_are_read_as_the_job_reads_its_times(project):
    deliver(project, 0, 1, 2)
    define(project, {"time_zone": "America/New_York"}).features()
    second_day, noon = day(1)["n"].to_pylist(), day(1)["at"][20].as_py()

    for start, end in [
        ("2024-03-02", datetime.date(2024, 3, 3)),
        (datetime.datetime(2024, 3, 2), np.datetime64("2024-03-03")),
        (pd.Timestamp("2024-03-02 05:00", tz="UTC"), "2024-03-03T06:00+01:00"),
    ]:
        assert backfilled(project, start, end)["n"].to_pylist() == second_day
    assert backfilled(project, noon, "2024-03-03")["n"].to_pylist() == second_day[20:]
    assert backfilled(project, end=noon)["n"].to_pylist() == day(0)["n"].to_pylist() + second_day[:20]
    assert (nothing := backfilled(project, "2030-01-01")).num_rows == 0
    assert "card_target" in nothing.column_names
    said = done(project.command("backfill", "--to", "2024-01-01", "--out", project.folder / "none")).err
    assert f"The rows run from {day(0)['at'][0]} to {day(2)['at'][-1]}." in said
    for ends, message in [
        (["--from", "last week"], '--from: "last week" is no time'),
        (["--to", "20240301"], '--to: "20240301" is no time'),
        (["--from", "2024-03-02", "--to", "2024-03-01"], "is later than --to"),
    ]:
        assert message in refused(project.command("backfill", *ends, "--out", project.folder / "o"))


@pytest.mark.parametrize("id_", ["n", None])
def test_overlapping_ranges_and_appends_leave_each_row_once(project, id_):
    started(project, days=3, data={"id": id_})
    deliver(project, 3, 4)
    done(append(project))
    deliver(project, 5)

    for start, end in (
        ("2024-03-02", "2024-03-05T12:00"),
        ("2024-03-03T12:00", None),
        ("2024-03-02", "2024-03-05T12:00"),
    ):
        keyfold.backfill(project.job_file, project.folder / "appended", start=start, end=end)
    done(append(project))
    assert (
        sorted(read(project.folder / "appended")["n"].to_pylist())
        == read(project.folder / "days")["n"].to_pylist()[40:]
    )


def test_a_backfill_does_not_wait_for_a_writer_and_score_names_it(project):
    started(project)
    with Store.of(load_job(project.job_file)).locked():
        ended = done(project.command("backfill", "--out", project.folder / "all"))
    assert "Wrote 200 rows" in ended.out
    assert f"and {read(project.folder / 'all')['prediction'].null_count} have none" in ended.err
    message = refused(project.command("score", project.folder / "days/01.parquet", "--out", project.folder / "o"))
    assert "`keyfold backfill`" in message


@pytest.mark.parametrize("name", sorted(folder.name for folder in STORED.glob("format-*")))
def test_a_stored_run_gives_its_out_of_fold_predictions(name, tmp_path):
    project = copy_of(name, tmp_path)
    validated = project.show().table("out_of_fold")
    id_, target = validated.column_names[0], load_job(project.job_file).job.data.target
    fitted = {row[id_]: row["prediction"] for row in validated.to_pylist() if row[target] is not None}

    written = backfilled(project)
    assert len(written) > len(validated)
    assert_honest(project.job_file, written, fitted, by=id_)


def test_a_model_whose_tables_an_earlier_release_has_pruned_still_predicts_no_fitted_row(project):
    started(project)
    tables = project.show().path("train").parent
    project.train()
    fitted = fitted_rows(project.job_file, by="n")
    project.features()
    shutil.rmtree(tables)
    assert_honest(project.job_file, backfilled(project), fitted, by="n")


@pytest.mark.parametrize("features", [[*LOOKING_BACK, ENCODING], [{"count": "shop"}]], ids=["same", "other"])
def test_a_later_build_gets_a_models_own_columns_for_some_of_its_rows(project, features):
    started(project, engine=SEVERAL)
    deliver(project, 5)
    expected, fitted = fresh_rows(project.job_file, "n"), fitted_rows(project.job_file, by="n")
    ids = define(project, features=features, engine=SEVERAL).features().values("n")
    served, places = serving(load_job(project.job_file)), np.arange(3, 240, 7, dtype=np.int32)

    names = ["n", "card_count_2d", "card_target"]
    seen = seen_by_model(served, served.published.features, places, names, context_of(project))
    assert seen.places.tolist() == places.tolist()
    assert_same(pa.table(seen.columns).to_pylist(), [{n: expected[ids[at]][n] for n in names} for at in places])
    assert seen.is_fitted.tolist() == [ids[at] in fitted for at in places]
    assert [None if np.isnan(value) else value for value in seen.out_of_fold] == [fitted.get(ids[at]) for at in places]


@pytest.mark.parametrize("id_", ["n", None])
def test_a_model_has_lost_rows_only_if_they_are_in_no_file(project, id_):
    started(project, data={"id": id_})

    def have_lost():
        project.features()
        job_file = load_job(project.job_file)
        saved = open_state(job_file, manifest := Store.of(job_file).published())
        return fitted_on_rows_that_are_gone(job_file, [manifest.model], saved, context_of(project))

    deliver(project, 5)
    compact(project)
    assert not have_lost()
    table = pq.read_table(project.folder / "days/all.parquet")
    compact(project, table.filter(pc.not_equal(table["n"], 5003)))  # The model never had it.
    assert not have_lost()
    compact(project, table.filter(pc.not_equal(table["n"], 2003)))
    assert len(have_lost()) == 1


@pytest.mark.parametrize(
    ("job", "steps"),
    [
        (
            {"id": "random", "version": True, "reports": True, "logins": "id", "target": True, "windows": True},
            [["new", "train", 0, "append"], ["late", "reports", 1, "wait"], ["other_version", "train", 1, "wait"]],
        ),
        (
            {"id": "text", "devices": True, "shops": True, "feature as key": True, "format": "parquet and csv"},
            [["resend_part", "train", 0, "append"], ["correct", "shops", 0, "wait"], ["late", "test", 0, "wait"]],
        ),
    ],
)
def test_histories_with_other_tables(job, steps):
    backfills.play({"job": job | {"time": "seconds", "model": True}, "steps": steps})
