"""When two column names are one, and patterns such as `V*` and `ps_*_cat`."""

import fnmatch
import functools
import re
import unicodedata


def tidied(name: str) -> str:
    """Without padding, and with each accent and its letter as one character, which macOS stores as two."""
    return unicodedata.normalize("NFC", name.strip())


@functools.lru_cache(1 << 16)
def folded(name: str) -> str:
    """Names that differ only in case or padding are one name, as they are to Spark and to SQL."""
    return tidied(name).lower()


def is_pattern(name: str) -> bool:
    """Only `*` and `?` are special, since names do hold brackets."""
    return "*" in name or "?" in name


def matches(pattern: str, name: str) -> bool:
    return fnmatch.fnmatchcase(folded(name), folded(pattern).replace("[", "[[]"))


def mentions(sql: str, column: str) -> bool:
    """Whether a column's name is a word of an expression, outside its texts."""
    words = re.sub(r"""("[^"]*")|'[^']*'""", lambda found: found[1] or " ", folded(sql))
    return bool(re.search(rf"(?<!\w){re.escape(folded(column))}(?!\w)", words))
