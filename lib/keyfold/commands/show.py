"""`keyfold show`: what is published now."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.config.tables import OWN_ROLES
from keyfold.monitoring import PREDICTION_LOG
from keyfold.store.manifest import CURRENT, FeatureTables, Manifest, TrainedModel
from keyfold.store.runs import Store

if TYPE_CHECKING:
    from keyfold.monitoring.live_scores import Outcomes


def show(job_file: JobFile) -> dict[str, Any]:
    job_file.faults.raise_any()
    store = Store.of(job_file)
    current, pointer = store.past_challengers(store.published()), store.pointer()
    kept = [store.manifest(run) for run in pointer.kept] if pointer else []
    outcomes = _outcomes(job_file.job, store, current)
    live = outcomes.by_period(current.model.metric) if outcomes and current.model else None
    return overview(store, current) | {
        "live": asdict(live) if live else None,
        "models": _models(store, current.model, outcomes),
        "runs": [
            _brief(run.seen_by(run.fitted) if run.fitted else run) | {"current": run.run == current.run} for run in kept
        ],
    }


def _outcomes(job: Job, store: Store, manifest: Manifest) -> "Outcomes | None":
    # Looked for first, so that a job with no past predictions is spared the imports.
    if not (store.root / PREDICTION_LOG).entries(recursive=False):
        return None
    from keyfold.monitoring.live_scores import Outcomes
    from keyfold.monitoring.prediction_log import PredictionLog

    return Outcomes(PredictionLog.of(store, job, manifest.features))


def _models(store: Store, current: TrainedModel | None, outcomes: "Outcomes | None") -> list[dict[str, Any]]:
    """The current one, then the named ones, then the rest. Within each, the newest comes first."""
    names = ({current.run: CURRENT} if current else {}) | {model.run: name for name, model in store.named().items()}
    listed = []
    for model in store.models().values():
        fitted_in, live = store.manifest(model.run), outcomes.of_model(model, current) if outcomes else None
        has_hindsight = _sees_all_labels(fitted_in.features)
        listed.append(
            {
                "name": names.get(model.run),
                "run": model.run,
                "current": current is not None and model.run == current.run,
                "features": _features(fitted_in.features),
                "metric": model.metric,
                "validated": model.scores[model.metric].mean,
                "live": live.score if live else None,
                "live_rows": live.rows if live else 0,
                "live_rows_with_hindsight": live.backfilled_rows if live and has_hindsight else 0,
                "live_beside_current": asdict(live.beside_current) if live and live.beside_current else None,
                "comparison": model.comparison.model_dump(mode="json") if model.comparison else None,
            }
        )
    return sorted(listed, key=lambda model: (model["current"], bool(model["name"]), model["run"]), reverse=True)


def _sees_all_labels(tables: FeatureTables) -> bool:
    """Whether a full build, and so a backfill, gives a row some feature from later rows' labels."""
    entries = tables.definition["features"]
    return any("target" in entry and not any(map(entry.get, ("window", "last", "half_life"))) for entry in entries)


def _features(tables: FeatureTables) -> list[str]:
    return [column.name for column in tables.columns["train"] if column.origin == "feature"]


def _brief(manifest: Manifest) -> dict[str, Any]:
    model = manifest.model
    return {
        "run": manifest.run,
        "command": manifest.command,
        "created": manifest.created,
        "fitted_as": manifest.fitted.name if manifest.fitted else None,
        "rows": manifest.features.rows,
        "appended": manifest.state.appended,
        "input_rows": sum(manifest.state.rows.get(role, 0) for role in OWN_ROLES),  # Appended ones included.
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
        "features": _features(tables),
        "paths": paths,
        "model": model.model_dump(mode="json") if model else None,
        "challenger": model.name if model and model.name and model != store.published().model else None,
        "seconds": manifest.seconds,
    }
