"""A model meets another version of the library that fitted it."""

import importlib
import json
import pickle
from contextlib import nullcontext

import pytest

import keyfold
from keyfold.training.predictor import Predictor
from tests.batches import append, day, define_daily, done, refused
from tests.harness import InputError


@pytest.fixture
def fitted(project):
    members = ["lightgbm", {"kind": "average", "members": ["xgboost", "catboost", "logistic"]}]
    model = {"kind": "average", "members": members, "max_rounds": 2}
    return define_daily(project, model=model, folds={"count": 2}).run()


def install(monkeypatch, name, majors=0, minors=0):
    """Pretends that a later or an earlier version is installed. Returns the real one."""
    module = importlib.import_module(name)
    major, minor, *_ = (real := module.__version__).split(".")
    monkeypatch.setattr(module, "__version__", f"{int(major) + majors}.{int(minor) + minors}.77")
    Predictor.load.cache_clear()
    return real


def test_each_library_has_its_own_rule_for_loaded_and_pickled_models(project, fitted, monkeypatch):
    pickled = pickle.dumps(keyfold.load(project.job_file))
    for name, majors, minors, is_trusted in [
        ("xgboost", 0, 0, True),
        ("xgboost", 1, 0, True),
        ("xgboost", -1, 0, False),
        ("catboost", 0, -1, False),
        ("lightgbm", 0, -1, True),
        ("lightgbm", -1, 0, False),
        ("sklearn", 0, 0, True),
        ("sklearn", 0, 1, False),
        ("sklearn", 0, -1, False),
    ]:
        with monkeypatch.context() as patch:
            real = install(patch, name, majors, minors)
            for load in lambda: keyfold.load(project.job_file), lambda: pickle.loads(pickled):
                with nullcontext() if is_trusted else pytest.raises(InputError, match=f"fitted with .* {real}, and"):
                    load()


def test_commands_refuse_with_nothing_lost_until_refresh_fits_again(project, fitted, monkeypatch):
    install(monkeypatch, "sklearn", minors=1)
    before, batch = project.stored(), project.write("days/01.parquet", day(1))
    for ended in append(project), project.command("score", batch, "--out", project.folder / "s"):
        assert "`keyfold refresh`" in refused(ended)
    assert project.stored() == before

    batch.unlink()
    assert "Fitting again" in done(project.command("refresh")).err
    assert project.show().path("train") == fitted.path("train")
    assert "nothing to do" in done(project.command("refresh")).err
    project.write("days/01.parquet", day(1))
    done(append(project))


def test_without_a_record_the_libraries_own_files_tell(project, fitted, monkeypatch):
    saved = json.loads((file := fitted.path("model") / "model.json").read_text())
    assert saved.pop("libraries").keys() == {"lightgbm", "xgboost", "catboost", "scikit-learn"}
    file.write_text(json.dumps(saved))
    for name in "xgboost", "sklearn":
        with monkeypatch.context() as patch, pytest.raises(InputError, match=install(patch, name, majors=-1)):
            keyfold.load(project.job_file)
    assert "prediction" in keyfold.load(project.job_file).score(day(1).drop_columns("y")).column_names
