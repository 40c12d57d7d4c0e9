"""Names of time zones."""

import functools
import zoneinfo
from typing import Annotated

from pydantic import AfterValidator

from keyfold.errors import suggest

UTC = "UTC"
_NAMES_OF_UTC = (UTC, "utc", "Etc/UTC", "Z", "+00:00", "GMT")


def is_utc(zone: str) -> bool:
    return zone in _NAMES_OF_UTC


@functools.cache
def _zone(name: str) -> str:
    zones = {zone.lower(): zone for zone in zoneinfo.available_timezones()}
    if name.lower() not in zones:
        near = suggest(name, sorted(zones.values()))
        raise ValueError(f'"{name}" is no time zone. {near if near[:3] == "Did" else "Write it like Europe/Oslo"}')
    return UTC if is_utc(zone := zones[name.lower()]) else zone


TimeZone = Annotated[str, AfterValidator(_zone)]
