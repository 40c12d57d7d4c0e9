"""Checks the `folds` section, and asks for the global statistics that folds depend on."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from keyfold.config import durations
from keyfold.engine.input.labelling import STRATUM_BINS, Labelling
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.timing import Timing
from keyfold.engine.kernels import hashing
from keyfold.engine.operators.global_statistics import GlobalStatistic
from keyfold.features.resolver import Resolver
from keyfold.io.arrays import Array, raw, to_arrow
from keyfold.plan.target import target_for

VALIDATED_SHARE = 0.5  # Forward validation's blocks cover this much of the labelled rows, the latest.
_SAMPLED_TIMES = 1 << 14


def _summed(table: pa.Table, keys: list[str]) -> dict[str, Array]:
    """Every other column added up by `keys`, in their order."""
    columns = _arrays(table)
    order = np.lexsort([columns[key] for key in reversed(keys)])
    columns = {name: values[order] for name, values in columns.items()}
    is_first = np.ones(len(order), bool)
    is_first[1:] = np.any([np.diff(columns[key]) != 0 for key in keys], axis=0)
    starts = np.flatnonzero(is_first)
    return {name: c[starts] if name in keys else np.add.reduceat(c, starts) for name, c in columns.items()}


def _arrays(table: pa.Table) -> dict[str, Array]:
    """Arrow's own ways between tables and NumPy, and its grouping, import pandas."""
    return {
        name: np.concatenate([*map(raw, [*table[name].chunks, pa.nulls(0, table[name].type)])])
        for name in table.column_names
    }


def _table(arrays: dict[str, Array]) -> pa.Table:
    return pa.table({name: to_arrow(values) for name, values in arrays.items()})


def _has_label(rows: Rows) -> Array:
    return rows.labelling.target.has_label(rows) if rows.labelling else np.zeros(rows.count, bool)


@dataclass(frozen=True)
class TimeSample(GlobalStatistic):
    """The times with the lowest hashes, and how many rows have each: a sample that no way of splitting can change."""

    timing: Timing

    @property
    def identity(self) -> tuple[object, ...]:
        return ("times", self.timing.column)

    @property
    def needs(self) -> list[str]:
        return [self.timing.column]

    def share(self, rows: Rows) -> pa.Table:
        times = self.timing.times(rows)
        columns = {"time": times, "rows": np.ones(rows.count, np.int64), "labelled": _has_label(rows).astype(np.int64)}
        # Most rows can be passed over at once, unless ties leave too few times.
        share = 1.5 * _SAMPLED_TIMES / max(rows.count, 1)
        if share < 1:
            near = np.flatnonzero(self._hashes(times) < np.uint64(share * 2**64))
            sample = self.merge(_table({name: values[near] for name, values in columns.items()}), None)
            if len(sample) == _SAMPLED_TIMES:
                return sample
        return self.merge(_table(columns), None)

    def merge(self, shares: pa.Table, saved: pa.Table | None) -> pa.Table:
        sample = _summed(shares, ["time"])
        lowest = np.sort(np.argsort(self._hashes(sample["time"]))[:_SAMPLED_TIMES])
        return _table({name: values[lowest] for name, values in sample.items()})

    def _hashes(self, times: Array) -> Array:
        return hashing.seeded(0, times.view(np.uint64))


def _times_at(shares: Array, sample: pa.Table | None, counting: str) -> list[int]:
    """For each share, the first time with at least that share of the rows before it, or else the last time."""
    if sample is None or not (counted := (columns := _arrays(sample))[counting] > 0).any():
        return []
    times, rows = columns["time"][counted], columns[counting][counted]
    places = np.searchsorted(np.cumsum(rows) - rows, shares * rows.sum() - 1e-6)
    return times[np.minimum(places, len(times) - 1)].tolist()


@dataclass(frozen=True)
class Strata(GlobalStatistic):
    """Where to cut each class's row hashes so that its folds are of one size."""

    count: int

    @property
    def identity(self) -> tuple[object, ...]:
        return ("strata", self.count)

    @property
    def needs(self) -> list[str]:
        return []

    def share(self, rows: Rows) -> pa.Table:
        strata, bins = np.empty(0, np.uint64), np.empty(0, np.int32)
        if labelling := rows.labelling:
            strata, bins = labelling.target.strata(rows), hashing.deal(labelling.row_hashes(rows), STRATUM_BINS)
        return _table(
            _summed(_table({"stratum": strata, "bin": bins, "n": np.ones(len(bins), int)}), ["stratum", "bin"])
        )

    def merge(self, shares: pa.Table, saved: pa.Table | None) -> pa.Table:
        sums = _summed(shares, ["stratum", "bin"])
        strata, starts = np.unique(sums["stratum"]), []
        for stratum in strata:
            n, bins = (sums[name][sums["stratum"] == stratum] for name in ("n", "bin"))
            folds = (np.cumsum(n) - n) * self.count // n.sum()
            starts.append(np.append(bins, STRATUM_BINS)[np.searchsorted(folds, np.arange(1, self.count))].tolist())
        offsets = to_arrow(np.arange(len(strata) + 1, dtype=np.int32) * (self.count - 1))
        lists = pa.ListArray.from_arrays(offsets, to_arrow(np.array(starts, np.int32).ravel()))
        return pa.table({"stratum": to_arrow(strata), "starts": lists})


def labelling_for(resolver: Resolver) -> Labelling:
    data, folds = resolver.job.data, resolver.job.folds
    if data.id:
        resolver.is_column("data.id", data.id)
    if not data.has_target:
        return resolver.labelling
    for setting, name in ("data.weight", data.weight), ("data.exposure", data.exposure):
        if name and resolver.exists(setting, name):
            resolver.is_weight(setting, name)
    labelling = replace(resolver.labelling, target=target_for(resolver))

    if folds.column is None:
        resolver.claim("folds", folds.name, 'Set "kind: column" to use that column, or set another "name".')
    elif folds.column in data.labels:
        resolver.fault("folds.column", "the label may not decide the folds. Name another column.")
    elif resolver.exists("folds.column", folds.column) and pa.types.is_nested(resolver.types[folds.column]):
        resolver.fault("folds.column", f'"{folds.column}" holds several values in a row. Name a plain column.')
    elif folds.column in resolver.types and pa.types.is_binary(resolver.types[folds.column]):
        resolver.fault("folds.column", f'"{folds.column}" holds raw bytes. Name a column of numbers or text.')
    if folds.kind == "group":
        keys = resolver.keys_named("folds.by", folds.by, of_training_rows=True)
        return replace(labelling, group=tuple(dict.fromkeys(column for _, key in keys for column in key)))
    if folds.kind == "stratified":
        return replace(labelling, strata=resolver.found(Strata(folds.count)))
    if folds.kind == "forward" and not data.time:
        resolver.fault("folds.kind", "forward validation needs to know each row's time. Set `data.time`.")
    elif folds.kind == "forward" and labelling.timing:
        if folds.gap and data.label_delay and durations.seconds(folds.gap) < durations.seconds(data.label_delay):
            resolver.fault("folds.gap", f"the gap is shorter than the label delay, {data.label_delay}. Lengthen it.")
        shares = 1 - VALIDATED_SHARE + VALIDATED_SHARE * np.arange(folds.count) / folds.count
        starts = _times_at(shares, resolver.found(TimeSample(labelling.timing)), "labelled")
        return replace(labelling, block_starts=sorted(set(starts)))
    return labelling
