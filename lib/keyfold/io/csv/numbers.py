"""Text to numbers. Every function answers null for a value that it would have to change."""

from contextlib import suppress
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.io.arrays import Array, is_true, present, raw, text_bytes, texts, to_arrow

_PLAIN = r"^[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"
_PHONE = r"^\+\d{7,}$"
# As accountants write it. It needs a fraction: `(5)` and `5-` are as likely codes.
_NEGATIVE = r"^\((\d.*[.,]\d+)\)$|^(\d.*[.,]\d+)-$"


def from_plain(values: pa.Array, type: pa.DataType, decimal: str) -> pa.Array | None:
    """The quick way to int64 or float64: Arrow's cast, if every value is written as programs write numbers."""
    if not len(written := values.drop_null()):
        return pa.nulls(len(values), type)
    data, offsets = text_bytes(written)
    if decimal == "," and type == pa.float64():
        if (data == ord(".")).any():
            return None
        values = pc.replace_substring(values, ",", ".")
    try:
        typed = values.cast(type)
    except pa.ArrowInvalid:
        return None
    # Arrow also takes 007, +4915112345678, 0x10 and nan.
    signs = data.take(offsets[:-1])
    starts = offsets[:-1] + (signs == ord("-"))
    zeros = np.flatnonzero((data.take(starts) == ord("0")) & (starts + 1 < offsets[1:]))
    after = data.take(starts[zeros] + 1)
    if (signs == ord("+")).any() or ((after != ord(decimal)) & (after | 32 != ord("e"))).any():
        return None
    if type == pa.int64():
        return typed
    if pc.is_finite(typed).false_count:
        return None
    return typed if _unchanged(values, typed).null_count == values.null_count else None


def normalise(values: pa.Array, decimal: str) -> pa.Array:
    """The numbers among `values` with a decimal point, and without a plus sign or thousands separators."""
    if not pc.ascii_is_decimal(values).false_count:  # The commonest case needs no pattern.
        return only(values, ~is_true(pc.starts_with(values, "0")) | (lengths(values) == 1))
    plain = values
    if decimal == "," or (fits := pc.match_substring_regex(values, _PLAIN)).false_count:
        group = "[.'’\u00a0\u202f]" if decimal == "," else "[,'’\u00a0\u202f]"
        # A space groups only before a fraction: `123 456` is as likely a code.
        grouped = rf"^[-+]?[1-9]\d?\d?(({group}\d{{3}})+([{decimal}]\d*)?|( \d{{3}})+[{decimal}]\d+)$"
        plain = pc.replace_substring(pc.replace_substring_regex(values, _NEGATIVE, r"-\1\2"), "−", "-")
        plain = pc.if_else(
            pc.match_substring_regex(plain, grouped), pc.replace_substring_regex(plain, f"{group}| ", ""), plain
        )
        if decimal == ",":
            plain = pc.replace_substring(pc.replace_substring(plain, ".", "!"), ",", ".")
        fits = pc.match_substring_regex(plain, _PLAIN)
    if pc.starts_with(plain, "+").true_count:
        fits = pc.and_not(fits, pc.match_substring_regex(plain, _PHONE))
        plain = pc.ascii_ltrim(plain, "+")
    return only(plain, is_true(fits))


def only(values: pa.Array, keep: Array) -> pa.Array:
    return values if keep.all() else pc.if_else(to_arrow(keep), values, pa.nulls(1, values.type)[0])


def lengths(values: pa.Array) -> Array:
    return raw(pc.binary_length(values))


def is_whole(plain: pa.Array) -> pa.Array:
    return pc.ascii_is_decimal(pc.ascii_ltrim(plain, "-"))


def to_exact(plain: pa.Array, type: pa.DataType) -> pa.Array:
    """To an integer or decimal type."""
    if pa.types.is_decimal(type):
        step, context = Decimal(1).scaleb(-type.scale), Context(type.precision, traps=[Inexact, InvalidOperation])
        return _from_decimals([_quantize(text, step, context) for text in plain.to_pylist()], type)
    if not is_whole(plain).false_count:
        with suppress(pa.ArrowInvalid):
            return plain.cast(type)
    limits, context = np.iinfo(type.to_pandas_dtype()), Context(20, traps=[Inexact, InvalidOperation])
    wholes = (_quantize(text, Decimal(1), context) for text in plain.to_pylist())
    return _from_decimals([n if n is not None and limits.min <= n <= limits.max else None for n in wholes], type)


def _from_decimals(values: list[Decimal | None], type: pa.DataType) -> pa.Array:
    return texts([None if value is None else f"{value or 0:f}" for value in values]).cast(type)


def _quantize(text: str | None, step: Decimal, context: Context) -> Decimal | None:
    try:
        return None if text is None else Decimal(text).quantize(step, context=context)
    except DecimalException:
        return None


def to_float(plain: pa.Array, type: pa.DataType) -> pa.Array:
    return _unchanged(plain, plain.cast(type))


def _unchanged(plain: pa.Array, floats: pa.Array) -> pa.Array:
    """A float holds a value if, printed to as many digits, it gives them back."""
    is_double = floats.type == pa.float64()
    numbers, length = raw(floats), lengths(plain)
    size, limits = np.abs(numbers), np.finfo(numbers.dtype)
    # Beyond these sizes a number may have overflowed or vanished, or be an id among ids that the float merges.
    huge = size >= 2.0 ** (limits.nmant + 1)
    tiny = (size < limits.tiny) & (length > 4)
    places = np.flatnonzero(((length > limits.precision) | huge | tiny) & present(floats))
    if not len(places):
        return floats
    keep, written = np.ones(len(plain), bool), plain.take(to_arrow(places))
    if is_double and huge.any():
        keep[places] = ~(huge[places] & is_true(is_whole(written)))
    # Most writers print the shortest form.
    longer = pc.not_equal(written, floats.take(to_arrow(places)).cast(pa.string()))
    places = places[is_true(longer)]
    pairs = zip(written.filter(longer).to_pylist(), numbers[places].tolist(), strict=True)
    keep[places] &= np.array([_prints_as(text, number) for text, number in pairs], bool)
    return only(floats, keep)


def _prints_as(text: str, number: float) -> bool:
    digits = text.lower().partition("e")[0].replace(".", "").strip("-0")
    if not digits or digits[0] == "i":  # Zero, or infinity by name.
        return True
    return f"{abs(number):.{len(digits) - 1}e}".partition("e")[0].replace(".", "") == digits
