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
    """Each training row's label and cell, and the split that validates it."""

    labels: Floats  # NaN where there is none.
    cells: Ids  # Places in `totals.cells`.
    blocks: Array  # The split's number, or -1.
    totals: Totals
    is_forward: bool
    earlier: EarlierLabels | None = None

    @classmethod
    def read(cls, table: PublishedTable, labelling: Labelling, totals: Totals) -> "LabelledRows":
        is_forward, labels, cells, blocks = labelling.folds.kind == "forward", [], [], []
        folds = np.array([totals.folds.index(cell.fold) for cell in totals.cells.values()])
        needs = [name for name in (*labelling.needs, labelling.folds.published_as) if name in table.schema.names]
        earlier = []
        for part, replaced in zip(table.parts(needs), table.replaced_labels(), strict=True):
            rows = Rows(len(part), columns_of(part), labelling, in_folds=True)
            labels.append(labelling.target.labels(rows))
            cells.append(cell_numbers(labelling.cells(rows).coded, totals))
            blocks.append((labelling.blocks(rows) if is_forward else folds[cells[-1]]).astype(np.int8))
            if is_forward and replaced is not None:
                rows.columns[REPLACED], first_row = replaced, sum(map(len, labels[:-1]))
                earlier.append(EarlierLabels.of(rows, labelling, first_row, folds[cells[-1]].astype(np.int32)))
        arrays = np.concatenate(labels), np.concatenate(cells), np.concatenate(blocks)
        return cls(*arrays, totals, is_forward, EarlierLabels.joined(earlier) if earlier else None)

    def held_beside(self, allowed: Flags) -> EarlierLabels | None:
        """The earlier labels that still held when these cells were all that could be fitted on."""
        cells = [cell for cell, is_allowed in zip(self.totals.cells.values(), allowed, strict=True) if is_allowed]
        folds = [self.totals.folds.index(cell.fold) for cell in cells]
        return self.earlier and self.earlier.held_at(max(cell.stage for cell in cells), folds)

    def take(self, rows: Ids) -> "LabelledRows":
        earlier = self.earlier and self.earlier.among(rows)
        return replace(
            self, labels=self.labels[rows], cells=self.cells[rows], blocks=self.blocks[rows], earlier=earlier
        )

    def whole(self) -> ValidationSplit:
        """What the final model is fitted on."""
        return ValidationSplit(ids(~np.isnan(self.labels)), ids([]), np.ones(len(self.totals.cells), bool))

    def splits(self, within: ValidationSplit | None = None) -> list[ValidationSplit]:
        """Each split that has labelled rows on both sides. With `within`, the same among its fitted rows alone."""
        outer, cells = within or self.whole(), self.totals.cells.values()
        folds = np.array([self.totals.folds.index(cell.fold) for cell in cells])
        if self.is_forward:
            stages = np.array([cell.stage for cell in cells])
            forward = self._cut(outer, self.blocks, lambda block: stages <= block)
            # The rows before the first block hold no earlier block, so a choice among them goes by their folds.
            if forward or outer.allowed.all():
                return forward
        return self._cut(outer, folds.astype(np.int8)[self.cells], lambda fold: folds != fold)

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

    def columns(self, allowed: Flags | None = None, only: Collection[str] | None = None) -> Iterator[tuple[str, Array]]:
        """A row in an allowed cell sees the other folds' allowed cells, and gets any noise. Any other row sees all."""
        views, cells = Views.out_of_fold(self._rows.totals, allowed), self._rows.cells
        is_fitted = np.ones(len(cells), bool) if allowed is None else allowed[cells]
        earlier = None if allowed is None else self._rows.held_beside(allowed)
        if earlier:
            is_fitted[earlier.places[earlier.places >= 0]] = True
        row_views = views.of_cells(np.where(is_fitted, cells, np.int32(len(self._rows.totals.cells))))
        features = self._features if only is None else _with_their_inputs(self._features, only)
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
            if only is None or feature.name in only:
                yield feature.name, values


def _with_their_inputs(
    features: Sequence[TargetEncoding | Formula], names: Collection[str]
) -> list[TargetEncoding | Formula]:
    wanted = set(names)
    for feature in reversed(features):
        if feature.name in wanted:
            wanted.update(feature.needs)
    return [feature for feature in features if feature.name in wanted]
