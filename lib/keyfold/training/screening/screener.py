"""Runs the checks that `model.screen` asks for, and decides which columns a model keeps."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from keyfold.config.screening import CheckName, Screen
from keyfold.io.arrays import Array
from keyfold.training.folds import Fold
from keyfold.training.screening import drift, redundancy, relevance
from keyfold.training.screening.evidence import Candidates, Evidence
from keyfold.training.screening.outcomes import Outcome, Screening
from keyfold.training.selection import named

# The size of a sample: its cells, and its fewest and most rows. A check that only flags must cost next to nothing.
TO_FLAG = 1_000_000, 1_000, 20_000
TO_DROP = 20_000_000, 10_000, 200_000

_CHECKS: dict[CheckName, Callable[[Evidence, Screen], Outcome]] = {
    "constant": redundancy.constant,
    "missing": redundancy.missing,
    "adversarial": drift.adversarial,
    "time": drift.time_consistency,
    "chi_square": relevance.chi_square,
    "importance": relevance.importance,
}


def sample_rows(settings: Screen, columns: int) -> int:
    cells, fewest, most = TO_DROP if settings.drop else TO_FLAG
    return min(max(cells // columns, fewest), most)


@dataclass(frozen=True)
class Screener:
    """It reads no row of the matrix, and no label, but those that a model is to be fitted on."""

    settings: Screen
    candidates: Candidates
    seed: int = 0

    def choose(self, fold: Fold) -> list[int]:
        """The places of the columns that the fold's model keeps."""
        narrowed = replace(self, candidates=self.candidates.using(fold.columns))
        dropped = set(narrowed._run(self.settings.drop, narrowed._evidence(fold.matrix(), fold.fitted)).dropped)
        return [place for place, model_input in enumerate(fold.inputs) if model_input.name not in dropped]

    def screen(self, matrix: Array, rows: Array) -> Screening:
        """What `choose` makes of these rows, with every check's reasons."""
        evidence = self._evidence(matrix, rows)
        screening = self._run({*self.settings.flag, *self.settings.drop}, evidence)
        outcomes = dict(screening.outcomes)
        if "adversarial" in outcomes:
            outcomes["adversarial"] = drift.with_joint_model(outcomes["adversarial"], evidence)
        return replace(screening, outcomes=outcomes)

    def _evidence(self, matrix: Array, rows: Array) -> Evidence:
        return Evidence(self.candidates, matrix, rows, sample_rows(self.settings, matrix.shape[1]), self.seed)

    def _run(self, checks: Collection[CheckName], evidence: Evidence) -> Screening:
        names = [model_input.name for model_input in self.candidates.inputs]
        protected = set(named(self.settings.keep, names))
        outcomes: dict[CheckName, Outcome] = {}

        def doomed() -> set[str]:
            dropping = [outcome for check, outcome in outcomes.items() if check in self.settings.drop]
            return {name for outcome in dropping for name in outcome.failed} - protected

        for check in _CHECKS:
            if check in checks:
                outcomes[check] = _CHECKS[check](evidence, self.settings)
        if "correlated" in checks:  # Last, so that no column is dropped for a twin that goes too.
            outcomes["correlated"] = redundancy.correlated(evidence, self.settings, doomed())
        dropped = doomed()
        # A model needs a column. Where all fail, validation will show that it is no better than a constant.
        return Screening(outcomes, [name for name in names if name in dropped] if len(dropped) < len(names) else [])
