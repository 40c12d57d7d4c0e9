"""`keyfold.compare`: whether one model is better than another."""

import math
from dataclasses import dataclass

from keyfold.api.call import Call
from keyfold.api.result import Result
from keyfold.api.scratch import Scratch
from keyfold.errors import InputError, InputValueError
from keyfold.terminal.summary import number
from keyfold.wording import counted, standing_of


@dataclass(frozen=True)
class Comparison:
    """How much better the second model is. The gain is negative if it is worse, whichever way the metric runs."""

    metric: str
    gain: float
    low: float  # The 95% interval. It has no ends if too few rows decide the metric.
    high: float
    scores: tuple[float, float]  # Of each model, on these rows.
    rows: int
    note: str = ""  # Why rows that came after a fit were left out.

    def __repr__(self) -> str:
        first, second, gain, low, high = map(number, (*self.scores, self.gain, self.low, self.high))
        standing = standing_of(self.gain, (self.low, self.high))
        lines = [
            f"The second model is {standing} the first, on {counted(self.rows, 'row')} that neither was fitted on.",
            f"  {self.metric} {second} against {first}  gain {gain}  95% interval {low} to {high}",
            self.note,
        ]
        return "\n".join(filter(None, lines))


def compare(a: Result, b: Result) -> Comparison:
    """How much better `b`'s model is than `a`'s, by `b`'s main metric. Nothing is fitted again.

    They are paired on the labelled rows that both predict without having been fitted on them: out of fold, or later
    than the fit. The results may be of one output or of two. With no such rows, or with different targets, it raises
    an `InputError` that says so.
    """
    from keyfold.commands.comparing.comparison import either_way
    from keyfold.commands.comparing.kept_model import KeptModel
    from keyfold.commands.comparing.later_rows import LaterRows

    def kept(result: Result, called: str) -> KeptModel:
        if not isinstance(result, Result):
            raise InputValueError(f"compare takes two results, and {called} is a {type(result).__name__}.")
        if not (model := result._manifest.model):
            raise InputValueError(f"{called} has no model. Fit one with keyfold.train.")
        result._folder("model")  # It says so if the run is gone.
        return KeptModel.open(result._call.store, model)

    first, second = kept(a, "a"), kept(b, "b")
    try:
        with Scratch() as scratch:
            found = either_way(first, second, LaterRows(Call.of(b._call, {}).published(), scratch))
    except InputError as error:
        raise InputValueError(f"the models cannot be compared: {error}") from None
    assert found.gain is not None and found.score is not None and found.score_against is not None
    low, high = found.interval or (-math.inf, math.inf)
    scores = found.score_against, found.score
    return Comparison(second.task.metric, found.gain, low, high, scores, found.rows, found.reason)
