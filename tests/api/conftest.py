import tempfile

import pytest


@pytest.fixture
def leftovers(tmp_path, monkeypatch):
    """Lists the temporary folders that keyfold has made and not removed."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return lambda: [path.name for path in folder.iterdir() if not path.name.startswith("keyfold-code")]
