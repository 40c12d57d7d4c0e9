"""The public ways into keyfold, behind one interface, so that one case can go through each.

Rows go in and come out as dicts, and a refusal is always `Refused`. Tables are named `train`, `test`, or by the path
that the job gives them. To add a door, subclass `Door` and put it in a group of `tests/conformance/cases.py`.
"""

import json
import os
from contextlib import ExitStack, contextmanager
from itertools import count

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

import keyfold
from tests.harness import Project, Published
from tests.lakes import DeltaWriter, IcebergWriter


class Refused(Exception):
    """Status 2 of a command, or the `InputError` of a function."""


@contextmanager
def refusing():
    try:
        yield
    except keyfold.InputError as error:
        raise Refused(str(error)) from error


def rows_in(*files):
    return [row for file in files for row in pq.read_table(file).to_pylist()]


def rows_of(frame):
    return pa.Table.from_pandas(frame, preserve_index=False).to_pylist()


class Door(ExitStack):
    scores_training_rows = False  # True if it gives them their out-of-fold values, where the others refuse.
    writes = True  # Whether `append` gives rows back.

    def __init__(self, folder):
        super().__init__()
        self.folder, self.job, self.delivered = folder, None, {}

    def deliver(self, **tables):
        """Adds rows to the inputs, as one delivery for each table."""
        for name, rows in tables.items():
            self.delivered.setdefault(name, []).extend(rows)

    def build(self, job, model=False):
        """A full build of all that was delivered. Returns the training rows with their features."""
        raise NotImplementedError

    def append(self, **tables):
        """Delivers these rows, and takes them into the state."""
        raise NotImplementedError

    def written(self):
        """The rows that all appends so far have scored."""
        raise NotImplementedError

    def score(self, rows):
        raise NotImplementedError


class Files(Door):
    """Commands on folders of parquet files."""

    suffix = "parquet"

    def __init__(self, folder):
        super().__init__(folder)
        self.project, self.numbers, self.out = Project(folder), count(), folder / "appended"

    def deliver(self, **tables):
        super().deliver(**tables)
        for name, rows in tables.items():
            self.store(name, pa.Table.from_pylist(rows))

    def store(self, name, table):
        self.project.write(f"{name}/{next(self.numbers):03}.{self.suffix}", table)

    def path(self, name):
        return name

    def define(self, job):
        self.job = job
        roles = {role: role for role in ("train", "test") if role in self.delivered}
        sections = with_inputs(job | {"data": roles | job["data"]}, self.path)
        self.project.write("job.yaml", yaml.safe_dump(sections | {"output": "out"}, sort_keys=False))

    def command(self, name, *options):
        ended = self.project.command(name, *options)
        if ended.status == 2:
            raise Refused(ended.err[ended.err.index("Error: ") :])
        assert ended.status == 0, ended.err
        return ended

    def published(self, name):
        published = Published(json.loads(self.command("show", "--json").out))
        return published.table(name).to_pylist()

    def build(self, job, model=False):
        self.define(job)
        self.command("run" if model else "features")
        return self.published("train")

    def append(self, **tables):
        self.deliver(**tables)
        self.command("append", "--out", self.out, "--accept")

    def written(self):
        return rows_in(*sorted(self.out.glob("*.parquet")))

    def score(self, rows):
        batch = self.project.write(f"batch.{self.suffix}", pa.Table.from_pylist(rows))
        self.command("score", batch, "--out", self.folder / "scores")
        return rows_in(*sorted(self.folder.glob("scores/*.parquet")))


class Csv(Files):
    suffix = "csv"


class Dicts(Files):
    """`load` of what the commands published."""

    def score(self, rows):
        with refusing():
            return keyfold.load(self.project.job_file).score(rows)


class Observed(Files):
    """One loaded scorer, which observes the rows that the others append."""

    writes = False

    def build(self, job, model=False):
        rows = super().build(job, model)
        self.scorer = keyfold.load(self.project.job_file)
        return rows

    def append(self, **tables):
        with refusing():
            for name, rows in tables.items():
                self.scorer.observe(rows, table=None if name in ("train", "test") else name)

    def score(self, rows):
        with refusing():
            return self.scorer.score(rows)


class Delta(Files):
    """Commands on lake tables. A delivery is a commit."""

    writer = DeltaWriter

    def __init__(self, folder):
        super().__init__(folder)
        self.lakes = {}

    def store(self, name, table):
        if name in self.lakes:
            self.lakes[name].append(table)
        else:
            (self.folder / name).mkdir()
            self.lakes[name] = self.enter_context(self.writer(self.folder / name))
            self.lakes[name].create(table)

    def path(self, name):
        return os.path.relpath(self.lakes[name].folder, self.folder)


class Iceberg(Delta):
    writer = IcebergWriter


class Frames(Door):
    """Functions on pandas frames, with no output."""

    def frame(self, rows):
        return pd.DataFrame(rows)

    def rows(self, frame):
        return rows_of(frame)

    def build(self, job, model=False):
        self.job, self.appended = job, []
        roles = {role: role for role in ("train", "test") if role in self.delivered}
        sections = with_inputs(job | {"data": roles | job["data"]}, lambda name: self.frame(self.delivered[name]))
        with refusing():
            self.result = self.enter_context((keyfold.run if model else keyfold.build_features)(sections))
        return self.rows(self.result.train)

    def append(self, **tables):
        frames = {name: self.frame(rows) for name, rows in tables.items()}
        own = {role: frames.pop(role) for role in ("train", "test") if role in frames}
        with refusing():
            scored = keyfold.append(self.result, **own, tables=frames or None, accept=True)
        self.appended += [] if scored is None else self.rows(scored)

    def written(self):
        return self.appended

    def score(self, rows):
        with refusing():
            return self.rows(keyfold.score(self.result, self.frame(rows)))


class Spark(Frames):
    """Functions on Spark frames."""

    def __init__(self, folder, spark):
        super().__init__(folder)
        self.spark, self.numbers = spark, count()

    def frame(self, rows):
        file = Project(self.folder).write(f"{next(self.numbers)}.parquet", pa.Table.from_pylist(rows))
        return self.spark.read.parquet(str(file))

    def rows(self, frame):
        return [row.asDict() for row in frame.collect()]


class Transformer(Door):
    """`KeyFeatures`. It has no test table, no side tables and no `append`."""

    scores_training_rows = True

    def build(self, job, model=False):
        self.job, rows = job, self.delivered["train"]
        sections = with_inputs(job, lambda name: pd.DataFrame(self.delivered[name]))
        data = {"pooled": "time" not in job["data"]} | sections["data"]
        del data["target"]
        self.transformer = keyfold.KeyFeatures(
            job["features"], derive=job.get("derive"), folds=job["folds"], data=data, tables=sections.get("tables")
        ).set_output(transform="pandas")
        with refusing():
            made = self.transformer.fit_transform(pd.DataFrame(rows).drop(columns="y"), [row["y"] for row in rows])
        return [row | features for row, features in zip(rows, rows_of(made), strict=True)]

    def score(self, rows):
        with refusing():
            made = self.transformer.transform(pd.DataFrame(rows).drop(columns="y", errors="ignore"))
        return [row | features for row, features in zip(rows, rows_of(made), strict=True)]


def with_inputs(job, input_of):
    """The job, with `input_of(name)` wherever it names a table."""
    data = {name: input_of(value) if name in ("train", "test") else value for name, value in job["data"].items()}
    if "join" in data:
        data["join"] = [join | {"table": input_of(join["table"])} for join in data["join"]]
    tables = {name: table | {"path": input_of(table["path"])} for name, table in job.get("tables", {}).items()}
    return job | {"data": data} | ({"tables": tables} if tables else {})
