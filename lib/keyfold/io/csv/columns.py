"""What a column's values allow it to be, the type that follows, and the values in that type.

A *spelling* is one way to read text: a decimal mark, a date order, or true and false. A survey starts
with all of them, each with the types that it can give, and strikes out those that some value contradicts.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from keyfold.config.csv import CsvSettings
from keyfold.errors import InputError
from keyfold.io.csv import numbers, times

# In order of preference.
_TYPES = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "date": pa.date32(),
    "time": pa.timestamp("us"),
    "utc": pa.timestamp("us", "UTC"),
}
_KINDS = {"bool": "bool", ".": "number", ",": "number"} | dict.fromkeys(times.ORDERS, "date")
_MARKERS = pa.array(
    ["", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "?", r"\n", "-", "."]
)
_TRUTHS = pa.array(["false", "true", "0", "1"])
_LIKE = {"bool": re.compile("(?i)true|false"), "number": re.compile(r"(?i)[-+−]?([\d.,]|inf)"), "date": times.LIKE_DATE}


class ColumnSurvey(BaseModel):
    """One column of one file."""

    file: str
    separator: str
    spellings: dict[str, list[str]]  # Those that fit every value, each with the types that lose nothing.
    example: str | None = None  # None if the column has no value at all.
    only_markers: bool = True  # Nothing but NA and its like so far.
    has_markers: bool = False  # Some value is missing by its spelling, not by being empty.
    misfits: dict[str, str] = {}  # A value that ruled out a kind of spelling, or the type "float".
    doubt: str | None = None  # A value that the spellings read differently.
    comma: str | None = None  # A number with a comma in it.
    presumed: str | None = None  # The spelling to take while in doubt.
    unconfirmed: bool = False  # The one spelling left needs the user's word.

    @classmethod
    def start(cls, file: str, separator: str, settings: CsvSettings) -> "ColumnSurvey":
        spellings = {"bool": ["bool"]} | {mark: ["int", "float"] for mark in settings.decimal or ".,"}
        for order in [settings.date_order] if settings.date_order else times.ORDERS:
            spellings[order] = ["date", "time", "utc"]
        return cls(file=file, separator=separator, spellings=spellings)

    def see(self, text: pa.Array, missing: pa.Array) -> None:
        """Take one batch of values into account."""
        if not self.spellings:
            return
        # Looking at each value once pays only where values repeat.
        written = (pc.unique(text) if _repeats(text) else text).drop_null()
        distinct = _without(written, missing).drop_null()
        if self.example is None and len(distinct):
            self.example = distinct[0].as_py()
        values = _without_markers(distinct).drop_null()
        self.has_markers |= len(values) < len(written)
        if not len(values):
            return
        self.only_markers = False
        first = values[0].as_py()
        for kind, like in _LIKE.items():
            if not (spellings := self._of_kind(kind)):
                continue
            # A look at one value spares most columns two of the three kinds.
            read = _parse_each(values, spellings) if like.match(first) else {}
            fitting = {s: parsed for s, parsed in read.items() if not parsed.null_count}
            for spelling in spellings:
                if spelling in fitting:
                    self._strike_types(spelling, values, fitting[spelling])
                else:
                    del self.spellings[spelling]
            if not fitting:
                best = min(read.values(), key=lambda parsed: parsed.null_count, default=None)
                self.misfits[kind] = first if best is None else _first(values, best.is_null()) or first
                continue
            one, *others = fitting.values()
            for other in others:
                self.doubt = self.doubt or _first(values, pc.not_equal(one, other))
            if kind == "number":
                self.comma = self.comma or _first(values, pc.match_substring(values, ","))

    def _of_kind(self, kind: str) -> list[str]:
        return [spelling for spelling in self.spellings if _KINDS[spelling] == kind]

    def _strike_types(self, spelling: str, values: pa.Array, parsed: pa.Array) -> None:
        types = self.spellings[spelling]
        if "int" in types and (numbers.is_whole(parsed).false_count or numbers.to_exact(parsed, pa.int64()).null_count):
            types.remove("int")
        if "float" in types and (lost := _first(values, numbers.to_float(parsed, pa.float64()).is_null())):
            types.remove("float")
            self.misfits["float"] = lost
        if "date" in types and pc.match_substring(values, ":").true_count:
            types.remove("date")
        if "time" in types and pc.match_substring_regex(values, times.ZONED).true_count:
            types.remove("time")

    def spelling(self, name: str, kind: str) -> str:
        """The one way to read the column's values, of which at least one must fit."""
        spellings = self._of_kind(kind)
        if self.presumed in spellings:
            return self.presumed
        where = f'{self.file}, column "{name}"'
        if kind == "number" and (self.unconfirmed or (self.doubt and len(spellings) > 1)):
            raise InputError(
                f'{where}: "{self.comma or self.doubt}" depends on the decimal mark, and no value settles it. '
                'Set data.csv.decimal to "," or ".".'
            )
        if self.doubt and len(spellings) > 1:
            raise InputError(
                f'{where}: "{self.doubt}" can be more than one date, and no value settles it. '
                f"Set data.csv.date_order to {' or '.join(spellings)}."
            )
        return spellings[0]

    def read(self, name: str, text: pa.Array, type: pa.DataType, missing: pa.Array) -> pa.Array:
        """One batch of values in the given type."""
        if type in (pa.string(), pa.large_string(), pa.string_view()):
            return _without(text, missing).cast(type)
        if not self.has_markers and type in [_TYPES[key] for key in self.spellings.get(self._castable(), [])]:
            with suppress(pa.ArrowInvalid):  # The survey found that nothing is lost, so Arrow may read what it can.
                return text.cast(type)
        coded = text.dictionary_encode()
        values = _without(coded.dictionary, missing)
        values = values if pa.types.is_null(type) else _without_markers(values)
        if not len(present := values.drop_null()):
            return pa.nulls(len(text), type)
        typed = self._typed(name, present, type)
        if typed.null_count:
            raise self._cannot_hold(name, _first(present, typed.is_null()), type)
        return typed.take(pc.index_in(values, present).take(coded.indices) if values.null_count else coded.indices)

    def _castable(self) -> str:
        """The spelling, if it is beyond doubt and one that Arrow's casts share."""
        if "." in self.spellings:
            return "." if self.presumed == "." or "," not in self.spellings else ""
        return next(iter(self._of_kind("date")), "")  # Arrow reads only ISO dates, which every order agrees on.

    def _typed(self, name: str, values: pa.Array, type: pa.DataType) -> pa.Array:
        if pa.types.is_boolean(type):
            return pa.array([False, True, False, True]).take(pc.index_in(pc.ascii_lower(values), _TRUTHS))
        if pa.types.is_date(type) or pa.types.is_timestamp(type):
            kind, to_type = "date", times.to_time
        elif pa.types.is_integer(type) or pa.types.is_decimal(type):
            kind, to_type = "number", numbers.to_exact
        elif type in (pa.float32(), pa.float64()):
            kind, to_type = "number", numbers.to_float
        else:
            return pa.nulls(len(values))
        if not self._of_kind(kind):
            raise self._cannot_hold(name, self.misfits[kind], type)
        return to_type(_parse(values, self.spelling(name, kind)), type)

    def _cannot_hold(self, name: str, value: str | None, type: pa.DataType) -> InputError:
        return InputError(
            f'{self.file}, column "{name}": its type, {type}, cannot hold "{(value or "")[:80]}" unchanged. '
            "Mend the value, or list it in data.missing if it stands for a missing one."
        )


def decide_type(name: str, columns: Sequence[ColumnSurvey]) -> pa.DataType:
    """The type that loses nothing of a column's values in any file.

    What one file settles (13/01/2024) is noted in the surveys of those that leave it open (01/02/2024),
    if they have the same separator. So give `convert` the same objects.
    """
    if all(column.example is None for column in columns):
        return pa.null()
    columns = [column for column in columns if not column.only_markers]
    if not _common_types(columns):
        return pa.string()
    for separator in {column.separator for column in columns}:
        alike = [column for column in columns if column.separator == separator]
        if shared := set.intersection(*(set(column.spellings) for column in alike)):
            for column in alike:
                column.spellings = {s: types for s, types in column.spellings.items() if s in shared}
    chosen = [c.spellings[c.spelling(name, _KINDS[next(iter(c.spellings))])] for c in columns]
    return next((type for key, type in _TYPES.items() if all(key in types for types in chosen)), pa.string())


def why_text(columns: Sequence[ColumnSurvey]) -> str | None:
    """A value that kept the column from being a number, if there is one."""
    valued = [column for column in columns if not column.only_markers]
    if _common_types(valued) & {"int", "float"}:
        return None
    reasons = [column.misfits.get(key) for key in ("number", "float") for column in valued]
    return next(filter(None, reasons + [column.example for column in columns]), None)


def _common_types(columns: Sequence[ColumnSurvey]) -> set[str]:
    each = [{type for types in column.spellings.values() for type in types} for column in columns]
    return set.intersection(*each) if each else set()


def _parse_each(values: pa.Array, spellings: list[str]) -> dict[str, pa.Array]:
    if spellings[0] in times.ORDERS and (iso := times.from_iso(values)) is not None:
        return dict.fromkeys(spellings, iso)
    return {spelling: _parse(values, spelling) for spelling in spellings}


def _parse(values: pa.Array, spelling: str) -> pa.Array:
    if spelling == "bool":
        return pc.index_in(pc.ascii_lower(values), _TRUTHS[:2])
    if spelling in times.ORDERS:
        return times.to_instants(values, spelling)
    return numbers.normalise(values, spelling)


def _repeats(text: pa.Array) -> bool:
    return len(pc.unique(text[:4096])) < 3500


def _without(text: pa.Array, missing: pa.Array) -> pa.Array:
    absent = pc.equal(text, "")
    if len(missing):
        absent = pc.or_(absent, pc.is_in(pc.utf8_trim_whitespace(text), missing))
    return numbers.only(text, pc.invert(absent)) if absent.true_count else text


def _without_markers(text: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(text)
    if not pc.less_equal(pc.binary_length(trimmed), 4).true_count:  # No marker is longer.
        return trimmed
    return numbers.only(trimmed, pc.invert(pc.is_in(pc.ascii_lower(trimmed), _MARKERS)))


def _first(values: pa.Array, where: pa.Array) -> str | None:
    return values.filter(where)[0].as_py() if where.true_count else None
