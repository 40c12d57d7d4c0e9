"""Checks for columns whose past is no guide to what comes later."""

import numpy as np

from keyfold.config.screening import Screen
from keyfold.io.arrays import Array
from keyfold.io.cores import usable_cores
from keyfold.training.metrics import auc
from keyfold.training.openmp import isolated
from keyfold.training.profile import largest
from keyfold.training.screening.evidence import Evidence
from keyfold.training.screening.outcomes import Outcome, worst_first
from keyfold.training.screening.statistics import crosstab, one_column_auc, some_of
from keyfold.training.screening.trees import fit_trees

BINS = 16
SURE = 3.5  # Standard errors. Of 2,000 sound columns, chance then fails less than one.
FEWEST_ROWS = 50
MOST_NOTED = 10
CELLS_FOR_TREES = 1_000_000
SMALL_TEST = 1000  # Rows.
# Values are unfamiliar if they hold this share of the test rows, and no more than that of the training rows.
UNFAMILIAR_IN_TEST, UNFAMILIAR_IN_TRAIN = 0.25, 0.02
# In AUC. Smaller changes than these come and go with the seasons.
LEAST_REVERSAL, LEAST_FADING = 0.03, 0.1


def _train_and_test(evidence: Evidence, test: Array, most_rows: int) -> tuple[Array, Array, Array]:
    """Both tables' rows, which of them are test rows, and the random half that a model is fitted on."""
    sides = [side[some_of(np.arange(len(side)), most_rows // 2, evidence.seed)] for side in (evidence.unweighted, test)]
    is_test = np.repeat([0, 1], [len(side) for side in sides])
    is_fitted = np.random.default_rng(evidence.seed).random(len(is_test)) < 0.5
    return np.asfortranarray(np.concatenate(sides)), is_test, is_fitted


def adversarial(evidence: Evidence, settings: Screen) -> Outcome:
    """A column fails if it tells train from test by itself."""
    test = evidence.candidates.test
    if test is None or min(len(test), len(evidence.unweighted)) < FEWEST_ROWS:
        return Outcome(f"Not run: it needs a training and a test table of {FEWEST_ROWS} rows or more.")
    values, is_test, is_fitted = _train_and_test(evidence, test, evidence.most_rows)
    failures, groups = [], 2 * is_fitted + is_test
    # One evening's rows differ from a year's in their hours, and a small batch may be of one shop. That does no harm.
    is_a_slice = evidence.candidates.is_timed or len(test) < SMALL_TEST
    for place, (name, bins) in enumerate(evidence.binned(values, BINS)):
        counts = crosstab(bins, groups, bins.max() + 1, 4)
        score, error = one_column_auc(counts[:, 2:], counts[:, :2])
        if score < max(settings.max_drift, 0.5 + SURE * error) or _differs_by_design(name, evidence):
            continue
        if not is_a_slice or _is_unfamiliar(values[:, place], evidence.inputs[place].categories is not None, is_test):
            failures.append((score, name, f"tells train from test by itself, with AUC {score:.3f}"))
    summary = f"A column fails if it tells train from test by itself, with an AUC of {settings.max_drift:g} or more."
    if is_a_slice:
        summary += " Its test rows must also have values that are rare in training."
    return Outcome(summary, worst_first(failures), len(values))


def _differs_by_design(name: str, evidence: Evidence) -> bool:
    return name in evidence.candidates.out_of_fold or name in evidence.candidates.looking_back


def _is_unfamiliar(values: Array, is_category: bool, is_test: Array) -> bool:
    """Whether many test rows are missing, in a tail, or at a value, where few training rows are."""
    train, test = values[is_test == 0], values[is_test == 1]
    codes = np.unique(values, return_inverse=True)[1]
    if is_category or codes.max() < 1 / UNFAMILIAR_IN_TRAIN:
        in_train, in_test = (crosstab(codes, is_test, codes.max() + 1, 2) / [len(train), len(test)]).T
        order = np.argsort(in_train / np.maximum(in_test, 1e-12))
        return bool(in_test[order][np.cumsum(in_train[order]) <= UNFAMILIAR_IN_TRAIN].sum() >= UNFAMILIAR_IN_TEST)
    ordered = np.sort(train[~np.isnan(train)])
    if len(ordered) <= (tail := int(UNFAMILIAR_IN_TRAIN * len(train))):
        return bool(np.mean(~np.isnan(test)) >= UNFAMILIAR_IN_TEST)
    # A number that training always had may go missing, or be filled with a default.
    is_commonest = codes == np.bincount(codes[is_test == 1]).argmax()
    filled = np.mean(is_commonest[is_test == 1]) if np.count_nonzero(is_commonest[is_test == 0]) <= tail else 0
    return bool(max(np.mean(test < ordered[tail]), np.mean(test > ordered[-1 - tail]), filled) >= UNFAMILIAR_IN_TEST)


def with_joint_model(outcome: Outcome, evidence: Evidence) -> Outcome:
    """Adds what a model of all columns makes of train against test. It decides nothing, so it is asked only once."""
    inputs, test = evidence.inputs, evidence.candidates.test
    places = [place for place, column in enumerate(inputs) if not _differs_by_design(column.name, evidence)]
    if test is None or not outcome.rows or not places:
        return outcome
    values, is_test, is_fitted = _train_and_test(evidence, test, min(max(CELLS_FOR_TREES // len(places), 1000), 12_000))
    values, inputs = values[:, places], [inputs[place] for place in places]
    trees = fit_trees(values[is_fitted], is_test[is_fitted], inputs, rounds=15, seed=evidence.seed)
    truth = is_test[~is_fitted]
    score = auc(truth, isolated(trees.predict)(values[~is_fitted], num_threads=usable_cores()))
    error = np.sqrt((1 / truth.sum() + 1 / (1 - truth).sum()) / 12)
    if score < 0.5 + max(SURE * error, 0.03):
        summary = f"A model of all columns cannot tell train from test: its AUC is {score:.3f}."
        return Outcome(f"{summary} {outcome.summary}", outcome.failed, outcome.rows)
    gains = trees.feature_importance("gain")
    uses = {
        inputs[place].name: f"{gains[place] / gains.sum():.0%} of that model's gain"
        for place in largest(gains, MOST_NOTED)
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
    for place, (name, bins) in enumerate(evidence.binned(sample.values, BINS)):
        if name in evidence.candidates.looking_back and evidence.inputs[place].categories is None:
            for period in is_first, is_last:  # A count grows as time passes, so it is ranked within each period.
                bins[period] = _quantile_bins(sample.values[period, place])
        counts = crosstab(bins, groups, bins.max() + 1, 4 * sample.class_count, sample.counts)
        counts = counts.reshape(-1, 4, sample.class_count)
        found = [_inconsistency(*(counts @ question).swapaxes(0, 1)[:3]) for question in questions]
        if worst := max(filter(None, found), default=None):
            failures.append((worst[0], name, worst[1]))
    summary = (
        "A model of each column alone is fitted on the first third of the time and scored on the last. "
        "The column fails if its effect reverses, or loses three quarters of its strength."
    )
    return Outcome(summary, worst_first(failures), int(is_first.sum() + is_last.sum()))


def _quantile_bins(values: Array) -> Array:
    """By the share of the values that lie below. Missing values have bin 0."""
    ordered = np.sort(values[~np.isnan(values)])
    ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
    return np.where(np.isnan(values), 0, 1 + ranks * BINS // (2 * len(ordered) + 1))


def _questions(class_count: int, are_amounts: bool) -> list[Array]:
    """Ways to make two classes of many: the low and high amounts, or each class and the rest."""
    classes = np.arange(class_count)
    answers = [classes >= class_count // 2] if are_amounts or class_count == 2 else [classes == one for one in classes]
    return [np.column_stack([~yes, yes]).astype(np.int64) for yes in answers]


def _inconsistency(one_half: Array, other_half: Array, last: Array) -> tuple[float, str] | None:
    then, then_error = one_column_auc(one_half, other_half)
    now, now_error = one_column_auc(one_half + other_half, last)
    scores = f"AUC {then:.3f} in the first period, {now:.3f} in the last"
    if now < 0.5 - max(SURE * now_error, LEAST_REVERSAL):
        return then - now, f"its effect reverses: {scores}"
    if now - 0.5 < (then - 0.5) / 4 and then - now > max(SURE * np.hypot(then_error, now_error), LEAST_FADING):
        return then - now, f"its effect fades: {scores}"
    return None
