"""Features that look back, by a loop over every pair of rows. Rows are dicts with a time `t` in seconds."""

import math
import statistics
from collections import Counter

import numpy as np
import pandas as pd

HOUR = 3600


def seen(rows, row, key, window, at="t"):
    """The rows of this row's key whose time `at` lies in [t - window, t)."""
    return [
        other
        for other in rows
        if all(other[column] == row[column] for column in key)
        and other.get(at) is not None
        and row["t"] - window <= other[at] < row["t"]
    ]


def known(rows, column):
    return [row[column] for row in rows if row.get(column) is not None]


def statistic(name, values, own=None):
    """Also `own`, a row's value, against the values."""
    if name == "nunique":
        return len(set(values))
    if values and name in ("mode", "entropy"):
        counts = Counter(values)
        entropy = -sum(n / len(values) * math.log(n / len(values)) for n in counts.values())
        return min(counts, key=lambda value: (-counts[value], value)) if name == "mode" else entropy
    if values and (name == "median" or name[0] == "q"):
        return float(np.quantile(values, 0.5 if name == "median" else int(name[1:]) / 100))
    if name == "skew":
        return None if len(values) < 3 or len(set(values)) == 1 else float(pd.Series(values, dtype=float).skew())
    if len(values) < (2 if name in ("std", "zscore") else 1):
        return None
    if name in ("difference", "ratio", "zscore"):
        mean = statistics.mean(values)
        divisor = {"difference": 1, "ratio": mean}.get(name) if name != "zscore" else statistics.stdev(values)
        return None if own is None or not divisor else (own - (0 if name == "ratio" else mean)) / divisor
    return {"sum": math.fsum, "mean": statistics.mean, "std": statistics.stdev, "min": min, "max": max}[name](values)


def target(rows, row, key, window, smoothing):
    """A row's `known` says when its label became known."""
    labels = known(seen(rows, row, key, window, "known"), "y")
    before = known(seen(rows, {"t": row["t"] // HOUR * HOUR}, [], math.inf, "known"), "y")
    prior = statistics.mean(before or labels) if before or labels else None
    return (sum(labels) + smoothing * prior) / (len(labels) + smoothing) if labels else prior


def picked(rows, columns):
    """Of rows at one instant, the greatest by these columns in order of name. A missing value is the least."""
    order = sorted(columns)
    return max(rows, key=lambda row: [(row[c] is not None, row[c] or 0) for c in order], default=dict.fromkeys(order))


def lags(rows, row, key, column, columns):
    """`columns` are all that the job takes lags of."""
    earlier = seen(rows, row, key, math.inf)
    last_known = picked(back([other for other in earlier if other[column] is not None], 1), columns)[column]
    return {
        "previous": picked(back(earlier, 1), columns)[column],
        "last_known": last_known if row[column] is None else row[column],
        "since_previous": row["t"] - back(earlier, 1)[0]["t"] if earlier else None,
        "since_first": row["t"] - min(other["t"] for other in [row, *earlier]),
    }


def back(rows, steps):
    """The rows of the instant so many steps before the end."""
    times = sorted({row["t"] for row in rows})
    return [row for row in rows if len(times) >= steps and row["t"] == times[-steps]]


def decayed(rows, now, column, half_life):
    """The weight of the rows that have a value, and their weighted sum."""
    weighed = [(2 ** ((row["t"] - now) / half_life), row[column] if column else 1) for row in rows]
    weighed = [(weight, value) for weight, value in weighed if value is not None]
    return math.fsum(weight for weight, _ in weighed), math.fsum(weight * value for weight, value in weighed)
