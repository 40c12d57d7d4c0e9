"""Warns of a column that gives the label away. A model leans on such a column, so only its favourites are tried."""

from collections.abc import Iterator

import numpy as np

from keyfold.engine.kernels.kernel import Floats
from keyfold.io.arrays import Array
from keyfold.training.bins import bin_edges, bins_by, edges_of_few
from keyfold.training.folds import Fold
from keyfold.training.metrics import auc

TRIED = 8
SUSPECT_AUC = 0.99
SUSPECT_SHARE = 0.95  # Of the label's variance.
_MOST_ROWS = 100_000
_FEWEST_VALIDATED = 20


def suspects(fold: Fold, importances: Floats) -> Iterator[str]:
    if len(fold.validated) < _FEWEST_VALIDATED:
        return
    fitted, validated = (rows[:: len(rows) // _MOST_ROWS + 1] for rows in (fold.fitted, fold.validated))
    for place in np.argsort(-importances)[: min(TRIED, np.count_nonzero(importances))]:
        alone = fold.using([place])
        column, (model_input,) = alone.matrix()[:, 0], alone.inputs
        edges = _edges(column[fitted], model_input.categories is not None)
        fitted_bins, validated_bins = bins_by(edges, column[fitted]), bins_by(edges, column[validated])
        if evidence := _gives_away(fold, fitted_bins, validated_bins, fold.labels[fitted], fold.labels[validated]):
            yield (
                f'"{model_input.name}" alone predicts the label almost perfectly ({evidence}). '
                "If it is known only after the label is, put it in `model.drop`."
            )


def _edges(values: Array, is_category: bool) -> Array:
    """A bin for each value if there are few, and else for each run of rows."""
    ordered = np.sort(values[~np.isnan(values)])
    count = len(values) if is_category else int(np.clip(len(values) // 10, 10, 1000))
    return bin_edges(ordered, count) if (edges := edges_of_few(ordered, count)) is None else edges


def _gives_away(fold: Fold, fitted: Array, validated: Array, known: Floats, truth: Floats) -> str | None:
    size, missed, total = max(fitted.max(), validated.max()) + 1, 0.0, 0.0
    counts = np.bincount(fitted, minlength=size)
    for label in range(len(fold.task.classes)) or [None]:
        seen, wanted = (known, truth) if label is None else (known == label, truth == label)
        means = np.where(counts, np.bincount(fitted, seen, size) / np.maximum(counts, 1), seen.mean())[validated]
        missed, total = missed + np.mean((wanted - means) ** 2), total + wanted.var()
    if fold.task.kind == "binary":
        return f"AUC {score:.3f}" if (score := auc(truth, means)) >= SUSPECT_AUC else None
    return f"{1 - missed / total:.0%} of its variance" if total and 1 - missed / total >= SUSPECT_SHARE else None
