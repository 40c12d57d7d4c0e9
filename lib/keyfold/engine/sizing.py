"""Chooses how much work a task gets, so that its memory does not depend on the size of the data."""

import dataclasses
import math
from collections.abc import Sequence

from keyfold.engine.keyed import KeyedExchange
from keyfold.engine.routing import hot_keys
from keyfold.engine.rows import RowReader
from keyfold.io.splits import Split

CELLS_PER_SPLIT = 35_000_000  # Rows times output columns.
MOST_ROWS = 1_000_000  # Past this a split's groups fall out of the cache.
FEWEST_CELLS = 1_000_000  # Below this a second task costs more than it saves.
MOST_MESSAGES = 1_000_000
SAMPLED_SPLITS, SAMPLED_ROWS = 6, 4096


def split_rows(rows: int, columns: int, slots: int) -> int:
    largest = min(CELLS_PER_SPLIT // columns, MOST_ROWS)
    return max(1, min(largest, max(math.ceil(rows / slots), FEWEST_CELLS // columns)))


def bucket_count(rows: int, rows_per_split: int, splits: int, slots: int) -> int:
    """About one bucket to a split's worth of rows, in whole waves of tasks."""
    buckets = math.ceil(rows / rows_per_split)
    if buckets > slots:
        buckets = math.ceil(buckets / slots) * slots
    return max(1, min(buckets, MOST_MESSAGES // splits))


def with_hot_keys(
    exchanges: Sequence[KeyedExchange], reader: RowReader, splits: Sequence[Split], buckets: int
) -> list[KeyedExchange]:
    """Looks for hot keys in the heads of a few splits. One that is missed costs time, and changes no value."""
    spreading = [exchange for exchange in exchanges if exchange.spreads and buckets > 2]
    if not spreading:
        return list(exchanges)
    columns = {column for exchange in spreading for column in exchange.key}
    samples = [
        reader.read(split.head(SAMPLED_ROWS), columns) for split in splits[:: math.ceil(len(splits) / SAMPLED_SPLITS)]
    ]
    hot = {exchange.key: hot_keys([rows.groups(exchange.key) for rows in samples], buckets) for exchange in spreading}
    return [dataclasses.replace(exchange, hot=hot.get(exchange.key, ())) for exchange in exchanges]
