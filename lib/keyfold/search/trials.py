"""The trainer's learners, fitted on the sample. Fits are what a search costs, so there are few."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from keyfold.engine.kernels.kernel import Ids
from keyfold.io.arrays import Array
from keyfold.search.holdout import Holdout
from keyfold.search.proposal import Entry, with_needs
from keyfold.search.roles import Role
from keyfold.search.study import Study
from keyfold.training.folds import Fold, take_columns
from keyfold.training.matrix import ModelInput, empty_matrix, fit_input
from keyfold.training.splits import ValidationSplit
from keyfold.training.text import TextScores


@dataclass(frozen=True)
class Lineup:
    """What a model is given."""

    columns: Sequence[str]
    entries: Sequence[Entry] = ()

    def adding(self, entries: Sequence[Entry]) -> "Lineup":
        """With these entries, and the terms of any ratio among them."""
        terms = [term for entry in entries if len(entry.needs) > 1 for term in entry.needs]
        return replace(self, entries=list(dict.fromkeys([*self.entries, *entries, *terms])))

    @property
    def is_encoded(self) -> bool:
        return any(entry.is_out_of_fold for entry in with_needs(self.entries))


class Trials:
    """Makes the folds of any lineup. It keeps each column that it has made for one."""

    def __init__(self, study: Study, holdout: Holdout) -> None:
        self.study, self.holdout = study, holdout
        self._raw: dict[str, tuple[ModelInput, Array]] = {}
        self._computed: dict[Entry, list[Array]] = {}
        self._encoded: dict[tuple[Entry, bytes], list[Array]] = {}
        self._texts: dict[str, TextScores] = {}

    def folds(self, inputs: Lineup, splits: Sequence[ValidationSplit]) -> list[Fold]:
        study, source = self.study, _Source(self, inputs)
        count, columns = study.sample.train_rows, np.arange(len(source.inputs), dtype=np.int32)
        weights = None if study.weights is None else study.weights[:count]
        return [Fold(source, study.task, split, study.labels[:count], weights, columns) for split in splits]

    def raw(self, name: str) -> tuple[ModelInput, Array]:
        if name not in self._raw:
            column = self.study.column(name)[: self.study.sample.train_rows]
            model_input = fit_input(name, column, is_category=name in self.study.declared_categories())
            self._raw[name] = model_input, model_input.encode(column)
        return self._raw[name]

    def computed(self, entries: Sequence[Entry]) -> list[Array]:
        """The columns of entries that are the same in every split."""
        self._computed |= self.study.compute([entry for entry in entries if entry not in self._computed])
        return [column for entry in entries for column in self._computed[entry]]

    def encoded(self, entries: Sequence[Entry], split: ValidationSplit) -> list[Array]:
        """Target encodings from the labels that the split may fit on."""
        study, seen = self.study, split.allowed.tobytes()
        if new := [entry for entry in entries if (entry, seen) not in self._encoded]:
            holdout, folds = self.holdout, self.holdout.folds(study.job.folds.count)
            rows = study.bench.seeing(holdout.rows_in(split.allowed), folds, holdout.start_after(split.allowed))
            self._encoded |= {(entry, seen): columns for entry, columns in study.compute(new, rows).items()}
        return [column for entry in entries for column in self._encoded[entry, seen]]

    def text_scores(self, name: str, split: ValidationSplit) -> list[Array]:
        study, count = self.study, self.study.sample.train_rows
        if name not in self._texts:
            weights = None if study.weights is None else study.weights[:count]
            column, parts = study.column(name)[:count], self.holdout.parts[:count]
            self._texts[name] = TextScores(column, study.labels[:count], weights, study.task.class_count, parts)
        return list(self._texts[name].columns(self.holdout.rows_in(split.allowed)).T)


class _Source:
    """A `Source` for the trainer. The columns that rest on labels come last, and are written anew for each split."""

    def __init__(self, trials: Trials, given: Lineup) -> None:
        study = trials.study
        self._trials, self._written = trials, b""
        self._encodings = [entry for entry in given.entries if entry.is_out_of_fold]
        self._texts = [name for name in given.columns if study.proposal.roles[name] is Role.TEXT]
        raw = [trials.raw(name) for name in given.columns if name not in self._texts]
        steady = trials.computed([entry for entry in given.entries if not entry.is_out_of_fold])
        self._first_varying = len(raw) + len(steady)
        others = len(steady) + (len(self._encodings) + len(self._texts)) * study.bench.outputs
        self.inputs = [*(model_input for model_input, _ in raw), *(ModelInput(name=f" {n}") for n in range(others))]
        self._values = empty_matrix(study.sample.train_rows, self.inputs)
        self._write(0, [*(column for _, column in raw), *steady])

    def _write(self, first: int, columns: Sequence[Array]) -> None:
        for place, column in enumerate(columns, first):
            self._values[:, place] = column[: len(self._values)]

    def matrix(self, split: ValidationSplit, columns: Ids) -> Array:
        if self.varies(columns) and self._written != split.allowed.tobytes():
            scores = [column for name in self._texts for column in self._trials.text_scores(name, split)]
            self._write(self._first_varying, [*self._trials.encoded(self._encodings, split), *scores])
            self._written = split.allowed.tobytes()
        return take_columns(self._values, columns)

    def varies(self, columns: Ids) -> bool:
        return bool((columns >= self._first_varying).any())

    def splits(self, within: ValidationSplit) -> list[ValidationSplit]:
        return self._trials.holdout.crossed_within(within)
