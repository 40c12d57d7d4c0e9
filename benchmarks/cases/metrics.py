"""The metrics as functions, timed within this process."""

import math

import numpy as np

import keyfold
from benchmarks.bench import Bench, case
from benchmarks.timing import measure_here


@case
def auc(bench: Bench) -> None:
    """The AUC of 10M scores"""
    from sklearn.metrics import roc_auc_score

    random, rows = np.random.default_rng(0), bench.rows(10_000_000)
    labels = (random.random(rows) < 0.2).astype(float)
    scores, found = random.normal(size=rows) + labels, []
    bench.record("keyfold", measure_here(lambda: found.append(keyfold.auc(labels, scores))))
    bench.record("scikit-learn", measure_here(lambda: found.append(roc_auc_score(labels, scores))))
    assert math.isclose(found[0], found[-1])
    bench.compare("keyfold", "scikit-learn")
