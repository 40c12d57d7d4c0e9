"""A day should cost what the day is, whatever the history."""

import contextlib
import io
import math
import statistics
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import keyfold
from benchmarks.bench import Bench, Job, case
from benchmarks.tables import skewed, text
from benchmarks.timing import Timing, measure

DAY, DAYS = 86_400, 300
START = 19_000 * DAY
USUAL = [
    {"count": ["card", "shop"], "window": ["1d", "30d"]},
    {"aggregate": "amount", "by": "card", "stats": ["mean", "max"], "window": "30d"},
]


def payments(day: int, rows: int) -> pa.Table:
    """With ids in no order."""
    random = np.random.default_rng(day)
    columns = {
        "id": random.integers(0, 2**62, rows),
        "at": pa.array((START + day * DAY + np.sort(random.integers(0, DAY, rows))) * 10**6, pa.timestamp("us")),
        "card": (20 * rows * random.random(rows) ** 2).astype(np.int64),
        "shop": text("shop-", skewed(random, 5000, rows)),
        "amount": random.gamma(2, 30, rows).round(2),
        "y": (random.random(rows) < 0.02).astype(np.int8),
    }
    return pa.table(columns)


def time_a_day(bench: Bench, job: Job, deliver: Callable[[int], None]) -> None:
    for day in range(DAYS):
        deliver(day)
    bench.define(job)
    build, days = ["keyfold", "features", bench.job_file], count(DAYS)
    append = ["keyfold", "append", bench.job_file, "--out", out := bench.folder / "scored", "--accept"]
    measure(build)  # Each command runs once untimed, which compiles its kernels.
    deliver(next(days))
    measure(append)
    bench.time("features", build, bench.clear)
    bench.time("append", append, lambda: deliver(next(days)))
    time_in_python(bench, "append in a running Python", out, lambda: deliver(next(days)))
    bench.compare("append", "features")
    bench.compare("append in a running Python", "features")


def time_in_python(bench: Bench, name: str, out: Path, deliver: Callable[[], None]) -> None:
    """Without the start-up, which is the same whatever the history."""
    seconds = []
    for _ in range(1 + 3 * bench.repeat):
        deliver()
        start = time.perf_counter()
        with contextlib.redirect_stderr(io.StringIO()):
            keyfold.append(bench.job_file, out, accept=True)
        seconds.append(time.perf_counter() - start)
    bench.record(name, Timing(statistics.mean(seconds[1:]), math.nan, math.nan))  # The mean, since some days merge.


def write(bench: Bench, name: str, day: int, table: pa.Table) -> None:
    (bench.folder / name).mkdir(exist_ok=True)
    pq.write_table(table, bench.folder / name / f"{day:05}.parquet")


@case
def late_labels(bench: Bench) -> None:
    """A day of 50,000 rows after 300, with random ids, chargebacks up to 90 days late and target encodings"""
    pending: dict[int, list[np.ndarray]] = {}

    def deliver(day: int) -> None:
        rows = payments(day, bench.rows(50_000))
        write(bench, "train", day, rows.drop_columns("y"))
        frauds = rows["id"].to_numpy()[rows["y"].to_numpy() == 1]
        delays = np.minimum(np.random.default_rng(day).geometric(1 / 15, len(frauds)), 90)
        for delay in np.unique(delays):
            pending.setdefault(day + delay, []).append(frauds[delays == delay])
        if reported := pending.pop(day, None):
            ids = np.concatenate(reported)
            at = pa.array(np.full(len(ids), (START + day * DAY + 3600) * 10**6), pa.timestamp("us"))
            write(bench, "chargebacks", day, pa.table({"id": ids, "at": at, "y": np.ones(len(ids), np.int8)}))

    labels = {"from": "chargebacks", "default": 0, "final_after": "30d"}
    job = {
        "data": {"train": str(bench.folder / "train"), "id": "id", "time": "at", "target": "y", "labels": labels},
        "tables": {"chargebacks": {"path": str(bench.folder / "chargebacks"), "time": "at"}},
        "features": [*USUAL, {"target": ["card", "shop"]}, {"target": "shop", "window": "past"}],
    }
    time_a_day(bench, job, deliver)


@case
def two_hops(bench: Bench) -> None:
    """The same day, where a card's previous shop is the key of other features"""
    hops = [{"previous": "shop", "by": "card"}, {"count": "shop_previous_by_card", "window": ["1d", "past"]}]
    job = {"data": {"train": str(bench.folder / "train"), "id": "id", "time": "at", "target": "y"}}
    time_a_day(
        bench,
        job | {"features": [*USUAL, *hops]},
        lambda day: write(bench, "train", day, payments(day, bench.rows(50_000))),
    )


@case
def many_files(bench: Bench) -> None:
    """Appending 50 rows after 30 files of 50, and after 3,000"""
    for files in 30, max(30, round(3000 * bench.scale)):
        name, days = f"after {files} files", count(files)
        for day in range(files):
            write(bench, name, day, payments(day, 50))
        bench.define(
            {"data": {"train": str(bench.folder / name), "id": "id", "time": "at", "target": "y"}, "features": USUAL}
        )
        bench.clear()
        keyfold.build_features(bench.job_file)

        def deliver(name: str = name, days: count = days) -> None:
            write(bench, name, day := next(days), payments(day, 50))

        out = bench.folder / f"scored {name}"
        time_in_python(bench, f"{name}, in Python", out, deliver)
        bench.time(name, ["keyfold", "append", bench.job_file, "--out", out, "--accept"], deliver)
    for how in "", ", in Python":
        bench.compare(f"{name}{how}", f"after 30 files{how}")
