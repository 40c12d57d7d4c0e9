"""Small facts about all rows, such as a column's moments or its distinct values, found by a job of their own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import ClassVar

import numpy as np
import pyarrow as pa

from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.rows import HELD, Rows
from keyfold.engine.input.source import Source
from keyfold.engine.operators.rows_job import RowsJob
from keyfold.engine.shuffle.job import Runner
from keyfold.engine.shuffle.payload import Partitioned, Table, as_arrow
from keyfold.engine.shuffle.serialization import Inbox, pack
from keyfold.io.digest import digest
from keyfold.io.splits import Split
from keyfold.io.types import decoded
from keyfold.progress import Progress

StatisticValues = Mapping[str, pa.Table]  # By statistic name.


class OnUpdate(Enum):
    """What later rows do to a statistic."""

    NOTHING = "it stays as the build found it"
    POOL = "it is the merge of each segment's share, and in a pooled job of the batch's too"
    EXTEND = "an append adds to it, and nothing is taken out"


@dataclass(frozen=True)
class GlobalStatistic(ABC):
    on_update: ClassVar[OnUpdate] = OnUpdate.NOTHING
    binds_model: ClassVar[bool] = False  # Whether another build's value may give the features another meaning.
    source: Source = field(default=Source(), kw_only=True)  # The rows that it is of.

    @property
    @abstractmethod
    def identity(self) -> tuple[object, ...]:
        """What is computed, as JSON values. Its value is saved under it, so it may not change."""

    @property
    def name(self) -> str:
        return digest("survey", *self.identity)

    @property
    @abstractmethod
    def needs(self) -> Sequence[str]: ...

    def share_among(self, rows: Rows) -> pa.Table:
        """Of some rows of its source's table."""
        return self.share(self.source.view(rows, self.needs))

    @abstractmethod
    def share(self, rows: Rows) -> pa.Table:
        """One split's part. It should be small, and have the same schema for every split."""

    @abstractmethod
    def merge(self, shares: pa.Table, saved: pa.Table | None) -> pa.Table:
        """Its value, from all the shares end to end and, if it is being extended, the saved value."""


@dataclass(frozen=True)
class StatisticsJob(RowsJob):
    """Each statistic is merged whole by one bucket, whose receipt is its value."""

    statistics: Sequence[GlobalStatistic]
    saved: StatisticValues

    @property
    def attaches(self) -> bool:
        return False

    def summarise(self, split: int) -> list[pa.Buffer]:
        needs = {name for statistic in self.statistics for name in statistic.source.with_sources(statistic.needs)}
        rows = self.reader.read(self.splits[split], needs, in_folds=False).without(HELD)
        # A statistic's share is the run of its own bucket, and the other runs are empty.
        bounds, payload = np.arange(self.buckets + 1), {}
        for number, statistic in enumerate(self.statistics):
            share = statistic.share_among(rows)
            payload[statistic.name] = Partitioned(_columns(share), (bounds > number % self.buckets) * len(share))
        return pack([("", payload)], self.buckets)

    def merge(self, bucket: int, messages: Sequence[pa.Buffer]) -> tuple[list[pa.Buffer], bytes]:
        shares, found = Inbox(messages).payload(""), {}
        for statistic in self.statistics[bucket :: self.buckets]:
            value = statistic.merge(_table(shares[statistic.name]), self.saved.get(statistic.name))
            found[statistic.name] = Partitioned.whole(_columns(value))
        return [pa.py_buffer(b"")] * len(messages), pack([("", found)], 1)[0].to_pybytes()

    def attach(self, split: int, answers: Sequence[pa.Buffer]) -> bytes:
        return b""


def compute_statistics(
    statistics: Sequence[GlobalStatistic],
    reader: RowReader,
    splits: Sequence[Split],
    saved: StatisticValues,
    runner: Runner,
    progress: Progress,
) -> StatisticValues:
    """One that is among those `saved` is extended."""
    if not statistics or not splits:
        return {}
    shuffle = StatisticsJob(reader, splits, min(len(statistics), runner.slots), statistics, saved)
    receipts = runner.run(shuffle, progress.within("Column statistics")).of_buckets
    payloads = [Inbox([pa.py_buffer(receipt)]).payload("") for receipt in receipts]
    return {name: _table(part) for payload in payloads for name, part in payload.items()}


def _columns(table: pa.Table) -> Table:
    return {name: table[name].combine_chunks() for name in table.column_names}


def _table(part: Partitioned) -> pa.Table:
    return pa.table({name: decoded(as_arrow(column)) for name, column in part.columns.items()})
