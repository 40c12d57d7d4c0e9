"""The public names, and the examples that document them."""

import doctest
import importlib
import pkgutil
import sys

import pytest

import keyfold
from tests.harness import ROOT, command, process

COMMANDS = [entry.callback.__name__ for entry in importlib.import_module("keyfold.cli").app.registered_commands]


def test_no_submodule_takes_the_place_of_a_public_name():
    submodules = {module.name for module in pkgutil.iter_modules(keyfold.__path__)}
    assert "features" in submodules
    assert not submodules.intersection(keyfold.__all__)
    assert importlib.import_module("keyfold.features") is keyfold.features
    assert all(callable(public := getattr(keyfold, name)) and public.__doc__ for name in keyfold.__all__)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_a_function_and_an_example(name):
    assert name == "schema" or {"features": "build_features"}.get(name, name) in keyfold.__all__
    assert f"Example: keyfold {name}" in command(name, "--help").out


def test_the_version_is_printed():
    assert command("--version").out == f"keyfold {keyfold.__version__}\n"


def test_importing_loads_no_library():
    script = "import sys; before = set(sys.modules); import keyfold; print(*set(sys.modules) - before)"
    loaded = {name.split(".")[0] for name in process(sys.executable, "-c", script).out.split()}
    assert loaded - sys.stdlib_module_names == {"keyfold"}


@pytest.mark.parametrize("module", ["commands", "metrics", "scorer", "transformer"])
def test_the_docstrings_examples_hold(module):
    failed, tried = doctest.testmod(importlib.import_module(f"keyfold.api.{module}"))
    assert tried > 0 == failed


@pytest.mark.parametrize("name", ["python.md", "serving.md"])
def test_the_manuals_examples_hold(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / name).read_text().replace("```", "\n")
    examples = doctest.DocTestParser().get_doctest(page, {}, name, None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(examples)
    assert tried > 0 == failed
