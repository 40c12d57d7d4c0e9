"""Frames, filters, categories and labels as events in Polars, on the orders. Each function names its own features."""

import json
from collections.abc import Callable
from pathlib import Path

import polars as pl

from benchmarks.peers.with_polars import along_key, before

DAY, KEY = 86_400, "customer"
PRICE, TIME, CLOCK, STOP = pl.col("price"), pl.col("time"), pl.col("_clock"), pl.col("_stop")
HAS_EARLIER = pl.col("_start") < STOP


def _peer(features: Callable[[pl.DataFrame], pl.DataFrame | pl.LazyFrame]) -> Callable[[str, str], None]:
    def run(job_file: str, out: str) -> None:
        rows = pl.read_parquet(json.loads(Path(job_file).read_text())["data"]["train"])
        features(rows).lazy().sink_parquet(f"{out}/rows.parquet", compression="snappy")

    return run


def _looking_back(rows: pl.DataFrame, made: dict[str, pl.Expr]) -> pl.DataFrame:
    rows = rows if rows["time"].is_sorted() else rows.sort("time")
    return rows.hstack(along_key(rows, (KEY,), "time", made))


def _between(values: pl.Expr, start: pl.Expr, stop: pl.Expr = STOP) -> pl.Expr:
    totals = values.cum_sum().shift(fill_value=0)
    return totals.gather(stop) - totals.gather(start)


def _commonest(rows: pl.DataFrame) -> list[str]:
    return rows["aisle"].value_counts(sort=True)["aisle"][:30].to_list()


@_peer
def last(rows: pl.DataFrame) -> pl.DataFrame:
    steps = pl.col("_start").cast(pl.Int64) * 2**34 + STOP
    span = {"by": steps, "window_size": "5i", "closed": "left"}
    made = {"mean": PRICE.rolling_mean_by(**span).cast(pl.Float32), "max": PRICE.rolling_max_by(**span)}
    return _looking_back(rows, {f"price_{name}_by_{KEY}_last_5": value for name, value in made.items()})


def _shape(n: pl.Expr, sum_of: Callable[[pl.Expr], pl.Expr], x: pl.Expr, t: pl.Expr) -> dict[str, pl.Expr]:
    """From sums of powers."""
    x1, x2, x3, t1, t2, xt = map(sum_of, (x, x * x, x * x * x, t, t * t, x * t))
    m2, m3 = x2 - x1 * x1 / n, x3 - 3 * x1 * x2 / n + 2 * x1 * x1 * x1 / (n * n)
    skew, slope = n / (n - 2) * (n - 1).sqrt() * m3 / (m2 * m2.sqrt()), (xt - x1 * t1 / n) / (t2 - t1 * t1 / n)
    return {"skew": pl.when(n > 2).then(skew).cast(pl.Float32), "slope": pl.when(n > 1).then(slope).cast(pl.Float32)}


@_peer
def shape(rows: pl.DataFrame) -> pl.DataFrame:
    first, n = PRICE.gather("_start"), (STOP - pl.col("_start")).cast(pl.Float64)
    made = _shape(n, before, PRICE - first, (TIME - TIME.gather("_start")) / DAY)
    made["first"] = pl.when(HAS_EARLIER).then(first)
    return _looking_back(rows, {f"price_{name}_by_{KEY}": value for name, value in made.items()})


@_peer
def pooled_shape(rows: pl.DataFrame) -> pl.LazyFrame:
    made = _shape(pl.len().cast(pl.Float64), pl.Expr.sum, PRICE, TIME / DAY) | {"first": PRICE.min_by(TIME)}
    by_key = rows.lazy().group_by(KEY).agg(**{f"price_{name}_by_{KEY}": value for name, value in made.items()})
    return rows.lazy().join(by_key, KEY, "left")


@_peer
def filtered(rows: pl.DataFrame) -> pl.DataFrame:
    return _looking_back(rows, {"large": _between(PRICE > 100, CLOCK.search_sorted(CLOCK - DAY))})


@_peer
def recent_value(rows: pl.DataFrame) -> pl.DataFrame:
    is_recent = HAS_EARLIER & (TIME.diff() <= 30 * DAY)
    return _looking_back(rows, {f"price_previous_by_{KEY}_30d": pl.when(is_recent).then(PRICE.shift())})


@_peer
def per(rows: pl.DataFrame) -> pl.DataFrame:
    start = CLOCK.search_sorted(CLOCK - 30 * DAY)
    counts = {f"{KEY}_count_30d_aisle_is_{v}": _between(pl.col("aisle") == v, start) for v in _commonest(rows)}
    return _looking_back(rows, counts)


@_peer
def pooled_per(rows: pl.DataFrame) -> pl.LazyFrame:
    counts = {f"{KEY}_count_aisle_is_{value}": (pl.col("aisle") == value).sum() for value in _commonest(rows)}
    return rows.lazy().join(rows.lazy().group_by(KEY).agg(**counts), KEY, "left")


@_peer
def since_fraud(rows: pl.DataFrame) -> pl.LazyFrame:
    in_order = rows.sort("time").lazy()
    frauds = in_order.filter(pl.col("y") == 1).select(KEY, time=TIME + DAY, _fraud=TIME)
    joined = in_order.join_asof(frauds, on="time", by=KEY, allow_exact_matches=False, check_sortedness=False)
    return joined.with_columns(since_fraud=TIME - pl.col("_fraud")).drop("_fraud")


@_peer
def decayed_target(rows: pl.DataFrame) -> pl.DataFrame:
    """Weights grow with time instead of fading, which is exact while the history is a few half-lives long."""
    known = TIME.search_sorted(TIME // 3600 * 3600 - DAY)
    rows = rows.sort("time").with_columns(_prior=_between(pl.col("y").cast(pl.Int64), known * 0, known) / known)
    weight, start = 2 ** (TIME / (30 * DAY)), pl.col("_start")
    stop = pl.max_horizontal(CLOCK.search_sorted(CLOCK - DAY), start)
    n, total = (_between(values, start, stop) / weight for values in (weight, weight * pl.col("y")))
    prior = pl.col("_prior").fill_nan(total / n)
    encoding = ((total + 20 * prior) / (n + 20)).cast(pl.Float32)
    return _looking_back(rows, {f"{KEY}_target_decay_30d": encoding}).drop("_prior")
