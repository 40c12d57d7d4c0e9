"""Pairs rows with earlier ones that have the same key, and hands each its partner's values.

`KnownRows` says whether a row is known. This says which row it is, for the few uses that need to know.
"""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from keyfold.engine.datasets import Context
from keyfold.engine.identity.fitted_rows import SortedHashes
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.grouping import sort_by
from keyfold.engine.kernels.kernel import Hashes, Ids
from keyfold.engine.shuffle.job import ShuffleJob
from keyfold.engine.shuffle.payload import Partitioned, as_numbers
from keyfold.engine.shuffle.serialization import Inbox, pack
from keyfold.engine.sizing import MOST_TASKS
from keyfold.io.arrays import Array, raw, to_arrow
from keyfold.io.location import Location
from keyfold.io.parquet import part_name, read_table, write_own
from keyfold.store.row_set import RowSet


class Keyed(NamedTuple):
    """The rows of one task that take part."""

    places: Ids  # Among the task's rows.
    keys: Hashes
    values: Array | None = None  # Of old rows, a row of numbers for each.


@dataclass(frozen=True)
class Pairing(ShuffleJob):
    """The old rows' tasks come first. Rows with one key are paired in their order, and further new ones start over."""

    keyed: Callable[[int], Keyed]
    old_tasks: int
    new_tasks: int
    folder: Location
    only_unique: bool = False  # Whether old rows that share their key are passed over.

    @property
    def split_count(self) -> int:
        return self.old_tasks + self.new_tasks

    @property
    def bucket_count(self) -> int:
        return min(max(self.old_tasks, self.new_tasks), MOST_TASKS)

    def run(self, context: Context) -> list[RowSet]:
        """For each task, its rows that have a partner. `read_partners` gives a new task's values."""
        return [*map(pickle.loads, context.runner.run(self, context.progress.within("Comparing rows")).of_splits)]

    def file(self, task: int) -> Location:
        return self.folder / part_name(task)

    def summarise(self, split: int) -> list[pa.Buffer]:
        places, keys, values = self.keyed(split)
        order, _, bounds = sort_by(hashing.deal(hashing.seeded(1, keys), self.bucket_count), self.bucket_count)
        rows = {"place": places[order], "key": keys[order]}
        payload = {"rows": Partitioned(rows, bounds.astype(int))}
        if values is not None:
            columns = {str(number): column[order] for number, column in enumerate(values.T)}
            payload["values"] = Partitioned(columns, bounds.astype(int))
        return pack([("", payload)], self.bucket_count)

    def merge(self, bucket: int, messages: Sequence[pa.Buffer]) -> tuple[list[pa.Buffer], bytes]:
        sent = Inbox(messages).payload("")
        rows, old = sent["rows"], int(sent["rows"].bounds[self.old_tasks])
        keys = as_numbers(rows["key"]).astype(np.uint64)
        partners = SortedHashes(keys[:old]).find(keys[old:])
        if self.only_unique:
            distinct, counts = np.unique(keys[:old], return_counts=True)
            partners[np.isin(keys[old:], distinct[counts > 1])] = -1
        taken, new = np.unique(partners[partners >= 0]), np.flatnonzero(partners >= 0)
        paired, owners = np.append(taken, old + new), np.append(taken, partners[new])
        answer = {name: as_numbers(column)[owners] for name, column in sent["values"].columns.items()}
        answer["place"] = as_numbers(rows["place"])[paired]
        return pack([("", {"": Partitioned(answer, np.searchsorted(paired, rows.bounds))})], self.split_count), b""

    def attach(self, split: int, answers: Sequence[pa.Buffer]) -> bytes:
        found = {name: as_numbers(column) for name, column in Inbox(answers).payload("")[""].columns.items()}
        if split >= self.old_tasks and len(found["place"]):
            write_own(pa.table({name: to_arrow(column) for name, column in found.items()}), self.file(split))
        return pickle.dumps(RowSet.at(found["place"].astype(np.int64)))


def read_partners(file: Location) -> tuple[Ids, Array]:
    """The places of a task's paired rows, and their partners' values."""
    table = read_table(file)
    columns = {name: raw(table[name].combine_chunks()) for name in table.column_names}
    return columns.pop("place"), np.column_stack([columns[str(number)] for number in range(len(columns))])
