"""Folders that a call needs only for a while, in memory or on a disk."""

import os
import tempfile
import uuid
import weakref
from typing import NoReturn, Self

import pyarrow as pa

from keyfold.io.location import Location
from keyfold.io.memory import MemoryFolder
from keyfold.io.parquet import write_table
from keyfold.store import pruning

_until_exit: set["Scratch"] = set()


class Scratch:
    """A new folder, by default a temporary one. It is removed when it is closed or nothing refers to it, or at exit."""

    def __init__(self, within: Location | None = None) -> None:
        self.folder = within / uuid.uuid4().hex if within else Location.parse(tempfile.mkdtemp(prefix="keyfold-"))
        self._remove = weakref.finalize(self, _remove, self.folder, os.getpid())
        self._copy: Scratch | None = None

    @classmethod
    def in_memory(cls) -> Self:
        return cls(MemoryFolder.new())

    @property
    def is_closed(self) -> bool:
        return not self._remove.alive

    def lasting_path(self, place: Location) -> Location:
        """A path at which other programs can read `place`, a file or folder in this one, until `close` or exit.

        What is in memory is written to a temporary folder now.
        """
        if not self.folder.is_memory:
            _until_exit.add(self)
            return place
        if not place.exists():  # No folder is made for what is gone.
            return place
        self._copy = self._copy or Scratch()
        copy = self._copy.lasting_path(self._copy.folder / place.path.removeprefix(f"{self.folder.path}/"))
        for source, destination in [(place / name, copy / name) for name in place.files()] or [(place, copy)]:
            if destination.exists():  # A run's files never change.
                continue
            if isinstance(source, MemoryFolder) and isinstance(source.get(), pa.Table):
                write_table(source.get(), destination)
            else:
                source.copy_to(destination)
        return copy

    def close(self) -> None:
        _until_exit.discard(self)
        self._remove()
        if self._copy:
            self._copy.close()

    def __enter__(self) -> Location:
        return self.folder

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("this result is temporary, and cannot be pickled. To keep one, run the job with an `output`.")


def _remove(folder: Location, owner: int) -> None:
    if os.getpid() == owner:  # A forked child's copy does not own it.
        pruning.remove(folder, ".*")
