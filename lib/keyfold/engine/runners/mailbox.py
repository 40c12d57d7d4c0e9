"""Holds one shuffle's messages in-process: in memory up to a budget, and past it on disk."""

import os
import tempfile
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager

import pyarrow as pa

MEMORY_BUDGET = 256 << 20


class Mailbox(AbstractContextManager["Mailbox"]):
    def __init__(self) -> None:
        self._messages: dict[tuple[int, int], pa.Buffer | range] = {}
        self._held = self._spilled = 0
        self._lock = threading.Lock()
        # It has no name, so even a killed run leaves nothing behind.
        self._spill = tempfile.TemporaryFile(prefix="keyfold-")  # noqa: SIM115

    def __exit__(self, *error: object) -> None:
        self._messages.clear()
        self._spill.close()

    def send(self, sender: int, messages: Sequence[pa.Buffer]) -> None:
        """Takes a message for each address. They share their memory, so all are kept or all are spilled."""
        size = sum(map(len, messages))
        with self._lock:
            if self._held + size <= MEMORY_BUDGET:
                self._held += size
                self._messages |= {(address, sender): message for address, message in enumerate(messages)}
                return
            start, self._spilled = self._spilled, self._spilled + size
        for address, message in enumerate(messages):
            self._messages[address, sender] = place = range(start, start := start + len(message))
            done = 0
            while done < len(message):
                done += os.pwrite(self._spill.fileno(), message[done:], place.start + done)

    def take(self, address: int, senders: int) -> list[pa.Buffer]:
        """Hands over an address's messages, in order of sender."""
        messages = [self._messages.pop((address, sender)) for sender in range(senders)]
        return [self._read(message) if isinstance(message, range) else message for message in messages]

    def _read(self, place: range) -> pa.Buffer:
        buffer, done = pa.allocate_buffer(len(place)), 0
        while done < len(place):
            done += os.preadv(self._spill.fileno(), [memoryview(buffer)[done:]], place.start + done)
        return buffer
