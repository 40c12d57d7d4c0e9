"""Checks for columns whose past is no guide to what comes later."""

import numpy as np

from keyfold.config.screening import Screen
from keyfold.io.arrays import Array
from keyfold.training.metrics import auc
from keyfold.training.screening.evidence import Evidence
from keyfold.training.screening.findings import Outcome, worst_first
from keyfold.training.screening.statistics import crosstab, one_column_auc, some_of
from keyfold.training.screening.trees import fit_trees

BINS = 16
SURE = 3.5  # Standard errors. Of 2,000 sound columns, chance then fails less than one.
FEWEST_ROWS = 50
MOST_NOTED = 10
CELLS_FOR_TREES = 1_000_000


def _train_and_test(evidence: Evidence, test: Array, most_rows: int) -> tuple[Array, Array, Array]:
    """Both tables' rows, which of them are test rows, and the random half that a model is fitted on."""
    sides = [side[some_of(np.arange(len(side)), most_rows // 2, evidence.seed)] for side in (evidence.sample, test)]
    is_test = np.repeat([0, 1], [len(side) for side in sides])
    is_fitted = np.random.default_rng(evidence.seed).random(len(is_test)) < 0.5
    return np.asfortranarray(np.concatenate(sides)), is_test, is_fitted


def adversarial(evidence: Evidence, settings: Screen) -> Outcome:
    """A column fails if it tells train from test by itself."""
    test = evidence.candidates.test
    if test is None or min(len(test), len(evidence.sample)) < FEWEST_ROWS:
        return Outcome(f"Not run: it needs a training and a test table of {FEWEST_ROWS} rows or more.")
    values, is_test, is_fitted = _train_and_test(evidence, test, evidence.most_rows)
    failures, groups = [], 2 * is_fitted + is_test
    for name, bins in evidence.binned(values, BINS):
        counts = crosstab(bins, groups, bins.max() + 1, 4)
        score, error = one_column_auc(counts[:, 2:], counts[:, :2])
        if score >= max(settings.max_drift, 0.5 + SURE * error) and name not in evidence.candidates.out_of_fold:
            failures.append((score, name, f"tells train from test by itself, with AUC {score:.3f}"))
    summary = f"A column fails if it tells train from test by itself, with an AUC of {settings.max_drift:g} or more."
    return Outcome(summary, worst_first(failures), len(values))


def with_joint_model(outcome: Outcome, evidence: Evidence) -> Outcome:
    """Adds what a model of all columns makes of train against test. It decides nothing, so it is asked only once."""
    inputs, test = evidence.inputs, evidence.candidates.test
    places = [place for place, own in enumerate(inputs) if own.name not in evidence.candidates.out_of_fold]
    if test is None or not outcome.rows or not places:
        return outcome
    values, is_test, is_fitted = _train_and_test(evidence, test, min(max(CELLS_FOR_TREES // len(places), 1000), 12_000))
    values, inputs = values[:, places], [inputs[place] for place in places]
    trees = fit_trees(values[is_fitted], is_test[is_fitted], inputs, rounds=15, seed=evidence.seed)
    truth = is_test[~is_fitted]
    score = auc(truth, trees.predict(values[~is_fitted]))
    error = np.sqrt((1 / truth.sum() + 1 / (1 - truth).sum()) / 12)
    if score < 0.5 + max(SURE * error, 0.03):
        summary = f"A model of all columns cannot tell train from test: its AUC is {score:.3f}."
        return Outcome(f"{summary} {outcome.summary}", outcome.failed, outcome.rows)
    gains = trees.feature_importance("gain")
    uses = {
        inputs[place].name: f"{gains[place] / gains.sum():.0%} of that model's gain"
        for place in np.argsort(-gains, kind="stable")[:MOST_NOTED]
        if gains[place] >= 0.02 * gains.sum()
    }
    return Outcome(
        f"A model of all columns tells train from test with AUC {score:.3f}, where 0.5 is chance. {outcome.summary}",
        {name: "; ".join(filter(None, [reason, uses.get(name)])) for name, reason in outcome.failed.items()},
        outcome.rows,
        {name: use for name, use in uses.items() if name not in outcome.failed},
    )


def time_consistency(evidence: Evidence, settings: Screen) -> Outcome:
    """Fits a model of one column on the first third of the rows, and scores it on the last third."""
    if evidence.candidates.times is None:
        return Outcome("Not run: it needs data.time.")
    sample = evidence.labelled
    times = evidence.candidates.times[sample.rows].astype(np.float64)
    early, late = np.quantile(known, [1 / 3, 2 / 3]) if len(known := times[~np.isnan(times)]) else (0, 0)
    # Rows of one time stay together, so where most share it the periods are what lies on either side.
    is_first, is_last = times <= early, (times >= late) & (times > early)
    if not is_last.any():
        is_first, is_last = times < early, times == early
    if min(is_first.sum(), is_last.sum()) < FEWEST_ROWS or sample.class_count < 2:
        return Outcome(f"Not run: it needs an early and a late period of {FEWEST_ROWS} labelled rows or more.")
    # The first period is halved, to learn how well the model does while no time has passed.
    halves = np.random.default_rng(evidence.seed).integers(0, 2, len(times))
    groups = np.where(is_first, halves, np.where(is_last, 2, 3)) * sample.class_count + sample.classes
    questions = _questions(sample.class_count, evidence.candidates.are_amounts)
    failures = []
    for name, bins in evidence.binned(sample.values, BINS):
        counts = crosstab(bins, groups, bins.max() + 1, 4 * sample.class_count).reshape(-1, 4, sample.class_count)
        found = [_inconsistency(*(counts @ question).swapaxes(0, 1)[:3]) for question in questions]
        if worst := max(filter(None, found), default=None):
            failures.append((worst[0], name, worst[1]))
    summary = (
        "A model of each column alone is fitted on the first third of the time and scored on the last. "
        "The column fails if its effect reverses, or loses three quarters of its strength."
    )
    return Outcome(summary, worst_first(failures), int(is_first.sum() + is_last.sum()))


def _questions(class_count: int, are_amounts: bool) -> list[Array]:
    """Ways to make two classes of many: the low and high amounts, or each class and the rest."""
    classes = np.arange(class_count)
    answers = [classes >= class_count // 2] if are_amounts or class_count == 2 else [classes == own for own in classes]
    return [np.column_stack([~yes, yes]).astype(np.int64) for yes in answers]


def _inconsistency(one_half: Array, other_half: Array, last: Array) -> tuple[float, str] | None:
    then, then_error = one_column_auc(one_half, other_half)
    now, now_error = one_column_auc(one_half + other_half, last)
    scores = f"AUC {then:.3f} in the first period, {now:.3f} in the last"
    if now < 0.5 - max(SURE * now_error, 0.01):
        return then - now, f"its effect reverses: {scores}"
    if now - 0.5 < (then - 0.5) / 4 and then - now > max(SURE * np.hypot(then_error, now_error), 0.05):
        return then - now, f"its effect fades: {scores}"
    return None
