"""Rows and labels that are made from events."""

import shutil
import sys

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.bench import Bench, Job, agree, call, case
from benchmarks.cases.over_time import activity
from benchmarks.peers.snapshots import ACTIVE_STEPS, FIRST, STEP, WINDOWS
from benchmarks.timing import measure

FEATURES = [
    {"count": "user", "from": "events", "window": [*WINDOWS]},
    {"aggregate": "amount", "by": "user", "from": "events", "stats": ["mean", "max"], "window": [*WINDOWS]},
    {"since": "user", "from": "events", "of": "previous"},
]


@case
def snapshots(bench: Bench) -> None:
    """Churn rows and labels at 10 cut-offs, from 5M events of 500,000 users, alone and with 10 features"""
    events = pa.table(activity(bench.rows(5_000_000), 365, bench.rows(500_000)))
    (folder := bench.folder / "events").mkdir()
    for start in range(0, len(events), 1_000_000):
        pq.write_table(events.slice(start, 1_000_000), folder / f"{start:010}.parquet", row_group_size=250_000)
    del events
    lengths = {"every": f"{STEP}s", "active": f"{ACTIVE_STEPS * STEP}s", "horizon": f"{STEP}s"}
    settings = {"key": "user", "from": "events", "start": FIRST, "label": "count(*) = 0"} | lengths
    job = {"data": {"snapshots": settings}, "tables": {"events": {"path": str(folder), "time": "time"}}}
    _race(bench, job, "rows", {"Polars, by cut-off": "by_cutoff", "Polars, by bits": "by_bits"})
    _race(bench, job | {"features": FEATURES}, "features", {"Polars, features": "with_features"})


def _race(bench: Bench, job: Job, title: str, peers: dict[str, str]) -> None:
    bench.define(job)
    measure(build := ["keyfold", "features", bench.job_file])
    bench.time(ours := f"keyfold, {title}", build, bench.clear)
    shown, out = bench.show(), bench.folder / "peer"
    expected = _rows(shown["paths"]["train"], shown["paths"]["test"])
    for name, function in peers.items():
        out.mkdir()
        bench.time(name, call(f"snapshots.{function}", bench.job_file, out))
        found, names = _rows(out), ["user", "cutoff", "label", *shown["features"]]
        if wrong := [column for column in names if not agree(found[column], expected[column])]:
            sys.exit(f"{name} and keyfold differ in {wrong}")
        shutil.rmtree(out)
        bench.compare(ours, name)


def _rows(*folders: object) -> pa.Table:
    rows = pa.concat_tables(map(pq.read_table, folders), promote_options="default")
    return rows.sort_by([("cutoff", "ascending"), ("user", "ascending")])
