"""Deals the labelled rows into parts to choose by, and one more that is held out until all is chosen.

The parts stand to each other as the test rows stand to the training rows, and the job's `folds` are set to match.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from keyfold.engine.input.rows import Key
from keyfold.engine.kernels import hashing, sums
from keyfold.engine.kernels.grouping import Groups, invert
from keyfold.engine.kernels.kernel import Flags, Floats, Hashes, Ids
from keyfold.errors import InputError, listing
from keyfold.search import calendar
from keyfold.search.roles import Role
from keyfold.search.study import Study
from keyfold.training.splits import ValidationSplit, ids

PARTS = 5  # With the held-out one, which is the last.
FEW_OF_A_CLASS = 100
LEAST_SHARED = 0.02  # If fewer rows share an entity with another, random folds are as good as groups.


@dataclass(frozen=True)
class Holdout:
    parts: Ids  # For each row of the sample; -1 without a label.
    words: Hashes  # Equal for rows that must share a fold.
    how: str
    is_forward: bool = False
    fixed_folds: Ids | None = None  # From a column.
    group: Key = ()  # The key whose rows stay in one part.
    known_before: Ids | None = None  # Going forward, the first part by whose start each row's label is known.
    starts: tuple[int, ...] = ()  # Going forward, the time at which each part but the first starts.

    @cached_property
    def chosen_by(self) -> Ids:
        return self.outer.fitted

    @cached_property
    def outer(self) -> ValidationSplit:
        held = int(self.parts.max())
        return self._split(np.arange(held + 1) < held, held)

    @cached_property
    def crossed(self) -> list[ValidationSplit]:
        return self.crossed_within(self.outer)

    def crossed_within(self, outer: ValidationSplit) -> list[ValidationSplit]:
        """Each of its fitted parts against all the others, earlier or later."""
        parts = np.arange(len(outer.allowed))
        splits = [self._split(outer.allowed & (parts != part), part) for part in parts[outer.allowed]]
        return [split for split in splits if len(split.fitted)]

    @cached_property
    def inner(self) -> list[ValidationSplit]:
        """The splits to choose a model by, the most telling first."""
        held = int(self.parts.max())
        later = range(held - 1, held // 2 - 1, -1)
        forward = [self._split(np.arange(held + 1) < part, part) for part in later] if self.is_forward else []
        return [split for split in forward if len(split.fitted)] or self.crossed

    def rows_in(self, parts: Flags) -> Ids:
        """Their rows, less those whose labels come too late for the part that follows them."""
        is_in = np.append(parts, False)[self.parts]
        if self.known_before is not None and parts.any():
            is_in &= self.known_before <= np.flatnonzero(parts)[-1] + 1
        return ids(is_in)

    def start_after(self, parts: Flags) -> int | None:
        """The time at which the next part starts, if these are all the parts before it."""
        count = int(parts.sum())
        return self.starts[count - 1] if 0 < count <= len(self.starts) and parts[:count].all() else None

    def folds(self, count: int) -> Ids:
        """For target encodings."""
        return hashing.deal(hashing.seeded(0, self.words), count) if self.fixed_folds is None else self.fixed_folds

    def _split(self, fitted: Flags, validated: int) -> ValidationSplit:
        """The parts stand in for the trainer's cells."""
        return ValidationSplit(self.rows_in(fitted), ids(self.parts == validated), allowed=fitted)


def hold_out(study: Study, is_free: bool, leaking: str | None = None) -> Holdout:
    """`is_free` says that the user left the kind of folds open. The rows of a `leaking` entity are kept together."""
    labels, folds = study.labels, study.job.folds
    if folds.kind == "forward":
        if is_free and _test_is_interleaved(study):
            why = "the test rows lie among the training rows in time"
        elif holdout := _by_time(study):
            if not (is_free and study.sample.test_rows):
                return holdout
            # Encoded from random folds, a training row would see the labels of its own hour, as no test row can. The
            # model would then trust the encodings far too much.
            period = calendar.add_periods(study, folds.count)
            study.suggest("folds", "kind", "forward", "")
            study.suggest("folds", "column", period, "a row is encoded from other periods' labels, as test rows are")
            return replace(holdout, fixed_folds=study.bench.rows.coded(period).codes)
        else:
            why = "the times are too few, or the labels too alike, to validate forward"
        if is_free:
            study.suggest("folds", "kind", "random", why)
    group = study.bench.labelling.group or tuple(filter(None, [folds.column]))
    if entity := is_free and (leaking or _entity_new_in_test(study)):
        group = (entity,)
    if group and (holdout := _by_group(labels, study.bench.rows.groups(group), group)):
        if entity:
            why = "its later rows give its earlier labels away" if leaking else "the test rows have new values of it"
            study.suggest("folds", "kind", "group", "")
            study.suggest("folds", "by", [entity], why)
        return holdout
    if is_free and study.bench.has_classes and (rarest := study.bench.class_rows().min()) < FEW_OF_A_CLASS:
        study.suggest("folds", "kind", "stratified", f"one class has only {rarest} rows")
    return _at_random(labels)


def _labelled(labels: Floats, parts: np.ndarray) -> Ids:
    return np.where(np.isnan(labels), -1, parts).astype(np.int32)


def _by_time(study: Study) -> Holdout | None:
    labels, times = study.labels, study.times
    assert times is not None
    ordered = np.sort(times[~np.isnan(labels)])
    starts = np.unique(ordered[np.arange(1, PARTS) * len(ordered) // PARTS])
    starts = starts[starts > ordered[0]]
    parts = _labelled(labels, np.searchsorted(starts, times, side="right"))
    if parts.max() < 2 or any(np.ptp(labels[parts == part]) == 0 for part in range(parts.max() + 1)):
        return None
    usable = replace(study.bench.labelling, folds=study.job.folds).usable_from(study.bench.rows)
    known_before = (np.searchsorted(starts, usable, side="right") + 1).astype(np.int32)
    words = np.arange(len(labels), dtype=np.uint64)
    holdout = Holdout(parts, words, "the latest", True, known_before=known_before, starts=tuple(starts.tolist()))
    if len(np.unique(parts[holdout.chosen_by])) < 2:
        raise InputError(
            "too few labels are known early enough to predict later rows from. "
            "Check that `data.label_delay` and `folds.gap` are well within the span of the times."
        )
    return holdout


def _by_group(labels: Floats, groups: Groups, key: Key) -> Holdout | None:
    words = groups.hashes()
    parts = _labelled(labels, (invert(np.argsort(hashing.seeded(1, words))) % PARTS)[groups.ids])
    holdout = Holdout(parts, words[groups.ids], f"whole groups of {listing(key)}", group=key)
    return holdout if len(set(parts) - {-1}) == PARTS else None


def _at_random(labels: Floats) -> Holdout:
    """Rows are dealt in order of label, so that every part has its share of a rare class or of the great amounts."""
    words = np.arange(len(labels), dtype=np.uint64)
    turns = invert(np.lexsort([hashing.seeded(2, words), words // PARTS])) % PARTS  # Shuffled within each round.
    places = invert(np.lexsort([hashing.seeded(1, words), labels]))
    return Holdout(_labelled(labels, turns[places]), words, "drawn at random")


def _test_is_interleaved(study: Study) -> bool:
    assert study.times is not None
    train, test = np.split(study.times, [study.sample.train_rows])
    return len(test) > 0 and bool(np.median(test) < np.quantile(train, 0.8))


def _entity_new_in_test(study: Study) -> str | None:
    """The coarsest column whose values repeat among the training rows, and yet are new in the test rows.

    Had the test rows been drawn at random, they would have a known value as often as a training row has a shared one.
    """
    for name in reversed(study.finest_first(Role.CATEGORY, Role.NUMBER)) if study.sample.test_rows >= 30 else ():
        coded = study.bench.rows.coded(name)
        train, test = np.split(coded.codes, [study.sample.train_rows])
        rows = sums.count(train, len(coded.vocabulary))
        if coded.vocabulary.missing >= 0:
            rows[coded.vocabulary.missing] = 0
        shared, known = (rows[train] > 1).mean(), (rows[test] > 0).mean()
        is_clear = shared > max(5 * known, LEAST_SHARED, 10 / len(test))
        if is_clear and (rows > 0).sum() >= 2 * PARTS and study.values(name).are_codes:
            return name
    return None
