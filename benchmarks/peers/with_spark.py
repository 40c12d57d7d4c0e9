"""Features by key in Spark SQL."""

import functools
import os

from pyspark.sql import SparkSession

from benchmarks.peers import asks, sql

SETTINGS = {
    "spark.driver.memory": "12g",
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
    "spark.sql.autoBroadcastJoinThreshold": "200m",
    "spark.sql.codegen.maxFields": "300",
}


def features(job_file: str, out: str) -> None:
    job, spark = asks.read(job_file), SparkSession.builder.master("local[*]").config(map=SETTINGS).getOrCreate()
    reader = spark.read.format("csv" if job.is_csv else "parquet").options(header=True, inferSchema=True)
    parts = [reader.load(os.path.dirname(files[0])) for files in job.files.values()]
    rows = functools.reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), parts).fillna({"fold": -1})
    (rows.cache() if job.is_csv else rows).createTempView("rows")
    spark.sql(sql.query(job, rows.count())).write.mode("overwrite").parquet(out)
