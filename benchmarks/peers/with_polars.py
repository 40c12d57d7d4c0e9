"""Features by key in Polars."""

import polars as pl

from benchmarks.peers import asks
from benchmarks.peers.asks import SMOOTHING, Ask


def features(job_file: str, out: str) -> None:
    """A group-by and a join for each key, which is faster than `over`."""
    job = asks.read(job_file)
    scan = pl.scan_csv if job.is_csv else pl.scan_parquet
    rows = pl.concat([scan(files) for files in job.files.values()], how="diagonal")
    rows = rows.with_columns(pl.col("fold").fill_null(-1)).collect().lazy()
    count, result = rows.select(pl.len()).collect().item(), rows
    for key, own in job.by_key.items():
        if plain := [_statistic(ask, count) for ask in own if not ask.window and ask.statistic != "target"]:
            result = result.join(rows.group_by(key).agg(plain), key, "left", nulls_equal=True)
        for ask in own:
            if ask.statistic == "target":
                result = result.join(_encodings(rows, key, ask.name), [*key, "fold"], "left", nulls_equal=True)
    windowed = [_windowed(ask, job.time).over(key) for key, own in job.by_key.items() for ask in own if ask.window]
    if windowed:
        result = result.sort(job.time).with_columns(windowed)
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


def _windowed(ask: Ask, time: str | None) -> pl.Expr:
    span = {"by": time, "window_size": f"{ask.window}i", "closed": "left"}
    if ask.statistic == "count":
        return pl.col("id").is_not_null().cast(pl.Int32).rolling_sum_by(**span).fill_null(0).alias(ask.name)
    return getattr(pl.col(ask.column), f"rolling_{ask.statistic}_by")(**span).cast(pl.Float32).alias(ask.name)
