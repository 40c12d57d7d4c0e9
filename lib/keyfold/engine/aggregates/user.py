"""A statistic that a user registered, as an aggregator. Its loops are compiled if numba can compile its functions."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numba
import numpy as np

from keyfold.engine.aggregates.base import Aggregator, Numbers
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels import sliding
from keyfold.engine.kernels.kernel import Floats, Ids, read_only
from keyfold.engine.kernels.sliding import Fields, State
from keyfold.engine.shuffle.payload import Stack
from keyfold.errors import InputError
from keyfold.io.arrays import Array
from keyfold.io.forks import ForkSafeLock
from keyfold.io.functions import SAMPLES, fingerprint_of
from keyfold.registry import Code

_NUMBER = float | int | np.floating | np.integer | np.bool_
_compiling = ForkSafeLock()  # Or each thread would compile its own.


class UserStatistic(Code):
    """Its content is the functions `of`, `join` and `value`."""

    @cached_property
    def width(self) -> int:
        """The numbers in its state, as the first three samples that it takes show."""
        failures = []
        for start in range(0, len(SAMPLES) - 2, 3):
            try:
                return self._tried_on(SAMPLES[start : start + 3])
            except (ArithmeticError, ValueError) as error:  # It may be defined for other numbers only.
                failures.append(error)
        raise failures[0]

    def _tried_on(self, samples: Floats) -> int:
        """Rows meet in any order and grouping, so a `join` that minds would give values that depend on the files."""
        of, join, value = self.content
        width = len(self._checked("of", of(samples[0]), None))
        of, join, value = self.interpreted(width)
        a, b, c = map(of, samples)
        first, *others = map(value, [join(join(a, b), c), join(a, join(b, c)), join(join(c, b), a)])
        if not np.allclose(others, first, equal_nan=True):
            raise InputError(f"{self.called} depends on the order of the rows. Give it a `join` that does not.")
        return width

    @cached_property
    def fingerprint(self) -> str:
        of, join, value = self.interpreted(self.width)

        def outcome(a: float, b: float) -> list[float]:
            return [*of(a), *(state := join(of(a), of(b))), value(state)]

        return fingerprint_of(partial(outcome, a, b) for a, b in pairwise(SAMPLES))

    def interpreted(self, width: int) -> tuple[Callable, Callable, Callable]:
        """Its functions, with a check of what each returns."""
        of, join, value = self.content

        def checked_value(state: State) -> float:
            if not isinstance(result := value(state), _NUMBER | None):
                raise InputError(f"{self.called}: `value` must return a number, not {result!r:.80}. Mend its code.")
            return np.nan if result is None else float(result)

        return (
            lambda x: self._checked("of", of(x), width),
            lambda a, b: self._checked("join", join(a, b), width),
            checked_value,
        )

    def _checked(self, function: str, state: Any, width: int | None) -> State:
        """As NumPy's floats, which divide by 0 as compiled code does."""
        is_sequence = isinstance(state, tuple | list | np.ndarray) and len(state) > 0
        if is_sequence and width in (None, len(state)) and all(isinstance(number, _NUMBER) for number in state):
            return tuple(map(np.float64, state))
        shape = f"a tuple of {width} numbers, as for other values" if width else "a tuple of numbers"
        raise InputError(f"{self.called}: `{function}` must return {shape}, not {state!r:.80}. Mend its code.")

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.blamed(), np.errstate(all="ignore"):
            yield


class _Loops(NamedTuple):
    of_each: Callable[[Floats], Array]
    merge: Callable[[Fields, Ids, int], Array]
    slide: Callable[[Array, Ids, Ids], Array]
    values: Callable[[Array], Floats]


@functools.lru_cache(256)
def _loops(statistic: UserStatistic) -> _Loops:
    """The same loops, either compiled or run by Python. Their states start with a count, so `join` needs no zero."""
    jit: Callable = partial(numba.njit, nogil=True, error_model="numpy")
    try:
        of, join, value = _compiled(statistic.content, statistic.width)
    except Exception:  # numba raises errors of many kinds for code that it cannot compile.
        (of, join, value), jit = statistic.interpreted(statistic.width), lambda function: function
    empty = (0.0,) * (1 + statistic.width)

    @jit
    def join_counted(a: State, b: State) -> State:
        if a[0] == 0 or b[0] == 0:
            return b if a[0] == 0 else a
        return (a[0] + b[0],) + join(a[1:], b[1:])  # noqa: RUF005

    @jit
    def of_each(values: Floats) -> Array:
        fields = np.zeros((len(empty), len(values)))
        states = fields.T
        for i in range(len(values)):
            if values[i] == values[i]:
                sliding.put(states, i, (1.0,) + of(values[i]))  # noqa: RUF005
        return fields

    @jit
    def values(fields: Array) -> Floats:
        result, states = np.empty(fields.shape[1]), fields.T
        for i in range(len(result)):
            number = value(sliding.at(states, i, empty)[1:]) if states[i, 0] else None
            result[i] = np.nan if number is None else number
        return result

    merge = jit(lambda fields, ids, size: sliding.merge(join_counted, empty, fields, ids, size))
    slide = jit(lambda states, starts, stops: sliding.slide(join_counted, empty, states, starts, stops))
    return _Loops(of_each, merge, slide, values)


def _compiled(functions: Sequence[Callable], width: int) -> list[Callable]:
    """The signatures turn integers into floats."""
    number, state = numba.float64, numba.types.UniTuple(numba.float64, width)
    signatures = state(number), state(state, state), numba.optional(number)(state)
    return [
        numba.njit(signature, error_model="numpy", boundscheck=True)(function)
        for signature, function in zip(signatures, functions, strict=True)
    ]


@dataclass(frozen=True)
class UserAggregator(Aggregator):
    """`n` values that are not missing, and the statistic's own state of them."""

    column: str
    statistic: UserStatistic

    @property
    def identity(self) -> tuple[str, ...]:
        return (f"{self.statistic.name} {self.statistic.fingerprint}", self.column)

    @property
    def fields(self) -> tuple[str, ...]:
        return ("n", *map(str, range(self.statistic.width)))

    def _run(self, loop: str, *arguments: Any) -> Array:
        with self.statistic.running():
            with _compiling:
                loops = _loops(self.statistic)
            return getattr(loops, loop)(*map(read_only, arguments))

    def each_row(self, rows: Rows) -> Array:
        return sliding.as_states(*self._run("of_each", rows.floats(self.column)))

    def of_rows(self, rows: Rows, ids: Ids, count: int) -> Numbers:
        return self._counted(self._run("merge", tuple(self._run("of_each", rows.floats(self.column))), ids, count))

    def merge(self, parts: Stack, ids: Ids, count: int) -> Numbers:
        return self._counted(self._run("merge", tuple(map(parts.numbers, self.fields)), ids, count))

    def slide(self, states: Array, starts: Ids, stops: Ids) -> Array:
        return self._run("slide", states, starts, stops)

    def values(self, numbers: Numbers) -> Floats:
        return self._run("values", np.array([numbers[name] for name in self.fields], np.float64))
