"""A folder in this process's memory, for what a job on data frames publishes when it has no `output`."""

import errno
import os
import posixpath
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs

from keyfold.io.file_systems.base import FileSystem
from keyfold.io.location import Location


class _Objects(FileSystem):
    """Each object by its path, with the time when it was put. Every use is one dict operation, so it needs no lock."""

    def __init__(self) -> None:
        self.by_path: dict[str, tuple[Any, int]] = {}

    def get(self, path: str) -> Any:
        if (found := self.by_path.get(path)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return found[0]

    def put(self, path: str, content: Any) -> None:
        self.by_path[path] = content, time.time_ns()

    def info(self, path: str) -> pafs.FileInfo:
        if found := self.by_path.get(path):
            size = len(found[0]) if isinstance(found[0], bytes) else 0
            return pafs.FileInfo(path, pafs.FileType.File, size=size, mtime_ns=found[1])
        return pafs.FileInfo(path, pafs.FileType.Directory if self._below(path) else pafs.FileType.NotFound)

    def entries(self, path: str, recursive: bool) -> dict[str, pafs.FileInfo]:
        found = {}
        for name in self._below(path):
            found[name] = self.info(posixpath.join(path, name))
            while (name := posixpath.dirname(name)) and name not in found:
                found[name] = pafs.FileInfo(posixpath.join(path, name), pafs.FileType.Directory)
        return {name: info for name, info in found.items() if recursive or "/" not in name}

    def _below(self, folder: str) -> list[str]:
        prefix = folder.rstrip("/") + "/"
        return [path.removeprefix(prefix) for path in list(self.by_path) if path.startswith(prefix)]

    def open(self, path: str) -> pa.NativeFile:
        return pa.BufferReader(self.get(path))

    @contextmanager
    def create(self, path: str, sync: bool) -> Iterator[pa.NativeFile]:
        yield (stream := pa.BufferOutputStream())
        self.put(path, stream.getvalue().to_pybytes())

    def move(self, path: str, destination: str) -> None:
        self.get(path)
        self.by_path[destination] = self.by_path.pop(path)

    def delete(self, path: str) -> None:
        self.by_path.pop(path, None)


@dataclass(frozen=True, order=True)
class MemoryFolder(Location):
    """A folder, or a place in one. Its content lives as long as any such place is referred to, and pickles with it."""

    _objects: _Objects = field(compare=False, repr=False)

    @classmethod
    def new(cls) -> "MemoryFolder":
        return cls(f"<memory {secrets.token_hex(8)}>", "/", _Objects())  # The root only tells one from another.

    def __truediv__(self, name: str) -> "MemoryFolder":
        return MemoryFolder(self.root, posixpath.join(self.path, name), self._objects)

    @property
    def parent(self) -> "MemoryFolder":
        return MemoryFolder(self.root, posixpath.dirname(self.path), self._objects)

    @property
    def is_memory(self) -> bool:
        return True

    @property
    def file_system(self) -> FileSystem:
        return self._objects

    def put(self, content: Any) -> None:
        """Keeps the object itself. Unless it is bytes, it is listed as a file of size 0."""
        self._objects.put(self.path, content)

    def get(self) -> Any:
        return self._objects.get(self.path)

    def copy_to(self, destination: Location) -> None:
        if isinstance(destination, MemoryFolder):
            destination.put(self.get())
        else:
            super().copy_to(destination)


@contextmanager
def temporary_folder(in_memory: bool) -> Iterator[Location]:
    if in_memory:
        yield MemoryFolder.new()
    else:
        with TemporaryDirectory(prefix="keyfold-") as name:
            yield Location.parse(name)
