"""The kinds of fold, and that nothing is learned from noise under any of them."""

import numpy as np
import pytest

from tests.harness import SEVERAL

ROWS = 3000
SCHEMES = {
    "random": {},
    "stratified": {},
    "group": {"by": "client"},
    "forward": {"gap": "100s"},
    "column": {"column": "part"},
}
QUICK = {"max_rounds": 8, "params": {"learning_rate": 0.3}}


def noise(rate=0.3):
    random = np.random.default_rng(1)
    columns = {"id": np.arange(ROWS), "t": random.permutation(ROWS), "client": random.integers(300, size=ROWS)}
    columns |= {"key": random.integers(400, size=ROWS), "x": random.random(ROWS), "part": random.integers(4, size=ROWS)}
    return columns | {"y": (random.random(ROWS) < rate).astype(int)}


def define(project, kind, table=None, **sections):
    data, folds = {"id": "id", "time": "t"}, {"kind": kind} | SCHEMES[kind]
    return project.define(table or noise(), data=data, folds=folds, features=[{"target": "key"}], **sections)


def test_stratified_folds_share_a_rare_class_equally(project):
    def positives(kind):
        return define(project, kind, noise(0.02)).features().table("train").to_pandas().groupby("fold")["y"].sum()

    assert np.ptp(positives("stratified")) <= 1 < np.ptp(positives("random"))


def test_a_group_stays_in_one_fold(project):
    rows = define(project, "group").features().table("train").to_pandas()
    assert (rows.groupby("client")["fold"].nunique().max(), rows["fold"].nunique()) == (1, 5)


@pytest.mark.parametrize("kind", SCHEMES)
def test_noise_validates_at_chance_and_alike_whatever_the_split_size(project, kind):
    whole = define(project, kind, model=QUICK).run()
    assert whole.metrics["auc"] == pytest.approx(0.5, abs=0.04)
    assert "beats" not in whole.overview["model"]["verdict"]
    cut = define(project, kind, model=QUICK, engine=SEVERAL | {"split_rows": 700}).run()
    assert cut.table("out_of_fold").equals(whole.table("out_of_fold"))


def test_forward_validation_sees_no_later_label_nor_one_in_the_gap(project):
    def first_block(flipped_from):
        table = noise()
        table["y"] = np.where(table["t"] >= flipped_from, 1 - table["y"], table["y"])
        predictions = define(project, "forward", table, model={"max_rounds": 1}).run().table("out_of_fold")
        return predictions["prediction"].to_numpy()[np.argsort(table["t"])][:1800]

    before = first_block(ROWS)
    assert np.isnan(before).tolist() == [True] * 1500 + [False] * 300
    np.testing.assert_array_equal(first_block(1400), before)
    assert not np.array_equal(first_block(1390), before, equal_nan=True)


WRAPPED = {
    "smote": QUICK | {"imbalance": "smote"},
    "tuned": QUICK | {"tune": {"trials": 2}, "imbalance": "under"},
    "stack": {"max_rounds": 5, "kind": "stack", "members": ["lightgbm", {"imbalance": "over"}]},
}


@pytest.mark.parametrize(("name", "kind"), [("smote", "random"), ("tuned", "forward"), ("stack", "group")])
def test_no_label_of_a_fold_reaches_its_predictions(project, name, kind):
    """The other folds are the control: they are fitted on the flipped labels, and do move."""
    table, model = noise(), WRAPPED[name] | {"max_rounds": 1 if name == "smote" else 3}
    before = define(project, kind, table, model=model).run()
    assert before.metrics["auc"] == pytest.approx(0.5, abs=0.04)
    own = (table["t"] >= 1500) & (table["t"] < 1800) if kind == "forward" else np.equal(before.values("fold"), 0)
    after = define(project, kind, table | {"y": np.where(own, 1, table["y"])}, model=model).run()
    was, now = (run.table("out_of_fold")["prediction"].to_numpy() for run in (before, after))
    np.testing.assert_array_equal(now[own], was[own])
    assert not np.allclose(now[~own], was[~own], equal_nan=True)
