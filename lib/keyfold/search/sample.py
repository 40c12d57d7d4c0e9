"""The rows that a search works on: all of a small table, and whole entities of a large one."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from keyfold.config.job import Role
from keyfold.engine.input.labelling import REPLACED
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels import hashing, sums
from keyfold.engine.kernels.kernel import Flags, Hashes, Ids
from keyfold.engine.operators.global_statistics import StatisticValues
from keyfold.io.splits import Split
from keyfold.io.types import decoded
from keyfold.plan.target import MAX_CLASSES
from keyfold.progress import Progress
from keyfold.search.roles import holds_codes
from keyfold.training.profile import Profile

MOST_ROWS, MOST_CELLS = 200_000, 12_000_000
FEWEST_ENTITIES = 300  # That a sample should hold. A column with fewer values is a category, and is sampled by row.
FEWEST_OF_A_CLASS = 25  # Rows that are sought, evenly over the splits, however rare the class.
HOT_SHARE = 0.005  # A value with more of the rows, such as the missing one, is no entity.


@dataclass(frozen=True)
class SearchSample:
    """Training rows, then test rows. A column that the test table lacks is missing there."""

    columns: dict[str, pa.Array]
    train_rows: int
    test_rows: int
    all_train_rows: int  # In the table, sampled or not.
    entity: str | None  # The column whose values' rows were kept together.
    train_only: Collection[str]
    name: str = "train"  # The training file's, which may say what its rows are of.
    tables: Mapping[str, dict[str, pa.Array]] = field(default_factory=dict)  # The other tables' columns.
    replaced_labels: pa.Array | None = None  # For each row, those that it had before its last.
    learned: StatisticValues = field(default_factory=dict)  # What the files showed that their rows do not.

    def lacks_in_test(self, name: str) -> bool:
        """Whether the test table has no such column, or leaves it empty where the training table seldom does."""
        train, test = self.columns[name][: self.train_rows], self.columns[name][self.train_rows :]
        return name in self.train_only or (test.null_count == len(test) > 100 and train.null_count < len(train) / 2)


def most_rows(columns: int) -> int:
    return min(MOST_ROWS, MOST_CELLS // columns)


def take_sample(
    reader: RowReader, splits: Sequence[Split], names: Mapping[Role, list[str]], progress: Progress
) -> SearchSample:
    """Reads a split at a time. Every row's id, label and time is checked as a run would check it."""
    test_rows, train_rows = (sum(split.rows for split in splits if split.role == role) for role in ("test", "train"))
    # Test rows only add to counts, so a large test table may not crowd out the labelled rows.
    share = min(1, most_rows(len(names["train"])) / max(train_rows, test_rows / 3))
    in_test = set(names.get("test", names["train"])).difference(reader.data.labels)
    shared = [name for name in names["train"] if name in in_test]
    chooser, seen = None, 0
    per_class = math.ceil(FEWEST_OF_A_CLASS / max(1, sum(split.role == "train" for split in splits)))
    parts: dict[Role, list[pa.Table]] = {"train": [], "test": []}
    with progress.stage("Reading the rows", len(splits)) as advance:
        for split in splits:
            wanted = names["train"] if split.role == "train" else shared
            rows = reader.read(split, wanted, in_folds=False)
            _check(rows, reader)
            table = pa.table(
                {name: decoded(rows.columns[name]) for name in (*wanted, REPLACED) if name in rows.columns}
            )
            if share < 1 and rows.count:
                free = [name for name in shared if name not in reader.data.with_roles]
                chooser = chooser or _Chooser.after_seeing(rows, free, share)
                kept = chooser.keeps(rows, split.number)
                if split.role == "train":
                    _keep_every_class(kept, rows.coded(reader.data.label).codes, per_class)
                table = table.filter(kept)
            parts[split.role].append(table)
            seen += rows.count * (split.role == "train")
            advance()
    whole = pa.concat_tables([*parts["train"], *parts["test"]], promote_options="default")
    return SearchSample(
        {name: whole[name].combine_chunks() for name in whole.column_names if name != REPLACED},
        train_rows=sum(map(len, parts["train"])),
        test_rows=sum(map(len, parts["test"])),
        all_train_rows=seen,
        entity=chooser.entity if chooser else None,
        train_only=set(names["train"]) - in_test,
        replaced_labels=whole[REPLACED].combine_chunks() if REPLACED in whole.column_names else None,
    )


def _keep_every_class(kept: Flags, labels: Ids, fewest: int) -> None:
    """Marks more rows of any label that has too few. Without it, the target would be taken for what it is not."""
    seen = np.flatnonzero(np.bincount(labels))
    for label in seen if len(seen) <= MAX_CLASSES + 1 else ():  # The missing label is one more.
        if kept[rows := np.flatnonzero(labels == label)].sum() < fewest:
            kept[rows[:: math.ceil(len(rows) / fewest)]] = True


def _check(rows: Rows, reader: RowReader) -> None:
    if timing := reader.labelling.timing:
        timing.times(rows)
    if rows.labelling and reader.data.id:
        rows.labelling.row_hashes(rows)


@dataclass(frozen=True)
class _Chooser:
    share: float
    entity: str | None
    hot: Hashes

    @classmethod
    def after_seeing(cls, rows: Rows, names: Sequence[str], share: float) -> "_Chooser":
        """The entity is the column of codes with the most values that repeat."""
        profiles = {name: Profile.of(rows.coded(name)) for name in names}
        repeated = {name: int((profile.rows > 1).sum()) for name, profile in profiles.items() if holds_codes(profile)}
        entity = max(repeated, key=repeated.__getitem__, default=None)
        if not entity or repeated[entity] < FEWEST_ENTITIES or profiles[entity].distinct * share < FEWEST_ENTITIES / 10:
            return cls(share, None, np.empty(0, np.uint64))
        coded = rows.coded(entity)
        is_hot = sums.count(coded.codes, len(coded.vocabulary)) > HOT_SHARE * rows.count
        return cls(share, entity, coded.vocabulary.words[is_hot])

    def keeps(self, rows: Rows, split: int) -> Flags:
        words = hashing.seeded(split, np.arange(rows.count, dtype=np.uint64))
        if self.entity:
            of_entity = hashing.hash_values(rows.columns[self.entity])
            words = np.where(np.isin(of_entity, self.hot), words, of_entity)
        # Folds are dealt with seeds from 0 up, and may not follow from being sampled.
        return hashing.seeded(2**63, words) < self.share * 2.0**64
