"""Validates a model on the published features, sets it beside its baselines, then fits the final one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from keyfold.config.job import Job
from keyfold.engine.kernel import Ids
from keyfold.engine.state import Layer
from keyfold.errors import InputError
from keyfold.features.blueprint import Blueprint
from keyfold.features.target import TargetEncoding
from keyfold.io.manifest import Baseline
from keyfold.progress import Progress
from keyfold.training import judging, reading
from keyfold.training.folds import Fold
from keyfold.training.learners import learner_for
from keyfold.training.learners.base import Constant, Validated
from keyfold.training.learners.narrowing import Narrowed, OnColumns
from keyfold.training.matrix import fit_inputs, give_back_memory, read_matrix
from keyfold.training.predictor import ModelFacts, Predictor, label_names
from keyfold.training.result import Result
from keyfold.training.screening.reading import screener_for
from keyfold.training.selection import Selection, named
from keyfold.training.splits import Encoder, LabelledRows
from keyfold.training.suspects import suspects
from keyfold.training.tables import PublishedTable
from keyfold.training.task import task_for


def train(
    job: Job,
    blueprint: Blueprint,
    selection: Selection,
    table: PublishedTable,
    test: PublishedTable | None,
    layer: Layer,
    progress: Progress,
) -> Result:
    warnings = list(selection.warnings)
    with progress.stage("Reading the features"):
        whole, rows = _read(job, blueprint, selection, table, layer, warnings)
        folds = _folds(job, whole, warnings)
    task = whole.task

    with progress.stage("Screening the columns"):
        screener = screener_for(job, whole, rows, table, test)
        screening = screener.screen(whole.matrix(), whole.fitted)
    learner = learner_for(job.model)
    if job.model.screen.drop:
        learner = Narrowed(learner, screener.choose)

    with progress.stage(f"Validating on {len(folds)} folds") as advance:
        validated = learner.validate([replace(fold, advance=advance) for fold in folds])
    give_back_memory()
    by_fold = {name: judging.fold_scores(name, folds, validated.predictions) for name in task.metrics}
    baselines = list(_baselines(validated, folds, by_fold[task.metric], selection, progress))
    with progress.stage("Fitting the final model", validated.rounds) as advance:
        model = validated.learner.fit(replace(whole, advance=advance))

    give_back_memory()
    importances = model.importances(len(whole.columns))
    warnings += suspects(folds[-1], importances)
    if validated.rounds == job.model.max_rounds:
        warnings.append(f"The score still improved at round {validated.rounds}. Raise `model.max_rounds` for more.")
    threshold = judging.threshold_of(folds, validated.predictions) if task.kind == "binary" else None
    inputs = whole.inputs
    if isinstance(model, OnColumns):  # The saved model need not be given the columns that it does without.
        inputs, model = [inputs[place] for place in model.columns], model.model
    facts = ModelFacts(
        definition=job.definition(),
        inputs=inputs,
        labels=label_names(job, task, table),
        threshold=threshold if task.metric == "f1" else None,
        says_label=task.metric == "f1",
        exposure=selection.exposure,
    )
    return Result(
        whole=whole,
        rows=rows,
        folds=folds,
        out_of_fold=validated.out_of_fold(folds),
        scores={name: score for name, own in by_fold.items() if (score := judging.summed_up(own))},
        baselines=baselines,
        verdict=judging.verdict(baselines),
        warnings=warnings,
        rounds=validated.rounds,
        curve=validated.curve,
        tuned=validated.tuned,
        importances={selection.names[place]: importances[place] for place in np.argsort(-importances, kind="stable")},
        threshold=threshold,
        screening=screening,
        predictor=Predictor(facts, model),
    )


def _read(
    job: Job, blueprint: Blueprint, selection: Selection, table: PublishedTable, layer: Layer, warnings: list[str]
) -> tuple[Fold, Ids]:
    data, names, labelling = job.data, selection.names, blueprint.reader.labelling
    rows = LabelledRows.read(table, labelling, layer.facts().totals)
    labels, weights, kept = rows.labels, None, None
    task = task_for(job, known := labels[~np.isnan(labels)], labelling.target.classes)
    ends = known.min(), known.max()
    if task.kind == "amount" and not (job.model.objective or data.exposure) and np.isin(known, ends).all():
        warnings.append(
            f'"{data.target}" holds only {ends[0]:g} and {ends[1]:g}, and is taken as an amount. '
            f"For the probability of {ends[1]:g}, set `data.positive: {ends[1]:g}`."
        )
    if data.weight:
        weights = reading.read_sizes(table, "data.weight", data.weight, labels)
    if data.exposure:
        exposures = reading.read_sizes(table, "data.exposure", data.exposure, labels)
        if unexposed := np.count_nonzero(np.nan_to_num(labels[exposures == 0])):
            warnings.append(f"Rows with an amount but no exposure are left out: {unexposed:,} of them.")
        labels = labels / np.where(exposures > 0, exposures, np.nan)
        weights = exposures if weights is None else weights * exposures
    if weights is not None:
        if not weights[~np.isnan(labels)].any():
            raise InputError("every labelled row has a weight or an exposure of 0. Check `data`.")
        labels = np.where(weights > 0, labels, np.nan)
    rows = replace(rows, labels=labels)

    budget = job.model.memory or reading.usual_budget()
    if table.rows > (most := reading.rows_within(budget, len(names))):
        kept, stands_for = reading.sample(labels, task, most, job.model.seed)
        rows, weights = rows.take(kept), stands_for * (1 if weights is None else weights[kept])
        warnings.append(
            f"To stay within {budget / 1e9:.3g} GB, the model is fitted and validated on a sample of {len(kept):,} of "
            f"the {table.rows:,} rows, which favours rare classes and is weighted back. Raise `model.memory` for more."
        )

    encodings = [own for own in blueprint.features if isinstance(own, TargetEncoding) and own.name in names]
    if encodings and len(rows.totals.folds) == 2 and not rows.is_forward:
        warnings.append("With two folds, validation has no third to take target encodings from. Use three or more.")
    encoder = Encoder(encodings, table, layer, rows, kept)
    inputs = fit_inputs(table, names, named(job.model.categories, names))
    inputs = [own.model_copy(update={"about": selection.about.get(own.name)}) for own in inputs]
    matrix = read_matrix(table, inputs, kept)
    give_back_memory()
    source = reading.PublishedRows(inputs, matrix, rows, encoder, {names.index(own.name): b"" for own in encodings})
    whole = Fold(source, task, rows.whole(), rows.labels, weights, np.arange(len(names), dtype=np.int32))
    return whole, np.arange(table.rows, dtype=np.int32) if kept is None else kept


def _folds(job: Job, whole: Fold, warnings: list[str]) -> list[Fold]:
    folds, metric = [replace(whole, split=split) for split in whole.source.splits(whole.split)], whole.task.metric
    if not folds:
        raise InputError(_why_no_folds(job))
    if metric in ("auc", "gini", "f1") and (alike := sum(np.ptp(own.labels[own.validated]) == 0 for own in folds)):
        if alike == len(folds):
            raise InputError(f"every fold holds one class only, so {metric} is undefined. Use fewer or other folds.")
        warnings.append(
            f"{alike} of {len(folds)} folds hold one class only, and say little or nothing of the {metric}."
        )
    return folds


def _why_no_folds(job: Job) -> str:
    if job.folds.kind == "forward":
        return (
            "no label is known early enough to predict later rows from. "
            "Check `data.time`, and that `folds.gap` and `data.label_delay` are shorter than the table's span."
        )
    if job.data.id and job.folds.kind in ("random", "stratified"):
        return (
            f'data.id: all labelled rows are in one fold, since folds follow the id and "{job.data.id}" has too few '
            "values. Name a column that tells rows apart, or no id."
        )
    return "all labelled rows are in one fold, which leaves none to validate on. Check `folds`."


def _baselines(
    model: Validated, folds: Sequence[Fold], scores: Sequence[float], selection: Selection, progress: Progress
) -> Iterator[Baseline]:
    constants = [Constant.of(fold).repeated(len(fold.validated)) for fold in folds]
    yield judging.compare(judging.CONSTANT, folds, scores, constants)
    if 0 < len(selection.raw) < len(selection.names):
        with progress.stage("Validating on the raw columns") as advance:
            raw = model.learner.validate([replace(fold.using(selection.raw), advance=advance) for fold in folds])
        is_cut_short = 0 < model.merit(folds) - raw.merit(folds) < judging.LATE_GAINS_TO_COME * raw.late_gain
        baseline = judging.compare(judging.RAW, folds, scores, raw.predictions)
        yield baseline.model_copy(update={"is_cut_short": is_cut_short})
