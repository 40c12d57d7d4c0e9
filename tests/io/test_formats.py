"""Every released format still opens, whole. `tests/stored/README.md` says how a format's folder is made."""

import json
import os
import shutil

import pyarrow.parquet as pq
import pytest
import yaml

import keyfold
from keyfold.config.load import load_job
from keyfold.engine.state import merging
from keyfold.store.runs import Store
from tests import batches
from tests.harness import ROOT, Project
from tests.oracles import assert_same

STORED = ROOT / "tests" / "stored"
KEEPS_ITS_FEATURES = "goes on scoring with the features that it was fitted on"
AUTO = "holder_target"  # Its smoothing is `auto`.


def copy_of(name, tmp_path, upgraded=True):
    """`upgraded` is with the upgrade steps in CHANGELOG.md."""
    project = Project(shutil.copytree(STORED / name, tmp_path / "project"))
    job = yaml.safe_load(project.job_file.read_text())
    if upgraded and name.startswith("format-1") and "time" in job["data"]:
        job["data"] |= {"pooled": True, "label_every": 0}
    if upgraded and name == "format-2-labels":
        job["data"]["time_zone"], job["tables"]["cards"]["static"], job["tables"]["tickets"]["delay"] = "UTC", True, 0
    project.write("job.yaml", yaml.safe_dump(job, sort_keys=False))
    return project


@pytest.fixture(params=sorted(folder.name for folder in STORED.glob("format-*")))
def stored(request, tmp_path):
    return copy_of(request.param, tmp_path)


def manifest_of(project):
    current = json.loads((project.folder / "out/current.json").read_text())["current"]
    return json.loads((project.folder / "out/runs" / current / "manifest.json").read_text())


def restore_file_times(project):
    """git does not keep them, and without them format 1 takes its inputs for changed."""
    manifest = manifest_of(project)
    for file in [*manifest["features"]["inputs"], *manifest["appended"]] if manifest["format"] == 1 else ():
        os.utime(project.folder / "days" / file["name"], ns=(file["modified_ns"],) * 2)


def assert_scores_as(project, name, *options, left_out=()):
    expected = pq.read_table(project.folder / name)
    expected = expected.select([column for column in expected.column_names if column not in left_out])
    assert_same(batches.score(project, project.folder / "batch.csv", *options).to_pylist(), expected.to_pylist())


def append_later_days(project):
    for file in sorted((project.folder / "later").iterdir()):
        shutil.copy(file, project.folder / "days")
        batches.done(batches.append(project, "--accept"))
    ids = batches.read(project.folder / "appended")["id"].to_pylist()
    assert len(ids) == len(set(ids)) == 24


def test_its_tables_state_and_model_give_what_they_gave_without_the_inputs(stored):
    shutil.rmtree(stored.folder / "days")
    published = stored.show()
    assert len(published.table("train")) == len(published.table("out_of_fold")) == published.overview["rows"]["train"]
    assert_scores_as(stored, "scored.parquet")
    expected = pq.read_table(stored.folder / "scored.parquet")
    batch = expected.select((stored.folder / "batch.csv").read_text().splitlines()[0].replace('"', "").split(","))
    assert_same(keyfold.load(stored.job_file).score(batch).to_pylist(), expected.to_pylist())
    assert stored.train().metrics


def test_it_takes_appends_and_a_merge(stored, monkeypatch):
    monkeypatch.setattr(merging, "MOST_SEGMENTS", 3)
    restore_file_times(stored)
    append_later_days(stored)
    store = Store.of(load_job(stored.job_file))
    held = [segment for segment in store.catalog(store.published().state).segments if segment.table == "rows"]
    assert len(held) <= 3
    assert sorted(chunk.name for segment in held for chunk in segment.chunks) == [f"{n}.csv" for n in range(5)]
    assert_scores_as(stored, "scored-later.parquet", left_out=[AUTO])


def test_a_named_model_scores_with_its_own_state_takes_appends_and_is_promoted(tmp_path):
    project = copy_of("format-3", tmp_path)
    assert [model["name"] for model in project.show().overview["models"]] == ["current", "wider"]
    assert_scores_as(project, "scored-wider.parquet", "--model", "wider")
    append_later_days(project)
    assert_scores_as(project, "scored-later-wider.parquet", "--model", "wider")
    batches.done(project.command("promote", "wider"))
    assert_scores_as(project, "scored-later-wider.parquet")


def test_inputs_that_were_copied_without_their_times_count_once(tmp_path):
    project = copy_of("format-1-hot", tmp_path)
    append_later_days(project)
    assert_scores_as(project, "scored-later.parquet")


def test_a_timed_job_as_it_was_gets_both_remedies(tmp_path):
    message = copy_of("format-1-hot", tmp_path, upgraded=False).refusal("train")
    assert all(remedy in message for remedy in ("keyfold refresh", "data.pooled: true", "data.label_every: 0"))


def test_a_job_with_other_tables_as_it_was_is_told_its_upgrade_steps(tmp_path):
    project = copy_of("format-2-labels", tmp_path, upgraded=False)
    message = project.refusal("train")
    assert "`static: true`" in message and "`data.time_zone: " in message


def test_a_run_opens_by_its_output_alone_with_no_upgrade_step(tmp_path):
    project = copy_of("format-2-labels", tmp_path, upgraded=False)
    manifest = next(path for path in project.folder.glob("out/runs/*/manifest.json") if '"append"' in path.read_text())
    content = json.loads(manifest.read_text())
    for table in content["job"]["tables"].values():  # As a call from Python would have stored them.
        table["path"] = str(project.folder / table["path"])
    manifest.write_text(json.dumps(content))
    expected = pq.read_table(project.folder / "scored.parquet")
    scored = keyfold.load(output=project.folder / "out").score(expected.select(["id", "t", "card", "amount", "fee"]))
    assert_same(scored.to_pylist(), expected.to_pylist())


def test_refresh_builds_a_run_again_that_may_have_seen_the_future(tmp_path):
    project = copy_of("format-2-labels", tmp_path)
    (project.folder / "days/1.csv").unlink()
    batches.done(project.command("rollback"))
    assert "nothing to do" not in batches.done(project.command("refresh", "--accept")).err
    assert 'the whole of "cards"' in project.show().overview["model"]["assumptions"]
    assert "nothing to do" in batches.done(project.command("refresh")).err


@pytest.mark.parametrize("delay", [0, None])
def test_a_new_build_has_todays_rules_and_the_model_takes_them_unless_dates_now_wait(tmp_path, delay):
    project = copy_of("format-2-labels", tmp_path)
    ended = batches.done(project.command("features", "--set", f"tables.tickets.delay={'' if delay is None else delay}"))
    assert project.show().table("train")["amount_sum_by_card"].type == "double"
    assert (KEEPS_ITS_FEATURES in ended.err) == (delay is None)


def test_a_new_build_gives_its_rows_the_same_folds(tmp_path):
    project = copy_of("format-1", tmp_path)
    folds = project.show().values("fold")
    assert project.features().values("fold")[: len(folds)] == folds


def test_a_model_whose_encodings_had_no_weights_keeps_them_after_a_new_build(tmp_path):
    project = copy_of("format-1-weights", tmp_path)
    for file in project.job_file, *project.folder.glob("out/runs/*/manifest.json"):  # A new build takes no `auto`.
        file.write_text(file.read_text().replace('"auto"', "20.0").replace("auto", "20"))
    assert KEEPS_ITS_FEATURES in batches.done(project.command("features")).err


def test_its_model_goes_on_with_its_own_values_after_a_build_of_another_job(stored):
    job = yaml.safe_load(stored.job_file.read_text())
    entries = [{name: value for name, value in entry.items() if value != "auto"} for entry in job["features"]]
    edit = ["--set", f"features={json.dumps([*entries, {'count': 'id'}])}"]
    assert '"id_count"' in batches.done(stored.command("check", *edit)).out
    batches.done(stored.command("run", "--as", "wider", *edit))
    assert_scores_as(stored, "scored.parquet", left_out=[AUTO])
    append_later_days(stored)
    assert_scores_as(stored, "scored-later.parquet", left_out=[AUTO])
