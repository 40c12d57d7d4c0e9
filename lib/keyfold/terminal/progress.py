"""Progress on standard error: bars on a terminal, and plain log lines anywhere else."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from keyfold.progress import Advance, Progress
from keyfold.wording import printable

SECONDS_BEFORE_FIRST_LINE = 2.0
SECONDS_BETWEEN_LINES = 30.0


def for_standard_error() -> Progress:
    return Bars() if sys.stderr.isatty() else LogLines()


class LogLines(Progress):
    """A quick stage prints nothing. A longer one is named, and then reports every so often until it ends."""

    @contextmanager
    def stage(self, title: str, steps: int | None = None) -> Iterator[Advance]:
        start, ended = time.monotonic(), threading.Event()
        done, is_announced = 0, False

        def advance() -> None:
            nonlocal done
            done += 1

        # In a thread, because one step may take minutes.
        def show_life() -> None:
            nonlocal is_announced
            while not ended.wait(SECONDS_BETWEEN_LINES if is_announced else SECONDS_BEFORE_FIRST_LINE):
                count = f", {done:,} of {steps:,} steps done" if steps and done else ""
                self.note(f"{title}: {time.monotonic() - start:.0f} s so far{count}" if is_announced else f"{title}...")
                is_announced = True

        reporter = threading.Thread(target=show_life, daemon=True)
        reporter.start()
        try:
            yield advance
        finally:
            ended.set()
            reporter.join()
        if (seconds := time.monotonic() - start) > SECONDS_BETWEEN_LINES:
            self.note(f"{title}: done in {seconds:.0f} s")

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


class Notes(Progress):
    """Prints notes, and says nothing of stages."""

    def note(self, text: str) -> None:
        Bars().note(text)
