"""`keyfold show`: what is published now."""

from dataclasses import asdict
from typing import Any

from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.monitoring import PREDICTION_LOG
from keyfold.store.manifest import Manifest
from keyfold.store.runs import Store


def show(job_file: JobFile) -> dict[str, Any]:
    job_file.faults.raise_any()
    store = Store.of(job_file)
    current, pointer = store.published(), store.pointer()
    kept = [store.manifest(run) for run in pointer.kept] if pointer else []
    return overview(store, current) | {
        "live": _live_scores(job_file.job, store, current),
        "runs": [_brief(run) | {"current": run.run == current.run} for run in kept],
    }


def _live_scores(job: Job, store: Store, manifest: Manifest) -> dict[str, Any] | None:
    # Looked for first, so that a job with no past predictions is spared the imports.
    if not manifest.model or not (store.root / PREDICTION_LOG).entries(recursive=False):
        return None
    from keyfold.monitoring.live_scores import live_scores
    from keyfold.monitoring.prediction_log import PredictionLog

    scores = live_scores(PredictionLog.of(store, job, manifest.features), manifest.model.metric)
    return asdict(scores) if scores else None


def _brief(manifest: Manifest) -> dict[str, Any]:
    model = manifest.model
    return {
        "run": manifest.run,
        "command": manifest.command,
        "created": manifest.created,
        "rows": manifest.features.rows,
        "appended": manifest.state.appended,
        "metric": model.metric if model else None,
        "metrics": {name: score.mean for name, score in model.scores.items()} if model else {},
    }


def overview(store: Store, manifest: Manifest) -> dict[str, Any]:
    tables, model = manifest.features, manifest.model
    paths = {str(role): store.folder(tables.run) / role for role in tables.rows}
    if model:
        paths["model"] = store.folder(model.run) / "model"
        paths["importances"] = paths["model"] / "importances.parquet"
        paths["report"] = store.folder(model.run) / "report.html"
    # Predictions are shown only beside the rows that they were made for.
    if model and model.features_run == tables.run:
        paths["out_of_fold"] = store.folder(model.run) / "out-of-fold"
        if "test" in tables.rows:
            paths["predictions"] = store.folder(model.run) / "predictions"
    return _brief(manifest) | {
        "features": [column.name for column in tables.columns["train"] if column.origin == "feature"],
        "paths": paths,
        "model": model.model_dump(mode="json") if model else None,
        "seconds": manifest.seconds,
    }
