"""What surrounds any call into a Spark session, which may be the user's own."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from keyfold.errors import KeyfoldError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_REMEDIES = {
    "ModuleNotFoundError|Cannot run program|PYTHON_VERSION_MISMATCH": (
        "The executors lack the driver's Python environment. Set PYSPARK_PYTHON to one that they have, "
        "or KEYFOLD_ENVIRONMENT to a packed one."
    ),
    "MemoryError|exited unexpectedly|exceeding.*memory|OOMKilled": (
        "It may have run out of memory. Give each core more (spark.executor.memoryOverhead), "
        "or lower engine.split_rows."
    ),
    "UNAVAILABLE|RETRIES_EXCEEDED|masters are unresponsive|stopped SparkContext": "Check the master's address.",
}
_LAST_RESORT = "For Spark's own log, run ./spark-submit.sh with --verbose."


@contextmanager
def configured(spark: "SparkSession", settings: Mapping[str, str]) -> Iterator[None]:
    """Changes settings for a while. One that the platform has fixed stays as it is."""
    from pyspark.errors import AnalysisException

    with ExitStack() as undo:
        for name, value in settings.items():
            with suppress(AnalysisException):
                before = spark.conf.get(name, None)
                spark.conf.set(name, value)
                undo.callback(_restore, spark, name, before)
        yield


def _restore(spark: "SparkSession", name: str, value: str | None) -> None:
    with suppress(Exception):  # The session died, and the error that says why must not be replaced.
        if value is None:
            spark.conf.unset(name)
        else:
            spark.conf.set(name, value)


@contextmanager
def failures_explained() -> Iterator[None]:
    """Spark's errors run to hundreds of lines. This keeps the cause."""
    from py4j.protocol import Py4JError  # type: ignore[import-untyped]
    from pyspark.errors import PySparkException

    try:
        yield
    except (Py4JError, PySparkException) as error:
        cause = _cause(str(error))
        remedy = next((remedy for signs, remedy in _REMEDIES.items() if re.search(signs, cause)), _LAST_RESORT)
        raise KeyfoldError(f"Spark failed: {cause}\n{remedy}") from error


def _cause(report: str) -> str:
    """What Python raised and where, or else the JVM's first words."""
    if raised := re.findall(r'File "([^"]*)", line (\d+).*\n(?: .*\n)*(\S.*)', report):
        file, line, message = raised[-1]
        return f"{message[:500]} ({file.rsplit('/', 1)[-1]}, line {line})"
    lines = [line.strip(": ") for line in report.splitlines() if not line.startswith("An error occurred while calling")]
    return next(filter(None, lines), "its JVM ended.")[:700]
