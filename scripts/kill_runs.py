"""Kills runs at random moments, starves others of disk, and starts yet others twice at once. Linux only.

After each, the published run must be the old one or the new one, whole, and the next run must succeed with the values
that pandas gives. `--disk` names a folder on a small file system of its own, such as a tmpfs, which is then really
filled. Without it, a limit on the size of files stands in for a full disk. This mounts one for the script alone:

    unshare -rm sh -c 'mount -t tmpfs -o size=16m none /media && python scripts/kill_runs.py --disk /media'
"""

import argparse
import contextlib
import io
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

COMMANDS = ("features", "append", "train")
ROWS, MOST_DISK, CRASHED, TURNED_AWAY = 600, 64 << 20, 70, 71
JOB = """
data: {train: days, test: test.parquet, id: id, target: y}
features: [{count: k}, {target: k, smoothing: 0}, {nunique: x, by: k}]
model: {max_rounds: 5}
engine: {split_rows: 300, buckets: 2}
keep: 2
"""


def rows(number: int) -> pd.DataFrame:
    made = np.random.default_rng(number)
    columns = {name: made.integers(0, top, ROWS) for name, top in {"k": 12, "x": 400, "y": 2}.items()}
    return pd.DataFrame({"id": number * ROWS + np.arange(ROWS)} | columns)


TEST, PROBE = rows(0).drop(columns="y"), rows(1).drop(columns="y")


def agrees(found: pd.DataFrame, pooled: list[pd.DataFrame]) -> bool:
    by_key = pd.concat(pooled).groupby("k")
    expected = {"k_count": by_key.size(), "k_target": by_key["y"].mean(), "x_nunique_by_k": by_key["x"].nunique()}
    return all(np.allclose(found[name], found["k"].map(values), rtol=1e-6) for name, values in expected.items())


class Trial:
    """A job, and what its inputs hold."""

    def __init__(self, folder: Path, output: Path) -> None:
        self.folder, self.output, self.day = folder, output, 1
        self.days: list[pd.DataFrame] = []
        (folder / "days").mkdir()
        (folder / "job.yaml").write_text(f"{JOB}output: {json.dumps(str(output / 'out'))}")
        TEST.to_parquet(folder / "test.parquet")
        PROBE.to_parquet(folder / "probe.parquet")

    def run(self, command: str, *options: object) -> tuple[int, str]:
        options = ("--out", self.output / "appended") if command == "append" else options
        with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
            try:
                cli.main([command, str(self.folder / "job.yaml"), *map(str, options)])
            except SystemExit as end:
                return int(end.code or 0), said.getvalue()
        return 0, said.getvalue()

    def succeed(self, command: str, *options: object) -> str:
        status, said = self.run(command, *options)
        assert status == 0, f"{command} failed: {said}"
        return said

    def start(self, command: str, prepare: Callable[[], None] = lambda: None) -> int:
        """Forks, so that the run spends its time on the job and not on imports."""
        if child := os.fork():
            return child
        status = CRASHED
        try:
            prepare()
            status, said = self.run(command)
            status = TURNED_AWAY if status == 1 and "holds the output" in said else status
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def give_work(self, command: str) -> None:
        """New inputs for `features`, and one more for `append`."""
        if command == "features":
            self.days = []
            for file in (self.folder / "days").iterdir():
                file.unlink()
        if command != "train":
            self.day += 1
            self.days.append(new := rows(self.day))
            write, suffix = (new.to_csv, "csv") if self.day % 3 == 0 else (new.to_parquet, "parquet")
            write(self.folder / "days" / f"{self.day:06}.{suffix}", index=False)
        shutil.rmtree(self.output / "appended", ignore_errors=True)

    def shown(self) -> dict:
        return json.loads(self.succeed("show", "--json"))

    def check(self, days: list[pd.DataFrame]) -> None:
        """The tables and the model are whole, and the state holds these days, the first of which was built."""
        paths = self.shown()["paths"]
        assert pd.read_parquet(paths["train"])[list(days[0])].equals(days[0])
        test = pd.read_parquet(paths["test"])
        assert test["id"].equals(TEST["id"]) and agrees(test, [days[0], TEST])
        if "predictions" in paths:
            assert pd.read_parquet(paths["predictions"])["id"].equals(TEST["id"])
            assert pd.read_parquet(paths["out_of_fold"])["id"].equals(days[0]["id"])
        self.succeed("score", self.folder / "probe.parquet", "--out", self.folder / "scores")
        scored = pd.read_parquet(self.folder / "scores")
        assert agrees(scored, [*days, TEST, PROBE]) and scored["prediction"].between(0, 1).all()

    def round(self, command: str, disturb: Callable[[str], bool]) -> str:
        old_days, old_run = list(self.days), self.shown()["run"]
        self.give_work(command)
        was_stopped = disturb(command)
        is_published = self.shown()["run"] != old_run
        assert is_published or was_stopped
        self.check(self.days if is_published else old_days)
        self.succeed(command)
        self.check(self.days)
        if command == "append":
            assert pd.read_parquet(self.output / "appended")["id"].equals(self.days[-1]["id"])
        unlisted = [run for run in (self.output / "out/runs").iterdir() if not (run / "files.json").exists()]
        assert not [*unlisted, *(self.output / "out").rglob("_attempt-*")], "the dead run's files were not removed"
        return f"stopped with the {'new' if is_published else 'old'} run current" if was_stopped else "finished"


def wait(child: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill(trial: Trial, seconds: float, command: str) -> bool:
    child = trial.start(command)
    time.sleep(random.uniform(0, 1.2 * seconds))
    os.kill(child, signal.SIGKILL)
    status = wait(child)
    assert status in (0, -signal.SIGKILL), f"{command} ended with status {status}"
    return status != 0


def starve(trial: Trial, has_disk: bool, command: str) -> bool:
    ballast = trial.output / "ballast"
    if has_disk:
        room = int(2 ** random.uniform(11, 17))
        ballast.write_bytes(bytes(max(0, shutil.disk_usage(trial.output).free - room)))
        status = wait(trial.start(command))
        ballast.unlink()
    else:
        most = int(2 ** random.uniform(8, 13))
        status = wait(trial.start(command, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))))
    assert status in (0, 1), f"{command} ended with status {status} on a full disk"
    return status != 0


def race(trial: Trial, command: str) -> bool:
    statuses = sorted(map(wait, [trial.start(command), trial.start(command)]))
    assert statuses in ([0, 0], [0, TURNED_AWAY]), f"two runs of {command} ended with the statuses {statuses}"
    return TURNED_AWAY in statuses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=100, help="runs of each command to kill")
    parser.add_argument("--disk-rounds", type=int, default=20, help="runs of each command to starve of disk")
    parser.add_argument("--race-rounds", type=int, default=5, help="runs of each command to start twice at once")
    parser.add_argument("--disk", type=Path, help="a folder on a file system of at most 64 MB, which will be filled")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.disk and shutil.disk_usage(options.disk).total > MOST_DISK:
        parser.error("--disk is filled to the brim, so it must be a file system of its own, of at most 64 MB")
    random.seed(options.seed)
    # On one core LightGBM starts no OpenMP threads, for which a forked child would wait forever.
    os.sched_setaffinity(0, {random.choice(sorted(os.sched_getaffinity(0)))})
    os.environ["OMP_NUM_THREADS"] = "1"

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory(dir=options.disk) as output:
        trial = Trial(Path(folder), Path(output))
        trial.give_work("features")
        trial.succeed("run")
        for command in COMMANDS:
            trial.round(command, lambda command: not trial.succeed(command))  # Loads what the forks will need.
            trial.give_work(command)
            started = time.perf_counter()
            assert wait(trial.start(command)) == 0
            for title, count, disturb in (
                ("SIGKILL", options.rounds, partial(kill, trial, time.perf_counter() - started)),
                ("full disk", options.disk_rounds, partial(starve, trial, bool(options.disk))),
                ("two at once", options.race_rounds, partial(race, trial)),
            ):
                ends: Counter[str] = Counter()
                while ends.total() - ends["finished"] < count:  # A run that got away does not count.
                    ends[trial.round(command, disturb)] += 1
                print(f"{command}, {title}:", ", ".join(f"{n} {end}" for end, n in sorted(ends.items())), flush=True)
    print("Every published run was whole, and every next run succeeded.")


if __name__ == "__main__":
    main()
