"""`keyfold refresh`: the scheduled form of `run`. It does only the work that a change calls for, behind the gates."""

from collections.abc import Sequence
from typing import Literal

from keyfold.commands.gates import Gatekeeper
from keyfold.commands.published import open_state, with_tables_of
from keyfold.commands.snapshots import inputs_of_build
from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import listing as listed
from keyfold.progress import Progress, Stopwatch
from keyfold.store.listing import Listing, compare
from keyfold.store.manifest import CURRENT, Manifest, TrainedModel
from keyfold.store.runs import Draft, Store
from keyfold.training import libraries


def refresh(job_file: JobFile, runner: Runner, progress: Progress, accept: bool = False) -> Manifest:
    """`accept` publishes a run that a gate would hold back."""
    job, store = job_file.job, Store.of(job_file)
    if job_file.faults.lines:
        from keyfold.commands.check import check

        check(job_file, progress)  # Raises these faults, with any others.
    with store.writing() as draft:
        gates = Gatekeeper(job, draft.before and store.past_challengers(draft.before), accept, progress)
        sources = inputs_of_build(job_file, draft, runner, progress)
        listing = compare(store.catalog(draft.before.state).chunks if draft.before else [], sources, progress)
        _name_replaced_model(job, draft.before, progress)
        if not draft.before or (work := work_for(job_file, draft.before, listing, progress)) == "build":
            return _rebuild(job_file, listing, draft, runner, Stopwatch(progress), gates)
        published = with_tables_of(job, store, draft.before)
        outdated = _outdated(job_file, published, draft, runner, progress)  # Another build may have dropped the rows.
        runner.release()
        if work == "train":
            published = _retrain(job_file, published, draft, Stopwatch(progress), gates)
        else:
            _drop_old_runs(draft, job.keep)
            progress.note("Neither the inputs nor the job changed, so there is nothing to do.")
        _name_outdated(outdated, store, progress)
        return published


def _drop_old_runs(draft: Draft, keep: int) -> None:
    """They may hold rows that had to go."""
    pointer = draft.started_from
    assert pointer
    runs = [draft.store.manifest(run) for run in sorted(pointer.kept, key=lambda run: run == pointer.current)]
    if len(kept := draft.store.to_keep(runs, keep)) < len(runs):
        draft.point(pointer.model_copy(update={"kept": kept}))


def _outdated(
    job_file: JobFile, published: Manifest, draft: Draft, runner: Runner, progress: Progress
) -> list[TrainedModel]:
    """The kept models that were fitted on rows which the published tables lack."""
    if not (models := [m for m in draft.store.models().values() if m.features_run != published.features.run]):
        return []
    from keyfold.commands.held.earlier_models import fitted_on_rows_that_are_gone
    from keyfold.engine.datasets import Context

    context = Context(runner, progress, draft.folder / "scratch")
    return fitted_on_rows_that_are_gone(job_file, models, open_state(job_file, published), context)


def _name_replaced_model(job: Job, before: Manifest | None, progress: Progress) -> None:
    """A job file that was not edited after a promotion would undo it in silence."""
    model = before.model if before else None
    if before and model and model.name and before.state_of(model).features.differences_from(job):
        progress.note(
            f'Warning: the job has other features than the current model "{model.name}", and is to replace it.'
        )


def work_for(
    job_file: JobFile, published: Manifest, listing: Listing, progress: Progress
) -> Literal["build", "train", "nothing"]:
    job, store = job_file.job, Store.of(job_file)
    before = with_tables_of(job, store, published)
    if job_file.faults.lines or not _features_are_current(before, job, listing):
        return "build"
    if not job.data.has_target or _model_is_current(before, job, store, progress):
        return "nothing"
    return "train" if _has_columns_for_model(before, job, store) else "build"


def _has_columns_for_model(before: Manifest, job: Job, store: Store) -> bool:
    """A new `model.where` may name a column that `data.columns` left out of the tables."""
    if not job.model.where:
        return True
    from keyfold.training.tables import PublishedTable
    from keyfold.training.where import suits

    tables = before.features
    return suits(job.model.where, PublishedTable(store.folder(tables.run) / "train", tables.rows["train"]))


def _features_are_current(before: Manifest, job: Job, listing: Listing) -> bool:
    tables = before.features
    # Names count too: they hold partition columns, and seed the folds of rows that have no id.
    has_same_names = all(chunk.name == chunk.source.name for chunk in listing.chunks)
    has_lost_files = any(chunk.role in tables.inputs for chunk in listing.removed)  # A challenger may have more tables.
    has_same_files = has_same_names and not (listing.added or has_lost_files)
    has_same_job = not tables.differences_from(job) and tables.was_read_as(job)
    is_as_built = before.state.run == tables.run  # An append leaves traces, even of a file that has gone again.
    return has_same_files and has_same_job and is_as_built and not tables.may_have_leaked


def _model_is_current(before: Manifest, job: Job, store: Store, progress: Progress) -> bool:
    model = before.model
    if not model or model.features_run != before.features.run or not model.was_fitted_as(job):
        return False
    if cause := libraries.mismatch_in(store.folder(model.run) / "model"):
        progress.note(f"Fitting again: {cause}.")
    return not cause


def _rebuild(
    job_file: JobFile, listing: Listing, draft: Draft, runner: Runner, progress: Stopwatch, gates: Gatekeeper
) -> Manifest:
    # The engine takes most of a second to import, which a refresh with nothing to do is spared.
    from keyfold.commands.features import build_features
    from keyfold.commands.held.earlier_models import fitted_on_rows_that_are_gone
    from keyfold.commands.prepare import prepare
    from keyfold.commands.train import build_model
    from keyfold.engine.datasets import Context

    prepared = prepare(job_file, listing, progress, runner)
    gates.check_inputs([(file.role, file.rows) for file in prepared.inputs.files], prepared.plan.records())
    built = build_features(prepared, draft, runner, progress, is_scheduled=True)
    gates.check_filtered(built.features)
    if not job_file.job.data.has_target:
        gates.check_feeds(draft.store, built.features)
        return built.publish(draft, "refresh", progress, built.other_states(draft, runner, progress, None), None)
    gates.check_labels(draft.store, built.features, prepared.plan.reader.labelling.timing)
    states = built.other_states(draft, runner, progress, fits=CURRENT)
    context = Context(runner, progress, draft.folder / "scratch")
    outdated = fitted_on_rows_that_are_gone(job_file, draft.store.models().values(), built.saved, context)
    runner.release()
    model = build_model(built.saved, built.features, draft, progress)
    gates.check_score(model)
    published = built.publish(draft, "refresh", progress, states, model)
    _name_outdated(outdated, draft.store, progress)
    return published


def _name_outdated(models: Sequence[TrainedModel], store: Store, progress: Progress) -> None:
    """Whoever has removed a person's rows must learn where they still are."""
    kept, names = store.models(), {model.run: name for name, model in store.named().items()}
    if named := [names[model.run] for model in models if model.run in names]:
        progress.note(
            f"Rows that are gone from the inputs are still in the model and the tables of {listed(named)}. "
            "If they must not stay, run `keyfold forget`."
        )
    if runs := [model.run for model in models if model.run in kept and model.run not in names]:
        progress.note(
            f"Rows that are gone from the inputs are still in the kept runs {listed(runs)}. "
            "If they must not stay, refresh with `keep: 1`."
        )


def _retrain(job_file: JobFile, before: Manifest, draft: Draft, progress: Stopwatch, gates: Gatekeeper) -> Manifest:
    from keyfold.commands.train import publish_model, retrain

    gates.check_labels(
        draft.store, before.features, open_state(job_file, before, as_built=True).plan.reader.labelling.timing
    )
    model = retrain(job_file, before, draft, progress)
    gates.check_score(model)
    return publish_model(draft, "refresh", job_file.job, progress, model).seen_by(model)
