"""One way to write a Delta or an Iceberg table, through the format's own Python library."""

import json
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import pyarrow as pa


def rows(start, stop, seed=0):
    random, ids = np.random.default_rng([start, seed]), np.arange(start, stop)
    x = random.normal(size=len(ids))
    keys = random.choice(["a", "b", "007"], len(ids))
    return pa.table({"id": ids, "k": keys, "x": x, "day": ids % 3, "y": (x + random.normal(size=len(ids)) > 0) * 1})


def by_id(table):
    return sorted(table.to_pylist(), key=lambda row: row["id"])


class DeltaWriter(AbstractContextManager):
    def __init__(self, folder):
        self.folder = self.data_folder = folder / "lake/t"

    def __exit__(self, *_):
        pass

    @property
    def table(self):
        from deltalake import DeltaTable

        return DeltaTable(self.folder)

    def _write(self, table, **options):
        from deltalake import write_deltalake

        write_deltalake(self.folder, table, **options)

    def create(self, table, partition_by=None):
        self._write(table, partition_by=partition_by)

    def append(self, table):
        self._write(table, mode="append")

    def append_with_new_columns(self, table):
        self._write(table, mode="append", schema_mode="merge")

    def overwrite(self, table):
        self._write(table, mode="overwrite")

    def delete(self, condition):
        self.table.delete(condition)

    def merge(self, table):
        merger = self.table.merge(table, "old.id = new.id", source_alias="new", target_alias="old")
        merger.when_matched_update_all().when_not_matched_insert_all().execute()

    def compact(self):
        assert self.table.optimize.compact()["numFilesRemoved"]

    def edit_log(self, version, change):
        """For what only Spark writes."""
        file = self.folder / f"_delta_log/{version:020}.json"
        file.write_text(change(file.read_text()))

    def vacuum(self):
        self.table.vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)

    def read(self):
        return pa.table(self.table.scan().read_all())

    def snapshot(self):
        return f"Delta version {self.table.version()}"


class IcebergWriter(AbstractContextManager):
    def __init__(self, folder):
        from pyiceberg.catalog import load_catalog

        self.folder = folder / "lake/t"
        self.data_folder = self.folder / "data"
        self.settings = {
            "type": "sql",
            "uri": f"sqlite:///{folder}/catalog.db",
            "warehouse": (folder / "lake").as_uri(),
        }
        self.catalog = load_catalog("shop", **self.settings)
        self.catalog.create_namespace("db")

    def __exit__(self, *_):
        self.catalog.close()

    def create(self, table, partition_by=None):
        self.table = self.catalog.create_table("db.t", table.schema, self.folder.as_uri())
        if partition_by:
            with self.table.update_spec() as spec:
                spec.add_identity(partition_by)
        self.append(table)

    def append(self, table):
        self.table.append(table)

    def append_with_new_columns(self, table):
        with self.table.update_schema() as schema:
            schema.union_by_name(table.schema)
        self.append(table)

    def overwrite(self, table):
        self.table.overwrite(table)

    def delete(self, condition):
        self.table.delete(condition)

    def commit_delete_file(self, file, content, partition=(), beside=None, **facts):
        """pyiceberg writes no delete files, but it commits any file that it is handed. `beside` are rows to add too."""
        from pyiceberg.io.pyarrow import _dataframe_to_data_files
        from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
        from pyiceberg.typedef import Record

        facts = {"file_format": FileFormat.PARQUET, "record_count": 1, "file_size_in_bytes": 1} | facts
        facts |= {"content": DataFileContent[content], "file_path": str(file), "partition": Record(*partition)}
        with self.table.transaction() as changes, changes.update_snapshot().fast_append() as commit:
            commit.append_data_file(DataFile.from_args(**facts))
            for data in _dataframe_to_data_files(self.table.metadata, beside, self.table.io) if beside else ():
                commit.append_data_file(data)

    def declare(self, *columns):
        """Adds columns in the specification's JSON, since pyiceberg lacks some types and defaults."""
        file = Path(self.table.metadata_location.removeprefix("file://"))
        metadata = json.loads(file.read_text())
        for number, column in enumerate(columns, 100):
            metadata["schemas"][-1]["fields"].append({"id": number, "required": False} | column)
        file.write_text(json.dumps(metadata))
        return metadata

    def merge(self, table):
        self.table.upsert(table, ["id"])

    def compact(self):
        """pyiceberg has no compaction. Writing the same rows again leaves the same files as one would."""
        self.overwrite(self.read())

    def vacuum(self):
        live = {task.file.file_path.rsplit("/", 1)[1] for task in self.table.scan().plan_files()}
        for file in list(self.data_folder.rglob("*.parquet")):
            if file.name not in live:
                file.unlink()

    def read(self):
        return self.table.scan().to_arrow()

    def snapshot(self):
        return f"Iceberg snapshot {self.table.current_snapshot().snapshot_id}"
