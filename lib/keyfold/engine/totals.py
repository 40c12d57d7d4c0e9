"""The few values that are global. Every split sends its share to every bucket."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from keyfold.engine.rows import Rows, check_fold_count
from keyfold.errors import InputError


class Cell(BaseModel):
    """The labels of one cell."""

    n: int
    sum: float


class Totals(BaseModel):
    rows: int = 0
    cells: dict[str, Cell] = {}
    label_range: tuple[float, float] | None = None
    labels_are_binary: bool = True

    @classmethod
    def of(cls, rows: Rows) -> "Totals":
        if rows.fold is None:
            return cls(rows=rows.count * rows.counted)
        known = ~np.isnan(rows.labels)
        labels, cells, names = rows.labels[known], rows.cells.codes[known], rows.cells.vocabulary.values.to_pylist()
        counts, sums = (np.bincount(cells, weights, len(names)).tolist() for weights in (None, labels))
        return cls(
            rows=rows.count,
            cells={name: Cell(n=n, sum=total) for name, n, total in zip(names, counts, sums, strict=True)},
            label_range=(labels.min(), labels.max()) if len(labels) else None,
            labels_are_binary=bool(((labels == 0) | (labels == 1)).all()),
        )

    @classmethod
    def merge(cls, parts: Sequence["Totals"]) -> "Totals":
        shares: dict[str, list[Cell]] = defaultdict(list)
        for part in parts:
            for name, cell in part.cells.items():
                shares[name].append(cell)
        ends = [end for part in parts for end in part.label_range or ()]
        return cls(
            rows=sum(part.rows for part in parts),
            cells={
                name: Cell(n=sum(cell.n for cell in cells), sum=math.fsum(cell.sum for cell in cells))
                for name, cells in sorted(shares.items())
            },
            label_range=(min(ends), max(ends)) if ends else None,
            labels_are_binary=all(part.labels_are_binary for part in parts),
        )

    def check(self, target: str, fold: str) -> None:
        """Refuses labels that nothing can be learned from."""
        if not self.cells:
            raise InputError("data.where: no train row meets this condition. Loosen it.")
        if self.label_range is None:
            raise InputError(f'the target "{target}" is missing in every training row. Check `data.target`.')
        if (only := self.label_range[0]) == self.label_range[1]:
            raise InputError(f'the target "{target}" has one class only, {only:g}. Training rows need two or more.')
        check_fold_count(fold, len(self.cells))
