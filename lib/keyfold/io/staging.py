"""The engine reads only parquet. CSV is converted once, and the copy is reused while its source is unchanged.

The CSV reader is imported where it is used, so that a job on parquet does not wait for it.
"""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyarrow as pa

from keyfold.config.job import Data
from keyfold.config.patterns import folded
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.parquet import RowGroup, read_footer
from keyfold.io.sources import SourceFile

if TYPE_CHECKING:
    from keyfold.io import csv

# Raise it whenever the same file would be read differently, so that no older copy is reused.
_READER_VERSION = 3
_SMALL_FILE_BYTES = 1 << 20
_BUNDLE_BYTES = 8 << 20
_PACKING = 8  # About how much larger a compressed file's text is.


@dataclass(frozen=True)
class Copy:
    file: SourceFile
    row_groups: Sequence[RowGroup]


@dataclass(eq=False)
class Bundle:
    """One CSV file, or small ones with one header, which would each cost far more alone. They share one row group."""

    sources: list[SourceFile]
    layouts: "list[csv.CsvFile]" = field(default_factory=list)  # Known ahead only for small files on a disk.
    survey: "csv.Survey" = field(init=False)
    copy: tuple[Mapping[str, pa.DataType], Copy] | None = None  # With the types that it was asked for in.


@dataclass(frozen=True)
class Staging:
    """A folder of converted copies. Each file's name starts with a digest of its sources."""

    folder: Location
    data: Data
    may_write: bool = True

    def bundles(self, sources: Iterable[SourceFile]) -> list[Bundle]:
        from keyfold.io import csv

        bundles: list[Bundle] = []
        room = 0
        for source in sources:
            size = source.size * (_PACKING if csv.is_packed(source.name) else 1)
            if size > _SMALL_FILE_BYTES or not source.location.is_local:
                bundles.append(Bundle([source]))
                room = -1
                continue
            layout = csv.find_layout(source.location.path, str(source), self.data.csv)
            if not bundles or size > room or not layout.is_like(bundles[-1].layouts[0]):
                bundles.append(Bundle([]))
                room = _BUNDLE_BYTES
            bundles[-1].sources.append(source)
            bundles[-1].layouts.append(layout)
            room -= size
        return bundles

    def survey(self, bundle: Bundle) -> None:
        """Finds out what the bundle's values allow, and drafts its copy on the way."""
        from keyfold.io import csv

        saved, draft = self.folder / f"{self._stem(bundle)}.json", self._copy_at(bundle, "draft")
        if saved.exists():
            bundle.survey = csv.Survey.model_validate_json(saved.read())
            return
        with self._reading(bundle, draft if self.may_write else None) as (files, path):
            bundle.survey = csv.survey(files, self.data.csv, self.data.markers, path)
        if self.may_write:  # Now, since deciding types notes in a survey what other files settled, which may not last.
            saved.write(bundle.survey.model_dump_json().encode())

    def convert(self, bundle: Bundle, types: Mapping[str, pa.DataType]) -> Copy:
        """A copy whose columns are in the table's `types`, or in narrower ones."""
        if not bundle.copy or bundle.copy[0] is not types:
            place = self._convert(bundle, {folded(name): type_ for name, type_ in types.items()})
            bundle.copy = types, Copy(SourceFile.of(place, place.name, place.info()), read_footer(place).row_groups)
        return bundle.copy[1]

    def _convert(self, bundle: Bundle, types: Mapping[str, pa.DataType]) -> Location:
        from keyfold.io import csv

        wanted = {name: types.get(folded(name), pa.null()) for name in bundle.survey.columns}
        if bundle.survey.draft_serves(wanted) and (draft := self._copy_at(bundle, "draft")).exists():
            return draft
        copy = self._copy_at(bundle, wanted, bundle.survey.model_dump())
        if not copy.exists():
            with self._reading(bundle, copy) as (files, path):
                csv.convert(files, self.data.csv, self.data.markers, bundle.survey, wanted, str(path))
        return copy

    def _stem(self, bundle: Bundle) -> str:
        sources = [(str(source), source.size, source.modified_ns) for source in bundle.sources]
        return digest(_READER_VERSION, sources, self.data.csv.model_dump(), self.data.missing)

    def _copy_at(self, bundle: Bundle, *facts: object) -> Location:
        return self.folder / f"{self._stem(bundle)}-{digest(*facts)}.parquet"

    @contextmanager
    def _reading(self, bundle: Bundle, to: Location | None) -> "Iterator[tuple[list[csv.CsvFile], str | None]]":
        """The files on a disk, and a path whose file becomes `to` unless they change meanwhile."""
        from keyfold.io import csv

        first = bundle.sources[0]
        with _on_disk(first.location) as local, to.create_by_path() if to else nullcontext() as path:
            yield bundle.layouts or [csv.find_layout(local, str(first), self.data.csv)], path
            for source in bundle.sources:
                source.ensure_unchanged()


@contextmanager
def _on_disk(location: Location) -> Iterator[str]:
    if location.is_local:
        yield location.path
        return
    with tempfile.TemporaryDirectory(prefix="keyfold-") as folder:
        copy = Location.parse(folder) / location.name
        location.copy_to(copy)
        yield copy.path
