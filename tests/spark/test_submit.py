"""spark-submit.sh, against a stand-in for spark-submit that prints what it was given."""

import json
import os
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

from keyfold import cli, submit
from keyfold.engine.kernels import own_code
from keyfold.runners import settings
from tests.harness import ROOT, process
from tests.tables import payments, six_rows


@pytest.fixture(autouse=True)
def spark_home(tmp_path, monkeypatch):
    home = tmp_path / "spark"
    (home / "conf").mkdir(parents=True)
    (home / "bin").mkdir()
    echo = f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\nsys.exit(7)\n"
    for name in "spark-submit", "java":
        (home / "bin" / name).write_text(echo)
        (home / "bin" / name).chmod(0o755)
    for name in "SPARK_CONF_DIR", "SPARK_REMOTE", "MASTER", "KEYFOLD_ENVIRONMENT", "PYSPARK_PYTHON":
        monkeypatch.delenv(name, raising=False)
    for name in "HADOOP_CONF_DIR", "YARN_CONF_DIR", "HADOOP_HOME", "HADOOP_USER_NAME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SPARK_HOME", str(home))
    monkeypatch.setenv("JAVA_HOME", str(home))
    return home


def sort(words):
    """What spark-submit would make of its arguments: options, settings, and the script's own."""
    script = next(place for place, word in enumerate(words) if word.endswith(".py") and "," not in word)
    pairs = list(zip(words[:script:2], words[1:script:2], strict=True))
    return dict(pairs) | dict(value.split("=", 1) for name, value in pairs if name == "--conf"), words[script + 1 :]


def submitted(*words):
    return sort(submit.command_line(ROOT / "jobs", [str(word) for word in words])[0][1:])


def test_each_side_gets_its_own_words_unchanged_and_the_status_comes_back(tmp_path):
    own = ["my job.yaml", "new rows/*.csv", "--out=a b", "--set", "data.where=x > $y and z = '*'"]
    words = ["--master=local[3]", *own[:2], "--conf", "spark.a=b c", *own[2:], "--name", "--out"]
    ended = process(ROOT / "spark-submit.sh", "score", *words, cwd=ROOT)
    options, passed = sort(json.loads(ended.out))
    assert (ended.status, passed) == (7, own)
    assert (options["--master"], options["spark.a"], options["--name"]) == ("local[3]", "b c", "--out")


def test_every_command_has_a_script_and_no_option_of_sparks():
    import typer

    for name, command in typer.main.get_command(cli.app).commands.items():
        options = {option for parameter in command.params for option in parameter.opts}
        assert (ROOT / "jobs" / f"{name}.py").exists() or name == "schema"  # That one reads no data.
        assert ("--master" in options) == (name in submit.ON_SPARK)
        assert all(submit.Words.sort([option]).for_keyfold == [option] for option in options - {"--master"})


def test_a_command_that_needs_no_spark_runs_here(project):
    ended = process(ROOT / "spark-submit.sh", "show", "absent.yaml", "--json", "--master", "yarn", cwd=project.folder)
    assert ended.status == 2
    assert "absent.yaml: cannot read the job file" in ended.err


def test_the_users_settings_win_wherever_they_stand(spark_home, project):
    assert submitted("run", "job.yaml", "--master", "local[16]")[0]["--driver-memory"] == "2048m"
    (spark_home / "conf/spark-defaults.conf").write_text("spark.driver.memory = 9g\n")
    assert not {"--master", "--driver-memory"} & submitted("run", "job.yaml")[0].keys()
    profile = project.write("own.conf", "# spark.master local\nspark.master yarn\nspark.driver.extraJavaOptions -Da=b")
    options, _ = submitted("run", "job.yaml", "--properties-file", profile)
    assert not {"--master", "--driver-memory"} & options.keys()
    assert options["--driver-java-options"].startswith("-Da=b -Dlog4j2")


def test_python_gets_room_beside_the_heap_on_a_cluster():
    given, overhead = {"spark.master": "yarn", "spark.executor.cores": "4"}, "spark.executor.memoryOverhead"
    assert settings.for_session(given)[overhead] == "8192m"
    assert overhead not in settings.for_session(given | {overhead: "1g"})


EMR = "executor.memory 4743M, executor.cores 4, driver.memory 2048M, yarn.executor.memoryOverheadFactor 0.1875"


def memory_on_yarn(spark_home, defaults, *words, role="executor"):
    """The heap and the overhead that keyfold sets, at the launch or in the session."""
    lines = [f"spark.{line}" for line in ["master yarn", *filter(None, defaults.split(", "))]]
    (spark_home / "conf/spark-defaults.conf").write_text("\n".join(lines))
    given = submit.Words.sort(words).given()
    chosen = settings.for_launch(given)
    chosen |= settings.for_session(given | chosen)
    return chosen.get(f"spark.{role}.memory"), chosen.get(f"spark.{role}.memoryOverhead")


@pytest.mark.parametrize(
    ("defaults", "words", "expected"),
    [
        (EMR, [], ("2048m", "3584m")),  # 4743 + 889 in all.
        (EMR, ["--executor-cores=1"], ("3584m", "2048m")),
        (EMR, ["--executor-memory=3g"], (None, "2560m")),
        (EMR, ["--executor-memory=9g"], (None, None)),
        (EMR, ["--conf=spark.executor.memoryOverhead=9g"], (None, None)),
        (EMR, ["--conf=spark.executor.memoryOverheadFactor=2"], (None, None)),
        ("executor.memory 2893m, executor.cores 2", [], ("1024m", "2253m")),  # As on Dataproc: 2893 + 384.
        ("executor.memory 10GB, executor.memoryOverheadFactor 0.5", [], (None, None)),
        ("executor.memory 1g, executor.cores 4", [], (None, None)),
        ("executor.memory 4g, executor.cores 4, executor.memoryOverhead 512", [], (None, None)),
        ("executor.cores 4, yarn.executor.memoryOverhead 512", [], (None, None)),
        ("executor.cores 4, yarn.executor.memoryOverheadFactor 0.2", [], (None, None)),
        ("", ["--executor-memory=2g", "--executor-cores=3"], (None, "6144m")),
    ],
)
def test_a_container_is_no_larger_than_the_clusters_own(spark_home, defaults, words, expected):
    assert memory_on_yarn(spark_home, defaults, *words) == expected


@pytest.mark.parametrize(
    ("defaults", "expected"),
    [("", (None, "6144m")), (EMR, ("1024m", "4608m")), ("yarn.driver.memoryOverhead 1g", (None, None))],
)
def test_nor_is_the_container_of_a_driver(spark_home, defaults, expected):
    assert memory_on_yarn(spark_home, defaults, "--deploy-mode=cluster", role="driver") == expected


def test_a_size_that_is_none_is_named(spark_home):
    with pytest.raises(submit.InputError, match=r'spark.executor.memory is "lots"'):
        memory_on_yarn(spark_home, EMR, "--executor-memory=lots")


def test_the_interpreters_are_settings_which_spark_env_cannot_replace(monkeypatch):
    def interpreters(*words):
        options, _ = submitted("run", "job.yaml", "--master=spark://127.0.0.1:1", *words)
        return options["spark.pyspark.python"], options["spark.pyspark.driver.python"]

    assert interpreters() == (sys.executable, sys.executable)
    monkeypatch.setenv("PYSPARK_PYTHON", "/opt/python")
    assert interpreters() == ("/opt/python", sys.executable)
    assert interpreters("--conf=spark.pyspark.python=/a", "--conf=spark.pyspark.driver.python=/b") == ("/a", "/b")


@pytest.mark.parametrize("way", [["--master", "sc://127.0.0.1:1"], ["--remote=sc://127.0.0.1:1"]])
def test_spark_connect_needs_no_spark_submit(way):
    program, environment = submit.command_line(ROOT / "jobs", ["run", "job.yaml", *way])
    assert (program[0], program[2:], environment) == (
        sys.executable,
        ["job.yaml"],
        {"SPARK_REMOTE": "sc://127.0.0.1:1"},
    )


def test_cluster_mode_refuses_relative_paths(project):
    job = project.define(*payments()).job_file
    words = [
        "score",
        job,
        "table:a",
        "--out=scores",
        "--set",
        "data.test=s3://bucket/test",
        "--set=tables.logins.path=logins",
    ]
    with pytest.raises(submit.InputError, match=r'For "data.train", "tables.logins", "output", "--out", give a URI'):
        submitted(*words, "--properties-file", ROOT / "conf/spark/yarn.conf")


def on_yarn(project, *more, train="hdfs:///train"):
    words = [f"--set=data.train={train}", "--set=output=file:///shared", *more]
    job = project.define(six_rows()).job_file
    return submitted("run", job, *words, "--properties-file", ROOT / "conf/spark/yarn.conf")[0]


def test_a_driver_on_yarn_starts_the_jobs_python_as_the_jobs_user(project, monkeypatch):
    assert on_yarn(project)["spark.pyspark.python"] == sys.executable
    assert "spark.pyspark.python" not in on_yarn(project, "--conf", "spark.yarn.appMasterEnv.PYSPARK_PYTHON=/a/python")
    monkeypatch.setenv("PYSPARK_PYTHON", "/opt/python")
    options = on_yarn(project, "--proxy-user", "ada")
    assert options["spark.pyspark.python"] == "/opt/python"
    assert options["spark.executorEnv.HADOOP_USER_NAME"] == options["spark.yarn.appMasterEnv.HADOOP_USER_NAME"] == "ada"


def test_the_checkout_stays_off_the_path_of_a_driver_elsewhere(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'lib'}:/theirs")
    words = ["--set=data.train=/a", "--set=output=/b", "--master=yarn", "--deploy-mode=cluster"]
    _, environment = submit.command_line(ROOT / "jobs", ["run", str(project.define(six_rows()).job_file), *words])
    assert environment["PYTHONPATH"] == "/theirs"


def test_a_path_with_no_scheme_is_refused_where_spark_would_look_on_hdfs(project, monkeypatch):
    setting = "<property><name>fs.defaultFS</name><value>hdfs://127.0.0.1:1/</value></property>"
    site = project.write("hadoop/core-site.xml", f"<configuration>{setting}</configuration>")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(site.parent))
    with pytest.raises(submit.InputError, match=r'"data.train", say .*: hdfs://127.0.0.1:1/a, or file:///a '):
        on_yarn(project, train="/a")
    assert on_yarn(project)
    assert on_yarn(project, "--conf", "spark.hadoop.fs.defaultFS=file:///", train="/a")


@pytest.mark.parametrize("master", ["yarn", "k8s://https://cluster.invalid"])
def test_cluster_mode_sends_all_that_a_driver_elsewhere_needs(project, monkeypatch, master):
    project.write("code/my_half.py", "import keyfold; keyfold.register_function('halved', lambda x: x / 2)")
    project.define(*payments(), features=[{"count": "card"}], plugins="code/my_half.py", derive={"z": "halved(1)"})
    job = project.job_file.rename(project.folder / "a, b #1.yaml")
    archive = project.write("env.tar.gz", "")
    monkeypatch.setenv("KEYFOLD_ENVIRONMENT", str(archive))
    paths = {"data.train": "train.parquet", "data.test": "test.parquet", "output": "out"}
    absolute = [f"--set={name}={project.folder / path}" for name, path in paths.items()]
    theirs = ["--files=x", "--py-files=y.zip", "--archives=z.zip"]
    options, own = submitted("features", job, *absolute, *theirs, "--master", master, "--deploy-mode=cluster")
    assert options["--archives"] == f"z.zip,{archive.as_uri()}#environment"
    assert options["spark.pyspark.python"] == "./environment/bin/python"
    (files, *sent), (py_files, code) = options["--files"].split(","), options["--py-files"].split(",")
    assert (files, py_files) == ("x", "y.zip")

    (elsewhere := project.folder / "driver").mkdir()
    for uri in *sent, code:
        shutil.copy(unquote(uri.removeprefix("file://")), elsewhere)
    # With -S no .pth file is read, so the zip is the only keyfold.
    path = os.pathsep.join([Path(code).name, *(path for path in sys.path if path.endswith("-packages"))])
    ended = process(sys.executable, "-S", ROOT / "jobs/check.py", *own, cwd=elsewhere, PYTHONPATH=path)
    assert ended.status == 0, ended.err
    assert "card_count" in ended.out


def test_a_kernel_from_the_zip_is_compiled_once_on_a_machine(tmp_path):
    program = "import numpy, keyfold.engine.kernels.arrays as a; a.gather(numpy.ones(2), numpy.zeros(99, 'int32'))"
    variables = {"PYTHONPATH": own_code.zipped(), "TMPDIR": tmp_path, "HOME": "/dev/null", "NUMBA_DEBUG_CACHE": "1"}
    first, second = (process(sys.executable, "-c", program, **variables).out for _ in range(2))
    assert f"data saved to '{tmp_path}" in first
    assert "data loaded" in second
    assert "data saved" not in second


def test_code_is_never_kept_where_others_can_write(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    own_code.zipped().parent.chmod(0o777)
    with pytest.raises(PermissionError, match="not this user's alone"):
        own_code.zipped()
