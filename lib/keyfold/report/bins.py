"""A column's bins, with the names that the page gives them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from keyfold.engine.kernels.kernel import Flags, Floats
from keyfold.io.arrays import Array
from keyfold.training.bins import bin_edges, edges_below, edges_of_few
from keyfold.training.screening.statistics import resampled

FEW_VALUES = 6  # So many get a bin each, even where fewer ranges are asked for.


@dataclass(frozen=True)
class Bins:
    of_rows: Array
    names: Sequence[str]  # Of the bins of `values`, and then of any for rare values and for missing ones.
    values: Array  # The middle of each range, or the code of each category.
    are_ranges: bool = False


def ranges_of(
    values: Array, is_known: Flags, count: int, spell: Callable[[Array], list[str]], weights: Floats | None = None
) -> Bins:
    """Ranges of about equal size or weight, since most columns are too skewed for equal widths."""
    if not len(known := values[is_known]):
        return Bins(np.zeros(len(values), np.intp), ["missing"], known, are_ranges=True)
    ordered = np.sort(known)
    if (edges := edges_of_few(ordered, max(count, FEW_VALUES))) is None:
        drawn = slice(None) if weights is None else resampled(weights[is_known][np.argsort(known)], 100 * count)
        edges = bin_edges(ordered[drawn], count)
    bounds = np.concatenate([[0], np.searchsorted(ordered, edges, "right"), [len(ordered)]])
    starts, stops = bounds[:-1], bounds[1:]
    ends = spell(ordered[np.concatenate([starts, stops - 1])])
    names = [low if low == high else f"{low} to {high}" for low, high in zip(ends, ends[len(starts) :], strict=False)]
    of_rows = np.where(is_known, edges_below(edges, values), np.intp(len(names)))
    return Bins(of_rows, names if is_known.all() else [*names, "missing"], ordered[(starts + stops) // 2], True)
