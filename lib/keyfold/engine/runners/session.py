"""Starts the Spark session of a command, when it is first needed."""

import os
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from keyfold.engine.runners import Runner
from keyfold.errors import InputError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Each gives way to the same setting in spark-submit's options or spark-defaults.conf.
DEFAULTS = {
    # Messages are packed numbers. Compressing them costs more than it saves.
    "spark.shuffle.compress": "false",
    "spark.shuffle.spill.compress": "false",
    # A row holds up to 8 MB, and Spark 3.5 limits a batch only by its number of rows.
    "spark.sql.execution.arrow.maxRecordsPerBatch": "4",
    # The plan is fixed, so there is nothing to adapt.
    "spark.sql.adaptive.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
}
# When keyfold starts the JVM itself, and so for one machine. The heap holds only messages in transit.
OWN_JVM = {
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC -XX:TieredStopAtLevel=1",
    "spark.ui.enabled": "false",
}


@contextmanager
def spark_runner(master: str | None) -> Iterator[Runner]:
    """With no `master`, the one that spark-submit was given."""
    try:
        from keyfold.engine.runners.spark import SparkRunner
    except ImportError as error:
        raise InputError(f'running on Spark needs {error.name}. Install keyfold with its extra "spark".') from None
    # pyspark says this at every call, but keyfold never hands it a pandas object.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    started: list[SparkSession] = []

    def session() -> "SparkSession":
        if not started:
            started.append(start_session(master))
        return started[0]

    try:
        yield SparkRunner(session)
    finally:
        for spark in started:
            spark.stop()


def start_session(master: str | None) -> "SparkSession":
    from pyspark import SparkConf, SparkContext
    from pyspark.sql import SparkSession

    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    if submitted:
        SparkContext._ensure_initialized()  # Or SparkConf would not see spark-submit's options.
    else:
        _require_java()
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    settings = SparkConf()
    for name, value in (DEFAULTS if submitted else DEFAULTS | OWN_JVM).items():
        settings.setIfMissing(name, value)
    if master:
        settings.setMaster(master)
    if settings.get("spark.master", "").startswith("local"):  # No other machine has any business with it.
        settings.setIfMissing("spark.driver.bindAddress", "127.0.0.1").setIfMissing("spark.driver.host", "127.0.0.1")
    return SparkSession.builder.config(conf=settings.setIfMissing("spark.app.name", "keyfold")).getOrCreate()


def _require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which(os.path.join(home, "bin", "java") if home else "java"):
        raise InputError("Spark needs Java 17 or later, and none was found. Install it, or set JAVA_HOME.")
