"""The engine reads only parquet. A CSV file is converted once, and the copy is reused while the file is unchanged."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyarrow as pa

from keyfold.config.job import Data
from keyfold.io import csv
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.sources import SourceFile

# Raise it whenever the same file would be read differently, so that no older copy is reused.
_READER_VERSION = 1


@dataclass(frozen=True)
class Staging:
    """A folder of converted copies. Each file's name starts with a digest of its source."""

    folder: Location
    data: Data
    # Each survey as it was made. Deciding types notes in a survey what other files settled, which may not last.
    _surveys: dict[SourceFile, bytes] = field(default_factory=dict)

    def stem(self, source: SourceFile) -> str:
        settings = self.data.csv.model_dump(), self.data.missing
        return digest(_READER_VERSION, source.location, source.size, source.modified_ns, settings)

    def survey(self, source: SourceFile) -> csv.Survey:
        """What the file's values allow. This writes nothing."""
        saved = self.folder / f"{self.stem(source)}.json"
        if saved.exists():
            self._surveys[source] = saved.read()
        else:
            with _on_disk(source.location) as path:
                survey = csv.survey(path, str(source), self.data.csv, self.data.markers)
            self._surveys[source] = survey.model_dump_json().encode()
        return csv.Survey.model_validate_json(self._surveys[source])

    def convert(self, source: SourceFile, survey: csv.Survey, types: Mapping[str, pa.DataType]) -> Location:
        copy = self.folder / f"{self.stem(source)}-{digest(dict(types), survey.model_dump())}.parquet"
        if not copy.exists():
            with _on_disk(source.location) as path, copy.create_by_path() as destination:
                csv.convert(path, str(source), survey, types, destination)
                source.ensure_unchanged()
            (self.folder / f"{self.stem(source)}.json").write(self._surveys[source])
        return copy


@contextmanager
def _on_disk(location: Location) -> Iterator[str]:
    if location.is_local:
        yield location.path
        return
    with tempfile.TemporaryDirectory(prefix="keyfold-") as folder:
        copy = Location.parse(folder) / location.name
        location.copy_to(copy)
        yield copy.path
