import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import keyfold


@pytest.mark.parametrize(
    "kind",
    [
        list,
        np.array,
        pl.Series,
        pa.array,
        pd.DataFrame,
        lambda values: pd.Series(values, index=values).convert_dtypes(),
    ],
)
def test_any_column_gives_scikit_learns_auc(kind):
    random = np.random.default_rng(0)
    labels, scores, weights = random.random(99) < 0.3, random.random(99).round(1), random.random(99)
    expected = roc_auc_score(labels, scores, sample_weight=weights)
    assert keyfold.auc(*map(kind, (labels, scores, weights))) == pytest.approx(expected)
    assert keyfold.gini(kind(labels), kind(scores)) == pytest.approx(2 * roc_auc_score(labels, scores) - 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [1, 2, 3]), "2 labels but 3 scores"),
        (([1, 2], [1, 2]), 'needs 0 and 1, not "2"'),
        ((["no", "yes"], [1, 2]), "labels == positive"),
        (([1, 1], [1, 2]), "no two differ"),
        (([], []), "no two differ"),
        (([0, 1], [1, 2], [0, 1]), "no two differ"),
        (([0, 1], [1, None]), "scores: 1 of 2 are missing"),
        ((pd.Series([True, None], dtype="boolean"), [1, 2]), "missing"),
        (([0, 1], [[0.9, 0.1], [0.2, 0.8]]), "predict_proba"),
        (([0, 1], [1, 2], [1, -1]), "may not be negative"),
    ],
)
def test_what_has_no_auc_is_refused(arguments, message):
    with pytest.raises(keyfold.InputError, match=message):
        keyfold.auc(*arguments)
