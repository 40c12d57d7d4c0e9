"""A job is edited while it is in service. A twin that is built afresh, or never edited, says what is right."""

import json

import pytest

import keyfold
from tests.batches import done, refused
from tests.commands.shop import FEATURES, appended, arrive, define, scored, shop
from tests.harness import SEVERAL, Watched

NEW = {"nunique": "device", "by": "shop", "window": "1d"}
LOGINS = {"path": "logins", "time": "t"}
EDITS = {  # Each with the features that it adds, changes and removes.
    "new key": ({"features": [*FEATURES, {"count": "device"}]}, ["device_count"], [], []),
    "same key": ({"features": [*FEATURES, {"count": "card", "window": "3d"}]}, ["card_count_3d"], [], []),
    "another lag": ({"features": [*FEATURES, {"previous": "age", "by": "card"}]}, ["age_previous_by_card"], [], []),
    "feature as key": ({"features": [*FEATURES, {"count": "twice"}]}, ["twice_count"], [], []),
    "removed": ({"features": FEATURES[:3] + FEATURES[4:]}, [], [], ["shop_target"]),
    "derived": ({"derive": {"large": "amount > 30"}}, [], ["large_mean_by_shop_2d"], []),
    "table's filter": ({"tables": {"logins": LOGINS | {"where": "ok"}}}, [], ["logins_card_count_1d"], []),
    "table's delay": ({"tables": {"logins": LOGINS | {"delay": "6h"}}}, [], ["logins_card_count_1d"], []),
    "formula": ({"features": [*FEATURES[:-1], {"formula": {"twice": "card_count_1d + 2"}}]}, [], ["twice"], []),
}


def preview(project):
    return json.loads(done(project.command("check", "--json")).out)["published"]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_job_is_built_from_what_is_unchanged_and_equals_a_fresh_build(tmp_path, edit):
    sections, added, changed, removed = EDITS[edit]
    project, twin = shop(tmp_path / "a", engine=SEVERAL), shop(tmp_path / "b", engine=SEVERAL, **sections)
    project.features()
    said = preview(define(project, engine=SEVERAL, **sections))
    assert (said["added"], said["changed"], said["removed"]) == (added, changed, removed)
    assert f"Took {said['refresh']['reused_features']} of the" in done(project.command("features")).err
    assert project.show().table("train").equals(twin.features().table("train"))
    assert scored(project, 4).equals(scored(twin, 4))


def test_only_the_new_operator_runs_and_its_state_lasts_through_merges(tmp_path):
    project, twin = shop(tmp_path / "a", keep=1), shop(tmp_path / "b", features=[*FEATURES, NEW])
    first, outputs = project.features(), []
    project.runner = Watched(lambda job: outputs.extend(job.execution.outputs if hasattr(job, "execution") else ()))
    define(project, [*FEATURES, NEW], keep=1).features()
    assert set(outputs) == {"region", "age", "device_nunique_by_shop_1d"}
    assert not first.files("train")  # That run stays for its state alone.
    twin.features()
    for day in range(4, 15):
        arrive(project, day, 200), arrive(twin, day, 200)
        assert appended(project, f"{day}").equals(appended(twin, f"{day}"))
    row = {"id": 1, "t": 15 * 86_400, "card": 1, "shop": "a", "device": "p", "amount": 1.0}
    assert keyfold.load(project.job_file).score(row) == keyfold.load(twin.job_file).score(row)


@pytest.mark.parametrize("pooled", [False, True])
def test_other_folds_or_rows_are_never_taken_from_the_last_build(tmp_path, pooled):
    data = {"pooled": pooled}
    project = shop(tmp_path / "a", data=data)
    project.features()
    for number, edit in enumerate(
        [{"folds": {"seed": 3}}, {"data": data | {"where": "amount > 9"}, "features": [*FEATURES, NEW]}]
    ):
        edit = {"data": data} | edit
        twin = shop(tmp_path / f"{number}", **edit)
        assert define(project, **edit).features().table("train").equals(twin.features().table("train"))
    arrive(project, 4), arrive(twin, 4)
    assert "Took" not in done(define(project, data=edit["data"]).command("features")).err


@pytest.mark.parametrize(
    ("edit", "then"),
    [("new key", "run --as wider"), ("removed", "features"), ("derived", None), ("derived", "features")],
)
def test_the_current_model_is_served_with_its_own_features(tmp_path, edit, then):
    project, twin = shop(tmp_path / "a"), shop(tmp_path / "b")
    project.run(), twin.run()
    arrive(project, 4), arrive(twin, 4)
    assert appended(project, "4").equals(appended(twin, "4"))
    define(project, **EDITS[edit][0])
    if then:
        done(project.command(*then.split()))
    for day in 5, 6:
        arrive(project, day), arrive(twin, day)
        rows = appended(project, f"{day}")
        assert rows.equals(appended(twin, f"{day}"))
        assert rows["prediction"].null_count == 0
    batch = scored(project, 7)
    assert batch.equals(scored(twin, 7))
    raw = batch.select(["id", "t", "card", "shop", "device", "amount"])
    assert keyfold.load(project.job_file).score(raw)["prediction"].equals(batch["prediction"])


def test_new_features_are_kept_up_until_they_are_trained_on(tmp_path):
    project, twin = shop(tmp_path / "a"), shop(tmp_path / "b", features=[*FEATURES, NEW])
    project.run(), twin.run()
    assert "goes on scoring" in done(define(project, [*FEATURES, NEW]).command("features")).err
    arrive(project, 4), arrive(twin, 4)
    assert "device_nunique_by_shop_1d" not in appended(project, "4").column_names
    appended(twin, "4")
    project.train()
    arrive(project, 5), arrive(twin, 5)
    assert appended(project, "5").equals(appended(twin, "5"))


def test_a_model_that_cannot_read_the_inputs_refuses_until_one_is_trained(tmp_path):
    project = shop(tmp_path)
    project.run()
    project.write("cards.parquet", {"card": range(40), "age": range(40)})
    assert "cannot take in" in done(define(project, FEATURES[:3]).command("features")).err
    arrive(project, 4)
    assert "keyfold train" in refused(project.command("append", "--out", tmp_path / "scores"))
    project.train()
    assert appended(project, "4")["prediction"].null_count == 0


def test_another_meaning_of_a_row_is_still_refused(tmp_path):
    project = shop(tmp_path)
    project.run()
    arrive(define(project, data={"label_delay": "1d"}), 4)
    assert '"data" changed' in refused(project.command("append", "--out", tmp_path / "scores"))
    assert '"data" changed' in preview(project)["append"]["problem"]


def test_check_says_what_append_and_refresh_would_read(tmp_path):
    project = shop(tmp_path)
    assert preview(project) is None
    project.run()
    stored = project.stored()
    assert "`refresh` would have nothing to do" in done(project.command("check")).out
    assert "would train on the published" in done(project.command("check", "--set", "model.seed=1")).out
    arrive(define(project, [*FEATURES, NEW]), 4)
    said = preview(project)
    assert (said["append"]["new"], said["append"]["again"]["files"]) == ({"files": 2, "rows": 110}, 0)
    assert said["refresh"] == {"builds": True, "trains": True, "files": 11, "rows": 590, "reused_features": 0}
    assert "goes on serving the current model" in done(project.command("check")).out
    (tmp_path / "days/01.parquet").unlink()
    said = preview(project)["append"]
    assert (said["removed_files"], said["again"]) == (1, {"files": 3, "rows": 240})
    assert project.stored() == stored
