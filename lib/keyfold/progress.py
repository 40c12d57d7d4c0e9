"""How long work tells a front door where it stands."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

Advance = Callable[[], None]


class Progress:
    """Hears of stages and notes. This one stays silent; the terminal's draw bars or write log lines."""

    def stage(self, title: str, steps: int | None = None) -> AbstractContextManager[Advance]:
        """A stretch of work. The caller calls what this yields after each step."""
        return nullcontext(lambda: None)

    def note(self, text: str) -> None:
        """Something that the user should know, though it stops nothing."""

    def within(self, title: str) -> "Progress":
        """For a part of the work whose stages have the same names as the main one's."""
        return _Titled(self, title)


class _Titled(Progress):
    def __init__(self, listener: Progress, title: str) -> None:
        self._listener, self._title = listener, title

    def stage(self, title: str, steps: int | None = None) -> AbstractContextManager[Advance]:
        return self._listener.stage(f"{self._title}: {title[0].lower()}{title[1:]}", steps)

    def note(self, text: str) -> None:
        self._listener.note(text)


SILENT = Progress()


class Stopwatch(Progress):
    """Passes everything on, and keeps each stage's time for the manifest."""

    def __init__(self, listener: Progress) -> None:
        self._listener = listener
        self.seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, title: str, steps: int | None = None) -> Iterator[Advance]:
        start = time.perf_counter()
        with self._listener.stage(title, steps) as advance:
            yield advance
        self.seconds[title] = round(self.seconds.get(title, 0) + time.perf_counter() - start, 3)

    def note(self, text: str) -> None:
        self._listener.note(text)
