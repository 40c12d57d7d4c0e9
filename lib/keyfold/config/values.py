"""The values that a Python caller may give for a setting, as those that a job file would hold."""

import os
import sys
from collections.abc import KeysView, Mapping
from datetime import timedelta
from typing import Any

import numpy as np

from keyfold.config.durations import spelled

_FIXED_UNITS = {"weeks", "days", "hours", "minutes", "seconds", "milliseconds", "microseconds"}


def plain(value: Any) -> Any:
    """Whatever it does not know, such as a frame, stays as it is."""
    pandas = sys.modules.get("pandas")  # Nothing is of its types unless it has been imported.
    if isinstance(value, Mapping):
        return {plain(name) if isinstance(name, np.generic) else name: plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray) and not value.ndim:
        return plain(value[()])
    is_row = isinstance(value, np.ndarray) and value.ndim == 1
    if is_row or isinstance(value, list | tuple | range | KeysView) or (pandas and isinstance(value, pandas.Index)):
        return list(map(plain, value))
    if isinstance(value, timedelta):
        return spelled(value)
    if isinstance(value, np.timedelta64):
        return _from_numpy(value)
    if pandas and isinstance(value, pandas.offsets.BaseOffset):
        return _from_offset(value, pandas.offsets)
    if isinstance(value, np.floating):
        return float(str(value))  # A float32 of 0.1 means 0.1.
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _from_numpy(length: np.timedelta64) -> str:
    """One of no fixed length becomes its own text, which is then refused in its place in the job."""
    is_fixed = not np.isnat(length) and np.datetime_data(length.dtype)[0] not in ("Y", "M", "generic")
    return spelled(length.astype("m8[us]").item()) if is_fixed else repr(length)


def _from_offset(offset: Any, offsets: Any) -> str:
    if isinstance(offset, offsets.Tick | offsets.Day):
        return spelled(timedelta(microseconds=offset.nanos // 1000))
    if isinstance(offset, offsets.Week) and offset.weekday is None:
        return spelled(timedelta(weeks=offset.n))
    if type(offset) is offsets.DateOffset and offset.kwds and offset.kwds.keys() <= _FIXED_UNITS:
        return spelled(offset.n * timedelta(**offset.kwds))
    return repr(offset)
