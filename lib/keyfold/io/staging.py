"""The engine reads only parquet. Other files are converted once, and a copy is reused while its source is unchanged.

The CSV reader is imported where it is used, so that a job on parquet does not wait for it.
"""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from keyfold.config.job import Data
from keyfold.config.patterns import folded
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.parquet import RowGroup, read_footer
from keyfold.io.sources import SourceFile
from keyfold.registry import COMPRESSED, Format, imported

if TYPE_CHECKING:
    from keyfold.io import csv

# Raise it whenever the same file would be read differently, so that no older copy is reused.
_READER_VERSION = 6
_SMALL_FILE_BYTES = 1 << 20
_BUNDLE_BYTES = 8 << 20
_GROUP_ROWS = 120_000
_COMPRESSION = 8  # About how much larger a compressed file's text is.
SHARED_OUT_BYTES = 256 << 20  # Less text than this is converted sooner than a cluster starts.

# Gives [task(0), ..., task(count - 1)]. A task may run on any machine, and more than once.
TaskMap = Callable[[Callable[[int], Any], int], list[Any]]


@dataclass(frozen=True)
class Copy:
    file: SourceFile
    row_groups: Sequence[RowGroup]


@dataclass(eq=False)
class Bundle:
    """One file of text, or small CSV files with one header, which would cost far more alone. They share a row group."""

    sources: list[SourceFile]
    layouts: "list[csv.CsvFile]"
    read: str | None = None  # The registry's reader, for a format other than CSV.
    profile: "csv.Profile" = field(init=False)
    copy: tuple[Mapping[str, pa.DataType], Copy] | None = None  # With the types that it was asked for in.


@dataclass(frozen=True)
class _Conversion:
    """A task. It depends on nothing but its files, and its copy appears whole or not at all."""

    sources: Sequence[SourceFile]
    layouts: "Sequence[csv.CsvFile]"
    read: str | None
    data: Data
    destination: Location | None
    readings: "Mapping[str, csv.Reading] | None" = None

    def run(self) -> "csv.Profile":
        from keyfold.io import csv

        with self.destination.create_by_path() if self.destination else nullcontext() as path:
            how, first = (self.data.csv, self.data.markers, path, self.readings), self.sources[0]
            if self.read:
                fields, batches = imported(self.read)(first.location)
                profile = csv.convert_fields(str(first), fields, batches, *how)
            else:
                profile = csv.convert(self.layouts, *how)
            if path and not profile.written:
                Path(path).write_bytes(b"")
            for source in self.sources:
                source.ensure_unchanged()
        return profile


@dataclass(frozen=True)
class _Copying:
    """The same for a file that has its own types."""

    sources: tuple[SourceFile]
    read: str
    destination: Location

    def run(self) -> None:
        tables = imported(self.read)(self.sources[0].location)
        with self.destination.create_by_path() as path:
            with pq.ParquetWriter(path, next(tables).schema, compression="lz4") as writer:
                for table in tables:
                    writer.write_table(table, _GROUP_ROWS)
            self.sources[0].ensure_unchanged()


@dataclass(frozen=True)
class Staging:
    """A folder of converted copies. Each file's name starts with a digest of its sources.

    The first pass over text profiles its columns, and writes a draft in the types that its first rows suggest. These
    nearly always hold, and then there is no second pass.
    """

    folder: Location
    data: Data
    may_write: bool = True  # Whether profiling may leave drafts. A copy that is asked for is always written.
    map_tasks: TaskMap | None = None  # Converts large inputs. Without it, this process converts file after file.
    earlier: Location | None = None  # A folder whose copies are used, and never added to.

    def _place(self, name: str) -> Location:
        return found if self.earlier and (found := self.earlier / name).exists() else self.folder / name

    def copies(self, files: Mapping[SourceFile, str]) -> dict[SourceFile, SourceFile]:
        """The copy of each file that has its own types. Each comes with its reader."""
        places, tasks = {}, []
        for source, read in files.items():
            name = f"{self._stem([source])}-{digest(read)}.parquet"
            places[source] = self._place(name)
            if not places[source].exists():
                places[source] = (self.folder if self.may_write else self._temporary) / name
                tasks.append(_Copying((source,), read, places[source]))
        list(self._run(tasks))
        return {source: SourceFile.of(place, place.name, place.info()) for source, place in places.items()}

    @cached_property
    def _temporary(self) -> Location:
        folder = tempfile.mkdtemp(prefix="keyfold-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Location.parse(folder)

    def bundles(
        self, sources: Sequence[SourceFile], format_: Format, each: Callable[..., Iterator] = map
    ) -> list[Bundle]:
        from keyfold.io import csv

        if format_.read:
            return [Bundle([source], [], format_.read) for source in sources]
        bundles: list[Bundle] = []
        room, shape = 0, None
        layouts = each(partial(csv.find_layout, settings=self.data.csv), [source.location for source in sources])
        for source, layout in zip(sources, layouts, strict=True):
            size = _text_bytes(source) if _text_bytes(source) <= _SMALL_FILE_BYTES else _BUNDLE_BYTES
            if size > room or shape != (layout.separator, layout.header):
                bundles.append(Bundle([], []))
                room, shape = _BUNDLE_BYTES, (layout.separator, layout.header)
            bundles[-1].sources.append(source)
            bundles[-1].layouts.append(layout)
            room -= size
        return bundles

    def profile(self, bundles: Sequence[Bundle]) -> None:
        """Gives each bundle its profile: a saved one, or that of a first pass."""
        new = {}
        for bundle in bundles:
            if (saved := self._place(f"{self._stem(bundle.sources)}.json")).exists():
                from keyfold.io import csv

                bundle.profile = csv.Profile.model_validate_json(saved.read())
            else:
                new[bundle] = saved
        places = [self._copy_at(bundle, "draft") if self.may_write else None for bundle in new]
        drafts = [_Conversion(b.sources, b.layouts, b.read, self.data, at) for b, at in zip(new, places, strict=True)]
        for (bundle, saved), profile in zip(new.items(), self._run(drafts), strict=True):
            bundle.profile = profile
            if self.may_write:  # Now, since `reconcile` will note in it what other files settled, which may not last.
                saved.write(profile.model_dump_json().encode())

    def convert_all(self, bundles: Mapping[Bundle, Mapping[str, pa.DataType]]) -> None:
        """Makes the second passes that `convert` would make one by one."""
        tasks = [task for bundle, types in bundles.items() if (task := self._find_copy(bundle, types)[1])]
        list(self._run(tasks))

    def convert(self, bundle: Bundle, types: Mapping[str, pa.DataType]) -> Copy:
        """A copy whose columns `conform` can bring to the table's `types`."""
        if not bundle.copy or bundle.copy[0] is not types:
            place, task = self._find_copy(bundle, types)
            if task:
                task.run()
            bundle.copy = types, Copy(SourceFile.of(place, place.name, place.info()), read_footer(place).row_groups)
        return bundle.copy[1]

    def _find_copy(self, bundle: Bundle, types: Mapping[str, pa.DataType]) -> tuple[Location, _Conversion | None]:
        """The copy's place, and the task that writes it unless it is there."""
        by_folded = {folded(name): type_ for name, type_ in types.items()}
        readings = bundle.profile.readings_for({n: by_folded.get(folded(n), pa.null()) for n in bundle.profile.columns})
        place = self._place(self._copy_at(bundle, "draft" if readings == bundle.profile.written else readings).name)
        return place, None if place.exists() else _Conversion(
            bundle.sources, bundle.layouts, bundle.read, self.data, place, readings
        )

    def _run(self, tasks: Sequence[_Conversion | _Copying]) -> Iterator[Any]:
        size = sum(_text_bytes(source) for task in tasks for source in task.sources)
        if self.map_tasks and len(tasks) > 1 and size >= SHARED_OUT_BYTES:
            return iter(self.map_tasks(partial(_run_one, tasks), len(tasks)))
        return (task.run() for task in tasks)

    def _stem(self, files: Sequence[SourceFile]) -> str:
        sources = [(str(source), source.size, source.modified_ns, source.version) for source in files]
        return digest(_READER_VERSION, sources, self.data.csv.model_dump(), self.data.missing)

    def _copy_at(self, bundle: Bundle, *facts: object) -> Location:
        return self.folder / f"{self._stem(bundle.sources)}-{digest(*facts)}.parquet"


def _run_one(tasks: Sequence[_Conversion | _Copying], number: int) -> Any:
    return tasks[number].run()


def _text_bytes(source: SourceFile) -> int:
    return source.size * (_COMPRESSION if source.name.lower().endswith((*COMPRESSED, ".orc")) else 1)
