"""An Airflow 3 DAG. Each night it scores the rows that have arrived into a Delta table, and on Sundays it retrains.

To run a challenger in shadow, set the Airflow variable `keyfold_challenger` to its name.
See docs/production.md.
"""

import subprocess
from datetime import UTC, date, datetime, timedelta

from airflow.sdk import Variable, dag, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

SUBMIT = "/opt/keyfold/spark-submit.sh"
JOB = "/etc/keyfold/fraud.yaml"
PROFILE = "/etc/keyfold/spark.conf"
SCORES = "delta://s3://example-bucket/scores"
SHADOW = "delta://s3://example-bucket/shadow"
SUNDAY = 7


def submit(command: str, *arguments: str) -> None:
    ended = subprocess.run([SUBMIT, command, JOB, *arguments, "--properties-file", PROFILE])
    if ended.returncode == 2:
        raise AirflowFailException(
            "A bad job file, bad input or a closed gate, so a retry would not help. See the log."
        )
    ended.check_returncode()


def today() -> date:
    run = get_current_context()["dag_run"]
    return (run.logical_date or run.run_after).date()  # A run that is triggered by hand may have no logical date.


def backfill_yesterday(out: str, *options: str) -> None:
    submit("backfill", "--from", str(today() - timedelta(days=1)), "--to", str(today()), "--out", out, *options)


@dag(
    schedule="30 2 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),  # Make this your first night.
    catchup=True,  # After missed nights one `append` takes in all that has arrived, but the shadow goes day by day.
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=15)},  # Each command is safe to repeat.
)
def keyfold_fraud() -> None:
    @task
    def score() -> None:
        submit("append", "--out", SCORES)
        # `append` writes a row once. So a task that is retried or cleared writes its day by `backfill`.
        if get_current_context()["ti"].try_number > 1:
            backfill_yesterday(SCORES)

    @task
    def shadow() -> None:
        if not (challenger := Variable.get("keyfold_challenger", default=None)):
            raise AirflowSkipException("There is no challenger.")
        backfill_yesterday(SHADOW, "--model", challenger)

    @task
    def refresh() -> None:
        if today().isoweekday() != SUNDAY:
            raise AirflowSkipException("The model is refreshed on Sundays.")
        submit("refresh")

    score() >> [shadow(), refresh()]


keyfold_fraud()
