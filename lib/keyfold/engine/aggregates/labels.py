"""Sums of labels: by fold for out-of-fold encodings, and by when they became known for windows."""

import json
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from keyfold.engine.aggregates.base import Aggregator, Numbers, PairAggregator
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import meets
from keyfold.engine.input.timing import FOREVER
from keyfold.engine.kernels import sums
from keyfold.engine.kernels.grouping import Coded, Vocabulary
from keyfold.engine.kernels.kernel import Floats, Ids
from keyfold.errors import InputError
from keyfold.io.expressions import Expression


@dataclass(frozen=True)
class Labels:
    """Which labels are summed: the target itself or whether it is one of its classes, perhaps with weights."""

    of_class: int | None = None
    weight: str | None = None
    exposure: str | None = None
    where: Expression | None = field(default=None, hash=False)

    @property
    def is_weighted(self) -> bool:
        return bool(self.weight or self.exposure)

    def of(self, rows: Rows, labels: Floats) -> tuple[Floats, Floats | None]:
        """What each row adds to the sum, NaN if it has no label, and what it adds to the weight."""
        if self.where:
            labels = np.where(rows.once(("meets", self.where.sql), partial(meets, rows, self.where)), labels, np.nan)
        if self.of_class is not None:
            labels = np.where(np.isnan(labels), np.nan, labels == self.of_class)
        if not self.is_weighted:
            return labels, None
        weights, exposures = (_sizes(rows, name, labels) for name in (self.weight, self.exposure))
        return np.where(exposures > 0, labels * weights, np.nan), weights * exposures


def _sizes(rows: Rows, column: str | None, labels: Floats) -> Floats:
    sizes = np.where(np.isnan(labels), 0.0, rows.floats(column) if column else 1.0)
    if not ((sizes >= 0) & (sizes < np.inf)).all():
        raise InputError(
            f'the weight or exposure "{column}" is missing, negative or infinite in some labelled rows. Mend them.'
        )
    return sizes


@dataclass(frozen=True)
class LabelAggregator(Aggregator):
    """`n` labels and their `sum`. With weights, the weighted sum and their `weight` too."""

    labels: Labels

    @property
    def identity(self) -> tuple[str, ...]:
        kind = "labels" if self.labels.of_class is None else f"labels of class {self.labels.of_class}"
        kind += " per exposure" * bool(self.labels.exposure)
        kind += f" where {json.dumps(self.labels.where.sql)}" if self.labels.where else ""
        return (kind, *filter(None, [self.labels.weight]))

    @property
    def needs(self) -> tuple[str, ...]:
        return ()  # Only training rows have a weight, so it is the labelling that reads it.

    @property
    def is_plain(self) -> bool:
        return False

    @property
    def fields(self) -> tuple[str, ...]:
        return ("n", "sum", "weight") if self.labels.is_weighted else ("n", "sum")

    def _add_up(self, rows: Rows, labels: Floats, ids: Ids, count: int) -> Numbers:
        values, weights = self.labels.of(rows, labels)
        weight = [] if weights is None else [sums.add_up(weights, ids, count)]
        fields = [*sums.count_and_sum(values, ids, count), *weight]
        return self._named(*(-field for field in fields) if rows.labelling.retracts else fields)


@dataclass(frozen=True)
class LabelSums(LabelAggregator, PairAggregator):
    """Labels by cell. Rows that are in no fold are a pair of their own, with no cell and no labels."""

    def values(self, rows: Rows) -> Coded:
        if rows.labelling and rows.in_folds:
            return rows.labelling.cells(rows).coded
        return Coded(np.zeros(rows.count, np.int32), Vocabulary(pa.nulls(1, pa.string())))

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        if rows.labelling and rows.in_folds:
            return self._add_up(rows, rows.labelling.target.labels(rows), ids, count)
        return {name: np.zeros(count, np.int64 if name == "n" else np.float64) for name in self.fields}


@dataclass(frozen=True)
class KnownLabels(LabelAggregator):
    """Labels by when they became known. Folds play no part."""

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        assert rows.labelling and rows.labelling.timing
        is_known = rows.labelling.timing.label_times(rows) != FOREVER
        return self._add_up(rows, np.where(is_known, rows.labelling.target.as_reported(rows), np.nan), ids, count)
