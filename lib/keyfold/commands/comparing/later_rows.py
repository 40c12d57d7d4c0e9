"""What a model predicts for rows of a later table, which it has never seen."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.commands.comparing.kept_model import KeptModel
from keyfold.commands.held.earlier_models import seen_by_model
from keyfold.commands.serving import serving
from keyfold.config.load import JobFile
from keyfold.engine.datasets import Context
from keyfold.engine.input.rows import Columns
from keyfold.engine.kernels.arrays import float32_column, take
from keyfold.engine.kernels.kernel import Ids
from keyfold.errors import InputError
from keyfold.io.arrays import Array
from keyfold.io.cores import usable_cores
from keyfold.io.location import Location
from keyfold.io.parquet import part_name, write_table
from keyfold.progress import SILENT
from keyfold.runners.in_process import InProcessRunner
from keyfold.training.matrix import matrix_of
from keyfold.training.splits import Encoder, LabelledRows, ids
from keyfold.training.tables import PublishedTable

_BY_NAME = ("derive", "keys", "tables", "plugins")
_IF_USED = ("pooled", "label_every")


@dataclass(frozen=True)
class LaterRows:
    job_file: JobFile  # Today's, which says where the inputs are.
    scratch: Location

    def predict(self, old: KeptModel, new: KeptModel, rows: Ids) -> tuple[Ids, Array]:
        """Those of some validated rows of the new model's table that the old one can predict, and its rates."""
        inputs = old.predictor.facts.inputs
        names = list(dict.fromkeys(model_input.source for model_input in inputs))
        if _has_inputs_of(new, old, names):
            columns = _as_validated(new, names, rows)
        else:
            rows, columns = self._own_features(old, new, names, rows)
        return rows, old.predictor.model.predict(matrix_of(inputs, columns), usable_cores())

    def _own_features(self, old: KeptModel, new: KeptModel, names: list[str], rows: Ids) -> tuple[Ids, Columns]:
        """In this process, where the models are too. By now a cluster has been given back."""
        if old.store != new.store:
            raise InputError("the later table lacks features of the earlier model, and is of another output.")
        encoded = old.saved.plan.out_of_fold
        needs = [*names, *(name for feature in encoded for name in feature.needs)]
        context = Context(InProcessRunner(), SILENT, self.scratch)
        seen = seen_by_model(serving(self.job_file, old.run), new.tables, rows, needs, context)
        if not seen or seen.is_fitted.all():
            raise InputError("the inputs no longer have them as they were.")
        unseen = ids(~seen.is_fitted)
        columns = {name: take(column, unseen) for name, column in seen.columns.items()}
        if encoded and new.rows.is_forward:
            columns |= _from_fitted_labels(old, names, columns, self.scratch / "later")
        return seen.places[unseen], columns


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
    has_settings = all(
        now["data"].get(name) == value or (value is None and name in _IF_USED) for name, value in settings.items()
    )
    return has_entries and has_joins and has_names and has_settings


# A full build's target encoding sees later labels, in the other folds. A model that is validated forward does not, and
# so nor may its rival. Each of these functions gives encodings without them.


def _as_validated(model: KeptModel, names: list[str], rows: Ids) -> Columns:
    """These columns of its table, with the values by which the rows were validated."""
    columns, plan, folds = model.columns(names, rows), model.saved.plan, model.folds[rows]
    if not (encoded := {feature.name: np.empty(len(rows)) for feature in plan.out_of_fold if feature.name in names}):
        return columns
    encoder = Encoder(plan, encoded, model.table, model.saved.state, model.rows.take(rows), rows)
    for fold in np.unique(folds):
        for name, values in encoder.columns(model.rows.allowed_in(fold), encoded):
            encoded[name][folds == fold] = values[folds == fold]
    return columns | {name: float32_column(values) for name, values in encoded.items()}


def _from_fitted_labels(model: KeptModel, names: list[str], columns: Columns, folder: Location) -> Columns:
    """For new rows, those of these features that rest on labels, from the labels that the model was fitted on."""
    count, cells = write_table(pa.table(columns), folder / part_name(0)).rows, len(model.rows.folds)
    in_no_cell = LabelledRows(
        np.full(count, np.nan), np.full(count, cells, np.int32), model.rows.folds, model.rows.stages
    )
    encoder = Encoder(model.saved.plan, names, PublishedTable(folder, count), model.saved.state, in_no_cell, None)
    return {name: float32_column(values) for name, values in encoder.columns(np.ones(cells, bool), names)}
