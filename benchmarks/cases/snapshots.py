"""Rows and labels that are made from events."""

import shutil
import sys

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.bench import Bench, call, case
from benchmarks.cases.over_time import activity
from benchmarks.peers.snapshots import ACTIVE_STEPS, FIRST, STEP
from benchmarks.timing import measure

PEERS = {"Polars, by cut-off": "snapshots.by_cutoff", "Polars, by period": "snapshots.by_period"}


@case
def snapshots(bench: Bench) -> None:
    """Churn rows and labels at 10 cut-offs, from 5M events of 500,000 users"""
    events = pa.table(activity(bench.rows(5_000_000), 365, bench.rows(500_000)))
    (folder := bench.folder / "events").mkdir()
    for start in range(0, len(events), 1_000_000):
        pq.write_table(events.slice(start, 1_000_000), folder / f"{start:010}.parquet", row_group_size=250_000)
    del events
    lengths = {"every": f"{STEP}s", "active": f"{ACTIVE_STEPS * STEP}s", "horizon": f"{STEP}s"}
    settings = {"key": "user", "from": "events", "start": FIRST, "label": "count(*) = 0"} | lengths
    bench.define({"data": {"snapshots": settings}, "tables": {"events": {"path": str(folder), "time": "time"}}})
    measure(build := ["keyfold", "features", bench.job_file])
    bench.time("keyfold", build, bench.clear)
    paths, out = bench.show()["paths"], bench.folder / "peer"
    expected = _rows(paths["train"], paths["test"])
    for name, function in PEERS.items():
        out.mkdir()
        bench.time(name, call(function, bench.job_file, out))
        if not _rows(out).equals(expected):
            sys.exit(f"{name} and keyfold differ")
        shutil.rmtree(out)
    for name in PEERS:
        bench.compare("keyfold", name)


def _rows(*folders: object) -> pa.Table:
    rows = pa.concat_tables(map(pq.read_table, folders), promote_options="default").select(["user", "cutoff", "label"])
    return rows.sort_by([("cutoff", "ascending"), ("user", "ascending")])
