"""`keyfold train`: validates and fits on the published features, and publishes the model and its predictions."""

import numpy as np
import pyarrow as pa

from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.engine.arrays import to_arrow
from keyfold.engine.runners.threads import usable_cores
from keyfold.engine.state import Layer
from keyfold.errors import InputError, listing
from keyfold.features.blueprint import Blueprint, draw_up
from keyfold.features.target import TargetEncoding
from keyfold.io.location import Location
from keyfold.io.manifest import FeatureTables, Manifest, TrainedModel
from keyfold.io.parquet import part_name, write_table
from keyfold.io.store import Draft, Store
from keyfold.jobs.published import published_for
from keyfold.progress import Progress, Stopwatch
from keyfold.training.matrix import columns_of
from keyfold.training.predictor import PREDICTION, Predictor
from keyfold.training.selection import check_model_section, select_inputs
from keyfold.training.tables import PublishedTable

IMPORTANCES_IN_MANIFEST = 20


def train(job_file: JobFile, progress: Progress) -> Manifest:
    progress, store = Stopwatch(progress), Store.of(job_file)
    published_for(job_file)
    with store.writing() as draft:
        tables = published_for(job_file).features  # Read again, now that no other run can replace it.
        return draft.publish("train", job_file.job, progress.seconds, model=retrain(job_file, tables, draft, progress))


def retrain(job_file: JobFile, tables: FeatureTables, draft: Draft, progress: Progress) -> TrainedModel:
    """A model for tables that an earlier run built."""
    blueprint = draw_up(job_file, Layer(draft.store.folder(tables.run) / "state").types())
    check_model_section(job_file.job, blueprint, job_file.faults)
    job_file.faults.raise_any()
    return build_model(job_file.job, blueprint, tables, draft, progress)


def build_model(
    job: Job, blueprint: Blueprint, tables: FeatureTables, draft: Draft, progress: Progress
) -> TrainedModel:
    from keyfold.training import trainer  # LightGBM takes a second to import.

    folder = draft.store.folder(tables.run)
    blueprint = blueprint.knowing(Layer(folder / "state").findings())
    selection = select_inputs(job, blueprint)
    if selection.train_only:
        progress.note(f"The test table lacks {listing(selection.train_only)}, so the model does without.")
    if not selection.names:
        raise InputError("no column is left for the model. Add features, or take some out of `model.drop`.")
    table = {role: PublishedTable(folder / role, rows) for role, rows in tables.rows.items()}
    encodings = [feature for feature in blueprint.features if isinstance(feature, TargetEncoding)]
    fitted = trainer.train(
        job, table["train"], selection.names, encodings, blueprint.reader.labelling, Layer(folder / "state"), progress
    )

    with progress.stage("Predicting"):
        fitted.predictor.save(draft.folder / "model")
        write_table(fitted.importances, draft.folder / "model" / "importances.parquet")
        _write_out_of_fold(job, table["train"], fitted.out_of_fold, draft.folder / "out-of-fold")
        if "test" in table:
            _write_predictions(job, table["test"], fitted.predictor, draft.folder / "predictions")
    top = fitted.importances[:IMPORTANCES_IN_MANIFEST].to_pydict()
    return TrainedModel(
        run=draft.run,
        features_run=tables.run,
        settings=job.model.model_dump(mode="json"),
        metric=fitted.metric,
        scores=fitted.scores,
        rounds=fitted.rounds,
        importances=dict(zip(top["feature"], top["gain"], strict=True)),
    )


def _write_out_of_fold(job: Job, table: PublishedTable, predictions: np.ndarray, folder: Location) -> None:
    start = 0
    for number, part in enumerate(table.parts([*filter(None, [job.data.id]), job.folds.published_as, job.data.target])):
        own = predictions[start : (start := start + len(part))]
        write_table(part.append_column(PREDICTION, to_arrow(own, ~np.isnan(own))), folder / part_name(number))


def _write_predictions(job: Job, table: PublishedTable, predictor: Predictor, folder: Location) -> None:
    ids = [job.data.id] if job.data.id else []
    for number, part in enumerate(table.parts([*ids, *predictor.needs])):
        predictions = predictor.predict(columns_of(part), usable_cores())
        write_table(pa.table({name: part[name] for name in ids} | predictions), folder / part_name(number))
