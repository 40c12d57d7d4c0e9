"""Compares the input files as they are listed now with a catalog's chunks. It reads bytes only where it must."""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from keyfold.config.tables import Role
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.sources import SourceFile
from keyfold.progress import SILENT, Progress
from keyfold.store.catalog import Chunk, path_of
from keyfold.store.row_set import RowSet
from keyfold.store.snapshots import SnapshotFile

Sources = Sequence[tuple[Role, SourceFile]]
_DIGESTED_BYTES = 32 << 20  # Of a run's files, newest first. A file without a digest counts as changed when touched.
LATER_BUDGET = 16  # Times as many for `append` and `refresh`, beside whose other work it is little.
_SAMPLED_BYTES = 1 << 16
_MOST_NOTES = 5


@dataclass(frozen=True)
class Listing:
    """A file that has changed is among both `added` and `removed`."""

    chunks: list[Chunk]  # In the order of the inputs. Those that are not `added` are the catalog's own.
    added: list[Chunk]
    removed: list[Chunk]
    earlier: dict[Chunk, Chunk]  # For a changed file, what it was.

    @cached_property
    def held(self) -> list[Chunk]:
        added = set(self.added)
        return [chunk for chunk in self.chunks if chunk not in added]

    def is_reopened(self, chunk: Chunk) -> bool:
        return chunk in self.earlier and self.earlier[chunk].source is chunk.source

    def __bool__(self) -> bool:
        return bool(self.added or self.removed)

    def reopening(self, chunks: Iterable[Chunk]) -> "Listing":
        """With some intact chunks taken as changed, so that they are read again."""
        if not (again := {old: replace(old, index=(), skipped=RowSet()) for old in chunks}):
            return self
        added = {*self.added, *again.values()}
        now = [again.get(chunk, chunk) for chunk in self.chunks]
        earlier = self.earlier | {new: old for old, new in again.items()}
        return Listing(now, [chunk for chunk in now if chunk in added], [*self.removed, *again], earlier)


def compare(held: Sequence[Chunk], sources: Sources, progress: Progress = SILENT) -> Listing:
    """Of a table's files that have the same content, one counts: the one that is held, or else the oldest."""
    by_path = {(chunk.role, chunk.path): chunk for chunk in held}
    chunks, added, earlier = [], [], dict[Chunk, Chunk]()
    for role, file in sources:
        was = by_path.pop((role, path_of(file)), None)
        if was and is_intact(was, file):
            was.source = file
            chunks.append(was)
            continue
        chunks.append(chunk := Chunk.of(role, file))
        added.append(chunk)
        earlier |= {chunk: was} if was else {}
    moved = _moved([chunk for chunk in added if chunk not in earlier], by_path.values())
    chunks, added = [moved.get(chunk, chunk) for chunk in chunks], [chunk for chunk in added if chunk not in moved]
    copies = dict(_copies(chunks, added, earlier))
    for copy, original in list(copies.items())[:_MOST_NOTES]:
        progress.note(f"{copy} is a copy of {original}, so its rows count once.")
    kept = set(chunks := [chunk for chunk in chunks if chunk not in copies])
    removed = [chunk for chunk in held if chunk not in kept]
    return Listing(chunks, [chunk for chunk in added if chunk in kept], removed, earlier)


def is_intact(chunk: Chunk, file: SourceFile) -> bool:
    return chunk.fits(file) or (chunk.size == file.size and bool(chunk.digest) and chunk.digest == content_digest(file))


def _moved(new: Sequence[Chunk], missing: Iterable[Chunk]) -> dict[Chunk, Chunk]:
    """A file whose recorded path is gone is known by its looks, as when a whole project has moved."""

    def looks(chunk: Chunk) -> tuple[object, ...]:
        *folders, name = chunk.path.split("/")  # Partition folders count, since they hold values.
        return chunk.role, *(folder for folder in folders if "=" in folder), name, chunk.size, chunk.modified_ns

    by_looks, moved = {looks(chunk): chunk for chunk in missing if not chunk.is_frame}, {}
    for chunk in new if by_looks else ():
        was = by_looks.get(looks(chunk))
        has_left = was and chunk.source.location.is_local and not Location.parse(was.path).exists()
        if was and has_left and is_intact(was, chunk.source):
            moved[chunk], was.source = by_looks.pop(looks(chunk)), chunk.source
    return moved


def _copies(
    chunks: Sequence[Chunk], added: Sequence[Chunk], earlier: dict[Chunk, Chunk]
) -> Iterator[tuple[Chunk, Chunk]]:
    """Each copy, with its original. A lake table's log says which rows exist, and a frame has no bytes."""
    sizes, is_added, alike = {chunk.size for chunk in added}, set(added), defaultdict(list)

    def seniority(chunk: Chunk) -> tuple[bool, bool, int]:
        """Held files come first, then those that have changed, then new ones."""
        return chunk in is_added and chunk not in earlier, chunk in is_added, chunk.modified_ns

    for chunk in chunks:
        if chunk.size in sizes and not (chunk.snapshot or chunk.is_frame):
            alike[chunk.role, chunk.size, *chunk.source.partitions(whole_path=True).items()].append(chunk)
    for same_size in alike.values():
        if is_added.isdisjoint(same_size) or len({chunk.source.delivery for chunk in same_size}) == 1:
            continue
        by_end = defaultdict(list)  # Large files nearly always differ at their ends, so most need not be read.
        for chunk in sorted(same_size, key=seniority):
            by_end[_end_of(chunk.source) if chunk.size > _DIGESTED_BYTES else b""].append(chunk)
        first: dict[str, Chunk] = {}
        for chunk in (chunk for same in by_end.values() if len(same) > 1 for chunk in same):
            original = first.setdefault(chunk.digest or content_digest(chunk.source), chunk)
            if original.source.delivery != chunk.source.delivery:
                yield chunk, original


def add_digests(chunks: Iterable[Chunk], budget: int = 1) -> None:
    """`budget` multiplies the bytes that are read for them."""
    room = budget * _DIGESTED_BYTES
    for chunk in sorted(chunks, key=lambda chunk: -chunk.modified_ns):
        # In bytes of a disk. A store is slower, and each request takes a while.
        cost = chunk.size + (1 << 14) if chunk.source.location.is_local else 8 * chunk.size + (4 << 20)
        if not (chunk.digest or chunk.is_frame or isinstance(chunk.source, SnapshotFile)) and cost <= room:
            chunk.digest, room = content_digest(chunk.source), room - cost


@functools.lru_cache(maxsize=10_000)
def content_digest(file: SourceFile) -> str:
    with file.location.open() as content:
        hashed = hashlib.sha256()
        while block := content.read_buffer(min(file.size, 1 << 20) + 1):  # Most of `hashlib.file_digest` is its buffer.
            hashed.update(block)
    return digest(hashed.hexdigest(), file.overlay_digest)


def _end_of(file: SourceFile) -> bytes:
    with file.location.open() as content:
        return content.read_at(_SAMPLED_BYTES, file.size - _SAMPLED_BYTES)
