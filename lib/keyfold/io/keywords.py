"""Lets SQL name a column that is spelled like a keyword, as in `hour(at)` or `case when end > 0 then 1 end`.

DuckDB's parser decides which is which: a keyword is a column only where the expression cannot be read otherwise.
"""

import functools
import json
import re
from collections.abc import Collection, Iterator
from itertools import pairwise

from keyfold.io.sql import syntax_tree

_NOT_A_CALL = re.compile(rb"\w++(?!\s*\()")
# The parser would read these as keywords, in forms that have no use in an expression on one row.
_SURELY_A_COLUMN = re.compile(
    rb"\b(default)\b|\(\s*(all|distinct|select|show|desc|describe|summarize)\s*[-+)]", re.IGNORECASE
)
_LITERALS = {b"true", b"false", b"null"}
_MOST_FAILED_TRIES = 200  # In a row. A real syntax error would otherwise have every choice of words tried.
# In a list, unlike after SELECT or in round brackets, no word can start a query or be an alias.
_BEFORE, _AFTER = "SELECT [", "\n]"

Span = tuple[int, int]  # In bytes, as DuckDB counts.


@functools.lru_cache(8)  # Each is asked for several times in a row.
def with_columns_quoted(sql: str) -> str:
    """If no quotes make it valid, it gets those that lead furthest, so that the error is about the real mistake."""
    text = sql.encode()
    if not (keywords := list(_keywords(sql))):
        return sql
    best = frozenset(found.span(found.lastindex or 0) for found in _SURELY_A_COLUMN.finditer(text)) & {*keywords}
    if (furthest := _error_place(text, best)) is None:
        return _quoted(text, best)

    def choices(quoted: frozenset[Span], error: int) -> Iterator[tuple[frozenset[Span], int]]:
        """One more word in quotes, the nearest to the error first."""
        return ((quoted | {span}, error) for span in reversed(keywords) if span[0] <= error and span not in quoted)

    pending, failed_tries = [choices(best, furthest)], 0
    while pending and failed_tries < _MOST_FAILED_TRIES:
        if (choice := next(pending[-1], None)) is None:
            pending.pop()
            continue
        quoted, earlier_error = choice
        if (error := _error_place(text, quoted)) is None:
            return _quoted(text, quoted)
        failed_tries += 1
        if error > earlier_error:
            pending.append(choices(quoted, error))
        if error > furthest:
            best, furthest, failed_tries = quoted, error, 0
    return _quoted(text, best)


def _keywords(sql: str) -> Iterator[Span]:
    import duckdb

    text = sql.encode()
    for start, kind in duckdb.tokenize(sql):
        word = _NOT_A_CALL.match(text, start) if kind == duckdb.token_type.keyword else None
        if word and word[0].lower() not in _LITERALS:
            yield word.span()


def _quoted(text: bytes, words: Collection[Span]) -> str:
    cuts = [0, *(cut for span in sorted(words) for cut in span), len(text)]
    return b'"'.join(text[start:end] for start, end in pairwise(cuts)).decode()


def _error_place(text: bytes, words: Collection[Span]) -> int | None:
    """Where in `text` the parser gives up when these words are in quotes. None if it reads it all."""
    answer = syntax_tree(_BEFORE + _quoted(text, words) + _AFTER)
    if not answer.startswith('{"error":true'):  # A whole tree may be too deep for `json`.
        return None
    place = int(json.loads(answer).get("position", 0)) - len(_BEFORE)
    for start, _ in sorted(words):
        place -= 2 * (start < place)
    return place
