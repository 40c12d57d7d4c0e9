"""Labels as events: a training row is seen, with its label, from when that label arrives until another replaces it."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from keyfold.engine.input.labelling import REPLACED, Labelling
from keyfold.engine.input.rows import Columns, Rows
from keyfold.engine.input.timing import FOREVER
from keyfold.engine.kernels.arrays import take
from keyfold.engine.kernels.kernel import Counts
from keyfold.io.arrays import raw, to_arrow
from keyfold.io.types import decoded

# The columns that an event gains.
LABEL = " label"  # As a number.
SINCE, UNTIL = " since", " until"  # In ticks. It is seen after the one, and up to the other.
SIGN = " sign"  # -1 where the event takes back an equal one that the state holds.


def label_events(rows: Rows, names: Collection[str]) -> Rows:
    """An event for each label that one of these training rows has or has had, with its other columns among `names`."""
    labelling: Labelling = rows.labelling
    assert labelling.timing
    versions, places = _version(rows, np.full(rows.count, FOREVER)), np.arange(rows.count, dtype=np.int32)
    if REPLACED in rows.columns:
        replaced, successors = labelling.replaced_labels(rows)
        assert replaced.places is not None
        earlier = _version(replaced, labelling.timing.label_arrivals(successors))
        versions = {name: pa.concat_arrays([column, earlier[name]]) for name, column in versions.items()}
        places = np.append(places, replaced.places)
    is_ever_seen = ~np.isnan(raw(versions[LABEL])) & (raw(versions[SINCE]) < raw(versions[UNTIL]))
    seen = np.flatnonzero(is_ever_seen).astype(np.int32)
    columns = {name: take(rows.columns[name], places[seen]) for name in names if name in rows.columns.keys() - versions}
    columns[SIGN] = to_arrow(np.full(len(seen), -1 if labelling.retracts else 1, np.int8))
    return Rows(len(seen), columns | {name: take(column, seen) for name, column in versions.items()})


def _version(rows: Rows, until: Counts) -> Columns:
    target, timing = rows.labelling.target, rows.labelling.timing
    known = {timing.label_known: rows.columns[timing.label_known]} if timing.label_known else {}
    return known | {
        target.column: decoded(rows.columns[target.reported_in(rows)]),
        LABEL: to_arrow(target.as_reported(rows)),
        SINCE: to_arrow(timing.label_arrivals(rows)),
        UNTIL: to_arrow(until),
    }
