"""Makes the rows of some cut-offs, as a shuffle job.

The windows' edges cut time into periods. A split sends one partial state for each key and period, so a hot key costs no
more than another. A bucket joins the periods of each window, and sends its rows to the tasks that write the files.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from keyfold.engine.input.rows import Columns, Key, Rows
from keyfold.engine.input.source import Source
from keyfold.engine.kernels import hashing, sums
from keyfold.engine.kernels.arrays import gather, take
from keyfold.engine.kernels.grouping import Coded, Groups, Vocabulary, code, sort_by
from keyfold.engine.kernels.kernel import Counts, Ids, kernel
from keyfold.engine.operators.rows_job import RowsJob
from keyfold.engine.shuffle.job import Runner
from keyfold.engine.shuffle.payload import Column, Partitioned, Table, as_arrow, as_numbers, take_rows
from keyfold.engine.shuffle.serialization import Inbox, pack
from keyfold.engine.snapshots.events import read_events
from keyfold.engine.snapshots.label import Label
from keyfold.io.arrays import Array, to_arrow
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.parquet import Written, check_written, write_own
from keyfold.io.types import decoded
from keyfold.progress import Progress
from keyfold.store.snapshots import Part, part_file

_EVENTS_PER_FILE = 2_000_000  # In a cut-off's active window, which has no more keys than that.
_NAME, _STATES, _EVENTS, _ROWS = "snapshots", "states", "events", "rows"
_RECEIPT = TypeAdapter(list[tuple[int, Part, Written]])


@dataclass(frozen=True)
class Cutoff:
    """Its times are in microseconds."""

    name: str
    value: pa.Array  # As the rows have it.
    active_from: int
    time: int
    horizon_end: int  # For test rows it is the cut-off, since they see nothing of their horizon.

    @property
    def is_labelled(self) -> bool:
        return self.horizon_end > self.time


@dataclass(frozen=True)
class SnapshotJob(RowsJob):
    source: Source
    key: Key
    label: Label
    names: tuple[str, str]  # Of the columns with the cut-off and the label.
    cutoffs: Sequence[Cutoff]
    stems: Sequence[str]  # For each cut-off, what its files' names start with.
    folder: Location

    @cached_property
    def _edges(self) -> Counts:
        """Period p runs from edge p - 1 to before edge p."""
        return np.unique([(cutoff.active_from, cutoff.time, cutoff.horizon_end) for cutoff in self.cutoffs])

    @cached_property
    def _windows(self) -> Counts:
        """For each cut-off, the first period of its active window, of its horizon, and after that."""
        times = [(cutoff.active_from, cutoff.time, cutoff.horizon_end) for cutoff in self.cutoffs]
        return np.searchsorted(self._edges, times, side="right")

    @cached_property
    def _is_in_a_window(self) -> Array:
        flags = np.zeros(len(self._edges) + 1, bool)
        for first, _, stop in self._windows.tolist():
            flags[first:stop] = True
        return flags

    def summarise(self, split: int) -> list[pa.Buffer]:
        rows, times = read_events(self.reader, self.source, self.splits[split], [*self.key, *self.label.needs])
        periods, period_count = _periods_of(times, self._edges), len(self._edges) + 1
        events = sums.count(periods, period_count)
        if events[~self._is_in_a_window].any():
            rows = rows.filter(is_wanted := gather(self._is_in_a_window, periods))
            periods = periods[is_wanted]
        if not rows.count:
            return pack([(_NAME, {_EVENTS: Partitioned.for_each({"n": events[:0]}, self.buckets)})], self.buckets)
        states, buckets = self._states(rows, Coded(periods, Vocabulary(to_arrow(np.arange(period_count)))))
        filled = np.flatnonzero(events)
        counts = Partitioned.for_each({"n": events[filled], "period": filled}, self.buckets)
        return pack([(_NAME, {_STATES: _dealt(states, buckets, self.buckets), _EVENTS: counts})], self.buckets)

    def _states(self, rows: Rows, periods: Coded) -> tuple[Table, Ids]:
        """A row for each key and period, and its bucket."""
        values = {name: aggregate.values(rows) for name, aggregate in self.label.aggregates.items()}
        groups = rows.groups(self.key).refine(periods)
        for name in (name for name, aggregate in self.label.aggregates.items() if aggregate.is_distinct):
            groups = groups.refine(code(values[name]))
        keys = groups.keys[: len(self.key)]
        states: Table = {f"key {number}": key for number, key in enumerate(keys)}
        states["period"] = groups.keys[len(self.key)].codes
        for name, aggregate in self.label.aggregates.items():
            state = aggregate.state(values[name], groups.ids, groups.count)
            states |= {f"{name}/{field}": column for field, column in state.items()}
        return states, hashing.deal(Groups(groups.ids, groups.count, keys).hashes(), self.buckets)

    def merge(self, bucket: int, messages: Sequence[pa.Buffer]) -> tuple[list[pa.Buffer], bytes]:
        payload = Inbox(messages).payload(_NAME)
        if not len(payload.get(_STATES, ())):
            nothing = Partitioned.for_each({"file": np.empty(0, np.int32)}, self.split_count)
            return pack([(_NAME, {_ROWS: nothing})], self.split_count), b""
        rows = self._rows(payload[_STATES].columns, self._files_of_cutoffs(payload[_EVENTS]))
        writers = (as_numbers(rows["file"]) % self.split_count).astype(np.int32)
        return pack([(_NAME, {_ROWS: _dealt(rows, writers, self.split_count)})], self.split_count), b""

    def _files_of_cutoffs(self, events: Partitioned) -> Counts:
        """How many each has. It follows from the events alone, so that the same events always give the same files."""
        periods, counts = as_numbers(events["period"]).astype(np.int32), as_numbers(events["n"])
        before = sums.running_total(sums.add_up(counts, periods, len(self._edges) + 1))
        active = before[self._windows[:, 1]] - before[self._windows[:, 0]]
        return 2 ** np.ceil(np.log2(np.maximum(active / _EVENTS_PER_FILE, 1))).astype(np.int64)

    def _rows(self, states: Mapping[str, Column], files: Counts) -> Table:
        """A bucket's keys at each cut-off, with the values of the aggregates."""
        keys = Groups.of(*(code(as_arrow(states[f"key {number}"])) for number in range(len(self.key))))
        order, _, starts = sort_by(as_numbers(states["period"]), len(self._edges) + 1)
        key_ids, fields = gather(keys.ids, order), {name: Columns() for name in self.label.aggregates}
        for name, _, field in (column.partition("/") for column in states if "/" in column):
            fields[name][field] = take(decoded(as_arrow(states[f"{name}/{field}"])), order)
        active, values = list[Ids](), {name: list[pa.Array]() for name in self.label.aggregates}
        for first, middle, stop in starts[self._windows].tolist():
            active.append(np.flatnonzero(sums.count(key_ids[first:middle], keys.count)).astype(np.int32))
            for name, aggregate in self.label.aggregates.items():
                in_horizon = {field: column[middle:stop] for field, column in fields[name].items()}
                values[name].append(take(aggregate.value(in_horizon, key_ids[middle:stop], keys.count), active[-1]))
        chosen, hashes = np.concatenate(active), hashing.seeded(0, keys.hashes())
        cutoffs = np.arange(len(active), dtype=np.int32).repeat([*map(len, active)])
        parts = np.concatenate([hashing.deal(gather(hashes, own), n) for own, n in zip(active, files, strict=True)])
        first_files = (np.cumsum(files) - files).astype(np.int32)
        rows: Table = {"file": gather(first_files, cutoffs) + parts, "cutoff": cutoffs, "part": parts}
        rows |= {f"key {number}": key[chosen] for number, key in enumerate(keys.keys)}
        return rows | {name: pa.concat_arrays(arrays) for name, arrays in values.items()}

    def attach(self, split: int, answers: Sequence[pa.Buffer]) -> bytes:
        if not len(rows := Inbox(answers).payload(_NAME)[_ROWS]):
            return _RECEIPT.dump_json([])
        keys = {name: code(as_arrow(rows[f"key {number}"])) for number, name in enumerate(self.key)}
        files, cutoffs, parts = (as_numbers(rows[name]) for name in ("file", "cutoff", "part"))
        order = np.arange(len(rows), dtype=np.int32)
        for key in reversed(keys.values()):
            order = gather(order, sort_by(gather(key.ranks(), order), len(key.vocabulary))[0])
        by_file, _, bounds = sort_by(gather(files, order), int(files.max()) + 1)
        order, values = gather(order, by_file), {name: as_arrow(rows[name]) for name in self.label.aggregates}
        receipt = []
        for own in (order[start:stop] for start, stop in pairwise(bounds.tolist()) if start < stop):
            columns = {name: key[own].decode() for name, key in keys.items()}
            of_rows = {name: take(column, own) for name, column in values.items()}
            receipt.append(self._write(int(cutoffs[own[0]]), int(parts[own[0]]), columns, of_rows))
        return _RECEIPT.dump_json(receipt)

    def _write(self, number: int, part: int, keys: Columns, values: Columns) -> tuple[int, Part, Written]:
        cutoff, (time, label), count = self.cutoffs[number], self.names, len(keys[self.key[0]])
        columns = keys | {time: pa.repeat(cutoff.value[0], count)}
        if cutoff.is_labelled:
            columns[label] = decoded(self.label.expression.evaluate(columns | values, count))
        table = pa.table(columns)
        # The rows are in order of key, so the sum of their hashes says all about the file.
        content = digest(table.schema, int(hashing.hash_rows([*columns.values()]).sum()))
        written = write_own(table, self.folder / part_file(self.stems[number], part))
        labelled = count - columns[label].null_count if cutoff.is_labelled else 0
        return number, Part(part, count, labelled, written.size, content), written

    def run(self, runner: Runner, progress: Progress) -> list[list[Part]]:
        """The files of each cut-off."""
        receipts = [
            each for receipt in runner.run(self, progress).of_splits for each in _RECEIPT.validate_json(receipt)
        ]
        check_written(self.folder, [written for _, _, written in receipts])
        parts: list[list[Part]] = [[] for _ in self.cutoffs]
        for number, part, _ in sorted(receipts, key=lambda receipt: receipt[1].number):
            parts[number].append(part)
        return parts


def _dealt(table: Table, addressees: Ids, count: int) -> Partitioned:
    order, _, bounds = sort_by(addressees, count)
    return Partitioned({name: take_rows(column, order) for name, column in table.items()}, bounds.astype(np.int64))


@kernel
def _periods_of(times: Counts, edges: Counts) -> Ids:
    """How many edges are at or before each time. The search has no branch, since times may come in any order."""
    periods = np.empty(len(times), np.int32)
    for row, time in enumerate(times):
        low, size = 0, len(edges)
        while size > 1:
            half = size >> 1
            low += half * (edges[np.uint32(low + half - 1)] <= time)
            size -= half
        periods[row] = low + (edges[np.uint32(low)] <= time)
    return periods
