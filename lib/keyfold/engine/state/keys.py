"""The values of a key that a state holds, each once. Tasks find them, and write them as a table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.engine.aggregates.merger import Merger
from keyfold.engine.input.rows import Key
from keyfold.engine.kernels.grouping import Groups, code
from keyfold.engine.kernels.kernel import Ids
from keyfold.engine.operators.base import Operator
from keyfold.engine.operators.by_key import ByKey
from keyfold.engine.operators.by_time import ByTime
from keyfold.engine.operators.history import LABELS, ROWS, timeline_name
from keyfold.engine.shuffle.job import Runner, ShuffleJob
from keyfold.engine.shuffle.payload import KEY_ID, KEYS, as_arrow, as_numbers
from keyfold.engine.shuffle.routing import Route
from keyfold.engine.shuffle.serialization import Inbox, pack
from keyfold.engine.sizing import MOST_ROWS, MOST_TASKS
from keyfold.engine.state.segment import Bucket, Segment
from keyfold.engine.state.state import State
from keyfold.io.inputs import Types
from keyfold.io.location import Location
from keyfold.io.parquet import Written, check_written, part_name, write_own
from keyfold.io.types import conform, decoded
from keyfold.progress import Progress


@dataclass(frozen=True)
class _Part:
    """One bucket of what a segment holds for an operator."""

    operator: Operator
    segment: Segment
    bucket: int
    before: int | None  # Only the keys with an event before this time, in ticks.

    def places(self, bucket: Bucket) -> Ids:
        places = np.arange(len(bucket.hashes()), dtype=np.int32)
        if self.before is None:
            return places
        is_seen = np.zeros(len(places), bool)
        for events in (bucket.read(table, places) for table in bucket.tables()):
            is_seen[as_numbers(events[KEY_ID])[as_numbers(events["time"]).astype(np.int64) < self.before]] = True
        return places[is_seen]


@dataclass(frozen=True)
class _DistinctKeys(ShuffleJob):
    """Segments and tables have buckets and types of their own, and a hot key is in many buckets. So it shuffles."""

    parts: Sequence[_Part]
    types: Types  # Of the key's columns.
    buckets: int
    folder: Location

    @property
    def split_count(self) -> int:
        return len(self.parts)

    @property
    def bucket_count(self) -> int:
        return self.buckets

    @property
    def attaches(self) -> bool:
        return False

    def summarise(self, split: int) -> list[pa.Buffer]:
        part, found = self.parts[split], {name: [pa.nulls(0, type_)] for name, type_ in self.types.items()}
        for bucket in part.segment.buckets(part.operator, part.bucket):
            for name, column in zip(part.operator.key, bucket.read(KEYS, part.places(bucket)).values(), strict=True):
                found[name].append(conform(decoded(as_arrow(column)), self.types[name], (), f'the key "{name}"'))
        groups = Groups.of(*(code(*chunks) for chunks in found.values()))
        return pack([("", Route.of(groups, self.buckets).tables())], self.buckets)

    def merge(self, bucket: int, messages: Sequence[pa.Buffer]) -> tuple[list[pa.Buffer], bytes]:
        keys = Merger([Inbox(messages).payload("")]).groups.keys
        if self.buckets == 1:  # A table of one file may well be read by a person.
            order = np.lexsort([column.ranks() for column in reversed(keys)]).astype(np.int32)
            keys = [column[order] for column in keys]
        table = pa.table([column.decode() for column in keys], names=[*self.types])
        written = write_own(table, self.folder / part_name(bucket))
        return [pa.py_buffer(b"")] * len(messages), written.model_dump_json().encode()

    def attach(self, split: int, answers: Sequence[pa.Buffer]) -> bytes:
        return b""


def holding(operators: Sequence[Operator], key: Key) -> list[Operator]:
    """For each source, one operator that has every value of the key. If any knows its rows' times, then that one."""
    keyed = [op for op in operators if isinstance(op, ByKey | ByTime) and {*op.key} == {*key}]
    return [*{operator.source: operator for operator in sorted(keyed, key=_has_row_times)}.values()]


def _has_row_times(operator: Operator) -> bool:
    """An operator of labels alone knows only when those arrived."""
    timelines = (timeline_name(f.aggregator) if f.aggregator else ROWS for f in operator.features)
    return operator.looks_back and any(timeline != LABELS for timeline in timelines)


def write_keys(
    state: State,
    operators: Sequence[Operator],
    types: Types,
    before: int | None,
    folder: Location,
    runner: Runner,
    progress: Progress,
) -> list[Location]:
    """Files with a row for each value. One that is known to have come only at or after `before` is left out."""
    parts, rows = list[_Part](), 0
    for operator in operators:
        for segment in (segment for segment in state.segments_of(operator) if operator.name in segment.facts.operators):
            totals = segment.facts.totals[operator.source.name]
            is_all_earlier = before is None or (totals.times is not None and totals.times[1] < before)
            until = before if _has_row_times(operator) and not is_all_earlier else None
            parts += [_Part(operator, segment, bucket, until) for bucket in range(segment.facts.buckets)]
            rows += totals.rows
    if not parts:
        return []
    buckets = min(math.ceil(rows / MOST_ROWS) or 1, MOST_TASKS)
    receipts = runner.run(_DistinctKeys(parts, types, buckets, folder), progress.within("Listing the keys"))
    check_written(folder, [*map(Written.model_validate_json, receipts.of_buckets)])
    return [folder / part_name(bucket) for bucket in range(buckets)]
