"""Curves against scikit-learn's, and the numbers on the axes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_curve, roc_curve

from keyfold.report import wording
from keyfold.report.charts import Axis
from keyfold.report.curves import calibration
from keyfold.training.metrics import Ranking


def test_curves_agree_with_scikit_learn_under_ties_and_weights():
    random = np.random.default_rng(0)
    scores, weights = random.random(2000).round(2), random.random(2000)
    labels = random.random(2000) < scores
    ranking = Ranking.of(labels, scores, weights)
    false_alarms, recall, _ = roc_curve(labels, scores, sample_weight=weights, drop_intermediate=False)
    assert ranking.false_alarms == pytest.approx(false_alarms[1:])
    assert ranking.recall == pytest.approx(recall[1:])
    assert ranking.precision == pytest.approx(precision_recall_curve(labels, scores, sample_weight=weights)[0][-2::-1])
    predicted, observed = calibration(ranking)
    assert observed == pytest.approx(predicted, abs=0.1)
    assert calibration(Ranking.of(labels, scores / 2, weights))[1] == pytest.approx(observed)


@given(st.lists(st.floats(-1e100, 1e100).filter(lambda value: not 0 < abs(value) < 1e-100), min_size=1))
def test_an_axis_holds_its_values_between_a_few_distinct_marks(values):
    axis = Axis.around("", values)
    slack = 1e-6 * np.ptp(axis.ticks)
    assert axis.ticks[0] - slack <= min(values) <= max(values) <= axis.ticks[-1] + slack
    assert 2 <= len({word for _, word in axis.marks(0, 1)}) == len(axis.ticks) <= 7


def test_a_share_is_never_rounded_to_none_or_all():
    shares = [0, 1e-5, 0.024, 0.5, 0.996, 0.99999, 1]
    assert [wording.percent(share) for share in shares] == ["0%", "<0.1%", "2.4%", "50%", "99.6%", ">99.9%", "100%"]
