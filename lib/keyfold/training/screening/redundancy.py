"""Checks for columns that say nothing, or nothing new. They read no label."""

from collections.abc import Collection

import numpy as np

from keyfold.config.screening import Screen
from keyfold.io.arrays import Array
from keyfold.training.profile import Profile
from keyfold.training.screening.evidence import Evidence
from keyfold.training.screening.outcomes import Outcome, worst_first
from keyfold.training.screening.statistics import rank_correlations

BLOCK = 2000  # Columns are compared within runs of this many, since the cost grows with its square.
FEWEST_ROWS = 30  # With fewer values than this, columns agree by chance.


def constant(evidence: Evidence, settings: Screen) -> Outcome:
    failures = []
    for model_input, values in zip(evidence.inputs, evidence.sample.T, strict=True):
        profile = Profile.of(values)
        share = profile.rows.max(initial=profile.missing) / len(values)
        if share >= settings.max_same:
            what = "one value in all rows" if share == 1 else f"one value in {share:.2%} of rows"
            failures.append((share, model_input.name, what if profile.filled else "no value in any row"))
    summary = f"A column fails if {settings.max_same * 100:g}% of rows or more have one value."
    return Outcome(summary, worst_first(failures), len(evidence.sample))


def missing(evidence: Evidence, settings: Screen) -> Outcome:
    failures = []
    for model_input, values in zip(evidence.inputs, evidence.sample.T, strict=True):
        if model_input.categories is None:
            share = np.isnan(values).mean()
        else:  # NaN stands for a rare category here, and missing has a code.
            share = (values == model_input.categories.index(None)).mean() if None in model_input.categories else 0
        if share >= settings.max_missing:
            failures.append((share, model_input.name, f"missing in {share:.2%} of rows"))
    summary = f"A column fails if it is missing in {settings.max_missing * 100:g}% of rows or more."
    return Outcome(summary, worst_first(failures), len(evidence.sample))


def correlated(evidence: Evidence, settings: Screen, dropped: Collection[str] = ()) -> Outcome:
    """Of two columns alike, the later fails. A column is compared only with those that stay."""
    enough = np.count_nonzero(~np.isnan(evidence.sample), axis=0) >= FEWEST_ROWS
    numbers = [
        place
        for place, model_input in enumerate(evidence.inputs)
        if model_input.categories is None and enough[place] and model_input.name not in dropped
    ]
    failures, limit = [], settings.max_correlation - 1e-5  # The sums are float32.
    for start in range(0, len(numbers), BLOCK):
        places = numbers[start : start + BLOCK]
        names = [evidence.inputs[place].name for place in places]
        stays = np.zeros(len(places), bool)
        for place, correlations in enumerate(rank_correlations(evidence.sample[:, places])):
            twin = int(np.argmax(strengths := np.abs(correlations) * stays))
            pair = [places[twin], places[place]]
            stays[place] = strengths[twin] < limit or _likeness_where_unusual(evidence.sample[:, pair]) < limit
            if not stays[place] and {names[twin], names[place]}.intersection(evidence.candidates.looking_back):
                stays[place] = _likeness_at_the_top(evidence.sample[:, pair]) < limit
            if not stays[place]:
                reason = f'rank correlation {correlations[twin]:.3f} with "{names[twin]}"'
                failures.append((round(strengths[twin], 3), names[place], reason))
    summary = f"A number fails if its rank correlation with an earlier one reaches ±{settings.max_correlation:g}."
    return Outcome(summary, worst_first(failures), len(evidence.sample))


def _likeness_at_the_top(pair: Array) -> float:
    """Two counts that grow with time correlate through time alone. Among the highest tenth, little of that is left."""
    top = pair[pair[:, 0] >= np.nanquantile(pair[:, 0], 0.9, method="lower")]
    return abs(rank_correlations(top)[0, 1]) if np.ptp(top[:, 0]) else 1.0


def _likeness_where_unusual(pair: Array) -> float:
    """Two columns that are nearly always 0 together correlate whatever else they hold, so most such rows go."""
    is_usual = np.ones(len(pair), bool)
    for column in pair.T:
        values, counts = np.unique(column, return_counts=True)
        is_usual &= column == values[np.argmax(counts)]
    unusual, usual = pair[~is_usual], pair[is_usual]
    return abs(rank_correlations(np.concatenate([unusual, usual[: 1 + len(unusual) // 20]]))[0, 1])
