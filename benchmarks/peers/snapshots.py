"""A churn model's rows and labels from events, in the two ways that a practised user of Polars would write them.

Both write one row for each user and cut-off. The windows are whole numbers of steps, which the second way relies on.
"""

import json
from pathlib import Path

DAY, START = 86_400, 1_700_000_000
STEP, ACTIVE_STEPS = 30 * DAY, 3
FIRST = START + ACTIVE_STEPS * STEP


def _events(job_file: str):
    import polars as pl

    return pl.scan_parquet(f"{json.loads(Path(job_file).read_text())['tables']['events']['path']}/*.parquet")


def _write(rows, newest: int, out: str) -> None:
    import polars as pl

    label = pl.when(pl.col("cutoff") + STEP <= newest).then("label")
    rows.select("user", "cutoff", label=label).sink_parquet(f"{out}/rows.parquet", compression="snappy")


def by_cutoff(job_file: str, out: str) -> None:
    """Each cut-off filters the events, which skips row groups, and groups what is left."""
    import polars as pl

    events, time = _events(job_file), pl.col("time")
    newest = events.select(time.max()).collect().item()
    parts = [
        events.filter(time >= cutoff - ACTIVE_STEPS * STEP, time < cutoff + STEP)
        .group_by("user")
        .agg(first=time.min(), last=time.max())
        .filter(pl.col("first") < cutoff)
        .select("user", cutoff=pl.lit(cutoff, pl.Int64), label=pl.col("last") < cutoff)
        for cutoff in range(FIRST, newest + 1, STEP)
    ]
    _write(pl.concat(parts), newest, out)


def by_period(job_file: str, out: str) -> None:
    """One pass gives each user a bit for each step with an event. It is the quickest, and holds up to 63 steps."""
    import polars as pl

    events, bits = _events(job_file), pl.col("bits")
    newest = events.select(pl.col("time").max()).collect().item()
    bit = pl.lit(2, pl.Int64).pow((pl.col("time") - START) // STEP)
    users = events.select("user", bits=bit).group_by("user").agg(bits.bitwise_or()).collect(engine="streaming").lazy()
    parts = [
        users.filter(bits & ((2**ACTIVE_STEPS - 1) << number) != 0).select(
            "user", cutoff=pl.lit(cutoff, pl.Int64), label=bits & (2**ACTIVE_STEPS << number) == 0
        )
        for number, cutoff in enumerate(range(FIRST, newest + 1, STEP))
    ]
    _write(pl.concat(parts), newest, out)
