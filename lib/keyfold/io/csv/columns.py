"""What a column's values allow it to be, the type that follows, and the values in that type.

A *spelling* is one way to read text: a decimal mark, a date order, or true and false. A survey starts
with all of them, each with the types that it can give, and strikes out those that some value contradicts.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from keyfold.config.csv import CsvSettings
from keyfold.errors import InputError
from keyfold.io.arrays import is_true, present, raw, texts, to_arrow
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
MARKERS = {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "?", r"\n", "-", "."}
_MARKERS = texts(list(MARKERS))
_TRUTHS = texts(["false", "true", "0", "1"])
_LIKE = {
    "bool": re.compile("(?i)true|false"),
    "number": re.compile(r"(?i)[-+−(]?([\d.,]|inf)"),
    "date": times.LIKE_DATE,
}
_FIRST_LOOK = 100  # So many values show what a column is likely to be.
_MOST_MARKERS = 20
_CODE = re.compile(r"[+0]\d+|\d{16,}")
_MONEY_OR_SHARE = re.compile(r"-?[$€£¥₽₹] ?-?\d[\d.,]*|-?\d[\d.,]*\s?[$€£¥₽₹%]")


class Reading(NamedTuple):
    """A spelling, and a type that it gives. Text has neither."""

    spelling: str = ""
    type: str = ""

    @property
    def arrow_type(self) -> pa.DataType:
        return _TYPES.get(self.type, pa.string())


class ColumnSurvey(BaseModel):
    """One column of one file, or of small files that are read as one."""

    file: str
    separator: str
    spellings: dict[str, list[str]]  # Those that fit every value, each with the types that lose nothing.
    example: str | None = None  # None if the column has no value at all.
    only_markers: bool = True  # Nothing but NA and its like so far.
    markers: list[str] = []  # Those that were met, as written.
    misfits: dict[str, str] = {}  # A value that ruled out a kind of spelling, or the type "float".
    stray: str | None = None  # A misfit among values that mostly fit.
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

    @property
    def reading(self) -> Reading:
        """The likeliest, by the values so far."""
        possible = (Reading(spelling, types[0]) for spelling, types in self.spellings.items() if types)
        return Reading() if self.only_markers else next(possible, Reading())

    def see(self, text: pa.Array, missing: pa.Array) -> pa.Array | None:
        """Takes one batch into account. Returns its values by `reading`, if they came at no further cost."""
        if self.only_markers and len(text) > _FIRST_LOOK:
            self._look_closely(text.drop_null()[:_FIRST_LOOK], missing)
        typed = self._read_plain(text, missing)
        if typed is None and self.spellings:
            self._look_closely(text, missing)
        return typed

    def _read_plain(self, text: pa.Array, missing: pa.Array) -> pa.Array | None:
        """The values by `reading`, if all are so plainly written that a close look would learn nothing."""
        spelling, type = reading = self.reading
        if not len(text) or type in ("", "bool") or (type == "float" and len(self.spellings) > 1):
            return None
        if self.markers or len(missing):
            text = numbers.only(text, ~is_true(pc.is_in(text, pa.concat_arrays([texts(self.markers), missing]))))
        if _KINDS[spelling] == "date":
            return times.from_plain(
                times.year_first(text, spelling) if len(self.spellings) == 1 else text, reading.arrow_type
            )
        typed = numbers.from_plain(text, reading.arrow_type, spelling)
        if type == "int" and typed is not None and any("float" in types for types in self.spellings.values()):
            ends = pc.min_max(typed).as_py().values()
            return None if any(abs(end or 0) >= 2**53 for end in ends) else typed
        return typed

    def _look_closely(self, text: pa.Array, missing: pa.Array) -> None:
        # Looking at each value once pays only where values repeat.
        written = (pc.unique(text) if _repeats(text) else text).drop_null()
        listed = _without(written, missing)
        if self.example is None and listed.null_count < len(listed):
            self.example = listed.drop_null()[0].as_py()
        values = _without_markers(listed)
        if values.null_count:
            met = pc.unique(written.filter(values.is_null()))[:_MOST_MARKERS].to_pylist()
            self.markers, values = list(dict.fromkeys([*self.markers, *met]))[:_MOST_MARKERS], values.drop_null()
        if not len(values):
            return
        had_values, self.only_markers = not self.only_markers, False
        some = values[:3].to_pylist()
        for kind, like in _LIKE.items():
            if not (spellings := self._of_kind(kind)):
                continue
            # A look at a few values spares most columns two of the three kinds.
            read = _parse_each(values, spellings) if any(map(like.match, some)) else {}
            fitting = {s: parsed for s, parsed in read.items() if not parsed.null_count}
            for spelling in spellings:
                if spelling in fitting:
                    self._strike_types(spelling, values, fitting[spelling])
                else:
                    del self.spellings[spelling]
            if not fitting:
                best = min(read.values(), key=lambda parsed: parsed.null_count, default=None)
                self.misfits[kind] = some[0] if best is None else _first(values, best.is_null()) or some[0]
                if had_values or (best is not None and 2 * best.null_count < len(best)):
                    self.stray = self.misfits[kind]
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

    def draft(self, text: pa.Array, missing: pa.Array, seen: pa.Array | None) -> pa.Array:
        """The batch that was just seen, by `reading`."""
        return (
            seen if seen is not None else self._read(text, missing, "", self.reading.arrow_type, self.reading.spelling)
        )

    def is_served_by(self, name: str, drafted: Reading, type: pa.DataType) -> bool:
        """Whether values that were drafted so are those of this type, or become them by an exact cast."""
        if self.example is None or pa.types.is_null(type):
            return True
        if not drafted.spelling or pa.types.is_string(type):
            return type == drafted.arrow_type
        kind = _KINDS[drafted.spelling]
        if not self._of_kind(kind) or ((spelling := self.spelling(name, kind)) != drafted.spelling and self.doubt):
            return False
        widens = (drafted.type, type) == ("int", pa.float64()) and "float" in self.spellings[spelling]
        return widens or type == drafted.arrow_type

    def read(self, text: pa.Array, missing: pa.Array, name: str, type: pa.DataType) -> pa.Array:
        """One batch of values in the given type."""
        spelling = self.reading.spelling
        is_as_seen = spelling and type == self.reading.arrow_type and self.spelling(name, _KINDS[spelling]) == spelling
        typed = self._read_plain(text, missing) if is_as_seen else None
        return self._read(text, missing, name, type) if typed is None else typed

    def _read(self, text: pa.Array, missing: pa.Array, name: str, type: pa.DataType, spelling: str = "") -> pa.Array:
        if pa.types.is_string(type):
            return _without(text, missing)
        coded = text.dictionary_encode()
        values = _without_markers(_without(coded.dictionary, missing))
        if not len(written := values.drop_null()):
            return pa.nulls(len(text), type)
        typed = self._typed(name, written, type, spelling)
        if typed.null_count:
            raise self._cannot_hold(name, _first(written, typed.is_null()), type)
        known = present(values)
        return typed.take(to_arrow(known.cumsum() - 1, known)).take(coded.indices)

    def _typed(self, name: str, values: pa.Array, type: pa.DataType, spelling: str) -> pa.Array:
        if pa.types.is_boolean(type):
            place = pc.index_in(pc.ascii_lower(values), _TRUTHS)
            return to_arrow(raw(place) % 2 == 1, present(place))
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
        return to_type(_parse(values, spelling or self.spelling(name, kind)), type)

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
        _refuse_mixed_kinds(name, columns)
        return pa.string()
    for separator in {column.separator for column in columns}:
        alike = [column for column in columns if column.separator == separator]
        if shared := set.intersection(*(set(column.spellings) for column in alike)):
            for column in alike:
                column.spellings = {s: types for s, types in column.spellings.items() if s in shared}
    chosen = [c.spellings[c.spelling(name, _KINDS[next(iter(c.spellings))])] for c in columns]
    return next((type for key, type in _TYPES.items() if all(key in types for types in chosen)), pa.string())


def _refuse_mixed_kinds(name: str, columns: Sequence[ColumnSurvey]) -> None:
    """As text, the dates of one file and a spreadsheet's day numbers in another would never match."""
    kinds = {_KINDS.get(column.reading.spelling): column for column in reversed(columns)}
    if None not in kinds and len(kinds) > 1:
        one, other, *_ = (column for column in columns if column in kinds.values())
        raise InputError(
            f'the column "{name}" holds values like "{one.example}" in {one.file} but like "{other.example}" in '
            f"{other.file}, which are of another kind. Write it one way in both."
        )


def why_text(columns: Sequence[ColumnSurvey]) -> str | None:
    """A value that kept the column from being a number, if there is one."""
    valued = [column for column in columns if not column.only_markers]
    if _common_types(valued) & {"int", "float"}:
        return None
    reasons = [column.misfits.get(key) for key in ("number", "float") for column in valued]
    return next(filter(None, reasons + [column.example for column in columns]), None)


def stray_value(columns: Sequence[ColumnSurvey]) -> tuple[str, str] | None:
    """A file, and its value that made text of a column which is otherwise numbers or dates. `007` is no surprise."""
    valued = [column for column in columns if not column.only_markers]
    if _common_types(valued):
        return None
    strays = [(column.file, column.stray) for column in valued]
    if typed := next((column for column in valued if _common_types([column])), None):
        strays += [(column.file, column.example) for column in valued if not _common_types([typed, column])]
    strays += [(column.file, column.example) for column in valued if _MONEY_OR_SHARE.fullmatch(column.example or "")]
    return next(((file, value) for file, value in strays if value and not _CODE.fullmatch(value)), None)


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
    return len(text) <= 4096 or len(pc.unique(text[:4096])) < 3500


def _without(text: pa.Array, missing: pa.Array) -> pa.Array:
    return numbers.only(text, ~is_true(pc.is_in(pc.utf8_trim_whitespace(text), missing))) if len(missing) else text


def _without_markers(text: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(text)
    if not np.any(numbers.lengths(trimmed) <= 4):  # No marker is longer.
        return trimmed
    return numbers.only(trimmed, ~is_true(pc.is_in(pc.ascii_lower(trimmed), _MARKERS)))


def _first(values: pa.Array, where: pa.Array) -> str | None:
    return values.filter(where)[0].as_py() if where.true_count else None
