"""Text to numbers. Every function answers null for a value that it would have to change."""

from contextlib import suppress
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_PLAIN = r"^[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"
_PHONE = r"^\+\d{7,}$"


def normalise(values: pa.Array, decimal: str) -> pa.Array:
    """The numbers among `values` with a decimal point, and without a plus sign or thousands separators."""
    if not pc.ascii_is_decimal(values).false_count:  # The commonest case needs no pattern.
        return only(values, pc.or_(pc.equal(values, "0"), pc.invert(pc.starts_with(values, "0"))))
    plain = values
    if decimal == "," or (fits := pc.match_substring_regex(values, _PLAIN)).false_count:
        group = "[.'’\u00a0\u202f]" if decimal == "," else "[,'’\u00a0\u202f]"
        # A space groups only before a fraction: `123 456` is as likely a code.
        grouped = rf"^[-+]?[1-9]\d?\d?(({group}\d{{3}})+([{decimal}]\d*)?|( \d{{3}})+[{decimal}]\d+)$"
        plain = pc.if_else(
            pc.match_substring_regex(values, grouped), pc.replace_substring_regex(values, f"{group}| ", ""), values
        )
        if decimal == ",":
            plain = pc.replace_substring(pc.replace_substring(plain, ".", "!"), ",", ".")
        plain = pc.replace_substring(plain, "−", "-")
        fits = pc.match_substring_regex(plain, _PLAIN)
    if pc.starts_with(plain, "+").true_count:
        fits = pc.and_not(fits, pc.match_substring_regex(plain, _PHONE))
        plain = pc.ascii_ltrim(plain, "+")
    return only(plain, fits)


def only(values: pa.Array, keep: pa.Array) -> pa.Array:
    return values if keep.true_count == len(values) else pc.if_else(keep, values, pa.scalar(None, values.type))


def is_whole(plain: pa.Array) -> pa.Array:
    return pc.ascii_is_decimal(pc.ascii_ltrim(plain, "-"))


def to_exact(plain: pa.Array, type: pa.DataType) -> pa.Array:
    """To an integer or decimal type."""
    if pa.types.is_decimal(type):
        step, context = Decimal(1).scaleb(-type.scale), Context(type.precision, traps=[Inexact, InvalidOperation])
        return pa.array([_quantize(text, step, context) for text in plain.to_pylist()], type)
    if not is_whole(plain).false_count:
        with suppress(pa.ArrowInvalid):
            return plain.cast(type)
    limits, context = np.iinfo(type.to_pandas_dtype()), Context(20, traps=[Inexact, InvalidOperation])
    wholes = (_quantize(text, Decimal(1), context) for text in plain.to_pylist())
    return pa.array([int(n) if n is not None and limits.min <= n <= limits.max else None for n in wholes], type)


def _quantize(text: str | None, step: Decimal, context: Context) -> Decimal | None:
    try:
        return None if text is None else Decimal(text).quantize(step, context=context)
    except DecimalException:
        return None


def to_float(plain: pa.Array, type: pa.DataType) -> pa.Array:
    """A float holds a value if, printed to as many digits, it gives them back."""
    floats = plain.cast(type)
    sure_digits = 15 if type == pa.float64() else 6
    numbers = floats.to_numpy(zero_copy_only=False)
    size = np.abs(numbers)
    lengths = pc.binary_length(plain).fill_null(0).to_numpy()
    # Beyond these sizes a number may have overflowed or vanished, or be an id among ids that the float merges.
    huge = size >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    tiny = (size < np.finfo(numbers.dtype).tiny) & (lengths > 4)
    places = np.flatnonzero((lengths > sure_digits) | huge | tiny)
    if not len(places):
        return floats
    keep = np.ones(len(plain), bool)
    texts = plain.take(places)
    if type == pa.float64():
        keep[places] = ~(huge[places] & is_whole(texts).to_numpy(zero_copy_only=False))
    longer = pc.not_equal(texts, floats.take(places).cast(pa.string()))  # Most writers print the shortest form.
    places = places[longer.to_numpy(zero_copy_only=False)]
    pairs = zip(texts.filter(longer).to_pylist(), numbers[places].tolist(), strict=True)
    keep[places] &= np.array([_prints_as(text, number) for text, number in pairs], bool)
    return only(floats, pa.array(keep))


def _prints_as(text: str, number: float) -> bool:
    digits = text.lower().partition("e")[0].replace(".", "").strip("-0")
    if not digits or digits[0] == "i":  # Zero, or infinity by name.
        return True
    return f"{abs(number):.{len(digits) - 1}e}".partition("e")[0].replace(".", "") == digits
