"""A runner runs tasks, and shuffles their messages. It knows nothing of features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from keyfold.errors import InputError
from keyfold.progress import Progress

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

STEPS = ("Reading the rows", "Computing the features", "Writing the rows")

Result = TypeVar("Result")


class ShuffleJob(ABC):
    """Three steps with two shuffles between them. A task may run more than once, anywhere, to the same effect."""

    @property
    @abstractmethod
    def split_count(self) -> int: ...

    @property
    @abstractmethod
    def bucket_count(self) -> int: ...

    @property
    def attaches(self) -> bool:
        """False ends the job after `merge`, with no second shuffle. The answers are then dropped."""
        return True

    @abstractmethod
    def summarise(self, split: int) -> list[pa.Buffer]:
        """A message for each bucket."""

    @abstractmethod
    def merge(self, bucket: int, messages: Sequence[pa.Buffer]) -> tuple[list[pa.Buffer], bytes]:
        """From each split's message, an answer for each split, and a receipt."""

    @abstractmethod
    def attach(self, split: int, answers: Sequence[pa.Buffer]) -> bytes:
        """From each bucket's answer, a receipt."""


@dataclass(frozen=True)
class Receipts:
    of_buckets: list[bytes]
    of_splits: list[bytes]


class Runner(ABC):
    @property
    @abstractmethod
    def slots(self) -> int:
        """How many tasks run at once."""

    @abstractmethod
    def run(self, shuffle: ShuffleJob, progress: Progress) -> Receipts: ...

    def map(self, task: Callable[[int], Result], count: int, title: str, progress: Progress) -> list[Result]:
        """Runs `task(0)` to `task(count - 1)` with no shuffle, and returns their results in that order.

        A task may run more than once, on any machine, so it and its result must pickle. Here they run one by one.
        """
        results = []
        with progress.stage(title, count) as advance:
            for number in range(count):
                results.append(task(number))
                advance()
        return results

    def may_keep(self, splits: int) -> bool:
        """Whether so many splits' rows may stay in memory between steps, which spares reading them twice."""
        return False

    def release(self) -> None:  # noqa: B027
        """Gives back the machines, before long work that needs none of them."""

    def spark(self) -> "SparkSession":
        raise InputError("a catalog table can only be read on Spark. Use ./spark-submit.sh, --master or spark=.")
