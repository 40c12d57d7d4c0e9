"""Runs the examples in conf/schedule on made-up payments and a local Spark, with nothing changed but their paths.

The crontab's commands run under /bin/sh with a bare environment, as cron runs them. The DAG runs if `--airflow` names
an Airflow, which is best kept in a virtualenv of its own:

    python -m venv /tmp/airflow && /tmp/airflow/bin/pip install apache-airflow
    python scripts/run_schedules.py --airflow /tmp/airflow/bin/airflow
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import deltalake
import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
ROWS, DAYS = 300, 10
JOB = """
data: {train: payments, id: id, target: fraud, time: at}
features: [{count: card, window: 7d}, {target: card}]
model: {max_rounds: 20, drop: [day]}
output: out
"""
PROFILE = "spark.master local[1]\nspark.ui.enabled false\n"
DYING = """#!/bin/sh
{submit} "$@" || exit
[ -e {site}/died ] && exit
mv {site}/scores {site}/died
exit 1
"""
ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "VIRTUAL_ENV": sys.prefix,
    "SPARK_LOCAL_IP": "127.0.0.1",
} | {name: os.environ[name] for name in ("HOME", "JAVA_HOME") if name in os.environ}


class Site:
    """A job that has been run once, and a folder to which each day's payments come."""

    def __init__(self, folder: Path, next_day: pd.Timestamp) -> None:
        self.folder, self.days, self.start = folder, 0, next_day - pd.Timedelta(days=DAYS + 1)
        for _ in range(DAYS):
            self.deliver()
        (folder / "fraud.yaml").write_text(JOB)
        (folder / "spark.conf").write_text(PROFILE)
        self.keyfold("run")
        self.keyfold("train", "--as", "deeper", "--set", "model.max_rounds=40")

    def deliver(self, unit: float = 1, again: bool = False) -> pd.Timestamp:
        """The next day's file, or the last day's again."""
        self.days += not again
        day, random = self.start + pd.Timedelta(days=self.days), np.random.default_rng(self.days)
        size = random.normal(size=ROWS)
        rows = {
            "id": self.days * ROWS + np.arange(ROWS),
            "at": day + pd.to_timedelta(np.arange(ROWS) * 280, "s"),
            "card": random.integers(0, 200, ROWS),
            "amount": unit * np.exp(3 + size).round(2),
            "fraud": (size + random.normal(size=ROWS) > 1).astype(int),
        }
        (folder := self.folder / f"payments/day={day:%F}").mkdir(parents=True, exist_ok=True)
        pd.DataFrame(rows).to_parquet(folder / "part.parquet")
        return day

    def keyfold(self, command: str, *options: str) -> str:
        words = [sys.executable, "-m", "keyfold", command, str(self.folder / "fraud.yaml"), *options]
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout

    def shown(self) -> dict:
        return json.loads(self.keyfold("show", "--json"))

    def table(self, name: str) -> pd.DataFrame:
        return deltalake.DeltaTable(self.folder / name).to_pyarrow_dataset().to_table().to_pandas()

    def example(self, name: str) -> str:
        text = (ROOT / "conf/schedule" / name).read_text().replace("/opt/keyfold", str(ROOT))
        return re.sub("/etc/keyfold|/var/log/keyfold|/data/fraud|s3://example-bucket", str(self.folder), text)


def run_crontab(site: Site) -> None:
    crontab = site.example("crontab")
    variables = dict(re.findall(r'^(\w+)="?(.*?)"?$', crontab, re.MULTILINE))
    weekday, sunday, shadow = re.findall(r"^\d+(?: \S+){4} +(.*)$", crontab, re.MULTILINE)

    def mail_from(command: str) -> str:
        assert "%" not in command, "cron would end the command there"
        ended = subprocess.run(["/bin/sh", "-c", command], env=ENVIRONMENT | variables, capture_output=True, text=True)
        return ended.stdout + ended.stderr

    log = Path(variables["LOG"])
    site.deliver()
    assert not mail_from(weekday), log.read_text()
    site.deliver(unit=100)
    assert "ended with 2" in mail_from(sunday) and '"amount" has a typical size' in log.read_text(), log.read_text()
    site.deliver(again=True)
    assert not mail_from(sunday), log.read_text()
    scores, shown = site.table("scores"), site.shown()
    assert len(scores) == scores["id"].nunique() == 2 * ROWS == shown["live"]["overall"]["rows"]
    assert (shown["command"], shown["rows"]["train"]) == ("refresh", (DAYS + 2) * ROWS)
    assert not mail_from(shadow) and not (site.folder / "shadow").exists()
    variables["CHALLENGER"] = "deeper"
    for _ in range(2):
        assert not mail_from(shadow), log.read_text()
    assert sorted(site.table("shadow")["id"]) == [*range((DAYS + 1) * ROWS, (DAYS + 3) * ROWS)]
    print(
        "cron: a weekday, a Sunday with a broken file, a Sunday after it was mended and a shadow ended as they should."
    )


def run_dag(site: Site, airflow: str) -> None:
    (dags := site.folder / "airflow/dags").mkdir(parents=True)
    (dags / "airflow_dag.py").write_text(site.example("airflow_dag.py"))
    environment = ENVIRONMENT | {"AIRFLOW_HOME": str(dags.parent), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}

    def call(*words: str, succeeds: bool = True) -> str:
        ended = subprocess.run([airflow, *words], env=environment, capture_output=True, text=True)
        assert (ended.returncode == 0) == succeeds, ended.stdout + ended.stderr
        return ended.stdout + ended.stderr

    def night_after(day: pd.Timestamp, succeeds: bool = True) -> str:
        return call("dags", "test", "keyfold_fraud", f"{day + pd.Timedelta(days=1):%F}T02:30", succeeds=succeeds)

    call("db", "migrate")
    night_after(site.deliver())
    environment["AIRFLOW_VAR_KEYFOLD_CHALLENGER"] = "deeper"
    for day in site.deliver(), site.deliver():  # A night was missed, and the second is a Sunday.
        night_after(day)
    scores, shadow, shown = site.table("scores"), site.table("shadow"), site.shown()
    assert len(scores) == scores["id"].nunique() == 3 * ROWS and len(shadow) == shadow["id"].nunique() == 2 * ROWS
    assert shown["command"] == "refresh"

    # The task dies once after `append` has finished, and the table is lost with it.
    (wrapper := site.folder / "dying.sh").write_text(DYING.format(submit=ROOT / "spark-submit.sh", site=site.folder))
    wrapper.chmod(0o755)
    dying = site.example("airflow_dag.py").replace(str(ROOT / "spark-submit.sh"), str(wrapper))
    (dags / "airflow_dag.py").write_text(dying.replace("minutes=15", "seconds=1"))
    night_after(day := site.deliver())
    assert site.table("scores")["at"].dt.normalize().value_counts().to_dict() == {day: ROWS}

    shown = site.shown()
    said = night_after(site.deliver(unit=100), succeeds=False)
    assert "a retry would not help" in said and site.shown()["run"] == shown["run"], said
    version = call("version").strip()
    print(f"Airflow {version}: a missed night, a shadow, a Sunday, a retry and a broken file ended as they should.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--airflow", help="the `airflow` program")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        today = pd.Timestamp.now("UTC").tz_localize(None).normalize()
        run_crontab(Site(Path(folder, "cron"), today - pd.Timedelta(days=3)))
        if options.airflow:
            run_dag(Site(Path(folder, "dag"), pd.Timestamp("2025-03-13")), options.airflow)


if __name__ == "__main__":
    main()
