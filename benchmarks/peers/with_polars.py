"""Features by key in Polars."""

import math

import polars as pl

from benchmarks.peers import asks
from benchmarks.peers.asks import SMOOTHING, Ask, Asks


def _read(job: Asks) -> pl.DataFrame:
    scan = pl.scan_csv if job.is_csv else pl.scan_parquet
    rows = pl.concat([scan(files) for files in job.files.values()], how="diagonal")
    derived = {name: pl.sql_expr(sql) for name, sql in job.derived.items()}
    rows = rows.with_columns(pl.col("fold").fill_null(-1), **derived).collect()
    return rows if not job.time or rows[job.time].is_sorted() else rows.sort(job.time)


def features(job_file: str, out: str) -> None:
    """A group-by and a join for each key, which is faster than `over`."""
    job = asks.read(job_file)
    given = _read(job)
    rows, result = given.lazy(), given
    for key, own in job.by_key.items():
        if earlier := [ask for ask in own if ask.window]:
            made = {ask.name: _looking_back(ask) for ask in earlier}
            result = result.hstack(along_key(given, key, job.time, made))
    result = result.lazy()
    for key, own in job.by_key.items():
        if plain := [_statistic(ask, len(given)) for ask in own if not ask.window and ask.statistic != "target"]:
            result = result.join(rows.group_by(key).agg(plain), key, "left", nulls_equal=True)
        for ask in own:
            if ask.statistic == "target":
                result = result.join(_encodings(rows, key, ask.name), [*key, "fold"], "left", nulls_equal=True)
    result.sink_parquet(f"{out}/rows.parquet", compression="snappy")


def _statistic(ask: Ask, count: int) -> pl.Expr:
    column = pl.col(ask.column)
    match ask.statistic:
        case "count":
            return pl.len().alias(ask.name)
        case "nunique":
            return (column.n_unique() - column.has_nulls()).alias(ask.name)
        case "freq":
            return (pl.len() / count).cast(pl.Float32).alias(ask.name)
    return getattr(column, ask.statistic)().cast(pl.Float32).alias(ask.name)


def _encodings(rows: pl.LazyFrame, key: tuple[str, ...], name: str) -> pl.LazyFrame:
    sums, s, n = {"_s": pl.col("y").sum(), "_n": pl.col("y").count()}, pl.col("_s"), pl.col("_n")
    priors = rows.group_by("fold").agg(**sums).select("fold", _p=(s.sum() - s) / (n.sum() - n))
    value = (s.sum().over(key) - s + SMOOTHING * pl.col("_p")) / (n.sum().over(key) - n + SMOOTHING)
    cells = rows.group_by(*key, "fold").agg(**sums).join(priors, "fold")
    return cells.select(*key, "fold", value.cast(pl.Float32).alias(name))


def along_key(rows: pl.DataFrame, key: tuple[str, ...], time: str, made: dict[str, pl.Expr]) -> pl.DataFrame:
    """Evaluates over the rows in order of key and time, which is several times faster than `over` on many keys.

    `_start` is the place of the key's first row, `_stop` that of its first row at this time, and `_all` counts the
    earlier rows of all keys. On `_clock` no window reaches from one key into the next.
    """
    place, now = pl.int_range(pl.len(), dtype=pl.UInt32), pl.col(time)
    is_new_key = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in key) | (place == 0)
    is_new_time = now.ne_missing(now.shift())
    in_order = (
        rows.lazy()
        .with_columns(_row=place, _all=pl.when(is_new_time).then(place).forward_fill())
        .sort(key, maintain_order=True)
        .with_columns(
            _start=pl.when(is_new_key).then(place).forward_fill(),
            _stop=pl.when(is_new_key | is_new_time).then(place).forward_fill(),
        )
        .with_columns(_clock=pl.col("_start").cast(pl.Int64) * 2**34 + now)
        .select("_row", **made)
        .collect(engine="in-memory")
    )
    back = pl.zeros(len(rows), pl.UInt32, eager=True).scatter(
        in_order["_row"], pl.select(pl.int_range(len(rows))).to_series()
    )
    return in_order.drop("_row")[back]


def before(values: pl.Expr) -> pl.Expr:
    """The sum over the key's earlier rows."""
    totals = values.cum_sum().shift(fill_value=0)
    return totals.gather("_stop") - totals.gather("_start")


def _looking_back(ask: Ask) -> pl.Expr:
    column, rows = pl.col(ask.column), pl.col("_stop") - pl.col("_start")
    if ask.window != math.inf:
        span = {"by": "_clock", "window_size": f"{ask.window}i", "closed": "left"}
        if ask.statistic == "count":
            return pl.col("_row").is_not_null().cast(pl.Int32).rolling_sum_by(**span).fill_null(0)
        return getattr(column, f"rolling_{ask.statistic}_by")(**span).cast(pl.Float32)
    if ask.statistic == "nunique":
        return before(pl.struct("_start", column).is_first_distinct() & column.is_not_null())
    if ask.statistic in ("count", "freq"):
        return rows if ask.statistic == "count" else (rows / pl.col("_all")).cast(pl.Float32)
    # Differences from the key's first value keep the running sums small, and so nearly exact.
    first = column.backward_fill().gather("_start")
    n, offset = before(column.is_not_null()), before(apart := (column - first).fill_null(0))
    if ask.statistic == "mean":
        return pl.when(n > 0).then(first + offset / n).cast(pl.Float32)
    return pl.when(n > 1).then(((before(apart**2) - offset**2 / n) / (n - 1)).sqrt()).cast(pl.Float32)


def lags(job_file: str, out: str) -> None:
    job = asks.read(job_file)
    rows = result = _read(job)
    is_first, now, weight = pl.col("_stop") == pl.col("_start"), pl.col(job.time), pl.col("weight")
    known_at = pl.when(weight.is_not_null()).then(pl.int_range(pl.len())).forward_fill()
    for key in "customer", "product":
        made = {
            f"price_previous_by_{key}": pl.when(~is_first).then(pl.col("price").shift().gather("_stop")),
            f"weight_last_known_by_{key}": pl.when(known_at >= pl.col("_start")).then(weight.forward_fill()),
            f"{key}_since_previous": pl.when(~is_first).then(now - now.shift().gather("_stop")),
            f"{key}_since_first": now - now.gather("_start"),
        }
        result = result.hstack(along_key(rows, (key,), job.time, made))
    result.write_parquet(f"{out}/rows.parquet", compression="snappy")
