"""Each recipe in docs/recipes.md has the values of the SQL beside it, in a build and for rows that come later."""

import re

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import yaml

import keyfold
from tests import batches
from tests.harness import ROOT
from tests.oracles import assert_same

PAGE = (ROOT / "docs" / "recipes.md").read_text()
RECIPES = {
    name: blocks for name, *blocks in re.findall(r"## (.*?)\n.*?```yaml\n(.*?)```.*?```sql\n(.*?)```", PAGE, re.S)
}


def payments(rows=400):
    random = np.random.default_rng(0)
    seconds = 1_706_000_000 + np.cumsum(random.choice([60, 200, 700, 30_000], rows))
    keys = {name: random.integers(0, 5, rows) for name in ("card", "device", "sender", "receiver")}
    numbers = {name: random.uniform(1, 80, rows) for name in ("amount", "lat", "lon")}
    outcomes = {"declined": random.random(rows) < 0.6, "fraud": random.integers(0, 2, rows)}
    return pa.table(
        {"id": range(rows), "at": pa.array(seconds * 10**6, pa.timestamp("us"))} | keys | numbers | outcomes
    )


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_equals_its_sql(project, name):
    (sections, sql), rows = RECIPES[name], payments()
    job = yaml.safe_load(sections)
    assert (len(RECIPES), len(job["features"]) <= 3) == (8, True)
    expected = duckdb.connect().register("payments", rows).sql(sql).order("id").to_arrow_table().to_pylist()

    project.write("payments/0.parquet", rows[:390])
    project.define(project.folder / "payments", data={"id": "id", "time": "at", "target": "fraud"}, **job)
    assert_same(project.features().table("train").to_pylist(), expected[:390])
    project.write("payments/1.parquet", rows[390:399])
    batches.done(batches.append(project, "--accept"))
    assert_same(keyfold.load(project.job_file).score(rows[399:].drop_columns("fraud").to_pylist()), expected[399:])
