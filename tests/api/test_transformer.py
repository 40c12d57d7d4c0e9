"""The scikit-learn transformer."""

import gzip
import pickle
import re
import sys
from decimal import Decimal
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import estimator_checks

import keyfold
from keyfold import KeyFeatures
from tests.harness import ROOT, process

TARGET = [{"target": "card"}]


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


@pytest.mark.parametrize(
    ("columns", "data"), [(["card", "amount"], None), (["card"], None), (["card", "id"], {"id": "id"})]
)
def test_a_fitted_row_gets_its_out_of_fold_values_however_it_comes(columns, data):
    X, y = noise(3000)
    X = X.assign(id=np.arange(3000))[columns]
    train, test, y = X[:2000], X[2000:], y[:2000]
    encoder = KeyFeatures([*TARGET, {"count": "card"}], data=data)
    expected = clone(encoder).fit_transform(train, y)
    encoder.fit(train, y)
    assert abs(keyfold.auc(y, expected[:, 0]) - 0.5) < 0.04
    np.testing.assert_array_equal(encoder.transform(train.astype(float)), expected)
    np.testing.assert_array_equal(encoder.transform(train[500:900]), expected[500:900])
    np.testing.assert_array_equal(encoder.transform(X), np.vstack([expected, encoder.transform(test)]))
    random = np.random.default_rng(1)
    for rows in random.permutation(2000), random.integers(0, 2000, 300), [7] if len(columns) > 1 else np.arange(12) * 7:
        np.testing.assert_array_equal(encoder.transform(train.iloc[rows]), expected[rows])


def test_equal_rows_that_nothing_tells_apart_are_warned_of():
    X, y = noise()
    cards = X[["card"]].to_numpy()
    encoder = KeyFeatures([{"target": "x0"}]).fit(cards, y)
    assert abs(keyfold.auc(y[300:], encoder.transform(cards[300:])[:, 0]) - 0.5) < 0.04
    with pytest.warns(keyfold.LeakWarning, match="pandas index") as caught:
        encoder.transform(cards[::-1])
    assert caught[0].filename == __file__


def test_an_index_that_starts_again_makes_no_row_a_fitted_one():
    random = np.random.default_rng(0)
    train, test = (pd.DataFrame({"card": random.integers(0, 4, 500)}) for _ in range(2))
    counts = KeyFeatures([{"count": "card"}]).fit(train).transform(test)[:, 0]
    assert counts.tolist() == (test["card"].map(train["card"].value_counts()) + 1).tolist()


def test_rows_that_are_not_recognised_would_leak():
    """The control. A row with other values is a new row, and sees every fitted label."""
    X, y = noise()
    encoder = KeyFeatures(TARGET).fit(X, y)
    assert keyfold.auc(y[1:], encoder.transform(X.assign(amount=2)[1:])[:, 0]) > 0.7
    assert abs(keyfold.auc(y, encoder.transform(X.assign(amount=2))[:, 0]) - 0.5) < 0.04


def test_a_new_rows_values_do_not_depend_on_its_batch():
    X, y = noise(300)
    features = [{"count": "card"}, {"aggregate": "amount", "by": "card", "stats": ["mean", "max"]}, *TARGET]
    encoder, train, test = KeyFeatures(features).fit(X[:260], y[:260]), X[:260], X[260:]
    together = encoder.transform(test)
    np.testing.assert_array_equal(together, np.vstack([encoder.transform(test[n : n + 1]) for n in range(40)]))
    for row, got in zip(test.itertuples(), together, strict=True):
        seen = [*train["amount"][train["card"] == row.card], row.amount]
        np.testing.assert_allclose(got[:3], [len(seen), np.mean(seen), max(seen)], rtol=1e-6)
    pooled = KeyFeatures([{"count": "card"}], data={"pooled": True}).fit(train).transform(test)
    assert pooled[:, 0].tolist() == test["card"].map(X["card"].value_counts()).tolist()


def test_with_a_time_a_row_sees_earlier_rows_and_other_tables():
    logins = pd.DataFrame({"user": [1, 1, 2], "at": [5, 25, 1]})
    encoder = KeyFeatures(
        [{"count": "user"}, {"count": "user", "from": "logins"}],
        data={"time": "at", "time_unit": "s"},
        tables={"logins": {"path": logins, "time": "at"}},
    )
    assert clone(encoder).fit_transform(pd.DataFrame({"user": 1, "at": [10, 20]})).tolist() == [[0, 1], [1, 1]]
    encoder.fit(pd.DataFrame({"user": 1, "at": [10, 20]}))
    assert encoder.transform(pd.DataFrame({"user": [1, 3], "at": 30})).tolist() == [[2, 2], [0, 0]]


def test_weights_weigh_the_labels():
    X, y = noise(300)
    weights, card = np.random.default_rng(1).integers(0, 5, 300), X["card"].iloc[0]
    mine = (X["card"] == card).to_numpy()
    smoothing = 3 * weights.mean()  # It counts in rows of the mean weight.
    expected = ((weights * y)[mine].sum() + smoothing * np.average(y, weights=weights)) / (weights @ mine + smoothing)
    encoder = KeyFeatures([{"target": "card", "smoothing": 3}, {"count": "card"}])
    fitted = [clone(encoder).fit(X, y, sample_weight=list(weights))]
    fitted.append(model(clone(encoder)).fit(X, y, keyfeatures__sample_weight=weights)[0])
    with config_context(enable_metadata_routing=True):
        steps = encoder.set_fit_request(sample_weight=True), LogisticRegression().set_fit_request(sample_weight=False)
        fitted.append(make_pipeline(*steps).fit(X, y, sample_weight=weights)[0])
    for each in fitted:
        np.testing.assert_allclose(each.transform(X[:1].assign(amount=2)), [[expected, mine.sum() + 1]], rtol=1e-6)


@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        (pd.Series([1, 1, 2], dtype="int8"), [1, 300]),
        ([1, 1, 2], [1.0, 1.5]),
        (pd.Series([0.5, 0.5, 2], dtype="float32"), [0.5, 0.3]),
        ([Decimal("2.50"), Decimal("2.50"), Decimal("10.25")], [Decimal("2.5"), Decimal("100.00")]),
        ([None, None], [None, "a"]),
        (pd.Series(list("aab"), dtype="category"), ["a", "c"]),
    ],
)
def test_later_rows_may_widen_a_key(fitted, later):
    encoder = KeyFeatures([{"count": "K"}]).fit(pd.DataFrame({"k": fitted}))
    assert encoder.transform(pd.DataFrame({"k": later})).tolist() == [[3], [1]]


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


def test_one_that_was_pickled_in_format_1_gives_the_same_values():
    """keyfold 0.1.0 fitted it on the first 200 of these rows, and saved it with what it gave for them and the rest."""
    numbers = np.arange(240)
    X = pd.DataFrame({"card": numbers * 7 % 31, "shop": [f"s{n % 9}" for n in numbers], "amount": numbers * 1.5})
    saved = pickle.loads(gzip.decompress(Path(__file__).with_name("transformer_format_1.pickle.gz").read_bytes()))
    for encoder in saved["encoder"], pickle.loads(pickle.dumps(saved["encoder"])):
        np.testing.assert_allclose(encoder.transform(X[200:]), saved["new"], rtol=1e-6)
        np.testing.assert_allclose(encoder.transform(X[:200]), saved["fitted"], rtol=1e-6)
        with pytest.warns(keyfold.LeakWarning, match="Fit it again"):
            encoder.transform(X[:50])
    np.testing.assert_array_equal(encoder.fit_transform(X, numbers % 2)[:50], encoder.transform(X[:50]))


def test_one_that_was_pickled_in_format_2_gives_the_same_values():
    """It has the first rules: 32-bit sums, lags of several rows, dates with no delay and a table with no `time`."""
    n = np.arange(240)
    at = pd.to_datetime(n // 10 * 7200 + 1_714_521_600, unit="s")
    X = pd.DataFrame({"card": n * 7 % 5, "at": at, "amount": 1234567.89 + n * 37 % 11, "fee": n % 7})
    saved = pickle.loads(gzip.decompress(Path(__file__).with_name("transformer_format_2.pickle.gz").read_bytes()))
    for encoder in saved["encoder"], pickle.loads(pickle.dumps(saved["encoder"])):
        np.testing.assert_array_equal(encoder.transform(X[:200]), saved["fitted"])
        for new in X[200:], X[200:].astype({"fee": float}):  # A wider type has the job compiled again.
            np.testing.assert_array_equal(encoder.transform(new), saved["new"])


@pytest.mark.parametrize("version", [2, 3])
def test_every_family_opens_from_a_pickle_of_each_format(version):
    """Each was fitted on the first 200 of these rows, and saved with what it gave for them and the rest."""
    n = np.arange(240)
    at = pd.to_datetime(n // 3 * 7200 + 1_714_521_600, unit="s")
    names = {"name": [f"ann lee {k % 7}" for k in n], "other": [f"anne li {k % 5}" for k in n]}
    rows = pd.DataFrame({"id": n * 31 % 251, "card": n * 7 % 5, "at": at, "x": n * 37 % 11 / 4, "z": n % 7, **names})
    content = gzip.decompress((ROOT / f"tests/stored/transformers-format-{version}.pickle.gz").read_bytes())
    assert version == 2 or set(re.findall(rb"keyfold\.[a-z_.]+", content)) == {b"keyfold.api.transformer"}
    for name, saved in pickle.loads(content).items():
        X = rows[saved["encoder"].feature_names_in_]
        for given, expected in (X[200:], saved["new"]), (X[:200][::-2], saved["fitted"][::-2]):
            found = pd.DataFrame(saved["encoder"].transform(given))
            pd.testing.assert_frame_equal(found, pd.DataFrame(expected), check_dtype=False, obj=name)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (KeyFeatures([{"count": "crad"}]), 'KeyFeatures, features.0..count: no column .* Did you mean "card"'),
        (KeyFeatures([{"count": "card"}, {"count": "amonut"}]), 'Did you mean "amount"'),
        (KeyFeatures(tables={"logins": "logins.csv"}), "as a frame in memory"),
        (KeyFeatures(TARGET), "requires y"),
        (KeyFeatures([]), "there are none"),
        (KeyFeatures(data={"where": "card > 1"}), 'Remove "where"'),
    ],
)
def test_a_wrong_definition_gets_a_short_error(encoder, message):
    with pytest.raises(keyfold.InputError, match=message):
        encoder.fit(noise(30)[0])


@estimator_checks.parametrize_with_checks([KeyFeatures()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_sample_weights_list,
        estimator_checks.check_sample_weights_not_an_array,
        estimator_checks.check_sample_weights_not_overwritten,
        estimator_checks.check_sample_weights_pandas_series,
        estimator_checks.check_sample_weights_shape,
    ],
)
def test_scikit_learns_checks_of_names_and_weights(check):
    check("KeyFeatures", KeyFeatures())
