"""Spark frames. Executors write and read their rows, and the driver sees only counts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from keyfold.api.frames.parts import Frame, Schema, parts_in, shown
from keyfold.config.job import Data
from keyfold.errors import InputError
from keyfold.io import catalog
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.parquet import part_name
from keyfold.io.sources import SourceFile, plain_files
from keyfold.io.spark_calls import failures_explained
from keyfold.io.spark_types import quoted

_PLACE = "_metadata.file_name", "_metadata.row_index"


class SparkFrame(Frame):
    spark: SparkSession

    def write(self, folder: Location, schema: Schema) -> list[SourceFile]:
        with failures_explained():
            catalog.write_rows(self.native, folder)
        # Spark's names start with the partition's number, which may outgrow its five digits.
        if not (written := sorted(parts_in(folder), key=lambda file: int(file.name.split("-")[1]))):
            raise InputError(f"the driver does not see what Spark wrote to {folder}. Set `output` to a shared place.")
        for number, file in enumerate(written):
            file.move_to(folder / part_name(number))
        return [replace(file, is_frame=True, called=self.called) for file in plain_files(folder)]

    def fingerprint(self, parts: Sequence[SourceFile]) -> str:
        with failures_explained():
            rows = self.spark.read.parquet(catalog.for_spark(parts[0].location.parent))
            return digest(rows.schema.json(), catalog.count_and_checksum(rows.select("*", *_PLACE)))

    def read(self, folder: Location, data: Data, whole: Location | None = None, places: Any = None) -> DataFrame:
        return self.read_alone(folder)

    def read_alone(self, folder: Location) -> DataFrame:
        # Spark reads files by size, not by name. It drops the sort from a query whose result has no order.
        rows = self.spark.read.parquet(catalog.for_spark(folder))
        return rows.orderBy(*_PLACE).select(*map(quoted, shown(rows.columns)))
