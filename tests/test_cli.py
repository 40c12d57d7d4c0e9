"""The command line, the submit script and the installed package."""

import json
import re
import sys
import time

import pytest

from keyfold.terminal import progress
from tests.harness import ROOT, SEVERAL, command, process
from tests.tables import payments

SUBMIT = ROOT / "spark-submit.sh"


@pytest.fixture
def job(project):
    return project.define(*payments(), {"id": "id"}, features=[{"target": "card"}, {"count": "shop"}], engine=SEVERAL)


def test_run_ends_with_the_score_the_top_features_and_the_files(job):
    ended = job.command("run")
    published = job.show()
    assert ended.status == 0
    assert re.search(rf"auc {published.metrics['auc']:.4f} ± 0\.\d+ over 5 folds", ended.out)
    assert "card_target" in ended.out
    assert str(published.path("predictions")) in ended.out
    assert len(ended.out.splitlines()) < 30
    assert job.command("show").out.startswith(ended.out)


def test_quick_stages_print_nothing(job, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BEFORE_FIRST_LINE", 600)
    ended = job.command("run")
    assert (ended.status, ended.err) == (0, "")
    assert "\x1b" not in ended.out


def test_a_long_stage_shows_life_in_plain_log_lines_even_within_one_step(monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BEFORE_FIRST_LINE", 0.01)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.02)
    log = ""
    with progress.for_standard_error().stage("Fitting \x1b", steps=5) as advance:
        advance()
        for _ in range(500):
            time.sleep(0.01)
            if "so far" in (log := log + capsys.readouterr().err):
                break
    first, second, *_, last = lines = (log + capsys.readouterr().err).splitlines()
    assert all(re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ Fitting", line) and line.isprintable() for line in lines)
    assert first.endswith("...") and second.endswith("so far, 1 of 5 steps done") and "done in" in last


def test_show_json_lists_what_exists(job):
    assert job.command("features").status == 0
    shown = json.loads(job.command("show", "--json").out)
    assert (set(shown["paths"]), shown["metrics"]) == ({"train", "test"}, {})
    assert job.command("train").status == 0
    shown = json.loads(job.command("show", "--json").out)
    assert {"train", "test", "predictions"} <= set(shown["paths"])
    assert shown["metrics"]["gini"] == pytest.approx(2 * shown["metrics"]["auc"] - 1)


@pytest.mark.parametrize("arguments", [["fit", "job.yaml"], ["run"], ["run", "job.yaml", "--fast"]])
def test_wrong_usage_has_status_2(arguments):
    ended = command(*arguments)
    assert ended.status == 2
    assert "Usage: keyfold" in ended.err


@pytest.mark.parametrize("tables", [["logins"], ["logins="], ["data/day=3"], ["a=x", "a=y"]])
def test_a_table_needs_a_name_of_its_own_and_a_path(tables, tmp_path):
    options = [word for table in tables for word in ("--table", table)]
    ended = command("init", "train.csv", "--target", "y", "--out", tmp_path / "job.yaml", *options)
    assert ended.status == 2
    assert ended.err.startswith("Error: --table")


def test_help_imports_nothing_heavy():
    ended = process(sys.executable, "-X", "importtime", "-m", "keyfold", "--help")
    imported = {line.split("|")[-1].strip().split(".")[0] for line in ended.err.splitlines()}
    assert ended.status == 0
    assert "features" in ended.out
    assert "keyfold" in imported
    assert not imported & {"numpy", "pyarrow", "pyspark", "numba", "duckdb", "lightgbm", "pandas"}


@pytest.mark.spark
def test_spark_submit_runs_the_job_end_to_end(job):
    ended = process(SUBMIT, "run", "job.yaml", "--master", "local[2]", cwd=job.folder, SPARK_LOCAL_IP="127.0.0.1")
    assert ended.status == 0, ended.err
    assert "Running on Spark" in ended.out + ended.err
    on_spark = job.show()
    assert on_spark.table("predictions").equals(job.run().table("predictions"))


@pytest.mark.parametrize("door", ["script", "command"])
def test_a_missing_java_gets_one_line(job, door):
    start = [SUBMIT] if door == "script" else [sys.executable, "-m", "keyfold"]
    ended = process(*start, "run", job.job_file, "--master", "local[1]", JAVA_HOME=job.folder / "absent")
    [line] = [line for line in ended.err.splitlines() if not re.match(r"\d{4}-", line)]  # All but the log.
    assert ended.status == 2
    assert "Spark needs Java 17" in line


def test_the_script_says_how_it_is_used():
    ended = process(SUBMIT, "fit", "job.yaml")
    assert ended.status == 2
    assert "COMMAND JOB" in ended.err


@pytest.mark.slow
def test_a_built_wheel_runs_a_job_with_no_checkout(job):
    site, wheels = job.folder / "site", job.folder / "wheels"
    built = process(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", wheels, ROOT, PYTHONPATH="")
    assert built.status == 0, built.err
    install = ["install", "--no-deps", "--no-index", "--target", site, *wheels.glob("*.whl")]
    assert process(sys.executable, "-m", "pip", *install, PYTHONPATH="").status == 0
    # With -S no .pth file is read, and so an editable install does not put the checkout on the path.
    packages = [path for path in sys.path if path.endswith("-packages")]
    start = sys.executable, "-S", site / "bin" / "keyfold"
    ended = process(*start, "run", "job.yaml", cwd=job.folder, PYTHONPATH=":".join([str(site), *packages]))
    assert ended.status == 0, ended.err
    assert len(job.show().table("predictions")) == 200
