"""What screening found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from keyfold.config.screening import CheckName


@dataclass(frozen=True)
class Outcome:
    """What one check made of the columns."""

    summary: str
    failed: Mapping[str, str] = field(default_factory=dict)  # A reason for each column, worst first.
    rows: int = 0  # How many it looked at: 0 if it could not run.
    noted: Mapping[str, str] = field(default_factory=dict)  # Columns that pass, but are worth a look.


@dataclass(frozen=True)
class Screening:
    outcomes: Mapping[CheckName, Outcome]
    dropped: Sequence[str]

    @property
    def flagged(self) -> list[str]:
        """The columns that failed a check, and stay in the model."""
        dropped = set(self.dropped)
        failed = dict.fromkeys(name for outcome in self.outcomes.values() for name in outcome.failed)
        return [name for name in failed if name not in dropped]


def worst_first(failures: Sequence[tuple[float, str, str]]) -> dict[str, str]:
    """Each column's reason, from triples of severity, column and reason."""
    return {name: reason for _, name, reason in sorted(failures, key=lambda failure: -failure[0])}
