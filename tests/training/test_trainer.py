import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from tests.harness import SEVERAL, Project
from tests.tables import payments

QUICK = {"max_rounds": 25, "params": {"learning_rate": 0.3, "feature_fraction": 1, "min_data_per_group": 10}}
FEATURES = [{"target": "card"}, {"count": "pair"}, {"aggregate": "amount", "by": "card"}]


def define(project, amounts=False, **sections):
    sections = {"keys": {"pair": ["card", "shop"]}, "features": FEATURES, "model": QUICK, "engine": SEVERAL} | sections
    train, test = payments(1500, amounts=amounts)
    return project.define(train.drop_columns("part"), test, {"id": "id"}, **sections)


def colours(rows=600):
    """The label is 1 for green and for a missing colour."""
    random = np.random.default_rng(0)
    colour = random.choice(np.array(["red", "green", "blue", None]), rows).tolist()
    return {"colour": colour, "noise": random.random(rows), "y": [int(name in ("green", None)) for name in colour]}


@pytest.mark.parametrize(
    ("amounts", "names", "metric", "oracle"),
    [
        (False, {"auc", "gini", "average_precision", "logloss", "f1", "accuracy", "rmse", "mae"}, "auc", roc_auc_score),
        (True, {"gini", "rmse", "mae"}, "rmse", root_mean_squared_error),
    ],
)
def test_the_score_is_that_of_the_out_of_fold_predictions(project, amounts, names, metric, oracle):
    published = define(project, amounts).run()
    rows = published.table("out_of_fold").to_pandas()
    assert rows["id"].tolist() == published.values("id")
    assert rows["prediction"].isna().equals(rows["y"].isna())
    scores = [oracle(fold["y"], fold["prediction"]) for _, fold in rows.dropna().groupby("fold")]
    assert (set(published.metrics), published.overview["model"]["metric"], len(scores)) == (names, metric, 5)
    assert published.metrics[metric] == pytest.approx(np.mean(scores))
    assert published.overview["model"]["scores"][metric]["spread"] == pytest.approx(np.std(scores, ddof=1))
    assert published.metrics["gini"] > 0.35


@pytest.mark.parametrize("amounts", [False, True])
def test_predictions_follow_the_test_rows_on_the_scale_of_the_target(project, amounts):
    published = define(project, amounts).run()
    predictions, test = published.table("predictions").to_pandas(), published.table("test").to_pandas()
    assert list(predictions) == ["id", "prediction"]
    assert predictions["id"].equals(test["id"])
    assert predictions["prediction"].corr(test["card"] % 3) > 0.7
    assert predictions["prediction"].mean() == pytest.approx(published.table("train").to_pandas()["y"].mean(), rel=0.2)
    assert amounts or predictions["prediction"].between(0, 1).all()


def test_text_is_learned_as_categories_whose_codes_are_saved(project):
    test = {"noise": [0.5] * 5, "colour": ["red", "green", None, "blue", "unseen"]}
    published = project.define(colours(), test, model=QUICK | {"metric": "logloss"}).run()
    assert published.metrics["auc"] == 1
    assert np.round(published.values("prediction", "predictions")[:4]).tolist() == [0, 1, 1, 0]
    assert set(published.model_inputs()["colour"]) == {"red", "green", "blue", None}
    importances = published.table("importances").to_pydict()
    assert importances["feature"] == ["colour", "noise"]
    assert importances["importance"] == pytest.approx([1, 0], abs=0.01)


def test_a_test_table_with_other_column_order_or_few_categories_predicts_the_same(project):
    every = project.define(colours(), {"colour": ["blue", "green", "red"], "noise": [0.5] * 3}, model=QUICK).run()
    few = {"noise": [0.5] * 2, "colour": pa.array(["red", "green"]).dictionary_encode(), "y": ["dummy"] * 2}
    some = project.define(colours(), few, model=QUICK).run()
    _, green, red = every.values("prediction", "predictions")
    assert some.values("prediction", "predictions") == [red, green]
    assert red < green
    assert some.model_inputs() == every.model_inputs()


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_odd_column_names_work_everywhere_and_are_kept(tmp_path, runner, suffix):
    names, table = ["distance, km", "a.b", "[x]", "größe", "a b", "a_b", 'q":{}'], colours()
    table |= {name: np.arange(600) % (3 + place) for place, name in enumerate(names)}
    project = Project(tmp_path, runner)
    file = project.write(f"train.{suffix}", table)
    test = project.write(f"test.{suffix}", table | {"noise": table["noise"] / 2})
    features = [{"target": names}, {"aggregate": "distance, km", "by": "[x]"}]
    published = project.define(file, test, derive={"sum: [2]": '"a.b" + größe'}, features=features).run()
    made = ["sum: [2]", *(f"{name}_target" for name in names), "distance, km_mean_by_[x]"]
    assert published.table("train").column_names == [*table, *made, "fold"]
    assert set(published.values("feature", "importances")) == {*table, *made} - {"y"}
    assert published.values("sum: [2]") == (table["a.b"] + table["größe"]).tolist()


def test_unlabelled_rows_are_not_fitted_on(project):
    table = colours()
    table["y"][100:] = [None if label else 0 for label in table["y"][100:]]  # As zeros they would outvote the ones.
    model = {"max_rounds": 25, "metric": "logloss", "params": QUICK["params"] | {"min_data_in_leaf": 5}}
    published = project.define(table, {"colour": ["green"], "noise": [0.5]}, model=model).run()
    assert published.values("prediction", "predictions")[0] > 0.8


def test_the_label_id_time_fold_keys_and_dropped_columns_are_not_inputs(project):
    folds = {"kind": "column", "column": "part"}
    train, test = payments()
    test = test.append_column("part", pa.array([0] * len(test)))
    train, test = (table.drop_columns("items").append_column("day", table["id"]) for table in (train, test))
    sections = {"keys": {"pair": ["card", "shop"]}, "features": [{"count": "pair"}], "model": {"drop": ["amount"]}}
    published = project.define(train, test, {"id": "id", "time": "day", "pooled": True}, folds=folds, **sections).run()
    assert list(published.model_inputs()) == ["card", "shop", "pair_count"]


def test_a_run_is_repeatable_and_equals_features_then_train(project):
    model = {"max_rounds": 15, "params": {"feature_fraction": 0.5}}
    first = define(project, model=model).run()
    define(project, model=model, engine={"split_rows": 700, "buckets": 1}).features()
    second = project.train()
    assert first.path("model") != second.path("model")
    assert first.metrics == second.metrics
    assert first.table("predictions").equals(second.table("predictions"))
    assert first.metrics != define(project, model=model | {"seed": 1}).train().metrics


@pytest.mark.parametrize(
    "change",
    [
        {"features": [{"target": "card", "smoothing": 1}, *FEATURES[1:]]},
        {"keys": {"pair": ["card", "items"]}},
        {"folds": {"seed": 1}},
        {"derive": {"d": "1"}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_train_refuses_changed_feature_definitions(project, change):
    define(project).features()
    assert f'"{next(iter(change))}" changed' in define(project, **change).refusal("train")


def test_a_models_predictions_are_not_shown_beside_other_features(project):
    first = define(project).run()
    published = define(project, features=[{"count": "card"}]).features()
    assert published.metrics == first.metrics
    assert set(published.overview["paths"]).isdisjoint({"out_of_fold", "predictions"})


@pytest.mark.parametrize(
    ("amounts", "model", "cause"),
    [
        (True, {"metric": "auc"}, "auc needs a target of 0 and 1"),
        (False, {"params": {"num_leafs": 3}}, "model.params.num_leafs"),
        (False, {"params": {"num_leaves": 1}}, "num_leaves"),
        (False, {"params": {"objective": "multiclass", "num_class": 2}}, "model.params"),
        (False, {"params": {"monotone_constraints": [1, 0]}}, "by column name"),
        (False, {"params": {"learning_rate": "fast"}}, "model.params"),
        (False, {"kind": "linear"}, "does not predict classes"),
        (False, {"kind": "two_stage"}, "is for amounts"),
        (False, {"kind": "stack", "members": ["ridge", {"kind": "svm", "params": {"c": 1}}]}, "members[1].params.c"),
        (False, {"kind": "stack", "members": ["ridge", {"knid": "svm"}]}, 'Did you mean "kind"?'),
        (True, {"imbalance": "under"}, "is for classes"),
        (True, {"objective": "poisson"}, "negative"),
        (False, {"drop": ["amuont"]}, 'Did you mean "amount"?'),
    ],
)
def test_a_model_section_that_does_not_fit_is_refused(project, amounts, model, cause):
    assert cause in define(project, amounts, model=model).refusal("run")


def test_a_sample_has_its_share_of_every_fold_where_the_ids_are_the_rows_numbers(project):
    random = np.random.default_rng(0)
    rows = {"id": np.arange(3000), "x": random.random(3000), "y": (random.random(3000) < 0.1).astype(int)}
    validated = (
        project.define(rows, data={"id": "id"}, model={"memory": 150_000}).run().table("out_of_fold").drop_null()
    )
    by_fold = np.bincount(validated.filter(validated["y"].to_numpy() == 0)["fold"], minlength=5)
    assert by_fold.min() > 0.7 * by_fold.max()
