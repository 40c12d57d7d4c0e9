"""Which columns a model is given, and whether the `model` section fits them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import attrgetter

from keyfold.config.faults import Faults
from keyfold.config.job import Job
from keyfold.config.patterns import matches
from keyfold.engine.operators.by_key import KeyedFeature
from keyfold.errors import listing, suggest
from keyfold.io.inputs import folded
from keyfold.plan.plan import Plan
from keyfold.training.learners import monotone_signs
from keyfold.training.learners.checks import check_recipe
from keyfold.training.lineage import against_constraints
from keyfold.training.matrix import can_be_input
from keyfold.training.predictor import LABEL, PREDICTION, PROBABILITY
from keyfold.training.task import DECIDING
from keyfold.training.where import check_where

# What pandas, R and keyfold's CSV reader call a row number that was saved without a name.
_ROW_NUMBER = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1|column0")


@dataclass(frozen=True)
class Selection:
    names: list[str]
    raw: set[str]  # Those that are columns of the input.
    about: dict[str, str]  # For each feature whose key is one column, that column.
    exposure: str | None  # Unless the test rows lack it.
    warnings: list[str]


def select_inputs(job: Job, plan: Plan) -> Selection:
    roles, warnings = {*job.data.with_roles, job.folds.published_as}, []
    origins = {field.name: origin for field, origin in plan.columns["train"] if can_be_input(field.type)}
    names = [name for name, origin in origins.items() if origin != "kept"]
    # As categories, compared names would let the model tell the two columns apart, and learn names by heart.
    compared = {name for spec in job.features for name in getattr(spec, "pair", ())}
    left_out = roles.union(
        named(job.model.drop, names), compared.difference(named([*job.model.categories, *job.model.texts], names))
    )
    names = [name for name in names if name not in left_out]
    in_test = {field.name for field, _ in plan.columns.get("test", plan.columns["train"])}
    if train_only := [name for name in names if name not in in_test]:
        warnings.append(f"The test table lacks {listing(train_only)}, so the model does without.")
    names = [name for name in names if name in in_test]
    # In a file with no header, every column is named by its place.
    if numbers := [name for name in names if _ROW_NUMBER.fullmatch(name) and "column1" not in origins]:
        warnings.append(f"The model does without {listing(numbers)}: a column of no name is a saved row number.")
    names = [name for name in names if name not in numbers]
    unordered = against_constraints(plan, monotone_signs(job.model))
    if breaking := [name for name in names if name in unordered]:
        warnings.append(
            f"The model does without {listing(breaking)}: an input that is computed from a column with a monotone "
            "constraint could break it."
        )
    names = [name for name in names if name not in unordered]
    exposure = job.data.exposure if job.data.exposure in in_test else None
    if exposure != job.data.exposure:
        warnings.append(f'The test table lacks "{job.data.exposure}", so predictions are for one unit of exposure.')
    return Selection(
        names=names,
        raw={name for name in names if origins[name] == "input"},
        about={one.name: one.key[0] for one in plan.features if isinstance(one, KeyedFeature) and len(one.key) == 1},
        exposure=exposure,
        warnings=warnings,
    )


def named(patterns: Sequence[str], names: Collection[str]) -> list[str]:
    """Those of `names` that a list in the `model` section stands for."""
    exact = set(patterns).intersection(names)
    globs = [pattern for pattern in patterns if pattern not in exact]
    return [name for name in names if name in exact or any(matches(pattern, name) for pattern in globs)]


def check_output_names(job: Job, plan: Plan, faults: Faults) -> None:
    """No column that is written beside the predictions may share a name with them. Classes count once surveyed."""
    classes = plan.reader.labelling.target.classes or ()
    outputs = {PREDICTION, *(folded(PROBABILITY + name) for name in classes)}
    made = [field.name for field, origin in plan.columns["train"] if origin in ("derived", "feature")]
    for name in dict.fromkeys([*job.data.with_roles, job.folds.published_as, *made]):
        if folded(name) in outputs:
            place = "derive" if name in job.derive else "features" if name in made else "data"
            faults.add(place, f'the name "{name}" clashes with the model\'s output. Rename that column.')


def check_model_section(job: Job, plan: Plan, faults: Faults) -> None:
    for setting in ("drop", "categories", "texts", "screen.keep"):
        for name in attrgetter(setting)(job.model):
            if not any(name == known or matches(name, known) or matches(known, name) for known in plan.known_names):
                faults.add(f"model.{setting}", f'no column named "{name}". {suggest(name, sorted(plan.known_names))}')
    for check, setting in ("time", "time"), ("adversarial", "test"):
        if check in job.model.screen.drop and not getattr(job.data, setting):
            faults.add("model.screen.drop", f"the {check} check needs `data.{setting}`. Set that, or leave it out.")
    if job.model.where:
        check_where(job.model.where, plan, faults)
    check_output_names(job, plan, faults)
    decides = job.model.metric in DECIDING or job.model.precision or job.model.alert_rate
    if decides and folded(job.data.id or "") == LABEL:
        faults.add("data.id", f'the model writes "{LABEL}", which the id is named too. Rename that column.')
    check_recipe(job.model, "model", plan.known_names, faults)
