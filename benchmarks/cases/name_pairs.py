"""`pair`, beside a loop over rapidfuzz that makes the same columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.bench import Bench, case
from benchmarks.tables import labelled, skewed


def _race(bench: Bench, rows: int, companies: int) -> None:
    random = np.random.default_rng(8)
    syllables = [first + second for first in "bdklmnprst" for second in "aeiou"]
    words = pa.array(["".join(own).title() + "x" for own in random.choice(syllables, (max(companies // 2, 50), 4))])
    endings = pa.array(["", " Ltd.", ", Inc.", " GmbH", " India Ltd", " (Shanghai) Co., Ltd.", " Café"])
    stems = pc.binary_join_element_wise(*(words.take(skewed(random, len(words), companies)) for _ in range(3)), " ")
    names = pc.binary_join_element_wise(stems, endings.take(random.integers(0, len(endings), companies)), "")
    table = labelled({side: names.take(random.integers(0, companies, rows)) for side in "ab"}, rows)
    job = bench.write(table) | {"features": [{"pair": ["a", "b"]}]}
    bench.race(job, {"rapidfuzz loop": "name_pairs.features"}, spark_peer=None)


@case
def pairs(bench: Bench) -> None:
    """18 measures of 5M pairs among 200,000 company names"""
    _race(bench, bench.rows(5_000_000), bench.rows(200_000))


@case
def pairs_distinct(bench: Bench) -> None:
    """The same of 1M pairs whose names seldom repeat"""
    _race(bench, bench.rows(1_000_000), bench.rows(5_000_000))
