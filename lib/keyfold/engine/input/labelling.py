"""What training rows have beyond their columns: a label as a number, a fold, and the cell where the label is summed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.job import MAX_FOLDS, Folds
from keyfold.engine.input.rows import Key, Rows
from keyfold.engine.input.timing import Timing
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.arrays import floats, gather, take
from keyfold.engine.kernels.grouping import Coded, Groups, Vocabulary
from keyfold.engine.kernels.kernel import Counts, Flags, Floats, Hashes, Ids
from keyfold.errors import InputError
from keyfold.io.arrays import is_true, present, raw, texts, to_arrow
from keyfold.io.types import decoded, without_nan

STRATUM_BINS = 1 << 16
# With a table of labels: a row's label whether or not it is final, and a list of the labels that it had before.
LATEST, REPLACED = " latest label", " replaced labels"
_EARLIER = " earlier label"
# "None" and "unknown" are not here, since they often name a class.
_NO_LABEL = ("", "?", "na", "n/a", "#n/a", "nan", "null", "\\n")


@dataclass(frozen=True)
class Target:
    """Reads labels as numbers: as they stand, as 1 for the `positive` one and else 0, or as places in `classes`."""

    column: str
    positive: pa.Scalar | None = None
    classes: Sequence[str] | None = None

    def labels(self, rows: Rows) -> Floats:
        """NaN for a row without one."""
        return rows.once(("labels", self.column), lambda: self._read(rows, self.column))

    def as_reported(self, rows: Rows) -> Floats:
        """The labels as windows see them. A chargeback counts from when it is reported, though its row is young."""
        column = self.reported_in(rows)
        return rows.once(("labels", column), lambda: self._read(rows, column))

    def reported_in(self, rows: Rows) -> str:
        return next(name for name in (_EARLIER, LATEST, self.column) if name in rows.columns)

    def has_label(self, rows: Rows) -> Flags:
        if self.positive is not None:
            return ~np.isnan(self.labels(rows))
        return present(without_nan(decoded(rows.columns[self.column])))

    def _read(self, rows: Rows, column: str) -> Floats:
        is_mended = column == _EARLIER  # Whatever was wrong with such a label, it is no fault any more.
        if self.positive is None and self.classes is None:
            if not (is_infinite := np.isinf(labels := rows.floats(column))).any():
                return labels
            if not is_mended:
                raise InputError(f'the target "{self.column}" holds an infinite value. Mend it, or make it missing.')
            return np.where(is_infinite, np.nan, labels)
        seen = rows.groups((column,))
        values = seen.keys[0].decode()
        if self.positive is not None and not pa.types.is_string(values.type):
            return gather(floats(pc.equal(values, self.positive)), seen.ids)
        if self.positive is not None:
            # To take "Yes", " yes" or "NA" for a no would be wrong in silence.
            words, positive = (pc.utf8_lower(pc.utf8_trim_whitespace(text)) for text in (values, self.positive))
            labels = floats(pc.equal(words, positive))
            is_unknown = is_true(pc.is_in(words, texts(_NO_LABEL))) & (labels == 0)
            return gather(np.where(is_unknown, np.nan, labels), seen.ids)
        numbers = pc.index_in(values.cast(pa.string()), texts(self.classes or ()))
        if numbers.null_count > values.null_count and not is_mended:
            new = values.filter(pc.and_(numbers.is_null(), values.is_valid()))[0]
            raise InputError(f'the target "{self.column}" has a new class, "{new}". Run `keyfold refresh` to learn it.')
        return gather(floats(numbers), seen.ids)

    def strata(self, rows: Rows) -> Hashes:
        """A word for each class. Amounts are classed by their sign and order of magnitude."""
        if self.positive is not None or self.classes is not None:
            return hashing.hash_values(rows.columns[self.column])
        labels = self.labels(rows)
        with np.errstate(all="ignore"):
            return hashing.hash_values(to_arrow(np.sign(labels) * (2000 + np.frexp(labels)[1])))


UNLABELLED = Target("")  # That of a job which only makes features. Its training rows have no label and no fold.


@dataclass(frozen=True)
class Cells:
    """Each row's cell, by name, and what each cell in the vocabulary stands for."""

    coded: Coded
    folds: Sequence[str]
    stages: Sequence[int]  # The first forward split that may fit on its labels; 0 under any other scheme.


@dataclass(frozen=True)
class Labelling:
    target: Target
    folds: Folds
    identity: str  # The id column, or PLACE.
    timing: Timing | None = None
    group: Key = ()
    weights: Sequence[str] = field(default=())  # The columns that weigh labels.
    filters: Sequence[str] = field(default=())  # Those by which an encoding chooses its labels.
    block_starts: Sequence[int] = field(default=())  # The times at which forward validation's blocks start.
    final_after: int = 0  # The ticks after which a label from a table of labels is final.
    strata: pa.Table | None = None  # For each stratum, the bins of the row hash at which its folds start.
    retracts: bool = False  # Whether the labels are taken out of the sums. That is exact only for whole numbers.

    @property
    def needs(self) -> list[str]:
        """The columns that the label, the fold and the cell come from."""
        times = [self.timing.column, self.timing.label_known] if self.timing else []
        of_labels = [] if self.target == UNLABELLED else [self.target.column, self.folds.column]
        return [name for name in (*of_labels, self.identity, *self.group, *times, *self.beside_labels) if name]

    @property
    def beside_labels(self) -> list[str]:
        """The columns that decide what a label adds to a sum."""
        return [*self.weights, *self.filters]

    def replaced_labels(self, rows: Rows) -> tuple[Rows, Rows]:
        """A row for each label that a later one replaced, with its place among `rows`, and a row for that later one."""

        def expand() -> tuple[Rows, Rows]:
            assert self.timing and self.timing.label_known
            places = raw(pc.list_parent_indices(rows.columns[REPLACED])).astype(np.int32)
            label, known, until = rows.columns[REPLACED].flatten().flatten()
            columns = {name: take(rows.columns[name], places) for name in (self.timing.column, *self.beside_labels)}
            replaced = columns | {_EARLIER: label, self.timing.label_known: known}
            successors = columns | {self.timing.label_known: until}
            return Rows(len(places), replaced, self, places=places), Rows(len(places), successors)

        return rows.once(REPLACED, expand)

    def usable_from(self, rows: Rows) -> Counts:
        """The time after which a model may be fitted on each row's label."""
        assert self.timing is not None
        gap = max(self.timing.ticks(self.folds.gap), self.final_after)
        return np.maximum(self.timing.times(rows) + gap, self.timing.label_times(rows))

    def stages(self, rows: Rows) -> Ids:
        """The first forward split that may fit on each row's label."""
        return np.searchsorted(self.block_starts, self.usable_from(rows), side="right").astype(np.int32)

    def row_hashes(self, rows: Rows) -> Hashes:
        def hash_rows() -> Hashes:
            if without_nan(identities := rows.columns[self.identity]).null_count:
                raise InputError(
                    f'the id "{self.identity}" is missing in some training rows. Mend them, or name no id.'
                )
            return hashing.seeded(self.folds.seed, hashing.hash_values(identities))

        return rows.once("row hashes", hash_rows)

    def deal_folds(self, rows: Rows) -> Ids:
        """For the kinds of fold that no column gives."""
        if self.group:
            groups = rows.groups(self.group)
            return gather(hashing.deal(hashing.seeded(self.folds.seed, groups.hashes()), self.folds.count), groups.ids)
        folds = hashing.deal(self.row_hashes(rows), self.folds.count)
        if self.strata is not None:
            strata, bins = self.target.strata(rows), hashing.deal(self.row_hashes(rows), STRATUM_BINS)
            for stratum, starts in zip(*(column.to_pylist() for column in self.strata.columns), strict=True):
                members = strata == np.uint64(stratum)
                folds[members] = np.searchsorted(starts, bins[members], side="right")
        return folds

    def blocks(self, rows: Rows) -> Counts:
        """The forward split that validates each row, or -1 for the rows before the first."""
        assert self.timing is not None
        return np.searchsorted(self.block_starts, self.timing.times(rows), side="right") - 1

    def cells(self, rows: Rows) -> Cells:
        return rows.once("cells", lambda: self._cells(rows))

    def _cells(self, rows: Rows) -> Cells:
        column = self.folds.published_as
        groups = rows.groups((column,))
        if groups.keys[0].decode().null_count:
            raise InputError(f'the fold column "{column}" is missing in some training rows. Give every row a fold.')
        check_fold_count(column, groups.count)
        if self.folds.kind != "forward":
            folds = _names(groups)
            return Cells(Coded(groups.ids, Vocabulary(texts(folds))), folds, [0] * len(folds))
        groups = groups.refine(Coded(self.stages(rows), Vocabulary(to_arrow(np.arange(len(self.block_starts) + 1)))))
        folds, stages = _names(groups), groups.keys[1].codes.tolist()
        names = texts([f"{stage}/{fold}" for stage, fold in zip(stages, folds, strict=True)])
        return Cells(Coded(groups.ids, Vocabulary(names)), folds, stages)


def _names(folds: Groups) -> list[str]:
    return folds.keys[0].decode().cast(pa.string()).to_pylist()


def check_fold_count(column: str, count: int) -> None:
    if count > MAX_FOLDS:
        raise InputError(
            f'the fold column "{column}" has over {MAX_FOLDS} values. Use `folds: {{kind: group, by: {column}}}`.'
        )
