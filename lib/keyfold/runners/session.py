"""Starts the Spark session of a command, when it is first needed."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from keyfold.engine.shuffle.job import Runner
from keyfold.errors import InputError, KeyfoldError
from keyfold.io.spark_calls import failures_explained
from keyfold.runners import settings

if TYPE_CHECKING:
    from pyspark import SparkConf
    from pyspark.sql import SparkSession

_MASTER = re.compile(r"local(\[(\*|[1-9]\d*)(\s*,\s*\d+)?\])?|local-cluster\[.+\]|yarn|[a-z0-9]+://.+")


@contextmanager
def spark_runner(master: str | None) -> Iterator[Runner]:
    """With no `master`, SPARK_REMOTE or the one that spark-submit was given."""
    if master and not _MASTER.fullmatch(master):
        raise InputError(f"--master {master}: Spark knows local[*], spark://HOST:PORT, yarn, k8s://URL and sc://HOST.")
    # pyspark says this at every call, but keyfold never hands it a pandas object.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    # And this in YARN's cluster mode, where the zip is on the path already.
    warnings.filterwarnings("ignore", r"Failed to add file \[[^]]*/keyfold-\w+\.zip")
    try:
        from keyfold.runners.spark import SparkRunner
    except ImportError as error:
        raise InputError(f'running on Spark needs {error.name}. Install keyfold with its extra "spark".') from None
    started: list[SparkSession] = []

    def session() -> "SparkSession":
        if not started:
            with failures_explained():
                started.append(start_session(master))
        return started[0]

    def stop() -> None:
        with suppress(Exception):  # A session that has died cannot be stopped, and the work does not depend on it.
            while started:
                started.pop().stop()

    try:
        if _is_submitted() and settings.is_cluster_mode(dict(_submitted_conf().getAll())):
            session()  # YARN fails an application that starts none soon, even one with nothing to do.
        yield SparkRunner(session, stop)
    finally:
        stop()


def report_to_cluster() -> None:
    """For a command that needs no executors: in cluster mode it starts a session, and stops it."""
    if _is_submitted():
        with spark_runner(None):
            pass


def start_session(master: str | None) -> "SparkSession":
    from pyspark.sql import SparkSession

    if settings.is_connect(remote := master or os.getenv("SPARK_REMOTE", "")):
        return _connect(remote)
    conf = _submitted_conf() if _is_submitted() else _launch_conf(master)
    if master:
        conf.setMaster(master)
    yet_to_load = {} if _is_submitted() else settings.spark_defaults()
    conf.setAll(list(settings.for_session(yet_to_load | dict(conf.getAll())).items()))
    return SparkSession.builder.config(conf=conf.setIfMissing("spark.app.name", "keyfold")).getOrCreate()


def _is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _submitted_conf() -> "SparkConf":
    from pyspark import SparkConf, SparkContext

    SparkContext._ensure_initialized()  # Or SparkConf would not see spark-submit's options.
    return SparkConf()


def _launch_conf(master: str | None) -> "SparkConf":
    from pyspark import SparkConf

    settings.require_java()
    os.environ.pop("SPARK_REMOTE", None)  # pyspark refuses it beside a master.
    asked = {"spark.submit.deployMode": "client"} | ({"spark.master": master} if master else {})
    given = settings.spark_defaults() | asked
    launch = settings.for_launch(given)
    os.environ["PYSPARK_PYTHON"] = settings.executor_python(given | launch)
    return SparkConf().setAll(list((asked | launch).items()))


def _connect(url: str) -> "SparkSession":
    try:
        from pyspark.sql.connect.session import SparkSession
    except ImportError:
        raise InputError('Spark Connect needs more packages. Install keyfold with its extra "connect".') from None
    spark: Any = SparkSession.builder.remote(url).create()
    _wait_for(spark, url)
    if archive := settings.packed_environment():
        spark.addArtifacts(archive, archive=True)
        spark.conf.set("spark.sql.execution.pyspark.python", settings.ENVIRONMENT_PYTHON)
    return spark


def _wait_for(spark: "SparkSession", url: str, seconds: int = 30) -> None:
    """Left to itself, the client tries a wrong address for ten minutes, in silence."""
    import grpc  # type: ignore[import-untyped]

    if channel := getattr(spark.client, "_channel", None):
        try:
            grpc.channel_ready_future(channel).result(timeout=seconds)
        except grpc.FutureTimeoutError:
            # The rest of the URL may hold a token.
            raise KeyfoldError(f"no Spark Connect server answers at {url.split(';')[0]}. Check the address.") from None
