"""How the work is cut and routed changes no value, and no task gets too much of it."""

import cProfile
import os

import numpy as np
import psutil
import pyarrow as pa
import pytest

from keyfold.engine.input import reader
from keyfold.runners import in_process
from tests.harness import (
    SEVERAL,
    InputError,
    Project,
    Watched,
    always_on_both_runners,
    bytes_per_bucket,
    shuffle_store,
    spark_worker,
)
from tests.oracles import Request, assert_agrees
from tests.tables import payments, six_rows

REQUEST = Request({"card": ["card"], "pair": ["card", "shop"]}, ["amount"], ["items"])


def build(project, engine, data=None):
    return project.define(*payments(), data, engine=engine, **REQUEST.sections()).features()


def assert_same(published, other):
    assert published.table("train").schema == other.table("train").schema
    assert published.values("fold") == other.values("fold")
    train, test = other.table("train"), other.table("test")
    assert_agrees(published, {n: train[n].to_pylist() + test[n].to_pylist() for n in other.overview["features"]})


@pytest.mark.parametrize(
    ("split_rows", "buckets", "data"), [(1, 1, {}), (70, 7, {"id": "id"}), (250, 2, {}), (10_000, 40, {"id": "id"})]
)
def test_results_do_not_depend_on_splits_or_buckets(project, data, split_rows, buckets):
    whole = build(project, {"split_rows": 10_000, "buckets": 1}, data)
    assert_same(build(project, {"split_rows": split_rows, "buckets": buckets}, data), whole)


@always_on_both_runners
def test_results_do_not_depend_on_the_runner(tmp_path, runner):
    assert_same(build(Project(tmp_path, runner), SEVERAL), build(Project(tmp_path), {}))


def test_a_task_that_runs_twice_does_no_harm(project):
    def run_all_once(shuffle):
        summaries = [shuffle.summarise(split) for split in range(shuffle.split_count)]
        answers = [shuffle.merge(bucket, sent)[0] for bucket, sent in enumerate(zip(*summaries, strict=True))]
        for split, received in enumerate(zip(*answers, strict=True)):
            shuffle.attach(split, received)

    assert_same(build(Project(project.folder, Watched(run_all_once)), SEVERAL), build(project, SEVERAL))


@pytest.mark.parametrize("budget", [0, 20_000])
def test_messages_spilled_to_disk_give_the_same_values(project, monkeypatch, budget):
    in_memory, sizes = build(project, SEVERAL), []
    monkeypatch.setattr(shuffle_store, "MEMORY_BUDGET", budget)
    project.runner = Watched(lambda shuffle: sizes.extend(bytes_per_bucket(shuffle)))
    assert build(project, SEVERAL).table("train").equals(in_memory.table("train"))
    assert sum(sizes) > budget


def test_partitions_may_share_a_spill_file_which_is_closed_once_they_are_read(monkeypatch):
    monkeypatch.setattr(shuffle_store, "MEMORY_BUDGET", 0)
    partitions, open_files = range(3 * shuffle_store.MOST_FILES), psutil.Process().num_fds
    with shuffle_store.ShuffleStore() as store:
        for sender in 1, 0:
            store.write("", sender, [pa.py_buffer(b"%d" % sender * partition) for partition in partitions])
        while_held = open_files()
        for partition in reversed(partitions):
            assert [message.to_pybytes() for message in store.take("", partition, 2)] == [
                b"0" * partition,
                b"1" * partition,
            ]
        assert open_files() <= while_held - shuffle_store.MOST_FILES


@pytest.mark.parametrize(("splits", "reads"), [(2, 1), (50, 2)])
def test_a_few_splits_are_read_once_and_many_are_not_held(project, monkeypatch, splits, reads):
    rows_read, read = [], reader.read_split
    monkeypatch.setattr(reader, "read_split", lambda split, *rest: rows_read.append(split.rows) or read(split, *rest))
    monkeypatch.setattr(in_process, "usable_cores", lambda: 2)
    table = {"k": [number % 7 for number in range(500)], "y": [0, 1] * 250}
    sections = {"features": [{"count": "k"}], "folds": {"kind": "random"}, "engine": {"split_rows": 500 // splits}}
    assert project.define(table, **sections).features().values("k_count")[:4] == [72, 72, 72, 71]
    assert sum(rows_read) == reads * 500


def hot_table(hot, rows=40_000):
    random = np.random.default_rng(0)
    keys = [hot if share < 0.8 else int(share * 5000) for share in random.random(rows)]
    return pa.table({"k": keys, "v": random.integers(0, rows, rows), "y": random.integers(0, 2, rows)})


@pytest.mark.parametrize("hot", [7, None])
@pytest.mark.parametrize(
    "feature", [{"nunique": "v", "by": "k"}, {"aggregate": "v", "by": "k"}, {"target": "k"}], ids=str
)
def test_a_hot_key_loads_no_bucket_much_more_than_the_rest(tmp_path, hot, feature):
    sizes = []
    project = Project(tmp_path, Watched(lambda shuffle: sizes.extend(bytes_per_bucket(shuffle))))
    project.define(hot_table(hot), features=[feature], engine={"split_rows": 10_000, "buckets": 8}).features()
    assert len(sizes) == 8
    assert max(sizes) < 1.5 * np.median(sizes)


def test_hot_keys_get_their_exact_nunique(tmp_path, runner):
    table = pa.concat_tables([hot_table(7, 6000), hot_table(None, 6000)])
    features = [{"nunique": "v", "by": "k"}, {"count": "k"}]
    project = Project(tmp_path, runner).define(table, features=features, engine={"split_rows": 3000, "buckets": 5})
    published, by_key = project.features(), table.to_pandas().groupby("k", dropna=False)["v"]
    assert published.values("v_nunique_by_k") == by_key.transform("nunique").tolist()
    assert published.values("k_count") == by_key.transform("size").tolist()


class Planned(Exception):
    pass


def wide_job(project, columns):
    values = {f"x{number}": np.arange(6.0) + number for number in range(columns)}
    return project.define(
        six_rows() | values, features=[{"aggregate": list(values), "by": "k", "stats": ["min", "max"]}]
    )


def test_two_thousand_features_are_built(project):
    published = wide_job(project, 1000).features()
    table = published.table("train")
    assert len(published.overview["features"]) == 2000
    assert [table[f"x{number}_max_by_k"][2].as_py() for number in range(1000)] == list(range(3, 1003))


def test_planning_grows_in_line_with_the_number_of_features(tmp_path):
    def stop(shuffle):
        raise Planned

    def calls(columns):
        project = wide_job(Project(tmp_path, Watched(stop)), columns)
        with cProfile.Profile() as profile, pytest.raises(Planned):
            project.features()
        return sum(entry.callcount for entry in profile.getstats())

    calls(1)  # Imports are not planning.
    assert calls(1000) < 4.4 * calls(250)


def test_a_file_replaced_in_mid_run_is_an_error(tmp_path, runner):
    project = Project(tmp_path).define(six_rows(), features=[{"count": "k"}])
    project.features()
    before = project.stored()
    project.runner = Watched(lambda shuffle: project.write("train.parquet", six_rows() | {"k": list("abbbbb")}), runner)
    with pytest.raises(InputError, match=r"train\.parquet changed while the job ran"):
        project.features()
    assert project.stored() == before


def test_a_replacement_of_the_same_size_and_date_is_noticed_by_its_keys(project):
    def replace_after_summarising(shuffle):
        summaries, path = shuffle.summarise(0), project.folder / "train.parquet"
        answers, status = shuffle.merge(0, summaries)[0], path.stat()
        project.write(path.name, six_rows() | {"k": list("bbaacc")})
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert path.stat().st_size == status.st_size
        shuffle.attach(0, answers)

    project.runner = Watched(replace_after_summarising)
    with pytest.raises(InputError, match="changed while the job ran"):
        project.define(six_rows(), features=[{"target": "k"}], engine={"buckets": 1}).features()


@pytest.mark.parametrize(
    ("change", "sections", "cause"),
    [
        ({}, {"derive": {"d": "cast(k as int)"}, "features": [{"count": "d"}]}, "derive.d"),
        ({"y": [1] * 6}, {}, '"y"'),
        ({}, {"derive": {"d": "cast(k as int)"}}, "derive.d"),
    ],
    ids=["summarise", "merge", "attach"],
)
def test_bad_input_in_a_task_surfaces_as_the_short_message(tmp_path, runner, change, sections, cause):
    project = Project(tmp_path, runner).define(six_rows() | change, engine={"split_rows": 3, "buckets": 2}, **sections)
    with pytest.raises(InputError) as caught:
        project.features()
    assert cause in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.spark
def test_murmur3_is_the_hash_of_spark(spark):
    rows = spark.sql("select n, hash(n) from (select explode(sequence(0, 2000) || array(2147483647)) as n)").collect()
    assert len(rows) == 2002
    assert [spark_worker.murmur3(number) for number, _ in rows] == [hashed for _, hashed in rows]
