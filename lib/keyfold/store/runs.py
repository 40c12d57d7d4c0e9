"""The output folder. Each run writes a folder of its own, and becomes current when the pointer file is replaced."""

import json
import re
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeVar

from pydantic import BaseModel, model_validator

from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.errors import InputError, KeyfoldError, listing
from keyfold.io.file_systems.base import StoreError
from keyfold.io.location import Location
from keyfold.io.memory import MemoryFolder
from keyfold.io.sources import FRAMES_FOLDER, SourceFile
from keyfold.store import lock, pruning
from keyfold.store.catalog import Catalog, SegmentEntry
from keyfold.store.manifest import CURRENT, FORMAT, FeatureTables, Manifest, ModelState, StateRecord, TrainedModel
from keyfold.store.migrations import upgraded_catalog, upgraded_manifest

Stored = TypeVar("Stored", bound=BaseModel)


class DamagedError(KeyfoldError):
    """A pointer or manifest that cannot be read."""


class Pointer(BaseModel):
    format: int = FORMAT
    current: str
    kept: list[str]  # Published runs, in the order in which they were last built upon.
    names: dict[str, str] = {}  # The run of each named model. They are here so that a rollback loses none.

    @model_validator(mode="after")
    def _keeps_current(self) -> "Pointer":
        if self.current not in self.kept:  # Pruning goes by `kept`.
            raise ValueError("the current run is not among the kept ones")
        return self


@dataclass(frozen=True)
class Store:
    root: Location
    _manifests: dict[str, Manifest] = field(default_factory=dict, compare=False, repr=False)  # They never change.

    @classmethod
    def of(cls, job_file: JobFile) -> "Store":
        return cls(job_file.output or Location.parse(job_file.job.output, job_file.folder))

    @property
    def own_folders(self) -> list[Location]:
        """What is never input, even where the output lies within an input folder."""
        return [self.root / name for name in ("runs", "staged", "current.json", "lock", "leases")]

    @property
    def staged(self) -> Location:
        return self.root / "staged"

    def folder(self, run: str) -> Location:
        return self.root / "runs" / run

    @property
    def _pointer_file(self) -> Location:
        return self.root / "current.json"

    def stored_pointer(self) -> bytes | None:
        """The pointer file's content, as `point` wants it."""
        try:
            return self._pointer_file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def pointer(self) -> Pointer | None:
        return self.parse_pointer(self.stored_pointer())

    def parse_pointer(self, content: bytes | None) -> Pointer | None:
        return None if content is None else _parse(Pointer, self._pointer_file, content)

    def manifest(self, run: str) -> Manifest:
        if run not in self._manifests:
            file, content = self.folder(run) / "manifest.json", b""
            with suppress(FileNotFoundError):
                content = file.read()
            self._manifests[run] = _parse(Manifest, file, content)
        return self._manifests[run]

    def has(self, run: str) -> bool:
        """Whether it is there, and was finished."""
        return (self.folder(run) / "manifest.json").exists()

    def catalog(self, of: StateRecord | FeatureTables, known: Iterable[SegmentEntry] = ()) -> Catalog:
        """Of a state, or of the state that some tables were built from. See `Catalog.read` for `known`."""
        if of.format < FORMAT:
            return upgraded_catalog(self.root, of.run)
        folder = of.folder if isinstance(of, StateRecord) else "state"
        return Catalog.read(self.root, self.folder(of.run) / folder, known)

    def frames(self, manifest: Manifest) -> dict[Role, list[SourceFile]]:
        """The parts of each table that came as data frames."""
        found: dict[Role, list[SourceFile]] = {}
        for chunk in (chunk for chunk in self.catalog(manifest.state).chunks if chunk.is_frame):
            part = SourceFile(
                self.root / chunk.path, chunk.name, chunk.size, chunk.modified_ns, chunk.version, is_frame=True
            )
            part.table = part.location.get() if isinstance(part.location, MemoryFolder) else None
            found.setdefault(chunk.role, []).append(part)
        # In the order in which the frames came. A frame's parts are written side by side, so there the names tell.
        came = {part.delivery: part.modified_ns for parts in found.values() for part in parts}
        return {role: sorted(parts, key=lambda p: (came[p.delivery], p.name)) for role, parts in found.items()}

    def current(self) -> Manifest | None:
        pointer = self.pointer()
        return self.manifest(pointer.current) if pointer else None

    def published(self) -> Manifest:
        if manifest := self.current():
            return manifest
        if runs := self.finished_runs():
            raise InputError(
                f"{self._pointer_file} is missing, but the runs are still there. Run `keyfold rollback` to make the "
                f"newest current, or name one of {listing(runs)}."
            )
        raise InputError(f"nothing is published in {self.root} yet. Run `keyfold features` or `keyfold run` first.")

    def named(self) -> dict[str, TrainedModel]:
        pointer = self.pointer()
        return {name: self.manifest(run).models[name] for name, run in pointer.names.items()} if pointer else {}

    def models(self) -> dict[str, TrainedModel]:
        """Every kept model by its run, oldest first."""
        pointer = self.pointer()
        kept = [model for run in (pointer.kept if pointer else ()) for model in self.manifest(run).models.values()]
        return dict(sorted({model.run: model for model in (*kept, *self.named().values())}.items()))

    def past_challengers(self, manifest: Manifest) -> Manifest:
        """A run with the current model's tables, if its own were built for a named model."""
        model, tables = manifest.model, manifest.features
        if not (model and tables.is_for_challenger) or model.features_run == tables.run:
            return manifest
        if model.features_run in manifest.states or not self.has(model.features_run):
            return manifest.seen_by(model)
        own = self.manifest(model.features_run).latest
        has_same_rows = own.features.inputs == tables.inputs and manifest.state.run == tables.run
        return manifest.seen_by(model, own if has_same_rows else own.model_copy(update={"state": manifest.state}))

    def names_among(self, runs: Iterable[str]) -> dict[str, str]:
        """For a pointer that was lost: the last of these runs that was fitted under each name."""
        return {model.name: run for run in runs if (model := self.manifest(run).fitted) and model.name}

    def to_keep(self, runs: Sequence[Manifest], keep: int) -> list[str]:
        """The last `keep` that built or fitted something, and of the others since the first of those, as many."""
        builds = [run.run for run in runs if run.fitted or run.features.run == run.run][-keep:]
        names = [run.run for run in runs]
        since = names[names.index(builds[0]) :] if builds else names
        others = [name for name in since if name not in builds][-keep:]
        return [name for name in since if name in builds or name in others]

    def finished_runs(self) -> list[str]:
        """The runs that could be current, oldest first, found without the pointer."""
        manifests = {}
        for run in pruning.run_names(self.root):
            with suppress(DamagedError):
                manifests[run] = self.manifest(run)

        def age(run: str) -> tuple[str, int]:  # Names and `created` tell only whole seconds.
            return manifests[run].created, (self.folder(run) / "manifest.json").info().mtime_ns

        def is_whole(manifest: Manifest) -> bool:
            return manifest.needs <= manifests.keys() and (self.folder(manifest.features.run) / "train").exists()

        return sorted((run for run, manifest in manifests.items() if is_whole(manifest)), key=age)

    def locked(self) -> AbstractContextManager[lock.Confirm]:
        return lock.hold(self.root, "lock")

    def point(self, pointer: Pointer, replacing: bytes | None) -> None:
        """Replaces the pointer, unless it has changed since `replacing` was read. The caller holds the lock."""
        if not self._pointer_file.write_if(pointer.model_dump_json(indent=1).encode(), lambda now: now == replacing):
            raise KeyfoldError(f"another run published to {self.root} meanwhile, so this one did not. Run again.")
        self.root.sync()

    @contextmanager
    def writing(self) -> Iterator["Draft"]:
        """Holds the output and starts a run. Unless that is published, nothing of it stays."""
        with self.locked() as confirm_held:
            run = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"
            draft = Draft(self, run, self.stored_pointer(), confirm_held)
            self._prune(draft)  # Before the work too, since a dead run's files may be what fills the disk.
            is_store_failing = False
            try:
                yield draft
            except StoreError:
                is_store_failing = True  # A write of the pointer may yet arrive, so the run's files must stay.
                raise
            finally:
                if not is_store_failing:
                    with suppress(OSError, KeyfoldError):  # The next run tries again. The first error matters more.
                        self._prune(draft)
                        self._prune_frames()

    def _prune(self, draft: "Draft") -> None:
        runs = pruning.run_names(self.root)
        draft.confirm_held()  # After the listing, so that it holds no run of a writer that has since taken over.
        pointer = self.pointer()
        needed = self._needed(pointer) if pointer else set()
        # With no pointer, any finished run may be one that was kept. And a writer that has lost its lease can still
        # publish its finished run, until another has replaced the pointer.
        has_pointed = pointer != draft.started_from
        may_delete_finished = pointer and (has_pointed or self.root.is_local or self.root.is_memory)
        for run in set(runs) - needed:
            if run == draft.run:
                pruning.remove(draft.folder, ".*")
            elif may_delete_finished or not self.has(run):
                pruning.remove_run(self.folder(run))
        if pointer and has_pointed:
            self._prune_within(pointer)
        pruning.remove_attempts(self.root)
        pruning.remove_attempts(self.staged)

    def _in_use(self, pointer: Pointer) -> tuple[list[Manifest], list[ModelState]]:
        """The kept runs and those of named models, and the states that those models have in the kept runs."""
        kept, named = [self.manifest(run) for run in pointer.kept], self.named().values()
        states = [state for run in kept for model in named if (state := run.states.get(model.features_run))]
        return [*kept, *(self.manifest(model.run).seen_by(model) for model in named)], states

    def _needed(self, pointer: Pointer) -> set[str]:
        """A model's tables say which rows it was fitted on, so they stay as long as it does."""
        runs, states = self._in_use(pointer)
        fitted_on = {model.features_run for run in runs for model in run.models.values()}
        return fitted_on.union(*(run.needs for run in runs), *(state.needs for state in states))

    def _prune_within(self, pointer: Pointer) -> None:
        """Runs stay for their segments, but need not keep their tables, or what a forgotten model had learned."""
        runs, states = self._in_use(pointer)
        states += [state for run in runs for state in (run.latest, run.state_of(run.model))]
        fitted_on = {model.features_run for run in runs for model in run.models.values()}
        with_tables = {state.features.run for state in states} | fitted_on
        for run in {run for state in states for run in state.features.needs} - with_tables:
            for role in OWN_ROLES:
                pruning.remove(self.folder(run) / role, pruning.PART)
        records = [state.state for run in runs for state in run.states.values() if state.state.folder != "state"]
        in_use = {(state.state.run, state.state.folder) for state in states}
        for run, folder in {(record.run, record.folder) for record in records} - in_use:
            pruning.remove(self.folder(run) / folder, r"[^/]*\.parquet|catalog\.json")

    def _prune_frames(self) -> None:
        """The copies of data frames that no kept run holds."""
        pointer, folder = self.pointer(), self.root / FRAMES_FOLDER
        if not folder.exists() or (not pointer and self.finished_runs()):
            return
        runs, states = self._in_use(pointer) if pointer else ([], [])
        states += [state for run in runs for state in (run.latest, run.state_of(run.model))]
        records = {(of.run, getattr(of, "folder", "state")): of for s in states for of in (s.features, s.state)}
        held = {chunk.path for of in records.values() for chunk in self.catalog(of).chunks}
        unused = [name for name in folder.files() if f"{FRAMES_FOLDER}/{name}" not in held]
        pruning.remove(folder, "", [name for name in unused if re.fullmatch(pruning.FRAME_PART, name)])


@dataclass(frozen=True)
class Draft:
    """A run that is being written."""

    store: Store
    run: str
    stored_pointer: bytes | None  # When the run started.
    confirm_held: lock.Confirm

    @cached_property
    def started_from(self) -> Pointer | None:
        return self.store.parse_pointer(self.stored_pointer)

    @property
    def folder(self) -> Location:
        return self.store.folder(self.run)

    @cached_property
    def before(self) -> Manifest | None:
        """The run that this one is to replace."""
        return self.store.manifest(self.started_from.current) if self.started_from else None

    def commit(self, catalog: Catalog, folder: str = "state") -> StateRecord:
        """Writes the catalog of one of this run's states."""
        paths, rows = catalog.write(self.store.root, self.folder / folder), Counter[Role]()
        for chunk in catalog.chunks:
            rows[chunk.role] += chunk.rows
        appended = [chunk.rows for chunk in catalog.chunks if chunk.is_appended]
        needs = sorted({path.split("/")[1] for path in paths})
        since = {"files": len(appended), "rows": sum(appended)}
        return StateRecord(run=self.run, folder=folder, needs=needs, rows=rows, appended=since)

    def models_with(self, fitted: TrainedModel | None) -> dict[str, TrainedModel]:
        """The manifest's. A model with a name leaves the current one in its place, if there is one."""
        current = self.before.model if self.before else None
        named = {fitted.name: fitted} if fitted and fitted.name else {}
        current = (current or fitted) if named else (fitted or current)
        return ({CURRENT: current} if current else {}) | named

    def publish(self, command: str, today: Job, seconds: dict[str, float], **changes: Any) -> Manifest:
        """Makes this run current. What `changes` does not replace is carried over from the run before."""
        created = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        facts = {"format": FORMAT, "run": self.run, "command": command, "created": created, "seconds": seconds}
        carried = dict(self.before or {}) | {"models": self.models_with(None), "job": today.model_dump(mode="json")}
        manifest, store = Manifest(**carried | changes | facts), self.store
        if was := self.started_from:
            # After a rollback, the run that was gone back to is the one to keep longest, and to go back to again.
            earlier = map(store.manifest, sorted(was.kept, key=lambda run: run == was.current))
            kept, names = store.to_keep([*earlier, manifest], today.keep), was.names
        else:
            others = store.finished_runs()  # There are any only if the pointer was lost.
            kept, names = [*others, self.run], store.names_among(others)
        names = names | {name: self.run for name in manifest.models if name != CURRENT}
        pruning.seal(self.folder)
        self.folder.sync_all()  # Before the manifest, which says that the run is finished.
        (self.folder / "manifest.json").write(manifest.model_dump_json(indent=1).encode())
        self.folder.sync()
        self.folder.parent.sync()
        self.point(Pointer(current=self.run, kept=kept, names=names))
        return manifest

    def point(self, pointer: Pointer) -> None:
        self.confirm_held()
        self.store.point(pointer, replacing=self.stored_pointer)


def _parse(kind: type[Stored], file: Location, text: bytes) -> Stored:
    try:
        content = json.loads(text)
        if (version := int(content["format"])) > FORMAT:
            raise InputError(
                f"{file} is in format {version}, and this keyfold reads up to format {FORMAT}. Upgrade keyfold."
            )
        return kind.model_validate(upgraded_manifest(content) if kind is Manifest and version < FORMAT else content)
    except (ValueError, KeyError, TypeError):
        raise DamagedError(
            f"{file} is missing or damaged. Restore it, run `keyfold rollback` to make an intact run current, "
            "or set `output` to a new folder."
        ) from None
