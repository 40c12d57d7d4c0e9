"""The example jobs for name pairs, row features and other tables, on the real tables."""

import pandas as pd
import pytest
import yaml
from sklearn.metrics import f1_score, roc_auc_score

from tests.harness import ROOT

DATA = ROOT.parent / "shared" / "data"

pytestmark = pytest.mark.skipif(not DATA.exists(), reason="competition data may not be redistributed, and is not here")


def define(project, name, train, test, **sections):
    job = yaml.safe_load((ROOT / "conf" / f"{name}.yaml").read_text())
    job["data"] |= {"train": str(train), "test": str(test)}
    project.write("job.yaml", yaml.safe_dump(job | sections | {"output": "out"}, sort_keys=False))
    return project


def test_pair_alone_reaches_its_held_out_f1(project):
    rows = pd.read_parquet(DATA / "sibur_names" / "pairs.parquet")
    held = rows[::5]
    files = project.write("train.parquet", rows.drop(held.index)), project.write("test.parquet", held.iloc[:, :2])
    # A short fit, for the test's sake. The job as it stands scores higher.
    quick = {"folds": {"count": 2}, "model": {"metric": "f1", "max_rounds": 50}}
    labels = define(project, "sibur", *files, **quick).run().values("label", "predictions")
    assert f1_score(held["is_duplicate"], labels) >= 0.86


@pytest.mark.parametrize(
    ("name", "folder", "prefix", "marker"),
    [("porto", "porto_seguro", "ps_", "-1"), ("allstate", "allstate", "Cat", "?")],
)
def test_missing_markers_are_counted(project, name, folder, prefix, marker):
    train, test = (DATA / folder / f"{role}.csv.gz" for role in ("train", "test"))
    as_text = pd.read_csv(train, dtype=str).filter(regex=f"^{prefix}")
    found = define(project, name, train, test).features().values(f"{prefix.strip('_')}_row_missing")
    assert found == (as_text.eq(marker) | as_text.isna()).sum(axis=1).tolist()


def in_place(project, name):
    job = (ROOT / "conf" / f"{name}.yaml").read_text()
    project.write("job.yaml", job.replace("../data/", f"{DATA}/").replace("../out/", "out/"))
    return project


def held_out_auc(task, predictions):
    rows = pd.read_parquet(task / "truth.parquet").merge(predictions[["id", "prediction"]], how="left", validate="1:1")
    return roc_auc_score(rows["label"], rows["prediction"])


# The tables run past the test rows, so a leak would show as a nearly perfect score.
def test_other_tables_hold_out_what_windows_written_in_sql_do(project):
    predictions = in_place(project, "formula_1").run().table("predictions").to_pandas()
    assert 0.909 - 0.011 <= held_out_auc(DATA / "formula_1" / "top3", predictions) < 0.909 + 0.05


def test_snapshots_give_the_rows_and_the_score_that_sql_does(project):
    task, names = DATA / "retail" / "churn", ["cutoff", "customer", "label"]
    made, written = (
        in_place(project, "retail").run().table("train").to_pandas(),
        pd.read_parquet(task / "train.parquet"),
    )
    assert sorted(made[names].values.tolist()) == sorted(written[names].values.tolist())
    assert project.command("score", task / "test.parquet", "--out", project.folder / "scored").status == 0
    assert 0.713 - 0.008 <= held_out_auc(task, pd.read_parquet(project.folder / "scored")) < 0.713 + 0.05
