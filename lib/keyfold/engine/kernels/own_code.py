"""keyfold's own files: the zip that goes to executors, and a private folder for what is made from them."""

import functools
import hashlib
import io
import os
import stat
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path


def is_zipped() -> bool:
    return not os.path.isfile(__file__)


@functools.cache
def files() -> dict[str, bytes]:
    """The package's files by their path from `keyfold/`, whether it runs from a folder or a zip."""

    def walk(folder: Traversable, path: str) -> Iterator[tuple[str, bytes]]:
        for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
            if entry.name == "__pycache__" or entry.name.startswith("."):
                continue
            if entry.is_dir():
                yield from walk(entry, f"{path}/{entry.name}")
            else:
                yield f"{path}/{entry.name}", entry.read_bytes()

    return dict(walk(resources.files("keyfold"), "keyfold"))


@functools.cache
def version() -> str:
    """Changes with any edit, so that two checkouts never share a zip or a compiled kernel."""
    return hashlib.sha256(repr(files()).encode()).hexdigest()[:16]


def zipped() -> Path:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files().items():  # With no date, so that the same files give the same bytes.
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return keep(f"keyfold-{version()}.zip", content.getvalue())


def keep(name: str, content: bytes) -> Path:
    """Writes a file in the private folder unless it is there and whole. `name` must tell contents apart."""
    path = _private_folder() / name
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as attempt:
            attempt.write(content)
        os.replace(attempt.name, path)
    return path


def _private_folder() -> Path:
    """What lies in it gets executed, so it is used only if nobody else can write there."""
    folder = Path(tempfile.gettempdir(), f"keyfold-code-{os.getuid()}")
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(f"{folder} is not this user's alone. Remove it, or set TMPDIR to another folder.")
    return folder
