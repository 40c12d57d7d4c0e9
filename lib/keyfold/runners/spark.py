"""The Spark runner. Spark schedules, shuffles and retries rows of (partition, bytes), and never sees a data row."""

import itertools
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pyspark.sql import SparkSession

from keyfold.engine.kernels import own_code
from keyfold.engine.shuffle.job import Receipts, Result, Runner, ShuffleJob
from keyfold.io.spark_calls import configured, failures_explained
from keyfold.progress import Advance, Progress
from keyfold.registry import MODELS
from keyfold.runners import spark_worker
from keyfold.runners.settings import is_local

_shipped_to: weakref.WeakSet[SparkSession] = weakref.WeakSet()


@dataclass
class SparkRunner(Runner):
    """Takes a way to get the session, so that a faulty job is refused before Spark starts."""

    session: Callable[[], SparkSession]
    stop: Callable[[], None] = lambda: None  # A session that the caller brought is the caller's to stop.

    def release(self) -> None:
        self.stop()

    def spark(self) -> SparkSession:
        return self.session()

    @property
    def slots(self) -> int:
        spark = self.session()
        return spark.sparkContext.defaultParallelism if _is_classic(spark) else 8

    def run(self, shuffle: ShuffleJob, progress: Progress) -> Receipts:
        splits, buckets = shuffle.split_count, shuffle.bucket_count
        steps = [(spark_worker.summarise, splits), (spark_worker.merge, buckets), (spark_worker.attach, splits)]
        stages = [(partial(step, shuffle), tasks) for step, tasks in steps[: 3 if shuffle.attaches else 2]]
        return spark_worker.receipts(shuffle, self._collect(stages, "Running on Spark", progress))

    def map(self, task: Callable[[int], Result], count: int, title: str, progress: Progress) -> list[Result]:
        if not count:
            return []
        return spark_worker.results(count, self._collect([(partial(spark_worker.call, task), count)], title, progress))

    def _collect(
        self, stages: Sequence[tuple[spark_worker.Step, int]], title: str, progress: Progress
    ) -> spark_worker.Rows:
        """Runs one Spark job. A stage is a function and its number of tasks, and a shuffle lies between stages."""
        spark = self.session()
        _ship_code(spark)
        rows = spark.range(stages[0][1], numPartitions=stages[0][1])
        for number, (step, tasks) in enumerate(stages):
            # With the number of partitions given, adaptive execution does not fold them into fewer tasks.
            rows = rows.repartition(tasks, "shuffle_key") if number else rows
            addressees = stages[number + 1][1] if number + 1 < len(stages) else 1  # The last stage's is the driver.
            rows = rows.mapInArrow(partial(spark_worker.run_step, MODELS, step, addressees), spark_worker.SPARK_SCHEMA)
        with (
            failures_explained(),
            configured(spark, {"spark.sql.execution.arrow.maxRecordsPerBatch": str(spark_worker.CHUNKS_PER_BATCH)}),
            progress.stage(title, sum(tasks for _, tasks in stages)) as advance,
            _watching(spark, advance),
        ):
            return [row.asDict() for row in rows.collect()]


def _ship_code(spark: SparkSession) -> None:
    """Executors run the driver's own keyfold, whatever they have installed."""
    if spark in _shipped_to:
        return
    if not _is_classic(spark):
        spark.addArtifacts(str(own_code.zipped()), pyfile=True)
    elif not is_local(str(spark.sparkContext.master)) and not own_code.is_zipped():  # That came by --py-files.
        callers_path = list(sys.path)
        spark.sparkContext.addPyFile(str(own_code.zipped()))
        sys.path[:] = callers_path  # pyspark puts the zip there too.
    _shipped_to.add(spark)


def _is_classic(spark: SparkSession) -> bool:
    """Spark Connect has no context."""
    return ".connect." not in type(spark).__module__


@contextmanager
def _watching(spark: SparkSession, advance: Advance) -> Iterator[None]:
    """Reports each finished task of the jobs that this thread starts."""
    if not _is_classic(spark):
        yield
        return
    context, done = spark.sparkContext, threading.Event()
    tracker = context.statusTracker()
    callers_group = context.getLocalProperty("spark.jobGroup.id")
    group = callers_group or f"keyfold-{uuid.uuid4().hex}"
    earlier = set(tracker.getJobIdsForGroup(group))

    def watch() -> None:
        seen = 0
        while not done.wait(0.5):
            jobs = filter(None, map(tracker.getJobInfo, set(tracker.getJobIdsForGroup(group)) - earlier))
            stages = filter(None, map(tracker.getStageInfo, set(itertools.chain(*(job.stageIds for job in jobs)))))
            for _ in range(seen, seen := max(seen, sum(stage.numCompletedTasks for stage in stages))):
                advance()

    watcher = threading.Thread(target=watch, daemon=True)
    context.setLocalProperty("spark.jobGroup.id", group)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        context.setLocalProperty("spark.jobGroup.id", callers_group)  # type: ignore[arg-type]
