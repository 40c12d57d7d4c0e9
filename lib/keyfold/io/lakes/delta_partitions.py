"""The instants that a Delta table's timestamp partitions stand for.

The log may hold them with no zone. The protocol then means the writer's zone, which is recorded nowhere, and Spark
takes its session's. deltalake takes UTC, and does not say whether there was a zone, so this reads the log itself.
"""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, tzinfo
from urllib.parse import unquote
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pyarrow as pa

from keyfold.errors import InputError
from keyfold.io.lakes import delta_log
from keyfold.io.lakes.overlay import as_text
from keyfold.io.location import Location
from keyfold.io.spark_types import ZONE_VARIABLE

_NO_ZONE = re.compile(r"[-\d]+[ T][\d:.]+")


def as_written(root: Location, paths: Sequence[str]) -> list[Mapping[str, str | None]]:
    """The partition values of the files at these paths of the log, by the columns' stored names."""
    places = [unquote(path) for path in paths]
    found: dict[str, Mapping[str, str | None]] = {}
    lacking = set(places)
    for name in delta_log.file_names(root):  # No further back than the last checkpoint, which lists every file.
        for added in delta_log.actions(root, name, "add", "path", "partitionValues"):
            found.setdefault(place := unquote(added["path"]), added["partitionValues"])
            lacking.discard(place)
        if not lacking:
            return [found[place] for place in places]
    raise InputError(f"the log of the Delta table {root} does not say when {min(lacking)} was added. Repair the table.")


def instants(written: Sequence[str | None], zone_of_reader: str | None, last_writer: str) -> list[str | None] | None:
    """One column's values as Arrow spells them, or None if their zone is not known."""
    zoneless = {value for value in written if value and _NO_ZONE.fullmatch(value)}
    name = zone_of_reader or ("UTC" if _are_deltalakes(zoneless, last_writer) else os.getenv(ZONE_VARIABLE))
    if zoneless and not name:
        return None
    zone = _zone(name) if zoneless and name else None

    def instant(value: str) -> str | None:
        time = datetime.fromisoformat(value)
        # Like Java, this takes the earlier of a time that occurs twice.
        return as_text(time if time.tzinfo else time.replace(tzinfo=zone), pa.timestamp("us", "UTC"))

    spelled = {value: instant(value) for value in set(written) if value}
    return [spelled.get(value or "") for value in written]


def _are_deltalakes(values: Collection[str], last_writer: str) -> bool:
    """Its older versions wrote UTC with no zone, and always six digits of a second. Spark leaves out the last zeros."""
    return last_writer.startswith("delta-rs") and all(re.search(r"\.\d{6}$", value) for value in values)


def _zone(name: str) -> tzinfo | None:
    try:
        return datetime.strptime(name, "%z").tzinfo if re.match(r"[-+]|Z$", name) else ZoneInfo(name)
    except (ValueError, OSError, ZoneInfoNotFoundError):
        raise InputError(f'{ZONE_VARIABLE}: "{name}" is no time zone. Write one such as America/New_York.') from None
