"""Validates a model on the published features, sets it beside its baselines, then fits the final one."""

from dataclasses import replace

import numpy as np

from keyfold.config.job import Job
from keyfold.engine.state.state import State
from keyfold.errors import InputError
from keyfold.plan.assumptions import assumptions
from keyfold.plan.plan import Plan
from keyfold.progress import Progress
from keyfold.training import judging
from keyfold.training.baselines import constant_baseline, raw_baseline
from keyfold.training.folds import Fold
from keyfold.training.learners import learner_for
from keyfold.training.learners.base import Learner
from keyfold.training.learners.narrowing import Narrowed, OnColumns
from keyfold.training.matrix import give_back_memory
from keyfold.training.metrics import HIGHER_IS_BETTER
from keyfold.training.predictor import ModelFacts, Predictor, label_names
from keyfold.training.reading import read_rows, validation_folds
from keyfold.training.result import Result
from keyfold.training.screening.reading import screener_for
from keyfold.training.selection import Selection
from keyfold.training.suspects import suspects
from keyfold.training.tables import PublishedTable
from keyfold.training.where import rows_where


def train(
    job: Job,
    plan: Plan,
    selection: Selection,
    table: PublishedTable,
    test: PublishedTable | None,
    state: State,
    progress: Progress,
) -> Result:
    warnings = list(selection.warnings)
    with progress.stage("Reading the features"):
        is_chosen = rows_where(job.model.where, table) if job.model.where else None
        whole, rows = read_rows(job, plan, selection, table, state, is_chosen, warnings)
        folds = _folds(job, whole, warnings)
    task = whole.task

    with progress.stage("Screening the columns"):
        screener = screener_for(job, plan, whole, rows, table, test)
        screening = screener.screen(whole.matrix(), whole.fitted)

    def screened(learner: Learner) -> Learner:
        return Narrowed(learner, screener.choose) if job.model.screen.drop else learner

    with progress.stage(f"Validating on {len(folds)} folds") as advance:
        validated = screened(learner_for(job.model)).validate([replace(fold, advance=advance) for fold in folds])
    give_back_memory()
    by_fold = {name: judging.fold_scores(name, folds, validated.predictions) for name in task.metrics}
    baselines, notes = [constant_baseline(folds, by_fold[task.metric])], []
    raw = [place for place, model_input in enumerate(whole.inputs) if model_input.source in selection.raw]
    if 0 < len(raw) < len(whole.columns):
        with progress.stage("Validating on the raw columns") as advance:
            on_raw = [replace(fold.using(raw), advance=advance) for fold in folds]
            baseline, is_default = raw_baseline(
                job.model, screened, on_raw, by_fold[task.metric], validated.merit(folds)
            )
        baselines.append(baseline)
        notes += ["On the raw columns, the default LightGBM did better than the job's model."] * is_default
    with progress.stage("Fitting the final model", validated.rounds) as advance:
        model = validated.learner.fit(replace(whole, advance=advance))

    give_back_memory()
    importances = model.importances(len(whole.columns))
    warnings += suspects(folds[-1], importances)
    if validated.rounds == job.model.max_rounds:
        warnings.append(f"The score still improved at round {validated.rounds}. Raise `model.max_rounds` for more.")
    threshold = judging.threshold_of(folds, validated.predictions) if task.kind == "binary" else None
    inputs, names = whole.inputs, [model_input.name for model_input in whole.inputs]
    if isinstance(model, OnColumns):  # The saved model need not be given the columns that it does without.
        inputs, model = [inputs[place] for place in model.columns], model.model
    facts = ModelFacts(
        definition=job.definition(),
        inputs=inputs,
        labels=label_names(job, task, table),
        threshold=threshold if task.decides else None,
        says_label=task.decides,
        exposure=selection.exposure,
        link=task.link,
    )
    return Result(
        whole=whole,
        rows=rows,
        is_chosen=is_chosen,
        folds=folds,
        out_of_fold=validated.out_of_fold(folds),
        scores={name: score for name, each in by_fold.items() if (score := judging.summed_up(each))},
        baselines=baselines,
        verdict=" ".join([judging.verdict(baselines), *notes]),
        assumptions=assumptions(plan),
        warnings=warnings,
        rounds=validated.rounds,
        curve=validated.curve,
        tuned=validated.tuned,
        importances={names[place]: importances[place] for place in np.argsort(-importances, kind="stable")},
        threshold=threshold,
        screening=screening,
        predictor=Predictor(facts, model),
    )


def _folds(job: Job, whole: Fold, warnings: list[str]) -> list[Fold]:
    folds, metric = validation_folds(whole, job.data.exposure), whole.task.metric
    if not folds:
        raise InputError(_why_no_folds(job))
    needs_both = metric in HIGHER_IS_BETTER and metric != "accuracy"
    if needs_both and (alike := sum(np.ptp(fold.labels[fold.validated]) == 0 for fold in folds)):
        if alike == len(folds):
            raise InputError(f"every fold holds one class only, so {metric} is undefined. Use fewer or other folds.")
        warnings.append(
            f"{alike} of {len(folds)} folds hold one class only, and say little or nothing of the {metric}."
        )
    return folds


def _why_no_folds(job: Job) -> str:
    if job.model.where and job.folds.kind == "forward":
        return (
            "model.where: no block of forward validation has both rows that meet this condition and earlier ones to "
            "fit on. The blocks cover the later half of all labelled rows. Loosen it, or raise `folds.count`."
        )
    if job.model.where:
        return "model.where: the labelled rows that meet this condition are all in one fold. Loosen it."
    if job.data.snapshots:
        return (
            "data.snapshots: no labelled cut-off comes after the end of another's horizon, so none can be validated. "
            "Give an earlier `start` or a shorter `horizon`."
        )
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
