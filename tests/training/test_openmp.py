"""Fits on cores that other programs use too."""

import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

from keyfold.io import cores
from keyfold.training import openmp
from tests.problems import learner, problem

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells how busy the cores are.")


@on_linux
@pytest.mark.parametrize(("usable", "others", "expected"), [(4, 0.1, False), (4, 1, True), (2, 2, False), (2, 3, True)])
def test_four_cores_are_busy_if_others_leave_fewer_than_are_used(monkeypatch, usable, others, expected):
    now = [0.0]
    monkeypatch.setattr(cores, "_load", None)
    monkeypatch.setattr(cores, "visible_cores", lambda: 4)
    monkeypatch.setattr(cores, "usable_cores", lambda: usable)
    monkeypatch.setattr(cores, "_busy_seconds", lambda: time.process_time() + others * now[0])
    monkeypatch.setattr(cores.time, "monotonic", lambda: now[0])
    cores.are_busy()
    now[0] = 10
    assert cores.are_busy() == expected


@on_linux
@pytest.mark.parametrize("kind", ["lightgbm", "xgboost"])
def test_busy_cores_change_no_prediction_and_leave_no_thread(monkeypatch, kind):
    fold, threads, predictions = problem(), set(threading.enumerate()), []
    for is_busy in False, True:
        monkeypatch.setattr(cores, "are_busy", lambda is_busy=is_busy: is_busy)
        predictions.append(learner(kind=kind).fit(fold).predict(fold.matrix(), 2))
    np.testing.assert_array_equal(*predictions)
    assert set(threading.enumerate()) <= threads


@on_linux
def test_idle_teams_outnumber_the_cores_in_each_copy_of_openmp():
    import lightgbm, xgboost  # noqa: E401, F401, I001  # fmt: skip

    before, teams = set(os.listdir("/proc/self/task")), openmp._IdleTeams()
    teams.start()
    for leader in teams._leaders.values():
        leader.submit(int).result()
    started, copies = set(os.listdir("/proc/self/task")) - before, len(teams._leaders)
    teams.close()
    assert len(started) == copies * (cores.visible_cores() + 1) > 0


def test_an_interrupt_stops_the_work():
    def work():
        os.kill(os.getpid(), signal.SIGINT)
        for _ in range(3000):
            time.sleep(0.01)
        finished.append(True)

    finished = []
    with pytest.raises(KeyboardInterrupt):
        openmp.isolated(work)()
    assert not finished
