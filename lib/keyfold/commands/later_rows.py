"""What a model predicts for rows of a later table, which it has never seen."""

import numpy as np
import pyarrow as pa

from keyfold.commands.kept_model import KeptModel
from keyfold.engine.kernels.arrays import float32_column, floats
from keyfold.engine.kernels.kernel import Ids
from keyfold.errors import InputError
from keyfold.io.arrays import Array
from keyfold.io.cores import usable_cores
from keyfold.training.matrix import matrix_of

_BY_NAME = ("derive", "keys", "tables", "plugins")
_IF_USED = ("pooled", "label_every")


def predict_later(old: KeptModel, new: KeptModel, rows: Ids) -> Array:
    """Per unit of exposure. `rows` are validated rows of the new model's table."""
    inputs = old.predictor.facts.inputs
    names = list(dict.fromkeys(model_input.source for model_input in inputs))
    if not _has_inputs_of(new, old, names):
        raise InputError("the later table lacks features of the earlier model.")
    return old.predictor.model.predict(matrix_of(inputs, _as_validated(new, names, rows)), usable_cores())


def _has_inputs_of(new: KeptModel, old: KeptModel, names: list[str]) -> bool:
    """Whether the new table has these columns, and means by them what the old one does."""
    if old.tables.binds_model or not (old.tables.suits_later_builds and set(names) <= set(new.table.schema.names)):
        return False
    was, now = old.tables.definition, new.tables.definition
    has_entries = all(entry in now["features"] for entry in was["features"])
    has_joins = all(join in now["data"]["join"] for join in was["data"]["join"])
    has_names = all(was.get(part, {}).items() <= now.get(part, {}).items() for part in _BY_NAME)
    # A definition has no value for a setting that none of its features depends on.
    settings = {name: value for name, value in was["data"].items() if name not in ("join", "columns")}
    has_settings = all(now["data"].get(name) == value or (value is None and name in _IF_USED) for name, value in settings.items())
    return has_entries and has_joins and has_names and has_settings


def _as_validated(model: KeptModel, names: list[str], rows: Ids) -> dict[str, pa.Array]:
    """A published target encoding has seen later labels than forward validation allows, so it would not be fair."""
    columns, encoded = model.columns(names, rows), dict[str, Array]()
    for is_in_fold, name, values in model.validation_values(names, rows):
        encoded.setdefault(name, np.empty(len(rows)))[is_in_fold] = values[is_in_fold]
    return columns | {name: float32_column(values) for name, values in encoded.items()}
