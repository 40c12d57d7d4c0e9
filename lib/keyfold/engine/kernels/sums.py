"""Kernels that add rows up by group. `ids` gives each row's group, of which there are `size`."""

import numpy as np

from keyfold.engine.kernels.kernel import Counts, Floats, Ids, kernel
from keyfold.io.arrays import Array


@kernel
def count(ids: Ids, size: int) -> Counts:
    n = np.zeros(size + 1, np.int64)  # Skipped rows, whose id is -1, fall in the first place.
    for id_ in ids:
        n[np.uint32(id_ + 1)] += 1
    return n[1:]


@kernel
def add_up(values: Array, ids: Ids, size: int) -> Array:
    sums = np.zeros(size, values.dtype)
    for i in range(len(ids)):
        sums[np.uint32(ids[i])] += values[i]
    return sums


@kernel
def count_and_sum(values: Floats, ids: Ids, size: int) -> tuple[Counts, Floats]:
    n, sums = np.zeros(size, np.int64), np.zeros(size)
    for i, value in enumerate(values):
        group = np.uint32(ids[i])
        n[group] += value == value
        sums[group] += value if value == value else 0.0
    return n, sums


@kernel
def add_over_ranges(values: Array, starts: Ids, stops: Ids, size: int) -> Array:
    """For each place, the sum of the values whose ranges cover it. A segment tree does so without subtracting."""
    tree = np.zeros(2 * size, values.dtype)
    for i, value in enumerate(values):
        low, high = np.int64(starts[i]) + size, np.int64(stops[i]) + size
        while low < high:
            if low & 1:
                tree[low] += value
            if high & 1:
                tree[high - 1] += value
            low, high = (low + 1) // 2, high // 2
    for node in range(2, 2 * size):
        tree[node] += tree[node // 2]
    return tree[size:]


@kernel
def running_total(n: Array) -> Counts:
    """The sum before each place, and the sum of all."""
    totals = np.zeros(len(n) + 1, np.int64)
    for i in range(len(n)):
        totals[i + 1] = totals[i] + np.int64(n[i])
    return totals


@kernel
def differences(totals: Counts, starts: Ids, stops: Ids) -> Counts:
    result = np.empty(len(starts), np.int64)
    for i in range(len(starts)):
        result[i] = totals[np.uint32(stops[i])] - totals[np.uint32(starts[i])]
    return result
