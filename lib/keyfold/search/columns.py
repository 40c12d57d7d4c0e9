"""Gives each column a role, and settles what the job must say for its columns to be read rightly."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from keyfold.config.job import Job
from keyfold.config.patterns import is_pattern
from keyfold.engine.kernels.grouping import code
from keyfold.io.inputs import folded
from keyfold.io.types import conform, is_number
from keyfold.search import roles
from keyfold.search.proposal import Proposal
from keyfold.search.roles import ColumnRole, quoted
from keyfold.search.sample import SearchSample
from keyfold.search.study import Study
from keyfold.training.predictor import LABEL, PREDICTION
from keyfold.training.profile import Profile
from keyfold.training.selection import named

_YES = {"yes", "y", "true", "t", "1", "positive"}
MOST_GUESSED_CLASSES = 20


def settle(job: Job, proposal: Proposal, setting: str, value: object, why: str) -> Job:
    """Proposes a setting of `data`, unless it is None, and returns the job with it."""
    if value is None:
        return job
    proposal.settings["data", setting] = value, why
    return job.model_copy(update={"data": job.data.model_copy(update={setting: value})})


def settle_target(job: Job, sample: SearchSample, proposal: Proposal) -> Job:
    """Of two classes, one must be named: the one that says yes, or else the rarer word or the greater number."""
    data, column = job.data, sample.columns[job.data.label]
    profile = Profile.of(code(column))
    if data.positive is not None or not (profile.is_text or is_number(column.type)):
        return job
    values = profile.values.cast(pa.string()).to_pylist()
    if profile.is_text and len(set(map(folded, values))) == 2:
        rows: Counter[str] = Counter()
        for value, count in zip(values, profile.rows, strict=True):
            rows[folded(value)] += count
        positive = min(values, key=lambda value: (folded(value) not in _YES, rows[folded(value)], value))
    elif not profile.is_text and profile.distinct == 2 and set(profile.numbers) != {0, 1} and not data.classes:
        positive = values[np.argmax(profile.numbers)]
    else:
        if profile.are_whole and 2 < profile.distinct <= MOST_GUESSED_CLASSES and not data.classes:
            proposal.notes.append(
                f'"{data.target}" has {profile.distinct} whole numbers as its values, and is taken for an amount. '
                "If they stand for classes, add `--set data.classes=true --force`."
            )
        return job
    return settle(job, proposal, "positive", positive, "the class whose probability is predicted")


def settle_pooling(job: Job, proposal: Proposal) -> Job:
    """Without a test table the rows to predict are still to come, and may come one at a time."""
    if job.data.pooled is not None or job.data.test or job.data.snapshots:
        return job
    why = "a row sees only earlier rows" if job.data.time else "a prediction does not depend on the rest of its batch"
    return settle(job, proposal, "pooled", False, why)


def mark_missing(job: Job, sample: SearchSample, proposal: Proposal) -> SearchSample:
    """The sample, with markers such as -1 made missing. A job that lists its own has the last word."""
    columns, markers = dict(sample.columns), {}
    fixed = {
        *job.data.with_roles,
        *job.derive,
        job.folds.column,
        *(name for join in job.data.join for name in join.key),
        *(name for columns in sample.tables.values() for name in columns),  # The setting holds for every table.
    }
    for name, column in sample.columns.items() if not (job.data.missing or job.derive or job.data.where) else ():
        is_free = name not in fixed and not is_pattern(name) and is_number(column.type)
        if is_free and (marker := roles.missing_marker(Profile.of(code(column)))) is not None:
            markers[name], columns[name] = marker, conform(column, column.type, [str(marker)], name)
    if markers:
        proposal.settings["data", "missing"] = markers, "each is the only negative value in its column"
    return replace(sample, columns=columns)


def give_roles(study: Study) -> None:
    job, sample, found = study.job, study.sample, study.proposal.roles
    set_aside = [*job.data.with_roles, job.folds.column, *named(job.model.drop, sample.columns)]
    given = dict.fromkeys(set_aside, ColumnRole.OTHER)
    given |= {job.data.id: ColumnRole.ID, job.data.time: ColumnRole.TIME, job.data.target: ColumnRole.TARGET}
    for name, column in sample.columns.items():
        if name in found:
            continue
        if name in given or pa.types.is_nested(column.type):
            found[name] = given.get(name, ColumnRole.OTHER)
        elif sample.lacks_in_test(name):
            found[name] = ColumnRole.NOT_IN_TEST
        elif named(job.model.texts, [name]):
            found[name] = ColumnRole.TEXT
        elif named(job.model.categories, [name]) and pa.types.is_string(column.type):
            found[name] = ColumnRole.CATEGORY
        elif type_ := roles.type_in_disguise(study.profile(name)):
            found[name], role = ColumnRole.SOURCE, ColumnRole.NUMBER if type_ == "double" else ColumnRole.DATE
            study.derive(f"{name}_{role}", f"try_cast({quoted(name)} as {type_})", f"a {role} stored as text", role)
        else:
            found[name] = roles.role_of(study.bench.rows.coded(name)[: sample.train_rows])
    if not job.data.naming and sample.train_rows == sample.all_train_rows:
        for name in [name for name in study.named(ColumnRole.ID) if folded(name) not in (PREDICTION, LABEL)][:1]:
            study.suggest("data", "id", name, "no two training rows share it")
