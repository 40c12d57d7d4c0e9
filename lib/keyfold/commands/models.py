"""Named models: `keyfold promote`, `keyfold forget`, and what a challenger must have in common with the job."""

import re
from collections.abc import Iterator

from keyfold.commands.serving import Served, find_model, job_of, left_behind, state_for, with_paths_of
from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.config.tables import Role, place_of
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError, listing
from keyfold.io.location import Location
from keyfold.io.sources import would_find
from keyfold.progress import Progress
from keyfold.store.catalog import of_role
from keyfold.store.listing import Listing
from keyfold.store.manifest import CURRENT, RUN_NAME, Manifest, ModelState
from keyfold.store.runs import Draft, Store


def promote(job_file: JobFile, model: str, runner: Runner, progress: Progress) -> Manifest:
    """Makes a kept model the current one. Returns the run as that model sees it."""
    store = _published_store(job_file)
    with store.writing() as draft:
        before = store.published()
        chosen = find_model(store, before, model)
        state, is_behind = state_for(store, before, chosen)
        if state.problem:
            raise left_behind(state, f'the model "{model}"')
        if chosen == before.model:
            progress.note("That model is the current one already.")
            return before.seen_by(chosen)
        if is_behind:
            served = Served(job_of(state, job_file, before), before.seen_by(chosen, state), before, is_behind)
            state = _caught_up(served, draft, runner, progress)
        named = {each.features_run for each in store.named().values()}
        states = {run: kept for run, kept in before.states.items() if run in named}
        states |= {chosen.features_run: state} if state.features.run != before.features.run else {}
        after = draft.publish("promote", job_file.job, {}, job=before.job, models={CURRENT: chosen}, states=states)
        return after.seen_by(chosen)


def forget(job_file: JobFile, name: str) -> Manifest:
    """Takes a model's name away. Its files go, unless it is the current model or its run is among the kept ones."""
    store = _published_store(job_file)
    with store.writing() as draft:
        pointer = draft.started_from
        assert pointer
        if name not in pointer.names:
            remedy = f"Choose from {listing([*pointer.names])}" if pointer.names else "No model has a name"
            raise InputError(f'no model is named "{name}". {remedy}.')
        draft.point(
            pointer.model_copy(update={"names": {each: run for each, run in pointer.names.items() if each != name}})
        )
        return store.manifest(pointer.current)


def _published_store(job_file: JobFile) -> Store:
    job_file.faults.raise_any()
    (store := Store.of(job_file)).published()  # It says why there is nothing, before a lock would make the folder.
    return store


def _caught_up(served: Served, draft: Draft, runner: Runner, progress: Progress) -> ModelState:
    from keyfold.engine.datasets import Context  # The engine takes most of a second to import.

    folder = f"states/{served.manifest.features.run}"
    saved = served.open(Context(runner, progress, draft.folder / "scratch"), draft.folder / folder)
    job = served.job_file.job.model_dump(mode="json")
    return ModelState(job=job, features=served.manifest.features, state=draft.commit(saved.catalog, folder))


def check_name(name: str | None) -> None:
    if name is None:
        return
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InputError(f'"{name}" cannot name a model. Use up to 64 letters, digits, dots, dashes and underscores.')
    if name == CURRENT or re.fullmatch(RUN_NAME, name):
        raise InputError(f'"{name}" already stands for the current model or for a run. Choose another name.')


def check_challenger(job_file: JobFile, name: str, before: Manifest | None, inputs: Listing) -> None:
    """All of a job's models see the same rows, so a challenger with other inputs would change the current one's."""
    if not (before and before.model):
        return
    store = Store.of(job_file)
    staying = [before.model, *(model for each, model in store.named().items() if each != name)]
    states = (state_for(store, before, model)[0] for model in staying)
    moved = [role for state in states for role in _with_other_files(state, job_file, inputs)]
    if side := next((role for role in moved if "join[" in role), None):
        raise InputError(
            f"`{place_of(side)}` has another table than in the published job, and a named model shares the current "
            "one's. If the table has moved, run `keyfold append` with this job first. If it is another table, "
            "keep the earlier join and add this one."
        )
    is_read_alike = before.features.was_read_as(job_file.job)
    has_same_snapshots = _snapshots_of(job_file.job) == _snapshots_of(Job.model_validate(before.job | {"model": {}}))
    places = [*map(place_of, moved)] if has_same_snapshots else ["data.snapshots"]
    if other := places or ([] if is_read_alike else ["data.where` or `data.csv"]):
        raise InputError(
            f"`{other[0]}` differs from the published job's, and a named model shares the current one's rows. "
            "Choose the rows to fit on with `model.where`, or give this job an `output` of its own."
        )


def _with_other_files(state: ModelState, job_file: JobFile, inputs: Listing) -> Iterator[Role]:
    """The tables of a state that would lose or gain files if it went by this job's paths."""
    moved = with_paths_of(job_file.job.model_dump(mode="json"), state.job)
    were, are = (Job.model_validate(job | {"model": {}}).paths() for job in (state.job, moved))
    listed = {chunk.path for chunk in inputs.chunks}
    for role in (role for role, path in were.items() if role != "test" and path != are.get(role, path)):
        held = of_role(role, Store.of(job_file).catalog(state.state).chunks)
        was = Location.parse(were[role], job_file.folder)
        # Days that are still to be appended lie under both paths. If none does, the path was from another folder.
        are_under_both = {would_find(was, chunk.source.location) for chunk in of_role(role, inputs.chunks)}
        if len(are_under_both) > 1 or any(chunk.path not in listed for chunk in held):
            yield role


def _snapshots_of(job: Job) -> object:
    snapshots = job.data.snapshots
    return snapshots and (snapshots, job.tables[snapshots.table].model_dump(include={"time", "where", "id", "version"}))
