"""Puts the time columns of a job on one clock. A time without a zone cannot be compared with one that has a zone."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from keyfold.config.zones import is_utc
from keyfold.features.resolver import DATES_IN_UTC, Resolver
from keyfold.io.types import is_number


@dataclass(frozen=True)
class Clock:
    """A column of times, and what the job says of it."""

    section: str
    column: str
    type: pa.DataType | None
    unit: str | None
    zone: str | None  # For its times if they have none.
    written_zone: str | None = None  # Of times that were text, and are now in UTC.

    @property
    def _is_date(self) -> bool:
        return self.type is not None and (
            pa.types.is_date(self.type) or (is_number(self.type) and self.unit == "yyyymmdd")
        )

    @property
    def _is_wall_time(self) -> bool:
        if self.type is not None and pa.types.is_timestamp(self.type):
            return not self.type.tz
        return self.type is not None and is_number(self.type) and self.unit == "spreadsheet"

    @property
    def _known_zone(self) -> str | None:
        """Numbers may count from any start, so they claim none."""
        if self._is_date or self._is_wall_time:
            return self.zone
        return self.written_zone or getattr(self.type, "tz", None)

    def check_beside(self, other: "Clock", resolver: Resolver) -> None:
        if self._is_wall_time and not self.zone and (theirs := other._known_zone):
            example = theirs if "/" in theirs and not is_utc(theirs) else "America/New_York"
            resolver.fault(
                f"{self.section}.time_zone",
                f'"{self.column}" has no time zone and "{other.column}" has one, so they cannot be put in order. '
                f"Say where its clock is, as in `{self.section}.time_zone: {example}`, or UTC.",
            )

    def zone_beside(self, others: Sequence["Clock"], resolver: Resolver) -> str | None:
        """The zone in which to read it, or None to take it as it stands. By default, dates are the others' days."""
        for other in others:
            self.check_beside(other, resolver)
        zone = self.zone
        resolver.zones.update(filter(None, [zone, self._known_zone]))
        theirs = next((other._known_zone for other in others if other._known_zone), None)
        if self._is_date and theirs and not is_utc(theirs) and DATES_IN_UTC not in resolver.learned:
            resolver.defaults.setdefault(self.section, {})["time_zone"] = theirs
            zone = zone or theirs
        return zone if zone and not is_utc(zone) and (self._is_date or self._is_wall_time) else None
