"""Finds the files that a path, a folder, a glob or a Delta or Iceberg table stands for."""

import glob
import hashlib
import os
import re
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs as pafs

from keyfold.errors import InputError, suggest
from keyfold.io.digest import digest
from keyfold.io.file_systems.base import StoreError
from keyfold.io.lakes import roots
from keyfold.io.lakes.overlay import Overlay, schema_digest
from keyfold.io.lakes.snapshot import FileLineages, Lineage, Snapshot
from keyfold.io.listing import Entry, is_data, is_object_store, matches, split_glob, walk
from keyfold.io.location import Location
from keyfold.io.parquet import opened

_CSV = re.compile(r"\.(csv|tsv|txt)(\.(gz|bz2|xz|zst|zip))?$", re.IGNORECASE)
_SPARK_PART = re.compile(r"part-\d+-(?=[0-9a-f]{8}-[0-9a-f]{4}-)")
_FRAME_PART = re.compile(r"-\d+\.parquet$")

FRAME = "frame:"  # Starts the path of a table that is a data frame, as in `frame:train`.
APPENDED = "then-"  # Starts the names of an appended frame's parts.
FRAMES_FOLDER = "_frames"  # In an output. An input folder above the output skips names with an underscore.

ReadTable = Callable[[roots.TableRoot], Snapshot]


@dataclass(slots=True, unsafe_hash=True)  # Not frozen, which would double the cost of listing thousands.
class SourceFile:
    """An input file as it stood when it was listed, or a part of a data frame."""

    location: Location
    name: str  # Relative to the folder that the job names, so it survives a move of that folder.
    size: int
    modified_ns: int
    # Differs whenever the file's rows may differ. It may also differ for the same rows, as after a chmod.
    version: str = ""
    snapshot: str | None = field(default=None, compare=False)  # Of the Delta or Iceberg table that lists the file.
    overlay: Overlay | None = field(default=None, compare=False, repr=False)
    status: os.stat_result | None = field(default=None, compare=False, repr=False)  # Of a local file.
    host: str = field(default="", compare=False, repr=False)  # The machine that saw it.
    real_path: str = field(default="", compare=False, repr=False)  # See `path`.
    table_id: str = field(default="", compare=False, repr=False)  # Of the Delta or Iceberg table.
    lineages: FileLineages | None = field(default=None, compare=False, repr=False)  # Of that table's files.
    is_frame: bool = field(default=False, compare=False)
    table: pa.Table | None = field(default=None, compare=False, repr=False)  # A frame's rows, if they are in memory.
    called: str = field(default="an earlier frame", compare=False, repr=False)  # How messages speak of its frame.

    @classmethod
    def of(cls, location: Location, name: str, info: pafs.FileInfo) -> "SourceFile":
        if location.is_local:
            with suppress(FileNotFoundError, NotADirectoryError):
                return cls.on_disk(location, name, os.stat(location.path), socket.gethostname())
        # Some object stores give a file's time in milliseconds when they list it, and in seconds when asked for it.
        step = 10**9 if is_object_store(location) else 1
        modified_ns = (info.mtime_ns or 0) // step * step
        return cls(location, name, info.size, modified_ns, f"{info.size}-{getattr(info, 'etag', None) or modified_ns}")

    @classmethod
    def on_disk(cls, location: Location, name: str, status: os.stat_result, host: str, path: str = "") -> "SourceFile":
        # A program can set the time of change back, but not the time of the last change of status.
        version = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ino}-{status.st_ctime_ns}"
        return cls(location, name, status.st_size, status.st_mtime_ns, version, None, None, status, host, path)

    def __str__(self) -> str:
        return self.called if self.is_frame else str(self.location)

    @property
    def path(self) -> str:
        """With its links followed. A link that is pointed elsewhere gives its file another version."""
        if not self.real_path:
            self.real_path = str(self.location.real())
        return self.real_path

    @property
    def delivery(self) -> str:
        """The same for the parts of one frame, one write by Spark or one lake table. Equal parts are no copies."""
        return self.table_id or (_FRAME_PART if self.is_frame else _SPARK_PART).sub("", self.path)

    @property
    def lineage(self) -> Lineage:
        """Asking may read a lake table's log."""
        return (self.lineages and self.lineages.get(self.location)) or Lineage.WRITTEN

    def with_overlay(self, overlay: Overlay, schema_version: str) -> "SourceFile":
        version = digest(schema_version, overlay.partitions, hashlib.sha256(overlay.packed_deletes).hexdigest())
        return replace(self, version=f"{self.version}+{version}", overlay=overlay)

    @property
    def overlay_digest(self) -> str:
        """Of all that decides the rows of a table's file besides its bytes. It is empty for any other file."""
        if not self.overlay:
            return ""
        with opened(self.location) as file:
            return self.overlay.digest(file.schema_arrow)

    def partitions(self, whole_path: bool = False) -> dict[str, str | None]:
        """Columns that stand in folder names, in the Hive way: `day=3/`. By default, those below the job's folder.

        The partition values of a table's file come from the table, whatever its folders are called.
        """
        if self.overlay:
            return dict(self.overlay.partitions)
        if "=" not in (path := self.location.path if whole_path else self.name):
            return {}
        pairs = (map(unquote, folder.split("=", 1)) for folder in path.split("/")[:-1] if "=" in folder[1:])
        return {name: None if value in ("", "__HIVE_DEFAULT_PARTITION__") else value for name, value in pairs}

    @property
    def _attributes(self) -> tuple[object, ...]:
        """What moves a local file's version besides its content."""
        status = self.status
        return (
            (self.host, status.st_dev, status.st_mode, status.st_nlink, status.st_uid, status.st_gid) if status else ()
        )

    def ensure_unchanged(self) -> None:
        """Two machines may number a shared disk's files differently, so there only size and time of change count."""
        if self.snapshot or self.is_frame:
            return  # Delta and Iceberg never write to a file again, and a frame's copy is named for its rows.
        now = SourceFile.of(self.location, self.name, self.location.info())
        is_rewritten = self.version and not self.version.startswith(now.version) and now._attributes == self._attributes
        if (now.size, now.modified_ns) != (self.size, self.modified_ns) or is_rewritten:
            raise changed_in_mid_run(str(self))


def is_frame(path: str) -> bool:
    return path.startswith(FRAME)


def changed_in_mid_run(what: str) -> InputError:
    return InputError(f"{what} changed while the job ran, or not every executor sees it. Run again once it is settled.")


def find_files(
    source: Location, skipped: Sequence[Location], read: ReadTable = roots.TableRoot.read
) -> list[SourceFile]:
    """The data files at `source`, in order of name, or for a table in order of commit.

    The `skipped` folders are not searched. A caller that names a table several times caches `read`, and so gets one
    snapshot of it.
    """
    try:
        if table := roots.named_table(source):
            return live_files(read(table), table)
        info = source.info()
        folder, pattern = split_glob(source) if info.type == pafs.FileType.NotFound else (source, [])
        table = roots.table_around(folder)
        if table and table.location == folder.real() and not pattern:
            return live_files(read(table), table)
        seen = {} if info.is_file else walk(folder, pattern)
        files = (
            [SourceFile.of(source, source.name, info)] if info.is_file else _data_files(folder, pattern, seen, skipped)
        )
        if files and all(_CSV.search(file.name) for file in files):  # No table format keeps its rows in these.
            return files
        if table:
            return _part_of_table(read(table), table, folder, pattern)
        if not files:
            raise InputError(_nothing_at(source, is_glob=bool(pattern)))
        if not info.is_file and (table := _table_among(files, folder, seen)):
            raise InputError(
                f"{source} includes files of {table}, and those may hold deleted rows. Name that table's folder alone."
            )
        return files
    except StoreError:  # It says nothing about the path, and is worth a retry.
        raise
    except OSError as error:
        raise InputError(f"cannot list {source} ({error}). Check the path and its permissions.") from None


def plain_files(folder: Location) -> list[SourceFile]:
    """The data files in a folder that keyfold filled itself."""
    return _data_files(folder, (), walk(folder, ()), ())


def _data_files(
    folder: Location, pattern: Sequence[str], seen: Mapping[str, Entry], skipped: Sequence[Location]
) -> list[SourceFile]:
    """Every command lists all its inputs, so this does the least that it can for each file."""
    if any(place.holds(folder) for place in skipped):
        return []
    left_out = tuple(f"{below(folder, place)}/" for place in skipped if folder.holds(place))
    behind_links, files = tuple(f"{name}/" for name in _links(seen)), []
    real, host = folder.real().path.rstrip("/"), socket.gethostname()
    for name, entry in seen.items():
        if not isinstance(entry, os.DirEntry):
            if entry.is_file and is_data(name, pattern) and not f"{name}/".startswith(left_out):
                files.append(SourceFile.of(folder / name, name, entry))
        elif entry.is_file() and is_data(name, pattern) and not (left_out and f"{name}/".startswith(left_out)):
            path = "" if behind_links and f"{name}/".startswith(behind_links) else f"{real}/{name}"
            try:
                files.append(SourceFile.on_disk(Location("", entry.path), name, entry.stat(), host, path))
            except FileNotFoundError:  # It has just gone.
                continue
    return files


def _links(seen: Mapping[str, Entry]) -> list[str]:
    return [name for name, entry in seen.items() if isinstance(entry, os.DirEntry) and entry.is_symlink()]


def would_find(source: Location, file: Location) -> bool:
    """Whether a file, were it written, would be among those at `source`."""
    if roots.named_table(source):
        return False
    folder, pattern = split_glob(source)
    folder, file = folder.real(), file.real()
    return folder.holds(file) and is_data(below(folder, file), pattern)


def live_files(snapshot: Snapshot, table: roots.TableRoot) -> list[SourceFile]:
    """A file keeps its name for as long as it is live, and its version until its deleted rows or the schema change."""
    if not snapshot.files:
        raise InputError(f"{table} has no rows. Write some to it first.")
    schema_version = schema_digest(snapshot.files[0].overlay.schema)
    return [
        SourceFile(
            file.location,
            below(snapshot.root, file.location),
            file.size,
            0,
            digest(snapshot.table_id, file.size, file.added),
            snapshot.name,
            table_id=snapshot.table_id,
            lineages=snapshot.lineages,
        ).with_overlay(file.overlay, schema_version)
        for file in sorted(snapshot.files, key=lambda file: (file.added, file.location))
    ]


def _part_of_table(
    snapshot: Snapshot, table: roots.TableRoot, folder: Location, pattern: Sequence[str]
) -> list[SourceFile]:
    """The table's live files that lie in `folder` and match the pattern."""
    files = live_files(snapshot, table)
    above = below(table.location, folder.real())
    steps = [*map(glob.escape, above.split("/") if above else ()), *pattern]
    chosen = [file for file in files if matches(file.name.split("/"), steps)]
    # After a change of partitioning, or with folders named at random, a folder holds only some of a partition's rows.
    layouts = {tuple(step.partition("=")[0] for step in file.name.split("/")[:-1]) for file in files}
    if len(chosen) < len(files) and len(layouts) > 1 and not folder.info().is_file:
        raise InputError(
            f"the folders of {table} do not follow its partitions, so a path within it would miss rows. "
            "Name the table's folder, and choose rows with `data.where`."
        )
    if not chosen:
        raise InputError(
            f"no live file of {table} matches {'/'.join([str(folder), *pattern])}. Name the table's folder."
        )
    return chosen


def _table_among(files: Sequence[SourceFile], folder: Location, seen: Mapping[str, Entry]) -> roots.TableRoot | None:
    """A table that some of the files belong to, and that lies below `folder` or behind a link."""
    if any(map("/".join(seen).__contains__, roots.MARKERS)):
        parents, paths = {file.location.parent for file in files}, (name.split("/") for name in seen)
        markers = {
            folder / "/".join(path[: n + 1]) for path in paths for n, step in enumerate(path) if step in roots.MARKERS
        }
        if table := roots.first_table(m for m in sorted(markers) if any(map(m.parent.holds, parents))):
            return table
    if not _links(seen):
        return None
    real, linked = folder.real(), {Location("", os.path.dirname(file.path)) for file in files}
    return next(filter(None, (roots.table_around(place) for place in sorted(linked) if not real.holds(place))), None)


def below(folder: Location, file: Location) -> str:
    """The file's name relative to the folder, or its whole path if it lies elsewhere."""
    return file.path.removeprefix(folder.path).lstrip("/") if folder.holds(file) else file.path


def _nothing_at(source: Location, is_glob: bool) -> str:
    if is_glob:
        return f"no file matches {source}. Check the pattern.{source.missing_hint()}"
    if source.exists():
        return f"the folder {source} holds no data files. Put parquet, CSV, JSON lines or ORC files in it."
    is_folder = source.parent.info().type == pafs.FileType.Directory
    near = suggest(source.name, source.parent.entries(recursive=False)) if is_folder else ""
    advice = near if near.startswith("Did") else "Paths are relative to the job file."
    return f"no file or folder {source}. {advice}{source.missing_hint()}"
