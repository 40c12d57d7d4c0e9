"""The trainer's learners, fitted on the sample. Fits are what a search costs, so there are few."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

from keyfold.engine.kernels.kernel import Flags
from keyfold.io.arrays import Array
from keyfold.search.holdout import Holdout
from keyfold.search.proposal import Entry, with_needs
from keyfold.search.roles import ColumnRole
from keyfold.search.study import Study
from keyfold.training.folds import DesignMatrix, Fold
from keyfold.training.matrix import ModelInput, empty_matrix, fit_input
from keyfold.training.splits import ValidationSplit
from keyfold.training.text import TextScores


@dataclass(frozen=True)
class FeatureSet:
    """What a model is given."""

    columns: Sequence[str]
    entries: Sequence[Entry] = ()

    def adding(self, entries: Sequence[Entry]) -> "FeatureSet":
        """With these entries, and the terms of any ratio among them."""
        terms = [term for entry in entries if len(entry.needs) > 1 for term in entry.needs]
        return replace(self, entries=list(dict.fromkeys([*self.entries, *entries, *terms])))

    @property
    def is_encoded(self) -> bool:
        return any(entry.is_out_of_fold for entry in with_needs(self.entries))


class Trials:
    """Makes the folds of any feature set. It keeps each column that it has made for one."""

    def __init__(self, study: Study, holdout: Holdout) -> None:
        self.study, self.holdout, self._count = study, holdout, study.sample.train_rows
        self._weights = None if study.weights is None else study.weights[: self._count]
        self._raw, self._text_scores = cache(self._read), cache(self._read_text)
        self._computed: dict[Entry, list[Array]] = {}
        self._encoded: dict[tuple[Entry, bytes], list[Array]] = {}

    def folds(self, inputs: FeatureSet, splits: Sequence[ValidationSplit]) -> list[Fold]:
        whole = self._matrix(inputs).whole(self.study.task, self._weights)
        return [replace(whole, split=split) for split in splits]

    def _matrix(self, given: FeatureSet) -> DesignMatrix:
        """The raw columns come first, then the other features, the target encodings and the texts' scores."""
        study, width = self.study, self.study.bench.outputs
        texts = [name for name in given.columns if study.proposal.roles[name] is ColumnRole.TEXT]
        raw = [self._raw(name) for name in given.columns if name not in texts]
        encodings = [entry for entry in given.entries if entry.is_out_of_fold]
        steady = [column for _, column in raw] + self._compute([e for e in given.entries if not e.is_out_of_fold])
        encoded = range(len(steady), len(steady) + len(encodings) * width)
        scores = {encoded.stop + number * width: self._text_scores(name) for number, name in enumerate(texts)}
        inputs = [model_input for model_input, _ in raw]
        inputs += [ModelInput(name=f" {place}") for place in range(len(raw), encoded.stop + len(texts) * width)]
        values = empty_matrix(self._count, inputs)
        for place, column in enumerate(steady):
            values[:, place] = column[: self._count]

        def encode(allowed: Flags, names: Collection[str]) -> list[tuple[str, Array]]:
            made = zip(inputs[encoded.start : encoded.stop], self._encode(encodings, allowed), strict=True)
            return [(each.name, column[: self._count]) for each, column in made if each.name in names]

        return DesignMatrix(inputs, values, self.holdout.rows, encoded, encode, scores)

    def _read(self, name: str) -> tuple[ModelInput, Array]:
        column = self.study.column(name)[: self._count]
        model_input = fit_input(name, column, is_category=name in self.study.declared_categories())
        return model_input, model_input.encode(column)

    def _read_text(self, name: str) -> TextScores:
        column, rows = self.study.column(name)[: self._count], self.holdout.rows
        return TextScores(column, rows.labels, self._weights, self.study.task.class_count, rows.row_folds)

    def _compute(self, entries: Sequence[Entry]) -> list[Array]:
        """The columns of entries that are the same in every split."""
        self._computed |= self.study.compute([entry for entry in entries if entry not in self._computed])
        return [column for entry in entries for column in self._computed[entry]]

    def _encode(self, entries: Sequence[Entry], allowed: Flags) -> list[Array]:
        """Target encodings from the labels of these cells."""
        study, holdout, cells = self.study, self.holdout, allowed.tobytes()
        if new := [entry for entry in entries if (entry, cells) not in self._encoded]:
            folds = holdout.folds(study.job.folds.count)
            rows = study.bench.seeing(holdout.rows.in_cells(allowed), folds, holdout.start_after(allowed))
            self._encoded |= {(entry, cells): columns for entry, columns in study.compute(new, rows).items()}
        return [column for entry in entries for column in self._encoded[entry, cells]]
