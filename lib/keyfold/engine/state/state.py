"""The state: all that keyfold remembers of the rows that have fed it, as each operator's segments."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from keyfold.config.tables import Role
from keyfold.engine.aggregates.totals import Totals, TotalsBySource, merge_by_source
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.kernels.hashing import hash_rows, hashes_alike
from keyfold.engine.kernels.kernel import Hashes
from keyfold.engine.operators.base import Operator
from keyfold.engine.shuffle.payload import KEYS, Partitioned, Payload, as_arrow
from keyfold.engine.state.segment import Segment


@dataclass(frozen=True)
class State:
    own: Sequence[Segment] = ()  # Those with the totals of the job's own rows, and their shares of global statistics.
    by_operator: Mapping[str, Sequence[Segment]] = field(default_factory=dict)  # Oldest first.
    # By source, the types that the segments' keys were hashed in, if a batch has widened any.
    key_types: Mapping[str, Mapping[str, pa.DataType]] = field(default_factory=dict)
    _totals: dict[tuple[int, ...], TotalsBySource] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of(cls, operators: Iterable[Operator], by_table: Mapping[Role, Sequence[Segment]]) -> "State":
        """Where each of a table's segments has all of that table's operators."""
        return cls(by_table.get(OWN_TABLE, ()), {op.name: by_table.get(op.source.table, ()) for op in operators})

    def segments_of(self, operator: Operator) -> Sequence[Segment]:
        return self.by_operator.get(operator.name, ())

    def totals(self, operator: Operator | None = None) -> Totals:
        """Of the rows that fed an operator, or else of the job's own."""
        segments = self.segments_of(operator) if operator else self.own
        if (which := tuple(map(id, segments))) not in self._totals:
            self._totals[which] = merge_by_source(segment.facts.totals for segment in segments)
        return self._totals[which].get(operator.source.name if operator else "") or Totals()

    @property
    def buckets(self) -> int:
        """The most that one operator's segments have between them: a measure of what a lookup may have to read."""
        return max((sum(s.facts.buckets for s in segments) for segments in self.by_operator.values()), default=1)

    def load(self, operator: Operator, asking: Sequence[Payload]) -> list[Payload]:
        """What the segments hold of some payloads' keys."""
        if not (segments := self.segments_of(operator)):
            return []
        hashes = np.concatenate([self._hashes(operator, payload[KEYS]) for payload in asking])
        if not len(hashes):
            return []
        span = operator.span(asking)
        return [payload for segment in segments for payload in segment.load(operator, hashes, span)]

    def _hashes(self, operator: Operator, keys: Partitioned) -> Hashes:
        types = self.key_types.get(operator.source.whole.name, {})
        columns = [as_arrow(column) for column in keys.columns.values()]
        for place, name in enumerate(operator.key):
            if name in types and not hashes_alike(saved := types[name], columns[place].type):
                # A value that the saved type cannot hold is not in the state, so it does no harm to round it.
                type_ = pa.decimal128(38, saved.scale) if pa.types.is_decimal(saved) else saved
                columns[place] = columns[place].cast(type_, safe=False)
        return hash_rows(columns)

    def load_all(self, operator: Operator) -> list[Payload]:
        return [payload for segment in self.segments_of(operator) for payload in segment.load_share(operator, 0, 1)]

    def shares_of(self, statistic: str) -> list[pa.Table]:
        return [segment.share_of(statistic) for segment in self.own if statistic in segment.facts.statistics]
