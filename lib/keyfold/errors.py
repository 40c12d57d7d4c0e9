"""The errors that a user can mend. They end a command with a short message and no traceback."""

import difflib
from collections.abc import Iterable

_OWN_NAMES = "keyfold_"  # Starts the names of the columns that keyfold adds for itself.


class KeyfoldError(Exception):
    """A failure with a known cause, such as an output that another run holds."""

    exit_status = 1


class InputError(KeyfoldError):
    """A bad job file or bad input. The message names the cause and the remedy."""

    exit_status = 2


class InputValueError(InputError, ValueError):
    """Bad values from a Python caller, who by scikit-learn's custom expects a ValueError."""


class LeakWarning(UserWarning):
    """Rows were encoded with labels that seem to be their own."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped word, or else the first few choices."""
    by_folded = {choice.casefold(): choice for choice in choices if not choice.startswith(_OWN_NAMES)}
    if near := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f'Did you mean "{by_folded[near[0]]}"?'
    return f"Choose from {listing(by_folded.values())}." if by_folded else ""


def listing(names: Iterable[str], most: int = 12) -> str:
    """Quoted names for a message, cut short when there are many."""
    quoted = [f'"{name}"' for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
