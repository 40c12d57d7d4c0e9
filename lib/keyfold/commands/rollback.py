"""`keyfold rollback`: makes an earlier run current. It removes nothing, so it can be undone."""

from contextlib import suppress

from keyfold.config.load import JobFile
from keyfold.errors import InputError, listing
from keyfold.store.manifest import Manifest
from keyfold.store.runs import DamagedError, Pointer, Store


def rollback(job_file: JobFile, run: str | None = None) -> Manifest:
    """To `run`, or else to the kept run before the current one. Where the pointer is lost, to the newest run."""
    job_file.faults.raise_any()
    store = Store.of(job_file)
    if not store.finished_runs():
        store.published()  # It says why there is none.
    with store.locked() as confirm_held:
        stored, pointer = store.stored_pointer(), None
        with suppress(DamagedError):
            pointer = store.parse_pointer(stored)
        kept = earlier = store.finished_runs()
        if pointer:  # Damaged runs are dropped.
            earlier = [name for name in pointer.kept[: pointer.kept.index(pointer.current)] if name in kept]
            kept = [name for name in pointer.kept if name in kept]
        if run is None and not earlier:
            raise InputError("no run before the current one is kept. Raise `keep` to keep more in future.")
        if run is None and pointer and pointer.current in kept:
            _refuse_to_stop_predictions(store, pointer.current, earlier[-1], kept)
        if (run := run or earlier[-1]) not in kept:
            raise InputError(f'no kept run is named "{run}". Choose from {listing(kept)}.')
        names = (
            {name: at for name, at in pointer.names.items() if store.has(at)} if pointer else store.names_among(kept)
        )
        confirm_held()
        store.point(Pointer(current=run, kept=kept, names=names), replacing=stored)
        return store.manifest(run)


def _refuse_to_stop_predictions(store: Store, current: str, earlier: str, kept: list[str]) -> None:
    """Each later `append` would succeed, and its rows would never get a prediction."""
    is_scheduled = any(store.manifest(run).history.appends for run in kept)
    if is_scheduled and store.manifest(current).model and not store.manifest(earlier).model:
        raise InputError(
            "the run before the current one has no model, so `append` would write rows without predictions. "
            f"To go back all the same, name that run, {earlier}."
        )
