"""Which columns a model is given, and whether the `model` section fits them."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from keyfold.config.faults import Faults
from keyfold.config.job import Job, Role
from keyfold.errors import suggest
from keyfold.features.blueprint import Blueprint
from keyfold.io.inputs import folded
from keyfold.training.matrix import can_be_input
from keyfold.training.predictor import PREDICTION


@dataclass(frozen=True)
class Selection:
    names: list[str]
    train_only: list[str]  # Left out, since a model that used them could not predict the test rows.


def select_inputs(job: Job, schemas: Mapping[Role, pa.Schema]) -> Selection:
    left_out = {job.data.id, job.data.target, job.data.time, job.folds.published_as, *job.model.drop}
    names = [field.name for field in schemas["train"] if field.name not in left_out and can_be_input(field.type)]
    in_test = set(schemas.get("test", schemas["train"]).names)
    return Selection([name for name in names if name in in_test], [name for name in names if name not in in_test])


def check_model_section(job: Job, blueprint: Blueprint, faults: Faults) -> None:
    columns = blueprint.schemas()["train"].names
    known = {*columns, *job.keys, *blueprint.faulty}
    for setting in ("drop", "categories"):
        for name in getattr(job.model, setting):
            if name not in known:
                faults.add(f"model.{setting}", f'no column named "{name}". {suggest(name, columns)}')
    if PREDICTION in map(folded, filter(None, [job.data.id, job.data.target, job.folds.published_as])):
        faults.add("data", f'the name "{PREDICTION}" clashes with the model\'s output. Rename that column.')
    if job.model.params:
        from keyfold.training.boosting import check_parameters  # LightGBM takes a second to import.

        check_parameters(job.model.params, faults)
