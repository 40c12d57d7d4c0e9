"""What a scheduler runs every day, against the full build that it spares."""

import pyarrow.parquet as pq

import keyfold
from benchmarks.bench import Bench, case
from benchmarks.cases.shapes import ON_ORDERS
from benchmarks.tables import orders
from benchmarks.timing import measure, measure_here


@case
def daily(bench: Bench) -> None:
    """Scoring 1,000 orders and appending 25,000, against building on 10M"""
    rows, days = bench.rows(10_000_000), bench.repeat + 1
    table = orders(rows + 1000 + 25_000 * days)
    bench.define(bench.write(table[:rows]) | ON_ORDERS)
    pq.write_table(table.slice(rows, 1000), batch := bench.folder / "batch.parquet")
    arriving = list(range(rows + 1000, len(table), 25_000))

    def arrive() -> None:
        pq.write_table(table.slice(start := arriving.pop(0), 25_000), bench.folder / f"train/new-{start}.parquet")

    build, out = ["keyfold", "features", bench.job_file], ["--out", bench.folder / "scored"]
    score, append = ["keyfold", "score", bench.job_file, batch, *out], ["keyfold", "append", bench.job_file, *out]
    measure(build)  # Each command runs once untimed, which compiles its kernels.
    bench.time("features", build, bench.clear)
    measure(score)
    bench.time("score", score)
    bench.record("score in a running Python", measure_here(lambda: keyfold.score(bench.job_file, batch, out[1])))
    arrive()
    measure(append)
    bench.time("append", append, arrive)
    bench.compare("score", "features")
    bench.compare("score in a running Python", "features")
    bench.compare("append", "features")


@case
def idle_refresh(bench: Bench) -> None:
    """A refresh with nothing to do, against show"""
    bench.define(bench.write(orders(100_000), file_rows=1000) | ON_ORDERS | {"model": {"max_rounds": 5}})
    measure(["keyfold", "refresh", bench.job_file])
    for command in "refresh", "show":
        bench.time(command, ["keyfold", command, bench.job_file])
    bench.compare("refresh", "show")
