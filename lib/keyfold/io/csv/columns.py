"""What the values of one column allow it to be.

A *convention* is one way to read text: a decimal mark, an order of day, month and year, or true and false. A column's
profile starts with all of them, and strikes out each one that some value contradicts.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from keyfold.config.csv import CsvSettings
from keyfold.io.arrays import is_true, only, text, texts
from keyfold.io.csv import numbers
from keyfold.io.extent import Extent
from keyfold.io.times import ORDERS, parse_plain_times, parse_times, zones_in
from keyfold.io.types import MISSING_SPELLINGS

KINDS = {"bool": "bool", ".": "number", ",": "number"} | dict.fromkeys(ORDERS, "date")
_LIKE = {
    "bool": "(?i)true|false",
    "number": r"(?i)[-+−(]?([\d.,]|inf)",
    "date": r"(?i)(\w+\W{1,2}){2,3}\d|\d+[a-z]+\d{4}",
}
_MISSING = texts([*MISSING_SPELLINGS, "0000-00-00", "0000-00-00 00:00:00"])  # The last two are MySQL's.
_MOST_ZONES = 30
_FIRST_LOOK = 100  # So many values strike out most conventions, at little cost.


class ColumnProfile(BaseModel):
    """One column of one file, or of small files that are read as one."""

    file: str
    separator: str
    fits: dict[str, Extent]  # The conventions that can read every value, each with what it makes of them.
    is_decimal_given: bool = False
    example: str | None = None  # None if every field is empty.
    has_values: bool = False  # Other than NA and its like.
    markers: list[str] = []  # Some of the ways in which this column writes NA.
    misfit: str | None = None  # The value that made it text.
    is_stray: bool = False  # Whether most other values fit.
    too_long: str | None = None  # A number that a double would change.
    doubt: str | None = None  # A value that the conventions read differently.
    comma: str | None = None  # A number with a comma in it.
    zones: list[str | None] = []  # Some of those in which it writes times. None is for times without one.
    convention: str | None = None  # The one that all files together have settled on.

    @classmethod
    def start(cls, file: str, separator: str, settings: CsvSettings) -> "ColumnProfile":
        conventions = ["bool", *(settings.decimal or ".,"), *([settings.date_order] if settings.date_order else ORDERS)]
        fits = {convention: Extent() for convention in conventions}
        return cls(file=file, separator=separator, fits=fits, is_decimal_given=bool(settings.decimal))

    @property
    def likeliest(self) -> str | None:
        """The convention that the values so far suggest. None stands for text."""
        return next(iter(self.fits), None) if self.has_values else None

    def read(self, values: pa.Array) -> pa.Array:
        """Takes one batch of text into account, and returns it as the likeliest convention reads it."""
        if not self.fits or values.null_count == len(values):
            return values
        self.example = self.example or values.drop_null()[0].as_py()[:200]
        if not self.has_values and len(values) > _FIRST_LOOK:
            self.read(values.drop_null()[:_FIRST_LOOK])
        if not self.fits:
            return values
        if (typed := self._read_plain(values)) is not None:
            self._note_zones(values, typed, are_alike=True)
            return typed
        coded = values.dictionary_encode()
        typed = self._read_distinct(coded.dictionary)
        if typed is None:
            return values
        self._note_zones(coded.dictionary, typed, are_alike=False)
        return typed.take(coded.indices)

    def _note_zones(self, values: pa.Array, typed: pa.Array, are_alike: bool) -> None:
        """If the values `are_alike`, all have a zone or none has."""
        if pa.types.is_timestamp(typed.type) and typed.null_count < len(typed):
            times = values.filter(typed.is_valid())
            self.zones = [*dict.fromkeys([*self.zones, *zones_in(times[:1] if are_alike else times)])][:_MOST_ZONES]

    def _read_plain(self, values: pa.Array) -> pa.Array | None:
        """The quick way, for values so plainly written that all remaining conventions read them alike."""
        if not (convention := self.likeliest) or convention == "bool":
            return None
        values = only(values, ~is_true(pc.is_in(values, texts(self.markers)))) if self.markers else values
        type_ = self.fits[convention].type
        if convention in ORDERS:
            typed = parse_plain_times(values, convention if len(self.fits) == 1 else None)
        else:
            is_plain = values.null_count < len(values) and (type_ == pa.int64() or len(self.fits) == 1)
            typed = numbers.from_plain(values, type_, convention) if is_plain else None
        if typed is None:
            return None
        self.fits = {convention: fit.including(typed) for convention, fit in self.fits.items()}
        if type_ == pa.int64() and max(-self.fits[convention].low, self.fits[convention].high) >= 2**53:
            self.too_long = self.too_long or numbers.first_too_long(values, typed)
        return typed

    def _read_distinct(self, written: pa.Array) -> pa.Array | None:
        values = without_markers(written)
        self.markers = list(dict.fromkeys([*self.markers, *written.filter(values.is_null())[:20].to_pylist()]))[:20]
        if not (some := values.drop_null()[:3].to_pylist()):
            return pa.nulls(len(values)) if self.has_values else None
        likely = [c for c in self.fits if any(re.match(_LIKE[KINDS[c]], value) for value in some)]
        parsed = {convention: _parse(values, convention) for convention in likely}
        fitting = {convention: read for convention, read in parsed.items() if read.null_count == values.null_count}
        if not fitting:
            best = min([*parsed.values(), pa.nulls(len(values))], key=lambda r: (r.null_count, not r[0].is_valid))
            self.misfit = _first(values, pc.and_(best.is_null(), values.is_valid()))
            self.is_stray = self.has_values or 2 * best.null_count < len(best) + values.null_count
        for convention in fitting.keys() & {".", ","}:
            plain, fitting[convention] = fitting[convention], numbers.to_number(fitting[convention])
            self.too_long = self.too_long or numbers.first_too_long(plain, fitting[convention])
            self.comma = self.comma or _first(values, pc.match_substring(values, ","))
        self.has_values, self.fits = True, {c: self.fits[c].including(typed) for c, typed in fitting.items()}
        one, *others = fitting.values() or [None]
        for other in others:
            self.doubt = self.doubt or _first(values, _differ(one, other))
        return one


def without_markers(written: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(written)
    return only(trimmed, ~is_true(pc.is_in(pc.ascii_lower(trimmed), _MISSING)))


def _parse(values: pa.Array, convention: str) -> pa.Array:
    """Null for each value that the convention cannot read. Numbers stay text, in their normal form."""
    if convention == "bool":
        lower = pc.ascii_lower(values)
        return only(pc.equal(lower, text("true")), is_true(pc.is_in(lower, texts(["true", "false"]))))
    return parse_times(values, convention) if convention in ORDERS else numbers.normalise(values, convention)


def _differ(one: pa.Array, other: pa.Array) -> pa.Array:
    if one.type != other.type:  # Integers and doubles.
        one, other = (column.cast(pa.float64(), safe=False) for column in (one, other))
    return pc.not_equal(one, other)


def _first(values: pa.Array, where: pa.Array) -> str | None:
    return values.filter(where)[0].as_py()[:200] if where.true_count else None
