"""Labels from a table of their own: what a training row gets from the table's entries for its id, or from having none.

A row's label has versions, each of which holds from its own time until the next:

    the row        final_after          a chargeback
       |---- no label ----|---- default ----|---- 1 ---->
"""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.engine.input.labelling import LATEST, REPLACED, Labelling
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import Source
from keyfold.engine.input.watermark import Watermark
from keyfold.engine.kernels import sums
from keyfold.engine.kernels.arrays import take
from keyfold.engine.kernels.grouping import code
from keyfold.engine.kernels.kernel import Counts, Ids
from keyfold.io.arrays import raw, to_arrow

# Joined to each training row: lists of its entries' labels and of their times in ticks, in order of time.
LISTED, LISTED_AT = " listed label", " listed at"


@dataclass(frozen=True)
class LabelSource:
    source: Source
    type: pa.DataType
    default: pa.Scalar | None
    known_type: pa.DataType  # Of the column that says when each label became known.
    watermark: Watermark = field(default_factory=Watermark)

    def columns(self, rows: Rows, labelling: Labelling) -> dict[str, pa.Array]:
        """A young row has no label, whatever the table says, since only its bad news can have arrived."""
        timing = labelling.timing
        assert timing and timing.label_known
        final = timing.times(rows) + labelling.final_after
        owners, labels, times = self._versions(rows, final)
        known, is_latest = to_arrow(times, type_=self.known_type), np.diff(owners, append=-1) != 0

        places = np.full(rows.count, -1)
        places[owners[is_latest]] = np.flatnonzero(is_latest)
        has_label = places >= 0
        columns = {
            labelling.target.column: labels.take(to_arrow(places, has_label & (final <= self.watermark.now))),
            timing.label_known: known.take(to_arrow(places, has_label)),
            LATEST: labels.take(to_arrow(places, has_label)),
        }
        if len(replaced := np.flatnonzero(~is_latest).astype(np.int32)):
            fields = [take(labels, replaced), take(known, replaced), take(known, replaced + 1)]
            versions = pa.StructArray.from_arrays(fields, ["label", "known", "until"])
            columns[REPLACED] = as_lists(versions, owners[replaced], rows.count)
        return columns

    def _versions(self, rows: Rows, final: Counts) -> tuple[Ids, pa.Array, Counts]:
        """Each change of a label: its row, the label and its time, in order of row and time."""
        listed = rows.columns[LISTED]
        owners = raw(pc.list_parent_indices(listed)).astype(np.int32)
        labels, times = listed.flatten(), raw(rows.columns[LISTED_AT].flatten())
        if self.default is not None:
            is_listed_in_time = np.zeros(rows.count, bool)
            is_listed_in_time[owners[times <= final[owners]]] = True
            unlisted = np.flatnonzero(~is_listed_in_time).astype(np.int32)
            order = np.argsort(owners := np.append(unlisted, owners), kind="stable").astype(np.int32)
            labels = take(pa.concat_arrays([pa.repeat(self.default, len(unlisted)), labels]), order)
            owners, times = owners[order], np.append(final[unlisted], times)[order]
        is_change = (np.diff(owners, prepend=-1) != 0) | (np.diff(code(labels).codes, prepend=-1) != 0)
        changes = np.flatnonzero(is_change).astype(np.int32)
        return owners[changes], take(labels, changes), times[changes]


def as_lists(values: pa.Array, owners: Ids, count: int) -> pa.Array:
    """For each of `count` owners, the list of its values. These are in order of owner."""
    return pa.ListArray.from_arrays(to_arrow(sums.running_total(sums.count(owners, count)).astype(np.int32)), values)
