"""Keeps up the state of each model that has features of its own, so that all states hold the same rows."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from keyfold.commands.published import open_state
from keyfold.commands.serving import Served, job_of, state_for
from keyfold.commands.snapshots import all_inputs
from keyfold.config.faults import Faults
from keyfold.config.load import JobFile
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.driver.changes import survey
from keyfold.driver.diff import diff
from keyfold.driver.saved_state import SavedState
from keyfold.driver.update import Update
from keyfold.engine.datasets import Context
from keyfold.engine.input.source import table_of
from keyfold.errors import InputError
from keyfold.io.location import Location
from keyfold.store.catalog import path_of
from keyfold.store.listing import LATER_BUDGET, Listing, Sources, add_digests, compare
from keyfold.store.manifest import CURRENT, Manifest, ModelState, TrainedModel
from keyfold.store.runs import Draft, Store


def state_roles(saved: SavedState) -> list[Role]:
    roles = dict.fromkeys((*saved.plan.job.paths(), *OWN_ROLES))
    return [role for role in roles if table_of(role) in saved.plan.state_tables]


def state_sources(saved: SavedState, manifest: Manifest, context: Context, holds_output: bool = False) -> Sources:
    """The inputs of a state, as they are now."""
    job_file, runner, scratch, roles = saved.plan.job_file, context.runner, context.scratch, state_roles(saved)
    sources = all_inputs(job_file, manifest, runner, context.progress, scratch, scratch / "staged", roles, holds_output)
    job_file.faults.raise_any()
    return sources


def note_arrivals(changed: Listing) -> None:
    add_digests(changed.added, LATER_BUDGET)
    for chunk in changed.added:
        chunk.is_appended |= not changed.is_reopened(chunk)


def updated(
    saved: SavedState, sources: Sources, context: Context, folder: Location, beside: Sequence[Update] = ()
) -> Update | None:
    """The state once it holds these inputs, with its new segments in `folder`. None if it does already."""
    roles = state_roles(saved)
    if not (changed := compare([chunk for chunk in saved.catalog.chunks if chunk.role in roles], sources)):
        return None
    reader, changes = survey(saved, changed, context)
    note_arrivals(changes.listing)
    update = Update(saved, reader, folder, beside=beside)
    update.run(diff(saved.catalog, reader.plan, changes, reader.plan.state_tables))
    return update


def caught_up(served: Served, saved: SavedState, context: Context, folder: Location) -> SavedState:
    """With the job's own rows that the published state holds, and none that `append` has still to score."""
    own = [
        chunk for chunk in Store.of(served.job_file).catalog(served.published.state).chunks if chunk.role in OWN_ROLES
    ]
    held, context = {(chunk.role, chunk.path) for chunk in own}, context.within("catching up")
    sources = state_sources(saved, served.published, context)
    sources = [(role, file) for role, file in sources if role not in OWN_ROLES or (role, path_of(file)) in held]
    if compare(own, [(role, file) for role, file in sources if role in OWN_ROLES]):
        raise InputError(
            "this model's state is of an earlier run, and files have changed since the last one. "
            "Run `keyfold append` with the current model first."
        )
    with context.progress.stage("Bringing the model's state up to date"):
        update = updated(saved, sources, context, folder)
    return SavedState.of(served.job_file, update.catalog()) if update else saved


@dataclass
class Upkeep:
    """Brings states up to date with the inputs, for a run that is being written."""

    job_file: JobFile
    draft: Draft
    context: Context
    updates: list[Update] = field(default_factory=list)  # Those so far, whose operators later ones may share.
    done: dict[str, ModelState] = field(default_factory=dict)  # By the run that built their features.

    def models(self, but_for: Collection[str | None] = ()) -> list[TrainedModel]:
        """Those that have a state: the current one and the named ones, less those whose names are taken away."""
        before = self.draft.before
        models = self.draft.store.named() | ({CURRENT: before.model} if before and before.model else {})
        return [model for name, model in models.items() if name not in but_for]

    def of_models(self, models: Iterable[TrainedModel], latest: ModelState) -> dict[str, ModelState]:
        """The manifest's `states`."""
        states = {}
        for model in models:
            assert self.draft.before
            state, _ = state_for(self.draft.store, self.draft.before, model)
            if not state.features.are_like(latest.features):
                states[model.features_run] = self._kept_up(state)
        return states

    def _kept_up(self, state: ModelState) -> ModelState:
        """Inputs that one model cannot read must not stop the job. That model then refuses to score."""
        if (run := state.features.run) not in self.done:
            try:
                self.done[run] = self._up_to_date(state)
            except InputError as error:
                self.context.progress.note(f"Warning: {self._called(state)} cannot take in these inputs: {error}")
                self.done[run] = state.model_copy(update={"problem": str(error)})
        return self.done[run]

    def _called(self, state: ModelState) -> str:
        before, store = self.draft.before, self.draft.store
        assert before
        users = [model for model in self.models() if state_for(store, before, model)[0] == state]
        if before.model in users:
            return "the current model"
        return f'the model "{users[0].name}"' if users else f"the features of run {state.features.run}"

    def _up_to_date(self, state: ModelState) -> ModelState:
        before, folder = self.draft.before, f"states/{state.features.run}"
        assert before
        # With faults of its own, so that a failure is not taken for the job's.
        job_file = replace(job_of(state, self.job_file, before), faults=Faults(self.job_file.faults.file))
        manifest = before.seen_by(None, state)
        saved, context = open_state(job_file, manifest), self.context.within(folder)
        sources = state_sources(saved, manifest, context)
        update = updated(saved, sources, context, self.draft.folder / folder, [*self.updates])
        record = self.draft.commit(update.catalog(), folder) if update else state.state
        self.updates += [update] if update else []
        return ModelState(job=job_file.job.model_dump(mode="json"), features=state.features, state=record)

    def after_append(self, served: ModelState) -> dict[str, Any]:
        """The manifest's changes, once an append has brought this state up to date."""
        before, self.done[served.features.run] = self.draft.before, served
        assert before
        models = self.models()
        is_used = any(model.features_run == before.features.run for model in models)
        # The tables of a challenger that is forgotten give way, as do any whose state cannot go on.
        is_obsolete = before.features.is_for_challenger and not is_used and served.features.run in before.states
        latest = served if is_obsolete or self._kept_up(before.latest).problem else self._kept_up(before.latest)
        states = self.of_models(models, latest)
        return {"job": latest.job, "features": latest.features, "state": latest.state, "states": states}
