"""The in-process runner: a thread pool. The kernels, Arrow and DuckDB all release the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from keyfold.engine.runners import STEPS, Receipts, Runner, Trip
from keyfold.engine.runners.heap import keeping_freed_memory
from keyfold.engine.runners.mailbox import Mailbox
from keyfold.io import cursors
from keyfold.progress import Progress

Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ThreadRunner(Runner):
    @property
    def slots(self) -> int:
        return usable_cores()

    def run(self, trip: Trip, progress: Progress) -> Receipts:
        with keeping_freed_memory(), Mailbox() as mail:

            def summarise(split: int) -> None:
                mail.send("summaries", split, trip.summarise(split))

            def merge(bucket: int) -> bytes:
                answers, receipt = trip.merge(bucket, mail.take("summaries", bucket, trip.split_count))
                mail.send("answers", bucket, answers)
                return receipt

            def attach(split: int) -> bytes:
                return trip.attach(split, mail.take("answers", split, trip.bucket_count))

            self._map(summarise, trip.split_count, STEPS[0], progress)
            of_buckets = self._map(merge, trip.bucket_count, STEPS[1], progress)
            return Receipts(of_buckets, self._map(attach, trip.split_count, STEPS[2], progress))

    def _map(self, task: Callable[[int], Result], count: int, title: str, progress: Progress) -> list[Result]:
        pool = ThreadPoolExecutor(self.slots)
        try:
            with progress.stage(title, count) as advance:
                futures = [pool.submit(task, number) for number in range(count)]
                for future in as_completed(futures):
                    future.result()
                    advance()
        finally:
            pool.shutdown(cancel_futures=True)
            cursors.forget()
        return [future.result() for future in futures]
