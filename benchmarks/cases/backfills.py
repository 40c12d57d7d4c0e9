"""A week should cost about what the week is."""

import contextlib
import io
import shutil
from datetime import UTC, datetime

import keyfold
from benchmarks.bench import Bench, case
from benchmarks.cases.history import DAY, START, USUAL, payments, write
from benchmarks.timing import measure, measure_here

YEAR, WEEK = 364, 7
FEATURES = [*USUAL, {"target": ["card", "shop"]}, {"target": "shop", "window": "past"}, {"since": "card"}]


@case
def backfill(bench: Bench) -> None:
    """A week of a year of 50,000 rows a day: in the last build, appended, and once later or late rows have come"""
    out, job_file = bench.folder / "backfilled", bench.job_file
    data = {"train": str(bench.folder / "train"), "id": "id", "time": "at", "target": "y"}

    def deliver(days: range) -> None:
        for day in days:
            write(bench, "train", day, payments(day, bench.rows(50_000)))

    def append() -> None:
        with contextlib.redirect_stderr(io.StringIO()):
            keyfold.append(job_file, bench.folder / "scored", accept=True)

    def time_week(name: str, first_day: int) -> None:
        start, end = (f"{datetime.fromtimestamp(START + day * DAY, UTC):%F}" for day in (first_day, first_day + WEEK))
        command = ["keyfold", "backfill", job_file, "--from", start, "--to", end, "--out", out]
        measure(command)  # Each command runs once untimed, which compiles its kernels.
        bench.time(name, command, lambda: shutil.rmtree(out))
        for _ in range(2):
            shutil.rmtree(out)
            timing = measure_here(lambda: keyfold.backfill(job_file, out, start=start, end=end))
        bench.record(f"{name}, in Python", timing)
        for how in "", ", in Python":
            bench.compare(name + how, "features")

    deliver(range(YEAR - WEEK))
    bench.define({"data": data, "features": FEATURES})
    measure(build := ["keyfold", "features", job_file])
    bench.time("features", build, bench.clear)
    time_week("built week", YEAR // 2)
    for day in range(YEAR - WEEK, YEAR):
        deliver(range(day, day + 1))
        append()
    time_week("after appends", YEAR // 2)
    time_week("appended week", YEAR - WEEK)
    write(
        bench, "train", YEAR, payments(0, 100).set_column(0, "id", [range(-100, 0)])
    )  # With these, no published value can be copied.
    append()
    time_week("after late rows", YEAR // 2)
