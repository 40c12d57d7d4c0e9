"""From a published table to a fold: labels, weights, the matrix, and a sample if they would not fit in memory."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from keyfold.config.job import Job
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.kernel import Flags, Floats, Ids
from keyfold.engine.state.state import State
from keyfold.errors import InputError
from keyfold.plan.plan import Plan
from keyfold.training.folds import DesignMatrix, Fold
from keyfold.training.inputs import read_inputs
from keyfold.training.matrix import give_back_memory
from keyfold.training.selection import Selection
from keyfold.training.splits import Encoder, LabelledRows, ids
from keyfold.training.tables import PublishedTable
from keyfold.training.task import Task, checked_rates_and_weights, rates_and_weights, task_for

FEWEST_SAMPLED = 100
_BYTES_A_VALUE = 7  # Four in the matrix, and the booster's bins.
_BYTES_A_ROW = 150  # Labels, folds, predictions and gradients.


def read_rows(
    job: Job,
    plan: Plan,
    selection: Selection,
    table: PublishedTable,
    state: State,
    is_chosen: Flags | None,
    warnings: list[str],
) -> tuple[Fold, Ids]:
    """The fold of all labelled rows that are chosen, and each row's place in the table. It adds to `warnings`."""
    data, names, labelling = job.data, selection.names, plan.reader.labelling
    rows = LabelledRows.read(table, labelling, state.totals())
    labels = rows.labels if is_chosen is None else _chosen_labels(rows.labels, is_chosen, data.label)
    chosen = None if is_chosen is None else ids(is_chosen)
    task = task_for(job, known := labels[~np.isnan(labels)], labelling.target.classes)
    ends = known.min(), known.max()
    if task.kind == "amount" and not (job.model.objective or data.exposure) and np.isin(known, ends).all():
        warnings.append(
            f'"{data.target}" holds only {ends[0]:g} and {ends[1]:g}, and is taken as an amount. '
            f"For the probability of {ends[1]:g}, set `data.positive: {ends[1]:g}`."
        )
    numbers = cache(table.numbers)
    if data.exposure and (unexposed := np.count_nonzero(np.nan_to_num(labels[numbers(data.exposure) == 0]))):
        warnings.append(f"Rows with an amount but no exposure are left out: {unexposed:,} of them.")
    labels, weights = checked_rates_and_weights(labels, data, numbers)
    rows = replace(rows, labels=labels)

    budget = job.model.memory or _usual_budget()
    kept, count = chosen, table.rows if chosen is None else len(chosen)
    if count > (most := _rows_within(budget, len(names))):
        kept, stands_for = balanced_sample(labels, task, most, job.model.seed)
        rows, weights = rows.take(kept), stands_for * (1 if weights is None else weights[kept])
        warnings.append(
            f"To stay within {budget / 1e9:.3g} GB, the model is fitted and validated on a sample of {len(kept):,} of "
            f"the {count:,} rows, which favours rare classes and is weighted back. Raise `model.memory` for more."
        )
    elif kept is not None:
        rows, weights = rows.take(kept), None if weights is None else weights[kept]

    encoder = Encoder(plan, names, table, state, rows, kept)
    encoded = set(encoder.names).intersection(names)
    if encoded and len(np.unique(rows.folds)) == 2 and not rows.is_forward:
        warnings.append("With two folds, validation has no third to take target encodings from. Use three or more.")
    inputs, matrix, texts = read_inputs(job.model, selection, table, chosen, kept, rows, weights, task)
    give_back_memory()
    places = [place for place, column in enumerate(inputs) if column.name in encoded]
    whole = DesignMatrix(inputs, matrix, rows, places, encoder.columns, texts).whole(task, weights)
    return whole, np.arange(table.rows, dtype=np.int32) if kept is None else kept


def _chosen_labels(labels: Floats, is_chosen: Flags, target: str) -> Floats:
    """To the model, a row that `model.where` leaves out is one without a label."""
    labels = np.where(is_chosen, labels, np.nan)
    if not len(known := labels[~np.isnan(labels)]):
        raise InputError("model.where: no labelled training row meets this condition. Loosen it.")
    if known.min() == known.max():
        raise InputError(
            f'model.where: the rows that meet this condition all have one value of "{target}", so there is nothing to '
            "learn. Loosen it."
        )
    return labels


def validation_folds(whole: Fold, exposure: str | None = None) -> list[Fold]:
    """Of what `read_rows` gave."""
    return [_as_it_stood(replace(whole, split=split), exposure) for split in whole.source.rows.splits(whole.split)]


def _as_it_stood(fold: Fold, exposure: str | None) -> Fold:
    """Fitted also on the rows whose labels were replaced after its block began, with those that they had then."""
    if not (earlier := fold.source.rows.held_beside(fold.split.allowed)):
        return fold
    exposures = floats(earlier.columns[exposure]) if exposure else None
    labels, known = rates_and_weights(earlier.labels, None, exposures)[0], fold.labels[~np.isnan(fold.labels)]
    # A label that no row ends with may be a slip that the learner would refuse.
    is_possible = np.isin(labels, known) if fold.task.class_count else (known.min() <= labels) & (labels <= known.max())
    is_usable = is_possible & (earlier.places >= 0) & ~np.isnan(fold.labels[earlier.places])
    places, relabelled = earlier.places[is_usable], fold.labels.copy()
    relabelled[places] = labels[is_usable]
    return replace(fold, labels=relabelled).fitting_on(np.union1d(fold.fitted, places).astype(np.int32))


def _usual_budget() -> int:
    """Half of the machine's memory, or of its container's."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory // 2


def _rows_within(budget: int, width: int) -> int:
    return budget // (_BYTES_A_VALUE * width + _BYTES_A_ROW)


def balanced_sample(labels: Floats, task: Task, most: int, seed: int) -> tuple[Ids, Floats]:
    """About `most` labelled rows, and how many rows each stands for.

    Classes share the room equally, and one that needs less is kept whole. For amounts they are zero and the rest.
    """
    if most < FEWEST_SAMPLED:
        raise InputError(f"model.memory: this holds under {FEWEST_SAMPLED} rows. Give more, like 4GB.")
    known = ids(~np.isnan(labels))
    classes = (labels[known] if task.class_count else labels[known] != 0).astype(np.int8)
    counts, room = np.bincount(classes), float(most)
    rates = np.ones(len(counts))
    for done, label in enumerate(np.argsort(counts)):
        taken = min(counts[label], room / (len(counts) - done))
        rates[label], room = taken / max(counts[label], 1), room - taken
    # Hashed twice. Folds hash the id once, and where that is the row's number, some would get none of the sample.
    chosen = hashing.seeded(seed, hashing.seeded(seed, known.astype(np.uint64))) <= rates[classes] * 2.0**64
    return known[chosen], 1 / rates[classes[chosen]]
