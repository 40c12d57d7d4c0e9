"""Column patterns, such as `V*` and `ps_*_cat`. Only `*` and `?` are special, since names do hold brackets."""

import fnmatch


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def matches(pattern: str, name: str) -> bool:
    return fnmatch.fnmatchcase(name.lower(), pattern.lower().replace("[", "[[]"))
