"""Turns the selected columns of a published table into a model's inputs, and reads their matrix."""

from collections.abc import Collection

import pyarrow as pa

from keyfold.config.model import Model
from keyfold.engine.kernels.grouping import Coded, code
from keyfold.engine.kernels.kernel import Floats, Ids
from keyfold.io.arrays import Array
from keyfold.training.matrix import ModelInput, fit_inputs, read_matrix
from keyfold.training.profile import Profile
from keyfold.training.selection import Selection, named
from keyfold.training.splits import LabelledRows
from keyfold.training.tables import PublishedTable
from keyfold.training.task import Task
from keyfold.training.text import TextScores, is_free_text


def read_inputs(
    model: Model,
    selection: Selection,
    table: PublishedTable,
    chosen: Ids | None,
    kept: Ids | None,
    rows: LabelledRows,
    weights: Floats | None,
    task: Task,
) -> tuple[list[ModelInput], Array, dict[int, TextScores]]:
    """The inputs, their matrix for the `kept` rows, and each free text's scorer by the place of its first input.

    Categories and scales come from the `chosen` rows, of which the kept ones may be a sample. None stands for all.
    The matrix holds no text scores yet, since they depend on the validation split.
    """
    names, inputs, read_as, texts = selection.names, list[ModelInput](), list[ModelInput](), dict[int, TextScores]()
    for column in fit_inputs(table, names, named([*model.categories, *model.texts], names), chosen):
        column.about, made = selection.about.get(column.name), [column]
        if (values := _free_text(model, table, column.name, chosen)) is not None:
            text = (values if kept is None else values[kept]).as_dictionary()
            texts[len(inputs)] = TextScores(text, rows.labels, weights, task.class_count, rows.row_folds)
            taken = {*table.schema.names, *(earlier.name for earlier in inputs)}
            made = _scores_of(column, texts[len(inputs)], rows.whole().fitted, task, taken)
        inputs += made
        read_as += [column] * len(made)
    return inputs, read_matrix(table, read_as, kept), texts


def _free_text(model: Model, table: PublishedTable, name: str, chosen: Ids | None) -> Coded | None:
    """The column's values, if it is to be scored by its words."""
    if named(model.texts, [name]):
        return code(*table.chunks(name))
    if not pa.types.is_string(table.schema.field(name).type) or named(model.categories, [name]):
        return None
    values = code(*table.chunks(name))
    return values if is_free_text(Profile.of(values if chosen is None else values[chosen])) else None


def _scores_of(
    column: ModelInput, text: TextScores, fitted: Ids, task: Task, taken: Collection[str]
) -> list[ModelInput]:
    """A text's one score keeps the column's name. With many classes, each class's name is added to it."""
    weights, name, about = text.word_weights(fitted), column.name, column.about or column.name
    if text.width == 1:
        return [ModelInput(name=name, about=about, words=weights[0])]
    while any(f"{name}_{label}" in taken for label in task.classes):
        name += "_words"
    return [
        ModelInput(name=f"{name}_{label}", about=about, words=words, column=column.name)
        for label, words in zip(task.classes, weights, strict=True)
    ]
