"""A file or folder on a disk, an object store or HDFS."""

import os
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.fs as pafs

from keyfold.io.file_systems import DISK, file_system
from keyfold.io.file_systems.base import ATTEMPT_PREFIX, FileSystem
from keyfold.io.file_systems.hadoop import default_file_system

__all__ = ["ATTEMPT_PREFIX", "Location"]

_URI = re.compile(r"([a-z][a-z0-9+]*)://([^/]*)(.*)", re.DOTALL)


@dataclass(frozen=True, order=True)
class Location:
    """Only text, so that it travels to any executor, which then opens the store for itself."""

    root: str  # Such as "s3://bucket"; empty for the local disk.
    path: str  # Absolute.

    @classmethod
    def parse(cls, text: str, folder: str = ".") -> "Location":
        """A URI, or a local path relative to `folder`."""
        if uri := _URI.fullmatch(text):
            scheme, host, path = uri.groups()
            scheme = "s3" if scheme in ("s3a", "s3n") else scheme  # Hadoop's names for the same store.
            return cls("" if scheme == "file" else f"{scheme}://{host}", posixpath.normpath("/" + path.lstrip("/")))
        return cls("", os.path.abspath(os.path.join(folder, os.path.expanduser(text))))

    def __str__(self) -> str:
        return self.root + self.path

    def __truediv__(self, name: str) -> "Location":
        return Location(self.root, posixpath.join(self.path, name))

    @property
    def is_local(self) -> bool:
        return not self.root

    @property
    def is_memory(self) -> bool:
        """Whether it is a `MemoryFolder`, which no executor and no other library can open."""
        return False

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.root, posixpath.dirname(self.path))

    @property
    def file_system(self) -> FileSystem:
        return file_system(self.root)

    @property
    def renames(self) -> bool:
        """Whether `move_to` is cheap. On an object store it has to copy."""
        return self.file_system.renames

    def storage_options(self) -> dict[str, str]:
        return self.file_system.storage_options()

    def missing_hint(self) -> str:
        """What to add to a message that this place does not exist."""
        if self.is_local and (default := default_file_system()):
            return (
                f" A path with no scheme is the local disk to keyfold, but {default} to Spark: for that, write a URI."
            )
        return ""

    def real(self) -> "Location":
        """The same place with its links followed."""
        return Location("", os.path.realpath(self.path)) if self.is_local else self

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place or lies below it."""
        return other.root == self.root and f"{other.path}/".startswith(self.path.rstrip("/") + "/")

    def info(self) -> pafs.FileInfo:
        return self.file_system.info(self.path)

    def exists(self) -> bool:
        return self.info().type != pafs.FileType.NotFound

    def entries(self, recursive: bool = True, prefix: str = "") -> dict[str, pafs.FileInfo]:
        """The files and folders below this folder, by relative name, in order. Only names that start with `prefix`."""
        if prefix:
            return dict(sorted(self.file_system.entries_starting(self.path, recursive, prefix).items()))
        return dict(sorted(self.file_system.entries(self.path, recursive).items()))

    def files(self) -> dict[str, pafs.FileInfo]:
        return {name: info for name, info in self.entries().items() if info.is_file}

    def open(self) -> pa.NativeFile:
        return self.file_system.open(self.path)

    def read(self) -> bytes:
        return self.file_system.read(self.path)

    def make_folder(self) -> None:
        self.file_system.make_folder(self.path)

    def create(self, sync: bool = True) -> AbstractContextManager[pa.NativeFile]:
        """A file that appears whole or not at all, however many attempts write it at once.

        Without `sync` the caller does not wait for the disk, and someone must call `sync` before relying on the file.
        """
        return self.file_system.create(self.path, sync)

    @contextmanager
    def create_by_path(self) -> Iterator[str]:
        """As `create`, for a library that writes only to a local path."""
        if self.is_local:
            with DISK.attempt(self.path, sync=True) as attempt:
                yield attempt
            return
        with tempfile.TemporaryDirectory(prefix="keyfold-") as folder:
            local = Location.parse(folder) / self.name
            yield local.path
            local.copy_to(self)

    def sync(self) -> None:
        """Waits until a file or folder is on the disk, where a power cut cannot undo it."""
        self.file_system.sync(self.path, recursive=False)

    def sync_all(self) -> None:
        """As `sync`, for this folder and all that is below it."""
        self.file_system.sync(self.path, recursive=True)

    def write(self, content: bytes) -> None:
        with self.create() as file:
            file.write(content)

    def write_if(self, content: bytes, accepts: Callable[[bytes | None], bool]) -> bool:
        """A conditional write: see `FileSystem.write_if`."""
        return self.file_system.write_if(self.path, content, accepts)

    def copy_to(self, destination: "Location") -> None:
        with self.open() as source, destination.create() as file:
            while block := source.read_buffer(8 << 20):
                file.write(block)

    def move_to(self, destination: "Location") -> None:
        """Renames a file within its file system."""
        self.file_system.move(self.path, destination.path)

    def delete(self) -> None:
        self.file_system.delete(self.path)

    def delete_if_empty(self) -> None:
        self.file_system.delete_if_empty(self.path)
