"""Merges segments by size, as a log-structured store does, so that a lookup has few to read. It opens no input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from keyfold.engine.aggregates.merger import Merger
from keyfold.engine.aggregates.totals import merge_by_source
from keyfold.engine.operators.base import Operator
from keyfold.engine.shuffle.job import Runner
from keyfold.engine.shuffle.payload import KEYS, Payload
from keyfold.engine.sizing import MOST_ROWS, MOST_TASKS
from keyfold.engine.state.in_memory import MemorySegment
from keyfold.engine.state.segment import OperatorFacts, Segment, SegmentFacts, WritableSegment
from keyfold.engine.state.state import State
from keyfold.io.file_systems import uploads
from keyfold.io.parquet import Written
from keyfold.progress import Progress

MOST_SEGMENTS = 8  # Of one table.
KEPT_APART = 2  # The newest segments, which a correction is likeliest to fall in.
_FEW_ROWS = 1000  # Merging so many takes no longer than merging one.


def to_merge(sizes: Sequence[int]) -> slice | None:
    """Which segments to merge, by their rows. One is rewritten only once those after it hold half as many."""
    if len(sizes) <= MOST_SEGMENTS:
        return None
    stop = len(sizes) - KEPT_APART
    start = next((place for place in range(stop - 2) if sizes[place] <= 2 * sum(sizes[place + 1 : stop])), stop - 2)
    return slice(min(start, MOST_SEGMENTS - KEPT_APART - 1), stop)  # One append may have added several.


def rows_in(segment: Segment) -> int:
    return max((totals.rows for totals in segment.facts.totals.values()), default=0)


@dataclass(frozen=True)
class _Merging:
    """A task for each bucket of the `target`."""

    segments: Sequence[Segment]  # With the totals and the shares.
    state: State
    operators: Sequence[Operator]
    buckets: int
    target: WritableSegment

    @cached_property
    def facts(self) -> SegmentFacts:
        totals, operators = merge_by_source(segment.facts.totals for segment in self.segments), {}
        for operator in self.operators:
            segments = self.state.segments_of(operator)
            if had := [facts for segment in segments if (facts := segment.facts.operators.get(operator.name))]:
                hot = sorted({hash_ for facts in had for hash_ in facts.hot})
                operators[operator.name] = OperatorFacts(hot=hot, cutoff=operator.cutoff(totals[operator.source.name]))
        statistics = [*dict.fromkeys(name for segment in self.segments for name in segment.facts.statistics)]
        return SegmentFacts(buckets=self.buckets, totals=totals, operators=operators, statistics=statistics)

    def _merged(self, operator: Operator, bucket: int) -> Payload:
        shares = (segment.load_share(operator, bucket, self.buckets) for segment in self.state.segments_of(operator))
        merger = Merger([payload for share in shares for payload in share] or [operator.no_keys()])
        return {KEYS: merger.keys(), **operator.update(merger, self.facts.totals[operator.source.name])}

    def __call__(self, bucket: int) -> list[Written]:
        fed = [operator for operator in self.operators if operator.name in self.facts.operators]
        with uploads.overlapping():
            return [file for op in fed for file in self.target.save(op, bucket, self._merged(op, bucket))]

    def finish(self, written: Sequence[Written]) -> None:
        """Shares of a statistic are merged where it is used."""
        shares = {name: pa.concat_tables(State(self.segments).shares_of(name)) for name in self.facts.statistics}
        self.target.finish(self.facts, shares, written)


def merge(
    segments: Sequence[Segment],
    state: State,
    operators: Sequence[Operator],
    target: WritableSegment,
    runner: Runner,
    progress: Progress,
) -> None:
    """Of one table's `segments`, whose operators are in `state`."""
    buckets = max(math.ceil(sum(map(rows_in, segments)) / MOST_ROWS), *(segment.facts.buckets for segment in segments))
    merging = _Merging(segments, state, operators, min(buckets, MOST_TASKS), target)
    written = runner.map(merging, merging.buckets, "Merging the state's segments", progress)
    merging.finish([file for files in written for file in files])


def merge_in_memory(segments: Sequence[Segment], state: State, operators: Sequence[Operator]) -> MemorySegment:
    merging = _Merging(segments, state, operators, 1, target := MemorySegment())
    merging.finish(merging(0))
    return target


def compacted(segments: Sequence[MemorySegment], operators: Sequence[Operator]) -> list[MemorySegment]:
    """For a state in memory, which may grow a row at a time: each segment is left several times the next one's size."""
    segments = list(segments)
    while len(segments) > 1 and rows_in(segments[-2]) <= max(8 * rows_in(segments[-1]), _FEW_ROWS):
        last = segments[-2:]
        segments[-2:] = [merge_in_memory(last, State(last, {operator.name: last for operator in operators}), operators)]
    return segments
