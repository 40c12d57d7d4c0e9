"""A fold: all that a learner is given. Its rows come from a published run or from a matrix in memory."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from keyfold.engine.kernels.kernel import Flags, Floats, Ids
from keyfold.errors import InputError
from keyfold.io.arrays import Array
from keyfold.progress import Advance
from keyfold.training.matrix import ModelInput
from keyfold.training.splits import LabelledRows, ValidationSplit
from keyfold.training.task import Task, merit
from keyfold.training.text import TextScores


@dataclass(eq=False)
class DesignMatrix:
    """One matrix serves every split: its target encodings and text scores are overwritten when another split asks."""

    inputs: Sequence[ModelInput]
    values: Array
    rows: LabelledRows
    encoded: Collection[int] = ()  # The places of the target encodings.
    # Given the allowed cells and some of those inputs' names, their values by name.
    encode: Callable[[Flags, Collection[str]], Iterable[tuple[str, Array]]] = lambda allowed, names: ()
    texts: Mapping[int, TextScores] = field(default_factory=dict)  # By the place of each one's first score.

    def __post_init__(self) -> None:
        scores = (first + place for first, text in self.texts.items() for place in range(text.width))
        self._made_from = dict.fromkeys([*self.encoded, *scores], b"")  # The cells that each such column now rests on.

    def matrix(self, split: ValidationSplit, columns: Ids) -> Array:
        """Every row's values in these columns, made from no label that the split may not fit on."""
        allowed = split.allowed.tobytes()
        stale = {place for place in columns if self._made_from.get(place, allowed) != allowed}
        if encodings := {self.inputs[place].name: place for place in stale.intersection(self.encoded)}:
            for name, values in self.encode(split.allowed, encodings):
                self.values[:, encodings[name]], self._made_from[encodings[name]] = values, allowed
        for first, text in self.texts.items():
            if stale.intersection(places := range(first, first + text.width)):
                self.values[:, first : first + text.width] = text.columns(self.rows.in_cells(split.allowed))
                self._made_from |= dict.fromkeys(places, allowed)
        return take_columns(self.values, columns)

    def varies(self, columns: Ids) -> bool:
        """Whether these columns' values depend on the split."""
        return any(place in self._made_from for place in columns)

    def whole(self, task: Task, weights: Floats | None) -> "Fold":
        """The fold that fits on every labelled row and every column."""
        columns = np.arange(len(self.inputs), dtype=np.int32)
        return Fold(self, task, self.rows.whole(), self.rows.labels, weights, columns)


@dataclass(frozen=True, eq=False)
class Fold:
    """`labels`, `weights` and `matrix()` cover all rows, and `fitted` and `validated` are places in them.

    Only the labels of `fitted` may shape a model. A choice that needs held-out rows takes them from `inner()`.
    """

    source: DesignMatrix
    task: Task
    split: ValidationSplit
    labels: Floats
    weights: Floats | None
    columns: Ids  # Places in `source.inputs`, in order.
    corrected: Callable[[Array], Array] = np.asarray  # From the fitted rows' mix of classes back to the true one.
    advance: Advance = lambda: None
    to_beat: float = -np.inf  # A rival's merit on these folds. A booster that cannot reach it gives up early.

    @property
    def fitted(self) -> Ids:
        return self.split.fitted

    @property
    def validated(self) -> Ids:
        return self.split.validated

    @property
    def inputs(self) -> list[ModelInput]:
        return [self.source.inputs[place] for place in self.columns]

    def matrix(self) -> Array:
        """float32, with NaN for missing. It may be a view that the next call on any fold overwrites: index it now."""
        return self.source.matrix(self.split, self.columns)

    def truth(self, rows: Ids) -> tuple[Floats, Floats | None]:
        return self.labels[rows], None if self.weights is None else self.weights[rows]

    def constant(self) -> Array:
        return self.task.constant(*self.truth(self.fitted))

    def judge(self) -> Callable[[Array], float]:
        """What gives the merit of predictions for the validated rows, by the task's guide. Higher is better."""
        (labels, weights), guide = self.truth(self.validated), self.task.guide
        return lambda predictions: merit(guide, self.task.score(guide, labels, self.corrected(predictions), weights))

    def inner(self) -> list["Fold"]:
        """Folds of the same scheme among the fitted rows alone, with target encodings that are honest in each."""
        if not (splits := self.source.rows.splits(self.split)):
            raise InputError("too few folds hold labelled rows to validate within them. Use more folds or more rows.")
        return [replace(self, split=split, to_beat=-np.inf) for split in splits]

    def fitting_on(self, rows: Ids) -> "Fold":
        return replace(self, split=replace(self.split, fitted=rows))

    def using(self, places: Sequence[int] | Ids) -> "Fold":
        """With only the columns at these places among its own."""
        return replace(self, columns=self.columns[np.asarray(places, np.int32)])


def take_columns(matrix: Array, columns: Sequence[int] | Ids) -> Array:
    """Without a copy when they stand side by side."""
    is_run = len(columns) and (np.diff(columns) == 1).all()
    return matrix[:, columns[0] : columns[-1] + 1] if is_run else matrix[:, columns]


def in_memory(
    matrix: Array,
    labels: Floats,
    task: Task,
    folds: Array,
    inputs: Sequence[ModelInput] | None = None,
    weights: Floats | None = None,
) -> Fold:
    """A fold that fits on every labelled row. Each of its `inner()` folds validates one of `folds`, but never -1.

    >>> whole = in_memory(matrix, labels, Task("binary", "auc"), np.arange(len(labels)) % 3)  # doctest: +SKIP
    >>> validated = learner_for(Model(kind="logistic")).validate(whole.inner())  # doctest: +SKIP
    """
    inputs = inputs or [ModelInput(name=str(place)) for place in range(matrix.shape[1])]
    rows = LabelledRows.of(np.asarray(labels, np.float64), folds)
    return DesignMatrix(inputs, np.asarray(matrix, np.float32), rows).whole(task, weights)
