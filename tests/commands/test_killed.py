import sys

import pytest

from tests.harness import ROOT, process


@pytest.mark.skipif(sys.platform != "linux", reason="the script pins itself to one core, as only Linux can")
def test_killed_starved_and_racing_runs_leave_the_published_run_whole():
    once = "--rounds=1", "--disk-rounds=1", "--race-rounds=1"
    ended = process(sys.executable, ROOT / "scripts/kill_runs.py", "train", "correction", "migration", *once)
    assert ended.status == 0, ended.err
    assert ended.out.count("1 stopped") == 9
