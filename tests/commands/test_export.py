"""An export scores as its job does, with nothing but its own folder."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import keyfold
from keyfold.commands import export as exporting
from keyfold.config.load import load_job
from keyfold.io.location import Location
from keyfold.progress import SILENT
from tests import batches
from tests.api.test_scorer import define, later, logins
from tests.batches import done, refused
from tests.conformance.cases import BY_CARD, PROBE, job_of, payments
from tests.families import events
from tests.io.test_formats import STORED, copy_of
from tests.oracles import assert_same


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def small(project):
    project.write("days/0.parquet", pa.Table.from_pylist(payments(0, 40)))
    project.define(project.folder / "days", data={"id": "id"}, features=BY_CARD, keep=1).features()
    return project


def add_a_day(project, number):
    project.write(f"days/{number}.parquet", pa.Table.from_pylist(payments(100 * number, 20)))
    project.features()


def test_it_scores_refuses_and_observes_as_the_job_does(project, runner, tmp_path_factory, monkeypatch):
    define(project, {"time": "t"}, folds={"count": 2}).run()
    project.write("days/1.parquet", later(30, 1))
    done(batches.append(project, "--accept"))
    project.write("logins/1.parquet", logins(later(40, 2)))  # No append has taken these in.
    project.write("shops.csv", "shop,region\na,north\nb,north\n")
    probe, stored = later(12, 9, start=220_000).drop_columns("y"), project.stored()
    expected = batches.score(project, project.write("probe.parquet", probe), "--explain").to_pylist()
    exporting.export(load_job(project.job_file), Location.parse(str(project.folder / "a")), runner, SILENT)
    assert project.stored() == stored
    of_job, elsewhere = keyfold.load(project.job_file), tmp_path_factory.mktemp("elsewhere")
    shutil.move(project.folder / "a", elsewhere / "b")
    shutil.rmtree(project.folder)
    monkeypatch.chdir(elsewhere)
    scorer = keyfold.load("b")
    assert {file.suffix for file in contents(elsewhere)} == {".json", ".parquet", ".txt"}
    assert not any(part in ("train", "test", "scratch") for file in contents(elsewhere) for part in file.parts)
    assert_same(scorer.score(probe, explain=True).to_pylist(), expected)
    for each in scorer, of_job:
        with pytest.raises(keyfold.InputError, match="training rows"):
            each.score(later(30, 1)[3:4])
        each.observe(pa.concat_tables([events()[:5], later(10, 3)]))
        each.observe(pa.concat_tables([logins(later(40, 2)), logins(later(10, 3))]), table="logins")
        assert each.observed == 20
    assert scorer.score(probe) == of_job.score(probe)


@pytest.mark.parametrize("name", sorted(folder.name for folder in STORED.glob("format-*")))
def test_runs_of_every_format_are_exported(name, tmp_path):
    project = copy_of(name, tmp_path)
    shutil.rmtree(project.folder / "days")
    done(project.command("export", tmp_path / "export"))
    expected, trained = pq.read_table(project.folder / "scored.parquet"), project.show().table("train")
    columns = (project.folder / "batch.csv").read_text().splitlines()[0].replace('"', "").split(",")
    shutil.rmtree(project.folder)
    scorer = keyfold.load(tmp_path / "export")
    assert_same(scorer.score(expected.select(columns)).to_pylist(), expected.to_pylist())
    with pytest.raises(keyfold.InputError, match="training rows"):
        scorer.score(trained.select(columns))


def test_a_stored_export_gives_what_its_run_gave():
    expected = pq.read_table(STORED / "format-3" / "scored.parquet")
    columns = (STORED / "format-3" / "batch.csv").read_text().splitlines()[0].replace('"', "").split(",")
    assert_same(keyfold.load(STORED / "export-3").score(expected.select(columns)).to_pylist(), expected.to_pylist())


def test_an_output_in_memory_is_exported_with_the_rows_that_may_feed_again(tmp_path):
    job = job_of([{"count": "card", "window": "1d"}, {"count": "card_count_1d"}], id="id", time="at")
    keyfold.export(keyfold.build_features(job, train=payments(0, 10) + payments(20, 30)), tmp_path)
    scorer = keyfold.load(tmp_path)
    scorer.observe(payments(10, 10))
    whole = keyfold.build_features(job, train=payments(0, 10) + payments(10, 10) + payments(20, 30))
    assert_same(scorer.score(PROBE), keyfold.score(whole, PROBE))


def test_a_named_model_is_exported_with_its_own_features(small):
    small.run()
    keyfold.run(small.job_file, features=[{"count": "shop"}], name="shops")
    done(small.command("export", folder := small.folder / "export", "--model", "shops"))
    assert keyfold.load(folder).score(PROBE) == keyfold.load(small.job_file, model="shops").score(PROBE)
    assert "shop_count" in keyfold.load(folder, model="shops").score(PROBE[0])
    with pytest.raises(keyfold.InputError, match='does not hold the model "other"'):
        keyfold.load(folder, model="other")


def test_a_later_export_replaces_the_earlier_one_while_it_is_being_loaded(small, monkeypatch):
    keyfold.export(small.job_file, folder := small.folder / "export")
    scorer, in_memory = keyfold.load(folder), exporting.Opened.in_memory
    scorer.observe(payments(100, 20) + payments(200, 20))
    expected = scorer.score(PROBE)
    keyfold.export(small.job_file, folder)
    assert not scorer.reload()
    add_a_day(small, 1)
    keyfold.export(small.job_file, folder)

    def interrupted(opened):
        monkeypatch.undo()
        add_a_day(small, 2)
        keyfold.export(small.job_file, folder)
        return in_memory(opened)

    monkeypatch.setattr(exporting.Opened, "in_memory", interrupted)
    assert (scorer.reload(), scorer.observed, scorer.run) == (True, 0, small.show().overview["run"])
    assert_same(scorer.score(PROBE), expected)
    assert len([*folder.iterdir()]) == 2


def test_loads_beside_exports_always_get_a_whole_one(small):
    keyfold.export(small.job_file, folder := small.folder / "export")
    expected, stop = keyfold.load(folder).score(PROBE), threading.Event()

    def keep_loading():
        while not stop.is_set():
            assert keyfold.load(folder).score(PROBE) == expected

    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(keep_loading)
        try:
            for _ in range(5):
                keyfold.export(small.job_file, folder)
        finally:
            stop.set()
    loading.result()


def test_an_export_that_fails_leaves_the_folder_as_it_was(small, monkeypatch):
    def fail(*_, **__):
        raise OSError("the disk is full")

    keyfold.export(small.job_file, folder := small.folder / "export")
    before = contents(folder)
    add_a_day(small, 1)
    monkeypatch.setattr(exporting, "copy_index", fail)
    for place in folder, small.folder / "new":
        assert small.command("export", place).status == 1
    assert contents(folder) == before
    assert not (small.folder / "new").exists()


def test_what_a_killed_export_left_is_no_export_and_goes_with_the_next(small):
    small.write("export/export-20240501T060000Z-3fa9c1/state/rows-0/segment.json", "{}")
    with pytest.raises(keyfold.InputError, match="holds no export"):
        keyfold.load(folder := small.folder / "export")
    keyfold.export(small.job_file, folder)
    assert len([*folder.iterdir()]) == 2


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ("notes", 'holds "mine.txt", which no export wrote'),
        (".", "which no export wrote"),
        ("notes/mine.txt", "is a file"),
        ("days/export", "within the input"),
        ("link/export", "within the input"),
        ("out/export", "within the job's output"),
        ("out", "within the job's output"),
    ],
)
def test_a_folder_that_is_not_for_it_is_refused(small, place, cause):
    small.write("notes/mine.txt", "mine")
    (small.folder / "link").symlink_to(small.folder / "days")
    before = contents(small.folder), sorted(small.folder.rglob("*"))
    assert cause in refused(small.command("export", small.folder / place))
    assert (contents(small.folder), sorted(small.folder.rglob("*"))) == before


def test_a_damaged_or_later_export_is_named(small):
    keyfold.export(small.job_file, folder := small.folder / "export")
    with pytest.raises(keyfold.InputError, match='takes no "tables"'):
        keyfold.load(folder, tables={})
    next(folder.rglob("part-*.parquet")).unlink()
    with pytest.raises(keyfold.InputError, match="damaged or was copied in part"):
        keyfold.load(folder)
    pointer = folder / "keyfold-export.json"
    pointer.write_text(json.dumps(json.loads(pointer.read_text()) | {"format": 99}))
    with pytest.raises(keyfold.InputError, match="format 99"):
        keyfold.load(folder)
