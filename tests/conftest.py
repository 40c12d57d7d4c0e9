import gc
import os
import sys
import warnings

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.conformance.cases", "tests.harness", "tests.oracles")

from tests import harness  # noqa: E402

# pyspark says this whenever it is imported or called, though no test hands it a pandas object.
PANDAS_WARNING = "PySpark does not yet fully support pandas"

settings.register_profile(
    "keyfold", derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("keyfold")


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(items):
    for item in items:
        needs_spark = item.get_closest_marker("spark") is not None
        if needs_spark:
            item.add_marker(pytest.mark.filterwarnings(f"ignore:{PANDAS_WARNING}"))
        # A group runs in one process, so Spark starts once, and so do a module's fixtures.
        item.add_marker(pytest.mark.xdist_group("spark" if needs_spark else item.module.__name__))


def pytest_collection_finish():
    gc.freeze()  # Or every search for cycles would go through all the tests, and all that they import.
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    os.environ["PYSPARK_PYTHON"] = sys.executable  # Workers need this environment's packages.
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"  # No look-up of the host's name.
    options = {
        "spark.master": "local[2]",  # Two tasks at once, as on a cluster.
        "spark.driver.bindAddress": "127.0.0.1",  # Listen on loopback only...
        "spark.driver.host": "127.0.0.1",  # ...and tell the executor so.
        "spark.ui.enabled": "false",  # One port fewer, and a quicker start.
        "spark.ui.showConsoleProgress": "false",  # Its bars would garble pytest's.
        "spark.sql.shuffle.partitions": "2",  # The oracle's tables are tiny, but one partition would hide faults.
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),  # Not in the checkout.
        "spark.driver.extraJavaOptions": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1",  # Too short a run for the JIT.
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", PANDAS_WARNING)
        from pyspark.sql import SparkSession

        session = SparkSession.builder.config(map=options).getOrCreate()
    yield session
    session.stop()


@pytest.fixture(params=["threads", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.slow])])
def runner(request):
    """Spark runs the same tasks as threads do, so the quick suite repeats only a few tests on it."""
    if request.param == "spark":
        return harness.spark_runner(request.getfixturevalue("spark"))
    return harness.thread_runner()


@pytest.fixture
def project(tmp_path):
    return harness.Project(tmp_path)
