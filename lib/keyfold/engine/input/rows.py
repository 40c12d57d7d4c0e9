"""A split's rows as the operators see them."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from keyfold.engine.kernels.arrays import floats, take
from keyfold.engine.kernels.grouping import Coded, Groups, Vocabulary, code
from keyfold.engine.kernels.kernel import Flags, Floats, Ids
from keyfold.io.arrays import is_true

Columns = dict[str, pa.Array]
Key = tuple[str, ...]
Result = TypeVar("Result")

# The engine's own columns. Names from files are trimmed, so none starts with a space.
PLACE = " place"  # Stands in for an id.
REAL = " real"  # False for a synthetic test row. Where the column is absent, every row is real.
EVERYONE = " everyone"  # A key that all rows share.
TIME = " time"  # An event's time in ticks.
SKIPPED = " skipped"  # True for a row that is passed over, such as a second delivery.
HELD = " held"  # True for a row that the state holds already. It asks, and feeds nothing.
ROUTE = "route"


@dataclass
class Rows:
    """Columns of one length. It remembers what it has worked out, since many features ask for the same."""

    count: int
    columns: dict[str, pa.Array]
    labelling: Any = None  # A training row's `Labelling`, which in turn reads rows.
    in_folds: bool = False  # Whether they are encoded out of fold, and their labels summed by cell.
    places: Ids | None = None  # Where they stand among the rows that they were chosen from.
    is_kept: bool = False  # Whether the rows that are sent are the very ones that get the features.
    _known: dict[Hashable, Any] = field(default_factory=dict)

    def as_batch(self) -> "Rows":
        """The same rows in no fold, so that they see every saved label."""
        return replace(self, in_folds=False)

    def filter(self, keep: Flags) -> "Rows":
        places = np.flatnonzero(keep).astype(np.int32)
        columns = {name: take(column, places) for name, column in self.columns.items()}
        return Rows(len(places), columns, self.labelling, self.in_folds, places)

    def take(self, places: Ids, names: Iterable[str]) -> "Rows":
        """Some rows, with those of these columns that they have."""
        return Rows(len(places), {name: take(self.columns[name], places) for name in names if name in self.columns})

    def without(self, mark: str) -> "Rows":
        """The rows that are not true in the column `mark`."""
        return self.filter(~is_true(self.columns[mark])) if self.has_any(mark) else self

    def has_any(self, mark: str) -> bool:
        return mark in self.columns and self.columns[mark].true_count > 0

    def once(self, what: Hashable, work_out: Callable[[], Result]) -> Result:
        if what not in self._known:
            self._known[what] = work_out()
        return self._known[what]

    def with_routes_only(self) -> "Rows":
        """The same rows, without what else they have worked out, which is quicker to redo than to keep."""
        routes = {what: route for what, route in self._known.items() if isinstance(what, tuple) and what[0] == ROUTE}
        return replace(self, _known=dict[Hashable, Any](routes.items()))

    def coded(self, name: str) -> Coded:
        if name == EVERYONE:
            return Coded(np.zeros(self.count, np.int32), Vocabulary(pa.nulls(1, pa.int32())))
        return self.once(("coded", name), lambda: code(self.columns[name]))

    def floats(self, name: str) -> Floats:
        """NaN where missing. The array is shared, and may not be written to."""
        return self.once(("floats", name), lambda: floats(self.columns[name]))

    def groups(self, key: Key) -> Groups:
        def group() -> Groups:
            last = self.coded(key[-1])
            return self.groups(key[:-1]).refine(last) if len(key) > 1 else Groups.of(last)

        return self.once(("groups", key), group)
