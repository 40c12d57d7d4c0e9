"""Tables in Spark's catalog, as `table:db.name`. Spark copies one to parquet, and again only when it has changed."""

from typing import TYPE_CHECKING

from keyfold.errors import InputError
from keyfold.io.digest import digest
from keyfold.io.location import Location

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

PREFIX = "table:"


def is_table(source: str) -> bool:
    return source.startswith(PREFIX)


def stage_table(spark: "SparkSession", source: str, staged: Location) -> Location:
    from pyspark.errors import AnalysisException

    name = source.removeprefix(PREFIX).strip()
    try:
        rows = spark.table(name)
        folder = staged / f"{digest(name, rows.schema.json(), _checksum(rows))}-table"
    except AnalysisException as error:
        raise InputError(f'Spark cannot read the table "{name}": {str(error).splitlines()[0]}') from None
    if not (folder / "_SUCCESS").exists():
        # To Spark a bare path is on the cluster's default file system, and S3 is s3a.
        uri = f"file://{folder.path}" if folder.is_local else str(folder).replace("s3://", "s3a://", 1)
        rows.write.mode("overwrite").parquet(uri)
        if not (folder / "_SUCCESS").exists():
            (folder / "_SUCCESS").write(b"")
    return folder


def _checksum(rows: "DataFrame") -> str:
    """Of the rows themselves. A view or a lakehouse table can change while its list of files does not."""
    from pyspark.sql import functions

    exact_times = dict.fromkeys(["timestampFormat", "timestampNTZFormat"], "yyyy-MM-dd HH:mm:ss.SSSSSS")
    row_hash = functions.xxhash64(functions.to_json(functions.struct("*"), exact_times))
    hashes = rows.select(row_hash.cast("decimal(38, 0)").alias("hash"))
    return str(tuple(hashes.agg(functions.count("*"), functions.sum("hash")).collect()[0]))
