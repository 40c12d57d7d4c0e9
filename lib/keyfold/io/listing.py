"""Lists the files in a folder or a glob."""

import fnmatch
import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat
from typing import TypeAlias

import pyarrow.fs as pafs

from keyfold.io.location import Location

_GLOB = re.compile(r"[*?\[]")
# What tools and people leave beside their data. Any other file is data: to skip one in silence would lose rows.
_HIDDEN = re.compile(r"/(\.|_(?![^/]*=)|~\$)")  # But for a partition such as _day=3.
_NOTES = [f"/{stem}{end}" for stem in ("readme", "license", "licence") for end in ("", ".txt", ".rst", ".html", ".pdf")]
_UNFINISHED = ".tmp", ".partial", ".filepart", ".crdownload", ".inprogress", "._copying_"
_NOT_DATA = *_NOTES, *_UNFINISHED, ".md", ".crc", ".yaml", ".yml", "$folder$"
_REQUESTS = 16  # Listings of a store that are under way at once.

Entry: TypeAlias = pafs.FileInfo | os.DirEntry[str]  # A disk's entry tells its kind with no call of the system.


def is_object_store(place: Location) -> bool:
    return not (place.is_local or place.root.startswith(("hdfs:", "viewfs:")))


def split_glob(source: Location) -> tuple[Location, list[str]]:
    """The deepest folder that needs no matching, and the steps of the pattern below it."""
    pattern: list[str] = []
    while _GLOB.search(source.path) and not source.exists():
        pattern.insert(0, source.name)
        source = source.parent
    return source, pattern


def matches(steps: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a file, or a folder above it, matches. `**` stands for any number of folders."""
    if not pattern or not steps:
        return not pattern
    if pattern[0] == "**":
        return matches(steps, pattern[1:]) or matches(steps[1:], pattern)
    return fnmatch.fnmatchcase(steps[0], pattern[0]) and matches(steps[1:], pattern[1:])


def is_data(name: str, pattern: Sequence[str]) -> bool:
    if _HIDDEN.search(path := f"/{name}") or path.lower().endswith(_NOT_DATA):
        return False
    return not pattern or matches(name.split("/"), pattern)


def walk(folder: Location, pattern: Sequence[str]) -> Mapping[str, Entry]:
    """The files below `folder` that match, and whatever else was seen on the way, by relative name.

    No folder that cannot match is entered. In `folder` itself, only names that start as the pattern does are listed.
    """
    start = _GLOB.split(pattern[0])[0] if pattern else ""
    if start and is_object_store(folder):  # One listing gives all that is below the prefix, at any depth.
        return folder.entries(recursive=True, prefix=start)
    seen: dict[str, Entry] = {}
    if not is_object_store(folder) and folder.info().type != pafs.FileType.Directory:
        return seen
    level = [""]  # The folders that match so far.
    with ThreadPoolExecutor(_REQUESTS) as pool:
        each = map if folder.is_local else pool.map
        for depth, step in enumerate([*pattern, "**"]):
            prefix = "" if depth else start
            listings = each(
                _entries, [folder / name if name else folder for name in level], repeat(step), repeat(prefix)
            )
            above, level = level, []
            for parent, entries in zip(above, listings, strict=True):
                for name, info in entries.items():
                    seen[path := f"{parent}/{name}" if parent else name] = info
                    if step != "**" and _is_folder(info) and fnmatch.fnmatchcase(name, step):
                        level.append(path)
            if step == "**":
                break
    return {name: seen[name] for name in sorted(seen)}


def _entries(folder: Location, step: str, prefix: str) -> Mapping[str, Entry]:
    if not folder.is_local:
        return folder.entries(recursive=step == "**", prefix=prefix)
    found: dict[str, Entry] = {}
    left = [(folder.path, "")]
    while left:
        path, above = left.pop()
        with (
            suppress(FileNotFoundError),
            os.scandir(path) as entries,
        ):  # A writer's temporary folder may just have gone.
            for entry in entries:
                if (name := above + entry.name).startswith(prefix):
                    found[name] = entry
                    if step == "**" and entry.is_dir():
                        left.append((entry.path, f"{name}/"))
    return found


def _is_folder(entry: Entry) -> bool:
    return entry.is_dir() if isinstance(entry, os.DirEntry) else entry.type == pafs.FileType.Directory
