"""Reads the state of format 1 as segments, in place. It needs no input file, and rewrites nothing until a merge.

Format 1 had a layer for the build and one for each append. Its totals ran on from layer to layer, a table with several
rows for a key named each row's `owner`, and a hot key's bucket kept copies of earlier buckets' events.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.input.timing import FOREVER
from keyfold.engine.kernels import sums
from keyfold.engine.kernels.kernel import Hashes, Ids
from keyfold.engine.operators.base import Operator
from keyfold.engine.operators.by_key import ByKey
from keyfold.engine.operators.by_time import ByTime
from keyfold.engine.operators.history import ROWS, timeline_name, values_table
from keyfold.engine.shuffle.payload import HASH, KEY_ID, KEYS, Table, as_numbers, take_rows
from keyfold.engine.state.in_parquet import ParquetSegment, fields_by_table, read_columns
from keyfold.engine.state.segment import Bucket, OperatorFacts, Segment, SegmentFacts, select
from keyfold.io.arrays import raw
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.parquet import opened, read_table


@dataclass(frozen=True)
class Layer(Segment):
    folder: Location
    operators: Sequence[Operator]
    is_last: bool
    pooled_statistics: Sequence[str]

    @cached_property
    def stored(self) -> dict[str, Any]:
        return json.loads((self.folder / "state.json").read())

    @cached_property
    def facts(self) -> SegmentFacts:
        def hot(operator: Operator) -> list[int]:
            is_keyed = isinstance(operator, ByKey | ByTime)
            return self.stored["hot"].get(operator.name, []) if is_keyed else operator.hot_keys([], 1)

        return SegmentFacts(
            buckets=self.stored["buckets"],
            totals={"": Totals.model_validate(self.stored["totals"]) if self.is_last else Totals()},
            operators={operator.name: OperatorFacts(hot=hot(operator)) for operator in self.operators},
            statistics=[*self.pooled_statistics] if self.is_last else [],
        )

    def share_of(self, statistic: str) -> pa.Table:
        return read_table(self.folder / f"{statistic}.parquet")

    def file(self, operator: str, table: str, bucket: int) -> Location:
        return ParquetSegment(self.folder).file(operator, table, bucket)

    def buckets(self, operator: Operator, number: int) -> Iterator[Bucket]:
        """Encodings with `smoothing: auto` had an operator of their own."""
        tables = set(_tables_of(operator))
        for name in operator.name, *([digest("by every key", *operator.key)] if operator.label_sums else []):
            if (place := self.file(name, KEYS, number)).exists() or not operator.label_sums:
                with opened(place) as file:
                    found = {t for t in tables if t in fields_by_table(file) or self.file(name, t, number).exists()}
                    tables -= found
                    yield _Bucket(self, operator, name, number, file, sorted(found))
        if tables:
            raise FileNotFoundError(f"a part of the state in {self.folder} is missing. Run `keyfold features`.")

    def period_start(self, operator: ByTime, bucket: int) -> int:
        """A hot key's events before this time are copies in that bucket."""
        sample = self.share_of(digest("survey", "times", operator.features[0].timing.column))
        times, rows = (raw(sample[name].combine_chunks()) for name in ("time", "rows"))
        places = np.searchsorted(np.cumsum(rows) - rows, np.arange(256) / 256 * rows.sum() - 1e-6)
        quantiles, buckets = times[np.minimum(places, len(times) - 1)].tolist(), self.stored["buckets"]
        cuts = sorted({quantiles[256 * period // min(buckets, 64)] for period in range(1, min(buckets, 64))})
        starts = {period * buckets // (len(cuts) + 1): start for period, start in enumerate([-FOREVER, *cuts])}
        return starts.get(bucket, FOREVER)


def _tables_of(operator: Operator) -> list[str]:
    if isinstance(operator, ByTime):
        valued = [values_table(feature.values_of) for feature in operator.features if feature.values_of]
        return [ROWS, *map(timeline_name, operator.aggregators), *valued]
    return [aggregator.name for aggregator in operator.aggregators]


@dataclass(frozen=True)
class _Bucket(Bucket):
    layer: Layer
    operator: Operator
    name: str
    number: int
    keys_file: pq.ParquetFile
    held: Sequence[str]

    def hashes(self) -> Hashes:
        return raw(read_columns(self.keys_file, KEYS, [HASH])[HASH])

    def tables(self) -> Iterable[str]:
        return self.held

    def read(self, table: str, keys: Ids) -> Table:
        if fields := fields_by_table(self.keys_file).get(table):
            return select(read_columns(self.keys_file, table, [f for f in fields if f != HASH]), None, keys)
        stored = read_table(self.layer.file(self.name, table, self.number))
        columns = {name.rpartition(".")[2]: stored[name].combine_chunks() for name in stored.column_names}
        rows_by_key = sums.count(raw(columns.pop("owner")).astype(np.int32), self.keys_file.metadata.num_rows)
        found = select(columns, sums.running_total(rows_by_key), keys)
        if not isinstance(self.operator, ByTime):
            return found
        if "value" in found:
            return found | {"n": np.ones(len(found["value"]), np.int64)}
        hot = np.array(self.layer.facts.operators[self.operator.name].hot, np.uint64)
        if not len(hot):
            return found
        is_copy = np.isin(self.hashes()[keys], hot)[as_numbers(found[KEY_ID])]
        is_copy &= as_numbers(found["time"]).astype(np.int64) < self.layer.period_start(self.operator, self.number)
        return {name: take_rows(column, np.flatnonzero(~is_copy).astype(np.int32)) for name, column in found.items()}
