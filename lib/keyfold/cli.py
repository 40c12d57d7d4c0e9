"""The `keyfold` command. Heavy modules are imported by the command that needs them, so that `--help` is instant."""

import atexit
import gc
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from keyfold import __version__
from keyfold.errors import InputError, KeyfoldError
from keyfold.runners.process import tune_process
from keyfold.terminal import summary
from keyfold.terminal.progress import Notes, for_standard_error
from keyfold.wording import counted

if TYPE_CHECKING:
    from keyfold.config.load import JobFile
    from keyfold.engine.shuffle.job import Runner
    from keyfold.store.manifest import Manifest

app = typer.Typer(
    help="Compute features by key (counts, aggregates, target encodings), on one machine or Spark, and fit models.",
    epilog="Start with `keyfold init`, then `keyfold run`. `keyfold COMMAND --help` gives options and an example.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobPath = Annotated[str, typer.Argument(metavar="JOB", help="The job file, in YAML.", show_default=False)]
Master = Annotated[str | None, typer.Option(metavar="URL", help="Run on this Spark master, such as 'local[*]'.")]
Explain = Annotated[bool, typer.Option("--explain", help="Add each input's contribution to the prediction.")]
Out = Annotated[
    str, typer.Option(metavar="DIR", help="The folder, or the Delta or Iceberg table, to write to.", show_default=False)
]
ModelName = Annotated[
    str | None, typer.Option("--model", metavar="NAME", help="Use this kept model or run, not the current model.")
]
As = Annotated[
    str | None, typer.Option("--as", metavar="NAME", help="Keep the model under this name. The current one stays.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="SETTING=VALUE", help="Override a setting. May be repeated.")
]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"keyfold {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command(epilog="Example: keyfold init train.csv --target isFraud --test test.csv --time day --out fraud.yaml")
def init(
    out: Annotated[str, typer.Option(metavar="JOB", help="The job file to write.", show_default=False)],
    train: Annotated[
        str | None,
        typer.Argument(metavar="TRAIN", help="The labelled rows: a file, folder, glob or URI. Snapshots need none."),
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="COL", help="The column to predict.")] = None,
    test: Annotated[str | None, typer.Option("--test", metavar="TEST", help="The rows to predict.")] = None,
    id: Annotated[str | None, typer.Option(metavar="COL", help="The column with a unique id for each row.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COL", help="The column with each row's time.")] = None,
    tables: Annotated[
        list[str] | None,
        typer.Option("--table", metavar="NAME=PATH", help="Another table to take features from. May be repeated."),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=1, max=86_400, help="How long the search may take.  [default: 120]"),
    ] = None,
    overrides: Overrides = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the job file if it exists.")] = False,
) -> None:
    """Search the data for features, and write a job file."""
    from keyfold.commands.init import init
    from keyfold.terminal.proposal import initialised

    proposal = init(
        train,
        target,
        out,
        for_standard_error(),
        test=test,
        id=id,
        time=time,
        tables=_paths_by_name(tables or []),
        overrides=overrides or (),
        seconds=budget,
        force=force,
    )
    print(initialised(proposal))


def _paths_by_name(tables: Sequence[str]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for table in tables:
        name, _, path = table.partition("=")
        if not name or not path or "/" in name:  # A bare path may hold "=", as in logins/day=3.
            raise InputError(f"--table {table}: give a name and a path, such as --table logins=data/logins.")
        if name in paths:
            raise InputError(f'--table: the name "{name}" is given twice. Give each table a name of its own.')
        paths[name] = path
    return paths


@app.command(epilog="Example: keyfold check fraud.yaml")
def check(job: JobPath, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Check a job file, and say what it would make and change."""
    from keyfold.commands.check import check
    from keyfold.terminal.preview import previewed

    findings = check(_load(job, overrides), Notes())
    print(json.dumps(findings, indent=2) if as_json else summary.checked(findings))
    if findings["published"] and not as_json:
        print(previewed(findings["published"]))


@app.command(epilog="Example: keyfold features fraud.yaml --master 'local[*]'")
def features(context: typer.Context, job: JobPath, master: Master = None, overrides: Overrides = None) -> None:
    """Compute the features, without training a model."""
    from keyfold.commands.features import features

    job_file = _load(job, overrides)
    with _runner(context, master) as runner:
        _report(job_file, features(job_file, runner, for_standard_error()))


@app.command(epilog="Example: keyfold train fraud.yaml --set model.metric=gini")
def train(job: JobPath, overrides: Overrides = None, name: As = None) -> None:
    """Cross-validate and fit a model on the features."""
    from keyfold.commands.train import train

    job_file = _load(job, overrides)
    _report(job_file, train(job_file, for_standard_error(), name))


@app.command(epilog="Example: keyfold run fraud.yaml")
def run(
    context: typer.Context, job: JobPath, master: Master = None, overrides: Overrides = None, name: As = None
) -> None:
    """Compute the features and train a model."""
    from keyfold.commands.run import run

    job_file = _load(job, overrides)
    with _runner(context, master) as runner:
        _report(job_file, run(job_file, runner, for_standard_error(), name))


@app.command(epilog="Example: keyfold refresh fraud.yaml --set data.test=days/2024-05-01")
def refresh(
    context: typer.Context,
    job: JobPath,
    master: Master = None,
    overrides: Overrides = None,
    accept: Annotated[bool, typer.Option("--accept", help="Publish even if the data or score looks wrong.")] = False,
) -> None:
    """Run again if anything changed, unless a check fails."""
    from keyfold.commands.refresh import refresh

    job_file = _load(job, overrides)
    with _runner(context, master) as runner:
        _report(job_file, refresh(job_file, runner, for_standard_error(), accept))


@app.command(epilog="Example: keyfold score fraud.yaml today.parquet --out scores")
def score(
    context: typer.Context,
    job: JobPath,
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A file, folder, glob, URI or table:NAME.")],
    out: Out,
    master: Master = None,
    overrides: Overrides = None,
    explain: Explain = False,
    model: ModelName = None,
) -> None:
    """Write new rows with their features and predictions."""
    from keyfold.commands.score import score

    job_file = _load(job, overrides)
    with _runner(context, master) as runner:
        scored = score(job_file, source, out, runner, for_standard_error(), explain, model)
    print(summary.scored(scored))


@app.command(epilog="Example: keyfold append fraud.yaml --out scores")
def append(
    context: typer.Context,
    job: JobPath,
    out: Out,
    master: Master = None,
    overrides: Overrides = None,
    accept: Annotated[bool, typer.Option("--accept", help="Append even if the new rows look broken.")] = False,
    explain: Explain = False,
    model: ModelName = None,
) -> None:
    """Score new input files, and add them to the history."""
    from keyfold.commands.append import append
    from keyfold.store.runs import Store

    job_file = _load(job, overrides)
    job_file.faults.raise_any()
    before = (store := Store.of(job_file)).pointer()
    with _runner(context, master) as runner:
        scored = append(job_file, out, runner, for_standard_error(), accept, explain, model)
    if scored:
        print(summary.scored(scored, ", and added them to the state") + ".")
    elif store.pointer() == before:
        print("No new rows, so nothing to do. `keyfold backfill` writes earlier ones again.")
    else:
        print("No new rows. Updated the state.")


@app.command(epilog="Example: keyfold backfill fraud.yaml --from 2024-03-01 --to 2024-03-08 --out lake/scores")
def backfill(
    context: typer.Context,
    job: JobPath,
    out: Out,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="The first time to write.")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="The first time not to write.")] = None,
    master: Master = None,
    overrides: Overrides = None,
    explain: Explain = False,
    model: ModelName = None,
) -> None:
    """Write the job's own rows of some days again."""
    from keyfold.commands.backfill import backfill

    job_file = _load(job, overrides)
    with _runner(context, master) as runner:
        print(summary.scored(backfill(job_file, out, runner, for_standard_error(), start, end, model, explain)))


@app.command(epilog="Example: keyfold lookup fraud.yaml --key card --out latest")
def lookup(
    context: typer.Context,
    job: JobPath,
    out: Out,
    source: Annotated[str | None, typer.Argument(metavar="[INPUT]", help="Rows with keys and times.")] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="Write a row for each value of this key.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="With --key.  [default: just after the newest row]")
    ] = None,
    master: Master = None,
    overrides: Overrides = None,
    model: ModelName = None,
) -> None:
    """Write the features of some keys, counting no row."""
    from keyfold.commands.lookup import lookup

    job_file = _load(job, overrides)
    with _runner(context, master) as runner:
        found = lookup(job_file, source, out, runner, for_standard_error(), key, at, model)
    print(f"Wrote {counted(found.rows, 'row')} with features to {summary.shorten(found.out)}")


@app.command(epilog="Example: keyfold promote fraud.yaml wider")
def promote(
    context: typer.Context,
    job: JobPath,
    model: Annotated[str, typer.Argument(metavar="NAME", help="A model's name, or a kept run.")],
    master: Master = None,
    overrides: Overrides = None,
) -> None:
    """Make a kept model the current one."""
    from keyfold.commands.models import promote

    job_file = _load(job, overrides)
    with _runner(context, master) as runner:
        manifest = promote(job_file, model, runner, for_standard_error())
    assert manifest.model
    print(f"The model of run {manifest.model.run} is the current one.")
    if manifest.features.differences_from(job_file.job) or not manifest.model.was_fitted_as(job_file.job):
        print("The job file describes another model, which the next `refresh` will fit. Edit it to keep this one's.")


@app.command(epilog="Example: keyfold forget fraud.yaml wider")
def forget(
    job: JobPath,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A model's name.")],
    overrides: Overrides = None,
) -> None:
    """Stop keeping a named model."""
    from keyfold.commands.models import forget

    forget(_load(job, overrides), name)
    print(f'The model "{name}" is forgotten.')


@app.command(epilog="Example: keyfold export fraud.yaml serving/fraud")
def export(
    context: typer.Context,
    job: JobPath,
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder to write, for `keyfold.load` to open.")],
    master: Master = None,
    overrides: Overrides = None,
    model: ModelName = None,
) -> None:
    """Write all that scoring needs to a folder."""
    from keyfold.commands.export import export
    from keyfold.io.location import Location

    job_file = _load(job, overrides)
    with _runner(context, master) as runner:
        export(job_file, Location.parse(folder), runner, for_standard_error(), model)
    print(f"Exported to {summary.printable(folder)}. Open it with keyfold.load.")


@app.command(epilog="Example: keyfold show fraud.yaml --json")
def show(job: JobPath, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Show the current run, its scores and its files."""
    from keyfold.commands.show import show

    overview = show(_load(job, overrides))
    print(json.dumps(overview, indent=2, default=str) if as_json else summary.summary(overview))


@app.command(epilog="Example: keyfold rollback fraud.yaml")
def rollback(
    job: JobPath,
    run: Annotated[str | None, typer.Argument(help="A kept run; by default the one before the current.")] = None,
    overrides: Overrides = None,
) -> None:
    """Make an earlier run the current one."""
    from keyfold.commands.rollback import rollback

    job_file = _load(job, overrides)
    manifest = rollback(job_file, run)
    print(f"Went back to run {manifest.run}, which `{manifest.command}` published.\n")
    _report(job_file, manifest)


@app.command(epilog="Example: keyfold schema > keyfold.schema.json")
def schema() -> None:
    """Print the job file's JSON Schema, for an editor."""
    from keyfold.config.schema import job_schema

    print(json.dumps(job_schema(), indent=1))


def _load(job: str, overrides: list[str] | None) -> "JobFile":
    from keyfold.config.load import load_job

    return load_job(job, overrides or ())


@contextmanager
def _runner(context: typer.Context, master: str | None) -> Iterator["Runner"]:
    if master or context.obj["submitted"]:
        from keyfold.runners.session import spark_runner

        with spark_runner(master) as runner:
            yield runner
    else:
        from keyfold.runners.in_process import InProcessRunner

        yield InProcessRunner()


def _report(job_file: "JobFile", manifest: "Manifest") -> None:
    from keyfold.commands.show import overview
    from keyfold.store.runs import Store

    print(summary.summary(overview(store := Store.of(job_file), store.past_challengers(manifest))))


def main(arguments: Sequence[str] | None = None, submitted: bool = False) -> None:
    """Runs a command and exits. `submitted` says that spark-submit started this process."""
    tune_process()
    # Imports make most of this process's objects, and looking for cycles among them is a fifth of a small job's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="keyfold", obj={"submitted": submitted})
    except (KeyfoldError, OSError) as error:
        print("\n".join(map(summary.printable, f"Error: {error}".splitlines())), file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
