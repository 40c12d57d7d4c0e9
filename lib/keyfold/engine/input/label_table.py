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
from keyfold.io.arrays import only, present, raw, to_arrow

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
        is_latest = np.diff(owners, append=-1) != 0

        places, known = np.zeros(rows.count, np.int32), final.copy()  # As for a row that the table does not list.
        places[owners[is_latest]], known[owners[is_latest]] = 1 + np.flatnonzero(is_latest), times[is_latest]
        latest = take(pa.concat_arrays([self._defaults(1), labels]), places)
        columns = {
            labelling.target.column: only(latest, final <= self.watermark.now),
            timing.label_known: to_arrow(known, present(latest), self.known_type),
            LATEST: latest,
        }
        if len(replaced := np.flatnonzero(~is_latest).astype(np.int32)):
            spans = (to_arrow(times[versions], type_=self.known_type) for versions in (replaced, replaced + 1))
            fields = pa.StructArray.from_arrays([take(labels, replaced), *spans], ["label", "known", "until"])
            columns[REPLACED] = as_lists(fields, owners[replaced], rows.count)
        return columns

    def _defaults(self, count: int) -> pa.Array:
        return pa.nulls(count, self.type) if self.default is None else pa.repeat(self.default, count)

    def _versions(self, rows: Rows, final: Counts) -> tuple[Ids, pa.Array, Counts]:
        """Each change in the label of a row that the table lists: the row, the label and its time, in that order."""
        listed = rows.columns[LISTED]
        owners = raw(pc.list_parent_indices(listed)).astype(np.int32)
        labels, times = listed.flatten(), raw(rows.columns[LISTED_AT].flatten())
        if self.default is not None:
            is_first = np.diff(owners, prepend=-1) != 0
            late = owners[is_first & (times > final[owners])]
            order = np.argsort(owners := np.append(late, owners), kind="stable").astype(np.int32)
            labels = take(pa.concat_arrays([self._defaults(len(late)), labels]), order)
            owners, times = owners[order], np.append(final[late], times)[order]
        is_change = (np.diff(owners, prepend=-1) != 0) | (np.diff(code(labels).codes, prepend=-1) != 0)
        changes = np.flatnonzero(is_change).astype(np.int32)
        return owners[changes], take(labels, changes), times[changes]


def as_lists(values: pa.Array, owners: Ids, count: int) -> pa.Array:
    """For each of `count` owners, the list of its values. These are in order of owner."""
    return pa.ListArray.from_arrays(to_arrow(sums.running_total(sums.count(owners, count)).astype(np.int32)), values)
