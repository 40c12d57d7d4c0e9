"""The local disk."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.fs as pafs

from keyfold.io.file_systems.base import ATTEMPT_PREFIX, FileSystem

_WRITE_BYTES = 1 << 20  # Parquet pages are small, and the system takes large writes at less cost.


class LocalDisk(FileSystem):
    def __init__(self) -> None:
        self._arrow = pafs.LocalFileSystem()

    def info(self, path: str) -> pafs.FileInfo:
        return self._arrow.get_file_info(path)

    def entries(self, path: str, recursive: bool) -> dict[str, pafs.FileInfo]:
        found = self._arrow.get_file_info(pafs.FileSelector(path, allow_not_found=True, recursive=recursive))
        return {info.path[len(path) :].lstrip("/"): info for info in found}

    def entries_starting(self, path: str, recursive: bool, prefix: str) -> dict[str, pafs.FileInfo]:
        """Only the files with such names are looked at, of which a folder of scores has few."""
        if recursive or not os.path.isdir(path):
            return super().entries_starting(path, recursive, prefix)
        return {name: self.info(os.path.join(path, name)) for name in os.listdir(path) if name.startswith(prefix)}

    def open(self, path: str) -> pa.NativeFile:
        return self._arrow.open_input_file(path)

    @contextmanager
    def create(self, path: str, sync: bool) -> Iterator[pa.NativeFile]:
        with self.attempt(path, sync) as attempt, self._arrow.open_output_stream(attempt, None, _WRITE_BYTES) as file:
            yield file

    @contextmanager
    def attempt(self, path: str, sync: bool) -> Iterator[str]:
        """A temporary name, whose file is renamed to `path` if all goes well."""
        self.make_folder(folder := os.path.dirname(path))
        attempt = os.path.join(folder, f"{ATTEMPT_PREFIX}{uuid.uuid4().hex}")
        try:
            yield attempt
            if sync:
                _sync(attempt)
            else:
                _start_sync(attempt)
            self.move(attempt, path)
        except BaseException:
            with suppress(OSError):
                self.delete(attempt)
            raise

    def move(self, path: str, destination: str) -> None:
        os.replace(path, destination)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)

    def make_folder(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def delete_if_empty(self, path: str) -> None:
        with suppress(OSError):
            os.rmdir(path)

    def sync(self, path: str, recursive: bool) -> None:
        if not recursive:
            _sync(path)
            return
        for folder, _, files in os.walk(path):
            for name in [*files, ""]:
                with suppress(FileNotFoundError):  # A task's attempt that lost to another, and is being removed.
                    _sync(os.path.join(folder, name))


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _start_sync(path: str) -> None:
    """On Linux this advice starts the writing, and drops nothing that is not written yet."""
    if hasattr(os, "posix_fadvise"):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
