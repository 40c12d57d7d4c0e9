"""`keyfold train`: validates and fits on the published features, and publishes the model and its predictions."""

from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa

from keyfold.commands.comparing.comparison import with_current
from keyfold.commands.comparing.kept_model import KeptModel
from keyfold.commands.comparing.later_rows import LaterRows
from keyfold.commands.models import check_name
from keyfold.commands.published import open_state, published_for
from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.driver.saved_state import SavedState
from keyfold.engine.kernels.arrays import floats
from keyfold.errors import InputError
from keyfold.io import catalog
from keyfold.io.location import Location
from keyfold.io.parquet import part_name, write_table
from keyfold.io.sources import find_files, is_frame
from keyfold.monitoring.live_scores import Outcomes
from keyfold.monitoring.prediction_log import PredictionLog
from keyfold.plan.plan import compile_plan
from keyfold.progress import Progress, Stopwatch
from keyfold.report.page import report
from keyfold.runners.in_process import usable_cores
from keyfold.store.catalog import of_role
from keyfold.store.listing import compare
from keyfold.store.manifest import FeatureTables, Manifest, ModelState, TrainedModel
from keyfold.store.runs import Draft, Store
from keyfold.training import trainer
from keyfold.training.matrix import columns_of
from keyfold.training.predictor import LABEL, Predictor
from keyfold.training.result import Result
from keyfold.training.selection import check_model_section, select_inputs
from keyfold.training.tables import PublishedTable
from keyfold.training.where import save_left_out

IMPORTANCES_IN_MANIFEST = 20


def train(job_file: JobFile, progress: Progress, name: str | None = None) -> Manifest:
    """A model with a `name` is kept beside the current one. Returns the run as the new model sees it."""
    progress, store = Stopwatch(progress), Store.of(job_file)
    check_name(name)
    job_file.require_target()
    published_for(job_file)
    with store.writing() as draft:
        before = published_for(job_file)  # Read again, now that no other run can replace it.
        if _inputs_changed(job_file, before.features):
            progress.note("The inputs changed since the features were built. `keyfold run` would use the new rows.")
        model = retrain(job_file, before, draft, progress, name)
        return publish_model(draft, "train", job_file.job, progress, model).seen_by(model)


def publish_model(draft: Draft, command: str, job: Job, progress: Stopwatch, model: TrainedModel) -> Manifest:
    """Beside tables that an earlier run built. The state of a model that it replaces is no longer kept up."""
    before, models, states = draft.before, draft.models_with(model), dict[str, ModelState]()
    assert before
    for each in (draft.store.named() | models).values():
        is_of_current_tables = each is model and each.features_run != before.features.run
        state = before.state_of(before.model if is_of_current_tables else each)
        states |= {each.features_run: state} if state.features.run != before.features.run else {}
    is_latest_job = not before.features.differences_from(job)
    dumped = job.model_dump(mode="json") if is_latest_job else before.job
    return draft.publish(command, job, progress.seconds, job=dumped, models=models, states=states)


def _inputs_changed(job_file: JobFile, tables: FeatureTables) -> bool:
    """Training needs no input, so one that is out of reach is passed over, as is a catalog table."""
    outputs, changed = Store.of(job_file).own_folders, not tables.was_read_as(job_file.job)
    built = Store.of(job_file).catalog(tables).chunks
    for role, path in job_file.job.paths().items():
        with suppress(InputError, OSError):
            if not (catalog.is_table(path) or is_frame(path)):
                files = [(role, file) for file in find_files(Location.parse(path, job_file.folder), outputs)]
                changed |= bool(compare(of_role(role, built), files))
    return changed


def retrain(
    job_file: JobFile, before: Manifest, draft: Draft, progress: Progress, name: str | None = None
) -> TrainedModel:
    """A model for tables that an earlier run built."""
    saved = open_state(job_file, before, as_built=True)
    check_model_section(job_file.job, compile_plan(job_file, saved.catalog.types), job_file.faults)
    job_file.faults.raise_any()
    return build_model(saved, before.features, draft, progress, name)


def build_model(
    saved: SavedState, tables: FeatureTables, draft: Draft, progress: Progress, name: str | None = None
) -> TrainedModel:
    """`saved` is the state that the tables were built from."""
    folder, plan, job = draft.store.folder(tables.run), saved.plan, saved.plan.job
    selection = select_inputs(job, plan)
    if not selection.names:
        raise InputError("no column is left for the model. Add features, or take some out of `model.drop`.")
    table = {role: PublishedTable(folder / role, rows) for role, rows in tables.rows.items()}
    result = trainer.train(job, plan, selection, table["train"], table.get("test"), saved.state, progress)

    with progress.stage("Predicting"):
        result.predictor.save(draft.folder / "model")
        importances = {"feature": list(result.importances), "importance": list(result.importances.values())}
        write_table(pa.table(importances), draft.folder / "model" / "importances.parquet")
        _write_out_of_fold(job, table["train"], result, draft.folder / "out-of-fold")
        if result.is_chosen is not None:
            save_left_out(result.is_chosen, table["train"], draft.folder)
        if "test" in table:
            _write_predictions(job, table["test"], result.predictor, draft.folder / "predictions")
    comparison = None
    if draft.before and draft.before.model:
        with progress.stage("Comparing with the current model"):
            fitted = KeptModel(draft.store, draft.run, tables, saved, result.predictor.facts.threshold)
            later = LaterRows(plan.job_file, draft.folder / "scratch" / "comparison")
            comparison = with_current(fitted, draft.before.model, later)
    with progress.stage("Writing the report"):
        live = Outcomes(PredictionLog.of(draft.store, job, tables)).by_period(result.task.metric)
        (draft.folder / "report.html").write(report(draft.run, job, plan, table, result, live, comparison).encode())
    return TrainedModel(
        run=draft.run,
        name=name,
        features_run=tables.run,
        comparison=comparison,
        settings=job.model.model_dump(mode="json"),
        metric=result.task.metric,
        scores=result.scores,
        baselines=list(result.baselines),
        verdict=result.verdict,
        assumptions=result.assumptions,
        warnings=list(result.warnings),
        dropped=list(result.screening.dropped),
        flagged=result.screening.flagged,
        rounds=result.rounds,
        tuned=dict(result.tuned),
        threshold=result.predictor.facts.threshold,
        importances=dict(islice(result.importances.items(), IMPORTANCES_IN_MANIFEST)),
    )


def _write_out_of_fold(job: Job, table: PublishedTable, result: Result, folder: Location) -> None:
    data, start = job.data, 0
    shown = [name for name in (*data.naming, job.folds.published_as, data.target, data.weight, data.exposure) if name]
    renamed = result.predictor.renamed(table.schema.names)
    for number, part in enumerate(table.parts(shown)):
        read = slice(*np.searchsorted(result.rows, [start, start + len(part)]))
        predictions = np.full((len(part), *result.out_of_fold.shape[1:]), np.nan)
        predictions[result.rows[read] - start] = result.out_of_fold[read]
        columns, start = columns_of(part), start + len(part)
        if data.exposure:
            predictions *= floats(columns[data.exposure])
        made = result.predictor.columns(predictions)
        made.pop(LABEL, None)  # The threshold was chosen on these very rows.
        kept = {renamed[name] if name in made else name: column for name, column in columns.items()}
        write_table(pa.table(kept | made), folder / part_name(number))


def _write_predictions(job: Job, table: PublishedTable, predictor: Predictor, folder: Location) -> None:
    ids = job.data.naming
    for number, part in enumerate(table.parts([*ids, *predictor.needs])):
        predictions = predictor.predict(columns_of(part), usable_cores())
        write_table(pa.table({name: part[name] for name in ids} | predictions), folder / part_name(number))
