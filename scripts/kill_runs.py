"""Kills runs at random moments, starves others of disk, and starts yet others twice at once. Linux only.

After each, the published run must be the old one or the new one, whole. The next run must succeed, leave what an
undisturbed run leaves, and remove the dead run's files. An undisturbed run is itself checked against pandas, or against
the scores that were stored with an old format.

`--disk` names a folder on a small file system of its own, such as a tmpfs, which is then really filled. Without it, a
limit on the size of files stands in for a full disk. This mounts one for the script alone:

    unshare -rm sh -c 'mount -t tmpfs -o size=16m none /media && python scripts/kill_runs.py --disk /media'
"""

import argparse
import contextlib
import io
import itertools
import json
import os
import random
import resource
import shutil
import signal
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from keyfold import cli
from keyfold.io.location import Location
from keyfold.monitoring import PREDICTION_LOG

ROWS, KEYS, MOST_DISK, CRASHED, TURNED_AWAY = 200, 12, 64 << 20, 70, 71
FORMAT_1 = Path(__file__).parents[1] / "tests/stored/format-1"
JOB = """
data: {train: days, test: test.parquet, id: id, target: y, time: t}
features: [{count: k}, {target: k, smoothing: 0}, {nunique: x, by: k}]
folds: {count: 2}
model: {max_rounds: 3}
engine: {split_rows: 150, buckets: 2}
keep: 2
output: out
"""
FILE_STEPS = ("create", "write_if", "move_to", "delete", "sync")


def rows(day: int, seed: int = 0) -> pd.DataFrame:
    made, ids = np.random.default_rng([day, seed]), day * ROWS + np.arange(ROWS)
    columns = {name: made.integers(0, top, ROWS) for name, top in {"k": KEYS, "x": 400, "y": 2}.items()}
    return pd.DataFrame({"id": ids, "t": pd.Timestamp("2024-01-01") + pd.to_timedelta(ids * 432, "s")} | columns)


TEST = rows(0).drop(columns="y")
PROBE = rows(99).drop(columns="y").assign(t=pd.Timestamp("2025-01-01"))  # At one instant, so none sees another.


class Job:
    """A job file and its inputs in `folder`. All that its commands write goes to `written`."""

    def __init__(self, folder: Path, written: Path) -> None:
        self.folder, self.written = folder, written
        self.days: dict[int, pd.DataFrame] = {}
        self.probe = folder / "probe.parquet"
        self.new_ids: pd.Series | None = None  # Those that `append` is to write last.

    def define(self, days: int, text: str = JOB) -> None:
        (self.folder / "days").mkdir()
        (self.folder / "job.yaml").write_text(text)
        TEST.to_parquet(self.folder / "test.parquet")
        PROBE.to_parquet(self.probe)
        for _ in range(days):
            self.deliver()
        self.succeed("run")

    def deliver(self, day: int | None = None, seed: int = 0) -> None:
        day = day or max(self.days, default=0) + 1
        self.days[day] = new = rows(day, seed)
        self.new_ids = new["id"]
        write, suffix = (new.to_csv, "csv") if day % 3 == 0 else (new.to_parquet, "parquet")
        write(self.folder / f"days/{day:03}.{suffix}", index=False)

    def withdraw(self, day: int) -> None:
        del self.days[day]
        next((self.folder / "days").glob(f"{day:03}.*")).unlink()

    def run(self, command: str, *options: object) -> tuple[int, str]:
        """A score with no options is of the probe."""
        if command in ("append", "score") and not options:
            options = (*([self.probe] if command == "score" else []), "--out", self.written / "batches")
        words = [command, self.folder / "job.yaml", *options, "--set", f"output={self.written / 'out'}"]
        with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
            try:
                cli.main([*map(str, words)])
            except SystemExit as end:
                return int(end.code or 0), said.getvalue()
        return 0, said.getvalue()

    def succeed(self, command: str, *options: object) -> str:
        status, said = self.run(command, *options)
        assert status == 0, f"{command} failed: {said}"
        return said

    def shown(self) -> dict:
        return json.loads(self.succeed("show", "--json"))

    def segments(self) -> int:
        catalog = self.written / "out/runs" / self.shown()["run"] / "state/catalog.json"
        return len(json.loads(catalog.read_text())["segments"])

    def published(self) -> dict[str, pd.DataFrame]:
        """Every table that `show` lists, and what the state and the model make of the probe."""
        self.succeed("score", self.probe, "--out", self.folder / "probed")
        paths = self.shown()["paths"] | {"probed": self.folder / "probed"}
        tables = ("train", "test", "predictions", "out_of_fold", "probed")
        return {name: pd.read_parquet(paths[name]) for name in tables if name in paths}

    def batches(self) -> pd.DataFrame | None:
        """The rows in `--out`, if it says that it is complete."""
        if not (self.written / "batches/_summary.json").exists():
            return None
        return pd.read_parquet(self.written / "batches").sort_values("id", ignore_index=True)

    def check_against_pandas(self, probed: pd.DataFrame) -> None:
        by_key = pd.concat([*self.days.values(), TEST]).groupby("k")
        expected = {"k_count": by_key.size(), "k_target": by_key["y"].mean(), "x_nunique_by_k": by_key["x"].nunique()}
        for name, values in expected.items():
            np.testing.assert_allclose(probed[name], probed["k"].map(values), rtol=1e-6, err_msg=name)


# Each case readies a job, and returns the command to disturb.


def rebuild(job: Job) -> str:
    job.define(days=2)
    job.withdraw(1)
    job.deliver()
    return "features"


def retrain(job: Job) -> str:
    job.define(days=2)
    (job.folder / "job.yaml").write_text(JOB.replace("max_rounds: 3", "max_rounds: 3, drop: [x]"))
    return "train"


def new_day(job: Job) -> str:
    job.define(days=2)
    job.deliver()
    return "append"


def correction(job: Job) -> str:
    """A file of the build is rewritten, an appended one is removed, and a new one comes."""
    job.define(days=2)
    job.deliver()
    job.succeed("append")
    job.deliver(1, seed=1)
    job.deliver()
    job.withdraw(3)
    return "append"


def merge(job: Job) -> str:
    """Appends days up to the one that merges segments."""
    job.define(days=2)
    for _ in range(50):
        job.deliver()
        segments, restore = job.segments(), snapshot(job)
        job.succeed("append")
        if job.segments() <= segments:
            restore()
            return "append"
    raise AssertionError("no append merged segments")


def migration(job: Job) -> str:
    """The first append to an output in format 1."""
    shutil.copytree(FORMAT_1, job.folder, dirs_exist_ok=True)
    shutil.move(job.folder / "out", job.written / "out")
    manifest = json.loads(max(job.written.glob("out/runs/*/manifest.json")).read_text())
    for file in [*manifest["features"]["inputs"], *manifest["appended"]]:  # git does not keep the times of files.
        os.utime(job.folder / "days" / file["name"], ns=(file["modified_ns"],) * 2)
    job.probe, text = job.folder / "batch.csv", (job.folder / "job.yaml").read_text()
    (job.folder / "job.yaml").write_text(text.replace("time: t}", "time: t, pooled: true, label_every: 0}"))
    stored = pd.read_parquet(job.folder / "scored.parquet")
    pd.testing.assert_frame_equal(job.published()["probed"], stored, check_dtype=False)
    (job.folder / "days/2.csv").write_text(pd.read_csv(job.probe).assign(y=1).to_csv(index=False))
    job.new_ids, later = stored["id"], pd.read_csv(job.probe).assign(id=lambda rows: rows["id"] + " again")
    job.probe = job.folder / "probe.csv"
    later.to_csv(job.probe, index=False)
    return "append"


def replace_scores(job: Job) -> str:
    job.define(days=2)
    earlier = pd.concat([rows(day) for day in (90, 91, 92)]).drop(columns="y")
    earlier.to_parquet(job.folder / "earlier.parquet")
    job.succeed("score", job.folder / "earlier.parquet", "--out", job.written / "batches")
    return "score"


CASES = {
    "features": rebuild,
    "train": retrain,
    "append": new_day,
    "correction": correction,
    "merge": merge,
    "migration": migration,
    "score": replace_scores,
}


def snapshot(job: Job) -> Callable[[], None]:
    """Saves all that is written, and returns what puts it back."""
    shutil.rmtree(saved := job.folder / "saved", ignore_errors=True)
    shutil.copytree(job.written, saved)

    def restore() -> None:
        shutil.rmtree(job.written)
        shutil.copytree(saved, job.written)

    return restore


def is_same(found: pd.DataFrame | None, expected: pd.DataFrame | None) -> bool:
    return found is expected if found is None or expected is None else found.equals(expected)


class Trial:
    """One command, run again and again from the same start."""

    def __init__(self, job: Job, command: str) -> None:
        self.job, self.command = job, command
        self.old_run, self.old, self.old_batches = job.shown()["run"], job.published(), job.batches()
        self.restore = snapshot(job)
        with before_each_file_step(partial(next, steps := itertools.count())):
            job.succeed(command)  # This also loads what the forks will need.
        self.steps, self.new, self.new_batches = next(steps), job.published(), job.batches()
        if job.days:
            job.check_against_pandas(self.new["probed"])
        if command == "append":
            earlier = [] if self.old_batches is None else self.old_batches["id"]
            assert list(self.new_batches["id"]) == sorted([*earlier, *job.new_ids]), "a row is not in --out once"
        self.restore()
        started = time.perf_counter()
        assert wait(self.start()) == 0
        self.seconds = time.perf_counter() - started

    def start(self, setting: Callable[[], object] = lambda: None) -> int:
        """Forks, so that the run spends its time on the job and not on imports."""
        if child := os.fork():
            return child
        status = CRASHED
        try:
            with contextlib.ExitStack() as stack:
                if isinstance(context := setting(), contextlib.AbstractContextManager):
                    stack.enter_context(context)
                status, said = self.job.run(self.command)
            status = TURNED_AWAY if status == 1 and "another run" in said else status
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def check_published(self, expected: dict[str, pd.DataFrame]) -> None:
        found = self.job.published()
        assert found.keys() == expected.keys()
        for name, table in expected.items():
            pd.testing.assert_frame_equal(found[name], table, obj=name)

    def round(self, disturb: Callable[["Trial"], bool]) -> str:
        job = self.job
        self.restore()
        was_stopped = disturb(self)
        is_published, batches = job.shown()["run"] != self.old_run, job.batches()
        self.check_published(self.new if is_published else self.old)
        is_written = is_same(batches, self.new_batches)
        assert is_written or (not is_published and (batches is None or is_same(batches, self.old_batches)))
        is_done = is_written if self.command == "score" else is_published
        assert is_done or was_stopped
        job.succeed(self.command)
        self.check_published(self.new)
        assert is_same(job.batches(), self.new_batches), "rows were lost or repeated in --out"
        unlisted = [run for run in (job.written / "out/runs").iterdir() if not (run / "files.json").exists()]
        # Any `score` may be writing to the prediction log, so only a full build tidies that.
        attempts = [path for path in job.written.rglob("_attempt-*") if path.parent.name != PREDICTION_LOG]
        left = [*unlisted, *attempts, *job.written.rglob("_lock")]
        assert not left, f"the dead run's files were not removed: {left}"
        return f"stopped {'after' if is_done else 'before'} the commit" if was_stopped else "finished"


@contextlib.contextmanager
def before_each_file_step(action: Callable[[], object]):
    originals = {name: getattr(Location, name) for name in FILE_STEPS}
    for name, step in originals.items():
        setattr(Location, name, lambda *given, _step=step, **named: (action(), _step(*given, **named))[1])
    try:
        yield
    finally:
        for name, step in originals.items():
            setattr(Location, name, step)


def wait(child: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill(trial: Trial) -> bool:
    """Half of the kills come at a random time. The rest come just before a random change to a file."""
    if random.random() < 0.5:
        child = trial.start()
        time.sleep(random.uniform(0, 1.1 * trial.seconds))
        os.kill(child, signal.SIGKILL)
    else:
        steps, fatal = itertools.count(), random.randrange(trial.steps)
        child = trial.start(
            partial(before_each_file_step, lambda: next(steps) == fatal and os.kill(os.getpid(), signal.SIGKILL))
        )
    status = wait(child)
    assert status in (0, -signal.SIGKILL), f"{trial.command} ended with status {status}"
    return status != 0


def starve(has_disk: bool, trial: Trial) -> bool:
    if has_disk:
        ballast, room = trial.job.written / "ballast", int(2 ** random.uniform(11, 17))
        ballast.write_bytes(bytes(max(0, shutil.disk_usage(ballast.parent).free - room)))
        status = wait(trial.start())
        ballast.unlink()
    else:
        most = int(2 ** random.uniform(8, 13))
        status = wait(trial.start(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))))
    assert status in (0, 1), f"{trial.command} ended with status {status} on a full disk"
    return status != 0


def race(trial: Trial) -> bool:
    statuses = sorted(map(wait, [trial.start(), trial.start()]))
    assert statuses in ([0, 0], [0, TURNED_AWAY]), f"two runs of {trial.command} ended with the statuses {statuses}"
    return TURNED_AWAY in statuses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"some of {', '.join(CASES)}; by default all")
    parser.add_argument("--rounds", type=int, default=100, help="runs of each case to kill")
    parser.add_argument("--disk-rounds", type=int, default=20, help="runs of each case to starve of disk")
    parser.add_argument("--race-rounds", type=int, default=5, help="runs of each case to start twice at once")
    parser.add_argument("--disk", type=Path, help="a folder on a file system of at most 64 MB, which will be filled")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case is named {min(unknown)}")
    if options.disk and shutil.disk_usage(options.disk).total > MOST_DISK:
        parser.error("--disk is filled to the brim, so it must be a file system of its own, of at most 64 MB")
    random.seed(options.seed)
    # On one core LightGBM starts no OpenMP threads, for which a forked child would wait forever.
    os.sched_setaffinity(0, {random.choice(sorted(os.sched_getaffinity(0)))})
    os.environ["OMP_NUM_THREADS"] = "1"

    for name in options.cases or CASES:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory(dir=options.disk) as written:
            job = Job(Path(folder), Path(written))
            trial = Trial(job, CASES[name](job))
            for title, count, disturb in (
                ("SIGKILL", options.rounds, kill),
                ("full disk", options.disk_rounds, partial(starve, bool(options.disk))),
                ("two at once", options.race_rounds, race),
            ):
                ends: Counter[str] = Counter()
                while ends.total() - ends["finished"] < count:  # A run that got away does not count.
                    ends[trial.round(disturb)] += 1
                if ends:
                    print(f"{name}, {title}:", ", ".join(f"{n} {end}" for end, n in sorted(ends.items())), flush=True)
    print("Every published run was whole, and every next run succeeded.")


if __name__ == "__main__":
    main()
