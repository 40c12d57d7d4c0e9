"""Samples, and the few statistics that the checks and the report share."""

import numpy as np

from keyfold.io.arrays import Array


def some_of(rows: Array, most: int, seed: int = 0) -> Array:
    """At most `most` of the rows, drawn evenly and left in order."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(seed).choice(len(rows), most, replace=False, shuffle=False))]


def by_weight(weights: Array, most: int, seed: int = 0) -> tuple[Array, Array]:
    """The places of at most `most` rows, in order and favouring heavy ones, and the weight that each then stands for.

    This is priority sampling, by Duffield, Lund and Thorup.
    """
    if len(weights) <= most:
        return np.arange(len(weights)), weights
    priorities = weights / (1 - np.random.default_rng(seed).random(len(weights)))
    order = np.argpartition(-priorities, most)
    places = np.sort(order[:most])
    return places, np.maximum(weights[places], priorities[order[most]])


def resampled(weights: Array, count: int) -> Array:
    """`count` places, in order, among which each row occurs in proportion to its weight."""
    totals = np.cumsum(weights)
    return np.searchsorted(totals, (np.arange(count) + np.random.default_rng(0).random(count)) * totals[-1] / count)


def as_counts(weights: Array) -> Array:
    """Scaled to add up to Kish's effective number of rows, so that a test may take them as counts."""
    weights = weights / weights.mean()
    return weights * weights.sum() / (weights @ weights)


def crosstab(bins: Array, groups: Array, bin_count: int, group_count: int, weights: Array | None = None) -> Array:
    return np.bincount(bins * group_count + groups, weights, bin_count * group_count).reshape(bin_count, group_count)


def one_column_auc(fitted: Array, scored: Array) -> tuple[float, float]:
    """The AUC of a model that gives each bin its smoothed rate, and its standard error under chance.

    Both arguments count rows by bin and by label, 0 or 1. The error is infinite where a label is absent.
    """
    noes, yeses = scored.sum(axis=0)
    if not (noes and yeses and fitted.sum(axis=0).all()):
        return 0.5, np.inf
    rates = (fitted[:, 1] + 20 * fitted[:, 1].sum() / fitted.sum()) / (fitted.sum(axis=1) + 20)
    ranks = np.unique(rates.round(12), return_inverse=True)[1]  # Bins of one rate are tied.
    no, yes = np.bincount(ranks, scored[:, 0]) / noes, np.bincount(ranks, scored[:, 1]) / yeses
    untied = 1 - ((np.bincount(ranks, scored.sum(axis=1)) / (noes + yeses)) ** 3).sum()
    return float(yes @ (np.cumsum(no) - no / 2)), float(np.sqrt(max(untied, 1e-12) * (1 / noes + 1 / yeses) / 12))


def rank_correlations(matrix: Array) -> Array:
    """Spearman's correlation of each pair of columns. It shrinks as far as the two are missing in different rows."""
    ranks = np.zeros(matrix.shape, np.float32, order="F")
    for values, column in zip(matrix.T, ranks.T, strict=True):
        known = ~np.isnan(values)
        _, places, counts = np.unique(values[known], return_inverse=True, return_counts=True)
        centred = np.cumsum(counts) - (counts + len(places)) / 2
        column[known] = (centred / (np.sqrt(counts @ centred**2) or 1))[places]
    return ranks.T @ ranks
