"""What the boosting libraries share: folds that are boosted in step, and one number of rounds for them all."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice, repeat
from typing import Any, ClassVar

import numpy as np

from keyfold.config.model import Model, Recipe
from keyfold.errors import InputError
from keyfold.io.arrays import Array
from keyfold.registry import first_words
from keyfold.runners.in_process import usable_cores
from keyfold.training.folds import Fold
from keyfold.training.learners.amounts import Targets
from keyfold.training.learners.base import Build, Constant, Fitted, Kind, Learner, Validated, has_nothing_to_learn
from keyfold.training.metrics import HIGHER_IS_BETTER
from keyfold.training.openmp import P, R, isolated
from keyfold.training.task import Task, mean_of, merit

# Folds are boosted in step while they fit in this much. Larger ones have curves so alike that the last few decide.
IN_STEP_BYTES = 1 << 28
_BYTES_A_ROW = 50  # Scores, gradients and row numbers, beside a byte for each column.
SMALL_TABLE = 20_000  # Rows, below which small steps cost little and noise calls for them.
MANY_CLASSES = 5
FEWEST_COLUMNS = 10  # For each tree. A tree can only find an interaction among the columns that it is given.
# Each doubling of the rounds gains less than the one before, so all that are to come seldom add twice the last.
LATE_GAINS_TO_COME = 2
NEGLIGIBLE = 0.001  # Of the lead over a constant, or of the distance from a perfect score if that is less.

Shared = dict[Any, Any] | None  # What one fold may leave for the next, if there is room.


@dataclass(frozen=True)
class Booster(Kind):
    params: Mapping[str, Any]
    max_rounds: int
    seed: int
    rounds: int | None = None
    size: int = 0  # The rows that defaults are chosen for. It is settled with the rounds, which suit no other rate.

    at_once: int = 1  # The folds that share the cores.
    shared: Shared = field(default=None, compare=False, repr=False)  # What validation left for the final fit.

    LIBRARY: ClassVar[str]
    USES_OPENMP: ClassVar = True

    @classmethod
    def of(cls, recipe: Recipe, model: Model, build: Build) -> Learner:
        return cls(recipe.params, model.max_rounds, model.seed)

    @abstractmethod
    def parameters(self, fold: Fold) -> dict[str, Any]:
        """The library's, with `learning_rate` among them."""

    @abstractmethod
    def steps(self, fold: Fold, targets: Targets, rounds: int, shared: Shared) -> Iterator[Array]:
        """The validated rows' predictions after each round, balanced by `targets`."""

    @abstractmethod
    def grow(self, fold: Fold, targets: Targets, rounds: int) -> Fitted: ...

    @abstractmethod
    def refusals(self) -> tuple[type[Exception], ...]:
        """What the library raises for a bad parameter."""

    def folds_at_once(self, folds: Sequence[Fold]) -> int:
        """How many to boost side by side. More than one needs `steps` that leave their work to the later rounds."""
        return 1

    def start_thread(self) -> None:
        """Called in each thread that will boost folds."""

    def usual_rate(self, fold: Fold) -> float:
        return (0.05 if self.size < SMALL_TABLE else 0.1) * stride(fold.task)

    def patience(self, fold: Fold) -> int:
        """The rounds without a better score after which validation stops. Smaller steps need more."""
        return int(np.clip(2 / max(float(self.parameters(fold)["learning_rate"]), 1e-3), 10, 200))

    def fit(self, fold: Fold) -> Fitted:
        if has_nothing_to_learn(fold):
            return Constant.of(fold)
        if self.rounds is None:
            return self.validate(fold.inner()).learner.fit(fold)
        with self._explained():
            targets = Targets.of(fold)
            return targets.restoring(self._calling(self.grow)(fold, targets, self.rounds), fold, usable_cores())

    def validate(self, folds: Sequence[Fold]) -> Validated:
        sized = replace(self, size=max(len(fold.fitted) for fold in folds))
        together = max(1, IN_STEP_BYTES // (len(folds[-1].labels) * (len(folds[-1].columns) + _BYTES_A_ROW)))
        shared: Shared = {} if len(folds[-1].labels) * len(folds[-1].columns) < IN_STEP_BYTES / 2 else None
        to_beat = folds[0].to_beat if together >= len(folds) else -np.inf  # It is a mean over all the folds.
        # The last go first: in time, they are the most like the final fit.
        with self._explained():
            rounds, curve, leading = self._calling(sized._best_round)(folds[-together:], shared, to_beat)
            others = [self._calling(sized._after)(rounds, fold, shared) for fold in folds[:-together]]
        merits = [merit(folds[0].task.guide, score) for score in curve]
        late_gain = merits[rounds - 1] - max(merits[: len(merits) // 2 or 1]) if len(curve) == self.max_rounds else 0
        return Validated(
            [*others, *leading], replace(sized, rounds=rounds, shared=shared), rounds, curve, late_gain=late_gain
        )

    def _calling(self, method: Callable[P, R]) -> Callable[P, R]:
        return isolated(method) if self.USES_OPENMP else method

    def _best_round(
        self, folds: Sequence[Fold], shared: Shared, to_beat: float
    ) -> tuple[int, list[float], list[Array]]:
        guide, patience = folds[0].task.guide, self.patience(folds[0])
        chance = mean_of([fold.judge()(Constant.of(fold).repeated(len(fold.validated))) for fold in folds])
        perfect = float(guide in HIGHER_IS_BETTER)
        merits, records, best, best_predictions = list[float](), list[float](), 0, []
        with closing(self._in_step(folds, shared)) as steps:
            for rounds, step in enumerate(steps, 1):
                predictions, scores = zip(*step, strict=True)
                merits.append(mean_of(scores))
                if not best or merits[-1] > merits[best - 1]:
                    best, best_predictions = rounds, list(predictions)
                records.append(record := merits[best - 1])
                folds[0].advance()
                negligible = NEGLIGIBLE * max(min(record - chance, perfect - record), 0)
                if rounds > patience and not record - records[-1 - patience] > negligible:
                    break
                # Until twice the patience the curve is too straight to say where it will end.
                if (
                    rounds >= 2 * patience
                    and record + LATE_GAINS_TO_COME * (record - records[rounds // 2 - 1]) < to_beat
                ):
                    break
        return best, [merit(guide, each) for each in merits], best_predictions

    def _in_step(self, folds: Sequence[Fold], shared: Shared) -> Generator[list[tuple[Array, float]], None, None]:
        """Each fold's predictions and their merit, after each round."""
        sharing = replace(self, at_once=self.folds_at_once(folds))
        runs = [_judged(sharing._run(fold, self.max_rounds, shared), fold.judge()) for fold in folds]
        # A first round reads the matrix, which the folds take turns to fill.
        yield [next(run) for run in runs]
        if sharing.at_once == 1:
            for _ in range(1, self.max_rounds):
                yield [next(run) for run in runs]
            return
        with ThreadPoolExecutor(sharing.at_once, initializer=self.start_thread) as pool:
            pending = [pool.submit(next, run) for run in runs]
            for _ in range(1, self.max_rounds):
                step = []
                for place, run in enumerate(runs):  # A fold goes on at once, so no core waits for the round to end.
                    step.append(pending[place].result())
                    pending[place] = pool.submit(next, run)
                yield step

    def _after(self, rounds: int, fold: Fold, shared: Shared) -> Array:
        for predictions in islice(self._run(fold, rounds, shared), rounds):  # noqa: B007
            fold.advance()
        return predictions

    def _run(self, fold: Fold, rounds: int, shared: Shared) -> Iterator[Array]:
        if has_nothing_to_learn(fold):
            return repeat(Constant.of(fold).repeated(len(fold.validated)))
        targets = Targets.of(fold)
        return map(targets.restored, self.steps(fold, targets, rounds, shared))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        # A parameter of the wrong type fails before the library has looked at it.
        refusals = self.refusals() + ((TypeError, ValueError) if self.params else ())
        try:
            yield
        except refusals as error:
            raise InputError(f"{self.LIBRARY} refused the job: {first_words(error)}. Check `model.params`.") from None


def _judged(run: Iterator[Array], judge: Callable[[Array], float]) -> Iterator[tuple[Array, float]]:
    return ((predictions, judge(predictions)) for predictions in run)


def stride(task: Task) -> int:
    """What learning rates are multiplied by. Each class has a tree a round, which its few rows move only a little."""
    return 2 if task.class_count >= MANY_CLASSES else 1


def column_share(width: int, share: float) -> float:
    """The share of the columns to draw for each tree, raised for a narrow table."""
    return min(1.0, max(share, FEWEST_COLUMNS / max(width, 1)))


def monotone(fold: Fold, params: Mapping[str, Any], form: Callable[[list[int]], Any] = list) -> dict[str, Any]:
    """The job gives these constraints by column name, and the libraries take them by place."""
    if not (signs := params.get("monotone_constraints")):
        return {}
    for column in fold.inputs:
        if signs.get(column.name) and column.categories is not None:
            raise InputError(f'model.params.monotone_constraints: "{column.name}" is a category, and has no order.')
    return {"monotone_constraints": form([signs.get(column.name, 0) for column in fold.inputs])}
