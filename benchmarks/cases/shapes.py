"""The usual features on tables of many shapes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.bench import Bench, Job, case
from benchmarks.tables import labelled, orders, skewed, text, with_gaps


def usual(keys: list[str], numbers: list[str], distinct: list[str]) -> Job:
    features = [
        {"frequency": keys},
        {"aggregate": numbers, "by": keys, "stats": ["mean", "std"]},
        {"nunique": distinct, "by": keys},
        {"target": keys, "smoothing": 20},
    ]
    return {"features": features}


ON_ORDERS = usual(["customer", "product", "seller", "basket"], ["price", "weight"], ["items"]) | {
    "keys": {"basket": ["town", "seller"]}
}


@case
def plain(bench: Bench) -> None:
    """28 features on 5M orders"""
    bench.race(bench.write(orders(bench.rows(5_000_000))) | ON_ORDERS, from_python=True)


@case
def wide_input(bench: Bench) -> None:
    """The same on 300,000 orders with 400 more columns"""
    table, random = orders(rows := bench.rows(300_000)), np.random.default_rng(1)
    for number in range(400):
        values = random.normal(size=rows).round(4) if number % 4 == 0 else random.poisson(number % 9, rows) * 1.0
        table = table.append_column(f"v{number}", with_gaps(random, values, number % 5 / 6))
    bench.race(bench.write(table) | ON_ORDERS)


@case
def many_features(bench: Bench) -> None:
    """2,000 features on 100,000 rows: 4 statistics of 50 columns by 10 keys"""
    rows, random = bench.rows(100_000), np.random.default_rng(2)
    keys = {f"k{number}": skewed(random, 3 ** (number + 1), rows) for number in range(10)}
    numbers = {f"x{number}": random.normal(size=rows) for number in range(50)}
    features = [{"aggregate": [*numbers], "by": [*keys], "stats": ["mean", "std", "min", "max"]}]
    bench.race(bench.write(labelled(keys | numbers, rows)) | {"features": features})


@case
def float_keys(bench: Bench) -> None:
    """Counts by 200 keys of floats, on 400,000 rows"""
    rows, random = bench.rows(400_000), np.random.default_rng(3)
    keys = {f"v{number}": random.normal(0, 1 + number % 7, rows).round(4) for number in range(200)}
    peers = {"Polars": "with_polars.features", "pandas": "with_pandas.features"}  # DuckDB is slow to plan 200 joins.
    bench.race(bench.write(labelled(keys, rows)) | {"features": [{"count": [*keys]}]}, peers)


def _race_on_key(bench: Bench, table: pa.Table, key: np.ndarray | pa.Array) -> None:
    table = table.append_column("key", pa.array(key))
    bench.race(bench.write(table) | usual(["key"], ["price", "weight"], ["product", "customer"]))


@case
def long_text(bench: Bench) -> None:
    """A text key of 100 characters, nearly all distinct, on 3M rows"""
    rows, random = bench.rows(3_000_000), np.random.default_rng(4)
    pages = random.integers(0, 20 * rows, rows) * 0x9E3779B97F4A7C1 % 10**18
    key = pc.utf8_rpad(text("https://shop.example/catalogue/items/", pages), 100, "x")
    _race_on_key(bench, orders(rows), key)


@case
def hot_key(bench: Bench) -> None:
    """80% of 5M rows on one key"""
    table = orders(rows := bench.rows(5_000_000))
    _race_on_key(bench, table, np.where(np.random.default_rng(5).random(rows) < 0.8, 0, table["customer"]))


@case
def missing_keys(bench: Bench) -> None:
    """A text key that is missing in 90% of 5M rows"""
    table = orders(bench.rows(5_000_000))
    _race_on_key(bench, table, text("coupon-", with_gaps(np.random.default_rng(6), table["customer"].to_numpy(), 0.9)))


@case
def tiny_files(bench: Bench) -> None:
    """28 features on 5,000 files of 100 orders"""
    bench.race(bench.write(orders(bench.rows(500_000)), file_rows=100) | ON_ORDERS)


@case
def huge_row_group(bench: Bench) -> None:
    """28 features on 5M orders in one row group"""
    table = orders(rows := bench.rows(5_000_000))
    bench.race(bench.write(table, test_share=0, file_rows=rows, row_group_size=rows) | ON_ORDERS)


@case
def large_csv(bench: Bench) -> None:
    """28 features on 5M orders in two CSV files"""
    job = bench.write(orders(rows := bench.rows(5_000_000)), file_rows=rows)
    for file in list(bench.folder.glob("*/*.parquet")):
        options = pyarrow.csv.WriteOptions(quoting_style="none")
        pyarrow.csv.write_csv(pq.read_table(file), file.with_suffix(".csv"), options)
        file.unlink()
    bench.race(job | ON_ORDERS)
