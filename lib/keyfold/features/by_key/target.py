"""`target`: a key's smoothed mean label, `(S + m*p) / (n + m)`.

The key's label sum `S`, its count `n` and the prior `p` all come from the cells that a row may see:
the other folds for a training row, and every fold for any other. A key without labels there gets `p`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from keyfold.config.by_key import TargetSpec
from keyfold.engine.aggregates.base import AggregateState
from keyfold.engine.aggregates.labels import Labels, LabelSums
from keyfold.engine.aggregates.totals import LabelTotal, Totals
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.arrays import as_float32, float32_column, gather
from keyfold.engine.kernels.grouping import Coded, sort_by
from keyfold.engine.kernels.kernel import Counts, Flags, Floats, Hashes, Ids, kernel
from keyfold.engine.operators.answers import Answer
from keyfold.engine.operators.base import Feature
from keyfold.engine.operators.by_key import KeyedFeature
from keyfold.engine.shuffle.payload import Table
from keyfold.features.by_key.codes import value_names
from keyfold.features.by_key.shrinkage import Shrinkage
from keyfold.features.by_time.target_window import windowed_targets
from keyfold.features.resolver import Resolver
from keyfold.io.arrays import Array, texts
from keyfold.io.expressions import Expression

# A state with this statistic weighs labels by an entry's own `weight` alone, and has these smoothings for "auto".
FIXED_SMOOTHINGS = "encodings-of-format-1"
UNKNOWN = float("nan")  # The smoothing of `auto`, which only a run of format 1 may have, until its state is read.


@dataclass(frozen=True)
class Views:
    """What rows may see. A row's view is its fold's place in `Totals.folds`, or one more for a row in no fold."""

    totals: Totals
    visible: Flags  # By view and by cell.

    @classmethod
    def out_of_fold(cls, totals: Totals, allowed: Flags | None = None) -> "Views":
        """Every view sees the `allowed` cells, by default all, less those of its own fold."""
        folds = np.array([totals.folds.index(cell.fold) for cell in totals.cells.values()])
        visible = np.arange(len(totals.folds) + 1)[:, None] != folds
        return cls(totals, visible if allowed is None else visible & allowed)

    def of_cells(self, cells: Ids) -> Ids:
        folds = self.totals.folds
        return gather(
            np.array([*(folds.index(cell.fold) for cell in self.totals.cells.values()), len(folds)], "i4"), cells
        )

    def label_totals(self, aggregator: LabelSums) -> list[LabelTotal]:
        by_cell = [self.totals.labels[aggregator.name][cell] for cell in self.totals.cells]
        return [LabelTotal.merge([by_cell[cell] for cell in np.flatnonzero(seen)]) for seen in self.visible]


@dataclass(frozen=True)
class SingleLabels:
    """Labels that the state does not hold."""

    keys: Ids
    folds: Ids  # Places in `Totals.folds`.
    weights: Floats
    sums: Floats

    def sum_visible(self, key_count: int, view_count: int, keys: Ids, key_views: Ids) -> tuple[Floats, Floats, Floats]:
        """The weight and the sum that each of `keys` sees, and by view the number, weight and sum of all."""
        order, _, starts = sort_by(self.keys, key_count)
        visible = np.arange(view_count)[:, None] != np.arange(view_count)
        folds, weights, sums = (values[order] for values in (self.folds, self.weights, self.sums))
        n, total = _sum_visible(starts.astype(np.int64), folds, weights, sums, keys, key_views, visible)
        return n, total, visible[:, self.folds] @ np.column_stack([np.ones(len(order)), self.weights, self.sums])


def cell_numbers(cells: Coded, totals: Totals) -> Ids:
    """Each cell's place in `totals.cells`. A row in no cell gets the place after the last."""
    places = {name: place for place, name in enumerate(totals.cells)}
    numbers = [places.get(name, len(places)) for name in cells.vocabulary.values.to_pylist()]
    return gather(np.array(numbers, np.int32), cells.codes)


@dataclass(frozen=True)
class TargetEncoding(KeyedFeature):
    labels: Labels
    shrinkage: Shrinkage
    noise: float

    reads_labels = True

    @property
    def aggregator(self) -> LabelSums:
        return LabelSums(self.labels)

    def answer(self, state: AggregateState, totals: Totals) -> Table:
        keys, no_fold = np.arange(state.key_count, dtype=np.int32), np.full(state.key_count, len(totals.folds), "i4")
        return {"value": self.encode(state, Views.out_of_fold(totals), keys, no_fold)}

    def answer_pairs(self, state: AggregateState, totals: Totals) -> Table:
        return self._in_folds(state, totals, state.pairs.key_ids, state.pairs.values)

    def answer_some_pairs(self, state: AggregateState, totals: Totals, pairs: Ids) -> Table:
        return self._in_folds(state, totals, gather(state.pairs.key_ids, pairs), state.pairs.values[pairs])

    def _in_folds(self, state: AggregateState, totals: Totals, keys: Ids, cells: Coded) -> Table:
        views = Views.out_of_fold(totals)
        return {"value": self.encode(state, views, keys, views.of_cells(cell_numbers(cells, totals)))}

    def finish(self, answer: Answer, rows: Rows) -> pa.Array:
        values = answer["value"]
        if self.noise and rows.labelling and rows.in_folds:
            values = self.with_noise(values, rows.labelling.row_hashes(rows))
        return float32_column(values)

    def encode(
        self, state: AggregateState, views: Views, keys: Ids, key_views: Ids, more: SingleLabels | None = None
    ) -> Array:
        """The encoding of each of `keys` as its view sees it. It has no noise."""
        cells, weights = cell_numbers(state.pairs.values, views.totals), state.numbers.get("weight", state["n"])
        weights = weights.astype(np.float64, copy=False)
        n, total = _sum_visible(state.starts, cells, weights, state["sum"], keys, key_views, views.visible)
        by_view = np.array([[t.n, t.weight, t.sum] for t in views.label_totals(self.aggregator)])
        if more:
            more_n, more_total, more_by_view = more.sum_visible(state.key_count, len(by_view), keys, key_views)
            n, total, by_view = n + more_n, total + more_total, by_view + more_by_view
        with np.errstate(all="ignore"):
            rows, weight, overall = by_view.T
            row_weight = gather(weight / rows, key_views) if self.shrinkage.counts_rows else 1.0
            return as_float32(self.shrinkage.apply(n, total, gather(overall / weight, key_views), row_weight))

    def with_noise(self, values: Array, row_hashes: Hashes) -> Array:
        """Times `1 + noise * z`, where `z` is normal and follows from the row's hash and the feature's name."""
        hashes = hashing.seeded(int(hashing.hash_values(texts([self.name]))[0]), row_hashes)
        radius, angle = ((half + 0.5) / 2**32 for half in np.divmod(hashes, np.uint64(2**32)))
        return as_float32(values * (1 + self.noise * np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)))


@kernel
def _sum_visible(
    starts: Counts, cells: Ids, weights: Floats, label_sums: Floats, keys: Ids, views: Ids, visible: Flags
) -> tuple[Floats, Floats]:
    """Adds up what may be seen. Taking a row's own fold off a total would leave its label in the rounding."""
    n, sums = np.zeros(len(keys)), np.zeros(len(keys))
    for i, key in enumerate(keys):
        for pair in range(starts[key], starts[key + 1]):
            if weights[pair] and visible[views[i], cells[pair]]:
                n[i] += weights[pair]
                sums[i] += label_sums[pair]
    return n, sums


def expand(spec: TargetSpec, resolver: Resolver) -> Iterator[Feature]:
    if not resolver.job.data.has_target:
        resolver.fault("target", "a target encoding needs a target. Name its column in `data.target`.")
        return
    if spec.weight and not (resolver.exists("weight", spec.weight) and resolver.is_weight("weight", spec.weight)):
        return
    where = _condition(spec.where, resolver) if spec.where else None
    if spec.where and not where:
        return
    data, stored = resolver.job.data, resolver.learned.get(FIXED_SMOOTHINGS)
    weight, exposure = (spec.weight or data.weight, data.exposure) if stored is None else (spec.weight, None)
    estimated = {} if stored is None else dict(zip(*(c.to_pylist() for c in stored.columns), strict=True))
    for key_name, key in resolver.keys_named("target", spec.target):
        for ending, of_class in _classes(resolver):
            name, labels = f"{key_name}_target{ending}", Labels(of_class, weight, exposure, where)
            how = spec.blend or (estimated.get(name, UNKNOWN) if isinstance(spec.smoothing, str) else spec.smoothing)
            shrinkage = Shrinkage(how, counts_rows=labels.is_weighted and not spec.weight)
            if spec.looks_back:
                yield from windowed_targets(name, key, labels, shrinkage, spec, resolver)
            else:
                yield TargetEncoding(name, key, labels, shrinkage, spec.noise)


def _condition(sql: str, resolver: Resolver) -> Expression | None:
    """Labels are summed before any feature is made, so it may read none."""
    resolver.may_use_features = False
    condition = resolver.condition("where", sql)
    resolver.may_use_features = True
    if condition:
        resolver.labelling = replace(resolver.labelling, filters=[*resolver.labelling.filters, *condition.needs])
    return condition


def _classes(resolver: Resolver) -> list[tuple[str, int | None]]:
    """A set of classes has an encoding for each. Until they are computed, one stands for all."""
    if (classes := resolver.labelling.target.classes) is None:
        return [("", None)]
    return [(f"_{name}", place) for place, name in enumerate(value_names(pa.table({"": classes})) or ["*"])]
