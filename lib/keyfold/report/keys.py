"""For each key, the share of test rows whose value no training row has."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from keyfold.engine.input.rows import Key
from keyfold.engine.kernels.grouping import Groups, code
from keyfold.training.samples import TableSample, sample_of
from keyfold.training.tables import PublishedTable

MOST_KEYS = 100
MOST_CELLS = 20_000_000  # Training rows times the columns of all keys.
MOST_TEST_ROWS = 50_000


@dataclass(frozen=True)
class Coverage:
    name: str
    columns: Key
    values: int  # Among the training rows.
    unseen: float | None  # None without test rows.


@dataclass(frozen=True)
class Keys:
    coverage: list[Coverage]
    left_out: int
    train: TableSample
    test: TableSample | None


def coverage_of(keys: Mapping[Key, str], train: PublishedTable, test: PublishedTable | None) -> Keys | None:
    published = set(train.schema.names) & set((test or train).schema.names)
    if not (shown := [key for key in keys if published.issuperset(key)][:MOST_KEYS]):
        return None
    names = list(dict.fromkeys(name for key in shown for name in key))
    seen = sample_of(train, names, MOST_CELLS // sum(map(len, shown)))
    asked = sample_of(test, names, MOST_TEST_ROWS) if test and test.rows else None
    coded = {name: code(*(sample.columns[name] for sample in (seen, asked) if sample)) for name in names}
    coverage = []
    for key in shown:
        groups = Groups.of(*(coded[name] for name in key))
        is_seen = np.zeros(groups.count, bool)
        is_seen[groups.ids[: seen.rows]] = True
        unseen = float(np.mean(~is_seen[groups.ids[seen.rows :]])) if asked else None
        coverage.append(Coverage(keys[key], key, int(is_seen.sum()), unseen))
    return Keys(coverage, len(keys) - len(shown), seen, asked)
