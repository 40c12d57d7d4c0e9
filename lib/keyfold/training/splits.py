"""Validation splits, and the target encodings that are honest within each."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from keyfold.engine.aggregates.base import AggregateState
from keyfold.engine.aggregates.merger import Merger
from keyfold.engine.aggregates.totals import Totals
from keyfold.engine.input.labelling import REPLACED, Labelling
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.arrays import float32_column, floats, take
from keyfold.engine.kernels.kernel import Flags, Floats, Ids
from keyfold.engine.shuffle.payload import KEYS, Partitioned, key_columns
from keyfold.engine.state.state import State
from keyfold.features.by_key.target import TargetEncoding, Views, cell_numbers
from keyfold.features.by_row.formula import Formula
from keyfold.io.arrays import Array
from keyfold.io.types import decoded
from keyfold.plan.plan import Plan
from keyfold.training.earlier_labels import EarlierLabels
from keyfold.training.matrix import columns_of
from keyfold.training.tables import PublishedTable


@dataclass(frozen=True)
class ValidationSplit:
    fitted: Ids  # Rows, in order.
    validated: Ids
    allowed: Flags  # The cells whose labels may reach the model. No validated row is in one.


@dataclass(frozen=True)
class LabelledRows:
    """Rows with their labels, to be cut into validation splits.

    A split fits on whole cells. A cell is the rows of one fold whose labels are known from the same forward split on.
    """

    labels: Floats  # NaN where there is none.
    cells: Ids  # For each row. To the `Encoder`, one after the last is a new row.
    folds: Array  # For each cell. Fold -1 is never validated.
    stages: Array  # For each cell, the first forward split that may fit on it.
    blocks: Array | None = None  # Going forward, the split that validates each row, or -1.
    earlier: EarlierLabels | None = None

    @classmethod
    def of(
        cls, labels: Floats, folds: Array, stages: Array | None = None, blocks: Array | None = None
    ) -> "LabelledRows":
        """From each row's fold and, going forward, its stage and its block."""
        stages = np.zeros(len(labels), np.int32) if stages is None else stages
        all_folds, all_stages = np.arange(-1, folds.max() + 1), np.arange(stages.max() + 1)
        cells = ((folds + 1) * len(all_stages) + stages).astype(np.int32)
        return cls(labels, cells, np.repeat(all_folds, len(all_stages)), np.tile(all_stages, len(all_folds)), blocks)

    @classmethod
    def read(cls, table: PublishedTable, labelling: Labelling, totals: Totals) -> "LabelledRows":
        """The cells are those of `totals`, in its order."""
        is_forward, labels, cells, blocks = labelling.folds.kind == "forward", [], [], []
        folds = np.array([totals.folds.index(cell.fold) for cell in totals.cells.values()], np.int8)
        stages = np.array([cell.stage for cell in totals.cells.values()])
        needs = [name for name in (*labelling.needs, labelling.folds.published_as) if name in table.schema.names]
        earlier = []
        for part, replaced in zip(table.parts(needs), table.replaced_labels(), strict=True):
            rows = Rows(len(part), columns_of(part), labelling, in_folds=True)
            labels.append(labelling.target.labels(rows))
            cells.append(cell_numbers(labelling.cells(rows).coded, totals))
            if is_forward:
                blocks.append(labelling.blocks(rows).astype(np.int8))
            if is_forward and replaced is not None:
                rows.columns[REPLACED], first_row = replaced, sum(map(len, labels[:-1]))
                earlier.append(EarlierLabels.of(rows, labelling, first_row, folds[cells[-1]].astype(np.int32)))
        forward = np.concatenate(blocks) if is_forward else None, EarlierLabels.joined(earlier) if earlier else None
        return cls(np.concatenate(labels), np.concatenate(cells), folds, stages, *forward)

    @property
    def is_forward(self) -> bool:
        return self.blocks is not None

    @property
    def row_folds(self) -> Array:
        return self.folds[self.cells]

    def in_cells(self, allowed: Flags) -> Ids:
        """Their labelled rows."""
        return ids(allowed[self.cells] & ~np.isnan(self.labels))

    def allowed_in(self, split: int) -> Flags:
        """The cells that the validation of that block or fold may fit on."""
        return self.stages <= split if self.is_forward else self.folds != split

    def held_beside(self, allowed: Flags) -> EarlierLabels | None:
        """The earlier labels that still held when these cells were all that could be fitted on."""
        return self.earlier and self.earlier.held_at(self.stages[allowed].max(), self.folds[allowed].tolist())

    def take(self, rows: Ids) -> "LabelledRows":
        blocks, earlier = None if self.blocks is None else self.blocks[rows], self.earlier and self.earlier.among(rows)
        return replace(self, labels=self.labels[rows], cells=self.cells[rows], blocks=blocks, earlier=earlier)

    def whole(self) -> ValidationSplit:
        """What the final model is fitted on."""
        return ValidationSplit(ids(~np.isnan(self.labels)), ids([]), np.ones(len(self.folds), bool))

    def splits(self, outer: ValidationSplit) -> list[ValidationSplit]:
        """Among the fitted rows of `outer`, each split that has rows on both sides."""
        if self.is_forward and outer.allowed.all():
            return self.forward_splits(outer)
        # The rows before the first block hold no earlier block, so a choice among them goes by their folds.
        return self.forward_splits(outer) or self.fold_splits(outer)

    def forward_splits(self, outer: ValidationSplit) -> list[ValidationSplit]:
        """Each block against the labels that were known when it began."""
        return [] if self.blocks is None else self._cut(outer, self.blocks, self.allowed_in)

    def fold_splits(self, outer: ValidationSplit) -> list[ValidationSplit]:
        """Each fold against all the others."""
        return self._cut(outer, self.row_folds, lambda fold: self.folds != fold)

    def _cut(self, outer: ValidationSplit, blocks: Array, may_fit: Callable[[int], Flags]) -> list[ValidationSplit]:
        rows, splits = outer.fitted, []
        cells, blocks = self.cells[rows], blocks[rows]
        for block in range(blocks.max(initial=-1) + 1):
            allowed = outer.allowed & may_fit(block)
            fitted, validated = rows[allowed[cells]], rows[blocks == block]
            if len(fitted) and len(validated):
                splits.append(ValidationSplit(fitted, validated, allowed))
        return splits


def ids(chosen: ArrayLike) -> Ids:
    return np.flatnonzero(chosen).astype(np.int32)


class Encoder:
    """Recomputes the training rows' out-of-fold features from the saved label sums, for any choice of allowed cells."""

    def __init__(
        self,
        plan: Plan,
        names: Collection[str],
        table: PublishedTable,
        state: State,
        rows: LabelledRows,
        kept: Ids | None,
    ) -> None:
        """For the features among `names`. With `kept`, `rows` are those rows of the table alone."""
        self._rows, self._features = rows, _with_their_inputs(plan.out_of_fold, names)
        self._totals = state.totals()
        self._states: dict[str, tuple[AggregateState, Ids, Ids]] = {}
        for operator in plan.operators:
            if encodings := [f for f in operator.features if isinstance(f, TargetEncoding) and f in self._features]:
                parts = map(columns_of, table.parts(operator.key))
                asking = [
                    {KEYS: Partitioned.whole(key_columns([part[name] for name in operator.key]))} for part in parts
                ]
                merger = Merger([*asking, *state.load_all(replace(operator, features=encodings))])
                keys = merger.groups.ids[: table.rows].copy() if kept is None else merger.groups.ids[kept]
                all_keys = merger.groups.ids if rows.earlier else keys  # Encodings see more than a sample does.
                self._states |= {e.name: (merger.state(e.aggregator), keys, all_keys) for e in encodings}
        formulas, made = [f for f in self._features if isinstance(f, Formula)], {f.name for f in self._features}
        steady = {name for formula in formulas for name in formula.needs} - made
        self._steady = {name: pa.concat_arrays([*map(decoded, table.chunks(name))]) for name in steady}
        self._steady = {name: column if kept is None else take(column, kept) for name, column in self._steady.items()}

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self._features]

    def columns(self, allowed: Flags, only: Collection[str]) -> Iterator[tuple[str, Array]]:
        """A row in an allowed cell sees the other folds' allowed cells, and gets any noise. Any other row sees all."""
        views, cells = Views.out_of_fold(self._totals, allowed), self._rows.cells
        is_fitted, earlier = np.append(allowed, False)[cells], self._rows.held_beside(allowed)
        if earlier:
            is_fitted[earlier.places[earlier.places >= 0]] = True
        row_views = views.of_cells(np.where(is_fitted, cells, np.int32(len(allowed))))
        features = _with_their_inputs(self._features, only)
        read, rows = {name for feature in features for name in feature.needs}, Rows(len(cells), dict(self._steady))
        for feature in features:
            if isinstance(feature, Formula):
                rows.columns[feature.name] = column = feature.compute(rows)
                values = floats(column)
            else:
                state, keys, all_keys = self._states[feature.name]
                more = earlier.for_encoding(feature.labels, all_keys) if earlier else None
                values = feature.encode(state, views, keys, row_views, more)
                if feature.noise:
                    noisy = feature.with_noise(values, hashing.seeded(0, np.arange(len(cells), dtype=np.uint64)))
                    values = np.where(is_fitted, noisy, values)
                if feature.name in read:
                    rows.columns[feature.name] = float32_column(values)
            if feature.name in only:
                yield feature.name, values


def _with_their_inputs(
    features: Sequence[TargetEncoding | Formula], names: Collection[str]
) -> list[TargetEncoding | Formula]:
    wanted = set(names)
    for feature in reversed(features):
        if feature.name in wanted:
            wanted.update(feature.needs)
    return [feature for feature in features if feature.name in wanted]
