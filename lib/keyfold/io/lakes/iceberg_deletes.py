"""Which data files an Iceberg delete file applies to, by the specification's rules. Import it only with pyiceberg."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DataFile, DataFileContent, ManifestEntry
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import VoidTransform
from pyiceberg.types import DecimalType, IntegerType, LongType, StringType

# Every writer orders these alike, and their bounds keep their meaning when a column is widened.
_ORDERED = (IntegerType, LongType, DecimalType, StringType)


@dataclass
class DataFiles:
    entries: Sequence[ManifestEntry]
    metadata: TableMetadata

    def may_lose_rows_to(self, deletes: ManifestEntry) -> bool:
        file = deletes.data_file
        is_global = all(
            isinstance(part.transform, VoidTransform) for part in self.metadata.specs()[file.spec_id].fields
        )
        # An equality delete spares the rows of its own commit.
        newest = (deletes.sequence_number or 0) - (file.content == DataFileContent.EQUALITY_DELETES)
        return any(
            (entry.sequence_number or 0) <= newest and not self._share_no_key(file, entry.data_file)
            for entry in (self.entries if is_global else self._by_partition[_partition(file)])
        )

    @cached_property
    def _by_partition(self) -> dict[object, list[ManifestEntry]]:
        found = defaultdict(list)
        for entry in self.entries:
            found[_partition(entry.data_file)].append(entry)
        return found

    @cached_property
    def _ordered_types(self) -> dict[int, Any]:
        return {f.field_id: f.field_type for f in self.metadata.schema().fields if isinstance(f.field_type, _ORDERED)}

    def _share_no_key(self, deletes: DataFile, data: DataFile) -> bool:
        """A compaction goes by the files' bounds too, and so may leave such a data file as it is."""
        for column in self._ordered_types.keys() & set(deletes.equality_ids or ()):
            may_share_null = all((file.null_value_counts or {}).get(column) != 0 for file in (deletes, data))
            stored = [(side or {}).get(column) for f in (deletes, data) for side in (f.lower_bounds, f.upper_bounds)]
            bounds: list[Any] = [from_bytes(self._ordered_types[column], b) for b in stored if b is not None]
            if len(bounds) == 4 and not may_share_null:
                least_deleted, most_deleted, least, most = bounds
                if most_deleted < least or most < least_deleted:
                    return True
        return False


def _partition(file: DataFile) -> object:
    return file.spec_id, repr(file.partition)  # As text, in which NaN equals itself.
