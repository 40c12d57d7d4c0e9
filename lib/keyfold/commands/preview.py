"""How a job differs from what is published, and what `append` and `refresh` would do. Nothing is written."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from keyfold.commands.earlier_build import EarlierBuild
from keyfold.commands.prepare import Prepared
from keyfold.commands.published import open_state, refuse_other_reading
from keyfold.commands.refresh import work_for
from keyfold.commands.serving import job_as_built, serving
from keyfold.commands.states import state_roles, state_sources
from keyfold.driver.changes import survey
from keyfold.driver.diff import Changes, diff
from keyfold.engine.datasets import Context
from keyfold.errors import InputError
from keyfold.io.memory import temporary_folder
from keyfold.plan.definitions import Definitions
from keyfold.progress import SILENT
from keyfold.runners.in_process import InProcessRunner
from keyfold.store.catalog import Chunk, path_of
from keyfold.store.listing import Sources, compare
from keyfold.store.manifest import Manifest
from keyfold.store.runs import Store

_MOST_SURVEYED = 5_000_000  # Of new rows. Past this, their ids are not looked for in the state.


def preview(prepared: Prepared, sources: Sources, published: Manifest) -> dict[str, Any]:
    job_file = prepared.plan.job_file
    job, store = job_file.job, Store.of(job_file)
    shown, served = store.past_challengers(published), published.state_of(published.model).features
    sections = [section.strip('"') for section in shown.features.differences_from(job)]
    sections += ["data"] if "data" not in sections and not shown.features.was_read_as(job) else []
    sections += ["model"] if shown.model and not shown.model.was_fitted_as(job) else []
    prepared = replace(prepared, listing=compare(store.catalog(published.state).chunks, sources))
    return {
        "run": published.run,
        "sections": sections,
        "model_has_other_features": bool(published.model and served.differences_from(job)),
        **_features(prepared, shown),
        "append": _append(prepared),
        "refresh": _refresh(prepared, published),
    }


def _features(prepared: Prepared, shown: Manifest) -> dict[str, list[str]]:
    plan, job_file = prepared.plan, prepared.plan.job_file
    if not shown.features.differences_from(job_file.job):
        return {"added": [], "changed": [], "removed": []}
    try:
        earlier = open_state(job_as_built(shown.latest, job_file), shown, as_built=True).plan
        was, plan = Definitions(earlier).of_features(), plan.knowing(earlier.learned)
    except InputError:  # Its plug-ins have changed or gone, so nothing is known to be as it was.
        was = {column.name: "" for column in shown.features.columns["train"] if column.origin == "feature"}
    now = Definitions(plan).of_features()
    return {
        "added": [name for name in now if name not in was],
        "changed": [name for name in now if was.get(name, now[name]) != now[name]],
        "removed": [name for name in was if name not in now],
    }


def _append(prepared: Prepared) -> dict[str, Any]:
    """`problem` says why it would stop. `again` are the held files that would have to feed once more."""
    rows = {(file.role, path_of(file.source)): file.rows for file in prepared.inputs.files}

    def size(chunks: Iterable[Chunk]) -> dict[str, int]:
        sizes = [rows.get((chunk.role, chunk.path), chunk.rows) for chunk in chunks]
        return {"files": len(sizes), "rows": sum(sizes)}

    with temporary_folder(in_memory=False) as scratch:
        context = Context(InProcessRunner(), SILENT, scratch)
        try:
            served = serving(prepared.plan.job_file)
            saved = served.open(context)
            refuse_other_reading(served.manifest.features, saved.plan)
            held = [chunk for chunk in saved.catalog.chunks if chunk.role in state_roles(saved)]
            listing = compare(held, state_sources(saved, served.manifest, context))
            is_small = bool(listing) and size(listing.added)["rows"] <= _MOST_SURVEYED
            changes = survey(saved, listing, context)[1] if is_small else Changes(listing)
        except InputError as error:
            return {"problem": str(error)}
    fed = diff(saved.catalog, saved.plan, changes, saved.plan.state_tables).feed if listing else ()
    arrived = {(chunk.role, chunk.path) for chunk in listing.added}
    return {
        "problem": None,
        "model": served.manifest.model.run if served.manifest.model else None,
        "features": len(saved.plan.features),
        "new": size(listing.added),
        "again": size(chunk for feed in fed for chunk in feed.chunks if (chunk.role, chunk.path) not in arrived),
        "removed_files": len(listing.removed) - len(listing.earlier),
    }


def _refresh(prepared: Prepared, published: Manifest) -> dict[str, Any]:
    plan, job_file = prepared.plan, prepared.plan.job_file
    work = work_for(job_file, published, prepared.listing, SILENT)
    files = [file.rows for file in prepared.inputs.files] if work == "build" else []
    is_another_job = work == "build" and published.features.differences_from(plan.job)
    earlier = EarlierBuild.beside(prepared, published) if is_another_job else None
    reused = len(earlier.reuse.features) if earlier else 0
    return {
        "builds": work == "build",
        "trains": work != "nothing" and plan.job.data.has_target,
        "files": len(files),
        "rows": sum(files),
        "reused_features": reused,
    }
