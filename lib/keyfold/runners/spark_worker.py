"""A shuffle's messages as the Arrow rows that Spark shuffles. This is the code that runs in Spark's Python workers."""

import functools
import gc
import itertools
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from keyfold.engine.shuffle.job import Receipts, ShuffleJob
from keyfold.errors import InputError, KeyfoldError
from keyfold.io.arrays import to_arrow
from keyfold.io.file_systems.base import AccessError
from keyfold.runners.heap import keep_freed_memory

_COLUMNS = ("partition", "kind", "sender", "chunk")
SPARK_SCHEMA = "shuffle_key int, partition int, kind int, sender int, chunk int, content binary"
# Each task holds a few copies of a batch in the JVM. Small ones let a default heap serve many cores.
CHUNK_BYTES, CHUNKS_PER_BATCH = 1 << 20, 4

# Bad input travels on as a FAILURE instead of being raised, which would cost retries and bury it in Java traces.
DATA, BUCKET_RECEIPT, SPLIT_RECEIPT, FAILURE = range(4)
_LASTING = (InputError, AccessError)

Batches = Iterator[pa.RecordBatch]
Rows = Sequence[Mapping[str, Any]]


class Message(NamedTuple):
    partition: int
    kind: int
    sender: int
    content: pa.Buffer | bytes


Step = Callable[[int, Sequence[Message]], list[Message]]  # From a task's number and what it received, what it sends.


def run_step(models: object, step: Step, addressees: int, batches: Batches) -> Batches:
    """`models` registered the driver's estimators as it was unpickled, so a task may load what they fitted."""
    _tune_worker()
    for number, received in _deserialize(batches).items():
        try:
            messages = step(number, received)
        except _LASTING as error:
            messages = _to_each(FAILURE, number, [str(error).encode()] * addressees)
        yield from _serialize(messages, addressees)


@functools.cache
def _tune_worker() -> None:
    keep_freed_memory()
    gc.freeze()  # After every task Spark looks for cycles, and would go through all that has been imported.


def call(task: Callable[[int], object], number: int, received: Sequence[Message]) -> list[Message]:
    return [Message(0, DATA, number, pickle.dumps(task(number)))]


def summarise(shuffle: ShuffleJob, split: int, received: Sequence[Message]) -> list[Message]:
    return _to_each(DATA, split, shuffle.summarise(split))


def merge(shuffle: ShuffleJob, bucket: int, received: Sequence[Message]) -> list[Message]:
    answers, receipt = shuffle.merge(bucket, _contents(received, shuffle.split_count))
    messages = _to_each(DATA, bucket, answers) if shuffle.attaches else []
    return [*messages, Message(0, BUCKET_RECEIPT, bucket, receipt)]


def attach(shuffle: ShuffleJob, split: int, received: Sequence[Message]) -> list[Message]:
    receipt = shuffle.attach(split, _contents(received, shuffle.bucket_count))
    of_buckets = [message for message in received if message.kind == BUCKET_RECEIPT]
    return [*of_buckets, Message(0, SPLIT_RECEIPT, split, receipt)]


def results(count: int, rows: Rows) -> list[Any]:
    """What the tasks of `call` returned."""
    return [pickle.loads(content) for content in _contents(_collected(rows), count)]


def receipts(shuffle: ShuffleJob, rows: Rows) -> Receipts:
    messages, splits = _collected(rows), shuffle.split_count if shuffle.attaches else 0
    return Receipts(
        [bytes(receipt) for receipt in _contents(messages, shuffle.bucket_count, BUCKET_RECEIPT)],
        [bytes(receipt) for receipt in _contents(messages, splits, SPLIT_RECEIPT)],
    )


def _collected(rows: Rows) -> list[Message]:
    return _assemble([(*(row[name] for name in _COLUMNS), bytes(row["content"])) for row in rows])[0]


def _to_each(kind: int, sender: int, contents: Sequence[pa.Buffer | bytes]) -> list[Message]:
    return [Message(partition, kind, sender, content) for partition, content in enumerate(contents)]


def _contents(messages: Sequence[Message], senders: int, kind: int = DATA) -> list[pa.Buffer]:
    for message in messages:
        if message.kind == FAILURE:
            raise InputError(bytes(message.content).decode())
    wanted = [message for message in messages if message.kind == kind]
    if [message.sender for message in wanted] != list(range(senders)):
        raise KeyfoldError(f"Spark delivered {len(wanted)} messages where {senders} were sent. Run the job again.")
    return [message.content for message in wanted]


def _serialize(messages: Iterable[Message], partitions: int) -> Batches:
    """Cuts large messages into chunks, and puts small ones together in a batch."""
    headers: list[tuple[int, ...]] = []
    chunks: list[memoryview] = []
    size = 0
    for partition, kind, sender, content in messages:
        for number, start in enumerate(range(0, max(len(content), 1), CHUNK_BYTES)):
            headers.append((shuffle_keys(partitions)[partition], partition, kind, sender, number))
            chunks.append(memoryview(content)[start : start + CHUNK_BYTES])
            if (size := size + len(chunks[-1])) >= CHUNK_BYTES:
                yield _batch(headers, chunks)
                headers, chunks, size = [], [], 0
    if chunks:
        yield _batch(headers, chunks)


def _batch(headers: Sequence[tuple[int, ...]], chunks: Sequence[memoryview]) -> pa.RecordBatch:
    offsets = pa.py_buffer(np.cumsum([0, *map(len, chunks)], dtype=np.int32))
    content = pa.py_buffer(chunks[0] if len(chunks) == 1 else b"".join(chunks))
    contents = pa.Array.from_buffers(pa.binary(), len(chunks), [None, offsets, content])
    columns = [*map(to_arrow, np.array(headers, np.int32).T), contents]
    return pa.RecordBatch.from_arrays(columns, ["shuffle_key", *_COLUMNS, "content"])


def _deserialize(batches: Batches) -> dict[int, list[Message]]:
    """What each task received, by its number."""
    tasks: dict[int, list[Message]] = {}
    rows: list[tuple[Any, ...]] = []
    for batch in batches:
        if "id" in batch.schema.names:  # The first stage's tasks are given only their numbers.
            tasks |= {number: [] for number in batch["id"].to_pylist()}
        else:
            contents = (content.as_buffer() for content in batch["content"])
            rows += zip(*(batch[name].to_pylist() for name in _COLUMNS), contents, strict=True)
    return tasks | _assemble(rows)


def _assemble(rows: list[tuple[Any, ...]]) -> dict[int, list[Message]]:
    """Messages by partition, in order of kind and sender. It empties `rows`."""
    messages: dict[int, list[Message]] = defaultdict(list)
    rows.sort(key=lambda row: row[:4], reverse=True)
    # Popped, so that a chunk is freed once it is copied.
    in_order = (rows.pop() for _ in range(len(rows)))
    for (partition, kind, sender), group in itertools.groupby(in_order, key=lambda row: row[:3]):
        chunks = [row[4] for row in group]
        content = pa.py_buffer(chunks[0] if len(chunks) == 1 else b"".join(chunks))
        messages[partition].append(Message(partition, kind, sender, content))
    return messages


@functools.cache
def shuffle_keys(partitions: int) -> list[int]:
    """For each partition, a number that Spark's hash sends there.

    Partitioning by the partition's own number would put some together and leave a third of the tasks idle.
    Only the balance rests on this: a task serves whichever partitions reach it.
    """
    found: dict[int, int] = {}
    for number in itertools.count():
        found.setdefault(murmur3(number) % partitions, number)
        if len(found) == partitions:
            break
    return [found[partition] for partition in range(partitions)]


def murmur3(number: int) -> int:
    """Spark's `hash` of an int: 32-bit MurmurHash3 with the seed 42."""

    def rotate(word: int, bits: int) -> int:
        word &= 0xFFFFFFFF
        return word << bits | word >> (32 - bits)

    state = (rotate(42 ^ rotate(number * 0xCC9E2D51, 15) * 0x1B873593, 13) * 5 + 0xE6546B64) & 0xFFFFFFFF ^ 4
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        state = (state ^ state >> shift) * factor & 0xFFFFFFFF
    return state - (state >> 31 << 32)
