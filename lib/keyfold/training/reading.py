"""From a published table to a fold: labels, weights, the matrix, and a sample if they would not fit in memory."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from keyfold.engine import hashing
from keyfold.engine.kernel import Floats, Ids
from keyfold.errors import InputError
from keyfold.io.arrays import Array
from keyfold.training.folds import take_columns
from keyfold.training.matrix import ModelInput
from keyfold.training.splits import Encoder, LabelledRows, ValidationSplit, ids
from keyfold.training.tables import PublishedTable
from keyfold.training.task import Task

FEWEST_SAMPLED = 100
_BYTES_A_VALUE = 7  # Four in the matrix, and the booster's bins.
_BYTES_A_ROW = 150  # Labels, folds, predictions and gradients.


@dataclass
class PublishedRows:
    """One matrix serves every split: its target encodings are overwritten in place when another split asks."""

    inputs: Sequence[ModelInput]
    values: Array
    rows: LabelledRows
    encoder: Encoder
    seen: dict[int, bytes] = field(default_factory=dict)  # For each encoded column, the cells that it now rests on.

    def matrix(self, split: ValidationSplit, columns: Ids) -> Array:
        allowed = split.allowed.tobytes()
        if stale := {self.inputs[place].name: place for place in columns if self.seen.get(place, allowed) != allowed}:
            for name, values in self.encoder.columns(split.allowed, only=stale):
                self.values[:, stale[name]], self.seen[stale[name]] = values, allowed
        return take_columns(self.values, columns)

    def varies(self, columns: Ids) -> bool:
        return any(place in self.seen for place in columns)

    def splits(self, within: ValidationSplit) -> list[ValidationSplit]:
        return self.rows.splits(within)


def read_sizes(table: PublishedTable, setting: str, column: str, labels: Floats) -> Floats:
    """A column of weights or exposures. Every labelled row must have one."""
    sizes = table.numbers(column)
    if not ((sizes >= 0) & (sizes < np.inf) | np.isnan(labels)).all():
        raise InputError(f'{setting}: "{column}" is missing, negative or infinite in some labelled rows. Mend them.')
    return sizes


def usual_budget() -> int:
    """Half of the machine's memory, or of its container's."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory // 2


def rows_within(budget: int, width: int) -> int:
    return budget // (_BYTES_A_VALUE * width + _BYTES_A_ROW)


def sample(labels: Floats, task: Task, most: int, seed: int) -> tuple[Ids, Floats]:
    """About `most` labelled rows, and how many rows each stands for.

    Classes share the room equally, and one that needs less is kept whole. For amounts they are zero and the rest.
    """
    if most < FEWEST_SAMPLED:
        raise InputError(f"model.memory: this holds under {FEWEST_SAMPLED} rows. Give more, like 4GB.")
    known = ids(~np.isnan(labels))
    classes = (labels[known] if task.class_count else labels[known] != 0).astype(np.int8)
    counts, room = np.bincount(classes), float(most)
    rates = np.ones(len(counts))
    for done, own in enumerate(np.argsort(counts)):
        taken = min(counts[own], room / (len(counts) - done))
        rates[own], room = taken / max(counts[own], 1), room - taken
    chosen = hashing.seeded(seed, known.astype(np.uint64)) <= rates[classes] * 2.0**64
    return known[chosen], 1 / rates[classes[chosen]]
