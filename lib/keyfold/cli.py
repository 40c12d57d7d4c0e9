"""The `keyfold` command. Heavy modules are imported by the command that needs them, so that `--help` is instant."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from keyfold.errors import KeyfoldError
from keyfold.terminal.progress import for_standard_error
from keyfold.terminal.summary import printable, summary

if TYPE_CHECKING:
    from keyfold.config.load import JobFile
    from keyfold.engine.runners import Runner
    from keyfold.io.manifest import Manifest

app = typer.Typer(
    help="Features by key, on Spark or one machine, and honestly validated models on them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobPath = Annotated[str, typer.Argument(metavar="JOB", help="The job file.", show_default=False)]
Master = Annotated[str | None, typer.Option(metavar="URL", help="Run on this Spark master, such as 'local[*]'.")]


@app.command(epilog="Example: keyfold features fraud.yaml --master 'local[*]'")
def features(context: typer.Context, job: JobPath, master: Master = None) -> None:
    """Build and publish the feature tables and the saved state."""
    from keyfold.jobs.features import features

    job_file = _load(job)
    with _runner(context, master) as runner:
        _report(job_file, features(job_file, runner, for_standard_error()))


@app.command(epilog="Example: keyfold train fraud.yaml")
def train(job: JobPath) -> None:
    """Validate and fit a model on the published features."""
    from keyfold.jobs.train import train

    job_file = _load(job)
    _report(job_file, train(job_file, for_standard_error()))


@app.command(epilog="Example: keyfold run fraud.yaml")
def run(context: typer.Context, job: JobPath, master: Master = None) -> None:
    """Build the features, train, and publish both together."""
    from keyfold.jobs.run import run

    job_file = _load(job)
    with _runner(context, master) as runner:
        _report(job_file, run(job_file, runner, for_standard_error()))


@app.command(epilog="Example: keyfold show fraud.yaml --json")
def show(job: JobPath, as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False) -> None:
    """Say what is published now."""
    from keyfold.jobs.show import show

    overview = show(_load(job))
    print(json.dumps(overview, indent=2) if as_json else summary(overview))


def _load(job: str) -> "JobFile":
    from keyfold.config.load import load_job

    return load_job(job)


@contextmanager
def _runner(context: typer.Context, master: str | None) -> Iterator["Runner"]:
    if master or context.obj["submitted"]:
        from keyfold.engine.runners.session import spark_runner

        with spark_runner(master) as runner:
            yield runner
    else:
        from keyfold.engine.runners.threads import ThreadRunner

        yield ThreadRunner()


def _report(job_file: "JobFile", manifest: "Manifest") -> None:
    from keyfold.io.store import Store
    from keyfold.jobs.show import overview

    print(summary(overview(Store.of(job_file), manifest)))


def main(arguments: Sequence[str] | None = None, submitted: bool = False) -> None:
    """Runs a command and exits. `submitted` says that spark-submit started this process."""
    try:
        app(arguments, prog_name="keyfold", obj={"submitted": submitted})
    except (KeyfoldError, OSError) as error:
        print("\n".join(map(printable, f"Error: {error}".splitlines())), file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
