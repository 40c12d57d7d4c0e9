"""Validates a model on the published features, then fits the final one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.config.job import Job
from keyfold.engine.arrays import Array
from keyfold.engine.kernel import Floats
from keyfold.engine.labelling import Labelling
from keyfold.engine.state import Layer
from keyfold.errors import InputError
from keyfold.features.target import TargetEncoding
from keyfold.io.manifest import Score
from keyfold.progress import Progress
from keyfold.training.boosting import Booster
from keyfold.training.matrix import fit_inputs, read_matrix
from keyfold.training.metrics import METRICS
from keyfold.training.predictor import ModelFacts, Predictor
from keyfold.training.selection import named
from keyfold.training.splits import Encoder, LabelledRows, ValidationSplit
from keyfold.training.tables import PublishedTable


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    metric: str
    scores: dict[str, Score]
    rounds: int
    out_of_fold: Floats  # NaN for a row that no split validated.
    importances: pa.Table


def train(
    job: Job,
    table: PublishedTable,
    names: Sequence[str],
    encodings: Sequence[TargetEncoding],
    labelling: Labelling,
    layer: Layer,
    progress: Progress,
) -> Fitted:
    totals = layer.facts().totals
    metrics = [name for name, metric in METRICS.items() if totals.labels_are_binary or metric.for_amounts]
    metric = job.model.metric or ("auc" if totals.labels_are_binary else "rmse")
    if metric not in metrics:
        raise InputError(
            f'model.metric: {metric} needs a target of 0 and 1, and "{job.data.target}" has other values. '
            f"Choose from {', '.join(metrics)}."
        )

    with progress.stage("Reading the features"):
        rows = LabelledRows.read(table, labelling, totals)
        labels, splits = rows.labels, rows.splits()
        _check_splits(splits, labels, metric, progress)
        inputs = fit_inputs(table, names, named(job.model.categories, names))
        matrix = read_matrix(table, inputs)
        encodings = [encoding for encoding in encodings if encoding.name in names]
        encoder = Encoder(encodings, table, layer, rows)
    if encodings and len(totals.folds) == 2 and not rows.is_forward:
        progress.note("With two folds, validation has no third to take target encodings from. Use three or more.")

    def matrix_seeing(allowed: Array | None) -> Array:
        for name, values in encoder.columns(allowed):
            matrix[:, names.index(name)] = values
        return matrix

    objective = "binary" if totals.labels_are_binary else "l1" if metric == "mae" else "l2"
    booster = Booster(job.model, inputs, objective)
    with progress.stage(f"Validating on {len(splits)} folds") as advance:
        validated = booster.validate(
            lambda split: matrix_seeing(split.allowed), labels, splits, METRICS[metric], advance
        )
    if validated.rounds == job.model.max_rounds:
        progress.note(f"The score still improved at {validated.rounds} rounds. Raise `model.max_rounds` for more.")
    with progress.stage("Fitting the final model", validated.rounds) as advance:
        final = booster.fit(matrix_seeing(None), labels, validated.rounds, advance)

    out_of_fold = np.full(len(labels), np.nan)
    for split, predictions in zip(splits, validated.predictions, strict=True):
        out_of_fold[split.validated] = predictions
    gain = final.feature_importance("gain")
    importances = {"feature": names, "gain": gain / (gain.sum() or 1), "splits": final.feature_importance("split")}
    return Fitted(
        predictor=Predictor(ModelFacts(definition=job.definition(), inputs=inputs), final.model_to_string()),
        metric=metric,
        scores={name: score for name in metrics if (score := _score(name, splits, labels, out_of_fold))},
        rounds=validated.rounds,
        out_of_fold=out_of_fold,
        importances=pa.table(importances).sort_by([("gain", "descending")]),
    )


def _check_splits(splits: Sequence[ValidationSplit], labels: Floats, metric: str, progress: Progress) -> None:
    if not splits:
        raise InputError("all labelled rows are in one fold, which leaves none to validate on. Check `folds`.")
    if metric in ("auc", "gini") and (alike := sum(np.ptp(labels[split.validated]) == 0 for split in splits)):
        if alike == len(splits):
            raise InputError(f"every fold holds one class only, so {metric} is undefined. Use fewer or other folds.")
        progress.note(f"{alike} of {len(splits)} folds hold one class only, and are left out of the {metric}.")


def _score(metric: str, splits: Sequence[ValidationSplit], labels: Floats, predictions: Floats) -> Score | None:
    scores = [METRICS[metric].score(labels[split.validated], predictions[split.validated], None) for split in splits]
    if not (defined := [score for score in scores if not np.isnan(score)]):
        return None
    spread = float(np.std(defined, ddof=1)) if len(defined) > 1 else 0.0
    return Score(mean=float(np.mean(defined)), spread=spread, splits=defined)
