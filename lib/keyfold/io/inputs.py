"""A job's input files, and what a first look at each finds."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from keyfold.config.job import Role
from keyfold.config.patterns import folded
from keyfold.config.zones import is_utc
from keyfold.errors import InputError
from keyfold.io.names import check_names
from keyfold.io.parquet import Footer, footer_of
from keyfold.io.sources import SourceFile
from keyfold.io.staging import Bundle, Staging
from keyfold.registry import FORMATS, Format

if TYPE_CHECKING:
    from keyfold.io import csv

_OTHER_FORMATS = re.compile(
    r"(\.(xls[xmb]?|ods|numbers|avro|feather|arrow|pkl|pickle|tar|tgz|7z|rar)(\.(gz|bz2|xz|zst|zip))?"
    r"|\.parquet\.zip|\.orc\.(gz|bz2|xz|zst|zip)|\.(nd)?jsonl?\.(snappy|lz4|deflate))$"
)

Types = dict[str, pa.DataType]


@dataclass(frozen=True)
class CsvRows:
    """The rows of a file of CSV or JSON lines, among those of its bundle."""

    bundle: Bundle
    start: int
    rows: int


@dataclass(frozen=True)
class InputFile:
    """An input file, and what a look at it found."""

    source: SourceFile
    role: Role
    content: Footer | CsvRows
    copy: SourceFile | None = None  # The parquet file with that footer, if the source is none.

    @property
    def omits_nulls(self) -> bool:
        """Whether each row names its own columns, so that the file may lack one only for want of a value."""
        return isinstance(self.content, CsvRows) and not self.content.bundle.layouts

    @property
    def names(self) -> list[str]:
        if isinstance(self.content, Footer):
            return [name for name, _ in self.content.columns]
        return list(self.content.bundle.profile.columns)

    @property
    def rows(self) -> int:
        if isinstance(self.content, Footer):
            return sum(group.rows for group in self.content.row_groups)
        return self.content.rows


@dataclass(frozen=True)
class Inputs:
    files: Sequence[InputFile]
    types: Mapping[Role, Types]
    conventions: dict[str, Any] = field(default_factory=dict)  # JSON, to be saved for `reconcile` of later files.

    @property
    def bundles(self) -> dict[Bundle, Types]:
        """The files of text, with the types of their tables."""
        return {file.content.bundle: self.types[file.role] for file in self.files if isinstance(file.content, CsvRows)}

    @cached_property
    def _profiles(self) -> "dict[str, list[csv.ColumnProfile]]":
        found = defaultdict(list)
        for bundle in self.bundles:
            for name, profile in bundle.profile.columns.items():
                found[folded(name)].append(profile)
        return dict(found)

    def written_zone(self, column: str) -> str | None:
        """A zone other than UTC in which the training files wrote a column of times."""
        bundles = (
            file.content.bundle for file in self.files if file.role == "train" and isinstance(file.content, CsvRows)
        )
        profiles = (
            p for bundle in bundles for name, p in bundle.profile.columns.items() if folded(name) == folded(column)
        )
        return next((zone for profile in profiles for zone in profile.zones if zone and not is_utc(zone)), None)

    def why_text(self, column: str) -> str | None:
        """A value that kept a CSV column from being read as numbers."""
        if folded(column) not in self._profiles:
            return None
        from keyfold.io import csv

        return csv.why_text(self._profiles[folded(column)])

    def strays(self) -> Iterator[tuple[str, str, str]]:
        """Each text column that is mostly numbers or dates, with the file and the value that made it text."""
        if not self._profiles:
            return
        from keyfold.io import csv

        for name in {name: None for table in self.types.values() for name in table if pa.types.is_string(table[name])}:
            if stray := csv.stray_value(self._profiles.get(folded(name), ())):
                yield name, *stray


def look_at(sources: Sequence[tuple[Role, SourceFile]], staging: Staging) -> list[InputFile]:
    """Profiles the columns of each file of text, and reads the footer of each other file or of its copy."""
    with ThreadPoolExecutor(32) as pool:
        # Threads hide a store's latency, and gain nothing on a disk.
        are_near = all(source.location.is_local or source.table is not None for _, source in sources)
        each: Callable[..., Iterator] = map if are_near else pool.map
        formats = each(_format_of, [source for _, source in sources])
        files = [(role, format_, source) for (role, source), format_ in zip(sources, formats, strict=True)]
        typed = [(source, format_) for _, format_, source in files if not format_.is_text]
        copies = staging.copies({source: format_.read for source, format_ in typed if format_.read})
        originals = [source for source, _ in typed]
        footers = iter(list(each(checked_footer, originals, map(copies.get, originals))))
        runs = groupby((file for file in files if file[1].is_text), itemgetter(0, 1))
        tables = (([source for *_, source in run], format_) for (_, format_), run in runs)
        bundles = [bundle for table, format_ in tables for bundle in staging.bundles(table, format_, each)]
    staging.profile(bundles)
    in_order = (
        CsvRows(bundle, start, rows)
        for bundle in bundles
        for start, rows in zip(accumulate(bundle.profile.rows, initial=0), bundle.profile.rows, strict=False)
    )
    return [
        InputFile(source, role, next(in_order if format_.is_text else footers), copies.get(source))
        for role, format_, source in files
    ]


def _format_of(source: SourceFile) -> Format:
    name = source.name.lower()
    if other := _OTHER_FORMATS.search(name):
        raise InputError(
            f"{source}: keyfold reads parquet, CSV, JSON lines and ORC, not {other[0]} files. Save it as one of those."
        )
    if named := next((format_ for format_ in FORMATS.values() if name.endswith(format_.endings)), None):
        return named
    if source.snapshot:
        return FORMATS["parquet"]
    with source.location.open() as file:
        start = file.read(4)
        # Hive's files have no ending. A CSV file may start as they do, with a column such as ORCID.
        is_orc = start.startswith(b"ORC") and file.size() > 8 and file.read_at(4, file.size() - 5) == b"\x03ORC"
    return FORMATS["parquet" if start == b"PAR1" else "orc" if is_orc else "csv"]


def checked_footer(source: SourceFile, copy: SourceFile | None = None) -> Footer:
    footer = footer_of(copy or source)
    check_names(str(source), [name for name, _ in footer.columns])
    return footer
