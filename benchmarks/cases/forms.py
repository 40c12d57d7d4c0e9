"""Frames, filters, categories and labels as events, each against Polars on 5M unsorted orders."""

import statistics
import time

import numpy as np
import pyarrow as pa

import keyfold
from benchmarks.bench import Bench, Job, case
from benchmarks.tables import orders, skewed, text
from benchmarks.timing import Timing

BY = {"aggregate": "price", "by": "customer"}
SHAPE = BY | {"stats": ["first", "skew", "slope"]}
PER = {"count": "customer", "per": "aisle", "most": 30}


def _orders(bench: Bench) -> pa.Table:
    """No two share a time, so that the peers need no rule for ties."""
    random, rows = np.random.default_rng(1), bench.rows(5_000_000)
    times = random.permutation(rows) * (10**7 // rows)
    return (
        orders(rows)
        .drop_columns("time")
        .append_column("time", [times])
        .append_column("aisle", text("a", skewed(random, 31, rows)))
    )


def _race(bench: Bench, entry: Job, peer: str, pooled: bool = False, check: bool = True) -> None:
    job = bench.write(_orders(bench), test_share=0)
    data = job["data"] | {"time": "time", "time_unit": "s", "pooled": pooled}
    job = {"data": data, "folds": {"column": "fold"}, "features": [entry]}
    bench.race(job, {"Polars": f"forms.{peer}"}, spark_peer=None, check=check)


@case
def last(bench: Bench) -> None:
    """The mean and the maximum of a key's last five rows"""
    _race(bench, BY | {"stats": ["mean", "max"], "last": 5}, "last")


@case
def shape(bench: Bench) -> None:
    """The first value, the skew and the slope of a key's earlier rows"""
    _race(bench, SHAPE, "shape", check=False)  # The peer subtracts running sums of cubes, which leaves few digits.


@case
def pooled_shape(bench: Bench) -> None:
    """The same of all its rows"""
    _race(bench, SHAPE, "pooled_shape", pooled=True, check=False)


@case
def filtered(bench: Bench) -> None:
    """A day's count of the rows that meet a condition"""
    _race(bench, {"count": "customer", "where": "price > 100", "window": "1d", "name": "large"}, "filtered")


@case
def recent_value(bench: Bench) -> None:
    """The previous value, if it is at most 30 days old"""
    _race(bench, {"previous": "price", "by": "customer", "window": "30d"}, "recent_value")


@case
def per(bench: Bench) -> None:
    """Counts over 30 days, for each of 30 values"""
    _race(bench, PER | {"window": "30d"}, "per")


@case
def pooled_per(bench: Bench) -> None:
    """Counts of all rows, for each of 30 values"""
    _race(bench, PER, "pooled_per", pooled=True)


@case
def since_fraud(bench: Bench) -> None:
    """The time since a key's last row that is known to be positive"""
    _race(bench, {"since": "customer", "of": "previous", "where": "y = 1", "name": "since_fraud"}, "since_fraud")


@case
def decayed_target(bench: Bench) -> None:
    """A target encoding with a half-life"""
    _race(bench, {"target": "customer", "half_life": "30d"}, "decayed_target")


@case
def per_in_memory(bench: Bench) -> None:
    """Counts for each of 30 values against one count, on a frame, so that nothing is written"""
    table = _orders(bench).select(["id", "time", "customer", "aisle", "y"])
    for kind, window in ("pooled", {}), ("30 days", {"window": "30d"}):
        data = {"id": "id", "time": "time", "time_unit": "s", "target": "y", "pooled": not window, "train": table}
        for name, entry in ("one count", {"count": "customer"}), ("per", PER):
            seconds = []
            for _ in range(1 + bench.repeat):
                start = time.perf_counter()
                with keyfold.build_features({"data": data, "features": [entry | window]}) as result:
                    assert len(result.train) == len(table)
                seconds.append(time.perf_counter() - start)
            bench.record(f"{name}, {kind}", Timing(statistics.median(seconds[1:]), np.nan, np.nan))
        bench.compare(f"one count, {kind}", f"per, {kind}")
