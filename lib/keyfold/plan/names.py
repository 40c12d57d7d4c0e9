"""What a column's name suggests, for the few cases where its values cannot tell."""

import re

ID_WORDS = {"id", "key", "no", "nr", "nbr", "num", "number", "code", "ref", "uuid", "sk", "pk", "fk"}
_TIME_WORDS = {"time", "timestamp", "datetime", "date", "ts", "dt", "at", "when", "day", "week", "epoch", "t"}


def words(name: str) -> list[str]:
    """
    >>> words("OwnerUserID"), words("from_post")
    (['owner', 'user', 'id'], ['from', 'post'])
    """
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name).lower())


def is_named_as_id(name: str) -> bool:
    return (not ID_WORDS.isdisjoint(words(name)[-1:]) and len(words(name)) > 1) or words(name) == ["id"]


def is_named_as_time(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(words(name)[-1:])
