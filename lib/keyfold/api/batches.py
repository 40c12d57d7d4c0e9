"""The commands that write rows, as functions."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from keyfold.api.arguments import as_sections, is_path, take_frames
from keyfold.api.call import BATCH, Call
from keyfold.api.commands import JobLike, Path, _call, _model_of
from keyfold.api.frames import as_frame
from keyfold.api.result import like_files
from keyfold.config.tables import OWN_ROLES
from keyfold.errors import InputError
from keyfold.io.location import Location

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from keyfold.commands.out.opening import Destination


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
        out: Also writes the rows to this folder or table. For a path, that is then returned in place of the rows.
        explain: Adds `contribution_INPUT` for each input of the model, and `contribution_base`.

    The other arguments are as for `run`. A frame in `tables` stands for all the rows that the table has now.
    `model="wider"` scores with a kept model, by its name or its run.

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
    with call.for_scoring(frame) as job_file, _destination(call, out, bool(frame)) as (destination, folder):
        source, model = BATCH if frame else os.fspath(batch), _model_of(job, call, job_file)
        scored = score(job_file, source, destination, call.runner(not frame), call.progress, explain, model)
        if frame:
            return frame.read(folder, job_file.job.data, places=scored.places)
        return scored.out if out else like_files(call).read_alone(folder)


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
        out: Writes the scored rows to this folder or table, beside those of earlier calls.
        train, test: One frame of new rows: `train` if their labels are to count, and otherwise `test`.
        tables: New rows of the job's other tables, as a frame for each name.
        accept: Takes in a batch that looks broken.
        explain: As for `score`.

    Returns:
        The new rows as `score` gives them, or `out` if there is one. None if there is no new row to score.
    """
    from keyfold.commands.append import append

    new = {"train": train, "test": test, "tables": tables}
    given = as_sections({name: value for name, value in new.items() if value is not None})
    arrivals = take_frames(given)
    if len(to_score := [arrivals[role] for role in OWN_ROLES if role in arrivals]) > 1:
        raise InputError("append scores one frame at a time. Pass train= or test=.")
    call = _call(job, {**given.pop("data"), **given, **settings}, spark, verbose)
    call.use_spark_of(arrivals.values())
    job_file = call.for_append(arrivals)
    model = _model_of(job, call, job_file)
    with _destination(call, out) as (destination, folder):
        if not (scored := append(job_file, destination, call.runner(), call.progress, accept, explain, model)):
            return None
        if out:
            return scored.out
        if to_score and scored.places is not None:
            return to_score[0].read(folder, job_file.job.data, places=scored.places)
        return next(iter(to_score), like_files(call)).read_alone(folder)


def backfill(
    job: JobLike,
    out: Path | None = None,
    *,
    start: Any = None,
    end: Any = None,
    explain: bool = False,
    spark: "SparkSession | None" = None,
    verbose: bool = False,
    **settings: Any,
) -> Any:
    """The job's own rows with times from `start` to before `end`, with the features that a full build gives them.

    A row that the model was fitted on gets its out-of-fold prediction. The state does not change. With `out` the rows
    are written there, and `out` is returned in their place. The other arguments are as for `score`.
    """
    from keyfold.commands.backfill import backfill

    call = _call(job, settings, spark, verbose)
    job_file = call.published()
    with _destination(call, out) as (destination, folder):
        model = _model_of(job, call, job_file)
        written = backfill(job_file, destination, call.runner(), call.progress, start, end, model, explain)
        return written.out if out else like_files(call, "train").read_alone(folder)


def lookup(
    job: JobLike,
    rows: Any = None,
    out: Path | None = None,
    *,
    key: str | None = None,
    at: Any = None,
    spark: "SparkSession | None" = None,
    verbose: bool = False,
    **settings: Any,
) -> Any:
    """The features of some keys. The rows feed nothing and do not see each other.

    Args:
        rows: A frame or a path, as for `score`. It has keys and, in a timed job, times.
        key: In place of `rows`, gives a row for each value of this key.
        at: With `key`, the time to look up. By default it is just after the newest row.
    """
    from keyfold.commands.lookup import lookup

    call = _call(job, settings, spark, verbose)
    frame = None if rows is None or is_path(rows) else as_frame(rows, "the rows to look up")
    call.use_spark_of(filter(None, [frame]))
    with call.for_scoring(frame) as job_file, _destination(call, out, bool(frame)) as (destination, folder):
        source, model = BATCH if frame else rows and os.fspath(rows), _model_of(job, call, job_file)
        found = lookup(job_file, source, destination, call.runner(not frame), call.progress, key, at, model)
        if frame:
            return frame.read(folder, job_file.job.data, places=found.places)
        return found.out if out else like_files(call, "train" if key else "").read_alone(folder)


@contextmanager
def _destination(call: Call, out: Path | None, needs_rows: bool = False) -> Iterator[tuple["Destination", Location]]:
    """Where to write, and the folder from which to read the rows back."""
    from keyfold.commands.out.opening import WithCopy, holds_just_its_batch

    if out and (not needs_rows or holds_just_its_batch(os.fspath(out))):
        yield os.fspath(out), Location.parse(os.fspath(out))
        return
    scratch = call.scratch(for_files=bool(out))
    yield WithCopy(os.fspath(out), scratch.folder) if out else scratch.folder, scratch.folder
    if call.spark:  # Spark reads a frame's files whenever the frame is used.
        scratch.lasting_path(scratch.folder)
