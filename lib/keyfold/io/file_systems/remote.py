"""What the file systems across a network share: retries, uploads, and reading a file in ranges."""

import io
import random
import re
import tempfile
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, TypeVar

import pyarrow as pa

from keyfold.errors import KeyfoldError
from keyfold.io.file_systems import uploads
from keyfold.io.file_systems.base import FileSystem, StoreError
from keyfold.io.file_systems.ranges import Fetch, RangedFile

RETRY_SECONDS = 60.0
SMALL_FILE_BYTES = 1 << 20  # A request costs about as much time as this many bytes.

Result = TypeVar("Result")


class RemoteFileSystem(FileSystem):
    def __init__(self, root: str) -> None:
        self.root = root
        self._is_down_until = 0.0

    @abstractmethod
    def _upload(self, path: str, content: IO[bytes], size: int) -> None:
        """One try at writing a file that appears whole or not at all."""

    @abstractmethod
    def _lasting_error(self, path: str, error: Exception) -> Exception | None:
        """What to raise for a client's error that another try would not mend. None for a passing fault."""

    @contextmanager
    def create(self, path: str, sync: bool) -> Iterator[pa.NativeFile]:
        # The whole file is at hand before it is sent, so that an upload can start again.
        with ExitStack() as unsent:
            content = unsent.enter_context(tempfile.TemporaryFile(prefix="keyfold-", buffering=0))
            with pa.PythonFile(open(content.fileno(), "wb", closefd=False), mode="w") as file:
                yield file
            size = content.seek(0, io.SEEK_END)
            unsent.pop_all()

        def try_once() -> None:
            content.seek(0)
            self._upload(path, content, size)

        def upload() -> None:
            with content:
                self._retrying(path, try_once)

        uploads.run(upload, may_overlap=not sync)

    def _retrying(self, path: str, request: Callable[[], Result]) -> Result:
        """Repeats a request while it fails for a passing reason, with exponential backoff and jitter."""
        deadline, wait = None, 0.1
        while True:
            try:
                result = request()
            except KeyfoldError:
                raise
            except Exception as error:
                if lasting := self._lasting_error(path, error):
                    raise lasting from None
                now = time.monotonic()
                deadline = deadline or now + RETRY_SECONDS
                if now >= deadline or now < self._is_down_until:
                    if now >= deadline:  # A command's cleaning up must not wait as long again for each file.
                        self._is_down_until = now + RETRY_SECONDS / 6
                    raise StoreError(
                        f"{self.root}{path}: the store keeps failing ({first_line(error)}). "
                        "Check its address, or run again later."
                    ) from None
                time.sleep(random.SystemRandom().uniform(wait / 2, wait))  # The shared generator is the caller's.
                wait = min(2 * wait, RETRY_SECONDS / 12)
            else:
                self._is_down_until = 0.0
                return result

    def _open_in_ranges(self, path: str, size: int, fetch: Fetch) -> pa.NativeFile:
        def retried(start: int, length: int) -> bytes:
            return self._retrying(path, lambda: fetch(start, length))

        if size > SMALL_FILE_BYTES:
            return RangedFile.of(size, retried)
        return pa.BufferReader(retried(0, size) if size else b"")


def first_line(error: Exception) -> str:
    """Without the trace that follows, whose line breaks hdfs-native spells out."""
    return re.split(r"\n|\\n", str(error).strip())[0][:400] or type(error).__name__
