"""The tests' one way into keyfold, so that a change of signature is mended once."""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import yaml

import keyfold
from keyfold import cli
from keyfold.commands.features import features
from keyfold.commands.run import run
from keyfold.commands.show import show
from keyfold.commands.train import train
from keyfold.config.load import load_job
from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError
from keyfold.progress import SILENT
from keyfold.runners import shuffle_store, spark_worker
from keyfold.runners.in_process import InProcessRunner
from keyfold.search import budget, residuals, sample
from keyfold.training import metrics
from tests.pages import Page

__all__ = ["InputError", "budget", "metrics", "residuals", "sample", "shuffle_store", "spark_worker"]

ROOT = Path(__file__).parents[1]
LIB = Path(keyfold.__file__).parents[1]
SEVERAL = {"split_rows": 100, "buckets": 3}


always_on_both_runners = pytest.mark.parametrize(
    "runner", ["threads", pytest.param("spark", marks=pytest.mark.spark)], indirect=True
)


def spark_runner(spark):
    from keyfold.runners.spark import SparkRunner

    return SparkRunner(lambda: spark)


def unstartable_spark_runner():
    from keyfold.runners.spark import SparkRunner

    def start():
        raise AssertionError("Spark was started")

    return SparkRunner(start)


def thread_runner():
    return InProcessRunner()


@dataclass
class Watched(Runner):
    """A runner that shows each planned shuffle to `before`, then runs it."""

    before: object
    runner: Runner = field(default_factory=InProcessRunner)

    @property
    def slots(self):
        return self.runner.slots

    def run(self, shuffle, progress):
        self.before(shuffle)
        return self.runner.run(shuffle, progress)


def bytes_per_bucket(shuffle):
    """What the first shuffle would deliver to each bucket."""
    sent = [[len(message) for message in shuffle.summarise(split)] for split in range(shuffle.split_count)]
    return [sum(sizes) for sizes in zip(*sent, strict=True)]


@dataclass(frozen=True)
class Published:
    """What `show` says, and the files that it points to."""

    overview: dict

    @property
    def metrics(self):
        return self.overview["metrics"]

    def path(self, name):
        return Path(str(self.overview["paths"][name]))

    def files(self, name):
        return sorted(self.path(name).glob("*.parquet"))

    def table(self, name):
        return pa.concat_tables(map(pq.read_table, self.files(name) or [self.path(name)]))

    def values(self, column, table="train"):
        return self.table(table)[column].to_pylist()

    def report(self):
        return Page(self.path("report").read_text(encoding="utf-8"))

    def model_inputs(self):
        """Each input of the saved model, with its categories in order of code, or None for a number."""
        facts = json.loads((self.path("model") / "model.json").read_text())
        return {entry["name"]: entry["categories"] for entry in facts["inputs"]}


@dataclass(frozen=True)
class Ended:
    status: int
    out: str
    err: str


def command(*arguments):
    """Runs the command line in this process."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            cli.main([str(argument) for argument in arguments])
        except SystemExit as end:
            status = end.code or 0
    return Ended(status, out.getvalue(), err.getvalue())


def process(*arguments, cwd=None, **environment):
    """Runs a program, with the keyfold under test on its path unless PYTHONPATH is given."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PYTHONPATH": LIB, "PATH": path} | environment
    ended = subprocess.run(arguments, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    return Ended(ended.returncode, ended.stdout, ended.stderr)


@dataclass
class Project:
    """A folder with a job file and its tables. The target is `y` unless the job says otherwise."""

    folder: Path
    runner: Runner = field(default_factory=InProcessRunner)

    @property
    def job_file(self):
        return self.folder / "job.yaml"

    def write(self, name, content, row_group_size=None):
        """Writes text as it is, and columns as CSV or parquet, by the name."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        elif path.suffix == ".csv":
            pyarrow.csv.write_csv(pa.table(content), path)
        else:
            pq.write_table(pa.table(content), path, row_group_size=row_group_size)
        return path

    def define(self, train=None, test=None, data=None, **sections):
        """Writes the job file. A table is columns, CSV text, or the Path of what is written already."""
        paths = {"train": "train.parquet"}
        for role, table in {"train": train, "test": test}.items():
            if table is not None:
                name = f"{role}.csv" if isinstance(table, str) else f"{role}.parquet"
                path = table if isinstance(table, Path) else self.write(name, table)
                paths[role] = os.path.relpath(path, self.folder)
        job = {"data": paths | {"target": "y"} | (data or {}), "output": "out"} | sections
        job["model"] = {"max_rounds": 10} | job.get("model", {})
        self.write(self.job_file.name, yaml.safe_dump(job, sort_keys=False, allow_unicode=True))
        return self

    def features(self):
        features(load_job(self.job_file), self.runner, SILENT)
        return self.show()

    def train(self):
        train(load_job(self.job_file), SILENT)
        return self.show()

    def run(self):
        run(load_job(self.job_file), self.runner, SILENT)
        return self.show()

    def show(self):
        return Published(show(load_job(self.job_file)))

    def command(self, name, *options):
        return command(name, self.job_file, *options)

    def refusal(self, name="features"):
        """The message with which a command refuses the job: short, with status 2 and no traceback."""
        ended = self.command(name)
        assert (ended.status, ended.out) == (2, ""), ended
        assert "Traceback" not in ended.err
        message = ended.err[ended.err.index("Error: ") :].removeprefix("Error: ").strip()
        assert max(map(len, message.splitlines())) < 600, message
        return message

    def stored(self):
        """The bytes of the pointer and of every run."""
        output = self.folder / "out"
        files = [output / "current.json", *(output / "runs").rglob("*")]
        return {file: file.read_bytes() for file in files if file.is_file()}
