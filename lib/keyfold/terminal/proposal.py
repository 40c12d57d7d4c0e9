"""What `keyfold init` prints."""

import shlex
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

from keyfold.terminal.summary import number, table
from keyfold.wording import counted, printable

if TYPE_CHECKING:
    from keyfold.commands.init import Initialised
    from keyfold.search.proposal import Proposal

WIDTH = 100
MOST_KEYS = 8


def initialised(result: "Initialised") -> str:
    return "\n".join(_lines(result))


def _lines(result: "Initialised") -> Iterator[str]:
    proposal = result.proposal
    if result.sampled_rows < result.rows:
        whole = f", with all the rows of each {printable(result.sampled_by)} in it" if result.sampled_by else ""
        yield f"Searched a sample of {result.sampled_rows:,} of the {result.rows:,} training rows{whole}.\n"
    yield "Columns"
    yield from table(_roles(proposal))
    yield ""
    if proposal.table_uses:
        yield "Tables"
        yield from table(list(proposal.table_uses.items()))
        yield ""
    yield from _kept(proposal, result.features)
    if verdict := proposal.verdict:
        yield ""
        yield f"{verdict.metric} on {verdict.rows:,} rows ({printable(verdict.how_held)}) that the search did not see"
        scores = [("a constant", verdict.constant), ("the raw columns", verdict.raw), ("this job", verdict.proposed)]
        yield from table([(name, number(score)) for name, score in scores])
        yield textwrap.fill(printable(proposal.assumption), WIDTH, break_on_hyphens=False)
    for note in [*proposal.giveaways, *proposal.notes]:
        yield ""
        yield textwrap.fill(printable(f"Note: {note}"), WIDTH, break_on_hyphens=False)
    yield ""
    yield f"Wrote {printable(result.path)}. Next: keyfold run {printable(shlex.quote(result.path))}"


def _roles(proposal: "Proposal") -> list[tuple[str, ...]]:
    from keyfold.search.roles import ColumnRole

    by_role = {role: [name for name, found in proposal.roles.items() if found is role] for role in ColumnRole}
    return [(role.value, _some(names)) for role, names in by_role.items() if names]


def _some(names: list[str]) -> str:
    """As many as fit on a line."""
    count = max(1, sum(len(", ".join(names[:end])) <= WIDTH - 35 for end in range(1, min(len(names), WIDTH) + 1)))
    return ", ".join(names[:count]) + (f" and {len(names) - count:,} more" if count < len(names) else "")


def _kept(proposal: "Proposal", features: int) -> Iterator[str]:
    if not proposal.entries:
        yield "No feature by key did better than the columns as they are."
        return
    yield f"Kept {counted(features, 'feature')}: {', '.join(dict.fromkeys(entry.family for entry in proposal.entries))}"
    rows = [(" + ".join(key.columns), f"{key.values:,} values", f"explains {key.gain:.1%}") for key in proposal.keys]
    yield from table(rows[:MOST_KEYS])
    if len(rows) > MOST_KEYS:
        yield f"  and {counted(len(rows) - MOST_KEYS, 'more key')}"
