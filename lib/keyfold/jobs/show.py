"""`keyfold show`: what is published now."""

from typing import Any

from keyfold.config.load import JobFile
from keyfold.errors import InputError
from keyfold.io.manifest import Manifest
from keyfold.io.store import Store


def show(job_file: JobFile) -> dict[str, Any]:
    job_file.faults.raise_any()
    store = Store.of(job_file)
    if (manifest := store.current()) is None:
        raise InputError(f"nothing is published in {store.root} yet. Run `keyfold features` or `keyfold run` first.")
    return overview(store, manifest)


def overview(store: Store, manifest: Manifest) -> dict[str, Any]:
    tables, model = manifest.features, manifest.model
    paths = {str(role): store.folder(tables.run) / role for role in tables.rows}
    if model:
        paths["model"] = store.folder(model.run) / "model"
        paths["importances"] = paths["model"] / "importances.parquet"
    # Predictions are shown only beside the rows that they were made for.
    if model and model.features_run == tables.run:
        paths["out_of_fold"] = store.folder(model.run) / "out-of-fold"
        if "test" in tables.rows:
            paths["predictions"] = store.folder(model.run) / "predictions"
    return {
        "run": manifest.run,
        "command": manifest.command,
        "created": manifest.created,
        "rows": tables.rows,
        "features": [column.name for column in tables.columns["train"] if column.origin == "feature"],
        "paths": {name: str(path) for name, path in paths.items()},
        "metrics": {name: score.mean for name, score in model.scores.items()} if model else {},
        "model": model.model_dump(mode="json") if model else None,
        "seconds": manifest.seconds,
    }
