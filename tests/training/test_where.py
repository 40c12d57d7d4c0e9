"""`model.where` chooses the rows to fit on and validate, and leaves the features alone."""

import numpy as np
import pandas as pd
import pytest

from keyfold.io.location import Location
from keyfold.training.where import left_out
from tests.batches import done, score

ROWS = 900


def payments():
    """`x` tells the label one way on the web, and the other way at the till."""
    random = np.random.default_rng(0)
    x, is_web = random.normal(size=ROWS), random.random(ROWS) < 0.5
    return pd.DataFrame(
        {
            "id": np.arange(ROWS),
            "t": 1_700_000_000 + 600 * np.arange(ROWS),
            "card": random.integers(0, 60, ROWS),
            "part": np.arange(ROWS) % 3,
            "channel": np.where(is_web, "web", np.where(random.random(ROWS) < 0.2, None, "till")),
            "x": x,
            "y": (np.where(is_web, x, -x) + random.normal(0, 0.5, ROWS) > 0).astype(int),
        }
    )


def define(project, rows=None, data=None, model=None, **sections):
    model = {"where": "channel = 'web'", "drop": ["channel"], "max_rounds": 5} | (model or {})
    usual = {"features": [{"target": "card"}], "folds": {"count": 3}, "engine": {"split_rows": 400}}
    return project.define(rows, data={"id": "id"} | (data or {}), model=model, **usual | sections)


@pytest.mark.parametrize(
    ("folds", "model"),
    [
        ({"kind": "random"}, {"kind": "stack", "members": ["logistic", "lightgbm"]}),
        ({"kind": "stratified"}, {"imbalance": "under", "screen": {"drop": ["constant", "chi_square"]}}),
        ({"kind": "group", "by": "card"}, {}),
        ({"kind": "column", "column": "part"}, {"memory": 50_000}),
        ({"kind": "forward"}, {}),
    ],
    ids=lambda settings: settings.get("kind", ""),
)
def test_only_the_chosen_rows_are_fitted_and_validated(project, folds, model):
    rows, data = payments(), {"time": "t"} if folds["kind"] == "forward" else {}
    published = define(project, rows, data, model, folds=folds | {"count": 3}).run()
    predicted, is_web = published.table("out_of_fold").to_pandas()["prediction"], rows["channel"] == "web"
    assert predicted[~is_web].isna().all()
    assert predicted[is_web].notna().mean() > (0.4 if data or "memory" in model else 0.999)
    assert published.metrics["auc"] > 0.8  # A model of all rows can make nothing of `x`.
    assert f"{is_web.sum()} rows where" in published.path("report").read_text(encoding="utf-8")
    folder = Location.parse(str(published.path("model").parent))
    assert np.array_equal(np.concatenate([left_out(folder, file.name) for file in published.files("train")]), ~is_web)


def test_without_features_it_gives_the_model_that_leaving_the_rows_out_does(project):
    rows = payments().assign(shop=lambda rows: rows["channel"].fillna("") + (rows["card"] % 7).astype(str))
    chosen = define(project, rows, features=[]).run()
    scores, inputs = chosen.metrics, chosen.model_inputs()
    filtered = define(project, data={"where": "channel = 'web'"}, model={"where": None}, features=[]).run()
    assert (scores, inputs) == (filtered.metrics, filtered.model_inputs())


def test_target_encodings_use_the_labels_of_the_other_rows_and_never_a_validated_one(project):
    """Each card has one chosen row, so all that can be learned of it comes from the rows that are left out."""
    random, cards = np.random.default_rng(0), np.arange(ROWS) // 3
    rows = pd.DataFrame({"id": np.arange(ROWS), "card": cards, "channel": np.tile(["web", "till", "till"], ROWS // 3)})
    model = {"drop": ["channel", "card"]}
    assert define(project, rows.assign(y=random.integers(0, 2, ROWS)[cards]), model=model).run().metrics["auc"] > 0.9
    assert define(project, rows.assign(y=random.integers(0, 2, ROWS)), model=model).run().metrics["auc"] < 0.6


def test_a_change_only_retrains_unless_it_names_a_column_that_was_not_published(project):
    data = {"columns": ["card", "x"]}
    first = define(project, payments(), data, {"where": "x > -9"}).run()
    done(define(project, None, data, {"where": "card_target > 0 and x > -2"}).command("refresh"))
    assert project.show().path("train") == first.path("train")
    assert project.show().path("model") != first.path("model")

    assert "run `keyfold refresh`" in define(project, None, data, {"drop": []}).refusal("train")
    assert "where channel = 'web'" in done(project.command("refresh")).out
    assert project.show().metrics["auc"] > 0.8
    assert "channel" not in project.show().model_inputs()
    batch = project.write("batch.parquet", {"id": [-1], "card": [1], "x": [2.0]})
    assert score(project, batch)["prediction"][0].as_py() > 0.5


def test_the_task_follows_from_the_chosen_labels(project):
    rows = payments().assign(y=lambda rows: rows["y"] * np.exp(rows["x"]))
    assert "deviance" in define(project, rows, model={"where": "y > 0", "objective": "gamma"}).run().metrics
    rows = payments().assign(
        y=lambda rows: np.where(rows["channel"] == "web", rows["y"].map({0: "no", 1: "yes"}), "other")
    )
    assert define(project, rows).run().metrics["accuracy"] > 0.8
    rows = payments().assign(y=lambda rows: np.where(rows["channel"] == "web", rows["y"], -1))
    assert define(project, rows).run().metrics["auc"] > 0.8


def test_check_names_its_fault_with_the_others(project):
    define(project, payments(), model={"where": "chanel = 'web'"}, features=[{"count": "crad"}])
    message = project.refusal("check")
    assert 'model.where: no column named "chanel". Did you mean "channel"?' in message
    assert "features[0]" in message
    assert "Write a condition" in define(project, model={"where": "x + 1"}).refusal("check")
    done(define(project, model={"where": "channel_is_web = 1"}, features=[{"one_hot": "channel"}]).command("check"))


@pytest.mark.parametrize(
    ("where", "cause"),
    [("false", "no labelled training row"), ("y = 1", "one value"), ("fold = 0", "all in one fold")],
)
def test_too_few_rows_are_refused(project, where, cause):
    assert cause in define(project, payments(), model={"where": where}).refusal("run")
    assert not (project.folder / "out/current.json").exists()
