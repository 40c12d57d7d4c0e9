"""Which columns a model is given, and whether the `model` section fits them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from keyfold.config.faults import Faults
from keyfold.config.job import Job
from keyfold.config.pair import PairSpec
from keyfold.config.patterns import matches
from keyfold.errors import suggest
from keyfold.features.blueprint import Blueprint
from keyfold.io.inputs import folded
from keyfold.training.matrix import can_be_input
from keyfold.training.predictor import PREDICTION


@dataclass(frozen=True)
class Selection:
    names: list[str]
    train_only: list[str]  # Left out, since a model that used them could not predict the test rows.


def select_inputs(job: Job, blueprint: Blueprint) -> Selection:
    roles = {*job.data.with_roles, job.folds.published_as}
    names = [
        field.name for field, origin in blueprint.columns["train"] if origin != "kept" and can_be_input(field.type)
    ]
    # As categories, compared names would let the model tell the two columns apart, and learn names by heart.
    compared = {name for spec in job.features if isinstance(spec, PairSpec) for name in spec.pair}
    left_out = roles.union(named(job.model.drop, names), compared.difference(named(job.model.categories, names)))
    names = [name for name in names if name not in left_out]
    in_test = {field.name for field, _ in blueprint.columns.get("test", blueprint.columns["train"])}
    return Selection([name for name in names if name in in_test], [name for name in names if name not in in_test])


def named(patterns: Sequence[str], names: Collection[str]) -> list[str]:
    """Those of `names` that a list in the `model` section stands for."""
    exact = set(patterns).intersection(names)
    globs = [pattern for pattern in patterns if pattern not in exact]
    return [name for name in names if name in exact or any(matches(pattern, name) for pattern in globs)]


def check_model_section(job: Job, blueprint: Blueprint, faults: Faults) -> None:
    for setting in ("drop", "categories"):
        for name in getattr(job.model, setting):
            if not any(
                name == known or matches(name, known) or matches(known, name) for known in blueprint.known_names
            ):
                faults.add(
                    f"model.{setting}", f'no column named "{name}". {suggest(name, sorted(blueprint.known_names))}'
                )
    if PREDICTION in map(folded, filter(None, [job.data.id, job.data.target, job.folds.published_as])):
        faults.add("data", f'the name "{PREDICTION}" clashes with the model\'s output. Rename that column.')
    if job.model.params:
        from keyfold.training.boosting import check_parameters  # LightGBM takes a second to import.

        check_parameters(job.model.params, faults)
