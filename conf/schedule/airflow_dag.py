"""An Airflow 3 DAG: each night, score the previous day's rows with the published model, then refresh it."""

import subprocess
from datetime import UTC, datetime, timedelta

from airflow.exceptions import AirflowFailException
from airflow.sdk import dag, task

SUBMIT, JOB, PROFILE = "/opt/keyfold/spark-submit.sh", "/etc/keyfold/fraud.yaml", "/etc/keyfold/spark.conf"


def submit(command: str, *arguments: str) -> None:
    ended = subprocess.run([SUBMIT, command, JOB, *arguments, "--properties-file", PROFILE])
    if ended.returncode == 2:
        raise AirflowFailException("A bad job file or bad input, which a retry would not mend. See the log.")
    ended.check_returncode()


@dag(
    schedule="30 2 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=15)},  # Each command is safe to repeat.
)
def keyfold_fraud() -> None:
    @task
    def score(day: str) -> None:
        submit("score", f"s3://example-bucket/payments/day={day}", "--out", f"s3://example-bucket/scores/day={day}")

    @task
    def refresh() -> None:
        submit("refresh")

    score("{{ macros.ds_add(ds, -1) }}") >> refresh()


keyfold_fraud()
