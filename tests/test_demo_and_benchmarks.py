"""The benchmark command and the demo still run, on few rows."""

import re
import sys

import pyarrow.parquet as pq

from tests.harness import ROOT, command, process


def test_a_benchmark_runs_and_its_peers_agree():
    ended = process(sys.executable, "-m", "benchmarks", "windows", "hot-key", "--scale", "0.001", cwd=ROOT)
    assert ended.status == 0, ended.err
    assert ended.out.count("as fast as") == 2


def test_the_demo_gains_over_the_raw_columns(tmp_path):
    assert process(sys.executable, ROOT / "conf/demo/flights.py", tmp_path).status == 0
    train = tmp_path / "train.parquet"
    assert not {"dep_time", "dep_delay", "arr_time", "arr_delay", "air_time"} & set(pq.read_schema(train).names)
    pq.write_table(pq.read_table(train)[:60_000], train)
    paths = {"data.train": train, "data.test": tmp_path / "test.parquet", "output": tmp_path / "out"}
    ended = command("run", ROOT / "conf/demo/flights.yaml", *(f"--set={name}={path}" for name, path in paths.items()))
    assert ended.status == 0, ended.err
    model, raw = (float(re.search(rf"{line}\D*([\d.]+)", ended.out)[1]) for line in ("Validation auc", "raw columns"))
    assert model > raw + 0.02
