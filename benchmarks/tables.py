"""Simulated tables. The same arguments give the same rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FOLDS = 5


def skewed(random: np.random.Generator, values: int, rows: int) -> np.ndarray:
    """Numbers below `values`, where the n-th is about n times as rare as the first."""
    return (values ** random.random(rows)).astype(np.int64) - 1


def with_gaps(random: np.random.Generator, values: np.ndarray, share: float) -> pa.Array:
    return pa.array(values, mask=random.random(len(values)) < share)


def text(prefix: str, numbers: np.ndarray | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def labelled(columns: dict[str, object], rows: int, seed: int = 0, signal: np.ndarray | float = 0.0) -> pa.Table:
    """The columns with an `id`, a `fold` and a 0/1 label `y`, whose log odds rise with `signal`."""
    random = np.random.default_rng([seed, 1])
    labels = (random.logistic(size=rows) + signal > 2.5).astype(np.int8)
    return pa.table({"id": np.arange(rows), **columns, "y": labels, "fold": random.integers(0, FOLDS, rows, np.int32)})


def orders(rows: int, seed: int = 0) -> pa.Table:
    """A shop's orders over 90 days, not sorted by time: many small customers, skewed products, a few sellers."""
    random = np.random.default_rng(seed)
    customers, products = max(10, rows // 8), max(10, rows // 100)
    customer, product = (customers * random.random(rows) ** 2).astype(np.int64), skewed(random, products, rows)
    price = random.gamma(2, 30, rows).round(2)
    columns = {
        "time": random.integers(0, 90 * 86_400, rows),
        "customer": customer * 7919 + 10**9,
        "product": product,
        "seller": text("seller-", skewed(random, 3000, rows)),
        "town": text("town-", with_gaps(random, customer % 400, 0.05)),
        "price": price,
        "weight": with_gaps(random, random.lognormal(0, 1, rows), 0.2),
        "items": random.geometric(0.4, rows),
    }
    return labelled(columns, rows, seed, np.sin(customer) + np.cos(product) + price / 200)
