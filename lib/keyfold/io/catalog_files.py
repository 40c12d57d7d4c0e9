"""Asks Spark where a catalog table's files are, so that a parquet, Delta or Iceberg table can be read in place."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pyarrow as pa

from keyfold.errors import InputError
from keyfold.io import spark_types
from keyfold.io.file_systems.base import AccessError
from keyfold.io.lakes.overlay import Overlay, as_text, has_text_form, schema_digest, table_field, with_stored_names
from keyfold.io.lakes.roots import TableRoot, table_around
from keyfold.io.lakes.snapshot import Snapshot, located
from keyfold.io.location import Location
from keyfold.io.parquet import footer_of
from keyfold.io.sources import ReadTable, SourceFile, below, find_files, live_files

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

PLAIN_NAME = re.compile(r"(`[^`]+`|\w+)(\.(`[^`]+`|\w+))*")
_DETAILS = "# Detailed Table Information"
_DISK = Location("", "/")
# Only Spark applies these, so the table's files alone would give other rows.
_ACCESS_RULES = {"Row Filter", "# Column Masks"}


def files_in_place(spark: "SparkSession", name: str, read_table: ReadTable) -> list[SourceFile]:
    """No files for a view, for another format, and for files that keyfold cannot read. Spark must read those."""
    from pyspark.errors import AnalysisException

    def read(table: TableRoot) -> Snapshot:
        return read_table(replace(table, time_zone=spark.conf.get("spark.sql.session.timeZone")))

    facts: Mapping[str, str] = {}
    with suppress(AnalysisException):
        facts = details(spark, name)
    if "Location" not in facts:
        return []
    provider, folder = facts.get("Provider", "").lower(), located(unquote(facts["Location"]), _DISK)
    if provider not in ("delta", "iceberg") and (files := _lake_unknown_to_spark(facts, folder, read)):
        return files
    with suppress(InputError, AccessError, AnalysisException):
        if provider == "delta":
            files = live_files(read(table := TableRoot(folder, "Delta")), table)
        elif provider == "iceberg":
            newest = spark.table(f"{name}.metadata_log_entries").select("file").collect()[-1]
            files = live_files(read(table := TableRoot(located(newest[0], _DISK), "Iceberg")), table)
        elif provider == "parquet" or "ParquetHiveSerDe" in facts.get("Serde Library", ""):
            partitions = [column.name for column in spark.catalog.listColumns(name) if column.isPartition]
            files = _parquet_files(spark.table(name), partitions, folder)
        else:
            files = []
        if files:
            footer_of(files[0])  # Spark may have credentials that keyfold lacks.
        return files
    return []


def details(spark: "SparkSession", name: str) -> dict[str, str]:
    """What the catalog says of a table. Nothing, if only Spark can tell its rows."""
    if not PLAIN_NAME.fullmatch(name):  # The name goes into a query.
        return {}
    described = [(row[0], row[1]) for row in spark.sql(f"DESCRIBE TABLE EXTENDED {name}").collect()]
    headings = [heading for heading, _ in described]
    if _DETAILS not in headings or _ACCESS_RULES.intersection(headings):
        return {}
    return dict(described[headings.index(_DETAILS) :])


def _lake_unknown_to_spark(facts: Mapping[str, str], folder: Location, read: ReadTable) -> list[SourceFile]:
    """The live files of a Delta or Iceberg table that Spark takes for plain files, deleted rows and all."""
    if pointer := re.search(r"[\[ ]metadata_location=(.*?\.metadata\.json)", facts.get("Table Properties", "")):
        return find_files(located(pointer[1], _DISK), (), read)
    if (
        facts.get("Provider", "").lower() in ("parquet", "hive")
        and "hoodie" not in facts.get("InputFormat", "").lower()
    ):
        try:
            is_lake = bool(table_around(folder))
        except InputError:  # Only Spark can reach this store.
            return []
        return find_files(folder, (), read) if is_lake else []
    return []


def _parquet_files(rows: "DataFrame", partitions: list[str], root: Location) -> list[SourceFile]:
    """The catalog may put a partition anywhere, so Spark itself says which files it reads, and with which values."""
    from pyspark.sql import functions

    for facts in (column.metadata for column in rows.schema):
        if "EXISTS_DEFAULT" in facts or re.search(r"\bchar\(", facts.get("__CHAR_VARCHAR_TYPE_STRING", "")):
            return []  # Spark fills in or pads these values as it reads them.
    declared = rows.schema.jsonValue()
    refused = spark_types.refused_in(declared)
    types = {c["name"]: refused.get(c["name"]) or spark_types.arrow_type(c["type"]) for c in declared["fields"]}
    if any(type_ is None for type_ in types.values()):
        return []
    if not all(has_text_form(types[name]) or types[name] == pa.binary() for name in partitions):
        return []
    schema = pa.schema(
        table_field(name, with_stored_names(type_), [] if name in partitions else [name])
        for name, type_ in types.items()
    )
    # A Python timestamp from Spark is in the local zone, which is ambiguous once a year.
    values = [
        functions.unix_micros(value) if types[name] == pa.timestamp("us", "UTC") else value
        for name in partitions
        for value in [rows[spark_types.quoted(name)]]
    ]
    found = rows.where("_metadata.row_index = 0").select("_metadata.file_path", *values).collect()
    version, files = schema_digest(schema), []
    places = [located(unquote(row[0]), root) for row in found]
    with ThreadPoolExecutor(16) as pool:
        infos = list((map if root.is_local else pool.map)(Location.info, places))
    for row, place, info in zip(found, places, infos, strict=True):
        if not info.is_file:
            return []
        texts = {name: as_text(value, types[name]) for name, value in zip(partitions, row[1:], strict=True)}
        files.append(SourceFile.of(place, below(root, place), info).with_overlay(Overlay(schema, texts), version))
    return sorted(files, key=lambda file: file.name)
