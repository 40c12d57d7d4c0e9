"""Checks for columns that show no link with the label."""

import numpy as np

from keyfold.config.screening import Screen
from keyfold.io.arrays import Array
from keyfold.training.screening.evidence import Evidence
from keyfold.training.screening.outcomes import Outcome, worst_first
from keyfold.training.screening.statistics import crosstab
from keyfold.training.screening.trees import fit_trees

BINS = 10
ROUNDS = 40
_ONE_CLASS = Outcome("Not run: all labels are alike.")


def chi_square(evidence: Evidence, settings: Screen) -> Outcome:
    sample, failures = evidence.labelled, []
    if sample.class_count < 2:
        return _ONE_CLASS
    for name, bins in evidence.binned(sample.values, BINS):
        p = p_of_independence(crosstab(bins, sample.classes, bins.max() + 1, sample.class_count, sample.counts))
        if p > settings.max_p:
            failures.append((p, name, f"no sign of a link with the label: p = {p:.2g}"))
    summary = f"A column fails if a chi-square test of its bins against the label gives a p above {settings.max_p:g}."
    return Outcome(summary, worst_first(failures), len(sample.rows))


def p_of_independence(counts: Array) -> float:
    """Pearson's test of rows by bin and by class."""
    from scipy.special import chdtrc

    counts = counts[counts.any(axis=1)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return float(chdtrc(freedom, ((counts - expected) ** 2 / expected).sum())) if freedom else 1.0


def importance(evidence: Evidence, settings: Screen) -> Outcome:
    """Each column competes with a shuffled copy of itself, since a column of many values wins gain by chance."""
    sample, inputs = evidence.labelled, evidence.inputs
    if sample.class_count < 2:
        return _ONE_CLASS
    shuffled = np.random.default_rng(evidence.seed).permutation(sample.values)
    by_class = sample.class_count > 2 and not evidence.candidates.are_amounts
    objective = {"objective": "multiclass", "num_class": sample.class_count} if by_class else {"objective": "l2"}
    trees = fit_trees(
        np.hstack([sample.values, shuffled]),
        sample.classes,
        [*inputs, *inputs],
        ROUNDS,
        sample.counts / sample.counts.mean(),
        seed=evidence.seed,
        feature_fraction=0.5,  # Or a column would get nothing beside a slightly better twin.
        **objective,
    )
    failures = []
    for column, gain, by_chance in zip(inputs, *trees.feature_importance("gain").reshape(2, -1), strict=True):
        if not gain:
            failures.append((0.0, column.name, "no tree uses it"))
        elif gain < settings.min_gain * by_chance:
            ratio = gain / by_chance
            failures.append((-ratio, column.name, f"{ratio:.2f} times the gain of a shuffled copy"))
    summary = f"A column fails if it gives small trees under {settings.min_gain:g} times the gain of a shuffled copy."
    return Outcome(summary, worst_first(failures), len(sample.rows))
