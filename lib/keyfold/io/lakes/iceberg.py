"""The live files of an Iceberg table, as pyiceberg reads them from its manifests. Import it only with pyiceberg."""

import gzip
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import ServerError, ServiceUnavailableError
from pyiceberg.io import PY_IO_IMPL, FileIO, InputFile, InputStream, OutputFile
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntry
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.table.snapshots import Operation
from pyiceberg.transforms import IdentityTransform

from keyfold.errors import InputError, KeyfoldError
from keyfold.io.arrays import raw
from keyfold.io.file_systems.base import AccessError, StoreError
from keyfold.io.lakes.iceberg_deletes import DataFiles
from keyfold.io.lakes.iceberg_schema import arrow_schema, for_pyiceberg
from keyfold.io.lakes.overlay import FIELD_ID, Overlay, Positions, as_text, has_text_form, pack
from keyfold.io.lakes.roots import METADATA_FILE
from keyfold.io.lakes.snapshot import Lineage, LiveFile, Snapshot, located, unreadable
from keyfold.io.location import Location
from keyfold.io.parquet import opened

_DISK = Location("", "/")


class _File(InputFile):
    def __len__(self) -> int:
        return int(located(self.location, _DISK).info().size)

    def exists(self) -> bool:
        return located(self.location, _DISK).exists()

    def open(self, seekable: bool = True) -> InputStream:
        content = located(self.location, _DISK).read()
        if METADATA_FILE.search(self.location):
            content = _metadata_json(content)
            content = gzip.compress(content, 0) if self.location.endswith(".gz.metadata.json") else content
        stream: InputStream = pa.BufferReader(content)
        return stream


class _Files(FileIO):
    """Has pyiceberg read through keyfold's file systems, with their credentials and retries."""

    def new_input(self, location: str) -> InputFile:
        return _File(location)

    def new_output(self, location: str) -> OutputFile:
        raise NotImplementedError("keyfold only reads tables")

    def delete(self, location: str | InputFile | OutputFile) -> None:
        raise NotImplementedError("keyfold only reads tables")


def from_folder(root: Location) -> Snapshot:
    with explained(root):
        return _snapshot(_metadata(current_metadata_file(root)))


def from_metadata_file(file: Location) -> Snapshot:
    with explained(file):
        return _snapshot(_metadata(file))


def catalog_and_name(address: Location) -> tuple[str, str]:
    """`iceberg://CATALOG/namespace.table`, where pyiceberg's own configuration describes the catalog."""
    catalog, name = address.root.partition("://")[2], address.path.strip("/").replace("/", ".")
    if not catalog or not name:
        raise InputError(f"{address} names no table. Write iceberg://CATALOG/namespace.table.")
    return catalog, name


def from_catalog(address: Location) -> Snapshot:
    catalog, name = catalog_and_name(address)
    with explained(address), load_catalog(catalog, **{PY_IO_IMPL: f"{__name__}.{_Files.__name__}"}) as tables:
        if session := getattr(tables, "_session", None):  # A REST catalog sends the metadata. Others name its file.
            session.hooks["response"].append(_mend_metadata)
        return _snapshot(tables.load_table(name).metadata)


def _mend_metadata(response: Any, **_: object) -> None:
    if response.ok and "metadata" in (answer := response.json()):
        response._content = json.dumps(answer | {"metadata": for_pyiceberg(answer["metadata"])}).encode()


@contextmanager
def explained(table: Location, verb: str = "read") -> Iterator[None]:
    try:
        yield
    except (KeyfoldError, StoreError, AccessError, MemoryError):
        raise
    except (ServerError, ServiceUnavailableError) as error:
        raise unreadable(f"the Iceberg table {table}", ConnectionError(error)) from None
    except Exception as error:  # pyiceberg's errors have no common base, and each kind of catalog adds its driver's.
        raise unreadable(
            f"the Iceberg table {table}", error, f"Check its name and the right to {verb} it.", verb
        ) from None


def _metadata(file: Location) -> TableMetadata:
    return TableMetadataUtil.parse_raw(_metadata_json(file.read()).decode())


def _metadata_json(stored: bytes) -> bytes:
    text = gzip.decompress(stored) if stored.startswith(b"\x1f\x8b") else stored
    return json.dumps(for_pyiceberg(json.loads(text))).encode()


def current_metadata_file(root: Location) -> Location:
    """The one with the highest number. A Hadoop table's `version-hint.text` may lag behind it."""
    numbered = defaultdict(list)
    for name in (root / "metadata").entries(recursive=False):
        if METADATA_FILE.search(name) and (number := re.match(r"v?(\d+)[-.]", name)):
            numbered[int(number[1])].append(root / "metadata" / name)
    # A commit that lost a race leaves a second file with its number. So does an earlier table in the same folder.
    twins = next((files for _, files in sorted(numbered.items()) if len(files) > 1), [])
    if not numbered or len(numbered[max(numbered)]) > 1 or len({_metadata(file).table_uuid for file in twins}) > 1:
        raise InputError(
            f"the files in {root / 'metadata'} do not show which state of the Iceberg table is current. "
            "Name its metadata file, or name it through its catalog as iceberg://CATALOG/namespace.table."
        )
    return numbered[max(numbered)][0]


def _snapshot(metadata: TableMetadata) -> Snapshot:
    root, current, files = located(metadata.location, _DISK), metadata.current_snapshot(), _Files()
    with ThreadPoolExecutor(8) as pool:
        manifests = current.manifests(files) if current else []
        entries = [
            e for found in pool.map(lambda manifest: manifest.fetch_manifest_entry(files), manifests) for e in found
        ]
        _ensure_readable(entries, metadata, root)
        delete_files = {
            entry.data_file.file_path: entry
            for entry in entries
            if entry.data_file.content == DataFileContent.POSITION_DELETES and not _unreadable_kind(entry.data_file)
        }
        deletes = defaultdict(list)
        for entry, by_file in zip(delete_files.values(), pool.map(_deleted, delete_files.values()), strict=True):
            for path, positions in by_file.items():
                deletes[path].append((entry.sequence_number or 0, positions))
    schema = arrow_schema(metadata)
    partition_columns = {spec_id: _partition_columns(spec.fields, schema) for spec_id, spec in metadata.specs().items()}
    replacing = {s.snapshot_id for s in metadata.snapshots if s.summary and s.summary.operation == Operation.REPLACE}
    live, lineages = [], {}
    for entry in entries:
        if (file := entry.data_file).content == DataFileContent.DATA:
            added = entry.sequence_number or 0
            removed = [found for since, found in deletes.get(file.file_path, ()) if since >= added]
            values = {c.name: as_text(file.partition[place], c.type) for place, c in partition_columns[file.spec_id]}
            overlay = Overlay(schema, values, pack(np.concatenate(removed)) if removed else b"")
            live.append(LiveFile(located(file.file_path, root), file.file_size_in_bytes, added, overlay))
            if entry.snapshot_id in replacing:
                lineages[live[-1].location] = Lineage.REWRITTEN
    name = f"Iceberg snapshot {metadata.current_snapshot_id}"
    return Snapshot(root, str(metadata.table_uuid), name, live, lineages)


def _unreadable_kind(file: DataFile) -> str | None:
    if file.content == DataFileContent.EQUALITY_DELETES:
        return "equality delete"
    if file.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
        return file.file_format.value
    return "encrypted" if file.key_metadata else None


def _ensure_readable(entries: Sequence[ManifestEntry], metadata: TableMetadata, root: Location) -> None:
    """A delete file may stay listed long after a compaction has rewritten all that it applied to."""
    data = DataFiles([entry for entry in entries if entry.data_file.content == DataFileContent.DATA], metadata)
    for entry in entries:
        is_data = entry.data_file.content == DataFileContent.DATA
        if (kind := _unreadable_kind(entry.data_file)) and (is_data or data.may_lose_rows_to(entry)):
            raise InputError(
                f"the Iceberg table {root} has {kind} files, which keyfold cannot read in place. "
                f"{'Name it' if is_data else 'Compact all its files, or name it'} as table:NAME on Spark."
            )


def _deleted(entry: ManifestEntry) -> dict[str, Positions]:
    """The positions that a delete file or a file of deletion vectors removes from each data file."""
    location = located(entry.data_file.file_path, _DISK)
    if entry.data_file.file_format == FileFormat.PUFFIN:
        vectors = deletion_vectors_from_puffin_file(PuffinFile(location.read()))
        return {vector.referenced_data_file: raw(vector.to_vector().combine_chunks()) for vector in vectors}
    with opened(location, read_dictionary=["file_path"]) as file:
        rows = file.read(["file_path", "pos"]).unify_dictionaries()
    grouped = rows.group_by("file_path", use_threads=False).aggregate([("pos", "list")])
    return {
        path.as_py(): raw(positions.values)
        for path, positions in zip(grouped["file_path"], grouped["pos_list"], strict=True)
    }


def _partition_columns(spec: Sequence[Any], schema: pa.Schema) -> list[tuple[int, pa.Field]]:
    """The columns whose very values are partition values, each with its place among those."""
    by_id = {int(column.metadata[FIELD_ID]): column for column in schema if has_text_form(column.type)}
    return [
        (place, by_id[part.source_id])
        for place, part in enumerate(spec)
        if isinstance(part.transform, IdentityTransform) and part.source_id in by_id
    ]
