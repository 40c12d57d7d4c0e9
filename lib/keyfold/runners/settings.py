"""The Spark settings that keyfold chooses. Each gives way to the user's, from an option or a properties file."""

import getpass
import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from keyfold.errors import InputError
from keyfold.io.cores import usable_cores
from keyfold.runners import containers

Settings = Mapping[str, str]

ENVIRONMENT_PYTHON = "./environment/bin/python"
PROXY_USER = "--proxy-user"  # This option of spark-submit has no setting, so it stands among them under its own name.
_ALWAYS = {
    # Messages are packed numbers. Compressing them costs more than it saves.
    "spark.shuffle.compress": "false",
    "spark.shuffle.spill.compress": "false",
    # These checksums are read only to explain a failure to decompress.
    "spark.shuffle.checksum.enabled": "false",
    # Below this many partitions Spark writes each task's messages twice: to a file for each, and then to one.
    "spark.shuffle.sort.bypassMergeThreshold": "0",
    "spark.buffer.size": str(1 << 20),  # Between the JVM and Python.
    # The plan is fixed, so there is nothing to adapt.
    "spark.sql.adaptive.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
_ONE_MACHINE = {
    # No other machine has any business with it.
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
}


def is_local(master: str) -> bool:
    return bool(re.fullmatch(r"local(\[.*\])?", master))


def is_connect(master: str) -> bool:
    return master.startswith("sc://")


def has_containers(master: str) -> bool:
    return master.startswith(("yarn", "k8s"))


def master_of(given: Settings) -> str:
    return given.get("spark.master") or os.getenv("MASTER") or "local[*]"


def is_cluster_mode(given: Settings) -> bool:
    return given.get("spark.submit.deployMode", os.getenv("DEPLOY_MODE")) == "cluster"


def for_session(given: Settings) -> dict[str, str]:
    """What to add to `given` once the driver's JVM runs."""
    master = master_of(given)
    chosen = _ALWAYS | (_ONE_MACHINE if is_local(master) else {})
    # Here a heap that the user chose cannot be told from the cluster's, so `for_launch` has dealt with both.
    if has_containers(master) and "spark.executor.memory" not in given:
        chosen |= containers.room_for_python("executor", given, spark_defaults())
    return {name: value for name, value in chosen.items() if name not in given}


def for_launch(given: Settings, verbose: bool = False) -> dict[str, str]:
    """What to set before the driver's JVM starts. A list in it, such as of archives, includes the one in `given`."""
    master, chosen = master_of(given), {}
    if is_local(master) and not os.getenv("SPARK_DRIVER_MEMORY"):
        cores = re.search(r"\d+", master)
        chosen["spark.driver.memory"] = f"{1024 + 64 * int(cores[0] if cores else usable_cores())}m"
    if master == "yarn":
        chosen |= _for_yarn(given)
    chosen = {name: value for name, value in chosen.items() if name not in given}
    if has_containers(master) and "spark.executor.memory" in given:
        chosen |= containers.room_for_python("executor", given, spark_defaults())
    if is_cluster_mode(given):
        chosen |= containers.room_for_python("driver", given, spark_defaults())
    else:
        chosen["spark.driver.extraJavaOptions"] = _java_options(given, verbose)
    if not is_local(master) and (archive := packed_environment()):
        archives = "spark.yarn.dist.archives" if master == "yarn" else "spark.archives"
        chosen |= {archives: listed(given.get(archives), archive), "spark.pyspark.python": ENVIRONMENT_PYTHON}
    return chosen


def _for_yarn(given: Settings) -> dict[str, str]:
    # Without Kerberos a container runs as YARN's own user, and HDFS would take keyfold's tasks for that user.
    user = given.get(PROXY_USER) or os.getenv("HADOOP_USER_NAME") or getpass.getuser()
    chosen = {f"spark.{role}Env.HADOOP_USER_NAME": user for role in ("executor", "yarn.appMaster")}
    if is_cluster_mode(given) and "spark.yarn.appMasterEnv.PYSPARK_PYTHON" not in given:
        chosen["spark.pyspark.python"] = executor_python(given)  # Or Spark starts whatever `python3` is there.
    return chosen


def executor_python(launch: Settings) -> str:
    return launch.get("spark.pyspark.python") or os.getenv("PYSPARK_PYTHON") or sys.executable


def _java_options(given: Settings, verbose: bool) -> str:
    options = given.get("spark.driver.extraJavaOptions", "")
    if is_local(master_of(given)) and not options and "spark.driver.defaultJavaOptions" not in given:
        options = "-XX:+UseParallelGC -XX:TieredStopAtLevel=1"  # It only passes bytes on: starting fast matters most.
    if not (verbose or "log4j" in options or "spark.log.level" in given):
        options += f" -Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}"
    return options.strip()


def packed_environment() -> str | None:
    """KEYFOLD_ENVIRONMENT, as an archive that Spark unpacks under a known name."""
    archive = os.getenv("KEYFOLD_ENVIRONMENT")
    if archive and "://" not in archive:
        if not os.path.isfile(archive):
            raise InputError(f"KEYFOLD_ENVIRONMENT: no file {archive}. Make it with scripts/pack_environment.py.")
        archive = Path(archive).resolve().as_uri()
    return f"{archive}#environment" if archive else None


def listed(*items: str | None) -> str:
    return ",".join(filter(None, items))


def spark_defaults() -> dict[str, str]:
    folder = os.getenv("SPARK_CONF_DIR") or (os.getenv("SPARK_HOME") and f"{os.environ['SPARK_HOME']}/conf")
    return read_properties(path) if folder and os.path.isfile(path := f"{folder}/spark-defaults.conf") else {}


def read_properties(path: str) -> dict[str, str]:
    try:
        text = Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"{path}: cannot read the properties file ({error.strerror}). Check the path.") from None
    lines = re.findall(r"^[ \t]*(spark\.[^\s=:]+)[ \t]*[=:]?(.*)", re.sub(r"\\\n[ \t]*", "", text), re.MULTILINE)
    return {name: re.sub(r"\\(.)", r"\1", value.strip()) for name, value in lines}


def require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which(os.path.join(home, "bin", "java") if home else "java"):
        raise InputError("Spark needs Java 17 or later, and none was found. Install it, or set JAVA_HOME.")
