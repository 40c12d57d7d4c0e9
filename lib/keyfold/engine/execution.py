"""The engine's two operations, in the three steps that a shuffle needs.

    update(state, rows) -> segment       rows feed the state
    lookup(state, rows) -> features      rows ask it, each as of its own time

An execution does either, or both at once, for one stage. A dataset runs its steps, as tasks or one after another.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from keyfold.config.tables import OWN_ROLES, Role
from keyfold.engine.aggregates.labels import LabelSums
from keyfold.engine.aggregates.merger import Merger
from keyfold.engine.aggregates.totals import Totals, TotalsBySource
from keyfold.engine.input.rows import HELD, Rows
from keyfold.engine.input.source import OWN_TABLE, Source, table_of
from keyfold.engine.operators.answers import onto_rows, reply
from keyfold.engine.operators.base import Operator, Question, RowFeature, Use
from keyfold.engine.shuffle.payload import KEYS, Payload, only_keys
from keyfold.engine.shuffle.routing import CHECK
from keyfold.engine.state.state import State
from keyfold.io.arrays import to_arrow

_UNSEEN = "unseen"


def unseen_column(operator: Operator) -> str:
    """In a batch, the hidden column that is true where the state has not seen a row's key."""
    return f" unseen {operator.name}"


@dataclass(frozen=True)
class Stage:
    """Features that can be computed together, since none needs another's value but those of the row's own."""

    operators: Sequence[Operator] = ()
    row_features: Sequence[RowFeature] = ()
    asking: Sequence[Role] = OWN_ROLES
    is_join: bool = False  # Then rows ask as they are stored, since a filter may need what is joined to them.


class Sent(NamedTuple):
    use: Use
    payload: Payload


class Merged(NamedTuple):
    answers: list[Payload]  # For each payload that was sent. Empty for one that does not ask.
    state: Payload | None
    has_match: bool  # Whether a key that asked has been fed.


@dataclass(frozen=True)
class Execution:
    stage: Stage
    own_rows: Source
    label_sums: Sequence[LabelSums]
    is_pooled: bool
    state: State = field(default_factory=State)
    tables: Collection[Role] = (OWN_TABLE,)  # All that feed the plan's features, in any stage.
    asks: bool = True  # Whether rows get the stage's columns.
    checks_labels: bool = False
    spreads: bool = True  # Whether a hot key may be spread over the buckets.
    saves: bool = False  # Whether the rows that feed become segments.
    is_batch: bool = False  # A batch is in no fold, and sees none of its own labels.
    only_asks: bool = False  # A looked-up row feeds nothing, and does not count itself.
    given: Collection[str] = ()  # The columns that rows bring with them, though a stage would make them.
    watched: Sequence[str] = ()  # The operators whose unseen keys are marked.

    @cached_property
    def sources(self) -> dict[Source, set[str]]:
        """Each source, with the columns that are read of it."""
        if self.only_asks:
            return {}
        sources: dict[Source, set[str]] = {} if self.stage.is_join else {self.own_rows: set()}
        for operator in self.stage.operators:
            sources.setdefault(operator.source, set()).update(operator.source_needs)
        return sources

    @cached_property
    def outputs(self) -> list[str]:
        """The columns that the rows which ask gain."""
        operators = self.stage.operators
        unseen = [unseen_column(operator) for operator in operators if operator.name in self.watched]
        made = [name for operator in operators for name in operator.outputs if name not in self.given]
        return [*made, *unseen, *(f.name for f in self.stage.row_features)]

    def reads(self, role: Role) -> bool:
        return role in self.stage.asking or any(source.table == table_of(role) for source in self.sources)

    def needs(self, role: Role) -> set[str]:
        """The columns that the operators read of a table."""
        fed = [source.with_sources(names) for source, names in self.sources.items() if source.table == table_of(role)]
        asked = [operator.needs for operator in self.stage.operators] if role in self.stage.asking else []
        return set().union(*fed, *asked)

    def feeds(self, role: Role) -> bool:
        """With neither a time nor pooling, a test row is seen by itself alone."""
        return role != "test" or self.is_pooled or self.own_rows.timing is not None

    def _sees_new_rows(self, operator: Operator) -> bool:
        """Whether the rows that ask see those that feed in the same execution."""
        return not self.is_batch or self.is_pooled or operator.looks_back or operator.source.table != OWN_TABLE

    def _asking_use(self, operator: Operator, role: Role, rows: Rows) -> Use:
        if self.only_asks:
            return Use.ASK
        is_seen = self.feeds(role) and self._sees_new_rows(operator)
        if is_seen and not operator.source.name and not rows.has_any(HELD):
            return Use.FEED_AND_ASK
        if operator.label_sums and rows.in_folds and rows.has_any(HELD) and not self.is_batch:
            return Use.ASK_IN_FOLD
        is_left_out = not is_seen and operator.source.table == OWN_TABLE
        return Use.ASK_AND_COUNT if is_left_out and operator.counts_asking_row else Use.ASK

    def send(self, role: Role, rows: Rows, buckets: int) -> tuple[TotalsBySource, Iterator[tuple[Operator, Sent]]]:
        """The first step, for one split. Each payload is made when it is asked for."""
        new_rows = rows.without(HELD)
        sources = [source for source in self.sources if source.table == table_of(role) and self.feeds(role)]
        sources = [source for source in sources if rows.labelling or not source.reads_labels]
        views = {source: source.view(new_rows, self.sources[source]) for source in sources}
        totals = {source.name: Totals.of(view, self.label_sums, source.timing) for source, view in views.items()}
        for source in views:
            if source.timing:
                operator = next((operator for operator in self.stage.operators if operator.source == source), None)
                source.timing.check_beside(totals[source.name].times, self.state.totals(operator).times)

        def payloads() -> Iterator[tuple[Operator, Sent]]:
            for operator in self.stage.operators:
                use = self._asking_use(operator, role, rows) if self.asks and role in self.stage.asking else None
                uses = [] if use is None else [(use, rows)]
                is_wanted = self.saves or self._sees_new_rows(operator)
                if use is not Use.FEED_AND_ASK and operator.source in views and is_wanted:
                    uses.append((Use.FEED, views[operator.source]))
                for use, given in uses:
                    route = operator.route(given, buckets)
                    yield operator, Sent(use, route.tables() | operator.send(given, use, route))

        return totals, payloads()

    def merge(self, operator: Operator, sent: Sequence[Sent], totals: TotalsBySource) -> Merged:
        """The second step, for one operator in one bucket. `totals` are those of all the rows that feed."""
        fed_totals = totals.get(operator.source.name) or Totals()
        feeding = [place for place, (use, _) in enumerate(sent) if use.feeds]
        asking = [place for place, (use, _) in enumerate(sent) if use is not Use.FEED]
        answers: list[Payload] = [{} for _ in sent]
        merger, has_match = None, False
        if asking:
            saved = self.state.load(operator, [sent[place].payload for place in asking])
            seen = [place for place in range(len(sent)) if place in asking or self._sees_new_rows(operator)]
            merger = Merger([*saved, *(self._as_seen(operator, sent[place].payload) for place in seen)])
            places = {place: len(saved) + number for number, place in enumerate(seen)}
            for place in asking:
                answers[place] = self._answer(operator, merger, places[place], sent[place].use, fed_totals, len(saved))
            if operator.source.table != OWN_TABLE and not (self.is_batch or self.stage.is_join):
                is_fed = merger.has_keys([*range(len(saved)), *(places[place] for place in feeding)])
                has_match = any(is_fed[merger.ids[places[place]]].any() for place in asking)
        if not (self.saves and feeding):
            return Merged(answers, None, has_match)
        # A full build has one merger for both, so that nothing is grouped or sorted twice.
        if merger is None or self.is_batch or len(merger.payloads) > len(sent):
            merger, feeding = Merger([sent[place].payload for place in feeding]), list(range(len(feeding)))
        state = {KEYS: merger.keys(), **operator.update(merger, fed_totals)}
        is_all_fed = len(feeding) == len(merger.payloads)
        return Merged(answers, state if is_all_fed else only_keys(state, merger.has_keys(feeding)), has_match)

    def _as_seen(self, operator: Operator, payload: Payload) -> Payload:
        if not self.is_batch:
            return payload
        return {name: table for name, table in payload.items() if name not in operator.label_tables}

    def _answer(self, operator: Operator, merger: Merger, place: int, use: Use, fed: Totals, saved: int) -> Payload:
        totals = self.state.totals(operator)
        if not self.is_batch:
            totals = Totals.merge([totals, fed])
        elif self._sees_new_rows(operator) and not operator.looks_back:
            counts = {"rows": totals.rows + fed.rows, "real_rows": totals.real_rows + fed.real_rows}
            totals = totals.model_copy(update=counts)
        asked = merger.payloads[place]
        answer = {CHECK: asked[CHECK], **operator.lookup(Question(merger, place, use, totals, not self.is_batch))}
        if operator.name in self.watched:
            answer[_UNSEEN] = reply(asked[KEYS], merger.ids[place], {"value": ~merger.has_keys(range(saved))})
        return answer

    def attach(self, role: Role, rows: Rows, answers: Mapping[tuple[str, Use], Payload]) -> dict[str, pa.Array]:
        """The third step, for one split of the rows that ask: their columns, with the features."""
        rows = rows.as_batch() if self.is_batch else rows
        for operator in self.stage.operators:
            use = self._asking_use(operator, role, rows)
            answer = answers[operator.name, use]
            route = operator.route(rows, answer[CHECK].runs, answer)
            route.check(answer)
            made = operator.attach(rows, use, not self.is_batch, answer, route)
            rows.columns |= {name: column for name, column in made.items() if name not in self.given}
            if _UNSEEN in answer:
                unseen = onto_rows(answer[_UNSEEN], route.ids, route.count)["value"]
                rows.columns[unseen_column(operator)] = to_arrow(unseen)
        for feature in self.stage.row_features:  # A formula may read the one before it.
            rows.columns[feature.name] = feature.compute(rows)
        return rows.columns
