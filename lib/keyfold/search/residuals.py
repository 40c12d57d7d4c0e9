"""Ranks a way of grouping the rows by how much it explains of what a model has not, in two passes and with no fit.

The rows are in a few parts. With `g` and `h` the loss's slope and curvature at the present predictions, a group's
effect is the ridge estimate `e = sum(g) / (sum(h) + ridge)` over its rows in the *other* parts. Adding the effects,
at their best scale, would lower the loss by `sum(g e)^2 / (2 sum(h e^2))`. If the grouping says nothing of the labels,
`sum(g e)` is centred on 0, which gives a test.

Rows that are close in time share their luck, such as the day's weather, so thousands of them may be a single piece of
evidence. With a time, `sum(g e)` must therefore also be steady over stretches of it, by Student's test.

Each part has predictions of its own for all rows, made without its labels. So a grouping that is taken in leaves no
trace of a row's label in the effects that the row is judged by next.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from keyfold.engine.kernels import sums
from keyfold.engine.kernels.arrays import gather
from keyfold.engine.kernels.kernel import Floats, Ids, kernel
from keyfold.io.arrays import Array
from keyfold.training.bins import edges_below, edges_of_few, quantile_edges
from keyfold.training.profile import largest

RIDGES = np.array([0.5, 4.0, 32.0])  # One over the variance of the effects, in log-odds or in standard deviations.
SURE = 3.3  # Standard errors. Chance gets this far once in about a thousand candidates.
STRETCHES, STEADY = 16, 2.5  # Of time, and the standard errors over them.
BINS = 16
MOST_CLASSES = 4  # The commonest stand for all, each against the rest.


@dataclass(frozen=True)
class ScoreTest:
    gain: float  # As a share of the first predictions' loss.
    certainty: float  # In standard errors.
    ridge: float
    is_steady: bool = True

    @property
    def is_sure(self) -> bool:
        return self.certainty > SURE and self.is_steady


class _Output:
    """One column of labels: 0 and 1, or amounts in standard deviations of their residuals."""

    def __init__(self, labels: Floats, predictions: Floats, weights: Floats, parts: Ids, is_binary: bool) -> None:
        self._parts, self._is_binary, self._weights = parts, is_binary, weights.astype(np.float32)[:, None]
        if is_binary:
            margins = logit(predictions.clip(1e-4, 1 - 1e-4))
        else:  # The few wildest residuals would drown all others.
            pulls = (labels - predictions) * weights
            labels = pulls.clip(*np.quantile(pulls, [0.002, 0.998])) / weights
            labels -= np.average(labels, weights=weights)
            labels, margins = labels / (np.sqrt(np.average(labels**2, weights=weights)) or 1), np.zeros(len(labels))
        self._labels = labels.astype(np.float32)[:, None]
        self._margins = np.repeat(margins.astype(np.float32)[:, None], parts.max() + 1, axis=1)
        self._in_part = parts[:, None] == np.arange(parts.max() + 1)
        # A level that is off, overall or in one period, is no merit of any grouping.
        for _ in range(2):
            self._settle()
            level = [sums.add_up(term[self._in_part], parts, parts.max() + 1) for term in (self._g, self._h)]
            self._margins += gather(level[0] / (level[1] + 1), parts)[:, None]
        self._settle()
        self.first_loss = self._loss(self._margins[self._in_part])

    def _settle(self) -> None:
        expected = expit(self._margins) if self._is_binary else self._margins
        self._g = self._weights * (self._labels - expected)
        self._h = self._weights * (expected * (1 - expected) if self._is_binary else np.ones_like(expected))

    def _loss(self, margins: Array) -> float:
        labels = self._labels[:, 0]
        losses = np.logaddexp(0, margins) - labels * margins if self._is_binary else (labels - margins) ** 2 / 2
        return float((losses * self._weights[:, 0]).sum(dtype=np.float64))

    def sums_by_ridge(self, ids: Ids, count: int, stretches: Ids) -> Floats:
        totals = _totals(ids, count, self._parts, self._g, self._h)
        return _agreement(ids, self._parts, stretches, self._g, self._h, totals, RIDGES)

    def take_in(self, ids: Ids, count: int, ridge: float, step: float) -> float:
        totals = _totals(ids, count, self._parts, self._g, self._h)
        effects = (totals[:, 0] / (totals[:, 1] + np.float32(ridge)))[ids]
        moves, margins = effects[self._in_part], self._margins[self._in_part]
        losses = {scale: self._loss(margins + np.float32(scale) * moves) for scale in (0.0, 0.25, 0.5, 1.0)}
        self._margins += np.float32(step * min(losses, key=losses.__getitem__)) * effects
        self._settle()
        return losses[0.0] - min(losses.values())


class Residuals:
    def __init__(
        self,
        labels: Floats,
        predictions: Floats,
        parts: Ids,
        has_classes: bool,
        weights: Floats | None = None,
        times: Floats | None = None,
    ) -> None:
        """`predictions` are out of fold, with a column for each class where there are over two."""
        self._has_times, self._stretches = times is not None, np.zeros(len(labels), np.int32)
        if times is not None:
            self._stretches[np.argsort(times, kind="stable")] = np.arange(len(times)) * STRETCHES // len(times)
        weights = np.ones(len(labels)) if weights is None else weights / weights.mean()
        if predictions.ndim == 1:
            self._outputs = [_Output(labels, predictions, weights, parts, has_classes)]
        else:
            commonest = largest(np.bincount(labels.astype(int)), MOST_CLASSES)
            self._outputs = [_Output(labels == k, predictions[:, k], weights, parts, True) for k in commonest]
        self._first_loss = sum(output.first_loss for output in self._outputs) or 1.0
        self.cost = len(labels) * len(self._outputs)  # Of weighing one grouping.

    def weigh(self, ids: Ids, count: int = BINS + 1) -> ScoreTest:
        """`ids` number each row's group. By default the groups are those of `binned`."""
        ids = ids.astype(np.int32, copy=False)
        terms = np.sum([output.sums_by_ridge(ids, count, self._stretches) for output in self._outputs], axis=0)
        agreement, curvature, scatter = terms.sum(axis=0) + 1e-12
        gains = agreement.clip(0) ** 2 / (2 * curvature) / self._first_loss
        # Two rows of a group each count towards the other's effect, which doubles the variance.
        best, certainties = int(np.argmax(gains)), agreement / np.sqrt(2 * scatter)
        is_steady = not self._has_times or (agreement > STEADY * STRETCHES**0.5 * terms[:, 0].std(axis=0, ddof=1)).any()
        return ScoreTest(float(gains[best]), float(certainties.max()), float(RIDGES[best]), bool(is_steady))

    def take_in(self, ids: Ids, evidence: ScoreTest, step: float, count: int = BINS + 1) -> float:
        """Adds a `step` of the groups' effects to the predictions, so that what says the same has less to show.

        Returns the exact gain of a whole step, of which the evidence has an estimate.
        """
        ids = ids.astype(np.int32, copy=False)
        return sum(output.take_in(ids, count, evidence.ridge, step) for output in self._outputs) / self._first_loss


def binned(values: Array) -> Array:
    """Up to `BINS` bins of about equal rows, numbered from 0, and bin `BINS` for a missing value."""
    some = values[:: len(values) // 4000 + 1]
    some = np.sort(some[~np.isnan(some)])
    if (edges := edges_of_few(some, BINS)) is None:
        edges = quantile_edges(some, BINS)
    bins = edges_below(edges, values)
    bins[np.isnan(values)] = BINS
    return bins


@kernel
def _totals(ids: Ids, count: int, parts: Ids, g: Array, h: Array) -> Array:
    """By group and part, the sums of `g` and of `h` over the rows outside that part."""
    totals = np.zeros((count, 2, g.shape[1]), np.float32)
    for row in range(len(ids)):
        group = np.uint32(ids[row])
        for part in range(g.shape[1]):
            counts = np.float32(part != parts[row])
            totals[group, 0, part] += counts * g[row, part]
            totals[group, 1, part] += counts * h[row, part]
    return totals


@kernel
def _agreement(ids: Ids, parts: Ids, stretches: Ids, g: Array, h: Array, totals: Array, ridges: Floats) -> Floats:
    """For each stretch and ridge, the sums over the rows of `g e`, `h e^2` and `(g e)^2`."""
    result = np.zeros((STRETCHES, 3, len(ridges)))
    for row in range(len(ids)):
        group, part, stretch = np.uint32(ids[row]), np.uint32(parts[row]), np.uint32(stretches[row])
        if totals[group, 1, part]:
            for place in range(len(ridges)):
                effect = totals[group, 0, part] / (totals[group, 1, part] + ridges[place])
                result[stretch, 0, place] += g[row, part] * effect
                result[stretch, 1, place] += h[row, part] * effect * effect
                result[stretch, 2, place] += (g[row, part] * effect) ** 2
    return result
