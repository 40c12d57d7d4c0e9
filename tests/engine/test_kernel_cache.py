"""The kernel cache uses a part of numba that is not public. Pass this test before raising the bound on numba."""

import sys
import tempfile
import tomllib
import zipfile

import numba
import pytest
from packaging.requirements import Requirement

from keyfold.engine.kernels import own_code
from keyfold.engine.kernels.kernel import _with_cache
from tests.harness import ROOT, process

PROGRAM = """
import sys, numpy
from keyfold.engine.kernels.arrays import gather
print(gather(numpy.arange(3.0), numpy.full(100, 2, "int32"))[0], "numba.np.linalg" in sys.modules)
"""


def test_no_later_numba_than_the_tested_one_is_allowed():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [allowed] = [need.specifier for need in map(Requirement, dependencies) if need.name == "numba"]
    major, minor, *_ = numba.version_info
    assert numba.__version__ in allowed
    assert f"{major}.{minor + 1}" not in allowed


def test_a_cached_kernel_loads_without_the_compiler(tmp_path):
    runs = [process(sys.executable, "-c", PROGRAM, NUMBA_CACHE_DIR=tmp_path) for _ in range(2)]
    assert [run.out.split() for run in runs] == [["2.0", "True"], ["2.0", "False"]]


def _with_a_hole(content):
    """It still unpickles, since the hole lies in the machine code."""
    start = content.index(b"\x7fELF") + 64 if b"\x7fELF" in content else len(content) // 2
    return content[:start] + bytes(200) + content[start + 200 :]


@pytest.mark.parametrize(
    ("files", "damage"),
    [
        ("*.nb?", lambda content: b""),
        ("*.nbi", lambda content: content[:-20]),
        ("*.nbi", lambda content: b"garbage"),
        ("*.nbc", lambda content: content[:-20]),
        ("*.nbc", _with_a_hole),
    ],
)
def test_a_damaged_kernel_is_compiled_and_cached_again(tmp_path, monkeypatch, files, damage):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def was_cached():
        compiled = _with_cache(_double)
        assert compiled(21) == 42
        return bool(compiled.stats.cache_hits)

    assert [was_cached(), was_cached()] == [False, True]
    for file in tmp_path.rglob(files):
        file.write_bytes(damage(file.read_bytes()))
    assert [was_cached(), was_cached()] == [False, True]


def _double(number):
    return 2 * number


def test_an_emptied_zip_of_the_package_is_written_again(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    own_code.zipped().write_bytes(b"")
    with zipfile.ZipFile(own_code.zipped()) as archive:
        assert "keyfold/cli.py" in archive.namelist()
