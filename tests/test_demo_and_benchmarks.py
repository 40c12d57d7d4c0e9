"""The benchmark command and the demo still run, on few rows."""

import re
import sys

import pyarrow.parquet as pq
import pytest

from tests.batches import done
from tests.harness import ROOT, command, process


@pytest.mark.slow
def test_a_benchmark_runs_and_its_peers_agree():
    ended = process(sys.executable, "-m", "benchmarks", "windows", "hot-key", "--scale", "0.001", cwd=ROOT)
    assert ended.status == 0, ended.err
    assert ended.out.count("as fast as") == 2


def test_the_demo_gains_over_the_raw_columns_and_holds_out_what_it_validates(project):
    folder = project.folder / "data" / "flights"
    assert process(sys.executable, ROOT / "conf/demo/flights.py", folder).status == 0
    train, test = (pq.read_table(folder / f"{role}.parquet") for role in ("train", "test"))
    assert not {"dep_time", "dep_delay", "arr_time", "arr_delay", "air_time"} & set(train.column_names)
    assert train["departure"][-1].as_py() < test["departure"][0].as_py()
    for role, rows in ("train", train), ("test", test):
        pq.write_table(rows[::5], folder / f"{role}.parquet")
    job = project.write("conf/demo/flights.yaml", (ROOT / "conf/demo/flights.yaml").read_text())
    ran = done(command("run", job))
    assert not re.search("Warning|Note|Screening flagged", ran.out + ran.err)
    printed = ran.out + done(process(sys.executable, ROOT / "scripts/replay.py", job, folder / "test.parquet")).out
    lines = "Validation auc", "raw columns", "held out"
    model, raw, held_out = (float(re.search(rf"{line}\D*([\d.]+)", printed)[1]) for line in lines)
    assert model > raw + 0.02
    assert abs(model - held_out) < 0.05
