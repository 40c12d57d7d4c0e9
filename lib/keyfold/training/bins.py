"""Cuts a column into bins: numbers into ranges, and categories into the commonest and the rest."""

import numpy as np

from keyfold.io.arrays import Array

_FEW_EDGES = 32  # With no more, a pass for each is several times quicker than a search.


def quantile_edges(ordered: Array, count: int) -> Array:
    """The distinct values at which sorted values are cut into `count` equal parts."""
    return np.unique(ordered[np.arange(1, count) * len(ordered) // count]) if len(ordered) else ordered


def bin_edges(ordered: Array, count: int) -> Array:
    """Upper edges that cut sorted values into about `count` equal bins. A common value gets a bin of its own."""
    if not len(edges := quantile_edges(ordered, count)):
        return edges
    starts, stops = np.searchsorted(ordered, edges), np.searchsorted(ordered, edges, side="right")
    common = starts[(starts > 0) & (stops - starts > len(ordered) / count)]
    edges = np.union1d(edges, ordered[common - 1])
    return edges[edges < ordered[-1]]


def edges_of_few(ordered: Array, count: int) -> Array | None:
    """Upper edges that give each of the sorted values a bin, however rare it is, if `count` bins are enough."""
    edges = ordered[:-1][ordered[1:] != ordered[:-1]]
    return edges if len(edges) < count else None


def edges_below(edges: Array, values: Array) -> Array:
    """How many of the sorted edges lie below each value that is not missing."""
    if len(edges) > _FEW_EDGES:
        return np.searchsorted(edges, values)
    counts = np.zeros(len(values), np.uint8)
    for edge in edges:
        counts += values > edge
    return counts


def bins_by(edges: Array, values: Array) -> Array:
    """Each value's bin between these upper edges. Missing values have bin 0."""
    return np.where(np.isnan(values), 0, 1 + edges_below(edges, values).astype(np.intp))


def bins_of(values: Array, count: int, is_category: bool = False) -> Array:
    """Categories are coded commonest first, so the rare share the last bin."""
    edges = np.arange(count - 1) if is_category else bin_edges(np.sort(values[~np.isnan(values)]), count)
    return bins_by(edges, values)


def pooled(codes: Array, kept: Array) -> Array:
    """Each code's place among the `kept` ones. All others share the place after the last."""
    places = np.full(max(codes.max(initial=0), kept.max(initial=0)) + 1, len(kept))
    places[kept] = np.arange(len(kept))
    return places[codes]
