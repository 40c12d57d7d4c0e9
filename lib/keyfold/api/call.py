"""From the arguments of a call to what a command needs: a job whose tables are paths, a runner and a listener."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from keyfold.api.arguments import as_sections, merged, paths_in, roles_left_open, take_frames, with_paths
from keyfold.api.frames import OWN_FOLD, Frame, Wishes
from keyfold.api.scratch import Scratch
from keyfold.api.staging import FrameStore, speaking_of_frames
from keyfold.config.features import family_of
from keyfold.config.job import NO_TARGET, Job
from keyfold.config.load import JobFile, JobText
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.config.values import plain
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError
from keyfold.io.expressions import names_in
from keyfold.io.location import Location
from keyfold.progress import Progress
from keyfold.runners.in_process import InProcessRunner
from keyfold.store.runs import Store
from keyfold.terminal.progress import Bars, for_standard_error

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_STAGED_PATHS = re.compile(r'((, )?"(memory://|[^"]*/_frames/)[^"]*")+( and \d+ more)?')


class Notes(Progress):
    """Prints notes, and says nothing of stages."""

    def note(self, text: str) -> None:
        Bars().note(_STAGED_PATHS.sub("the frame", text))


@dataclass
class Call:
    text: JobText  # The tables that are frames are left out of it.
    frames: dict[Role, Frame] = field(default_factory=dict)
    earlier: dict[Role, Frame] = field(default_factory=dict)  # Those that an earlier call staged in the same output.
    temporary: Scratch | None = None  # The output, if the job names none.
    spark: "SparkSession | None" = None
    progress: Progress = field(default_factory=Notes)

    @classmethod
    def of(
        cls,
        job: "Call | str | os.PathLike[str] | Mapping[str, Any] | None",
        settings: Mapping[str, Any],
        spark: "SparkSession | None" = None,
        verbose: bool = False,
    ) -> "Call":
        """`settings` are sections of the job, or settings of its `data`, and replace the job's."""
        if not isinstance(job, Call | str | os.PathLike | Mapping | None):
            raise InputError(f"a job is a path, a dict or a result, not a {type(job).__name__}. Pass rows as train=.")
        if spark is not None and not hasattr(spark, "createDataFrame"):
            raise InputError(f"spark= takes a SparkSession, not a {type(spark).__name__}.")
        before = job if isinstance(job, Call) else cls(JobText.of({} if job is None else plain(job)))
        if before.temporary and before.temporary.is_closed:
            raise InputError("this result was removed by close(). Run the job again.")
        given, was = as_sections(settings), before.text.settings
        sections = merged(was, given)
        frames, still_open = take_frames(sections), roles_left_open(sections, given)
        earlier = {role: frame for role, frame in (before.earlier | before.frames).items() if role in still_open}
        progress = for_standard_error() if verbose else Notes()
        call = cls(replace(before.text, settings=sections), frames, earlier, before.temporary, before.spark, progress)
        call.use_spark_of(frames.values())
        call.spark = spark or call.spark
        if "output" in settings and sections["output"] != was.get("output"):
            call._stage_again(before)
            call.temporary = None
        elif earlier and was["data"].get("target") == NO_TARGET != sections["data"]["target"]:
            call._stage_again(before)  # The staged copy has a stand-in for the label.
        return call

    def use_spark_of(self, frames: Iterable[Frame]) -> None:
        """A Spark frame brings its session."""
        self.spark = next(filter(None, [*(frame.spark for frame in frames), self.spark]), None)

    @property
    def store(self) -> Store:
        """The output. A job that names none gets one in memory if all its tables are there, or else a temporary one."""
        if not (output := self.text.settings.get("output")):
            self.temporary = self.scratch(for_files=bool(paths_in(self.text.settings)))
            output = self.text.settings["output"] = str(self.temporary.folder)
        return Store(Location.parse(str(output), self.text.folder))

    def runner(self, reads_files: bool = False) -> Runner:
        """Spark cannot reach an output in memory. Only a job that is wholly in memory does without a spill file."""
        if self.store.root.is_memory:
            return InProcessRunner(spill=reads_files or bool(paths_in(self.text.settings)))
        if not (spark := self.spark):
            return InProcessRunner()
        from keyfold.runners.spark import SparkRunner

        return SparkRunner(lambda: spark)

    def scratch(self, for_files: bool = False) -> Scratch:
        """A folder that the call's tasks can reach. What is made `for_files` may be too large for memory."""
        if not self.spark:
            return Scratch() if for_files else Scratch.in_memory()
        if _is_one_machine(self.spark):
            return Scratch()
        if not self.text.settings.get("output") or self.temporary:
            raise InputError("Spark's executors cannot reach a temporary output. Set `output` to a shared place.")
        return Scratch(self.store.root / "_batches")

    def published(self, needs_target: bool = False) -> JobFile:
        """For a command that builds on what is published. What the call does not say is as it was then."""
        if not self.frames.keys().isdisjoint(OWN_ROLES):
            raise InputError("this works on what is published, and takes no table. Use keyfold.run for a new one.")
        if not self.text.settings.get("output"):
            raise InputError("the job has no `output`, so nothing is published. Pass the result of an earlier call.")
        self.store.published()
        return self._load({}, needs_target)

    @contextmanager
    def for_scoring(self) -> Iterator[JobFile]:
        """The published job. A frame that this call gives for a table is all that the table holds now."""
        job = self.published().job
        FrameStore(self.store).check_complete(self.store.published(), but=[*OWN_ROLES, *self.frames])
        with self._staged_aside(job) as paths:
            yield self._load(_for_tables_alike(job, paths))

    @contextmanager
    def on_trial(self) -> Iterator[JobFile]:
        """The job, with its frames staged in a folder that is gone afterwards."""
        self._settle_target()
        with self.scratch() as folder:
            self.text.settings.setdefault("output", str(folder / "out"))
            with self._staged_aside(self._load(dict.fromkeys(self.frames, "frame")).job) as paths:
                yield self._load(paths)

    @contextmanager
    def staged(self, needs_target: bool = True) -> Iterator[JobFile]:
        """The job for a full build, with its frames staged in the output."""
        if self.spark and self.temporary and self.temporary.folder.is_memory:
            self._stage_again(self)
            self.temporary = self.text.settings["output"] = None
        if self.earlier:  # A later run may have done without some of them.
            for role in self.earlier.keys() - paths_in(self.store.published().job).keys():
                self.frames[role] = self.earlier.pop(role)
        self._settle_target()
        staging, job_file = FrameStore(self.store), self._load(dict.fromkeys(self.frames, "frame"), needs_target)
        if self.earlier:
            staging.restore(self.store.published())
        if not self.frames:
            yield job_file
            return
        with staging.in_use():
            yield self._load(self._stage_each(job_file.job, staging.add))

    @contextmanager
    def extended(self, arrivals: Mapping[Role, Frame]) -> Iterator[JobFile]:
        """The published job, with each frame staged as new files of one of its tables."""
        if self.frames:
            raise InputError("append takes only new rows, as train=, test= or tables=. Take the frames out of the job.")
        job_file, staging = self.published(), FrameStore(self.store)
        paths = paths_in(job_file.job.model_dump())
        for role in arrivals:
            if role not in paths and role != "test":
                raise InputError(f'the job has no table "{role.removeprefix("tables.")}" with rows of its own.')
            if not staging.folder.holds(Location.parse(paths.get(role, paths["train"]), self.text.folder)):
                raise InputError(f"the job reads {role} from files. Save the new rows among those, and pass no frame.")
        if not staging.folder.exists():
            yield job_file
            return
        staging.restore(self.store.published())
        with staging.in_use():
            grown = {
                role: staging.extend(paths.get(role), frame, self._wishes_for_later(job_file, role))
                for role, frame in arrivals.items()
            }
            yield self._load(_for_tables_alike(job_file.job, grown))

    @contextmanager
    def batch(self, job_file: JobFile, frame: Frame) -> Iterator[str]:
        """The path of a frame to score, in a folder that is gone afterwards."""
        with self.scratch() as folder, speaking_of_frames({folder: frame.called}):
            frame.write(folder, self._wishes_for_later(job_file, "test"))
            yield str(folder)

    def _wishes_for_later(self, job_file: JobFile, role: Role) -> Wishes:
        columns = self.store.published().features.columns["train"] if role in OWN_ROLES else ()
        return wishes_of(job_file.job, role, [column.name for column in columns if column.type == "text"])

    @contextmanager
    def _staged_aside(self, job: Job) -> Iterator[dict[Role, str]]:
        """The paths of this call's frames, in folders that are gone afterwards."""
        called: dict[Location | str, str] = {}
        with ExitStack() as folders, speaking_of_frames(called):

            def stage(frame: Frame, wishes: Wishes) -> str:
                called[folder := folders.enter_context(self.scratch())] = frame.called
                frame.write(folder, wishes)
                return str(folder)

            yield self._stage_each(job, stage)

    def _stage_each(self, job: Job, stage: Callable[[Frame, Wishes], str]) -> dict[Role, str]:
        """A frame that stands for several tables is staged once, so that it is read once."""
        paths: dict[Frame, str] = {}
        for role, frame in self.frames.items():
            paths[frame] = paths.get(frame) or stage(frame, wishes_of(job, role))
        return {role: paths[frame] for role, frame in self.frames.items()}

    def _stage_again(self, before: "Call") -> None:
        """Treats the earlier frames as new ones, where their staged copies cannot serve."""
        if self.earlier and FrameStore(before.store).has_appended():
            raise InputError("rows were appended to this result's frames. Pass them all, as train= and test=.")
        self.frames, self.earlier = self.earlier | self.frames, {}

    def _load(self, paths: Mapping[Role, str], needs_target: bool = False) -> JobFile:
        """With the `paths` of this call's frames. Earlier frames are where the published job has them."""
        sections, data = self.text.settings, self.text.settings["data"]
        has_rows = "train" in {*data, *self.frames, *self.earlier}
        published = {*self.earlier, *(self.frames.keys() - paths.keys())}
        if (published or not has_rows) and (manifest := self.store.current()):
            # An append may have brought the first test rows.
            roles = {*published, *(["test"] if "train" in self.earlier and "test" not in data else [])}
            paths = {role: path for role, path in paths_in(manifest.job).items() if role in roles} | dict(paths)
            if not has_rows:
                sections = merged(manifest.job, sections)
        if needs_target and sections["data"].get("target") == NO_TARGET:
            raise InputError("a model needs a target. Name its column with target=.")
        return replace(self.text, settings=with_paths(sections, paths)).load(trusted=self.text.settings)

    def _settle_target(self) -> None:
        sections = self.text.settings
        if "train" in self.frames and sections["data"].get("target") is None:
            sections["data"]["target"] = NO_TARGET
            sections.setdefault("folds", {"kind": "random", "name": OWN_FOLD})
        encodes = any(family_of(entry) == "target" for entry in sections.get("features") or ())
        if encodes and sections["data"].get("target") == NO_TARGET:
            raise InputError("a target encoding needs a target. Name its column with target=.")


def wishes_of(job: Job, role: Role, text: Collection[str] = ()) -> Wishes:
    named = set(job.names())
    for sql in job.all_expressions():
        with suppress(InputError):  # Reported later, with its place.
            named |= names_in(sql)
    return Wishes(named, text, [NO_TARGET] if role == "train" and job.data.target == NO_TARGET else [])


def _for_tables_alike(job: Job, changed: Mapping[Role, str]) -> dict[Role, str]:
    """Tables that were built from one frame keep sharing their rows, whichever of them is given."""
    paths = paths_in(job.model_dump())
    moved = {paths[role]: path for role, path in changed.items() if role in paths}
    return {role: moved[path] for role, path in paths.items() if path in moved} | dict(changed)


def _is_one_machine(spark: "SparkSession") -> bool:
    from keyfold.runners.settings import is_local

    return ".connect." not in type(spark).__module__ and is_local(str(spark.sparkContext.master))
