"""Puts a proposal into words: a short job file, with a comment wherever a reader would ask why."""

import re
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import yaml

from keyfold.config.section import items_of
from keyfold.engine.input.rows import Key
from keyfold.io.inputs import folded
from keyfold.search.proposal import Entry, FoundKey, Proposal
from keyfold.wording import printable

WIDTH, COMMENT_COLUMN, LONGEST_NAME = 120, 56, 28
_SECTIONS = ("data", "tables", "derive", "keys", "folds", "features", "model")
_BARE = re.compile(r"(?!(null|true|false|yes|no|on|off|y|n)$)([^\W\d]|\.\.?/|/)[\w./-]*|\d+[smhdw]", re.IGNORECASE)
_GAP = "\0"  # A space at which a line may not be broken.


def job_text(given: Mapping[str, Any], proposal: Proposal, taken: Collection[str]) -> str:
    """What the user has `given` stands. No name that is `taken` is used again."""
    names = _name_keys(proposal, taken)
    found = {key.columns: key for key in proposal.keys}
    sections: dict[str, dict[str, tuple[Any, str]]] = {name: {} for name in _SECTIONS}
    for section, settings in given.items():
        if isinstance(settings, dict):
            sections[section] = {name: (value, "") for name, value in settings.items()}
    for (section, name), setting in proposal.settings.items():
        sections[section].setdefault(name, setting)
    sections["derive"] |= {name: (derived.sql, derived.why) for name, derived in proposal.derived.items()}
    if proposal.joins:
        sections["data"]["join"] = [*items_of(given["data"].get("join")), *proposal.joins], ""
    for key, name in names.items():
        if key != (name,):
            sections["keys"][name] = list(key), _why(found.get(key)) or "its statistics tell of the label"
    if dropped := proposal.dropped:
        by_user, reasons = items_of(given.get("model", {}).get("drop")), dict.fromkeys(dropped.values())
        sections["model"]["drop"] = [*by_user, *(name for name in dropped if name not in by_user)], "; ".join(reasons)

    lines = [*_heading(proposal)]
    for section, settings in sections.items():
        if section == "features":
            body = [*_feature_lines(given.get("features") or [], proposal, names)]
        elif section == "tables":
            body = [*_table_lines(proposal.tables if proposal.table_uses else given.get("tables") or {})]
        else:
            body = [line for name, (value, why) in settings.items() for line in _setting("  ", name, value, why)]
        lines += [f"{section}:", *body] if body else []
    others = {name: value for name, value in given.items() if name not in sections}
    return "\n".join([*lines, *(line for name, value in others.items() for line in _setting("", name, value, "")), ""])


def _heading(proposal: Proposal) -> Iterator[str]:
    yield "# Written by `keyfold init`, and yours to edit."
    if verdict := proposal.verdict:
        yield from _comment(
            "",
            f"On {verdict.rows:,} held-out rows, {verdict.metric} was {verdict.proposed:.4g}"
            + (f" with these features, {verdict.raw:.4g} without," if proposal.entries else ",")
            + f" and {verdict.constant:.4g} for a constant. {proposal.assumption}",
        )
    for sentence in proposal.giveaways:
        yield from _comment("", sentence)


def _name_keys(proposal: Proposal, taken: Collection[str]) -> dict[Key, str]:
    """A column goes by its own name, unless a feature named after it might clash."""
    taken, names = {*map(folded, [*taken, *proposal.derived])}, {}

    def would_clash(name: str) -> bool:
        starts = tuple(folded(f"{name}_{family}") for family in ("count", "target", "since"))
        return any(other.startswith(starts) or folded(f"_by_{name}") in other for other in taken)

    used = dict.fromkeys(entry.key for entry in proposal.entries if entry.family not in ("pair", "formula"))
    joined = {key: re.sub(r"\W+", "_", "_".join(key)).strip("_") for key in used if len(key) > 1}
    if not all(0 < len(name) <= LONGEST_NAME for name in joined.values()):
        joined = {key: f"key_{number}" for number, key in enumerate(joined, 1)}
    taken |= {*map(folded, proposal.key_names.values())}
    for key in used:
        if key in proposal.key_names:
            names[key] = proposal.key_names[key]
            continue
        name = joined.get(key, key[0])
        while (key != (name,) and folded(name) in taken) or would_clash(name):
            name = f"key_{name}"
        names[key] = name
        taken |= {folded(f"{name}{ending}") for ending in ("", "_count", "_target")} if len(key) > 1 else set()
    return names


def _why(key: FoundKey | None) -> str:
    return f"{key.values:,} values, explains {key.gain:.1%}" if key else ""


def _table_lines(tables: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    for name, settings in tables.items():
        if len(line := f"  {_flow(name)}: {_flow(settings)}") <= WIDTH:
            yield line.replace(_GAP, " ")
            continue
        yield f"  {_flow(name).replace(_GAP, ' ')}:"
        for setting, value in settings.items():
            if isinstance(value, dict):
                yield f"    {setting}:"
                yield from (line for column, sql in value.items() for line in _setting("      ", column, sql, ""))
            else:
                yield from _setting("    ", setting, value, "")


def _feature_lines(given: list[Any], proposal: Proposal, names: Mapping[Key, str]) -> Iterator[str]:
    yield from (f"  - {_flow(entry).replace(_GAP, ' ')}" for entry in given)
    for key in proposal.keys:
        if names.get(key.columns) == key.columns[0] and len(key.columns) == 1:
            yield from _comment("  ", f"{key.columns[0]}: {_why(key)}")
    listed: list[str] = []
    for settings in _merged(proposal.entries, names):
        if formulas := settings.get("formula"):
            yield "  - formula:"
            yield from (line for name, sql in formulas.items() for line in _setting("      ", name, sql, ""))
        elif "from" in settings:
            bare = {name: values[0] if len(values) == 1 else values for name, values in settings.items()}
            yield from _wrapped("  - ", _flow(bare), "")
        else:
            for place, (name, value) in enumerate(settings.items()):
                if not listed and name == "target" and len(_flow(value)) > WIDTH / 2:
                    listed = value
                    yield from _wrapped("  - ", f"target: &keys {_flow(value)}", "")
                elif listed and value == listed:
                    yield f"{'    ' if place else '  - '}{name}: *keys"
                else:
                    yield from _setting("    " if place else "  - ", name, value, "")


def _merged(entries: Sequence[Entry], names: Mapping[Key, str]) -> list[dict[str, Any]]:
    """Entries that differ in one setting only become one. Each table's stand together, after what they need."""

    def depth(entry: Entry) -> int:
        return max((1 + depth(needed) for needed in entry.needs), default=0)

    def merge(listed: list[dict[str, Any]], setting: str) -> list[dict[str, Any]]:
        by_rest: dict[str, dict[str, Any]] = {}
        for settings in listed:
            can_merge = setting in settings and "pair" not in settings
            first = by_rest.setdefault(repr(settings | {setting: None} if can_merge else settings), settings)
            if first is not settings:
                first[setting] = (
                    first[setting] | settings[setting] if setting == "formula" else first[setting] + settings[setting]
                )
        return list(by_rest.values())

    merged = []
    for level in sorted({*map(depth, entries)}):
        ordered = sorted((entry for entry in entries if depth(entry) == level), key=lambda entry: entry.table or "")
        listed = [entry.settings(names.get(entry.key, "")) for entry in ordered]
        for setting in ("window", "half_life", "of", *dict.fromkeys(entry.family for entry in ordered), "stats", "by"):
            listed = merge(listed, setting)
        merged += listed
    return merged


def _setting(indent: str, name: str, value: Any, why: str) -> Iterator[str]:
    if value and isinstance(value, list) and all(isinstance(item, dict) for item in value):
        yield from _wrapped(indent, f"{_flow(name)}:", why)
        for item in value:
            yield from _wrapped(f"{indent}  - ", _flow(item), "")
    else:
        yield from _wrapped(indent, f"{_flow(name)}: {_flow(value, alone=True)}", why)


def _wrapped(indent: str, text: str, why: str) -> Iterator[str]:
    """A long list runs on over several lines, and its comment then stands above it."""
    head, _, rest = text.partition(" ")
    lines = textwrap.wrap(
        f"{head}{_GAP}{rest}" if rest else head,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=" " * (len(indent) + 4),
        break_long_words=False,
        break_on_hyphens=False,
    )
    lines = [line.replace(_GAP, " ") for line in lines]
    beside = f"{lines[0]:{COMMENT_COLUMN - 2}}  # {printable(why)}"
    if why and len(lines) == 1 and len(beside) <= WIDTH:
        yield beside
    else:
        yield from [*_comment(" " * len(indent), why), *lines]


def _comment(indent: str, text: str) -> list[str]:
    return textwrap.wrap(printable(text), WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")


def _flow(value: Any, alone: bool = False) -> str:
    """YAML on one line. Text that stands `alone`, outside any list, needs quotes less often."""
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(name)}:{_GAP}{_flow(item)}" for name, item in value.items()) + "}"
    if isinstance(value, str) and _BARE.fullmatch(value):
        return value
    is_text = isinstance(value, str)
    style = '"' if is_text and not value.isprintable() else "'" if is_text and not alone else None
    text = yaml.safe_dump(value, default_style=style, allow_unicode=True, width=float("inf"))
    return text.removesuffix("...\n").removesuffix("\n").replace(" ", _GAP)
