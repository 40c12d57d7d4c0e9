"""The commands that publish, as functions. The work is that of `keyfold.commands`, which the command line calls too."""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from keyfold.api.call import Call
from keyfold.api.result import Result
from keyfold.commands import show as showing
from keyfold.config.durations import Duration, seconds
from keyfold.config.load import JobFile
from keyfold.config.values import plain
from keyfold.errors import InputError
from keyfold.io.location import Location
from keyfold.store.manifest import Manifest
from keyfold.store.runs import Store

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

Path = str | os.PathLike[str]
JobLike = Path | Mapping[str, Any] | Result | None


def run(
    job: JobLike = None,
    *,
    name: str | None = None,
    spark: "SparkSession | None" = None,
    verbose: bool = False,
    **settings: Any,
) -> Result:
    """Builds the features, validates and fits a model, and publishes both.

    The arguments are the same for every command.

    Args:
        job: A job file's path, the same as a dict, or an earlier `Result`. It may be left out.
        name: Keeps the model under this name, beside the current one. The result then stands for that model.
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
    return _result(job, call, job_file, run(job_file, call.runner(), call.progress, name))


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


def train(job: JobLike = None, *, name: str | None = None, verbose: bool = False, **settings: Any) -> Result:
    """Validates and fits a model on the published features. See `run`."""
    from keyfold.commands.train import train

    call = _call(job, settings, verbose=verbose)
    job_file = call.published()
    return _result(job, call, job_file, train(job_file, call.progress, name))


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


def init(
    train: Any = None,
    target: str | None = None,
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
    comments, and `force` replaces a file that is there. With `snapshots` there is no `train` or `target` to give.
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


def promote(job: JobLike, name: str, *, spark: "SparkSession | None" = None, **settings: Any) -> Result:
    """Makes a kept model the current one, by its name or its run."""
    from keyfold.commands.models import promote

    call = _call(job, settings, spark)
    job_file = call.published()
    return _result(job, call, job_file, promote(job_file, name, call.runner(), call.progress))


def forget(job: JobLike, name: str, **settings: Any) -> Result:
    """Stops keeping a named model."""
    from keyfold.commands.models import forget

    call = _call(job, settings)
    job_file = call.published()
    return _result(job, call, job_file, forget(job_file, name))


def export(
    job: JobLike, folder: Path, *, spark: "SparkSession | None" = None, verbose: bool = False, **settings: Any
) -> str:
    """Writes all that scoring needs to a folder, which `keyfold.load` opens without the job's inputs."""
    from keyfold.commands.export import export

    call, place = _call(job, settings, spark, verbose), Location.parse(os.fspath(folder))
    with call.for_scoring() as job_file:
        export(job_file, place, call.runner(), call.progress, _model_of(job, call, job_file))
    return str(place)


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


def _model_of(job: JobLike, call: Call, job_file: JobFile) -> str | None:
    """The model to serve, or None for the current one. A result stands for its own, unless the call names another."""
    if call.model or not isinstance(job, Result):
        return call.model
    store, own = Store.of(job_file), job._manifest.model
    published = store.published()
    if own and own.name and store.named().get(own.name) == own:
        return own.name
    if (published.model != own) if own else (published.features.run != job._manifest.features.run):
        raise InputError(
            f"a later run has replaced this result, {job.run}. Use the later result or keyfold.show(result), "
            "or go back with keyfold.rollback(result, result.run)."
        )
    return None


def _result(
    job: JobLike, call: Call, job_file: JobFile, manifest: Manifest, overview: dict[str, Any] | None = None
) -> Result:
    manifest = Store.of(job_file).past_challengers(manifest)
    earlier = job._frames_in(manifest) if isinstance(job, Result) else {}
    frames = earlier | {role: call.frames[path] for role, path in call.paths.items() if path in call.frames}
    return Result(call, job_file.job.data, manifest, overview or showing.overview(Store.of(job_file), manifest), frames)
