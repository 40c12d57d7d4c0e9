"""Each command as a function. The work is that of `keyfold.commands`, which the command line calls too."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from keyfold.api.arguments import as_sections, is_path, take_frames
from keyfold.api.call import BATCH, Call
from keyfold.api.frames import as_frame
from keyfold.api.result import Result, like_files
from keyfold.commands import show as showing
from keyfold.config.durations import Duration, seconds
from keyfold.config.load import JobFile
from keyfold.config.tables import OWN_ROLES
from keyfold.config.values import plain
from keyfold.errors import InputError
from keyfold.io.location import Location
from keyfold.store.manifest import Manifest
from keyfold.store.runs import Store

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

Path = str | os.PathLike[str]
JobLike = Path | Mapping[str, Any] | Result | None


def run(job: JobLike = None, *, spark: "SparkSession | None" = None, verbose: bool = False, **settings: Any) -> Result:
    """Builds the features, validates and fits a model, and publishes both.

    The arguments are the same for every command.

    Args:
        job: A job file's path, the same as a dict, or an earlier `Result`. It may be left out.
        spark: Runs the job on this session. A Spark frame brings its own.
        verbose: Reports each stage on standard error.
        settings: Sections of the job, such as `features` and `model`, and settings of its `data`, such as `train`,
            `test`, `target`, `id` and `time`. They replace the job's own, and `tables` adds to the job's. A table is
            a path, a pandas, Polars, Arrow or Spark frame, or dicts. With no `output`, frames need no file.

    >>> import keyfold, pandas as pd
    >>> rows = pd.DataFrame({"card": list("abcd") * 100, "fraud": [0, 0, 0, 1] * 100})
    >>> result = keyfold.run(train=rows, test=rows[["card"]].head(4), target="fraud", features=[{"target": "card"}])
    >>> result.metrics["auc"], int(result.predictions["prediction"].argmax())
    (1.0, 3)
    """
    from keyfold.commands.run import run

    call = _call(job, settings, spark, verbose)
    job_file = call.for_build()
    return _result(job, call, job_file, run(job_file, call.runner(), call.progress))


def build_features(
    job: JobLike = None, *, spark: "SparkSession | None" = None, verbose: bool = False, **settings: Any
) -> Result:
    """Builds and publishes the feature tables and the saved state, as `keyfold features` does. See `run`.

    The job needs no target, unless a feature encodes it.

    >>> import keyfold, pandas as pd
    >>> keyfold.build_features(train=pd.DataFrame({"card": list("aab")}), features=[{"count": "card"}]).train
      card  card_count
    0    a           2
    1    a           2
    2    b           1
    """
    from keyfold.commands.features import features

    call = _call(job, settings, spark, verbose)
    job_file = call.for_build()
    return _result(job, call, job_file, features(job_file, call.runner(), call.progress))


def train(job: JobLike = None, *, verbose: bool = False, **settings: Any) -> Result:
    """Validates and fits a model on the published features. See `run`."""
    from keyfold.commands.train import train

    call = _call(job, settings, verbose=verbose)
    job_file = call.published()
    return _result(job, call, job_file, train(job_file, call.progress))


def refresh(
    job: JobLike = None,
    *,
    accept: bool = False,
    spark: "SparkSession | None" = None,
    verbose: bool = False,
    **settings: Any,
) -> Result:
    """As `run`, but only if the rows or the job changed. `accept` publishes a run that a gate would hold back."""
    from keyfold.commands.refresh import refresh

    call = _call(job, settings, spark, verbose)
    job_file = call.for_build()
    return _result(job, call, job_file, refresh(job_file, call.runner(), call.progress, accept))


def score(
    job: JobLike,
    batch: Any,
    out: Path | None = None,
    *,
    explain: bool = False,
    spark: "SparkSession | None" = None,
    verbose: bool = False,
    **settings: Any,
) -> Any:
    """Returns a batch's rows with their features and, if there is a model, `prediction`. The state does not change.

    Training rows are refused, since their labels are in the state. Test rows are not counted a second time.

    Args:
        batch: A frame, which comes back as the same kind of frame, or a path, which comes back as an Arrow table.
        out: Also writes the rows to this folder. For a path, the folder is then returned in place of the rows.
        explain: Adds `contribution_INPUT` for each input of the model, and `contribution_base`.

    The other arguments are as for `run`. A frame in `tables` stands for all the rows that the table has now.

    >>> import keyfold, pandas as pd
    >>> built = keyfold.build_features(train=pd.DataFrame({"card": list("aab")}), features=[{"count": "card"}])
    >>> keyfold.score(built, pd.DataFrame({"card": ["a", "new"]}))
      card  card_count
    0    a           3
    1  new           1
    """
    from keyfold.commands.score import score

    call = _call(job, settings, spark, verbose)
    frame = None if is_path(batch) else as_frame(batch, "the batch")
    call.use_spark_of(filter(None, [frame]))
    with call.for_scoring(frame) as job_file, _destination(call, out) as folder:
        source = BATCH if frame else os.fspath(batch)
        scored = score(_as_in(job, job_file), source, folder, call.runner(not frame), call.progress, explain)
        if frame:
            return frame.read(folder, job_file.job.data, places=scored.places)
        return str(folder) if out else like_files(call).read_alone(folder)


def append(
    job: JobLike,
    out: Path | None = None,
    *,
    train: Any = None,
    test: Any = None,
    tables: Mapping[str, Any] | None = None,
    accept: bool = False,
    explain: bool = False,
    spark: "SparkSession | None" = None,
    verbose: bool = False,
    **settings: Any,
) -> Any:
    """Scores the rows that are new, and then adds them to the state. A row that comes again counts once.

    A job that reads files takes in those that have appeared, changed or gone. A job that was built from frames takes
    its new rows as frames.

    Args:
        out: Writes the scored rows to this folder, beside those of earlier calls.
        train, test: One frame of new rows: `train` if their labels are to count, and otherwise `test`.
        tables: New rows of the job's other tables, as a frame for each name.
        accept: Takes in a batch that looks broken.
        explain: As for `score`.

    Returns:
        The new rows as `score` gives them, or the folder `out` if there is one. None if there is no new row to score.
    """
    from keyfold.commands.append import append

    new = {"train": train, "test": test, "tables": tables}
    given = as_sections({name: value for name, value in new.items() if value is not None})
    arrivals = take_frames(given)
    if len(to_score := [arrivals[role] for role in OWN_ROLES if role in arrivals]) > 1:
        raise InputError("append scores one frame at a time. Pass train= or test=.")
    call = _call(job, {**given.pop("data"), **given, **settings}, spark, verbose)
    call.use_spark_of(arrivals.values())
    job_file = _as_in(job, call.for_append(arrivals))
    with _destination(call, out) as folder:
        if not (scored := append(job_file, folder, call.runner(), call.progress, accept, explain)):
            return None
        if out:
            return str(folder)
        if to_score and scored.places is not None:
            return to_score[0].read(folder, job_file.job.data, places=scored.places)
        return next(iter(to_score), like_files(call)).read_alone(folder)


def init(
    train: Any,
    target: str,
    out: Path | None = None,
    *,
    budget: float | timedelta | None = None,
    force: bool = False,
    verbose: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Searches the rows for keys and a model, for about `budget` seconds at most, and returns a job as a dict.

    `settings`, such as `test`, `id`, `time` and `tables`, are as for `run`. The job does not hold the training and test
    frames, so pass them again: `keyfold.run(job, train=train)`. With `out` the job is also written to that file, with
    comments, and `force` replaces a file that is there.
    """
    from keyfold.api.proposing import propose

    call = _call(None, settings | {"train": train, "target": target}, verbose=verbose)
    return propose(call, out, _in_seconds(budget), force)


def check(job: JobLike = None, **settings: Any) -> dict[str, Any]:
    """Validates a job against its inputs, and returns what `keyfold check --json` prints. It publishes nothing."""
    from keyfold.commands.check import check

    call = _call(job, settings)
    with call.on_trial() as job_file:
        return check(job_file, call.progress)


def show(job: JobLike = None, *, spark: "SparkSession | None" = None, **settings: Any) -> Result:
    """Returns the run that is published now. `keyfold.show(output="out")` needs no job."""
    call = _call(job, settings, spark)
    job_file = call.published()
    return _result(job, call, job_file, Store.of(job_file).published(), showing.show(job_file))


def rollback(job: JobLike = None, run: str | None = None, **settings: Any) -> Result:
    """Makes a kept run the current one: by default, the one before the current."""
    from keyfold.commands.rollback import rollback

    call = _call(job, settings)
    job_file = call.published()
    return _result(job, call, job_file, rollback(job_file, run))


def _call(
    job: JobLike, settings: Mapping[str, Any], spark: "SparkSession | None" = None, verbose: bool = False
) -> Call:
    return Call.of(job._call if isinstance(job, Result) else job, settings, spark, verbose)


def _in_seconds(budget: Any) -> float | None:
    if not isinstance(given := plain(budget), str):
        return given
    try:
        return float(seconds(TypeAdapter(Duration).validate_python(given)))
    except ValidationError:
        raise InputError(f'budget: "{given}" is not a length of time. Give a number of seconds.') from None


def _as_in(job: JobLike, job_file: JobFile) -> JobFile:
    """Refuses a result that a later run has replaced, since scores come from what is published now."""
    if isinstance(job, Result) and not job._is_in(Store.of(job_file).published()):
        raise InputError(
            f"a later run has replaced this result, {job.run}. Use the later result or keyfold.show(result), "
            "or go back with keyfold.rollback(result, result.run)."
        )
    return job_file


def _result(
    job: JobLike, call: Call, job_file: JobFile, manifest: Manifest, overview: dict[str, Any] | None = None
) -> Result:
    earlier = job._frames_in(manifest) if isinstance(job, Result) else {}
    frames = earlier | {role: call.frames[path] for role, path in call.paths.items() if path in call.frames}
    return Result(call, job_file.job.data, manifest, overview or showing.overview(Store.of(job_file), manifest), frames)


@contextmanager
def _destination(call: Call, out: Path | None) -> Iterator[Location]:
    if out:
        yield Location.parse(os.fspath(out))
        return
    scratch = call.scratch()
    yield scratch.folder
    if call.spark:  # Spark reads a frame's files whenever the frame is used.
        scratch.lasting_path(scratch.folder)
