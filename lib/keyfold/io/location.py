"""A file or folder on a disk or an object store."""

import functools
import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.fs as pafs

from keyfold.errors import InputError

_URI = re.compile(r"([a-z][a-z0-9+]*)://([^/]*)(.*)", re.DOTALL)
ATTEMPT_PREFIX = "_attempt-"  # Readers of parquet folders skip names that start with an underscore.


@functools.cache
def _file_system(root: str) -> tuple[pafs.FileSystem, str]:
    """The file system behind `scheme://host`, and the path that it gives to that root."""
    if not root:
        return pafs.LocalFileSystem(), ""
    try:
        # Given outright, so that a bucket's region is never asked of AWS when the store is another.
        if root.startswith("s3://") and (endpoint := os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")):
            return pafs.S3FileSystem(endpoint_override=endpoint), root.removeprefix("s3://")
        file_system, path = pafs.FileSystem.from_uri(root)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{root}: cannot reach this store ({error}). Check the address and credentials.") from None
    return file_system, path.rstrip("/")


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
            return cls("" if scheme == "file" else f"{scheme}://{host}", posixpath.normpath(path or "/"))
        return cls("", os.path.abspath(os.path.join(folder, os.path.expanduser(text))))

    def __str__(self) -> str:
        return self.root + self.path

    def __truediv__(self, name: str) -> "Location":
        return Location(self.root, posixpath.join(self.path, name))

    @property
    def is_local(self) -> bool:
        return not self.root

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.root, posixpath.dirname(self.path))

    @property
    def _store(self) -> pafs.FileSystem:
        return _file_system(self.root)[0]

    @property
    def _key(self) -> str:
        return (_file_system(self.root)[1] + self.path).rstrip("/") or "/"

    def real(self) -> "Location":
        """The same place with its links followed."""
        return Location("", os.path.realpath(self.path)) if self.is_local else self

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place or lies below it."""
        return other.root == self.root and f"{other.path}/".startswith(self.path.rstrip("/") + "/")

    def info(self) -> pafs.FileInfo:
        return self._store.get_file_info(self._key)

    def exists(self) -> bool:
        return self.info().type != pafs.FileType.NotFound

    def entries(self, recursive: bool = True) -> dict[str, pafs.FileInfo]:
        """The files and folders below this folder, by relative name, in order."""
        found = self._store.get_file_info(pafs.FileSelector(self._key, allow_not_found=True, recursive=recursive))
        return dict(sorted((info.path[len(self._key) :].lstrip("/"), info) for info in found))

    def files(self) -> dict[str, pafs.FileInfo]:
        return {name: info for name, info in self.entries().items() if info.is_file}

    def open(self) -> pa.NativeFile:
        return self._store.open_input_file(self._key)

    def read(self) -> bytes:
        with self._store.open_input_stream(self._key, compression=None) as file:
            return file.read()

    def make_folder(self) -> None:
        if self.is_local:  # An object store has no folders.
            os.makedirs(self.path, exist_ok=True)

    @contextmanager
    def _attempt(self, sync: bool = True) -> Iterator["Location"]:
        """A name of this attempt's own, whose file is moved into place if all goes well."""
        self.parent.make_folder()
        attempt = self.parent / f"{ATTEMPT_PREFIX}{uuid.uuid4().hex}"
        try:
            yield attempt
            if sync:
                attempt.sync()
            else:
                attempt._start_sync()
            attempt.move_to(self)
        except BaseException:
            with suppress(OSError):
                attempt.delete()
            raise

    @contextmanager
    def create(self, sync: bool = True) -> Iterator[pa.NativeFile]:
        """A file that appears whole or not at all, however many attempts write it at once.

        Without `sync` the caller does not wait for the disk, and someone must call `sync` before relying on the file.
        """
        with self._attempt(sync) as attempt, self._store.open_output_stream(attempt._key, compression=None) as file:
            yield file

    @contextmanager
    def create_by_path(self) -> Iterator[str]:
        """As `create`, for a library that writes only to a local path."""
        if self.is_local:
            with self._attempt() as attempt:
                yield attempt.path
            return
        with tempfile.TemporaryDirectory(prefix="keyfold-") as folder:
            local = Location.parse(folder) / self.name
            yield local.path
            local.copy_to(self)

    def sync(self) -> None:
        """Waits until a file or folder is on the disk, where a power cut cannot undo it."""
        if self.is_local:
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _start_sync(self) -> None:
        """On Linux this advice starts the writing, and drops nothing that is not written yet."""
        if self.is_local and hasattr(os, "posix_fadvise"):
            with open(self.path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def sync_all(self) -> None:
        """As `sync`, for this folder and all that is below it."""
        for folder, _, files in os.walk(self.path) if self.is_local else ():
            for name in [*files, ""]:
                with suppress(FileNotFoundError):  # A task's attempt that lost to another, and is being removed.
                    (Location("", folder) / name).sync()

    def write(self, content: bytes) -> None:
        with self.create() as file:
            file.write(content)

    def copy_to(self, destination: "Location") -> None:
        with self.open() as source, destination.create() as file:
            file.upload(source)

    def move_to(self, destination: "Location") -> None:
        self._store.move(self._key, destination._key)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._store.delete_file(self._key)

    def delete_if_empty(self) -> None:
        with suppress(OSError):
            if self.is_local:
                os.rmdir(self.path)
            elif not self.entries(recursive=False):  # What is left is the marker that stands for a folder.
                self._store.delete_dir(self._key)
