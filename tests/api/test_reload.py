"""A scorer that observes and reloads has the values of a full build of the same rows."""

import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import keyfold
from keyfold.driver import resident_log
from tests.conformance.cases import (
    BY_CARD,
    PROBE,
    changed,
    job_of,
    logins,
    payments,
    unlabelled,
    with_data,
    with_logins,
    without,
)
from tests.oracles import assert_same

WINDOWS = [{"target": "card", "window": "past"}, {"previous": "amount", "by": "card"}, {"scale": "amount"}]
TIMED = with_logins(job_of([*BY_CARD, *WINDOWS], id="id", time="at"), id="login")
AS_KEY = [{"count": "card", "window": "1d"}, {"target": "card_count_1d"}, {"count": "card_count_1d"}]
JOBS = {
    "timed": TIMED,
    "versions": with_logins(job_of([*BY_CARD, *WINDOWS], id="id", time="at", version="v"), id="login", version="v"),
    "pooled": job_of(BY_CARD, id="id", version="v", where="card != 3"),
    "no id": with_logins(job_of([*BY_CARD, *WINDOWS], time="at", where="card != 3")),
    "no id or time": job_of(BY_CARD),
    "feature as key": job_of([*BY_CARD, *AS_KEY], id="id", time="at", version="v"),
}
PROBES = changed(PROBE, v=1)


class Service:
    """A job on files, its scorer, and which rows each of them should have."""

    def __init__(self, project, job, model=False):
        self.project, self.numbers = project, iter(range(100, 8000, 4))
        self.published = {"train": self.new("train", 40), "test": self.new("test"), "logins": self.new("logins", 30)}
        self.observed = {"train": {}, "test": {}, "logins": {}}
        self.define(job)
        self.write()
        (keyfold.run if model else keyfold.build_features)(project.job_file)
        self.scorer = keyfold.load(project.job_file)

    def new(self, name, count=4):
        """By their ids."""
        first = next(self.numbers) if count <= 4 else 0
        rows = changed(logins(first, count) if name == "logins" else payments(first, count), v=1)
        return dict(enumerate(unlabelled(rows) if name == "test" else rows, first))

    def define(self, job):
        self.job = job
        self.project.write("job.yaml", yaml.safe_dump(with_data(job, train="train", test="test") | {"output": "out"}))

    def write(self):
        for name, rows in self.published.items():
            self.project.write(f"{name}/0.parquet", pa.Table.from_pylist([*rows.values()]))

    def observe(self, name, rows):
        if name != "logins" or "tables" in self.job:
            self.scorer.observe([*rows.values()], table="logins" if name == "logins" else None)
            self.observed[name] |= rows

    def publish(self, append=True, **tables):
        for name, rows in tables.items():
            self.published[name] |= rows
        self.published["test"] = {n: r for n, r in self.published["test"].items() if n not in self.published["train"]}
        self.write()
        if append:
            keyfold.append(self.project.job_file, self.project.folder / "scores", accept=True)
        else:
            keyfold.build_features(self.project.job_file)

    def check(self, scorer=None):
        rows = {name: self.observed[name] | self.published[name] for name in self.published}
        rows["test"] = {number: row for number, row in rows["test"].items() if number not in rows["train"]}
        frames = {name: [*each.values()] for name, each in rows.items()}
        others = {"tables": {"logins": {"path": frames.pop("logins")}}} if "tables" in self.job else {}
        built = keyfold.build_features(self.job, train=frames["train"], test=frames["test"], **others)
        assert_same((scorer or self.scorer).score(PROBES), keyfold.score(built, PROBES))


def some(draw, rows, but=()):
    return {number: row for number, row in rows.items() if number not in but and draw.random() < 0.5}


def play(project, job, seed, steps):
    service, draw, data = Service(project, job), random.Random(seed), job["data"]
    observed, published = service.observed, service.published
    for _ in range(steps):
        for name in observed:
            service.observe(name, service.new(name, draw.randint(1, 4)))
            service.observe(name, some(draw, observed[name], but=observed["train"] if name == "test" else ()))
            service.observe(name, some(draw, published[name], but=observed["train"] if name == "test" else ()))
        held = {*published["train"], *published["test"]}
        if "id" in data:
            waiting = some(draw, observed["test"] | published["test"], but={*observed["train"], *published["train"]})
            amounts = {n: row["amount"] + (n not in held) * draw.randrange(2) for n, row in waiting.items()}
            service.observe("train", {n: row | {"y": n % 2, "amount": amounts[n]} for n, row in waiting.items()})
        for name, column in (
            (("train", "amount"), ("test", "amount"), ("logins", "length")) if "version" in data else ()
        ):
            others = (
                published["logins"] if name == "logins" else {*held, *(observed["train"] if name == "test" else ())}
            )
            earlier = some(draw, observed[name], but=others)
            service.observe(name, {n: row | {column: row[column] + 7, "v": row["v"] + 1} for n, row in earlier.items()})
        service.check()
        arrived = {name: some(draw, rows, but=published[name]) | service.new(name) for name, rows in observed.items()}
        # Some come without the label that the scorer has seen, and so with the values that it has seen.
        early = some(draw, observed["train"], but={*arrived["train"], *published["train"]})
        arrived["test"] = {n: row for n, row in arrived["test"].items() if n not in observed["train"]}
        arrived["test"] |= dict(zip(early, unlabelled(early.values()), strict=True))
        service.publish(draw.random() < 0.6, **arrived)
        assert service.scorer.reload()
        service.check()
    service.publish(append=False, **observed)
    assert service.scorer.reload()
    assert service.scorer.observed == 0
    service.check()


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_every_row_counts_once_whether_it_is_observed_or_published_or_both(project, job, monkeypatch):
    monkeypatch.setattr(resident_log, "_MOST_APART", 5)
    play(project, job, seed=1, steps=2)


def test_rows_that_look_alike_are_told_apart_by_how_many_a_later_run_has(project):
    rows = [{"card": number % 2, "shop": number % 3, "y": number // 6 % 2} for number in range(60)]
    project.write("days/0.parquet", pa.Table.from_pylist(rows))
    project.define(project.folder / "days", features=[{"count": "card"}]).features()
    scorer = keyfold.load(project.job_file)
    scorer.observe([{"card": 0, "shop": 0, "y": 1}, {"card": 0, "shop": 1, "y": 1}])
    for number, (shop, waiting, count) in enumerate([(2, 2, 34), (0, 1, 34), (0, 1, 35), (1, 0, 35)], 1):
        project.write(f"days/{number}.parquet", {"card": [0, 1], "shop": [shop, number + 5], "y": [1, 0]})
        project.features()
        scorer.reload()
        assert (scorer.observed, scorer.score({"card": 0, "shop": 0})["card_count"]) == (waiting, count)


@pytest.mark.parametrize("name", ["timed", "no id"])
def test_later_features_read_columns_that_the_earlier_ones_did_not(project, name):
    service = Service(project, JOBS[name], model=True)
    for table in service.observed:
        service.observe(table, service.new(table) | service.new(table))
    more = [{"count": "shop"}, {"target": "shop"}, {"nunique": "status", "by": "card", "from": "logins"}]
    service.define(service.job | {"features": service.job["features"] + more})
    before, model = service.scorer.score(PROBES), service.scorer.model
    assert not service.scorer.reload()
    service.publish(**{table: dict([*rows.items()][:3]) for table, rows in service.observed.items()})
    assert service.scorer.reload()
    assert_same(service.scorer.score(PROBES), before)  # The current model goes on with its own features.

    keyfold.run(project.job_file, name="wider")
    wider = keyfold.load(project.job_file, model="wider")
    assert "shop_count" in wider.score(PROBES[0])
    assert "shop_count" not in keyfold.load(project.job_file).score(PROBES[0])
    keyfold.promote(project.job_file, "wider")
    assert service.scorer.reload()
    assert model != service.scorer.model == wider.model
    service.check()


def test_a_reload_that_fails_changes_nothing(project):
    service = Service(project, job := with_data(TIMED, columns=["card", "amount"]))
    rows = service.new("test")
    service.scorer.observe(without(rows.values(), "shop"))
    before, run = service.scorer.score(PROBES), service.scorer.run
    service.define(job | {"features": [*job["features"], {"count": "shop"}]})
    service.publish(append=False)
    with pytest.raises(keyfold.InputError, match=r'observed without "shop".* Append those rows first'):
        service.scorer.reload()
    assert (service.scorer.score(PROBES), service.scorer.run) == (before, run)
    service.publish(test=rows)
    assert service.scorer.reload()
    service.check()


def test_only_a_later_run_or_another_tables_files_are_new(project, monkeypatch, tmp_path_factory):
    service = Service(project, JOBS["no id"])
    monkeypatch.chdir(project.folder)
    scorer = keyfold.load("job.yaml")
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    scorer.observe([*(late := service.new("logins")).values()], table="logins")
    twin = pickle.loads(pickle.dumps(scorer))
    with monkeypatch.context() as patch:
        patch.setattr("keyfold.store.catalog.Catalog.read", None)
        assert not scorer.reload()
    project.write("logins/1.parquet", pa.Table.from_pylist([*(more := late | service.new("logins")).values()]))
    service.published["logins"] |= more
    for each in scorer, twin:
        assert (each.reload(), each.observed, each.reload()) == (True, 0, False)
        service.check(each)


def test_the_label_of_a_published_training_row_that_had_none_counts_once(project):
    service = Service(project, TIMED)
    rows = service.new("train")
    service.observe("train", dict([*rows.items()][:2]))
    project.write("train/1.parquet", pa.Table.from_pylist(changed(rows.values(), y=None)))
    service.publish()
    service.scorer.reload()
    for _ in range(2):
        service.scorer.observe([*rows.values()] * 2)
    service.observed["train"] = rows
    service.check()


def test_a_batch_may_have_labels_for_some_rows_and_bring_the_others_later(project):
    service = Service(project, TIMED)
    rows = [*(new := service.new("train")).values()]
    service.scorer.observe(rows[:2] + changed(rows[2:], y=None))
    service.observe("train", new)
    service.check()


@pytest.mark.parametrize(
    ("table", "row", "count"),
    [
        ({"time": "at"}, {"card": 1, "at": 1, "device": 1}, 20),
        ({"time": "at"}, {"card": 1, "at": 1}, 20),
        ({"time": "at"}, {"card": 1, "at": 1, "device": 2}, 21),
        ({"static": True}, {"card": 1, "at": 1, "device": 1}, 20),
        ({"static": True}, {"card": 1}, 21),
    ],
)
def test_a_published_row_of_a_table_with_no_id_is_known_where_its_values_tell(table, row, count):
    events = pd.DataFrame({"card": np.arange(40) % 2, "at": np.arange(40), "device": np.arange(40) % 3})
    features, tables = [{"count": "card", "from": "logins"}], {"logins": {"path": events} | table}
    train = pd.DataFrame({"card": [0, 1], "at": [50, 60]})
    scorer = keyfold.load(keyfold.build_features(train=train, time="at", tables=tables, features=features))
    scorer.observe(row, table="logins")
    assert scorer.score({"card": 1, "at": 100})["logins_card_count"] == count


def test_files_may_disagree_on_a_column_that_nothing_reads(project):
    for number, odd in enumerate([1, "a"]):
        project.write(f"logins/{number}.parquet", {"at": [number], "card": [1], "odd": [odd]})
    sections = {
        "tables": {"logins": {"path": "logins", "time": "at"}},
        "features": [{"count": "card", "from": "logins"}],
    }
    project.define({"at": [5, 6], "card": [1, 2], "y": [0, 1]}, data={"time": "at"}, **sections).features()
    scorer, row = keyfold.load(project.job_file), {"at": 2, "card": 1, "odd": "b"}
    scorer.observe(row, table="logins")
    project.write("logins/2.parquet", pa.Table.from_pylist([row]))
    assert (scorer.reload(), scorer.score({"at": 9, "card": 1})["logins_card_count"]) == (True, 3)


def test_a_result_in_memory_reloads_and_keeps_its_own_copy_of_a_frame():
    built = keyfold.build_features(train=payments(0, 40), id="id", target="y", features=BY_CARD)
    scorer, frame = keyfold.load(built), pd.DataFrame(payments(50, 5))
    scorer.observe(frame)
    frame.loc[:, "amount"] = 0.0
    more = [*BY_CARD, {"aggregate": "amount", "by": "shop", "stats": "sum"}]
    keyfold.build_features(built, train=payments(0, 45), features=more)
    assert scorer.reload()
    whole = keyfold.build_features(train=payments(0, 45) + payments(50, 5), id="id", target="y", features=more)
    assert_same(scorer.score(PROBE), keyfold.score(whole, PROBE))
    with pytest.raises(keyfold.InputError, match="cannot reload"):
        pickle.loads(pickle.dumps(scorer)).reload()


@pytest.mark.parametrize("data", [{"id": "id"}, {}], ids=["id", "no id"])
def test_threads_go_on_scoring_and_observing_while_it_reloads(project, data):
    def row(number):
        return {"id": number, "k": 1, "x": 1.0, "t": number}

    project.write("days/0.parquet", pa.Table.from_pylist([row(number) | {"y": number % 2} for number in range(30)]))
    features = [{"count": "k"}, {"aggregate": "x", "by": "k", "stats": "sum"}, {"nunique": "t", "by": "k"}]
    project.define(project.folder / "days", data=data | {"time": "t"}, features=features, keep=1).features()
    scorer, done, stop = keyfold.load(project.job_file), [], threading.Event()

    def work(first):
        for number in range(first, 10**6, 2):
            scorer.observe(row(number))
            done.append(number)
            least, scored = 30 + len(done), scorer.score(row(10**7))
            assert least <= scored["k_count"] == scored["x_sum_by_k"] == scored["t_nunique_by_k"]
            if stop.wait(0.002):
                return

    with ThreadPoolExecutor(2) as pool:
        workers, written = [pool.submit(work, first) for first in (100, 101)], 0
        try:
            for day in range(1, 4):
                rows = [row(number) | {"y": number % 2} for number in done[written:]]
                project.write(f"days/{day}.parquet", pa.Table.from_pylist(rows)) if rows else None
                written += len(rows)
                project.features()
                assert scorer.reload()
        finally:
            stop.set()
    assert [worker.result() for worker in workers] == [None, None]
    assert 0 < written == len(done) - scorer.observed
    assert scorer.score(row(10**7))["k_count"] == 30 + len(done)
