"""The JSON Schema accepts what keyfold accepts."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from keyfold.config.descriptions import DESCRIPTIONS
from tests.harness import ROOT, InputError, command, load_job

BASE = "data: {train: a.csv, target: y}\noutput: out\n"


@pytest.fixture(scope="module")
def schema():
    Draft202012Validator.check_schema(printed := json.loads(command("schema").out))
    return printed


@pytest.mark.parametrize("path", sorted((ROOT / "conf").rglob("*.yaml")), ids=lambda path: path.name)
def test_every_example_job_fits(schema, path):
    as_json = json.dumps(yaml.safe_load(path.read_text()), default=str)  # To an editor, a date is text.
    Draft202012Validator(schema).validate(json.loads(as_json))


@pytest.mark.parametrize(
    ("text", "is_sound"),
    [
        ("features: [{count: card, window: 14 days}, {target: [2024, no], smoothing: auto, window: }]", False),
        ("features: [{count: card, window: 14 days}, {target: [2024, no], smoothing: 3}]", True),
        ("features: [{aggregate: x, by: 7, stats: q99.5}, {fill: x, value: -1}, {pair: [a, b]}]", True),
        ("features: [{nunique: x, by: k, window: [past, 1.5h]}, {since: k, of: first}]", True),
        ("data: {train: a, target: 1, positive: yes, missing: -1, join: {table: b, key: k}, label_delay: 0}", True),
        ("data: {train: a, target: y, test: , missing: {x: [-1, '?'], z: NA}}", True),
        ("keys: {uid: card}\nderive: {one: 1}\nmodel:\nfolds:", True),
        ("features: [{count: card, window: 3M}]", False),
        ("features: [{count: card, window: soon}]", False),
        ("features: [{count: card, target: card}]", False),
        ("features: [{count: []}]", False),
        ("features: [{aggregate: x}]", False),
        ("features: [{aggregate: x, by: k, stats: average}]", False),
        ("features: [{target: k, smoothing: -1}]", False),
        ("folds: {count: 1}", False),
        ("model: {kind: stack, members: [ridge, {kind: lightgbm, tune: random}], memory: 2GB}", True),
        ("model: {imbalance: under, tune: {space: {a: [1, 2], b: {low: 1, high: 9}}, time: 5m}}", True),
        ("model: {kind: per_column, members: logistic}", True),
        ("model: {imbalance: sideways}", False),
        ("model: {kind: sklearn.svm.SVC}", True),
        ("model: {kind: forest}", False),
        ("modle: {}", False),
        ("data: {train: a}", True),
        ("data: {target: y}", False),
    ],
)
def test_the_schema_and_keyfold_agree(schema, project, text, is_sound):
    settings = yaml.safe_load(BASE) | yaml.safe_load(text)
    assert Draft202012Validator(schema).is_valid(settings) == is_sound
    try:
        has_faults = bool(load_job(project.write("job.yaml", yaml.safe_dump(settings))).faults.lines)
    except InputError:
        has_faults = True
    assert has_faults != is_sound


def _settings(model):
    return model.get("anyOf", [model])[-1]["properties"].values()


def test_each_description_reaches_its_setting(schema):
    settings = [setting for model in [schema, *schema["$defs"].values()] for setting in _settings(model)]
    assert set(DESCRIPTIONS.values()) <= {setting.get("description") for setting in settings}
