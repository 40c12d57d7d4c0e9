"""The commands as functions, on files and on frames."""

import gc
import json
import pickle
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import keyfold
from tests.tables import payments

FEATURES = [{"count": "card"}, {"target": "card"}]
JOB = {"target": "y", "features": FEATURES, "model": {"max_rounds": 5}}
MADE = ["card_count", "card_target"]


@pytest.fixture
def frames():
    return [table.to_pandas() for table in payments()]


def test_files_and_frames_give_what_the_command_line_does(project, frames):
    job = project.define(*payments(), {"id": "id"}, features=FEATURES)
    assert job.command("run").status == 0
    expected = job.show()
    assert keyfold.show(job.job_file).to_dict() == json.loads(job.command("show", "--json").out)
    assert keyfold.check(job.job_file) == json.loads(job.command("check", "--json").out)

    from_file = keyfold.run(job.job_file)
    assert from_file.predictions.equals(expected.table("predictions"))
    assert keyfold.score(job.job_file, job.folder / "test.parquet")["prediction"] == from_file.predictions["prediction"]
    assert keyfold.rollback(job.job_file).run == expected.overview["run"]

    from_frames = keyfold.run(job.job_file, train=frames[0], test=frames[1])
    assert from_frames.metrics == pytest.approx(expected.metrics)
    assert from_frames.predictions.to_dict("list") == expected.table("predictions").to_pydict()
    assert from_frames.out_of_fold["id"].equals(frames[0]["id"])
    assert "card_target" in repr(from_frames)
    assert ".predictions" in repr(from_frames)
    assert "card_target" in Path(from_frames.report).read_text()


def test_a_dict_may_hold_frames_and_is_left_as_it_was(frames):
    job = {"data": {"train": frames[0], "target": "y"}, "features": FEATURES}
    built = keyfold.build_features(job)
    assert (list(job), list(job["data"])) == (["data", "features"], ["train", "target"])
    assert (built.features, built.metrics, built.test, built.predictions, built.report) == (MADE, {}, None, None, None)
    trained = keyfold.train(built, model={"max_rounds": 5})
    assert trained.metrics["auc"] > 0.6
    assert trained.train.equals(built.train)
    assert keyfold.check(job)["tables"] == {"train": {"files": 1, "rows": 500}}


def test_without_an_id_no_label_decides_a_fold(frames):
    train = frames[0].dropna(subset="y")
    flipped = train.assign(y=np.where(np.arange(len(train)) == 0, 1 - train["y"], train["y"]))
    one, other = (keyfold.build_features(train=rows, **JOB).train for rows in (train, flipped))
    assert one["fold"].equals(other["fold"])
    assert one["card_target"].iloc[0] == other["card_target"].iloc[0]
    assert not one["card_target"].equals(other["card_target"])


def test_a_frame_needs_no_target_until_one_is_used(frames):
    built = keyfold.build_features(train=frames[0].assign(fold=1), features=[{"count": "card"}])
    assert list(built.train) == [*frames[0], "fold", "card_count"]
    for call in keyfold.train, keyfold.run, lambda job: keyfold.build_features(job, features=FEATURES):
        with pytest.raises(keyfold.InputError, match="needs a target"):
            call(built)
    with_target = keyfold.build_features(built, **JOB, folds={"name": "dealt"})
    assert list(with_target.train) == [*frames[0], "fold", *MADE, "dealt"]


def test_scoring_changes_nothing_and_counts_no_row_twice(frames):
    train, test = frames
    result = keyfold.run(train=train, test=test, **JOB)
    published = result.test.join(result.predictions)
    for rows in test, test, test.sample(50, random_state=0), test.assign(y=0)[["y", *reversed(list(test))]]:
        assert keyfold.score(result, rows)[[*MADE, "prediction"]].equals(
            published.loc[rows.index, [*MADE, "prediction"]]
        )
    new = test.assign(id=test["id"] + 1000)
    in_batch = new.groupby("card", dropna=False)["id"].transform("size")
    assert (keyfold.score(result, new)["card_count"] == published["card_count"] + in_batch).all()


@pytest.mark.parametrize("data", [{}, {"id": "id", "missing": -1}])
def test_training_rows_are_refused_however_they_come(project, frames, data):
    train, test = frames
    job = project.define(payments()[0], data=data | {"missing": ["-1"]}, features=FEATURES)
    result = keyfold.build_features(job.job_file)
    shuffled = train.sample(frac=1, random_state=0)
    for rows in train, shuffled.drop(columns=["y", "part"]), train.head(), pd.concat([train, test]):
        with pytest.raises(keyfold.InputError, match="holds training rows"):
            keyfold.score(result, rows)


def test_new_rows_that_only_look_like_training_rows_are_scored():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(0, 2, (900, 3)), columns=["card", "shop", "y"])
    result = keyfold.build_features(train=rows[:600], **JOB)
    assert len(keyfold.score(result, rows[600:])) == 300
    with pytest.raises(keyfold.InputError, match="holds training rows"):
        keyfold.score(result, rows[:600][::-1])


def test_appended_frames_count_once_and_a_refresh_takes_them_in(frames, tmp_path):
    train, test = frames
    result = keyfold.build_features(train=train[:300], id="id", **JOB)
    assert keyfold.append(result, train=train[300:]).index.equals(train[300:].index)
    assert keyfold.append(result, train=train[300:]) is None
    assert len(keyfold.append(result, test=test[:100])) == 100
    assert keyfold.score(result, test[:9]).equals(keyfold.score(result, test[:100])[:9])
    whole = keyfold.build_features(train=train, test=test, id="id", **JOB)
    pd.testing.assert_frame_equal(keyfold.score(result, test[100:]), whole.test[100:])
    assert keyfold.append(result, train=train[:300]) is None
    with pytest.raises(keyfold.InputError, match="holds training rows"):
        keyfold.score(result, train[300:])
    refreshed = keyfold.refresh(result)
    assert (sorted(refreshed.train["id"]), len(refreshed.test)) == (sorted(train["id"]), 100)
    with pytest.raises(keyfold.InputError, match="rows were appended"):
        keyfold.run(refreshed, output=tmp_path)


def test_append_returns_only_the_new_rows_with_their_index(frames):
    train = frames[0].set_axis(frames[0].index[::-1] * 10)
    result = keyfold.build_features(train=train[:300], id="id", **JOB)
    expected = keyfold.score(result, train[300:400])
    pd.testing.assert_frame_equal(keyfold.append(result, train=pd.concat([train[250:400], train[390:400]])), expected)


def test_with_out_the_rows_are_written_and_their_folder_is_returned(project, frames):
    train, test = payments()
    project.write("days/1.parquet", train[:300])
    job = {"data": {"train": project.folder / "days", "id": "id"}, "output": project.folder / "out"}
    keyfold.build_features(job, **JOB)
    out = project.folder / "scored"
    assert keyfold.append(job, out, **JOB) is None
    project.write("days/2.parquet", train[300:])
    assert pd.read_parquet(keyfold.append(job, out, **JOB))["id"].tolist() == train["id"][300:].to_pylist()
    assert keyfold.append(job, out, **JOB) is None
    assert keyfold.score(job, project.write("batch.parquet", test), project.folder / "b", **JOB) == str(
        out.parent / "b"
    )

    result = keyfold.build_features(train=frames[0][:300], id="id", **JOB)
    for rows in frames[0][300:400], frames[0][400:]:
        folder = keyfold.append(result, project.folder / "from frames", train=rows)
    assert sorted(pd.read_parquet(folder)["id"]) == sorted(frames[0]["id"][300:])


def test_explanations_add_up_to_the_log_odds(frames):
    result = keyfold.run(train=frames[0].drop(columns="part"), id="id", **JOB)
    for rows in keyfold.score(result, frames[1], explain=True), keyfold.append(result, test=frames[1], explain=True):
        assert {"contribution_card_target", "contribution_base"} <= {*rows}
        log_odds = np.log(rows["prediction"] / (1 - rows["prediction"]))
        np.testing.assert_allclose(rows.filter(like="contribution_").sum(axis=1), log_odds, atol=1e-4)


def test_a_broken_frame_is_appended_only_when_accepted():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"card": random.integers(0, 30, 3000), "amount": random.gamma(5, 9, 3000)})
    rows["y"] = rows["amount"] + random.normal(0, 20, 3000) > 50
    result, broken = keyfold.run(train=rows[:2000], **JOB), rows[2000:].assign(amount=rows["amount"] * 100)
    with pytest.raises(keyfold.KeyfoldError, match="amount"):
        keyfold.append(result, train=broken)
    assert len(keyfold.append(result, train=rows[2000:2100])) == 100
    assert len(keyfold.append(result, train=broken[100:], accept=True)) == 900


def test_a_rollback_takes_an_appended_frame_out_again(frames):
    train = frames[0]
    result = keyfold.build_features(train=train[:300], id="id", **JOB)
    keyfold.append(result, train=train[300:400])
    keyfold.rollback(result)
    assert keyfold.append(result, train=train[400:])["id"].equals(train["id"][400:])
    assert len(keyfold.build_features(result).train) == 400


def test_an_output_outlives_the_call_and_keeps_only_the_kept_runs_frames(frames, tmp_path):
    train, test = frames[0].drop(columns="part"), frames[1]
    first = keyfold.refresh(train=train, output=tmp_path, **JOB)
    assert keyfold.refresh(train=train.copy(), output=tmp_path, **JOB).run == first.run
    second = keyfold.refresh(train=train[1:], output=tmp_path, keep=1, **JOB)
    assert second.run != first.run
    with pytest.raises(keyfold.InputError, match="shrank"):
        keyfold.refresh(train=train[:100], output=tmp_path, **JOB)
    assert len(list(tmp_path.glob("_frames/*/*"))) == 1
    second.close()
    assert keyfold.show(output=tmp_path).metrics == second.metrics
    assert keyfold.score(None, test, output=tmp_path).equals(keyfold.score(second, test))


def test_a_result_never_scores_with_a_later_model(frames):
    first = keyfold.run(train=frames[0], test=frames[1], **JOB)
    keyfold.train(first, model={"max_rounds": 1})
    with pytest.raises(keyfold.InputError, match="a later run has replaced"):
        keyfold.score(first, frames[1])
    keyfold.rollback(first, first.run)
    assert keyfold.score(first, frames[1])["prediction"].equals(first.predictions["prediction"])


@pytest.mark.parametrize("kind", ["lightgbm", "logistic"])
def test_the_fitted_model_gives_the_published_predictions(frames, kind):
    result = keyfold.run(train=frames[0], test=frames[1], **JOB | {"model": {"kind": kind}})
    for rows in result.test, result.model_inputs(result.test):
        np.testing.assert_allclose(result.model.predict(rows), result.predictions["prediction"], rtol=1e-5)
    assert "card_target" in (result.model.feature_name() if kind == "lightgbm" else result.model.feature_names)
    assert keyfold.build_features(train=frames[0], **JOB).model is None


def test_a_scorer_observes_fractions_after_whole_amounts():
    features = [{"aggregate": "amount", "by": "card", "stats": ["mean", "max"]}]
    scorer = keyfold.load(keyfold.build_features(train=pd.DataFrame({"card": 1, "amount": [1, 2]}), features=features))
    scorer.observe({"card": 1, "amount": 12.5})
    scored = scorer.score({"card": 1, "amount": 0.5})
    assert (scored["amount_mean_by_card"], scored["amount_max_by_card"]) == (4, 12.5)


def test_a_side_table_may_be_a_frame(frames):
    train, test = frames
    shops = pd.DataFrame({"shop": ["a", "b"], "city": ["Oslo", "Lima"]})
    result = keyfold.build_features(train=train, join={"table": shops, "key": "shop"}, features=[{"count": "city"}])
    for given, got in (train, result.train), (test, keyfold.score(result, test)):
        assert got["city"].equals(given.merge(shops, how="left")["city"])


def test_a_temporary_output_lasts_as_long_as_it_is_needed(frames, leftovers):
    result = keyfold.build_features(train=frames[0], **JOB)
    later = keyfold.show(result)
    del result
    keyfold.score(later, frames[1])
    keyfold.check(train=frames[0], **JOB)
    content = weakref.ref(later._call.store.root.file_system)
    with pytest.raises(TypeError, match="temporary"):
        pickle.dumps(later)
    del later
    with pytest.raises(keyfold.InputError):
        keyfold.build_features(train=frames[0], features=[{"count": "absent"}])
    gc.collect()
    assert (content(), leftovers()) == (None, [])

    with keyfold.build_features(train=frames[0], **JOB) as result:
        path = Path(keyfold.show(result).paths["train"])
        assert pq.read_table(path)["card_count"].to_pylist() == keyfold.show(result).train["card_count"].tolist()
    assert leftovers() == []
    for use in lambda: result.train, lambda: keyfold.score(result, frames[1]), lambda: keyfold.run(result):
        with pytest.raises(keyfold.InputError, match="close"):
            use()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: {"trian": rows}, 'no setting named "trian". Did you mean "train"'),
        (lambda rows: {"job": rows}, "Pass rows as train="),
        (lambda rows: {"train": rows["y"]}, "the train frame is a Series"),
        (lambda rows: {"train": rows[:0]}, "the train frame is empty"),
        (lambda rows: {"test": rows}, "given as both train and test"),
        (lambda rows: {"test": rows.assign(card="a")}, "in the train frame but text in the test frame"),
        (lambda rows: {"train": rows.assign(CARD=1)}, 'the train frame: the columns "card", "CARD" have one name'),
        (lambda rows: {"train": pd.concat([rows, rows["id"]], axis=1)}, 'the columns "id", "id" have one name'),
        (lambda rows: {"features": [{"count": "crad"}]}, 'Did you mean "card"'),
        (lambda rows: {"features": {"count": "card"}}, "features: "),
        (lambda rows: {"target": rows["y"]}, "target= takes a name"),
        (lambda rows: {"spark": "local"}, "takes a SparkSession"),
    ],
)
def test_a_wrong_call_gets_a_short_error(frames, change, message):
    with pytest.raises(keyfold.InputError, match=message) as refusal:
        keyfold.build_features(**JOB | {"train": frames[0]} | change(frames[0]))
    assert "parquet" not in str(refusal.value)
