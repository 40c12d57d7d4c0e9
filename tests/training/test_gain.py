"""The interval of a gain. `scripts/measure_comparisons.py` measures its coverage with real models."""

import numpy as np
import pytest

from keyfold.training.gain import PARTS, PairedRows, Predicted
from keyfold.training.task import Task

ROWS = 900
FOLDS = np.arange(ROWS, dtype=np.int32) // 300


def paired(labels, old, new, parts, task, weights=None):
    return PairedRows(task, labels, weights, Predicted(old, FOLDS, True), Predicted(new, FOLDS, True), parts).gain()


def test_each_folds_own_scale_changes_nothing():
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, ROWS).astype(float)
    scores = labels + random.normal(size=ROWS)
    found = paired(labels, scores + 5 * FOLDS, scores, np.arange(ROWS) % PARTS, Task("binary", "auc"))
    assert (found.gain, found.interval) == (0, (0, 0))


@pytest.mark.parametrize(("parts", "covers"), [(np.arange(ROWS) // 30, True), (np.arange(ROWS) % PARTS, False)])
def test_the_interval_covers_where_rows_share_their_errors_if_they_share_a_part(parts, covers):
    random, held = np.random.default_rng(0), []
    for _ in range(60):
        old, new = np.repeat(random.normal(size=(2, ROWS // 30)), 30, axis=1)
        low, high = paired(np.zeros(ROWS), old, new, parts, Task("amount", "mae"), random.uniform(1, 2, ROWS)).interval
        held.append(low <= 0 <= high)
    assert (np.mean(held) >= 0.95) == covers


def test_one_positive_gives_no_interval_and_none_gives_no_gain():
    scores, parts, task = np.random.default_rng(0).random((2, ROWS)), np.arange(ROWS) % PARTS, Task("binary", "auc")
    assert paired(1.0 * (np.arange(ROWS) == 0), *scores, parts, task).interval is None
    assert paired(np.zeros(ROWS), *scores, parts, task) is None
