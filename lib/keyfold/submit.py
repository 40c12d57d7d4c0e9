"""What `spark-submit.sh` runs: sorts a command line into Spark's words and keyfold's, and adds what must travel."""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from keyfold.engine.kernels import own_code
from keyfold.errors import InputError, KeyfoldError, listing
from keyfold.io.file_systems import hadoop
from keyfold.runners import settings

ON_SPARK = ("features", "run", "refresh", "score", "append", "backfill", "lookup", "export", "promote")

# spark-submit's options that take a value, with the setting that each stands for if keyfold looks at it.
# Every other word is keyfold's, so a new option of keyfold's needs no line here.
_OPTIONS = {
    "--master": "spark.master",
    "--remote": "spark.remote",
    "--deploy-mode": "spark.submit.deployMode",
    "--driver-memory": "spark.driver.memory",
    "--executor-memory": "spark.executor.memory",
    "--executor-cores": "spark.executor.cores",
    "--driver-java-options": "spark.driver.extraJavaOptions",
    "--py-files": "spark.submit.pyFiles",
    "--files": "spark.files",
    "--archives": "spark.archives",
    "--proxy-user": settings.PROXY_USER,
    **dict.fromkeys(["--conf", "-c", "--properties-file", "--extra-properties-file", "--name", "--queue"]),
    **dict.fromkeys(["--jars", "--packages", "--exclude-packages", "--repositories", "--class"]),
    **dict.fromkeys(["--driver-cores", "--driver-class-path", "--driver-library-path"]),
    **dict.fromkeys(["--num-executors", "--total-executor-cores"]),
    **dict.fromkeys(["--principal", "--keytab"]),
}
_SWITCHES = ("--verbose", "-v", "--supervise", "--load-spark-defaults")
_YARN_LISTS = ("--files", "--archives")
_URI_OR_TABLE = r"table:|\w+://"


@dataclass
class Words:
    for_keyfold: list[str] = field(default_factory=list)
    options: list[tuple[str, str]] = field(default_factory=list)
    switches: list[str] = field(default_factory=list)

    @classmethod
    def sort(cls, arguments: Sequence[str]) -> "Words":
        words, rest = cls(), iter(arguments)
        for word in rest:
            name, equals, value = word.partition("=")
            if word == "--":
                words.for_keyfold += [word, *rest]
            elif word in _SWITCHES:
                words.switches.append(word)
            elif name not in _OPTIONS:
                words.for_keyfold.append(word)
            elif equals or (value := next(rest, "")):
                words.options.append((name, value))
            else:
                raise InputError(f"{name} needs a value.")
        return words

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]

    def given(self) -> dict[str, str]:
        """The user's settings, with spark-submit's order of precedence."""
        files = self.values("--properties-file")[-1:]
        given = settings.spark_defaults() if not files or "--load-spark-defaults" in self.switches else {}
        for file in [*files, *self.values("--extra-properties-file")]:
            given |= settings.read_properties(file)
        for setting in self.values("--conf", "-c"):
            name, equals, given[name] = setting.partition("=")
            if not equals:
                raise InputError(f"--conf {setting}: write a setting and its value, such as spark.speculation=true.")
        given |= {stands_for: value for name, value in self.options if (stands_for := _OPTIONS[name])}
        if given.get("spark.master") == "yarn":  # There these options stand for other settings.
            given |= {f"spark.yarn.dist.{name[2:]}": value for name, value in self.options if name in _YARN_LISTS}
        return given


def command_line(jobs: Path, arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The program to become, and the changes to its environment. An empty value removes a variable."""
    commands = sorted(script.stem for script in jobs.glob("*.py"))
    if not arguments or (command := arguments[0]) not in commands:
        raise InputError(f"usage: spark-submit.sh COMMAND JOB [options], where COMMAND is one of {listing(commands)}.")
    script, words = str(jobs / f"{command}.py"), Words.sort(arguments[1:])
    given, here = words.given(), [sys.executable, script, *words.for_keyfold]
    in_cluster = settings.is_cluster_mode(given)
    if "--help" in words.for_keyfold or not (command in ON_SPARK or (command == "train" and in_cluster)):
        return here, {}
    master = settings.master_of(given)
    if remote := master if settings.is_connect(master) else given.get("spark.remote") or _remote_by_default(words):
        return here, {"SPARK_REMOTE": remote}

    settings.require_java()
    if not settings.is_local(master) and (default := _default_file_system(given)):
        _refuse_paths_without_scheme(_Job.parse(command, words.for_keyfold), default)
    added, passed = settings.for_launch(given, verbose=bool({"--verbose", "-v"} & {*words.switches})), words.for_keyfold
    environment = {}
    if in_cluster:
        if not settings.has_containers(master):
            raise InputError(f"Spark runs Python in cluster mode only on YARN and Kubernetes, not on {master}.")
        passed, copies = _for_cluster_mode(_Job.parse(command, words.for_keyfold), words.for_keyfold)
        files = "spark.yarn.dist.files" if master == "yarn" else "spark.files"
        added[files] = settings.listed(given.get(files), ",".join(copy.as_uri() for copy in copies))
        added["spark.submit.pyFiles"] = settings.listed(given.get("spark.submit.pyFiles"), own_code.zipped().as_uri())
        # YARN hands on PYTHONPATH, ahead of the code that is sent. The checkout may be there too, and may change.
        paths = os.getenv("PYTHONPATH", "").split(os.pathsep)
        environment["PYTHONPATH"] = os.pathsep.join(path for path in paths if Path(path) != jobs.parent / "lib")
    else:
        # As settings, since spark-submit runs the cluster's spark-env.sh, which may replace the variables.
        added["spark.pyspark.python"] = environment["PYSPARK_PYTHON"] = settings.executor_python(given | added)
        added["spark.pyspark.driver.python"] = given.get("spark.pyspark.driver.python", sys.executable)
    # An option beats a setting, and of two options the later wins.
    options = [*words.options, *(_as_option(name, value) for name, value in added.items())]
    spark = [word for option in options for word in option]
    return [_spark_submit(), *words.switches, *spark, script, *passed], environment


def _remote_by_default(words: Words) -> str | None:
    return None if words.values("--master") else os.getenv("SPARK_REMOTE")


def _as_option(setting: str, value: str) -> tuple[str, str]:
    setting_elsewhere = setting.replace(".yarn.dist.", ".")
    option = next((name for name, stands_for in _OPTIONS.items() if stands_for == setting_elsewhere), None)
    return (option, value) if option else ("--conf", f"{setting}={value}")


@dataclass(frozen=True)
class _Job:
    file: str
    paths: dict[str, str]  # Every input and output, by the setting or argument that names it.
    plugins: Sequence[str]

    @classmethod
    def parse(cls, command: str, arguments: Sequence[str]) -> "_Job":
        import typer

        from keyfold.cli import app
        from keyfold.config.load import load_job
        from keyfold.config.tables import place_of

        parser = typer.main.get_command(app).commands[command]  # type: ignore[attr-defined]
        given = parser.make_context(command, list(arguments), resilient_parsing=True).params
        if not given["job"]:
            raise InputError(f"usage: spark-submit.sh {command} JOB [options]")
        job_file = load_job(given["job"], given["overrides"] or ())
        job_file.faults.raise_any()
        paths = {place_of(role): path for role, path in job_file.job.paths().items()}
        paths |= {"output": job_file.job.output, "INPUT": given.get("source"), "DIR": given.get("folder")}
        paths |= {"--out": (given.get("out") or "").removeprefix("delta://")}
        return cls(given["job"], {name: path for name, path in paths.items() if path}, job_file.job.plugins)


def _default_file_system(given: settings.Settings) -> str | None:
    setting = given.get("spark.hadoop.fs.defaultFS")
    return hadoop.unless_local(setting) if setting else hadoop.default_file_system()


def _refuse_paths_without_scheme(job: _Job, default: str) -> None:
    if unclear := {name: path for name, path in job.paths.items() if not re.match(_URI_OR_TABLE, path)}:
        example = next((path for path in unclear.values() if path.startswith("/")), "/PATH")
        raise InputError(
            f"on this cluster Spark takes a path with no scheme to be on {default}, while keyfold takes it to be on "
            f"the local disk. For {listing(unclear)}, say which you mean: {default}{example}, or file://{example} "
            "for a disk that all machines mount."
        )


def _for_cluster_mode(job: _Job, arguments: list[str]) -> tuple[list[str], list[Path]]:
    """The driver starts in an empty folder elsewhere. Returns its arguments, and the files to put there."""
    if relative := [name for name, path in job.paths.items() if not re.match(f"/|{_URI_OR_TABLE}", path)]:
        raise InputError(
            f"in cluster mode the driver runs on another machine, where a relative path means nothing. "
            f"For {listing(relative)}, give a URI or an absolute path that all machines share."
        )
    plugins = {plugin: _copied(Path(job.file).parent / plugin) for plugin in job.plugins if plugin.endswith(".py")}
    copies, place = [_copied(Path(job.file)), *plugins.values()], arguments.index(job.file)
    if len({copy.name for copy in copies}) < len(copies):
        raise InputError("in cluster mode the `plugins` are put in one folder. Give each file a name of its own.")
    names = json.dumps([plugins[plugin].name if plugin in plugins else plugin for plugin in job.plugins])
    passed = [*arguments[:place], copies[0].name, *arguments[place + 1 :]]
    end = passed.index("--") if "--" in passed else len(passed)
    return [*passed[:end], *(["--set", f"plugins={names}"] if plugins else []), *passed[end:]], copies


def _copied(file: Path) -> Path:
    content = file.read_bytes()
    name = re.sub(r"[^\w.-]", "-", file.name, flags=re.ASCII)  # Spark reads "," and "#" in a name as its own.
    return own_code.keep(f"{hashlib.sha256(content).hexdigest()[:16]}/{name}", content)


def _spark_submit() -> str:
    """The cluster's own if SPARK_HOME names it, then that of the pyspark installed here."""
    home, pyspark = os.getenv("SPARK_HOME"), find_spec("pyspark")
    if not home and pyspark and pyspark.origin:
        home = os.path.dirname(pyspark.origin)
    if not (program := shutil.which(f"{home}/bin/spark-submit" if home else "spark-submit")):
        raise InputError("spark-submit was not found. Run 'make env', or set SPARK_HOME to where Spark is installed.")
    if home:
        os.environ["SPARK_HOME"] = home  # Spares it a search.
    return program


def main(jobs: str, *arguments: str) -> None:
    try:
        program, environment = command_line(Path(jobs), arguments)
        changes = {"SPARK_REMOTE": ""} | environment
        inherited = {name: value for name, value in os.environ.items() if name not in changes}
        os.execve(program[0], program, inherited | {name: value for name, value in changes.items() if value})
    except (KeyfoldError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))


if __name__ == "__main__":
    main(*sys.argv[1:])
