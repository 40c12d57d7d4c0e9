import pytest

from tests.harness import command
from tests.tables import six_rows

HEAD = "data: {train: train.parquet, target: y}\noutput: out\n"


def written(project, text, **columns):
    project.write("train.parquet", six_rows() | columns)
    project.write("job.yaml", text)
    return project


def test_all_faults_are_reported_at_once_with_place_and_suggestion(project):
    job = """
folds: {cuont: 3}
derive: {d: amuont + 1}
keys: {uid: [crad1, k]}
features:
  - frequncy: [k]
  - {aggregate: x, by: k, stats: [maen]}
  - {aggregate: x, by: crad1}
  - count: [uid, d]
modle: {}
"""
    lines = written(project, HEAD + job, card1=[1] * 6, amount=[1] * 6).refusal().splitlines()
    suggested = {line.split(": ")[0]: line.split("Did you mean ")[-1] for line in lines}
    assert suggested == {
        "job.yaml, folds.cuont": '"count"?',
        "job.yaml, derive.d": '"amount"?',
        "job.yaml, keys.uid": '"card1"?',
        "job.yaml, features[0]": '"frequency"?',
        "job.yaml, features[1].stats[0]": '"mean"?',
        "job.yaml, features[2].by": '"card1"?',
        "job.yaml, modle": '"model"?',
    }


def test_a_misspelt_required_setting_is_reported_with_the_other_faults(project):
    message = written(project, "data: {train: train.parquet, traget: y}\nfolds: {count: 1}\n").refusal()
    assert 'data.traget: no such setting. Did you mean "target"?' in message
    assert "output: this setting is required" in message
    assert "folds.count: " in message


@pytest.mark.parametrize("name", ["no", "on", "true", "010", "1e3", "1.10", "2020-01-01", "12:30", "1_000"])
def test_a_column_name_is_not_taken_for_a_yaml_value(project, name):
    published = written(project, f"{HEAD}features:\n  - count:\n    - {name}\n", **{name: [1] * 6}).features()
    assert published.values(f"{name}_count") == [6] * 6


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "a job is a mapping"),
        ("- a\n- b\n", "a job is a mapping"),
        (HEAD + "features: []\nfeatures: []\n", 'line 4: "features" is set twice'),
        (HEAD + "features: [{count: [[k, x]]}]\n", "keys: {both: [k, x]}"),
        (HEAD + "features:\n\t- count: k\n", "line 4"),
        (HEAD + "features: [{count: [k}]\n", "line 3"),
        (HEAD + "features:\n  count: [k]\n", "features: "),
        (HEAD + "features:\n  - count: [k]\n    frequency: [k]\n", "one family"),
        (HEAD + "features:\n  - count: [null]\n", "quotes"),
        (HEAD + "features:\n  - count: []\n", "may not be empty"),
        (HEAD + "features:\n  - aggregate: x\n", "features[0].by: this setting is required"),
        (HEAD + "features:\n  - {target: k, smoothing: -1}\n", "features[0].smoothing"),
        (HEAD + "features:\n  - {target: k, smoothing: .nan}\n", "features[0].smoothing"),
        (HEAD + "folds: {kind: column}\n", 'needs "column"'),
        (HEAD + "derive: {d: !!python/tuple [1]}\n", "line 3"),
    ],
    ids=lambda text: text.removeprefix(HEAD),
)
def test_a_faulty_job_file_is_refused(project, text, cause):
    message = written(project, text).refusal()
    assert message.startswith("job.yaml")
    assert cause in message


def test_empty_sections_anchors_and_a_byte_order_mark_are_accepted(project):
    job = "\ufeff" + HEAD + "derive:\nmodel:\nfeatures:\n  - count: &keys [k]\n  - frequency: *keys\n"
    assert written(project, job).features().overview["features"] == ["k_count", "k_freq"]


def test_a_missing_job_file_is_named(tmp_path):
    ended = command("run", tmp_path / "absent.yaml")
    assert ended.status == 2
    assert "absent.yaml: cannot read the job file" in ended.err
