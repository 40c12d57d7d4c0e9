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
from keyfold.registry import FORMATS

if TYPE_CHECKING:
    from keyfold.io import csv

_OTHER_FORMATS = re.compile(
    r"(\.(xls[xmb]?|ods|numbers|(nd)?jsonl?|orc|avro|feather|arrow|pkl|pickle|tar|tgz|7z|rar)(\.(gz|bz2|xz|zst|zip))?"
    r"|\.parquet\.zip)$"
)

Types = dict[str, pa.DataType]


@dataclass(frozen=True)
class CsvRows:
    """A CSV file's rows among those of its bundle."""

    bundle: Bundle
    start: int
    rows: int


@dataclass(frozen=True)
class InputFile:
    """An input file, and what a look at it found."""

    source: SourceFile
    role: Role
    content: Footer | CsvRows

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
        """The CSV files, with the types of their tables."""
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
    """Reads each parquet file's footer and profiles each CSV file's columns."""
    with ThreadPoolExecutor(32) as pool:
        # Threads hide a store's latency, and gain nothing on a disk.
        each: Callable[..., Iterator] = map if all(source.location.is_local for _, source in sources) else pool.map
        footers = list(each(_footer_if_parquet, [source for _, source in sources]))
        others = (pair for pair, footer in zip(sources, footers, strict=True) if not footer)
        tables = ([source for _, source in table] for _, table in groupby(others, itemgetter(0)))
        bundles = [bundle for table in tables for bundle in staging.bundles(table, each)]
    staging.profile(bundles)
    in_order = (
        CsvRows(bundle, start, rows)
        for bundle in bundles
        for start, rows in zip(accumulate(bundle.profile.rows, initial=0), bundle.profile.rows, strict=False)
    )
    return [
        InputFile(source, role, footer or next(in_order))
        for (role, source), footer in zip(sources, footers, strict=True)
    ]


def _footer_if_parquet(source: SourceFile) -> Footer | None:
    name = source.name.lower()
    if other := _OTHER_FORMATS.search(name):
        raise InputError(f"{source}: keyfold reads parquet and CSV, not {other[0]} files. Save it as one of those.")
    if name.endswith(FORMATS["csv"]):
        return None
    if not name.endswith(FORMATS["parquet"]) and not source.snapshot:
        with source.location.open() as file:
            if file.read(4) != b"PAR1":
                return None
    footer = footer_of(source)
    check_names(str(source), [name for name, _ in footer.columns])
    return footer
