"""What a case works with: a folder, and ways to time keyfold and its peers there."""

import json
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from benchmarks.timing import ROOT, Timing, measure

Job = dict[str, Any]
CASES: dict[str, Callable[["Bench"], None]] = {}
COMPARED_ROWS = 20_000


def case(function: Callable[["Bench"], None]) -> Callable[["Bench"], None]:
    """Registers a case under the function's name. Its docstring is one line."""
    CASES[function.__name__.replace("_", "-")] = function
    return function


def call(function: str, *arguments: object) -> list[object]:
    """The command that calls a function in `peers/`, such as "with_polars.features", with text arguments."""
    module, name = function.split(".")
    program = f"import sys; from benchmarks.peers.{module} import {name}; {name}(*sys.argv[1:])"
    return [sys.executable, "-c", program, *arguments]


@dataclass
class Bench:
    folder: Path
    scale: float
    on_spark: bool
    repeat: int
    timings: dict[str, Timing] = field(default_factory=dict)
    ratios: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.job_file = self.folder / "job.json"

    def rows(self, usual: int) -> int:
        return max(100, round(usual * self.scale))

    def write(self, table: pa.Table, test_share: float = 0.3, file_rows: int = 1_000_000, **options: Any) -> Job:
        """Writes the folders `train` and `test`, and returns the start of a job on them. The columns `id`, `y` and
        `fold` have those parts, so that keyfold and its peers use the same folds."""
        cut = round(len(table) * (1 - test_share))
        parts = {"train": table[:cut], "test": table[cut:].drop_columns(["y", "fold"])}
        data = {"id": "id", "target": "y"}
        for role, part in filter(lambda pair: len(pair[1]), parts.items()):
            data[role] = str(folder := self.folder / role)
            folder.mkdir()
            for start in range(0, len(part), file_rows):
                settings = {"row_group_size": 250_000} | options
                pq.write_table(part.slice(start, file_rows), folder / f"{start:010}.parquet", **settings)
        return {"data": data, "folds": {"kind": "column", "column": "fold"}}

    def define(self, job: Job) -> None:
        self.job_file.write_text(json.dumps(job | {"output": str(self.folder / "out")}))

    def show(self) -> dict[str, Any]:
        return json.loads(subprocess.check_output([sys.executable, "-m", "keyfold", "show", self.job_file, "--json"]))

    def clear(self) -> None:
        shutil.rmtree(self.folder / "out", ignore_errors=True)

    def time(
        self,
        name: str,
        command: Sequence[object],
        before: Callable[[], object] = lambda: None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """`before` is called ahead of each run, and is not timed."""
        runs = []
        for _ in range(self.repeat):
            before()
            runs.append(measure(command, environment))
        self.record(name, Timing(*map(statistics.median, zip(*runs, strict=True))))

    def record(self, name: str, timing: Timing) -> None:
        self.timings[name] = timing
        print(f"  {name:28}{timing.seconds:8.2f} s{timing.cpu_seconds:8.1f} CPU s{timing.peak_mb:8.0f} MB", flush=True)

    def compare(self, name: str, *others: str) -> None:
        """Says how many times as fast one entrant was as the fastest of some others."""
        best = min(others, key=lambda other: self.timings[other].seconds)
        ratio = self.ratios[f"{name} against {best}"] = self.timings[best].seconds / self.timings[name].seconds
        print(f"  {name} is {ratio:.2f}x as fast as {best}", flush=True)

    def race(
        self,
        job: Job,
        peers: Mapping[str, str] | None = None,
        spark_peer: str | None = "with_spark.features",
        from_python: bool = False,
        check: bool = True,
    ) -> None:
        """Times `keyfold features` against peers, each a function of the job file's path and a folder to write to.

        With `check`, every feature that keyfold makes must be in a peer's parquet files too, with the same values.
        """
        peers = peers or {"Polars": "with_polars.features", "DuckDB": "with_duckdb.features"}
        ours: dict[str, list[object]] = {"keyfold": ["keyfold", "features", self.job_file]}
        if from_python:
            ours["keyfold from Python"] = call("with_keyfold.features", self.job_file)
        self._warm_up(job)
        self._heat(ours, peers, check)
        if self.on_spark and spark_peer:
            submitted = [ROOT / "spark-submit.sh", "features", self.job_file]
            self._heat({"keyfold by spark-submit": submitted}, {"Spark SQL": spark_peer}, check)

    def _warm_up(self, job: Job) -> None:
        """An untimed run, which compiles the kernels and brings the input into the page cache for everyone."""
        self.define(job)
        measure(["keyfold", "features", self.job_file])

    def _heat(self, ours: Mapping[str, Sequence[object]], peers: Mapping[str, str], check: bool) -> None:
        for name, command in ours.items():
            self.time(name, command, self.clear)
        shown, out = self.show(), self.folder / "peer"
        folders = [Path(shown["paths"][role]) for role in shown["rows"]]
        expected = _sample(folders, shown["features"], rows := sum(shown["rows"].values()))
        for peer, function in peers.items():
            self.time(peer, call(function, self.job_file, out), lambda: _empty(out))
            found = _sample([out], shown["features"], rows) if check else expected
            if wrong := [name for name in shown["features"] if not agree(found[name], expected[name])]:
                sys.exit(f"{peer} and keyfold differ in {wrong[:10]}")
        for name in ours:
            self.compare(name, *peers)


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def _sample(folders: Iterable[Path], columns: Sequence[str], rows: int) -> pa.Table:
    chosen = pc.field("id").isin(np.arange(0, rows, max(1, rows // COMPARED_ROWS)))
    tables = [ds.dataset(sorted(folder.glob("*.parquet"))).to_table(["id", *columns], chosen) for folder in folders]
    return pa.concat_tables(tables).sort_by("id")


def agree(found: pa.ChunkedArray, expected: pa.ChunkedArray) -> bool:
    if pa.types.is_string(expected.type):
        return found.to_pylist() == expected.to_pylist()
    found, expected = (column.cast(pa.float64()).to_numpy() for column in (found, expected))
    return found.shape == expected.shape and np.allclose(found, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
