"""Seeded tables that several tests share."""

import numpy as np
import pyarrow as pa


def payments(rows=500, test_rows=200, amounts=False):
    """Train and test tables with missing keys, values and labels, and keys that only one of them has."""
    random, total = np.random.default_rng(0), rows + test_rows

    def gaps(values, share):
        return pa.array(values, mask=random.random(total) < share)

    card = random.zipf(1.4, total) % 90
    signal = card % 3 + random.normal(size=total)
    table = pa.table(
        {
            "id": random.permutation(total),
            "card": gaps(card, 0.1),
            "shop": gaps(random.choice(["a", "b", "a_b", "007", "7", "größe"], total), 0.1),
            "amount": gaps(random.normal(20, 50, total).round(2), 0.3),
            "items": gaps(random.integers(-3, 9, total), 0.1),
            "part": random.choice([3, 10, 20, 41], total),
            "y": gaps((100 * signal).round(2) if amounts else (signal > 1.5).astype(int), 0.05),
        }
    )
    return table[:rows], table[rows:].drop_columns(["part", "y"])


def six_rows():
    return {"id": [1, 2, 3, 4, 5, 6], "k": list("aabbcc"), "x": [1.5, 2, 3, 4, 5, 6], "y": [0, 1, 0, 1, 1, 0]}
