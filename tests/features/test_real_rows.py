"""A test set that is half synthetic, on 200 independent columns whose label depends on whether a value repeats."""

import numpy as np
import pyarrow as pa
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from tests import batches
from tests.harness import Project

TRAIN, REAL, COLUMNS = 2000, 2000, 200
NAMES = [f"var_{number}" for number in range(COLUMNS)]


def occurrences(values, among):
    return np.column_stack(
        [np.bincount(pool, minlength=values.max() + 1)[own] for own, pool in zip(values.T, among.T, strict=True)]
    )


def table(values):
    return pa.table(dict(zip(NAMES, values.T / 1000, strict=True)))


def test_real_rows_are_found_and_their_counts_beat_naive_ones(project):
    random = np.random.default_rng(0)
    real = np.abs(random.normal(4000, 900, (TRAIN + REAL, COLUMNS))).astype(int)
    signal = ((occurrences(real, real) == 1) * random.normal(size=COLUMNS)).sum(axis=1)
    labels = (signal > np.quantile(signal, 0.7)).astype(int)
    synthetic = np.take_along_axis(real[TRAIN:], random.integers(0, REAL, (REAL, COLUMNS)), axis=0)
    test = np.concatenate([real[TRAIN:], synthetic])

    def counts_and_score(data):
        train = table(real[:TRAIN]).append_column("y", pa.array(labels[:TRAIN]))
        published = project.define(train, table(test), data, features=[{"count": "var_*"}]).features()
        fitted, held_out = (
            np.array(published.table(role).select(published.overview["features"])) for role in ("train", "test")
        )
        model = LogisticRegression().fit(fitted == 1, labels[:TRAIN])
        return held_out, roc_auc_score(labels[TRAIN:], model.decision_function(held_out[:REAL] == 1))

    counts, score = counts_and_score({"padded": "var_*"})
    assert np.array_equal(counts, occurrences(test, real))
    assert score > 0.95 > 0.85 > counts_and_score({})[1]


def test_only_real_rows_are_counted_and_a_later_batch_is_real(tmp_path, runner):
    train = {"a": [1, 2], "b": [5, 5], "y": [0, 1]}
    test = {"a": [1, 3, 3, 1], "b": [6, 7, 8, 7]}  # Rows 1 and 3 have a value that occurs once.
    features = [{"count": "a"}, {"frequency": "b"}]
    project = Project(tmp_path, runner).define(
        train, test, {"padded": ["a", "b"]}, features=features, engine={"split_rows": 2, "buckets": 2}
    )
    published = project.features()
    assert (published.values("a_count"), published.values("a_count", "test")) == ([2, 1], [2, 1, 1, 2])
    assert published.values("b_freq", "test") == [0.25, 0, 0.25, 0]
    assert batches.score(project, project.write("batch.parquet", {"a": [3, 3], "b": [7, 7]}))[
        "a_count"
    ].to_pylist() == [3, 3]
    assert batches.score(project, tmp_path / "test.parquet").equals(published.table("test"))


def test_columns_that_tell_no_row_apart_are_refused(project):
    project.define({"a": [1, 2], "y": [0, 1]}, {"a": [1, 1]}, {"padded": "a"}, features=[{"count": "a"}])
    assert 'data.padded: no value of "a" occurs once' in project.refusal()
