"""A churn model's table from events, as a practised user of Polars would write it. Test rows have no label."""

import json
from pathlib import Path

import polars as pl

DAY, START = 86_400, 1_700_000_000
STEP, ACTIVE_STEPS = 30 * DAY, 3
FIRST = START + ACTIVE_STEPS * STEP
WINDOWS = {"7d": 7 * DAY, "30d": 30 * DAY, "90d": 90 * DAY}
TIME = pl.col("time")


def _events(job_file: str) -> tuple[pl.LazyFrame, int]:
    """With their newest time."""
    events = pl.scan_parquet(f"{json.loads(Path(job_file).read_text())['tables']['events']['path']}/*.parquet")
    return events, events.select(TIME.max()).collect().item()


def _write(parts: list[pl.LazyFrame], newest: int, out: str) -> None:
    label = pl.when(pl.col("cutoff") + STEP <= newest).then("label")
    pl.concat(parts).with_columns(label=label).sink_parquet(f"{out}/rows.parquet", compression="snappy")


def by_cutoff(job_file: str, out: str) -> None:
    """Each cut-off filters the events, which skips row groups, and groups what is left."""
    events, newest = _events(job_file)
    parts = [
        events.filter(TIME.is_between(cutoff - ACTIVE_STEPS * STEP, cutoff + STEP, "left"))
        .group_by("user")
        .agg(first=TIME.min(), last=TIME.max())
        .filter(pl.col("first") < cutoff)
        .select("user", cutoff=pl.lit(cutoff, pl.Int64), label=pl.col("last") < cutoff)
        for cutoff in range(FIRST, newest + 1, STEP)
    ]
    _write(parts, newest, out)


def by_bits(job_file: str, out: str) -> None:
    """One pass gives each user a bit for each step with an event. It suits only this label, and up to 63 steps."""
    (events, newest), bits = _events(job_file), pl.col("bits")
    bit = pl.lit(2, pl.Int64).pow((TIME - START) // STEP)
    users = events.select("user", bits=bit).group_by("user").agg(bits.bitwise_or()).collect(engine="streaming").lazy()
    parts = [
        users.filter(bits & ((2**ACTIVE_STEPS - 1) << number) != 0).select(
            "user", cutoff=pl.lit(cutoff, pl.Int64), label=bits & (2**ACTIVE_STEPS << number) == 0
        )
        for number, cutoff in enumerate(range(FIRST, newest + 1, STEP))
    ]
    _write(parts, newest, out)


def with_features(job_file: str, out: str) -> None:
    """As `by_cutoff`. The longest window is the active one, so the same group-by gives the features."""
    (events, newest), parts = _events(job_file), []
    for cutoff in range(FIRST, newest + 1, STEP):
        features = {"events_user_since_previous": cutoff - pl.when(cutoff > TIME).then(TIME).max()}
        for window, seconds in WINDOWS.items():
            amount = pl.when(TIME.is_between(cutoff - seconds, cutoff, "left")).then("amount")
            features[f"events_user_count_{window}"] = amount.count()
            features[f"events_amount_mean_by_user_{window}"] = amount.mean().cast(pl.Float32)
            features[f"events_amount_max_by_user_{window}"] = amount.max()
        near = events.filter(TIME.is_between(cutoff - ACTIVE_STEPS * STEP, cutoff + STEP, "left"))
        users = near.group_by("user").agg(label=TIME.max() < cutoff, **features)
        parts.append(users.filter(pl.col("events_user_count_90d") > 0).with_columns(cutoff=pl.lit(cutoff, pl.Int64)))
    _write(parts, newest, out)
