"""Recognises the folder of a Delta, Iceberg or Hudi table. Such a folder also holds files of deleted rows."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pyarrow.fs as pafs

from keyfold.errors import InputError
from keyfold.io.lakes.snapshot import Snapshot, needing
from keyfold.io.location import Location

CATALOG_SCHEME = "iceberg://"
DELTA_SCHEME = "delta://"  # Before the path of a table to write to, which need not exist.
METADATA_FILE = re.compile(r"\.metadata\.json(\.gz)?$")
MARKERS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}


@dataclass(frozen=True)
class TableRoot:
    location: Location
    format: str
    time_zone: str | None = None  # Of the Spark session that names the table.

    def __str__(self) -> str:
        return f"the {self.format} table {self.location}"

    def read(self) -> Snapshot:
        """The table as it is now. An Iceberg table's `location` may also be a metadata file, or a name in a catalog."""
        if self.format == "Delta":
            from keyfold.io.lakes import delta

            return delta.read_snapshot(self.location, self.time_zone)
        if self.format != "Iceberg":
            raise InputError(f"the files of {self} include deleted rows. Name it as table:NAME on Spark.")
        with needing("iceberg", self):
            from keyfold.io.lakes import iceberg
        if self.location.root.startswith(CATALOG_SCHEME):
            return iceberg.from_catalog(self.location)
        is_file = METADATA_FILE.search(self.location.name)
        return iceberg.from_metadata_file(self.location) if is_file else iceberg.from_folder(self.location)


def named_table(source: Location) -> TableRoot | None:
    """The Iceberg table that `source` names by its catalog or its metadata file."""
    is_named = source.root.startswith(CATALOG_SCHEME) or METADATA_FILE.search(source.name)
    return TableRoot(source, "Iceberg") if is_named else None


def table_around(folder: Location) -> TableRoot | None:
    """The nearest table whose folder is `folder` or lies above it."""
    folders = [folder.real()]
    while folders[-1].parent != folders[-1]:
        folders.append(folders[-1].parent)
    return first_table(folder / marker for folder in folders for marker in MARKERS)


def first_table(markers: Iterable[Location]) -> TableRoot | None:
    """Of places named as in `MARKERS`, the first that does hold a table's log."""
    if not (markers := list(markers)):
        return None
    with ThreadPoolExecutor(16) as pool:
        found = (map if markers[0].is_local else pool.map)(_table_of, markers)
        return next(filter(None, found), None)


def _table_of(marker: Location) -> TableRoot | None:
    with suppress(PermissionError, NotADirectoryError):  # A user may have the right to read only the folders below.
        is_log = marker.info().type == pafs.FileType.Directory
        if is_log and marker.name == "metadata":
            is_log = any(map(METADATA_FILE.search, marker.entries(recursive=False)))
        return TableRoot(marker.parent, MARKERS[marker.name]) if is_log else None
    return None
