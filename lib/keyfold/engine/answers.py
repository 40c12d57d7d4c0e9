"""The way back: from a bucket's values to each sender's entries, and from those to its rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.engine.arrays import Array, gather, raw, to_arrow
from keyfold.engine.grouping import Coded
from keyfold.engine.kernel import Ids
from keyfold.engine.messages import Parcel, Stack, Table, cut
from keyfold.io.sources import changed_in_mid_run
from keyfold.io.types import decoded

# A value for each row: an Arrow column for what was sent as `Coded`, and else a NumPy array.
Answer = dict[str, Any]
_CODED = "coded "


def send_answers(parcels: Sequence[Parcel], name: str, table: Table, asked: Ids, bounds: Sequence[int]) -> None:
    """Puts in each parcel the rows of `table` that its sender asked about. Saved rows come last in `asked`."""
    bounds = bounds[: len(parcels) + 1]
    asked = asked[: bounds[-1]]
    values: Table = {}
    for field, column in table.items():
        values |= {_CODED + field: column[asked]} if isinstance(column, Coded) else {field: gather(column, asked)}
    for parcel, part in zip(parcels, cut(values, bounds), strict=True):
        parcel[name] = part


def gather_answers(
    parcels: Sequence[Parcel], name: str, ids: Ids, count: int, collect: Callable[[Array], Array] | None = None
) -> Answer:
    """Each row's answer, by the place `ids` of its entry among the `count` that its split sent."""
    stack, answer = Stack([parcel[name] for parcel in parcels]), {}
    if sum(stack.lengths) != count:
        raise changed_in_mid_run("An input file")
    for field, first in stack.parts[0].items():
        if field.startswith(_CODED):
            entries = pa.concat_arrays([decoded(part[field]) for part in stack.parts])
            answer[field.removeprefix(_CODED)] = pc.take(entries, to_arrow(ids), boundscheck=False)
        else:
            dtype = raw(first).dtype  # Integers were narrowed for the journey, by each bucket in its own way.
            numbers = stack.numbers(field, np.int64 if dtype.kind in "iu" else dtype)
            answer[field] = gather(collect(numbers) if collect else numbers, ids)
    return answer
