"""Makes up the first quarter of 2024 for docs/production.md: payments.py DAY

It writes the files of each day up to DAY that are not there yet, to `payments` and `chargebacks` in the working folder.
Large payments are more often fraud, and so are those at a few shops. A chargeback comes within ten days.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FIRST, DAYS, EACH_DAY, DAY = np.datetime64("2024-01-01", "s"), 91, 200, 86_400


def tables() -> dict[str, pa.Table]:
    """The last column of each is its time."""
    random, count = np.random.default_rng(0), DAYS * EACH_DAY
    ids, shops, size = np.arange(count), random.integers(0, 300, count), random.normal(size=count)
    times = FIRST + np.sort(random.integers(0, DAYS * DAY, count))
    is_fraud = 1.5 * size + 2.5 * (shops % 15 == 0) + random.normal(size=count) > 2.8
    reported = times + random.integers(DAY, 10 * DAY, count)
    payments = {"card": random.integers(0, 500, count), "shop": shops, "amount": np.exp(3 + size).round(2), "at": times}
    return {
        "payments": pa.table({"payment": ids} | payments),
        "chargebacks": pa.table({"payment": ids[is_fraud], "reported": reported[is_fraud]}),
    }


def deliver(last: str) -> None:
    for name, table in tables().items():
        Path(name).mkdir(exist_ok=True)
        days = table.columns[-1].to_numpy().astype("datetime64[D]")
        for day in np.unique(days[days <= np.datetime64(last)]):
            if not (file := Path(name, f"{day}.parquet")).exists():
                pq.write_table(table.filter(days == day), file)


if __name__ == "__main__":
    deliver(sys.argv[1])
