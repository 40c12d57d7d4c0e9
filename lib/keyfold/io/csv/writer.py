"""Writes a staged copy. Only keyfold reads it, so it is made to be quick to write and to read."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from keyfold.io.csv.rows import BATCH_ROWS

_GROUP_BYTES = 128 << 20  # Very wide tables get shorter row groups.


class CopyWriter:
    """Gathers batches into row groups, and writes each while the next is read."""

    def __init__(self, path: str, schema: pa.Schema, one_group: bool) -> None:
        text = [field.name for field in schema if pa.types.is_string(field.type)]
        self._file = pq.ParquetWriter(
            path,
            schema,
            compression="lz4",
            use_dictionary=text,
            write_statistics=False,
            dictionary_pagesize_limit=256 << 10,
        )
        self._path, self._schema, self._one_group = path, schema, one_group
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future | None = None
        self._batches: list[pa.RecordBatch] = []

    def write(self, columns: list[pa.Array]) -> None:
        self._batches.append(pa.RecordBatch.from_arrays(columns, schema=self._schema))
        rows, size = sum(map(len, self._batches)), sum(batch.get_total_buffer_size() for batch in self._batches)
        if not self._one_group and (rows + len(columns[0]) / 2 > BATCH_ROWS or size > _GROUP_BYTES):
            self._flush()

    def abandon(self) -> None:
        """Leaves an empty file."""
        self._close()
        os.truncate(self._path, 0)

    def _flush(self) -> None:
        table, self._batches = pa.Table.from_batches(self._batches, self._schema), []
        if self._writing:
            self._writing.result()
        self._writing = self._thread.submit(self._file.write_table, table, len(table)) if len(table) else None

    def _close(self) -> None:
        self._batches = []
        self._thread.shutdown()
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: Any) -> None:
        try:
            if not failure:
                self._flush()
                if self._writing:
                    self._writing.result()
        finally:
            self._close()
