"""Every label-free family by key as job entries, beside the values that a loop over all pairs of rows gives them."""

import math

import numpy as np
import pyarrow as pa

from tests.oracles import by_loop

KEYS = {"card": ["card"], "both": ["card", "shop"]}
WINDOWS = {"": math.inf, "_20m": 1200, "_5h": 18_000}
STATS = ["sum", "mean", "std", "min", "max", "median", "q10", "difference", "zscore"]
HALF_LIFE = 7200
LAGGED = ["x", "device"]


def events(rows=200, seed=0, hot=0.6, first_id=0):
    """Shuffled rows over two days, with ties, times on a window's very edge, a hot card, and gaps."""
    random = np.random.default_rng(seed)

    def gaps(values):
        return pa.array(values, mask=random.random(rows) < 0.15)

    return pa.table(
        {
            "id": first_id + np.arange(rows),
            "t": 600 * random.integers(-40, 250, rows),
            "card": gaps(np.where(random.random(rows) < hot, 0, random.integers(1, 9, rows))),
            "shop": gaps(random.choice(["a", "b"], rows)),
            "device": gaps(random.choice(list("pqrstu"), rows)),
            "x": gaps(random.integers(1, 30, rows) / 4),
            "y": gaps(random.integers(0, 2, rows)),
        }
    )


def entries(table=None, looks_back=True):
    by = list(KEYS)
    plain = [
        *({family: by} for family in ("count", "frequency", "unique")),
        {"aggregate": "x", "by": by, "stats": STATS},
        {"aggregate": "device", "by": by, "stats": ["mode", "entropy"]},
        {"nunique": "device", "by": by},
    ]
    timed = [
        *(entry | {"window": ["20m", "5h"]} for entry in plain),
        {"count": by, "half_life": "2h"},
        {"aggregate": "x", "by": by, "stats": ["sum", "mean"], "half_life": "2h"},
        {"previous": LAGGED, "by": by, "lag": [1, 3]},
        {"last_known": "x", "by": by},
        {"since": by, "lag": [1, 2]},
    ]
    return [entry | ({"from": table} if table else {}) for entry in [*plain, *(timed if looks_back else ())]]


def sections(*features):
    return {"keys": {"both": KEYS["both"]}, "features": [entry for some in features for entry in some]}


def over(row, of_key, all_rows, name, prefix, ending, looks_back):
    yield f"{prefix}{name}_count{ending}", len(of_key)
    yield f"{prefix}{name}_freq{ending}", len(of_key) / all_rows if all_rows else None if looks_back else 0
    yield f"{prefix}{name}_unique{ending}", int(len(of_key) == (0 if looks_back else 1))
    for column, stats in ("x", STATS), ("device", ["mode", "entropy", "nunique"]):
        values = by_loop.known(of_key, column)
        for stat in stats:
            yield f"{prefix}{column}_{stat}_by_{name}{ending}", by_loop.statistic(stat, values, row["x"])


def whole(row, visible, table=None):
    """A row's features where it sees all of the rows `visible`."""
    found = {}
    for name, key in KEYS.items():
        of_key = [other for other in visible if all(other[column] == row[column] for column in key)]
        found |= over(row, of_key, len(visible), name, f"{table}_" if table else "", "", looks_back=False)
    return found


def looking_back(row, rows, table=None, delay=0):
    """A row's features where it sees the earlier of `rows`."""
    found, prefix, asked = {}, f"{table}_" if table else "", row | {"t": row["t"] - delay}
    for name, key in KEYS.items():
        for ending, window in WINDOWS.items():
            of_key, all_rows = by_loop.seen(rows, asked, key, window), len(by_loop.seen(rows, asked, [], window))
            found |= over(row, of_key, all_rows, name, prefix, ending, looks_back=True)
        earlier = by_loop.seen(rows, asked, key, math.inf)
        weight, total = by_loop.decayed(earlier, row["t"], "x", HALF_LIFE)
        found[f"{prefix}{name}_count_decay_2h"] = by_loop.decayed(earlier, row["t"], None, HALF_LIFE)[0]
        found[f"{prefix}x_sum_by_{name}_decay_2h"] = total if weight else None
        found[f"{prefix}x_mean_by_{name}_decay_2h"] = total / weight if weight else None
        for column in LAGGED:
            for word, steps in ("previous", 1), ("previous_3", 3):
                found[f"{prefix}{column}_{word}_by_{name}"] = by_loop.picked(by_loop.back(earlier, steps), LAGGED)[
                    column
                ]
        last = by_loop.picked(by_loop.back([r for r in earlier if r["x"] is not None], 1), LAGGED)["x"]
        found[f"{prefix}x_last_known_by_{name}"] = last if table or row["x"] is None else row["x"]
        for word, steps in ("previous", 1), ("previous_2", 2):
            then = by_loop.back(earlier, steps)
            found[f"{prefix}{name}_since_{word}"] = row["t"] - then[0]["t"] if then else None
        first = min((other["t"] for other in earlier), default=None if table else row["t"])
        found[f"{prefix}{name}_since_first"] = None if first is None else row["t"] - first
    return found


def published_rows(published):
    return [row for role in published.overview["rows"] for row in published.table(role).to_pylist()]
