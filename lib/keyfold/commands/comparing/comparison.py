"""Compares two models on the labelled rows that both predict without having been fitted on them. Nothing is fitted.

Those are the rows that one model has validated, and that the other has either validated too or has never seen.
"""

from dataclasses import dataclass, replace

import numpy as np

from keyfold.commands.comparing.kept_model import NO_FOLD, KeptModel
from keyfold.commands.comparing.later_rows import LaterRows
from keyfold.commands.comparing.shared_rows import NO_ROW, SharedRows
from keyfold.config.job import MAX_FOLDS
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.kernel import Flags, Floats, Ids
from keyfold.errors import InputError
from keyfold.io.arrays import Array
from keyfold.store.manifest import Comparison, TrainedModel
from keyfold.training.gain import FINAL, PARTS, PairedRows, Predicted, stretches
from keyfold.training.reading import balanced_sample
from keyfold.training.splits import ids
from keyfold.training.task import Task

MOST_PREDICTIONS = 300_000  # Rows, times classes if there are over two.
SAMPLE_SEED = 2**31  # No `model.seed`, so that a sample of a trainer's sample is a fair one.


def with_current(model: KeptModel, current: TrainedModel, later: LaterRows) -> Comparison:
    """For a run that is about to be published, which no failure here may hold back."""
    try:
        old = KeptModel.open(model.store, current)
        _check_targets(old, model)
        return _compared(SharedRows(old, model), old, model, later)
    except Exception as error:
        reason = str(error) if isinstance(error, InputError) else f"it failed with {type(error).__name__}: {error}"
        return Comparison(against=current.run, reason=reason)


def either_way(first: KeptModel, second: KeptModel, later: LaterRows) -> Comparison:
    """How much better the second is. Either may be the one whose table has the later rows."""
    _check_targets(first, second)
    shared, reverse = SharedRows(first, second), SharedRows(second, first)
    is_first_newer = not shared.is_later.any() and reverse.is_later.any()
    return _compared(reverse if is_first_newer else shared, first, second, later)


def _compared(shared: SharedRows, against: KeptModel, model: KeptModel, later: LaterRows) -> Comparison:
    """By the main metric of `model`, and by the labels and weights of the newer table."""
    old, new, reason = shared.old, shared.new, ""
    is_paired = (new.folds != NO_FOLD) & (shared.partners != NO_ROW) & (old.folds[shared.partners] != NO_FOLD)
    is_later = (new.folds != NO_FOLD) & shared.is_later
    task = replace(model.task, classes=new.task.classes)
    chosen, of_later = _Chosen.of(shared, task, is_paired, is_later), None
    if len(asked := chosen.rows[chosen.is_later]):
        try:
            found, of_later = later.predict(old, new, asked)
            is_later[np.setdiff1d(asked, found)] = False
        except InputError as error:
            reason = f"The {np.count_nonzero(is_later):,} rows that came after the earlier fit are left out: {error}"
            is_later[:] = False
        chosen = chosen.among(is_paired | is_later)
    if not len(chosen.rows):
        raise InputError(
            f"there is no labelled row that both predict without having been fitted on it. {reason}".strip()
        )
    paired = _paired_rows(shared, task, chosen, of_later)
    if not (gain := (paired if model is new else replace(paired, old=paired.new, new=paired.old)).gain()):
        raise InputError(f"{task.metric} is undefined on the {len(chosen.rows):,} rows that both predict.")
    count = int(np.count_nonzero(is_paired | is_later))
    return Comparison(
        against=against.run,
        rows=count,
        later_rows=int(np.count_nonzero(is_later)),
        sampled_rows=len(chosen.rows) if len(chosen.rows) < count else None,
        score=gain.new,
        score_against=gain.old,
        gain=gain.gain,
        interval=gain.interval,
        reason=reason,
    )


def _check_targets(first: KeptModel, second: KeptModel) -> None:
    if any(getattr(first.job.data, s) != getattr(second.job.data, s) for s in ("target", "positive", "exposure")):
        raise InputError("the models have different targets.")
    if first.task.kind != second.task.kind:
        raise InputError("the models predict different kinds of label.")


@dataclass(frozen=True)
class _Chosen:
    """The rows that are scored."""

    rows: Ids  # In the new table, and in order.
    is_later: Flags
    stands_for: Floats | None  # In a sample, for how many rows.

    @classmethod
    def of(cls, shared: SharedRows, task: Task, is_paired: Flags, is_later: Flags) -> "_Chosen":
        """The sample favours rare classes, as that of a trainer which was short of memory has done before it."""
        labels, counts = shared.new.truth[0], is_paired | is_later
        is_predicted = counts & shared.new.is_predicted & (is_later | shared.old.is_predicted[shared.partners])
        rows, most = ids(is_predicted), MOST_PREDICTIONS // max(len(task.classes), 1)
        if len(rows) > most:
            rows, _ = balanced_sample(np.where(is_predicted, labels, np.nan), task, most, seed=SAMPLE_SEED)
        if len(rows) == np.count_nonzero(counts):
            return cls(rows, is_later[rows], None)
        strata = 2 * np.nan_to_num(labels if task.class_count else labels != 0).astype(np.int16) + is_later
        stands_for = np.bincount(strata[counts])[strata[rows]] / np.bincount(strata[rows])[strata[rows]]
        return cls(rows, is_later[rows], stands_for)

    def among(self, counts: Flags) -> "_Chosen":
        kept = counts[self.rows]
        return _Chosen(self.rows[kept], self.is_later[kept], None if self.stands_for is None else self.stands_for[kept])


def _paired_rows(shared: SharedRows, task: Task, chosen: _Chosen, of_later: Array | None) -> PairedRows:
    old, new, rows, is_later = shared.old, shared.new, chosen.rows, chosen.is_later
    partners = shared.partners[rows[~is_later]].astype(np.int32)
    validated, folds = old.out_of_fold(partners), np.full(len(rows), FINAL, np.int32)
    values = np.empty((len(rows), *validated.shape[1:]))
    values[~is_later], folds[~is_later] = validated, old.folds[partners]
    values[is_later] = of_later
    labels, all_weights = new.truth
    labels, weights = labels[rows], None if all_weights is None else all_weights[rows]
    if chosen.stands_for is not None:
        weights = chosen.stands_for * (1 if weights is None else weights)
    return PairedRows(
        task=task,
        labels=labels,
        weights=weights,
        old=Predicted(_by_classes(values, old.task, task), folds, old.are_folds_alike, old.threshold),
        new=Predicted(new.out_of_fold(rows), new.folds[rows], new.are_folds_alike, new.threshold),
        parts=_parts(shared, rows),
        are_whole_folds=_have_validated_alike(shared),
    )


def _have_validated_alike(shared: SharedRows) -> bool:
    """Whether the models have validated the very same rows, in folds that need not be divided to be compared."""
    old, new = shared.old, shared.new
    rows = np.flatnonzero(new.folds != NO_FOLD)
    old_folds = np.where(shared.partners[rows] == NO_ROW, NO_FOLD, old.folds[shared.partners[rows]])
    if (old_folds == NO_FOLD).any() or len(rows) != np.count_nonzero(old.folds != NO_FOLD):
        return False
    both = np.count_nonzero(np.bincount(old_folds.astype(np.intp) * MAX_FOLDS + new.folds[rows]))
    is_one_division = both == len(np.unique(old_folds)) == len(np.unique(new.folds[rows]))
    return is_one_division or (old.are_folds_alike and new.are_folds_alike)


def _by_classes(predictions: Array, own: Task, wanted: Task) -> Array:
    """A model gives no chance to a class that it does not know."""
    if own.classes == wanted.classes:
        return predictions
    by_name = dict(zip(own.classes, predictions.T, strict=True))
    return np.column_stack([by_name.get(name, np.zeros(len(predictions))) for name in wanted.classes])


def _parts(shared: SharedRows, rows: Ids) -> Ids:
    if shared.time and not shared.group:
        return stretches(shared.new.times(shared.time)[rows])
    key = shared.group or [*filter(None, [shared.id])]
    words = shared.new.hashes(key)[rows] if key else rows.astype(np.uint64)
    return hashing.deal(hashing.seeded(PARTS, words), PARTS)
