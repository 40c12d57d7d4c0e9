"""An export holds no code."""

import pytest

import keyfold
from tests.batches import done

PLUGIN = """
import pathlib, keyfold
pathlib.Path("ran").touch()
keyfold.register_function("part_of", lambda x: x / {})
"""


def test_code_comes_from_the_caller_alone(project, monkeypatch, forget):
    monkeypatch.chdir(project.folder)
    project.write("other.py", PLUGIN.format(3))
    sections = {"plugins": [str(project.write("mine.py", PLUGIN.format(2)))], "derive": {"less": "part_of(amount)"}}
    project.define({"id": [1, 2], "amount": [1.0, 2.0], "y": [0, 1]}, data={"id": "id"}, **sections).features()
    done(project.command("export", "export"))
    (project.folder / "ran").unlink()
    forget()
    with pytest.raises(keyfold.InputError, match=r"(?s)part_of.*pass them as plugins="):
        keyfold.load("export")
    assert not (project.folder / "ran").exists()
    with pytest.raises(keyfold.InputError, match="was built with other plug-ins"):
        keyfold.load("export", plugins=["other.py"])
    assert keyfold.load("export", plugins=["mine.py"]).score({"id": 900, "amount": 3.0})["less"] == 1.5
