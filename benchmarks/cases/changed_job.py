"""What one more feature costs, in a build and in each day's append."""

import os
import shutil

import pyarrow.parquet as pq

from benchmarks.bench import Bench, call, case
from benchmarks.cases.shapes import ON_ORDERS, usual
from benchmarks.tables import orders
from benchmarks.timing import measure

WIDE = usual(["customer", "product", "seller", "basket", "town", "habit", "offer"], ["price", "weight"], ["items"]) | {
    "keys": {"basket": ["town", "seller"], "habit": ["customer", "seller"], "offer": ["product", "seller"]}
}
ONE_MORE = {"aggregate": "price", "by": "items", "stats": "max"}


@case
def one_more_feature(bench: Bench) -> None:
    """Adding a feature to 49 on 10M orders, against a build, and against copying the tables"""
    job, out, first = bench.write(orders(bench.rows(10_000_000))) | WIDE, bench.folder / "out", bench.folder / "first"
    build = ["keyfold", "features", bench.job_file]
    bench.define(job)
    measure(build)
    out.rename(first)

    def restore() -> None:
        bench.clear()
        shutil.copytree(first, out, copy_function=os.link)

    for name, key in ("by a new key", "items"), ("by the largest key", "habit"):
        bench.define(job | {"features": [*job["features"], ONE_MORE | {"by": key}]})
        bench.time(name, build, restore)
    bench.time("build", build, bench.clear)
    tables, copy = [bench.show()["paths"][role] for role in ("train", "test")], bench.folder / "copy"
    copying = call("with_keyfold.copy_tables", copy, *tables)
    bench.time("copying the tables", copying, lambda: shutil.rmtree(copy, ignore_errors=True))
    for name in "by a new key", "by the largest key", "copying the tables":
        bench.compare(name, "build")


@case
def challenger(bench: Bench) -> None:
    """Appending 25,000 orders to 2M, with and without a named model that has one more feature"""
    rows, days = bench.rows(2_000_000), 2 * (bench.repeat + 1)
    table = orders(rows + 25_000 * days)
    job = bench.write(table[:rows]) | ON_ORDERS | {"model": {"max_rounds": 5}}
    arriving = list(range(rows, len(table), 25_000))

    def arrive() -> None:
        pq.write_table(table.slice(start := arriving.pop(0), 25_000), bench.folder / f"train/new-{start}.parquet")

    append = ["keyfold", "append", bench.job_file, "--out", bench.folder / "scored"]
    for name, more in ("one model", []), ("two models", [ONE_MORE]):
        bench.define(job | {"features": [*job["features"], *more]})
        measure(["keyfold", "run", bench.job_file, *(["--as", "wider"] if more else [])])
        arrive()
        measure(append)
        bench.time(name, append, arrive)
    bench.compare("two models", "one model")
