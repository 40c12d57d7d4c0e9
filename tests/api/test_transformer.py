"""The scikit-learn transformer."""

import sys

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import estimator_checks

import keyfold
from keyfold import KeyFeatures
from tests.harness import process

TARGET = [{"target": "card"}]
POOLED = "a count includes the batch, and the training rows are encoded out of fold"
NOT_APPLICABLE = {
    "check_methods_subset_invariance": POOLED,
    "check_methods_sample_order_invariance": POOLED,
}


def noise(rows=2000):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"card": random.integers(0, rows // 3, rows), "amount": random.random(rows)})
    return X.set_axis(random.permutation(rows)), random.integers(0, 2, rows)


def model(step):
    return make_pipeline(step, LogisticRegression(C=100))


def test_noise_validates_at_chance_also_in_other_processes():
    X, y = noise()
    scores = cross_val_score(model(KeyFeatures(TARGET)), X, y, cv=3, scoring="roc_auc", n_jobs=2, error_score="raise")
    assert abs(scores.mean() - 0.5) < 0.04
    leaky = pd.Series(y).groupby(X["card"].to_numpy()).transform("mean").to_frame()
    assert cross_val_score(LogisticRegression(), leaky, y, cv=3, scoring="roc_auc").mean() > 0.7


def test_a_grid_search_leaks_into_neither_side():
    X, y = noise()
    grid = {"keyfeatures__features": [[{"target": "card", "smoothing": m}] for m in (0, 20)]}
    search = GridSearchCV(model(KeyFeatures()), grid, cv=2, scoring="roc_auc", return_train_score=True).fit(X, y)
    for side in "train", "test":
        assert np.abs(search.cv_results_[f"mean_{side}_score"] - 0.5).max() < 0.06


def test_the_values_are_scikit_learns_own():
    X, y = noise(600)
    X["part"] = np.arange(600) % 4
    ours = KeyFeatures([{"target": "card", "smoothing": 5}], folds={"kind": "column", "column": "part"})
    theirs = TargetEncoder(smooth=5, cv=PredefinedSplit(X["part"][:400]))
    expected = theirs.fit_transform(X[["card"]][:400], y[:400])
    np.testing.assert_allclose(ours.fit_transform(X[:400], y[:400]), expected, rtol=1e-6)
    np.testing.assert_allclose(ours.transform(X[400:]), theirs.transform(X[["card"]][400:]), rtol=1e-6)


def test_the_training_rows_never_leak_in_silence(leftovers):
    X, y = noise()
    encoder = KeyFeatures([*TARGET, {"count": "card"}])
    expected = clone(encoder).fit_transform(X, y)
    encoder.fit(X, y)
    for same in X, X.assign(amount=0), X.astype(float):
        np.testing.assert_array_equal(encoder.transform(same), expected)
    assert abs(keyfold.auc(y, expected[:, 0]) - 0.5) < 0.04
    with pytest.warns(keyfold.LeakWarning):
        assert keyfold.auc(y[::-1], encoder.transform(X[::-1])[:, 0]) > 0.7
    with pytest.warns(keyfold.LeakWarning):
        encoder.transform(X[:10])
    assert leftovers() == []


@pytest.mark.parametrize(
    ("y", "data", "names", "value"),
    [
        (["no", "yes", "yes", "no"], None, ["card_target"], 2 / 3),
        (["no", "yes", "yes", "no"], {"positive": "no"}, ["card_target"], 1 / 3),
        (pd.Series(list("abbc"), dtype="category"), None, ["card_target_a", "card_target_b", "card_target_c"], 1 / 3),
        ([0, 1, 1, 2], {"classes": True}, ["card_target_0", "card_target_1", "card_target_2"], 1 / 3),
        ([3, 7, 7, 3], {"classes": True}, ["card_target"], 2 / 3),
        ([0, 3, 6, 2], None, ["card_target"], 3),
        ([True, None, False, True], None, ["card_target"], 1 / 2),
    ],
)
def test_labels_of_every_kind(y, data, names, value):
    encoder = KeyFeatures([{"target": "card", "smoothing": 0}], data=data).fit(pd.DataFrame({"card": list("aaab")}), y)
    assert list(encoder.get_feature_names_out()) == names
    assert encoder.transform(pd.DataFrame({"card": ["a"]}))[0, 0] == pytest.approx(value)


@pytest.mark.parametrize("key", ["x1", 1])
def test_an_array_has_columns_by_place(key):
    encoder = KeyFeatures([{"count": key}]).fit(np.array([[0.5, "a"], [1.5, "a"], [2.5, None]], object))
    assert encoder.transform([[9.5, "a"], [9.5, "b"]]).tolist() == [[3], [1]]
    assert list(encoder.get_feature_names_out()) == [f"{key}_count"]


def test_new_rows_that_differ_only_in_a_list_are_not_taken_for_the_fitted_ones():
    encoder = KeyFeatures([{"count": "tag"}], derive={"tag": "tags[1]"}).fit(pd.DataFrame({"tags": [["a"], ["a"]]}))
    assert encoder.transform(pd.DataFrame({"tags": [["a"], ["b"]]})).tolist() == [[3], [1]]


def test_set_output_gives_frames():
    X, y = noise(60)
    got = KeyFeatures().set_output(transform="pandas").fit_transform(X, y)
    assert list(got) == ["card_freq", "amount_freq", "card_target", "amount_target"]
    assert got.index.equals(X.index)
    as_polars = KeyFeatures().set_output(transform="polars").fit_transform(pl.from_pandas(X), y)
    assert as_polars.to_dict(as_series=False) == got.to_dict("list")


def test_a_fitted_one_works_in_another_process(tmp_path):
    X, y = noise(300)
    encoder = KeyFeatures(TARGET).fit(X[:200], y[:200])
    joblib.dump((encoder, X[200:], encoder.transform(X[200:])), tmp_path / "saved")
    script = "import joblib; e, X, expected = joblib.load('saved'); print((e.transform(X) == expected).all())"
    ended = process(sys.executable, "-c", script, cwd=tmp_path)
    assert ended.out == "True\n", ended.err


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (KeyFeatures([{"count": "crad"}]), 'KeyFeatures, features.0..count: no column .* Did you mean "card"'),
        (KeyFeatures(TARGET), "requires y"),
        (KeyFeatures([]), "there are none"),
        (KeyFeatures(data={"where": "card > 1"}), 'Remove "where"'),
    ],
)
def test_a_wrong_definition_gets_a_short_error(encoder, message):
    with pytest.raises(keyfold.InputError, match=message):
        encoder.fit(noise(30)[0])


@pytest.mark.filterwarnings("ignore::keyfold.LeakWarning")
@estimator_checks.parametrize_with_checks([KeyFeatures()], expected_failed_checks=lambda _: NOT_APPLICABLE)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
    ],
)
def test_scikit_learns_checks_of_names(check):
    check("KeyFeatures", KeyFeatures())
