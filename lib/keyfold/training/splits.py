"""Validation splits, and the target encodings that are honest within each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from keyfold.engine.arrays import Array
from keyfold.engine.kernel import Flags, Floats, Ids
from keyfold.engine.keyed import exchange_name
from keyfold.engine.measures import LabelSums
from keyfold.engine.messages import KEYS
from keyfold.engine.pool import Pool, key_part, table_name
from keyfold.engine.state import Layer
from keyfold.engine.totals import Totals
from keyfold.features.target import TargetEncoding, other_cells
from keyfold.training.matrix import columns_of
from keyfold.training.tables import PublishedTable


@dataclass(frozen=True)
class ValidationSplit:
    fitted: Ids  # Rows, in order.
    validated: Ids
    # For a row of each cell, the cells whose labels its encodings may use. Never a validated one, nor its own.
    visible: Flags


def k_fold(cells: Ids, labels: Floats, totals: Totals) -> list[ValidationSplit]:
    """One split for each fold that has labels, and leaves some to fit on."""
    labelled, splits = ~np.isnan(labels), []
    for cell in range(len(totals.cells)):
        visible = other_cells(totals)
        visible[:, cell] = False
        fitted, validated = (
            np.flatnonzero(labelled & rows).astype(np.int32) for rows in (cells != cell, cells == cell)
        )
        if len(fitted) and len(validated):
            splits.append(ValidationSplit(fitted, validated, visible))
    return splits


class Encoder:
    """Recomputes the training rows' target encodings from the saved label sums, for any choice of visible cells."""

    def __init__(self, encodings: Sequence[TargetEncoding], table: PublishedTable, layer: Layer, cells: Ids) -> None:
        self._facts, self._cells, self._encodings = layer.facts(), cells, encodings
        self._keys = {}
        for key in dict.fromkeys(encoding.key for encoding in encodings):
            saved = [
                layer.load(exchange_name(key), bucket, [table_name(LabelSums())])
                for bucket in range(self._facts.buckets)
            ]
            asking = [{KEYS: key_part([columns_of(part)[name] for name in key])} for part in table.parts(key)]
            pool = Pool([*asking, *saved])
            self._keys[key] = pool.summary(LabelSums()), pool.groups.ids[: table.rows].copy()

    def columns(self, visible: Flags) -> Iterator[tuple[str, Array]]:
        for encoding in self._encodings:
            summary, keys = self._keys[encoding.key]
            yield encoding.name, encoding.encode(summary, self._facts.totals, keys, self._cells, visible)
