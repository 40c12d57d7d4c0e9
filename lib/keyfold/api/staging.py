"""Keeps a job's frames in its output, since `refresh` and a change of state read them again."""

import functools
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from keyfold.api.frames.parts import Frame, Schema, checksum
from keyfold.api.scratch import Scratch
from keyfold.io.location import Location
from keyfold.io.memory import MemoryFolder
from keyfold.io.parquet import read_table
from keyfold.io.sources import APPENDED, FRAMES_FOLDER, SourceFile

Parts = Sequence[SourceFile]


class LazyFrames(Mapping[str, Parts]):
    """Writes each frame when a command first asks for its parts, by which time the command holds the output."""

    def __init__(self, paths: Collection[str], write: Callable[[str], Parts]) -> None:
        self._paths, self._parts = paths, functools.cache(write)

    def __getitem__(self, path: str) -> Parts:
        if path not in self._paths:
            raise KeyError(path)
        return self._parts(path)

    def __contains__(self, path: object) -> bool:
        return path in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return dict, ()  # A task gets its rows with its split, and a scorer has read them.


def keep(frame: Frame, schema: Schema, output: Location, published: Parts, is_appended: bool) -> list[SourceFile]:
    """All parts of a table that the frame replaces, or is appended to. The same rows get the same names."""
    frames, held = output / FRAMES_FOLDER, {part.location: part for part in published}
    with Scratch(None if frame.spark and output.is_memory else frames) as attempt:
        written = frame.write(attempt, schema)
        is_hashed = is_appended or not isinstance(frames, MemoryFolder)
        stamp = frame.fingerprint(written) if is_hashed else _stamp_in_memory(written, frames)
        folder = published[0].location.parent if is_appended and published else frames / stamp
        folder.make_folder()
        parts = dict(held) if is_appended else {}
        for number, part in enumerate(written):
            place = folder / (part.name.replace("part", APPENDED + stamp) if is_appended else part.name)
            if not place.exists():  # Or else it holds these very rows.
                _move(part.location, place)
            new = replace(part, location=place, name=place.name, version=f"{stamp}-{number}", real_path="")
            table = place.get() if isinstance(place, MemoryFolder) else part.table
            parts[place] = replace(held.get(place, new), table=table, called=frame.called)
    return list(parts.values())


def _move(part: Location, place: Location) -> None:
    if isinstance(place, MemoryFolder) and not part.is_memory:
        place.put(read_table(part))
        return
    part.sync()  # Or a power cut could leave a damaged file to be reused.
    part.move_to(place)


def _stamp_in_memory(parts: Parts, frames: Location) -> str:
    """The rows are hashed only to compare them with a kept frame of the very same size."""
    for name in frames.entries(recursive=False).keys() - {parts[0].location.parent.name}:
        places = [frames / name / part for part in (frames / name).entries(prefix="part-")]
        kept = [place.get() for place in places if isinstance(place, MemoryFolder)]
        is_as_large = [table.nbytes for table in kept] == [part.size for part in parts]
        if is_as_large and all(checksum(one) == checksum(part.table) for one, part in zip(kept, parts, strict=True)):
            return name
    return secrets.token_hex(10)
