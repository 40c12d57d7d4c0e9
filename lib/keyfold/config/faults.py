"""Collects a job's faults, so that one run reports them all."""

from dataclasses import dataclass, field

from keyfold.errors import InputError

MOST_SHOWN = 40


@dataclass
class Faults:
    """The faults of one job file, each with its place, such as `features[2].by`."""

    file: str
    lines: list[str] = field(default_factory=list)

    def add(self, place: str, message: str) -> None:
        line = f"{self.file}, {place}: {message}".rstrip() if place else f"{self.file}: {message}"
        if line not in self.lines[:MOST_SHOWN]:
            self.lines.append(line)

    def error(self, also: str | None = None) -> InputError:
        rest = [f"... and {len(self.lines) - MOST_SHOWN} more"] if len(self.lines) > MOST_SHOWN else []
        return InputError("\n".join(self.lines[:MOST_SHOWN] + rest + ([also] if also else [])))

    def raise_any(self) -> None:
        if self.lines:
            raise self.error()
