"""The statistic that ranks candidates, against a slow loop and against chance."""

import numpy as np
import pytest

from tests.harness import residuals

ROWS = 2000


def weighed(labels, ids, parts, has_classes=True):
    own = residuals.Residuals(labels, np.full(len(labels), labels.mean()), parts, has_classes)
    return own, own.weigh(ids, ids.max() + 1)


def test_the_gain_is_that_of_out_of_part_ridge_effects():
    random = np.random.default_rng(0)
    ids, parts = random.integers(0, 50, 400, np.int32), (np.arange(400) % 4).astype(np.int32)
    labels = np.zeros(400)
    for part in range(4):  # Half of each part is 1, so that the slope is +-1/2 and the curvature 1/4.
        rows = np.flatnonzero(parts == part)
        labels[rows[np.argsort(ids[rows] % 7 + 3 * random.normal(size=100))[:50]]] = 1

    def slow_gain(ridge):
        others = [(ids == ids[row]) & (parts != parts[row]) for row in range(400)]
        effects = np.array([(labels[own] - 0.5).sum() / (own.sum() / 4 + ridge) for own in others])
        return ((labels - 0.5) @ effects) ** 2 / (2 * (effects @ effects) / 4) / (400 * np.log(2))

    assert weighed(labels, ids, parts)[1].gain == pytest.approx(max(map(slow_gain, residuals.RIDGES)), rel=1e-4)


@pytest.mark.parametrize("draw", ["coins", "rare", "heavy tails"])
def test_chance_is_seldom_sure_and_a_real_effect_is(draw):
    random = np.random.default_rng(0)
    parts = random.integers(0, 4, ROWS, np.int32)

    def evidence(groups, strength):
        ids = random.integers(0, groups, ROWS, np.int32)
        signal = strength * random.normal(size=groups)[ids] + random.logistic(size=ROWS)
        labels = {"coins": signal > 0, "rare": signal > 3, "heavy tails": np.exp(signal / 2)}[draw]
        return weighed(labels.astype(float), ids, parts, draw != "heavy tails")[1]

    assert sum(evidence(groups, 0).is_sure for groups in (2, 10, 100, 1000) for _ in range(75)) <= 1
    assert evidence(100, 2).is_sure


def test_a_grouping_that_is_taken_in_has_nothing_left_to_show():
    random = np.random.default_rng(0)
    ids, parts = random.integers(0, 100, ROWS, np.int32), random.integers(0, 4, ROWS, np.int32)
    own, before = weighed(random.normal(size=100)[ids] + random.normal(size=ROWS), ids, parts, has_classes=False)
    assert own.take_in(ids, before, step=1, count=100) == pytest.approx(0.5, abs=0.1)
    assert own.weigh(ids, 100).gain < before.gain / 50
