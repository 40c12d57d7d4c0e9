"""The catalog through which an Iceberg table is committed, and its files. Import it only with pyiceberg."""

import io
import os
import re
import uuid
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.io import PY_IO_IMPL, FileIO, InputFile, InputStream, OutputFile, OutputStream
from pyiceberg.serializers import FromInputFile, ToOutputFile
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.update import update_table_metadata
from pyiceberg.utils.config import Config

from keyfold.io.lakes.iceberg import catalog_and_name, current_metadata_file
from keyfold.io.lakes.roots import CATALOG_SCHEME, METADATA_FILE
from keyfold.io.lakes.snapshot import located
from keyfold.io.lakes.writing import unwritable
from keyfold.io.location import ATTEMPT_PREFIX, Location

_DISK = Location("", "/")
_OF_FOLDER = re.compile(r"v(\d+)(\..*)")  # The name of a metadata file of a table that has no catalog.


class _Upload(io.BytesIO):
    """A file that appears whole when it is closed."""

    def __init__(self, file: Location) -> None:
        super().__init__()
        self._file = file

    def close(self) -> None:
        if not self.closed:
            content = self.getvalue()
            super().close()
            self._file.write(content)
            self._file.parent.sync()


class _File(InputFile, OutputFile):
    def __len__(self) -> int:
        return int(located(self.location, _DISK).info().size)

    def exists(self) -> bool:
        return located(self.location, _DISK).exists()

    def open(self, seekable: bool = True) -> InputStream:
        stream: InputStream = located(self.location, _DISK).open()
        return stream

    def create(self, overwrite: bool = False) -> OutputStream:
        return _Upload(located(self.location, _DISK))

    def to_input_file(self) -> InputFile:
        return self


class Files(FileIO):
    """Has pyiceberg read and write through keyfold's file systems, with their credentials and retries."""

    def new_input(self, location: str) -> InputFile:
        return _File(location)

    def new_output(self, location: str) -> OutputFile:
        return _File(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        located(location if isinstance(location, str) else location.location, _DISK).delete()


def catalog_of(address: Location) -> tuple[Catalog, Any]:
    """The catalog, and the table's name in it. `address` is a name in a catalog, or the table's folder."""
    if address.root.startswith(CATALOG_SCHEME):
        catalog, name = catalog_and_name(address)
        return _loaded(catalog), name
    if _OF_FOLDER.fullmatch((current := current_metadata_file(address)).name):
        return _FolderCatalog(address), (address.name,)
    table_id = FromInputFile.table_metadata(_File(str(current))).table_uuid
    for catalog_name in Config().get_known_catalogs():
        with suppress(Exception):  # One that is out of reach is not the table's, or else the message below helps.
            found = _loaded(catalog_name)
            names = (name for space in found.list_namespaces() for name in found.list_tables(space))
            for each in (name for name in names if address.name.lower().startswith(name[-1].lower())):
                if found.load_table(each).metadata.table_uuid == table_id:
                    return found, each
            found.close()
    reason = "belongs to a catalog, which would not see a commit that is made by its path"
    remedy = "Name it as iceberg://CATALOG/namespace.table, or as table:NAME on Spark."
    raise unwritable(f"the Iceberg table {address}", reason, remedy)


def _loaded(name: str) -> Catalog:
    return load_catalog(name, **{PY_IO_IMPL: f"{__name__}.{Files.__name__}"})


class _FolderCatalog(NoopCatalog):
    """For a table of Iceberg's Hadoop catalog. Whoever creates the metadata file with the next number has committed."""

    def __init__(self, folder: Location) -> None:
        super().__init__("folder")
        self._folder = folder

    def load_table(self, identifier: Any) -> Table:
        file = str(current_metadata_file(self._folder))
        metadata = FromInputFile.table_metadata(_File(file))
        if located(metadata.location, _DISK).real() != self._folder.real():
            reason = f"was made in {metadata.location}, where its files would go"
            raise unwritable(f"the Iceberg table {self._folder}", reason, "Name that folder.")
        return Table(identifier, metadata, file, Files(), self)

    def commit_table(self, table: Table, requirements: Any, updates: Any) -> CommitTableResponse:
        current = self.load_table(table.name())
        for requirement in requirements:
            requirement.validate(current.metadata)
        metadata = update_table_metadata(current.metadata, updates, metadata_location=current.metadata_location)
        name = _OF_FOLDER.fullmatch(located(current.metadata_location, _DISK).name)
        assert name
        folder, number = self._folder / "metadata", int(name[1]) + 1
        attempt, file = folder / f"{ATTEMPT_PREFIX}{uuid.uuid4().hex}", folder / f"v{number}{name[2]}"
        ToOutputFile.table_metadata(metadata, _File(str(attempt)))
        try:
            if ".gz" in file.name:
                attempt.write(pa.compress(attempt.read(), "gzip", asbytes=True))
            if not _create(file, attempt):
                raise CommitFailedException(f"{file} exists")
        finally:
            attempt.delete()
        self.point_at(number)
        return CommitTableResponse(metadata=metadata, **{"metadata-location": str(file)})

    def point_at(self, number: int) -> None:
        """Some readers go by this hint alone."""
        (self._folder / "metadata/.version-hint.text.crc").delete()  # Hadoop's checksum of the old one.
        (self._folder / "metadata/version-hint.text").write(str(number).encode())


def finish_commit(table: Table) -> None:
    """What is left to do if a run was killed just after its commit."""
    name = _OF_FOLDER.fullmatch(located(table.metadata_location, _DISK).name)
    if isinstance(table.catalog, _FolderCatalog) and name:
        table.catalog.point_at(int(name[1]))


def unlisted_metadata(table: Table | None, folder: Location, token: uuid.UUID) -> list[Location]:
    """A catalog writes a commit's metadata file first, and may never come to point at it."""
    number = table.metadata_location.rpartition("/")[2].partition("-")[0] if table else ""
    names = [name for name in (folder / "metadata").entries(recursive=False) if METADATA_FILE.search(name)]
    files = [folder / "metadata" / name for name in names if name >= number and not _OF_FOLDER.fullmatch(name)]
    return [f for f in files if str(token) in FromInputFile.table_metadata(_File(str(f))).properties.values()]


def _create(file: Location, source: Location) -> bool:
    """Unless it exists."""
    if not file.is_local:
        return file.write_if(source.read(), lambda found: found is None)
    try:
        os.link(source.path, file.path)
    except FileExistsError:
        return False
    file.parent.sync()
    return True
