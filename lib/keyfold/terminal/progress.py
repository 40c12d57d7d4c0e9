"""Progress on standard error: bars on a terminal, and plain log lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from keyfold.progress import Advance, Progress
from keyfold.terminal.summary import printable

SECONDS_BETWEEN_LINES = 30


def for_standard_error() -> Progress:
    return Bars() if sys.stderr.isatty() else LogLines()


class LogLines(Progress):
    @contextmanager
    def stage(self, title: str, steps: int | None = None) -> Iterator[Advance]:
        start = last = time.monotonic()
        done = 0

        def advance() -> None:
            nonlocal done, last
            done += 1
            if time.monotonic() - last > SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                self.note(f"{title}: step {done}" + (f" of {steps}" if steps else ""))

        yield advance
        self.note(f"{title}: done in {time.monotonic() - start:.1f} s")

    def note(self, text: str) -> None:
        print(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {printable(text)}", file=sys.stderr, flush=True)


class Bars(Progress):
    """A bar stays only while its stage runs, so that the summary is what remains."""

    @contextmanager
    def stage(self, title: str, steps: int | None = None) -> Iterator[Advance]:
        from rich import progress
        from rich.console import Console

        columns = (
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[count]}"),
            progress.TimeElapsedColumn(),
        )
        with progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5) as bars:
            task = bars.add_task(title, total=steps, count="")

            def advance() -> None:
                done = int(bars.tasks[0].completed) + 1
                bars.update(task, completed=done, count=f"{done}/{steps}" if steps else str(done))

            yield advance

    def note(self, text: str) -> None:
        print(f"Note: {printable(text)}", file=sys.stderr, flush=True)
