"""From the arguments of a call to what a command needs: a job with its frames, a runner and a listener."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TYPE_CHECKING, Any

from keyfold.api.arguments import (
    as_sections,
    in_plain_values,
    merged,
    paths_in,
    take_frames,
    with_paths,
)
from keyfold.api.frames.parts import Frame, Schema
from keyfold.api.scratch import Scratch
from keyfold.api.staging import LazyFrames, Parts, keep
from keyfold.config.load import JobFile, JobText
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError
from keyfold.io.location import Location
from keyfold.io.sources import APPENDED, FRAME, is_frame
from keyfold.progress import Progress
from keyfold.runners.in_process import InProcessRunner
from keyfold.runners.settings import is_local
from keyfold.store.runs import Store
from keyfold.terminal.progress import Notes, for_standard_error

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

BATCH = f"{FRAME}batch"


@dataclass
class Call:
    text: JobText  # A table that is a frame has its `frame:` path there.
    frames: dict[str, Frame] = field(default_factory=dict)  # Those of this call, by path.
    earlier: dict[str, Frame] = field(default_factory=dict)  # Those that an earlier call kept in the same output.
    temporary: Scratch | None = None  # The output, if the job names none.
    spark: "SparkSession | None" = None
    progress: Progress = field(default_factory=Notes)
    model: str | None = None  # The kept model that the call names.

    @classmethod
    def of(cls, job: Any, settings: Mapping[str, Any], spark: Any = None, verbose: bool = False) -> "Call":
        """`settings` are sections of the job, or settings of its `data`, and replace the job's."""
        if not isinstance(job, Call | str | os.PathLike | Mapping | None):
            raise InputError(f"a job is a path, a dict or a result, not a {type(job).__name__}. Pass rows as train=.")
        if spark is not None and not hasattr(spark, "createDataFrame"):
            raise InputError(f"spark= takes a SparkSession, not a {type(spark).__name__}.")
        before = job if isinstance(job, Call) else cls(JobText.of({} if job is None else job))
        if before.temporary and before.temporary.is_closed:
            raise InputError("this result was removed by close(). Run the job again.")
        model = settings["model"] if isinstance(settings.get("model"), str) else None
        settings = {name: value for name, value in settings.items() if not (name == "model" and model)}
        sections = merged(was := in_plain_values(before.text.settings), as_sections(settings))
        given, kept = take_frames(sections), paths_in(sections).values()
        earlier = {path: frame for path, frame in (before.earlier | before.frames).items() if path in kept}
        paths = _frame_paths(given, kept)
        text, frames = replace(before.text, settings=with_paths(sections, paths)), {paths[r]: given[r] for r in given}
        progress = for_standard_error() if verbose else Notes()
        call = cls(text, frames, earlier, before.temporary, before.spark, progress, model)
        call.use_spark_of(frames.values())
        call.spark = spark or call.spark
        if "output" in settings and sections["output"] != was.get("output"):
            call._write_again(before)
            call.temporary = None
        return call

    @property
    def paths(self) -> dict[Role, str]:
        return paths_in(self.text.settings)

    @property
    def _has_files(self) -> bool:
        return not all(map(is_frame, self.paths.values()))

    def use_spark_of(self, frames: Iterable[Frame]) -> None:
        """A Spark frame brings its session."""
        self.spark = next(filter(None, [*(frame.spark for frame in frames), self.spark]), None)

    @property
    def store(self) -> Store:
        """The output. A job that names none gets one in memory if all its tables are there, or else a temporary one."""
        if output := self.text.settings.get("output"):
            return Store(Location.parse(str(output), self.text.folder))
        self.temporary = self.temporary or self.scratch(for_files=self._has_files)
        return Store(self.temporary.folder)

    def runner(self, reads_files: bool = False) -> Runner:
        """Spark cannot reach an output in memory. Only a job that is wholly in memory does without a spill file."""
        if self.store.root.is_memory:
            return InProcessRunner(spill=reads_files or self._has_files)
        if not (spark := self.spark):
            return InProcessRunner()
        from keyfold.runners.spark import SparkRunner

        return SparkRunner(lambda: spark)

    def scratch(self, for_files: bool = False) -> Scratch:
        """A folder that the call's tasks can reach. What is made `for_files` may be too large for memory."""
        if not self.spark:
            return Scratch() if for_files else Scratch.in_memory()
        if ".connect." not in type(self.spark).__module__ and is_local(str(self.spark.sparkContext.master)):
            return Scratch()
        if not self.text.settings.get("output"):
            raise InputError("Spark's executors cannot reach a temporary output. Set `output` to a shared place.")
        return Scratch(self.store.root / "_batches")

    def published(self) -> JobFile:
        """For a command that builds on what is published. What the call does not say is as it was then."""
        if any(self.paths.get(role) in self.frames for role in OWN_ROLES):
            raise InputError("this works on what is published, and takes no table. Use keyfold.run for a new one.")
        if not self.text.settings.get("output") and not self.temporary:
            raise InputError("the job has no `output`, so nothing is published. Pass the result of an earlier call.")
        were = paths_in(self.store.published().job)
        frames = {role: were[role] for role, path in self.paths.items() if is_frame(path) and role in were}
        return self._load(frames)

    def for_build(self) -> JobFile:
        """The job, whose frames are to be kept in the output."""
        if self.spark and self.temporary and self.temporary.folder.is_memory:
            self._write_again(self)
            self.temporary = None
        job_file = self._whole_job()

        def write(path: str, role: Role) -> Parts:
            schema, published = Schema({}, job_file.job, role), self._published_parts().get(path, ())
            return keep(self.frames[path], schema, self.store.root, published, is_appended=False)

        return self._with_frames(job_file, self.frames, write)

    @contextmanager
    def on_trial(self) -> Iterator[JobFile]:
        """The job, of whose frames nothing is kept."""
        job_file = self._whole_job()
        with self.scratch() as folder:

            def write(path: str, role: Role) -> Parts:
                return self.frames[path].write(folder / role, Schema({}, job_file.job, role))

            yield self._with_frames(job_file, self.frames, write)

    @contextmanager
    def for_scoring(self, batch: Frame | None = None) -> Iterator[JobFile]:
        """The published job, and `BATCH`. A frame that this call gives for a table is all that the table holds now."""
        before, frames = self.published(), self.frames | ({BATCH: batch} if batch else {})
        # Tables that were built from the same rows keep sharing them, whichever of them is given.
        were, given = paths_in(before.job.model_dump()), {r: path for r, path in self.paths.items() if path in frames}
        moved = {were[role]: path for role, path in given.items()}
        job_file = self._load({role: moved.get(path, path) for role, path in were.items()} | given) if given else before
        with self.scratch() as folder:

            def write(path: str, role: Role) -> Parts:
                return frames[path].write(folder / path.removeprefix(FRAME), _saved_schema(before, role))

            yield self._with_frames(job_file, frames, write)

    def for_append(self, arrivals: Mapping[Role, Frame]) -> JobFile:
        """The published job, with each frame as new parts of one of its tables."""
        if self.frames:
            raise InputError("append takes only new rows, as train=, test= or tables=. Take the frames out of the job.")
        paths = paths_in((before := self.published()).job.model_dump())
        for role in arrivals:
            if role in OWN_ROLES and before.job.data.snapshots:
                raise InputError(f"snapshots are made from events, and take no {role}=. Pass new events as tables=.")
            if role not in paths and role != "test":
                raise InputError(f'the job has no table "{role.removeprefix("tables.")}" with rows of its own.')
            if not is_frame(paths.get(role) or paths["train"]):
                raise InputError(f"the job reads {role} from files. Save the new rows among those, and pass no frame.")
            paths.setdefault(role, f"{FRAME}{role}")

        def write(path: str, _: Role) -> Parts:
            parts = self._published_parts().get(path, ())
            for role in (role for role in arrivals if paths[role] == path):
                parts = keep(arrivals[role], _saved_schema(before, role), self.store.root, parts, is_appended=True)
            return parts

        return self._with_frames(self._load(paths), [paths[role] for role in arrivals], write)

    def _whole_job(self) -> JobFile:
        if self.model:
            raise InputError(
                f'model="{self.model}" names a kept model. To fit one, pass a mapping, such as {{"kind": ...}}.'
            )
        published = paths_in(self.store.published().job) if self.earlier else {}
        for path in self.earlier.keys() - published.values():
            self.frames[path] = self.earlier.pop(path)  # A later run has done without it.
        return self._load({})

    def _with_frames(self, job_file: JobFile, paths: Iterable[str], write: Callable[[str, Role], Parts]) -> JobFile:
        """Each frame is written for the first table that it stands for. Spark's tasks read only its files."""

        def parts(path: str) -> Parts:
            role = next((role for role, other in job_file.job.paths().items() if other == path), "test")
            is_in_process = not self.spark or self.store.root.is_memory
            return [part if is_in_process else replace(part, table=None) for part in write(path, role)]

        return replace(job_file, frames=LazyFrames(set(paths), parts))

    def _published_parts(self) -> dict[str, Parts]:
        if not (manifest := self.store.current()):
            return {}
        return {paths_in(manifest.job)[role]: parts for role, parts in self.store.frames(manifest).items()}

    def _write_again(self, before: "Call") -> None:
        """Treats the earlier frames as new ones, where their kept copies cannot serve."""
        published = before._published_parts().values() if self.earlier else ()
        if any(part.name.startswith(APPENDED) for parts in published for part in parts):
            raise InputError("rows were appended to this result's frames. Pass them all, as train= and test=.")
        self.frames, self.earlier = self.earlier | self.frames, {}

    def _load(self, paths: Mapping[Role, str]) -> JobFile:
        """With other `paths` for some tables. A job with no training rows is completed by the published one."""
        sections, data, output = self.text.settings, self.text.settings["data"], self.store.root
        if data.keys().isdisjoint(["train", "snapshots"]) and (manifest := self.store.current()):
            sections = merged(manifest.job, sections)
        elif data.get("train") in self.earlier and "test" not in data:  # An append may have brought test rows.
            sections = merged(sections, {"data": {"test": self.store.published().job["data"].get("test")}})
        settings = with_paths(sections, paths) | ({"output": str(output)} if self.temporary else {})
        job_file = replace(self.text, settings=settings).load(trusted=self.text.settings)
        return replace(job_file, output=output if output.is_memory else None)


def _frame_paths(frames: Mapping[Role, Frame], taken: Iterable[str]) -> dict[Role, str]:
    """A frame is named for its first table. One that stands for several has one path, so that it is read once."""
    paths, used = dict[Frame, str](), set(taken)
    for role, frame in frames.items():
        free = (path for n in count(1) if (path := f"{FRAME}{role}{f'-{n}' * (n > 1)}") not in used)
        used.add(paths.setdefault(frame, next(free)))
    return {role: paths[frame] for role, frame in frames.items()}


def _saved_schema(job_file: JobFile, role: Role) -> Schema:
    types = (store := Store.of(job_file)).catalog(store.published().state).types
    return Schema(types.get("train" if role in OWN_ROLES else role, {}), job_file.job, role)
