"""The page on extending, how plug-ins fail, and what is never imported."""

import json
import math
import re
import sys
import threading

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import keyfold
from keyfold.commands.score import score
from keyfold.io.location import Location
from keyfold.progress import SILENT
from tests.batches import read
from tests.harness import ROOT, SEVERAL, InputError, always_on_both_runners, load_job, process

PAGE = (ROOT / "docs" / "extending.md").read_text()
DAY = 86_400


def write_page(project):
    for name, text in re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", PAGE, re.DOTALL):
        project.write(name, text)
    random = np.random.default_rng(0)
    amounts, cards = random.exponential(50, 360).round(2), random.integers(9, size=360)
    columns = {"id": range(360), "card": cards, "at": np.arange(360) * DAY // 6, "fraud": (amounts > 70).astype(int)}
    rows = pa.table(columns | {"amount": pa.array(amounts, mask=random.random(360) < 0.05)})
    project.write("payments.parquet", rows[:300])
    project.write("today.parquet", rows[300:].drop_columns("fraud"))
    return rows.to_pylist()


@always_on_both_runners
def test_the_page(project, runner, forget, monkeypatch):
    rows, project.runner = write_page(project), runner
    published = project.run()
    found = published.table("train").to_pylist() + published.table("test").to_pylist()
    for row, made in zip(rows, found, strict=True):
        week = [r["amount"] for r in rows if r["card"] == row["card"] and row["at"] - 7 * DAY <= r["at"] < row["at"]]
        squares = [amount**2 for amount in week if amount is not None]
        rms = math.sqrt(sum(squares) / len(squares)) if squares else None
        excess = None if None in (rms, row["amount"]) else (row["amount"] - rms) / 2
        assert made["half_amount"] == (row["amount"] and row["amount"] / 2)
        both = np.array([[made["amount_rms_by_card_7d"], made["excess"]], [rms, excess]], float)
        np.testing.assert_allclose(*both, atol=1e-4)
    predictions = published.values("prediction", "predictions")
    assert roc_auc_score([row["fraud"] for row in rows[300:]], predictions) > 0.9

    out = Location.parse(str(project.folder / "s"))
    score(load_job(project.job_file), str(project.folder / "today.parquet"), out, runner, SILENT)
    assert read(project.folder / "s")["prediction"].to_pylist() == pytest.approx(predictions)
    forget()
    monkeypatch.chdir(project.folder)
    scorer = eval(re.search(r"```python\n(keyfold.load.*)", PAGE)[1])
    scored = scorer.score(read(project.folder / "s").select(["id", "card", "at", "amount"]))
    assert scored["prediction"].to_pylist() == pytest.approx(predictions)


def test_no_code_comes_from_a_stored_run(project, forget, monkeypatch):
    write_page(project)
    project.run()
    forget()
    monkeypatch.chdir(project.folder)
    monkeypatch.syspath_prepend(project.folder)
    calls = [
        lambda **given: keyfold.load(output="out", **given),
        lambda **given: keyfold.score(None, "today.parquet", output="out", **given),
        lambda **given: keyfold.train(None, output="out", **given),
    ]
    for call in calls:
        with pytest.raises(InputError, match=r'"rms".*`plugins` .*register_statistic'):
            call()
    code = (project.folder / "mine.py").read_text()
    exec(code[: code.index("class ")], {})
    for call in calls:
        with pytest.raises(InputError, match=r'Pass the job file, or model=\{"kind": "mine.NearestMean"\}'):
            call()
    assert "mine" not in sys.modules


@pytest.mark.parametrize(
    ("plugin", "code", "said"),
    [
        ("gone.py", None, "FileNotFoundError"),
        ("no_such_module", None, "ModuleNotFoundError"),
        ("bad.py", "def", "SyntaxError"),
        ("bad.py", "import sys; sys.exit(0)", "SystemExit"),
        ("bad.py", "import keyfold; keyfold.register_function('abs', abs)", '"abs" already'),
    ],
)
def test_a_plugin_that_cannot_be_imported_is_named(project, plugin, code, said):
    if code:
        project.write(plugin, code)
    message = project.define({"y": [0, 1]}, plugins=plugin).refusal()
    assert f'plugins[0]: "{plugin}" cannot be imported' in message
    assert said in message


def test_each_job_has_its_own_plugins_whatever_they_are_called(project):
    jobs = []
    for factor in 2, 3, 2:
        project.write(f"{factor}/factor.py", f"FACTOR = {factor}")
        code = "import factor, keyfold\nkeyfold.register_function('times', lambda x: x * factor.FACTOR)"
        project.write(f"{factor}/statistics.py", code)
        plugins = [f"{factor}/factor.py", f"{factor}/statistics.py"]
        project.define({"x": range(20), "y": [0, 1] * 10}, plugins=plugins, derive={"z": "times(x)"})
        jobs.append(project.features().values("z")[1])
    assert jobs == [2, 3, 2]
    assert hasattr(__import__("statistics"), "fmean")


def test_code_that_fails_in_a_task_is_named(project, runner):
    lock, project.runner = threading.Lock(), runner
    keyfold.register_function("small", lambda x: x if x.max() < 1e6 else x.too_large)
    keyfold.register_function("locked", lambda x: x + lock.locked())
    keyfold.register_statistic("ragged", lambda x: (x,) * (1 + int(x > 1e6)), lambda a, b: max(a, b), lambda s: s[0])
    rows = {"x": np.arange(300) * 1e4, "y": [0, 1] * 150}
    with pytest.raises(InputError, match='function "small" failed: AttributeError'):
        project.define(rows, derive={"z": "small(x)"}, engine=SEVERAL).features()
    with pytest.raises(InputError, match='statistic "ragged": `of` must return a tuple of 1 numbers'):
        project.define(rows, features=[{"aggregate": "x", "by": "x", "stats": "ragged"}], engine=SEVERAL).features()
    if type(runner).__name__ == "SparkRunner":
        with pytest.raises(InputError, match='function "locked" cannot be sent'):
            project.define(rows, derive={"z": "locked(x)"}).features()


def test_what_a_job_does_not_name_is_not_imported(project):
    project.define({"k": [1, 2, 3] * 20, "y": [0, 1] * 30}, features=[{"count": "k"}, {"target": "k"}])
    script = "import json, keyfold, sys; keyfold.load(keyfold.run(sys.argv[1])); print(json.dumps([*sys.modules]))"
    ended = process(sys.executable, "-c", script, project.job_file)
    assert ended.status == 0, ended.err
    outside = (
        r"(rapidfuzz|cleanco|pycountry|anyascii|xgboost|catboost|skops|optuna)$|keyfold\.(config\.(pair|by_row)|"
        r"features\.(pair|by_row\.(?!formula))|training\.learners\.(with_(?!lightgbm)|any|two_stage))"
    )
    modules = json.loads(ended.out.splitlines()[-1])
    assert "keyfold.training.learners.with_lightgbm" in modules
    assert [name for name in modules if re.match(outside, name)] == []
