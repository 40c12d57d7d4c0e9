"""Kernels over events in order of key and time."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import overload, register_jitable
from numpy.typing import DTypeLike

from keyfold.engine.kernels.kernel import Counts, Floats, Ids, kernel
from keyfold.io.arrays import Array

State = tuple[Any, ...]  # Numbers of one type, of which the first is a count.
Fields = tuple[Array, ...]  # Many states, as an array for each field. All have one type.
Join = Callable[[State, State], State]


@kernel
def number_instants(key_ids: Ids, times: Counts) -> tuple[Ids, Ids]:
    """Each event's instant, which a key's events at one time share, and each instant's first event."""
    ids, firsts, count = np.empty(len(times), np.int32), np.empty(len(times), np.int32), 0
    for row in range(len(times)):
        firsts[count] = row
        count += row == 0 or key_ids[row] != key_ids[row - 1] or times[row] != times[row - 1]
        ids[row] = count - 1
    return ids, firsts[:count]


@register_jitable(forceinline=True)
def _first_from(values: Array, low: int, high: int, least: int) -> int:
    """The first place in a sorted range whose value is `least` or more. It costs the log of the way there."""
    step = 1
    while low + step <= high and values[np.uint32(low + step - 1)] < least:
        low, step = low + step, 2 * step
    while step > 1:
        step //= 2
        place = min(low + step, high)
        low = place if place > low and values[np.uint32(place - 1)] < least else low
    return low


@kernel
def earlier_events(asking: Ids, asked_at: Counts, key_ids: Ids, times: Counts) -> tuple[Ids, Ids]:
    """For each question, the range of its key's events before its time. Neither end ever moves back."""
    starts, stops = np.empty(len(asking), np.int32), np.empty(len(asking), np.int32)
    start = stop = end = 0
    for i, key_id in enumerate(asking):
        if i == 0 or key_id != asking[i - 1]:
            start = stop = _first_from(key_ids, end, len(key_ids), key_id)
            end = _first_from(key_ids, start, len(key_ids), key_id + 1)
        stop = _first_from(times, stop, end, asked_at[i])
        starts[i], stops[i] = start, stop
    return starts, stops


@kernel
def events_before_each(key_ids: Ids, times: Counts) -> tuple[Ids, Ids]:
    """As `earlier_events`, where the events themselves ask."""
    starts, stops = np.zeros(len(times), np.int32), np.zeros(len(times), np.int32)
    start = stop = 0
    for i in range(1, len(times)):
        is_new_key = key_ids[i] != key_ids[i - 1]
        starts[i] = start = i if is_new_key else start
        stops[i] = stop = i if is_new_key | (times[i] != times[i - 1]) else stop
    return starts, stops


@kernel
def interleave(
    key_ids: Ids, times: Counts, other_ids: Ids, other_times: Counts, numbers: Ids
) -> tuple[Ids, Ids, Counts]:
    """Two sorted lists of events as one. Those of the first are numbered by their places, and the others as given."""
    size = len(times) + len(other_times)
    order, keys, at = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.int64)
    i = 0
    for j in range(len(other_times) + 1):
        is_last = j == len(other_times)
        while i < len(times) and (is_last or (key_ids[i], times[i]) < (other_ids[j], other_times[j])):
            order[i + j], keys[i + j], at[i + j] = i, key_ids[i], times[i]
            i += 1
        if not is_last:
            order[i + j], keys[i + j], at[i + j] = numbers[j], other_ids[j], other_times[j]
    return order, keys, at


@kernel
def window_starts(asked_at: Counts, starts: Ids, stops: Ids, times: Counts, window: int) -> Ids:
    """Where the events of the last `window` ticks start, in each range of `earlier_events`."""
    result, start = np.empty(len(starts), np.int32), 0
    for i in range(len(starts)):
        result[i] = start = _first_from(
            times, max(start, np.int64(starts[i])), np.int64(stops[i]), asked_at[i] - window
        )
    return result


def as_states(*fields: Array, dtype: DTypeLike = np.float64) -> Array:
    """A row for each state."""
    return np.stack(fields, axis=1, dtype=dtype)


def empty_like(states: Array) -> State:
    """The state of no rows. Given to a kernel, it fixes the number of fields, so that a state stays in registers."""
    return (states.dtype.type(0),) * states.shape[1]


def at(states: Array | Fields, row: Any, like: State) -> State:
    return tuple(field[row] for field in states) if isinstance(states, tuple) else tuple(states[row])


@overload(at, jit_options={"forceinline": True})
def _compiled_at(states: Any, row: int, like: State) -> Callable:
    def of_fields(states: Any, row: int, like: State) -> State:
        for field in range(len(like)):
            like = tuple_setitem(like, field, states[field][row])
        return like

    def of_rows(states: Any, row: int, like: State) -> State:
        for field in range(len(like)):
            like = tuple_setitem(like, field, states[row, field])
        return like

    return of_rows if isinstance(states, numba.types.Array) else of_fields


@register_jitable(forceinline=True)
def put(states: Array, row: int, state: State) -> None:
    for field in range(len(state)):
        states[row, field] = state[field]


@kernel
def single_states(values: Floats, holds_value: tuple[bool, ...]) -> Array:
    """The state of each value alone, or nothing if it is missing. Each field after the count is the value or 0."""
    states = np.empty((len(values), 1 + len(holds_value)))
    for i, value in enumerate(values):
        states[i, 0], held = value == value, value if value == value else 0.0
        for field in range(len(holds_value)):
            states[i, 1 + field] = held if holds_value[field] else 0.0
    return states


def take_states(first: Array, second: Array, rows: Ids) -> Array:
    """Some rows of two arrays of states, which count as one."""
    return _take_states(first, second, rows, empty_like(first))


@kernel
def _take_states(first: Array, second: Array, rows: Ids, like: State) -> Array:
    states = np.empty((len(rows), len(like)), first.dtype)
    for i, row in enumerate(rows):
        state = at(first, np.uint32(row), like) if row < len(first) else at(second, np.uint32(row - len(first)), like)
        put(states, i, state)
    return states


@register_jitable
def merge(join: Join, empty: State, fields: Fields, ids: Ids, size: int) -> Array:
    """The join of each group's states. The result has a line for each field."""
    result = np.zeros((len(empty), size), fields[0].dtype)
    by_group = result.T
    for i in range(len(ids)):
        if fields[0][i]:  # A state of no rows may hold a missing value.
            group = np.uint32(ids[i])
            put(by_group, group, join(at(by_group, group, empty), at(fields, i, empty)))
    return result


@register_jitable
def slide(join: Join, empty: State, states: Array, starts: Ids, stops: Ids) -> Array:
    """The join of the states in each range, in linear time. The result has a line for each field.

    Nothing is ever subtracted, so a huge value leaves no trace once it is out of the window. A range is its front,
    whose suffixes were joined once, and its back, which is joined as it grows.
    """
    result, suffixes = np.zeros((len(empty), len(starts)), states.dtype), np.empty(states.shape, states.dtype)
    back, by_range = empty, result.T
    middle = reached = 0
    for i, start in enumerate(starts):
        if start >= middle:
            middle = reached = stops[i]
            back = suffix = empty
            for j in range(middle - 1, start - 1, -1):
                suffix = join(at(states, np.uint32(j), empty), suffix)
                put(suffixes, np.uint32(middle - 1 - j), suffix)  # From the middle, so the same memory serves again.
        for j in range(reached, stops[i]):
            back = join(back, at(states, np.uint32(j), empty))
        reached = stops[i]
        if start < middle:
            put(by_range, i, join(at(suffixes, np.uint32(middle - 1 - start), empty), back))
    return result


@register_jitable(forceinline=True)
def _add(a: State, b: State) -> State:
    for field in range(len(a)):
        a = tuple_setitem(a, field, a[field] + b[field])
    return a


@kernel
def slide_sums(empty: State, states: Array, starts: Ids, stops: Ids) -> Array:
    return slide(_add, empty, states, starts, stops)


@kernel
def sort_events(key_ids: Ids, key_count: int, times: Counts) -> tuple[bool, Ids, Ids, Counts]:
    """The order by key and time, with the keys and times in it. It gives up if a key's events are far out of order."""
    places = np.zeros(key_count + 1, np.int32)
    for key_id in key_ids:
        places[np.uint32(key_id + 1)] += 1
    keys, order, at = np.empty(len(times), np.int32), np.empty(len(times), np.int32), np.empty(len(times), np.int64)
    for key_id in range(key_count):
        places[key_id + 1] += places[key_id]
        for place in range(places[key_id], places[key_id + 1]):
            keys[place] = key_id
    for row, key_id in enumerate(key_ids):
        slot = np.uint32(places[np.uint32(key_id)])
        order[slot], at[slot] = row, times[row]
        places[np.uint32(key_id)] += 1
    moves_left = 16 * len(times)
    for place in range(1, len(times)):
        row, time, to = order[place], at[place], place
        while to and at[to - 1] > time and keys[to - 1] == keys[place]:
            order[to], at[to] = order[to - 1], at[to - 1]
            to -= 1
        order[to], at[to] = row, time
        if (moves_left := moves_left - (place - to)) < 0:
            return False, order, keys, at
    return True, order, keys, at
