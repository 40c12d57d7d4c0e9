"""Kernels for events that are each seen by an interval of the questions.

The events are in order of key and time, and no interval reaches past its own key's questions. A sweep over the
questions keeps the events that are seen in Fenwick trees, so each change and each answer costs a logarithm.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from keyfold.engine.kernels.grouping import sort_by
from keyfold.engine.kernels.kernel import Ids, kernel


class Intervals(NamedTuple):
    """None is empty, and those of one event do not overlap."""

    events: Ids
    starts: Ids
    stops: Ids

    def changes(self, questions: int) -> tuple[Ids, Ids, Ids]:
        """In order of question: events, and -1 where each leaves or 1 where it enters. Also each question's first."""
        order, _, bounds = sort_by(np.append(self.stops, self.starts), questions + 1)
        return np.tile(self.events, 2)[order], np.where(order < len(self.events), -1, 1).astype(np.int32), bounds


@register_jitable(forceinline=True)
def _add(tree: Ids, place: int, n: int) -> None:
    node = np.int64(place) + 1
    while node < len(tree):
        tree[node] += n
        node += node & -node


@register_jitable(forceinline=True)
def _before(tree: Ids, place: int) -> int:
    total, node = 0, np.int64(place)
    while node:
        total += tree[node]
        node -= node & -node
    return total


@register_jitable(forceinline=True)
def _nth(tree: Ids, rank: int) -> int:
    place, step = 0, 1
    while 2 * step < len(tree):
        step *= 2
    while step:
        if place + step < len(tree) and tree[place + step] <= rank:
            place += step
            rank -= tree[place]
        step //= 2
    return place


@kernel
def at_lag(events: Ids, signs: Ids, bounds: Ids, instants: Ids, firsts: Ids, lag: int) -> Ids:
    """For each question, the last event that it sees of the instant so many back, or with 0 of the first. Else -1.

    `firsts` has each instant's first event, and then the number of events.
    """
    by_event, by_instant = np.zeros(len(instants) + 1, np.int32), np.zeros(len(firsts), np.int32)
    sizes, result, count, found = np.zeros(len(firsts), np.int32), np.empty(len(bounds) - 2, np.int32), 0, -1
    for question in range(len(result)):
        for change in range(bounds[question], bounds[question + 1]):
            instant, sign = instants[events[change]], signs[change]
            _add(by_event, events[change], sign)
            sizes[instant] += sign
            if sizes[instant] == (sign > 0):
                _add(by_instant, instant, sign)
                count += sign
        if bounds[question] < bounds[question + 1]:
            found = -1
            if count >= max(lag, 1):
                end = firsts[_nth(by_instant, count - lag if lag else 0) + 1]
                found = _nth(by_event, _before(by_event, end) - 1)
        result[question] = found
    return result


@kernel
def from_cuts(events: Ids, signs: Ids, bounds: Ids, cuts: Ids, size: int) -> tuple[Ids, Ids, Ids]:
    """The intervals that are left if each question sees only the events from its cut on."""
    seen, since, cut = np.zeros(size + 1, np.int32), np.full(size, -1, np.int32), 0
    found = []
    for question in range(len(bounds) - 1):
        was, cut = cut, cuts[question] if question < len(cuts) else cut
        for change in range(bounds[question], bounds[question + 1]):
            event = np.int64(events[change])
            _add(seen, event, signs[change])
            if since[event] >= 0:
                found.append((event, np.int64(since[event]), question))
            since[event] = question if signs[change] > 0 and event >= cut else -1
        for rank in range(_before(seen, min(was, cut)), _before(seen, max(was, cut))) if cut != was else range(0):
            event = _nth(seen, rank)
            if cut > was and since[event] >= 0:
                found.append((event, np.int64(since[event]), question))
            since[event] = -1 if cut > was else question
    result = np.empty((3, len(found)), np.int32)
    for place, interval in enumerate(found):
        result[0, place], result[1, place], result[2, place] = interval
    return result[0], result[1], result[2]
