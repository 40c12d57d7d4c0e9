"""What any file's column names must meet."""

from collections.abc import Sequence

from keyfold.config.patterns import folded
from keyfold.errors import InputError, listing

MAX_COLUMNS = 20_000


def check_names(file: str, names: Sequence[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{file} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}. Drop some.")
    seen: dict[str, str] = {}
    for name in names:
        if (key := folded(name)) in seen:
            twins = listing([seen[key], name])
            raise InputError(f"{file}: the columns {twins} have one name, since case does not count. Rename one.")
        seen[key] = name
