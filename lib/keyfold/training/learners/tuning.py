"""A search for parameters, scored on rows that had no part in it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keyfold.config.durations import seconds
from keyfold.config.model import Range, Tune
from keyfold.training.folds import Fold
from keyfold.training.learners.base import Fitted, Learner, Validated, held_out


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    """The setting is the process's, so it is put back."""
    from optuna import logging

    before = logging.get_verbosity()
    logging.set_verbosity(logging.ERROR)
    try:
        yield
    finally:
        logging.set_verbosity(before)


@dataclass(frozen=True)
class Tuned(Learner):
    build: Callable[[Mapping[str, Any]], Learner]  # From the parameters of a trial.
    settings: Tune
    space: Mapping[str, Range]
    seed: int
    is_nested: bool = True

    def fit(self, fold: Fold) -> Fitted:
        return self._search(fold.inner(), 1).learner.fit(fold)

    def validate(self, folds: Sequence[Fold]) -> Validated:
        """Each fold is predicted by the winner of a search among its own fitted rows. One more search settles."""
        share = 1 / (len(folds) + 1)
        if not self.is_nested:
            return self._search(folds, share)
        nested = [held_out(self._search(fold.inner(), share).learner.fit(fold), fold) for fold in folds]
        return replace(self._search(folds, share), predictions=nested)

    @_quiet_optuna()
    def _search(self, folds: Sequence[Fold], share_of_time: float) -> Validated:
        import optuna

        allowed = float(seconds(self.settings.time)) * share_of_time if self.settings.time else np.inf
        end, study = time.monotonic() + allowed, optuna.create_study(direction="maximize", sampler=self._sampler())
        best: list[tuple[float, Validated]] = []

        def attempt(params: Mapping[str, Any]) -> float:
            to_beat = best[0][0] if best else -np.inf
            validated = self.build(params).validate([replace(fold, to_beat=to_beat) for fold in folds])
            merit = float(np.nan_to_num(validated.merit(folds), nan=-np.inf))
            if not best or merit > best[0][0]:
                best[:] = [(merit, replace(validated, tuned=params))]
            return merit

        # The untuned model goes first, so that a search must beat it. A grid holds just what was asked for.
        trials = self.settings.trials
        if self.settings.search != "grid":
            attempt({})
            trials -= 1
        study.optimize(
            lambda trial: attempt({name: _suggest(trial, name, span) for name, span in self.space.items()}),
            n_trials=trials,
            timeout=max(end - time.monotonic(), 0 if best else 0.1) if self.settings.time else None,
        )
        return best[0][1]

    def _sampler(self) -> Any:
        from optuna import samplers

        if self.settings.search == "grid":
            places = {name: range(len(choices.values)) for name, choices in self.space.items()}
            return samplers.GridSampler(places, self.seed)
        if self.settings.search == "random":
            return samplers.RandomSampler(self.seed)
        return samplers.TPESampler(seed=self.seed, n_startup_trials=5)


def _suggest(trial: Any, name: str, choices: Range) -> Any:
    if choices.values:  # By place, since Optuna takes no list as a value.
        return choices.values[trial.suggest_categorical(name, range(len(choices.values)))]
    is_whole = isinstance(choices.low, int) and isinstance(choices.high, int)
    return (trial.suggest_int if is_whole else trial.suggest_float)(name, choices.low, choices.high, log=choices.log)
