"""Kills commands while they write to a Delta or an Iceberg table. Linux only.

Each command replaces some earlier scores, keeps others and adds new ones. After a kill the table must have just the
rows that it had, or just those that an undisturbed run leaves. The next run must leave those, and no file that the
table has never listed. An undisturbed run is itself checked against the rows that were delivered.
"""

import argparse
import itertools
import json
import os
import pickle
import random
import signal
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import deltalake
import pandas as pd
import pyarrow as pa
from kill_runs import CRASHED, JOB, Job, before_each_file_step, rows, snapshot, wait
from pyiceberg import catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable
from pyiceberg.utils.config import Config

from keyfold.io.lakes import delta_writer, iceberg_writer  # noqa: F401  So that no fork has to import them.

COMPARED = ["id", "t", "k", "x"]


def start(action: Callable[[], object]) -> int:
    """deltalake does not work in the fork of a process that has used it, so only forks ever use it."""
    if child := os.fork():
        return child
    status = CRASHED
    try:
        action()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def in_a_fork(action: Callable[[], object]):
    with tempfile.TemporaryFile() as file:
        assert wait(start(lambda: (pickle.dump(action(), file), file.flush()))) == 0
        file.seek(0)
        return pickle.load(file)


class Delta:
    def __init__(self, folder: Path) -> None:
        self.folder, self.out = folder / "lake", f"delta://{folder}/lake"

    def create(self) -> None:
        """The first command does."""

    def read(self) -> pa.Table:
        return pa.table(deltalake.DeltaTable(self.folder).scan().read_all())

    def unlisted(self) -> set[str]:
        lines = (line for file in self.folder.glob("_delta_log/*.json") for line in file.read_text().splitlines())
        listed = {Path(action["add"]["path"]).name for action in map(json.loads, lines) if "add" in action}
        return files_in(self.folder) - listed


class Iceberg:
    out = "iceberg://shop/db.scores"

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "lake/db/scores"
        self.settings = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}/lake"}
        os.environ |= {f"PYICEBERG_CATALOG__SHOP__{name.upper()}": value for name, value in self.settings.items()}
        catalog._ENV_CONFIG = Config()

    def create(self) -> None:
        SqlCatalog("shop", **self.settings).create_namespace("db")

    def table(self):
        return SqlCatalog("shop", **self.settings).load_table("db.scores")

    def read(self) -> pa.Table:
        return self.table().scan().to_arrow()

    def unlisted(self) -> set[str]:
        table = self.table()
        listed = [table.metadata_location, *(entry.metadata_file for entry in table.metadata.metadata_log)]
        for state in table.snapshots():
            manifests = state.manifests(table.io)
            listed += [state.manifest_list, *(manifest.manifest_path for manifest in manifests)]
            listed += [entry.data_file.file_path for m in manifests for entry in m.fetch_manifest_entry(table.io)]
        return files_in(self.folder) - {Path(path).name for path in listed} - {"version-hint.text"}


class IcebergFolder(Iceberg):
    """A table with no catalog, as Iceberg's Hadoop catalog makes it."""

    def create(self) -> None:
        super().create()
        made = SqlCatalog("shop", **self.settings).create_table(
            "db.scores", pa.schema({"k": pa.int64(), "id": pa.int64()})
        )
        Path(made.metadata_location.removeprefix("file://")).rename(self.folder / "metadata/v1.metadata.json")

    @property
    def out(self) -> str:
        return str(self.folder)

    def table(self):
        newest = max(self.folder.glob("metadata/v*.json"), key=lambda file: int(file.name[1:].split(".")[0]))
        return StaticTable.from_metadata(str(newest))


TABLES = {"delta": Delta, "iceberg": Iceberg, "iceberg-folder": IcebergFolder}


def files_in(folder: Path) -> set[str]:
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.name for file in files if not {"_delta_log", "_keyfold"} & {*file.parts}}


# Each case readies a job. It returns the command to disturb, and the rows that the table is to have afterwards.


def correction(job: Job, run: Callable[..., object]) -> tuple[list[object], pd.DataFrame]:
    """A bad day is rolled back, and comes again with another."""
    for _ in range(2):
        job.deliver()
        run("append")
    in_a_fork(partial(job.succeed, "rollback"))
    job.deliver(4, seed=1)
    job.deliver()
    return ["append"], pd.concat([rows(3), rows(4, seed=1), rows(5)])


def rescoring(job: Job, run: Callable[..., object]) -> tuple[list[object], pd.DataFrame]:
    pd.concat([rows(7), rows(8)]).to_parquet(job.folder / "first.parquet")
    run("score", job.folder / "first.parquet")
    pd.concat([rows(8)[50:], rows(9)]).to_parquet(job.folder / "second.parquet")
    return ["score", job.folder / "second.parquet"], pd.concat(map(rows, (7, 8, 9)))


def backfilling(job: Job, run: Callable[..., object]) -> tuple[list[object], pd.DataFrame]:
    job.deliver()
    run("append")
    return ["backfill", "--from", "2024-01-03", "--to", "2024-01-04T12:00"], pd.concat([rows(2), rows(3)])


CASES = {"append": correction, "score": rescoring, "backfill": backfilling}


def trial(job: Job, table: Delta | Iceberg, case: Callable, kills: int) -> Counter[str]:
    def run(command: str, *options: object) -> None:
        job.succeed(command, *options, "--out", table.out)

    def read() -> pd.DataFrame:
        found = table.read().to_pandas().drop(columns="scored_in", errors="ignore")
        return found.sort_values("id", ignore_index=True)

    def counted() -> int:
        with before_each_file_step(partial(next, steps := itertools.count())):
            run(*command)
        return next(steps)

    def die_at(fatal: int) -> None:
        steps = itertools.count()
        with before_each_file_step(lambda: next(steps) == fatal and os.kill(os.getpid(), signal.SIGKILL)):
            run(*command)

    in_a_fork(table.create)
    command, delivered = case(job, lambda *words: in_a_fork(partial(run, *words)))
    restore, old, started = snapshot(job), in_a_fork(read), time.perf_counter()
    steps, seconds, new = in_a_fork(counted), time.perf_counter() - started, in_a_fork(read)
    pd.testing.assert_frame_equal(new[COMPARED], delivered[COMPARED].reset_index(drop=True), check_dtype=False)
    ends: Counter[str] = Counter()
    while ends.total() < kills:
        restore()
        if random.random() < 0.5:  # The first part of a run only computes, and the other script kills enough there.
            child = start(partial(run, *command))
            time.sleep(random.uniform(0.3, 1) * seconds)
            os.kill(child, signal.SIGKILL)
        else:
            child = start(partial(die_at, random.randrange(steps // 4, steps)))
        if (status := wait(child)) == 0:  # A run that got away does not count.
            continue
        assert status == -signal.SIGKILL, f"{command} ended with status {status}"
        found, strays = in_a_fork(lambda: (read(), table.unlisted()))
        assert found.equals(old) or found.equals(new), "a killed run left the table half written"
        ends["after the commit" if found.equals(new) else "with files written" if strays else "before any file"] += 1
        found, strays = in_a_fork(lambda: (run(*command), read(), table.unlisted())[1:])
        pd.testing.assert_frame_equal(found, new)
        left = [*strays, *table.folder.rglob("_attempt-*"), *table.folder.rglob("writing-*")]
        assert not left, f"the dead run's files were not removed: {left}"
    return ends


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"some of {', '.join(TABLES)}; by default all")
    parser.add_argument("--kills", type=int, default=102, help="for each table, shared among the cases")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no table is named {min(unknown)}")
    random.seed(options.seed)
    # On one core LightGBM starts no OpenMP threads, for which a forked child would wait forever.
    os.sched_setaffinity(0, {random.choice(sorted(os.sched_getaffinity(0)))})
    os.environ["OMP_NUM_THREADS"] = "1"

    cases = [*itertools.product(CASES, (True, False))]
    for kind, (name, has_id) in itertools.product(options.tables or TABLES, cases):
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as written:
            job = Job(Path(folder), Path(written))
            job.define(days=2, text=JOB if has_id else JOB.replace("id: id, ", ""))
            job.published()  # This loads what the forks will need.
            ends = trial(job, TABLES[kind](Path(written)), CASES[name], -(-options.kills // len(cases)))
            said = ", ".join(f"{count} {end}" for end, count in sorted(ends.items()))
            print(f"{kind}, {name} {'with' if has_id else 'without'} an id: killed {said}", flush=True)
    print("Every table was whole, and every next run left each row once.")


if __name__ == "__main__":
    main()
