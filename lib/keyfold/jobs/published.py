"""What is published, for a command that builds on it."""

from keyfold.config.job import Role
from keyfold.config.load import JobFile
from keyfold.engine.state import Layer
from keyfold.errors import InputError
from keyfold.io.inputs import Types
from keyfold.io.manifest import FeatureTables, Manifest
from keyfold.io.store import Store


def published_for(job_file: JobFile) -> Manifest:
    """The current run, if its features are the ones that the job defines."""
    job_file.faults.raise_any()
    store = Store.of(job_file)
    if (manifest := store.current()) is None:
        raise InputError(f"nothing is published in {store.root} yet. Run `keyfold features` or `keyfold run` first.")
    if changed := manifest.features.differences_from(job_file.job):
        raise InputError(
            f"{job_file.faults.file}: {' and '.join(changed)} changed since the features were published. "
            "Run `keyfold run` to build them again."
        )
    return manifest


def saved_types(store: Store, tables: FeatureTables) -> dict[Role, Types]:
    layer = Layer(store.folder(tables.run) / "state")
    return {role: layer.types(role) for role in tables.rows}
