"""The few values that are of a whole table. Every split sends its share to every bucket."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from keyfold.engine.aggregates.labels import LabelSums
from keyfold.engine.input.labelling import UNLABELLED, Labelling, check_fold_count
from keyfold.engine.input.rows import REAL, Rows
from keyfold.engine.input.timing import FOREVER, Timing
from keyfold.errors import InputError


class Cell(BaseModel):
    fold: str
    stage: int


class LabelTotal(BaseModel):
    """Some labels: how many, their weight and their weighted sum."""

    n: int
    weight: float
    sum: float

    @classmethod
    def merge(cls, parts: Sequence["LabelTotal"]) -> "LabelTotal":
        weight, total = math.fsum(part.weight for part in parts), math.fsum(part.sum for part in parts)
        return cls(n=sum(part.n for part in parts), weight=weight, sum=total)


class Totals(BaseModel):
    rows: int = 0
    real_rows: int = 0
    times: tuple[int, int] | None = None  # The first and the last, in ticks.
    labels_until: int | None = None  # When the newest label became known.
    cells: dict[str, Cell] = {}
    labels: dict[str, dict[str, LabelTotal]] = {}  # By the name of a `LabelSums`, and by cell.
    label_range: tuple[float, float] | None = None
    labels_are_binary: bool = True

    @classmethod
    def of(cls, rows: Rows, aggregators: Collection[LabelSums] = (), timing: Timing | None = None) -> "Totals":
        totals = cls(rows=rows.count, real_rows=rows.columns[REAL].true_count if REAL in rows.columns else rows.count)
        if timing and len(times := timing.times(rows)):
            totals.times = int(times.min()), int(times.max())
        if not (rows.labelling and rows.in_folds):
            return totals
        labels, cells = rows.labelling.target.labels(rows), rows.labelling.cells(rows)
        is_labelled, names = ~np.isnan(labels), cells.coded.vocabulary.values.to_pylist()
        totals.cells = {
            name: Cell(fold=f, stage=s) for name, f, s in zip(names, cells.folds, cells.stages, strict=True)
        }
        totals.labels = {a.name: dict(zip(names, _by_cell(a, rows, len(names)), strict=True)) for a in aggregators}
        if len(labels := labels[is_labelled]):
            totals.label_range = float(labels.min()), float(labels.max())
            totals.labels_are_binary = bool(((labels == 0) | (labels == 1)).all())
            if timing and (is_dated := is_labelled & ((known := timing.label_times(rows)) != FOREVER)).any():
                totals.labels_until = int(known.max(where=is_dated, initial=-FOREVER))
        return totals

    @classmethod
    def merge(cls, parts: Sequence["Totals"]) -> "Totals":
        if len(parts) == 1:
            return parts[0]
        shares: dict[str, dict[str, list[LabelTotal]]] = defaultdict(lambda: defaultdict(list))
        for part in parts:
            for aggregator, by_cell in part.labels.items():
                for cell, total in by_cell.items():
                    shares[aggregator][cell].append(total)
        ends = [end for part in parts for end in part.label_range or ()]
        times = [end for part in parts for end in part.times or ()]
        return cls(
            rows=sum(part.rows for part in parts),
            real_rows=sum(part.real_rows for part in parts),
            times=(min(times), max(times)) if times else None,
            labels_until=max((part.labels_until for part in parts if part.labels_until is not None), default=None),
            cells=dict(sorted({name: cell for part in parts for name, cell in part.cells.items()}.items())),
            labels={a: {cell: LabelTotal.merge(by[cell]) for cell in sorted(by)} for a, by in shares.items()},
            label_range=(min(ends), max(ends)) if ends else None,
            labels_are_binary=all(part.labels_are_binary for part in parts),
        )

    @property
    def folds(self) -> list[str]:
        return sorted({cell.fold for cell in self.cells.values()})

    def check(self, labelling: Labelling) -> None:
        """Refuses labels that nothing can be learned from."""
        target = labelling.target
        if target == UNLABELLED:
            return
        if not self.cells:
            raise InputError("data.where: no train row meets this condition. Loosen it.")
        if self.label_range is None and labelling.final_after:
            raise InputError("data.labels: no row has a final label yet. Check `final_after`, and the table's ids.")
        if self.label_range is None:
            raise InputError(f'the target "{target.column}" is missing in every training row. Check `data.target`.')
        if self.label_range == (0, 0) and target.positive is not None:
            raise InputError(f'data.positive: the target "{target.column}" is never "{target.positive}". Name a label.')
        if (only := self.label_range[0]) == self.label_range[1]:
            name = target.classes[0] if target.classes else f"{only:g}" if target.positive is None else target.positive
            raise InputError(
                f'the target "{target.column}" has one class only, {name}. Training rows need two or more.'
            )
        check_fold_count(labelling.folds.published_as, len(self.folds))


TotalsBySource = dict[str, Totals]


def merge_by_source(parts: Iterable[Mapping[str, Totals]]) -> TotalsBySource:
    shares = defaultdict(list)
    for part in parts:
        for source, totals in part.items():
            shares[source].append(totals)
    return {source: Totals.merge(totals) for source, totals in shares.items()}


def _by_cell(aggregator: LabelSums, rows: Rows, count: int) -> list[LabelTotal]:
    sums = aggregator.of_rows(rows, aggregator.values(rows).codes, count)
    columns = (sums["n"], sums.get("weight", sums["n"]), sums["sum"])
    return [LabelTotal(n=n, weight=w, sum=s) for n, w, s in zip(*(c.tolist() for c in columns), strict=True)]
