"""Each kind of model, on a matrix in memory and through a published run."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import skops.io
from sklearn.metrics import r2_score, roc_auc_score

from keyfold.io.location import Location
from keyfold.training.folds import in_memory
from keyfold.training.learners import boosting, saving
from keyfold.training.learners.narrowing import Narrowed
from keyfold.training.matrix import ModelInput
from tests.batches import read
from tests.harness import InputError, Project, process
from tests.problems import BINARY, FAST, TASKS, learner, problem
from tests.tables import payments

KINDS = {
    "lightgbm": (FAST, TASKS),
    "xgboost": (FAST, TASKS),
    "catboost": (FAST, TASKS),
    "random_forest": ({"params": {"n_estimators": 8}}, ["multiclass", "amount"]),
    "linear": ({}, ["amount", "poisson"]),
    "ridge": ({}, ["binary", "amount"]),
    "logistic": ({}, ["binary"]),
    "naive_bayes": ({}, ["binary"]),
    "qda": ({}, ["multiclass"]),
    "svm": ({}, ["binary", "amount"]),
    "neural_network": ({"params": {"max_iter": 15, "learning_rate_init": 0.02}}, ["binary", "amount"]),
    "per_column": ({}, ["multiclass", "poisson"]),
    "two_stage": (FAST, ["poisson"]),
    "average": ({"members": [FAST, "naive_bayes"]}, ["binary"]),
    "stack": ({"members": [FAST, "ridge"]}, ["binary", "amount"]),
}


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, (_, names) in KINDS.items() for name in names])
def test_each_kind_learns_and_loads_again(tmp_path, kind, name):
    fold, folder = problem(name).inner()[0], Location.parse(str(tmp_path))
    model, rows = learner(kind=kind, **KINDS[kind][0]).fit(fold), fold.matrix()[fold.validated]
    predictions, labels = model.predict(rows, 1), fold.labels[fold.validated]
    if fold.task.class_count:
        assert roc_auc_score(labels, predictions, multi_class="ovr") > 0.8
        assert predictions.mean(axis=0) == pytest.approx(fold.constant(), abs=0.06)
    else:
        assert r2_score(labels, predictions) > 0.55
    assert (model.importances(3).argmin(), model.importances(3).sum()) == (2, pytest.approx(1))
    saved = json.loads(json.dumps(saving.save(model, folder)))
    np.testing.assert_array_equal(saving.load(saved, folder).predict(rows, 1), predictions)


@pytest.mark.slow
def test_a_blend_of_every_library_scores_the_same_in_a_new_process(project):
    train, test = payments(400, 50)
    model = {"kind": "average", "members": ["lightgbm", "xgboost", "catboost", "logistic"], "max_rounds": 3}
    published = project.define(train.drop_columns("part"), test, model=model, folds={"count": 2}).run()
    batch, out = project.write("batch.parquet", test), project.folder / "scored"
    ended = process(sys.executable, "-m", "keyfold", "score", project.job_file, batch, "--out", out)
    assert ended.status == 0, ended.err
    assert read(out)["prediction"].to_pylist() == published.values("prediction", "predictions")


def test_a_saved_model_of_a_type_that_is_not_listed_is_not_loaded():
    model = replace(learner(kind="logistic").fit(problem()), pipeline=skops.io.dumps(Project("folder", None)))
    with pytest.raises(InputError, match="Project"):
        model.predict(np.zeros((1, 3), np.float32), 1)


def test_a_missing_extra_is_refused_before_any_work(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "catboost", None)
    assert "keyfold[catboost]" in project.define(payments()[0], model={"kind": "catboost"}).refusal("check")


@pytest.mark.parametrize("method", ["weights", "under", "over", "smote"])
def test_probabilities_are_corrected_after_rebalancing(method):
    whole = problem(rows=6000, cut=2.5)
    folds = whole.inner()
    validated = learner(imbalance=method, max_rounds=40, params={"num_leaves": 4, "learning_rate": 0.3}).validate(folds)
    final = validated.learner.fit(whole)
    for predictions in np.concatenate(validated.predictions), final.predict(whole.matrix(), 1):
        assert predictions.mean() == pytest.approx(whole.labels.mean(), rel=0.25)
    assert final.model.predict(whole.matrix(), 1).mean() > 2 * whole.labels.mean()


@pytest.mark.parametrize("search", ["grid", "random", "bayesian"])
def test_a_search_finds_the_better_parameters(search):
    tune = {"search": search, "trials": 6, "space": {"min_data_in_leaf": [500, 10]}}
    folds = problem().inner()
    validated = learner(tune=tune, max_rounds=4, params={"min_data_in_leaf": 400}).validate(folds)
    assert validated.tuned == {"min_data_in_leaf": 10}
    assert validated.merit(folds) > 0.8


def test_a_search_out_of_time_keeps_the_untuned_model():
    validated = learner(tune={"time": "0s", "trials": 10_000}, max_rounds=2).validate(problem().inner())
    assert validated.tuned == {}


def test_folds_too_large_to_boost_in_step_take_the_rounds_of_the_last(monkeypatch):
    folds, boosted = problem().inner(), learner(max_rounds=60, **FAST)
    rounds = boosted.validate(folds[-1:]).rounds
    monkeypatch.setattr(boosting, "IN_STEP_BYTES", 1)
    validated = boosted.validate(folds)
    assert validated.rounds == rounds < 60
    for fold, predictions in zip(folds, validated.predictions, strict=True):
        assert validated.learner.fit(fold).predict(fold.matrix()[fold.validated], 1) == pytest.approx(predictions)


def test_each_fold_may_have_columns_of_its_own():
    folds = problem().inner()
    validated = Narrowed(learner(), lambda fold: [2] if fold.validated[0] else [0, 1]).validate(folds)
    merits = [fold.judge()(own) for fold, own in zip(folds, validated.predictions, strict=True)]
    assert merits[0] > 0.85 > 0.6 > max(merits[1:])


def test_a_monotone_constraint_goes_by_name():
    model = learner(params={"monotone_constraints": {"x": -1}}).fit(problem())
    assert (np.diff(model.predict(np.array([[x, 0, 0.5] for x in (-2, 0, 2)], np.float32), 1)) <= 0).all()
    with pytest.raises(InputError, match='"colour" is a category'):
        learner(params={"monotone_constraints": {"colour": 1}}).fit(problem())


def test_a_model_for_each_column_beats_one_booster_where_columns_are_independent():
    """A column tells of the label only in rows where its count is above 1, as in Santander's table."""
    random, rows, width = np.random.default_rng(0), 3000, 20
    labels, repeats = random.random(rows) < 0.3, random.random((rows, width)) < 0.5
    values = random.normal(size=(rows, width)) + 0.5 * repeats * labels[:, None]
    inputs = [ModelInput(name=f"v{n}{end}", about=f"v{n}") for end in ("", "_count") for n in range(width)]
    fold = in_memory(np.hstack([values, 1 + repeats]), labels, BINARY, np.arange(rows) % 3, inputs).inner()[:1]
    each, one = (learner(kind=kind, max_rounds=300).validate(fold).merit(fold) for kind in ("per_column", "lightgbm"))
    assert each > one + 0.01


@pytest.mark.parametrize("kind", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("width", [2, 3, 8])
def test_an_interaction_with_no_main_effect_is_learned(kind, width):
    matrix = np.random.default_rng(0).normal(size=(1500, width))
    folds = in_memory(matrix, matrix[:, 0] * matrix[:, 1] > 0, BINARY, np.arange(1500) % 3).inner()
    assert learner(kind=kind, max_rounds=100).validate(folds).merit(folds) > 0.98


@pytest.mark.parametrize("kind", ["catboost", "xgboost", "lightgbm", "logistic", "svm"])
@pytest.mark.parametrize("rare", [0, 2])
def test_a_class_of_one_row_gets_probabilities(kind, rare):
    matrix = np.random.default_rng(0).normal(size=(300, 2))
    labels = np.append(rare, (matrix[1:, 0] > 0) + (rare == 0))
    folds = in_memory(matrix, labels, TASKS["multiclass"], np.arange(300) % 3).inner()
    validated = learner(kind=kind, max_rounds=5).validate(folds)
    without_it = validated.learner.fit(folds[0]).predict(matrix.astype(np.float32), 1)
    for probabilities in validated.out_of_fold(folds), without_it:
        assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-6)
        assert np.mean(probabilities.argmax(axis=1) == labels) > 0.9


def test_lightgbm_prints_nothing_from_the_threads_that_boost(capfd):
    learner(params={"num_threads": 2}).validate(problem(rows=200).inner())
    assert capfd.readouterr() == ("", "")


def test_a_booster_that_cannot_catch_its_rival_gives_up():
    folds, slow = problem(rows=3000).inner(), learner(max_rounds=300, params={"num_leaves": 2, "learning_rate": 0.2})
    alone = slow.validate(folds)
    hopeless, hopeful = (
        slow.validate([replace(fold, to_beat=merit) for fold in folds])
        for merit in (0.99999, alone.merit(folds) - 0.001)
    )
    assert len(hopeless.curve) < len(hopeful.curve) == len(alone.curve)


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("xgboost", {"booster": "dart", "rate_drop": 0.5, "one_drop": True}),
        ("xgboost", {"booster": "gblinear", "updater": "coord_descent", "feature_selector": "greedy", "top_k": 1}),
        ("xgboost", {"tree_method": "exact", "nthread": 1}),
        ("xgboost", {"interaction_constraints": [[0], [1]]}),
        ("lightgbm", {"interaction_constraints": [[0], [1]]}),
        ("catboost", {"verbose": False, "feature_weights": {"0": 0.01}}),
    ],
)
def test_a_librarys_rarer_parameters_are_taken_and_have_an_effect(project, kind, params):
    a, b = np.random.default_rng(0).normal(size=(2, 300))
    rows, model = {"a": a, "b": b, "y": 3 * a + b + a * b}, {"kind": kind, "max_rounds": 5}
    usual, changed = (project.define(rows, model=model | {"params": given}).run() for given in ({}, params))
    assert changed.values("prediction", "out_of_fold") != usual.values("prediction", "out_of_fold")
    name = next(reversed(params))
    project.define(rows, model=model | {"params": {name + "x": 1}})
    assert f'Did you mean "{name}"' in project.refusal("run")
