"""A table at one commit, in the same form for every table format."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from keyfold.errors import InputError, KeyfoldError
from keyfold.io.lakes.overlay import Overlay
from keyfold.io.location import Location


@dataclass(frozen=True)
class LiveFile:
    location: Location
    size: int
    added: int  # Grows with the commit that added the file.
    overlay: Overlay


class Lineage(Enum):
    """Where a file's rows come from."""

    WRITTEN = "from outside the table"
    REWRITTEN = "from the files that it replaced, as in a compaction, though some may be changed or new"
    RESTORED = "from an earlier version of the table"


class FileLineages(Protocol):
    def get(self, file: Location, /) -> Lineage | None: ...


@dataclass(frozen=True)
class Snapshot:
    root: Location
    table_id: str
    name: str  # Such as "Delta version 7".
    files: Sequence[LiveFile]
    lineages: FileLineages | None = None


def located(address: str, root: Location) -> Location:
    """A path from a table's metadata. Hadoop writes a local one as `file:/a`."""
    address = re.sub(r"^file:/+", "/", address)
    return Location.parse(address) if re.match(r"/|\w+://", address) else root / address


@contextmanager
def needing(extra: str, table: object) -> Iterator[None]:
    """Surrounds the import of a format's library."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'{table} needs the package "{error.name}". Install it with: pip install "keyfold[{extra}]"'
        ) from None


# How the libraries' HTTP and HDFS clients word a failure that may pass. They give it no type of its own.
_PASSING = re.compile(
    r"error sending request|timed out|connection (refused|reset|closed|aborted)|error decoding response body"
    r"|status(?: code)?:? (5\d\d|429|408)|after \d+ retries|max retries|database is locked|could not connect",
    re.IGNORECASE,
)


def unreadable(
    table: str, error: Exception, remedy: str = "Check its name and the right to read it.", verb: str = "read"
) -> KeyfoldError:
    """A library's failure. It is bad input, unless the store or catalog was out of reach."""
    cause = " ".join(str(error).split())[:350] or type(error).__name__
    if isinstance(error, ConnectionError | TimeoutError) or _PASSING.search(str(error)):
        return KeyfoldError(f"cannot reach {table} ({cause}). Run again later.")
    if verb != "read" and isinstance(error, OSError) and not isinstance(error, PermissionError):  # As on a full disk.
        return KeyfoldError(f"cannot {verb} {table} ({cause}). Mend that, and run again.")
    return InputError(f"cannot {verb} {table} ({cause}). {remedy}")
