"""Tables in Spark's catalog, as `table:db.name`.

A parquet, Delta or Iceberg table is read in place. Spark copies any other to parquet, and again when it has changed.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

from keyfold.errors import InputError
from keyfold.io.catalog_files import files_in_place
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.parquet import read_footer
from keyfold.io.sources import ReadTable, SourceFile, plain_files
from keyfold.io.spark_calls import configured, failures_explained
from keyfold.io.spark_types import quoted

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

PREFIX = "table:"
_TIME_FORMAT = "yyyy-MM-dd HH:mm:ss.SSSSSS"
EXACT_TIMES = {"timestampFormat": _TIME_FORMAT, "timestampNTZFormat": _TIME_FORMAT, "timeZone": "UTC"}  # For to_json.
_WRITING = {
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",  # The default, INT96, loses that it is an instant.
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",  # Spark 3.5 would refuse a date such as 0001-01-01.
}
_STORED_AS = {
    **dict.fromkeys(["void", "interval"], "CAST({} AS STRING)"),
    **dict.fromkeys(["geometry", "geography"], "st_asbinary({})"),
}


def is_table(source: str) -> bool:
    return source.startswith(PREFIX)


def table_files(spark: "SparkSession", source: str, staged: Location, read: ReadTable) -> list[SourceFile]:
    """The table's own files, or else those of its copy in `staged`."""
    from pyspark.errors import AnalysisException, PySparkValueError

    name = source.removeprefix(PREFIX).strip()
    with failures_explained():
        with suppress(AnalysisException):  # A session remembers a table's files. The copy reports a wrong name.
            spark.catalog.refreshTable(name)
        try:
            return files_in_place(spark, name, read) or plain_files(_copy(spark, name, staged))
        except PySparkValueError as error:
            if "CANNOT_PARSE_DATATYPE" not in str(error):
                raise
            raise InputError(
                f'the table "{name}" has a column of a type that pyspark does not know ({error}). '
                "Name a view that casts the column or leaves it out."
            ) from None


def _copy(spark: "SparkSession", name: str, staged: Location) -> Location:
    from pyspark.errors import AnalysisException

    try:
        rows = _storable(spark.table(name))
        count, checksum = count_and_checksum(rows)
        folder = staged / f"{digest(name, rows.schema.json(), count, checksum)}-table"
        if _rows_in(folder) != count:
            write_rows(rows, folder)
    except AnalysisException as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f'Spark cannot read the table "{name}": {cause}{_hive_hint(spark)}') from None
    if _rows_in(folder) != count:
        raise InputError(
            f'the copy of the table "{name}" in {folder} does not have its {count:,} rows. '
            "Write to a place that all machines share, and at a time when the table does not change."
        )
    return folder


def write_rows(rows: "DataFrame", folder: Location) -> None:
    with configured(rows.sparkSession, _WRITING):
        _storable(rows).write.mode("overwrite").parquet(for_spark(folder))


def _hive_hint(spark: "SparkSession") -> str:
    setting = "spark.sql.catalogImplementation"
    is_on = spark.conf.get(setting, "in-memory") == "hive"
    return "" if is_on else f"\nIf it is in a Hive metastore, give Spark the setting {setting}=hive."


def _rows_in(folder: Location) -> int | None:
    """As the driver sees them; None if there is no copy. Spark moves only whole files into the folder."""
    files = [folder / name for name in folder.entries(recursive=False) if name.endswith(".parquet")]
    return sum(group.rows for file in files for group in read_footer(file).row_groups) if files else None


def for_spark(folder: Location) -> str:
    """To Spark a bare path is on the cluster's default file system, and S3 is s3a."""
    return f"file://{folder.path}" if folder.is_local else str(folder).replace("s3://", "s3a://", 1)


def _storable(rows: "DataFrame") -> "DataFrame":
    """Spark cannot write or hash some types, such as the void of a view's `NULL AS note`."""
    from pyspark.sql import functions

    casts = {
        name: functions.expr(_STORED_AS[kind].format(quoted(name)))
        for name, type_ in rows.dtypes
        if (kind := type_.partition("(")[0]) in _STORED_AS
    }
    return rows.withColumns(casts) if casts else rows


def count_and_checksum(rows: "DataFrame") -> tuple[int, str]:
    """Of the rows themselves. A view or a lakehouse table can change while its list of files does not."""
    from pyspark.sql import functions

    row_hash = functions.xxhash64(functions.to_json(functions.struct("*"), EXACT_TIMES))
    hashes = rows.select(row_hash.cast("decimal(38, 0)").alias("hash"))
    count, checksum = hashes.agg(functions.count("*"), functions.sum("hash")).collect()[0]
    return count, str(checksum)
