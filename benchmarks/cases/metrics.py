"""The metrics as functions, timed within this process."""

import math
import time

import numpy as np

from benchmarks.bench import Bench, case
from benchmarks.timing import Timing


@case
def auc(bench: Bench) -> None:
    """The AUC of 10M scores"""
    from sklearn.metrics import roc_auc_score

    from keyfold.training.metrics import auc

    random, rows = np.random.default_rng(0), bench.rows(10_000_000)
    labels = (random.random(rows) < 0.2).astype(float)
    scores, found = random.normal(size=rows) + labels, []
    for name, function in ("keyfold", auc), ("scikit-learn", roc_auc_score):
        function(labels[:100], scores[:100])
        start, cpu = time.perf_counter(), time.process_time()
        found.append(function(labels, scores))
        bench.record(name, Timing(time.perf_counter() - start, time.process_time() - cpu, math.nan))
    assert math.isclose(*found)
    bench.compare("keyfold", "scikit-learn")
