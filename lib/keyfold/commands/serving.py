"""Which model a command serves, with the job and the state that its features come from."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from keyfold.commands.published import open_state, refuse_changed_job
from keyfold.config.job import Job
from keyfold.config.load import JobFile, JobText
from keyfold.errors import InputError, listing
from keyfold.io.location import Location
from keyfold.store.manifest import CURRENT, Manifest, ModelState, TrainedModel
from keyfold.store.runs import Store

if TYPE_CHECKING:
    from keyfold.driver.saved_state import SavedState
    from keyfold.engine.datasets import Context

_OF_TODAY = ("plugins", "model", "engine", "gates", "output", "keep")  # No feature depends on these sections.
_ADD_COLUMNS = ("join", "columns", "padded")  # The settings of `data` that may come with a new feature.


@dataclass(frozen=True)
class Served:
    job_file: JobFile  # The job as the model's features were built, with today's paths.
    manifest: Manifest  # As the model sees it.
    published: Manifest
    is_behind: bool = False  # Whether its state has missed the runs since the model's own.
    is_edited: bool = False  # Whether today's job defines other features than the current model's.

    def open(self, context: "Context", folder: Location | None = None) -> "SavedState":
        """A state that is behind first takes in what it has missed, in `folder` or else for this command alone."""
        saved = open_state(self.job_file, self.manifest)
        if self.is_edited:
            context.progress.note("The job's features have changed. The current model is served with its own.")
        if not self.is_behind:
            return saved
        from keyfold.commands.states import caught_up  # It brings in the engine.

        return caught_up(self, saved, context, folder or context.scratch / "caught-up")


def serving(job_file: JobFile, model: str | None = None) -> Served:
    """`model` is a name or a run. The job's features may have changed since that model was fitted."""
    job_file.faults.raise_any()
    store = Store.of(job_file)
    published = store.published()
    chosen = published.model if model is None else find_model(store, published, model)
    states = [published.latest, *published.states.values()]
    if not (chosen and any(_has_the_same_rows(state, job_file) for state in states)):
        refuse_changed_job(job_file, published.features)
    state, is_behind = state_for(store, published, chosen)
    if state.problem:
        raise left_behind(state, f'the model "{model}"' if model else "the current model")
    is_edited = model is None and bool(state.features.differences_from(job_file.job))
    return Served(job_of(state, job_file, published), published.seen_by(chosen, state), published, is_behind, is_edited)


def left_behind(state: ModelState, called: str) -> InputError:
    return InputError(
        f"{called} could not take in the latest inputs: {state.problem} "
        "Mend them and run `keyfold append` with another model, or fit a new one with `keyfold train`."
    )


def find_model(store: Store, published: Manifest, called: str) -> TrainedModel:
    """A run that fitted no model stands for the one that was current in it."""
    named, pointer = store.named() | ({CURRENT: published.model} if published.model else {}), store.pointer()
    if found := named.get(called) or store.models().get(called):
        return found
    if pointer and called in pointer.kept and (found := store.manifest(called).model):
        return found
    choices = [*named, *reversed(store.models())]
    remedy = f"Choose from {listing(choices)}" if choices else "Run `keyfold train`"
    raise InputError(f'no kept model is named "{called}". {remedy}.')


def state_for(store: Store, published: Manifest, model: TrainedModel | None) -> tuple[ModelState, bool]:
    """And whether it is behind. Only the states of the current model and of named ones are kept up to date."""
    if model is None or model == published.model or model.features_run == published.features.run:
        return published.state_of(model), False
    is_named = any(model.features_run == named.features_run for named in store.named().values())
    is_shared = published.model and model.features_run == published.model.features_run
    if (is_named or is_shared) and model.features_run in published.states:
        return published.states[model.features_run], False
    own = store.manifest(model.run).state_of(model)
    return (published.latest, False) if own.features.are_like(published.features) else (own, True)


def job_of(state: ModelState, job_file: JobFile, published: Manifest) -> JobFile:
    """Today's job, or else the one that a state was built by, with what today's says of where the rows are."""
    job, states = job_file.job, [published.latest, *published.states.values()]
    # A state that chose other rows than the job's own does goes on doing so.
    own = next((each for each in states if each.features.was_read_as(job)), published.latest)
    keeps_reading = state.features.reading != own.features.reading
    if not (keeps_reading or state.features.differences_from(job)):
        return job_file
    return job_as_built(state, job_file, None if keeps_reading else job.reading())


def job_as_built(state: ModelState, job_file: JobFile, reading: dict[str, Any] | None = None) -> JobFile:
    """With the paths and the code of today's job, and perhaps with another way of choosing and parsing rows."""
    today = job_file.job.model_dump(mode="json")
    settings = with_paths_of(today, state.job) | {name: today[name] for name in _OF_TODAY}
    settings["data"] |= reading or state.features.reading
    name = f"the job of run {state.features.run}"
    as_built = JobText(settings, job_file.folder, name).load(trusted={})
    as_built.faults.raise_any()
    refuse_changed_job(as_built, state.features)  # A plug-in's code is today's.
    return replace(as_built, frames=job_file.frames, output=job_file.output)


def _has_the_same_rows(state: ModelState, job_file: JobFile) -> bool:
    """Whether the job means the same by a row, its time and its label."""
    columns = {name: value for name, value in state.job["data"].items() if name in _ADD_COLUMNS}
    data = job_file.job.data.model_dump(mode="json") | columns
    try:
        with_todays_rows = Job.model_validate(state.job | {"data": data, "model": {}})
    except ValueError:  # It names a plug-in that today's job does not, which `job_of` will say.
        return True
    return '"data"' not in state.features.differences_from(with_todays_rows)


def with_paths_of(today: dict[str, Any], built: dict[str, Any]) -> dict[str, Any]:
    def moved(was: dict[str, Any], now: dict[str, Any], *paths: str) -> dict[str, Any]:
        joins = _moved_joins(was.get("join", []), now.get("join", []))
        return was | {"join": joins} | {name: now.get(name) for name in paths}

    tables = {}
    for name, table in built.get("tables", {}).items():
        now = today["tables"].get(name, {})
        tables[name] = moved(table, now, "path") if table.get("path") and now.get("path") else table
    data = moved(built["data"], today["data"], "train", "test")
    if data.get("snapshots") and today["data"].get("snapshots"):
        data["snapshots"] = data["snapshots"] | {"end": today["data"]["snapshots"]["end"]}
    elif data.get("snapshots") or today["data"].get("snapshots"):  # Its rows cannot be today's.
        data |= {name: built["data"].get(name) for name in ("train", "test")}
    return built | {"data": data, "tables": tables}


def _moved_joins(were: list[dict[str, Any]], are: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A join has no name. Its table has moved if it alone has gone, and one that is otherwise equal has come."""

    def moved(join: dict[str, Any]) -> dict[str, Any]:
        alike = [each for each in (*were, *are) if each | {"table": ""} == join | {"table": ""}]
        gone, come = [each for each in alike if each not in are], [each for each in alike if each not in were]
        return come[0] if gone == [join] and len(come) == 1 else join

    return [*map(moved, were)]
