"""Input and output on S3, against moto's server on loopback."""

import itertools
import os
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import numpy as np
import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq
import pytest

import keyfold
from keyfold.config.load import load_job
from keyfold.errors import KeyfoldError
from keyfold.io.file_systems import object_store, remote
from keyfold.io.location import Location
from keyfold.io.parquet import opened
from keyfold.io.sources import SourceFile
from keyfold.store import lock
from keyfold.store.runs import Store
from tests import servers
from tests.batches import day, done, refused
from tests.harness import SEVERAL, spark_runner
from tests.io.test_json_and_orc import save


@pytest.fixture(scope="module")
def running_proxy():
    with servers.moto() as port, servers.Proxy(port) as proxy, pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - servers.without_cloud_settings().keys():
            patch.delenv(name)
        for name, value in servers.s3_variables(proxy.port).items():
            patch.setenv(name, value)
        yield proxy


@pytest.fixture
def proxy(running_proxy):
    running_proxy.requests.clear()
    yield running_proxy
    running_proxy.fault = lambda *_: None


@pytest.fixture(scope="module")
def s3(running_proxy):
    """Another client than keyfold's, and past the proxy."""
    endpoint = f"http://{servers.HOST}:{running_proxy.store_port}"
    return pafs.S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True)


@pytest.fixture
def bucket(s3):
    s3.create_dir(name := uuid.uuid4().hex)
    return Location.parse(f"s3://{name}")


def test_a_job_lives_on_s3_with_the_values_that_it_has_on_a_disk(project, s3, bucket, proxy):
    def put(name, rows):
        (bucket / name).write(project.write(name, rows).read_bytes())

    def on_both(*arguments):
        """Runs a command on the disk and on S3. `@` stands for the place."""
        for place in f"{project.folder}/", str(bucket).replace("s3:", "s3a:"):
            options = [*arguments[1:], "--set=data.train=@days", "--set=data.test=@te*.csv", "--set=output=@out"]
            done(project.command(arguments[0], *(option.replace("@", place) for option in options)))

    def assert_same(folder, other=None):
        found = pq.read_table(str(other or bucket / str(folder)).removeprefix("s3://"), filesystem=s3)
        assert found.equals(pq.read_table(project.folder / folder))
        assert len(found)

    put("days/month=1/a b.parquet", day(0, 200))
    put("test.csv", day(1).append_column("month", [[2] * 60]))
    project.define(data={"id": "id"}, features=[{"count": "card"}, {"target": "card"}], keep=1)
    on_both("refresh")
    [first] = (bucket / "out/runs").entries(recursive=False)
    for name in ("train", "test", "predictions"):
        assert_same(project.show().path(name), bucket / f"out/runs/{first}/{name}")
    assert b"<h1>Predicting y</h1>" in (bucket / f"out/runs/{first}/report.html").read()
    on_both("refresh")
    assert [*(bucket / "out/runs").entries(recursive=False)] == [first]

    put("days/month=2/a.csv", day(2))
    on_both("append", "--out=@appended")
    assert_same("appended")
    put("batch/month=3/a.parquet", day(3))
    on_both("score", "@batch/month=3", "--out=@scores")
    assert_same("scores")
    assert [*(bucket / "scores").entries()] == ["_summary.json", "scored-000000.parquet"]

    (bucket / f"out/runs/{first}/train/mine.txt").write(b"mine")
    on_both("run")
    assert [*(bucket / f"out/runs/{first}").files()] == ["train/mine.txt"]
    assert len((bucket / "out/runs").entries(recursive=False)) == 2
    assert not (bucket / "out/lock").exists()
    assert not [path for _, path, headers in proxy.requests if "x-amz-copy-source" in headers]


def test_a_challenger_on_s3_is_built_from_the_last_tables_and_promoted(project, bucket):
    def scores(output):
        (project.folder / "days/1.parquet").unlink(missing_ok=True)
        project.define(project.folder / "days", data={"id": "id"}, features=[{"count": "card"}], output=output).run()
        wider = project.command("run", "--as=wider", "--set=features=[{count: card}, {count: shop}]")
        assert "Took 1 of the 2" in done(wider).err
        project.write("days/1.parquet", day(1))
        done(project.command("append", "--out", bucket / uuid.uuid4().hex))
        done(project.command("promote", "wider"))
        done(project.command("forget", "wider"))
        return keyfold.load(project.job_file).score(day(2))

    project.write("days/0.parquet", day(0, 200))
    assert scores(f"{bucket}out").equals(scores("out"))


def test_an_export_goes_to_s3_and_is_loaded_from_there(project, s3, bucket):
    project.define(day(0, 200), data={"id": "id"}, features=[{"count": "card"}], output=f"{bucket}out").run()
    for _ in range(2):
        done(project.command("export", bucket / "export"))
    assert len((bucket / "export").entries(recursive=False)) == 2
    scorer = keyfold.load(str(bucket / "export"))
    assert scorer.score(day(1)) == keyfold.load(project.job_file).score(day(1))
    assert not scorer.reload()
    assert "no export wrote" in refused(project.command("export", bucket))


@pytest.mark.parametrize("name", ["train.json.gz", "train.orc"])
def test_json_lines_and_orc_are_read_from_s3(project, bucket, name):
    rows, features = pa.table(day(0, 200)), [{"count": "card"}]
    expected = project.define(rows, data={"id": "id"}, features=features).features().table("train")
    (bucket / name).write(save(project.folder / name, rows.to_pylist()).read_bytes())
    project.define(data={"id": "id", "train": f"{bucket}{name}"}, output=f"{bucket}out", features=features)
    found = Location.parse(str(project.features().overview["paths"]["train"]))
    parts = [
        pq.read_table(pa.BufferReader((found / part).read())) for part in found.files() if part.endswith("parquet")
    ]
    assert pa.concat_tables(parts).to_pylist() == expected.to_pylist()


@pytest.mark.spark
def test_sparks_tasks_read_and_write_s3(project, spark, s3, bucket, monkeypatch):
    for name in os.environ:
        if name.startswith(("AWS_", "no_proxy")):  # What spark.executorEnv does, for a session that runs already.
            monkeypatch.setitem(spark.sparkContext.environment, name, os.environ[name])
    sections = {"features": [{"count": "card"}, {"target": "card"}], "engine": SEVERAL}
    expected = project.define(day(0, 200), data={"id": "id"}, **sections).features().table("train")
    (bucket / "train.parquet").write((project.folder / "train.parquet").read_bytes())
    project.define(data={"id": "id", "train": f"{bucket}train.parquet"}, output=f"{bucket}out", **sections)
    found = replace(project, runner=spark_runner(spark)).features().overview["paths"]["train"]
    assert pq.read_table(str(found).removeprefix("s3://"), filesystem=s3).equals(expected)


@pytest.mark.parametrize("setting", ["data.train", "output"])
def test_a_bucket_that_does_not_exist(project, s3, setting):
    message = refused(
        project.define(day(0)).command("features", f"--set={setting}=s3://{(name := uuid.uuid4().hex)}/x")
    )
    assert name in message


def test_a_held_lease_turns_others_away_until_it_is_given_up(project, bucket):
    store = Store(bucket / "out")
    with store.locked() as confirm:
        ended = project.define(day(0), output=str(store.root)).command("features")
        assert f"(process {os.getpid()} on " in refused(ended, status=1)
        confirm()
    with store.locked():
        assert [*store.root.files()] == ["lock"]


def test_an_expired_lease_is_taken_and_its_holder_knows(bucket, monkeypatch):
    with lock.hold(bucket) as confirm_first:
        monkeypatch.setattr(lock, "LEASE_SECONDS", 1)  # The first holder sleeps on, as if it hung.
        time.sleep(1.1)
        with lock.hold(bucket) as confirm_second:
            with pytest.raises(KeyfoldError, match="expired and another run took it"):
                confirm_first()
            confirm_second()


def test_a_lease_is_renewed_while_its_run_works(bucket, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.6)
    with lock.hold(bucket):
        taken = (bucket / lock.LOCK_FILE).read()
        assert any(time.sleep(0.1) or (bucket / lock.LOCK_FILE).read() != taken for _ in range(300))


def test_a_writer_that_lost_its_lease_at_the_last_moment_publishes_a_whole_run(project, bucket, monkeypatch):
    project.define(day(0), output=str(bucket / "out")).features()
    store, point = Store(bucket / "out"), Store.point

    def hang_while_another_run_fails(*arguments, **named):
        (store.root / "lock").delete()
        with store.writing():
            pass
        point(*arguments, **named)

    monkeypatch.setattr(Store, "point", hang_while_another_run_fails)
    with store.writing() as draft:
        draft.publish("train", load_job(project.job_file).job, {})
    assert store.published().run == draft.run


def test_of_racing_conditional_writes_one_succeeds(bucket):
    together = Barrier(3)

    def write(expected, content):
        arrivals = itertools.count()

        def accepts(found):
            if not next(arrivals):  # All have read the same version before any writes.
                together.wait(30)
            return found == expected

        return (bucket / "pointer").write_if(content, accepts)

    with ThreadPoolExecutor(3) as pool:
        expected = None
        for contents in [b"a", b"b", b"c"], [b"d", b"e", b"f"]:
            [expected] = itertools.compress(contents, list(pool.map(write, [expected] * 3, contents)))
            assert (bucket / "pointer").read() == expected


def test_a_file_is_one_upload_and_a_failed_one_is_none(bucket, proxy):
    (bucket / "a/b").write(b"content")
    with pytest.raises(ZeroDivisionError), (bucket / "a/c").create() as file:
        file.write(b"half")
        raise ZeroDivisionError
    assert [(method, path.split("/", 2)[2]) for method, path, _ in proxy.requests] == [("PUT", "a/b")]


def fail_once(proxy, fault):
    """Each method and path fails the first time that it is asked for."""
    failed = set()
    proxy.fault = lambda *request: None if request in failed else failed.add(request) or fault


@pytest.mark.parametrize("fault", [503, "cut"])
def test_a_large_file_goes_up_in_parts_and_is_read_in_ranges(bucket, proxy, monkeypatch, fault):
    monkeypatch.setattr(object_store, "PART_BYTES", 5 << 20)
    table = pa.table({name: np.random.default_rng(0).random(400_000) for name in "ab"})
    with (bucket / "large").create() as file:
        pq.write_table(table, file)
    assert sum("partNumber" in path for _, path, _ in proxy.requests) == 2
    with opened(bucket / "large") as parquet:
        fail_once(proxy, fault)
        assert parquet.read(["b"]).equals(table.select(["b"]))


def test_the_columns_of_a_large_file_are_fetched_side_by_side_and_once(bucket, proxy):
    table = pa.table({name: np.random.default_rng(0).random(40_000) for name in "abcdef"})
    table = table.append_column("nested", pa.StructArray.from_arrays([table["a"].chunk(0)] * 2, ["u", "v"]))
    with (bucket / "wide").create() as file:
        pq.write_table(table, file)
    names, together = ["a", "c", "nested"], Barrier(3)

    def wait_for_the_others(*_):
        together.wait(10)

    with opened(bucket / "wide") as file:
        proxy.fault = wait_for_the_others
        proxy.requests.clear()
        for found in (
            file.read(names),
            file.read_row_groups([0], names),
            pa.Table.from_batches(file.iter_batches(columns=names)),
        ):
            assert found.equals(table.select(names))
        assert (len(proxy.requests), together.broken) == (9, False)


@pytest.mark.parametrize("fault", [503, 429, "drop", "cut", "lose", "stall"])
def test_every_request_survives_a_fault(bucket, proxy, monkeypatch, fault):
    monkeypatch.setattr(object_store, "STALL_SECONDS", 0.3 if fault == "stall" else 15)
    fail_once(proxy, fault)
    callers_generator = random.getstate()
    with lock.hold(bucket):
        (bucket / "a/b").write(b"content")
        with (bucket / "a/b").open() as file:
            assert file.read() == b"content"
    assert [*bucket.files()] == ["a/b"]
    assert random.getstate() == callers_generator


@pytest.mark.parametrize("failing", ["list-type", "/lock", "train.parquet", "part-", "manifest.json", "current.json"])
def test_a_store_that_keeps_failing_is_status_1(project, bucket, proxy, monkeypatch, failing):
    monkeypatch.setattr(remote, "RETRY_SECONDS", 0.05)
    (bucket / "in/train.parquet").write(project.write("rows.parquet", day(0)).read_bytes())
    project.define(data={"id": "id", "train": str(bucket / "in")}, output=str(bucket / "out"))
    proxy.fault = lambda method, path: 503 if failing in path else None
    assert "the store keeps failing" in refused(project.command("features"), status=1)


def test_denied_access_is_status_2_at_once(project, bucket, proxy):
    proxy.fault = lambda *_: 403
    assert "access is denied" in refused(project.define(day(0), output=str(bucket / "out")).command("features"))
    assert len(proxy.requests) < 5


def test_listings_know_prefixes_odd_names_and_the_folder_markers_of_other_programs(s3, bucket, proxy):
    odd = "2024-01/k=a%2Fb ü#?[1].csv"
    for name in "2023/a", "2024-", odd, "2025/a":
        with s3.open_output_stream(f"{bucket.root[5:]}/{name}") as file:
            file.write(name.encode())
    s3.create_dir(f"{bucket.root[5:]}/2024-02/empty")
    assert [*bucket.entries(recursive=False, prefix="2024-")] == ["2024-", "2024-01", "2024-02"]
    assert not [path for _, path, _ in proxy.requests if "list-type" in path and "2024-" not in path]
    assert [*bucket.files()] == ["2023/a", "2024-", odd, "2025/a"]
    assert (bucket / "2024-02/empty").info().type == pafs.FileType.Directory
    assert (bucket / odd).read() == odd.encode()
    listed, asked = bucket.files()[odd], (bucket / odd).info()
    assert SourceFile.of(bucket / odd, odd, listed) == SourceFile.of(bucket / odd, odd, asked)
    assert listed.etag == asked.etag is not None


def test_new_keys_in_the_environment_are_used(bucket, proxy, monkeypatch):
    (bucket / "a").write(b"")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "RENEWED")
    (bucket / "a").write(b"")
    assert "RENEWED" in proxy.requests[-1][2]["Authorization"]


def test_an_unknown_scheme_is_refused(project):
    assert "no file system for ftp://" in refused(project.define(day(0), output="ftp://127.0.0.1/a").command("show"))


def test_a_delta_table_on_s3_takes_a_batch_again(project, bucket, s3):
    from keyfold.io.lakes.delta import table_at

    project.define(day(0), data={"id": "id"}, features=[{"count": "card"}]).features()
    for rows, out in (day(1), f"delta://{bucket}/scores"), (pa.concat_tables([day(1)[30:], day(2)]), bucket / "scores"):
        done(project.command("score", project.write("batch.csv", rows), "--out", out))
    found = pq.read_table([uri.removeprefix("s3://") for uri in table_at(bucket / "scores").file_uris()], filesystem=s3)
    assert sorted(found["id"].to_pylist()) == [*day(1)["id"].to_pylist(), *day(2)["id"].to_pylist()]
    assert [*(bucket / "scores/_keyfold").files()] == ["_summary.json"]
