"""A function that a user registered. It is called on whole NumPy arrays, between the steps of DuckDB."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.errors import InputError
from keyfold.io.arrays import Array, present
from keyfold.io.digest import digest
from keyfold.io.types import decoded, plain
from keyfold.registry import Code

# What a user's code is tried on. Stored fingerprints depend on them, so they may not change.
_POSITIVE = [2, 3, 1, 0.5, 0.25, 0.75, 0.01, 5, 7, 12, 30, 55, 99.5, 150, 365, 750, 1500, 4000, 20_000]
SAMPLES = np.array([*_POSITIVE, 0, *(-number for number in _POSITIVE)], np.float64)
_TEXTS = np.array(["Ann Lee", "bo@example.org", " 12-34 "], object)
RESULT_TYPES = {float: pa.float64(), int: pa.int64(), bool: pa.bool_(), str: pa.string()}


def fingerprint_of(trials: Iterable[Callable[[], Iterable[object]]]) -> str:
    """Code is known by what it gives, to five digits. So its layout, and the version of Python, play no part."""
    outcomes = {}
    for number, trial in enumerate(trials):
        with suppress(Exception), np.errstate(all="ignore"):  # That it fails is an outcome too.
            outcomes[number] = _rounded(trial())
    return digest(outcomes)


def _rounded(values: Iterable[object]) -> list[str]:
    return [
        f"{value:.5g}" if isinstance(value, float | np.floating | int | np.integer) else str(value) for value in values
    ]


class Function(Code):
    """Its content is the function, and the type that it was said to return if any."""

    @cached_property
    def fingerprint(self) -> str:
        def outcome(samples: Array, arguments: int) -> Array:
            return self.content[0](*(np.roll(samples, shift) for shift in range(arguments)))

        kinds = SAMPLES, SAMPLES[SAMPLES > 0], SAMPLES.astype(np.int64), _TEXTS
        return fingerprint_of(partial(outcome, samples, arguments) for samples in kinds for arguments in range(1, 5))

    def result_type(self, types: Sequence[pa.DataType]) -> pa.DataType:
        """As three rows of samples show. It is a float if the function does not take those."""
        function, returns = self.content
        try:
            with np.errstate(all="ignore"):
                together, *alone = (function(*(_sample(t)[rows] for t in types)) for rows in ([0, 1, 2], [0], [2]))
        except Exception:
            return RESULT_TYPES[returns or float]
        result = self._column(together, 3)
        ends = [value for each in alone for value in self._column(each, 1).to_pylist()]
        if _rounded(ends) != _rounded(result.to_pylist()[::2]):
            raise InputError(f"{self.called} looks at other rows, or is random. Make it depend on its own row alone.")
        if returns:
            return RESULT_TYPES[returns]
        is_float = pa.types.is_floating(result.type) or pa.types.is_null(result.type)
        return pa.float64() if is_float else pa.int64() if pa.types.is_integer(result.type) else plain(result.type)

    def call(self, arguments: Sequence[pa.Array], type_: pa.DataType) -> pa.Array:
        """As in SQL, a row that lacks an argument gets a missing value. The function never sees it."""
        arguments = list(map(decoded, arguments))
        is_whole = np.all(list(map(present, arguments)), axis=0)
        if not (count := int(is_whole.sum())):
            return pa.nulls(len(is_whole), type_)
        has_gaps = count < len(is_whole)
        arrays = [_as_numpy(column.filter(is_whole) if has_gaps else column) for column in arguments]
        with self.blamed(), np.errstate(all="ignore"):
            result = self._column(self.content[0](*arrays), count)
        result = self._as(type_, result)
        return result.take(pa.array(np.cumsum(is_whole) - 1, mask=~is_whole)) if has_gaps else result

    def _as(self, type_: pa.DataType, result: pa.Array) -> pa.Array:
        if pa.types.is_string(type_) or not pa.types.is_string(result.type):  # Or "007" would become 7.
            with suppress(pa.ArrowException):
                return result.cast(type_, safe=not pa.types.is_floating(type_))
        raise InputError(f"{self.called} returned {result.type}, and was taken to return {type_}. Give it returns=.")

    def _column(self, result: Any, rows: int) -> pa.Array:
        with self.blamed():
            if np.shape(result) != (rows,):
                raise InputError(
                    f"{self.called} returned the shape {np.shape(result)} for {rows} rows. "
                    "Return an array with one value for each row."
                )
            return pa.array(result, from_pandas=True)


def _as_numpy(column: pa.Array) -> Array:
    """A copy, which the function may change."""
    is_float = pa.types.is_floating(column.type) or pa.types.is_decimal(column.type) or pa.types.is_null(column.type)
    return (column.cast(pa.float64()) if is_float else column).to_numpy(zero_copy_only=False, writable=True)


def _sample(type_: pa.DataType) -> Array:
    return _TEXTS if pa.types.is_string(type_) else np.array([2, 5, 3]).astype(_as_numpy(pa.nulls(0, type_)).dtype)
