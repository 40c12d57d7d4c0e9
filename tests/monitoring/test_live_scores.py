"""Past predictions are scored as their labels arrive."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics

from keyfold.io.location import Location
from keyfold.monitoring import PREDICTION_LOG, prediction_log
from tests.batches import append, done
from tests.monitoring.shop import ROWS, define_shop, payments, write_day


def score_day(project, day, rows=None, *options):
    (payments(day) if rows is None else rows).drop(columns="y").to_parquet(project.folder / "batch.parquet")
    done(project.command("score", project.folder / "batch.parquet", "--out", project.folder / "scores", *options))
    return pd.read_parquet(project.folder / "scores")


def live(project):
    return project.show().overview["live"]


def logged(project, kind):
    files = (project.folder / "out" / PREDICTION_LOG).glob(f"{kind}-*")
    return sum(len(pa.ipc.open_stream(file.read_bytes()).read_all()) for file in files)


def test_scored_appended_and_test_rows_get_their_real_score_beside_that_of_the_model_which_made_them(project):
    first = define_shop(project, days=4, test=payments(4).drop(columns="y"), keep=1).run()
    predicted = {4: first.table("predictions").to_pandas(), 5: score_day(project, 5)}
    assert live(project) is None
    second = define_shop(project, days=6, keep=1).run()
    write_day(project, 6)
    done(append(project))
    predicted[6] = pd.read_parquet(project.folder / "appended")

    def check():
        periods = live(project)["periods"]
        assert [period["period"] for period in periods] == ["2024-01-05", "2024-01-06", "2024-01-07"]
        for period, (day, rows), model in zip(periods, predicted.items(), [first, first, second], strict=True):
            assert period["score"] == pytest.approx(metrics.roc_auc_score(payments(day)["y"], rows["prediction"]))
            assert period["validated"] == pytest.approx(model.metrics["auc"])
            assert (period["rows"], period["mean_label"]) == (ROWS, pytest.approx(payments(day)["y"].mean()))
        return f"{periods[-1]['score']:.4f}"

    assert check() in project.command("show").out
    done(project.command("refresh", "--accept"))
    assert check() in project.show().path("report").read_text(encoding="utf-8")


def test_rows_that_left_the_inputs_are_forgotten_and_those_that_wait_for_labels_are_not(project):
    define_shop(project, days=4, keep=1).run()
    write_day(project, 4)
    done(append(project))
    score_day(project, 5)
    write_day(project, 4, payments(4)[10:])
    done(project.command("refresh", "--accept"))
    assert (logged(project, "predictions"), logged(project, "labels")) == (2 * ROWS - 10, ROWS - 10)


def test_a_file_that_was_appended_and_withdrawn_again_is_forgotten(project):
    define_shop(project, days=4, keep=1).run()
    write_day(project, 4)
    done(append(project))
    (project.folder / "days/04.parquet").unlink()
    done(append(project))
    done(project.command("refresh"))
    assert (logged(project, "predictions"), logged(project, "labels")) == (0, 0)


def test_a_batch_whose_ids_start_again_meets_no_other_rows_labels(project):
    define_shop(project, days=2, data={"time": None}).run()
    score_day(project, 2, payments(2).assign(id=np.arange(ROWS) + 3000))
    write_day(project, 3)
    project.run()
    assert live(project) is None


def test_large_batches_are_sampled_alike_on_both_sides(project, monkeypatch):
    monkeypatch.setattr(prediction_log, "MOST_BATCH_ROWS", 100)
    define_shop(project, days=4).run()
    write_day(project, 4)
    done(append(project))
    assert 70 < live(project)["overall"]["rows"] == logged(project, "predictions") < 130


@pytest.mark.parametrize("kind", ["classes", "exposure"])
def test_other_targets_are_scored_as_they_were_validated(project, kind):
    def rows(day):
        made = payments(day).assign(years=lambda rows: 0.5 + rows["id"] % 3)
        return made.assign(y=np.where(made["y"], "fraud", made["note"])) if kind == "classes" else made

    define_shop(project, days=0, data={"classes": True} if kind == "classes" else {"exposure": "years"})
    for day in range(4):
        write_day(project, day, rows(day))
    project.run()
    write_day(project, 4, rows(4))
    done(append(project))
    out = pd.read_parquet(project.folder / "appended")
    if kind == "classes":
        expected = metrics.log_loss(out["y"], out[["probability_a", "probability_b", "probability_fraud"]])
    else:
        rates = out["y"] / out["years"], out["prediction"] / out["years"]
        expected = metrics.mean_poisson_deviance(*rates, sample_weight=out["years"])
    assert live(project)["overall"]["score"] == pytest.approx(expected)


def test_labels_that_come_in_a_corrected_file_count(project):
    define_shop(project, days=4).run()
    write_day(project, 4, payments(4).assign(y=pd.NA).astype({"y": "Int64"}))
    done(append(project))
    assert live(project) is None
    write_day(project, 4)
    done(append(project))
    predictions = pd.read_parquet(project.folder / "appended")["prediction"]
    assert live(project)["overall"]["score"] == pytest.approx(metrics.roc_auc_score(payments(4)["y"], predictions))


@pytest.mark.parametrize("family", ["target", "count"])
def test_labels_from_a_table_count_once_they_are_final(project, family):
    def deliver(day):
        write_day(project, day, (rows := payments(day)).drop(columns="y"))
        frauds = rows[rows["y"] == 1]
        project.write(f"chargebacks/{day}.parquet", frauds[["id"]].assign(at=frauds["t"] + pd.Timedelta("1min")))

    labels = {"from": "chargebacks", "default": 0, "final_after": "1d"}
    tables = {"chargebacks": {"path": "chargebacks", "time": "at", "derive": {"y": "1"}}}
    for day in range(8):
        deliver(day)
    define_shop(project, days=0, data={"labels": labels}, tables=tables, features=[{family: "card"}]).run()
    deliver(8)
    done(append(project))
    predictions = pd.read_parquet(project.folder / "appended")["prediction"]
    assert live(project) is None
    deliver(9)
    # An append reads earlier rows' labels only if a feature needs them.
    done(append(project) if family == "target" else project.command("refresh", "--accept"))
    first = live(project)["periods"][0]
    known = first["rows"]  # All but the last one or two, which are not yet a day old.
    assert known >= ROWS - 2
    assert first["score"] == pytest.approx(metrics.roc_auc_score(payments(8)["y"][:known], predictions[:known]))


def models(project):
    return {model["name"]: model for model in project.show().overview["models"]}


def auc_of(day, rows):
    return pytest.approx(metrics.roc_auc_score(payments(day)["y"], rows["prediction"]))


@pytest.mark.parametrize("time", ["t", None])
def test_a_challenger_in_shadow_has_its_own_score_and_leaves_the_champions(project, time):
    """Without a time a row is logged by its other columns, and the challenger has one more."""
    define_shop(project, days=4, data={"time": time}).run()
    predicted = {"current": score_day(project, 4)}
    project.write("cards.parquet", {"card": np.arange(500, 900), "bank": np.arange(400) % 7})
    data = {"time": time, "join": {"table": "cards.parquet", "key": "card"}}
    define_shop(project, days=0, data=data, features=[{"count": "bank"}], model={"drop": ["amount"]})
    done(project.command("run", "--as", "blind"))
    predicted["blind"] = score_day(project, 4, None, "--model", "blind")
    write_day(project, 4)
    done(append(project, "--model", "blind"))

    def check():
        found = models(project)
        for name, rows in predicted.items():
            assert (found[name]["live"], found[name]["live_rows"]) == (auc_of(4, rows), ROWS)
        assert live(project)["overall"]["score"] == found["current"]["live"] > found["blind"]["live"] + 0.1
        return found

    found = check()
    scores = {"rows": ROWS, "score": found["blind"]["live"], "current": found["current"]["live"]}
    assert found["blind"]["live_beside_current"] == scores
    assert (found["current"]["features"], found["blind"]["features"]) == (["card_count"], ["bank_count"])
    assert "1: +bank_count -card_count" in project.command("show").out
    done(project.command("features"))
    check()
    done(project.command("promote", "blind"))
    assert live(project)["overall"]["score"] == auc_of(4, predicted["current"])
    assert [(name, model["current"]) for name, model in models(project).items()] == [("blind", True), (None, False)]


def test_each_models_predictions_of_the_test_table_are_its_own(project):
    first = define_shop(project, days=4, test=payments(4).drop(columns="y")).run()
    done(project.command("run", "--as", "blind", "--set", "model.drop=amount"))
    second = pd.read_parquet(project.folder / "out/runs" / models(project)["blind"]["run"] / "predictions")
    define_shop(project, days=5).features()
    assert models(project)["blind"]["live"] == auc_of(4, second)
    first = auc_of(4, first.table("predictions").to_pandas())
    assert (models(project)["current"]["live"], live(project)["overall"]["score"]) == (first, first)


def test_a_log_that_names_no_model_still_counts_for_the_current_ones(project):
    define_shop(project, days=4).run()
    old = score_day(project, 4)
    [file] = (project.folder / "out" / PREDICTION_LOG).glob("predictions-*")
    entries = prediction_log.read_table(place := Location.parse(str(file)))
    prediction_log.write_table(entries.drop_columns(["model", "is_shadow"]), place)
    new = score_day(project, 5)
    define_shop(project, days=6).features()
    assert [period["score"] for period in live(project)["periods"]] == [auc_of(4, old), auc_of(5, new)]
    assert models(project)["current"]["live"] == auc_of(5, new)


def test_a_backfill_fills_gaps_and_replaces_no_prediction_that_was_made_at_the_time(project):
    define_shop(project, days=4).run()
    done(project.command("run", "--as", "encoded", "--set", "features=[{target: card}]"))
    write_day(project, 4)
    done(append(project))
    at_the_time = auc_of(4, pd.read_parquet(project.folder / "appended"))
    done(project.command("promote", "encoded"))
    done(project.command("backfill", "--from", "2024-01-01", "--to", "2024-01-06", "--out", project.folder / "again"))
    found, again = models(project)["encoded"], pd.read_parquet(project.folder / "again").sort_values("id")[-ROWS:]
    assert (found["live"], found["live_rows"], found["live_rows_with_hindsight"]) == (auc_of(4, again), ROWS, ROWS)
    assert live(project)["overall"]["score"] == at_the_time
    assert "encoded may score too well" in project.command("show").out
