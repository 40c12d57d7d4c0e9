"""Deals the labelled rows into parts to choose by, and one more that is held out until all is chosen.

The parts stand to each other as the test rows stand to the training rows, and the job's `folds` are set to match.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from keyfold.engine.input.rows import Key
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.grouping import invert
from keyfold.engine.kernels.kernel import Flags, Hashes, Ids
from keyfold.errors import InputError, listing
from keyfold.io.arrays import Array
from keyfold.search import calendar
from keyfold.search.roles import ColumnRole
from keyfold.search.study import Study
from keyfold.training.bins import quantile_edges
from keyfold.training.profile import Profile
from keyfold.training.splits import LabelledRows, ValidationSplit

PARTS = 5  # With the held-out one, which is the last.
FORWARD_SPLITS = 2  # To choose a model by. Earlier ones are fitted on too few rows.
FEW_OF_A_CLASS, FEWEST_TEST_ROWS = 100, 30
LEAST_SHARED = 0.02  # If fewer rows share an entity with another, random folds are as good as groups.


@dataclass(frozen=True)
class Holdout:
    """The trainer's splits of the sample's training rows, whose folds are the parts."""

    rows: LabelledRows
    words: Hashes  # Equal for rows that must share a fold.
    how: str
    fixed_folds: Ids | None = None  # From a column.
    group: Key = ()  # The key whose rows stay in one part.
    starts: Sequence[int] = ()  # Going forward, the time at which each part but the first starts.

    @property
    def is_forward(self) -> bool:
        return self.rows.is_forward

    @cached_property
    def _splits(self) -> list[ValidationSplit]:
        return self.rows.splits(self.rows.whole())

    @property
    def outer(self) -> ValidationSplit:
        return self._splits[-1]

    @property
    def chosen_by(self) -> Ids:
        return self.outer.fitted

    @cached_property
    def crossed(self) -> list[ValidationSplit]:
        """Each of the parts to choose by against all the others, earlier or later."""
        return self.rows.fold_splits(self.outer)

    @property
    def inner(self) -> list[ValidationSplit]:
        """The splits to choose a model by, the most telling first."""
        earlier = self._splits[:-1] if self.is_forward else []
        return earlier[::-1][:FORWARD_SPLITS] or self.crossed

    def start_after(self, allowed: Flags) -> int | None:
        """The time at which a block starts, if these are all the cells that are known by then."""
        stage = self.rows.stages[allowed].max()
        return self.starts[stage] if self.is_forward and (allowed == (self.rows.stages <= stage)).all() else None

    def folds(self, count: int) -> Ids:
        """For target encodings."""
        return hashing.deal(hashing.seeded(0, self.words), count) if self.fixed_folds is None else self.fixed_folds


def hold_out(study: Study, is_free: bool, leaking: str | None = None) -> Holdout:
    """`is_free` says that the user left the kind of folds open. The rows of a `leaking` entity are kept together."""
    folds = study.job.folds
    if folds.kind == "forward" and (holdout := _forward(study, is_free)):
        return holdout
    if study.job.data.snapshots:
        raise InputError("the search needs three cut-offs whose labels differ. Give an earlier `start`.")
    entity = (leaking or _entity_new_in_test(study)) if is_free else None
    group = (entity,) if entity else study.bench.labelling.group or tuple(filter(None, [folds.column]))
    if group and (holdout := _by_group(study, group)):
        if entity:
            why = "its later rows give its earlier labels away" if leaking else "the test rows have new values of it"
            study.suggest("folds", "kind", "group", "")
            study.suggest("folds", "by", [entity], why)
        return holdout
    if is_free and study.bench.has_classes and (rarest := study.bench.class_rows().min()) < FEW_OF_A_CLASS:
        study.suggest("folds", "kind", "stratified", f"one class has only {rarest} rows")
    return _at_random(study)


def _forward(study: Study, is_free: bool) -> Holdout | None:
    if is_free and _test_is_interleaved(study):
        study.suggest("folds", "kind", "random", "the test rows lie among the training rows in time")
        return None
    holdout = _by_time(study)
    if is_free and not holdout:
        study.suggest("folds", "kind", "random", "the times are too few, or the labels too alike, to validate forward")
    if not (holdout and is_free and study.sample.test_rows):
        return holdout
    # Encoded from random folds, a training row would see the labels of its own hour, as no test row can. The model
    # would then trust the encodings far too much.
    period = calendar.add_periods(study, study.job.folds.count)
    study.suggest("folds", "kind", "forward", "")
    study.suggest("folds", "column", period, "a row is encoded from other periods' labels, as test rows are")
    return replace(holdout, fixed_folds=study.bench.rows.coded(period).codes)


def _training_rows(study: Study, *by_row: Array) -> LabelledRows:
    """`by_row` are as for `LabelledRows.of`, and cover the test rows too."""
    return LabelledRows.of(*(values[: study.sample.train_rows] for values in (study.labels, *by_row)))


def _by_time(study: Study) -> Holdout | None:
    labels, times, is_labelled = study.labels, study.times, ~np.isnan(study.labels)
    assert times is not None
    ordered = np.sort(times[is_labelled])
    starts = quantile_edges(ordered, PARTS)
    labelling = replace(study.bench.labelling, folds=study.job.folds, block_starts=starts[starts > ordered[0]].tolist())
    blocks, stages = labelling.blocks(study.bench.rows), labelling.stages(study.bench.rows)
    parts, count = blocks + 1, len(labelling.block_starts) + 1
    if count < 3 or any(np.ptp(labels[is_labelled & (parts == part)]) == 0 for part in range(count)):
        return None
    if len(np.unique(parts[is_labelled & (stages < count - 1)])) < 2:
        raise InputError(
            "too few labels are known early enough to predict later rows from. "
            "Check that `data.label_delay` and `folds.gap` are well within the span of the times."
        )
    rows, words = _training_rows(study, parts, stages, blocks), np.arange(len(labels), dtype=np.uint64)
    return Holdout(rows, words, "the latest", starts=labelling.block_starts)


def _by_group(study: Study, key: Key) -> Holdout | None:
    words = (groups := study.bench.rows.groups(key)).hashes()
    parts = (invert(np.argsort(hashing.seeded(1, words))) % PARTS)[groups.ids]
    if len(np.unique(parts[~np.isnan(study.labels)])) < PARTS:
        return None
    return Holdout(_training_rows(study, parts), words[groups.ids], f"whole groups of {listing(key)}", group=key)


def _at_random(study: Study) -> Holdout:
    """Rows are dealt in order of label, so that every part has its share of a rare class or of the great amounts."""
    words = np.arange(len(study.labels), dtype=np.uint64)
    turns = invert(np.lexsort([hashing.seeded(2, words), words // PARTS])) % PARTS  # Shuffled within each round.
    places = invert(np.lexsort([hashing.seeded(1, words), study.labels]))
    return Holdout(_training_rows(study, turns[places]), words, "drawn at random")


def _test_is_interleaved(study: Study) -> bool:
    assert study.times is not None
    train, test = np.split(study.times, [study.sample.train_rows])
    return len(test) > 0 and bool(np.median(test) < np.quantile(train, 0.8))


def _entity_new_in_test(study: Study) -> str | None:
    """The coarsest column whose values repeat among the training rows, and yet are new in the test rows.

    Had the test rows been drawn at random, they would have a known value as often as a training row has a shared one.
    """
    if study.sample.test_rows < FEWEST_TEST_ROWS:
        return None
    for name in reversed(study.finest_first(ColumnRole.CATEGORY, ColumnRole.NUMBER)):
        coded, count = study.bench.rows.coded(name), study.sample.train_rows
        train, test = Profile.of(coded[:count]), coded.codes[count:]
        shared, known = train.rows[train.rows > 1].sum() / count, np.isin(test, train.codes).mean()
        is_clear = shared > max(5 * known, LEAST_SHARED, 10 / len(test))
        if is_clear and train.distinct >= 2 * PARTS and study.profile(name).are_codes:
            return name
    return None
