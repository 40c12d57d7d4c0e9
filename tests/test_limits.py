"""What lies within a limit works, what lies past it is refused, and docs/limits.md has the figures."""

import importlib

import pytest

from tests.harness import ROOT
from tests.tables import six_rows

HEAD = "data: {train: train.parquet, target: y}\noutput: out\n"
DOUBLING = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(15))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#" * 1_000_000, "1,000,000 bytes at most"),
        ("keys: " + "[" * 5000, "nested over 20 deep"),
        (DOUBLING, "aliases make over 500,000 values"),
        (CHAIN, "nested over 20 deep through an alias"),
        ("keys: &keys {a: *keys}", "through an alias"),
        ("keep: !!int many", "does not fit its !!tag"),
        ("features:\n  - count:\xa0[k]", "line 4: there is a no-break space"),
        ("keep:\xa03\nfolds: {}", "no-break space"),
        (f"derive: {{d: x + {'1' * 100_000}}}", "100,000 characters"),
        (f"derive: {{d: {'+'.join('x' * 1100)}}}", "nested 1,000 deep at most"),
        (f"derive: {{d: {'abs(' * 20_000}x{')' * 19_999}}}"[:99_000] + "}", "derive.d: "),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_job_files(project, text, cause):
    project.write("train.parquet", six_rows())
    project.write("job.yaml", HEAD + text)
    assert cause in project.refusal()


def test_a_sum_of_many_terms(project):
    assert project.define(six_rows(), derive={"d": "+".join(["id"] * 400)}).features().values("d")[1] == 800


def test_too_many_columns_are_refused_from_the_header_alone(project):
    header = ",".join(f"c{number}" for number in range(20_001))
    assert "20,001 columns, and the limit is 20,000" in project.define(f'{header}\n"never closed').refusal()


def test_too_many_features(project):
    names = [f"c{number}" for number in range(150)]
    project.define(six_rows() | dict.fromkeys(names, [1] * 6), features=[{"aggregate": names, "by": names}])
    assert "20,000 features at most" in project.refusal()


def test_too_many_categories(project, monkeypatch):
    monkeypatch.setattr("keyfold.features.by_key.codes._Distinct.limit", 2)
    assert "(k) has over 2 values" in project.define(six_rows(), features=[{"code": "k"}]).refusal()


@pytest.mark.parametrize(("rows_above", "megabytes"), [(0, 17), (300, 17), (300, 40)])
def test_too_long_a_field(project, rows_above, megabytes):
    message = project.define("k,y\n" + "a,0\n" * rows_above + "x" * (megabytes << 20) + ",1\n").refusal()
    assert f"line {rows_above + 2}: " in message
    assert "16 MB" in message


def test_the_table_of_limits_is_true():
    """Each row of the table names its constant."""
    rows = [
        line.split("|")
        for line in (ROOT / "docs/limits.md").read_text().splitlines()
        if ".MAX_" in line or ".MOST_" in line
    ]
    assert len(rows) > 10
    for _, _, figure, *_, constant, _ in rows:
        module, _, name = constant.strip(" `").rpartition(".")
        value = getattr(importlib.import_module(f"keyfold.{module}"), name)
        assert figure.strip() in (f"{value:,}", f"{value >> 20} MB"), constant
