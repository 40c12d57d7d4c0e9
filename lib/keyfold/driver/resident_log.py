"""The rows that a scorer has observed, kept as they were given so that they can feed again.

Nothing is taken out of a state. For a correction or a later run, the rows that still count feed a loaded state anew.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from keyfold.config.patterns import folded
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.driver.resident import ResidentState
from keyfold.driver.resident_rows import Identified, News
from keyfold.driver.typed_rows import TypedRows
from keyfold.engine.identity.resident import Words
from keyfold.engine.input.rows import Rows
from keyfold.engine.input.source import table_of
from keyfold.engine.kernels.kernel import Counts, Flags, Hashes
from keyfold.errors import InputValueError, listing
from keyfold.io.arrays import present, to_arrow
from keyfold.io.types import decoded, without_nan

_MOST_APART = 256  # A table of one row takes many times the room of its values, so entries are joined.
_CALLED = "what was observed"


@dataclass(frozen=True)
class Entry:
    role: Role  # "train" for rows with a label, "test" for the job's other rows, or another table's.
    rows: pa.Table  # With every column that was given, since a later run may read more of them.
    places: Counts | None = None  # In the role's index, once they are fed.
    is_labelling: bool = False  # Whether the state had the rows already, and took only their labels.

    def where(self, is_kept: Flags) -> "Entry":
        if is_kept.all():
            return self
        places = None if self.places is None else self.places[is_kept]
        return replace(self, rows=self.rows.filter(to_arrow(is_kept)), places=places)


def joined(entries: Iterable[Entry]) -> list[Entry]:
    """As few as will do, in an order in which they can feed: a row comes before its label."""
    alike: dict[tuple[Role, bool, bytes], list[Entry]] = {}
    for entry in entries:
        alike.setdefault((entry.role, entry.is_labelling, bytes(entry.rows.schema.serialize())), []).append(entry)

    def join(same: list[Entry]) -> Entry:
        places = np.concatenate([entry.places for entry in same if entry.places is not None])
        return replace(same[0], rows=pa.concat_tables(entry.rows for entry in same).combine_chunks(), places=places)

    return sorted(map(join, alike.values()), key=lambda e: (e.role in OWN_ROLES, e.role == "train", e.is_labelling))


@dataclass(frozen=True)
class Observed:
    """A loaded state, and what has fed it since. It never changes."""

    loaded: ResidentState
    state: ResidentState
    older: tuple[Entry, ...] = ()
    recent: tuple[Entry, ...] = ()

    @classmethod
    def nothing(cls, loaded: ResidentState) -> "Observed":
        return cls(loaded, loaded)

    @property
    def entries(self) -> list[Entry]:
        return [*self.older, *self.recent]

    def by_role(self, table: pa.Table, role: Role, called: str) -> list[tuple[Entry, TypedRows]]:
        """The job's own are training rows if they have a label. A table of labels joins the state by `append`."""
        plan, rows = self.state.plan, self.state.typed(table, role, called)
        if role not in OWN_ROLES:
            return [(Entry(role, table), rows)]
        if (labels := rows.columns.get(plan.reader.labelling.target.column)) is None or plan.reader.label_source:
            return [(Entry("test", table), rows)]
        if rows.count and not (labels.null_count or pa.types.is_floating(labels.type)):
            return [(Entry("train", table), rows)]
        has_label = present(without_nan(decoded(labels)))
        roles = [(role, chosen) for role, chosen in (("test", ~has_label), ("train", has_label)) if chosen.any()]
        return [(Entry(role, table).where(chosen), rows.where(chosen)) for role, chosen in roles]

    def observing(self, entry: Entry, rows: TypedRows, added: list[Entry]) -> "Observed":
        """With those of the rows that are new or that correct observed ones. Their entries are put in `added`."""
        held, role, given = self.state.held, entry.role, self.state.identified(rows, entry.role)
        news = held.news(given, role, self.state.plan.job.data.labels)
        if held.may_supersede(given, role, news) and (is_taken := self.state.is_taken(rows, role)).any():
            is_labelling = None if news.is_labelling is None else news.is_labelling[is_taken]
            if places := held.superseded(given.where(is_taken), role, is_labelling):
                return self._without(places).observing(entry.where(is_taken), rows.where(is_taken), added)
        return self.taking(entry, rows, given, news, added)

    def taking(self, entry: Entry, rows: TypedRows, given: Identified, news: News, added: list[Entry]) -> "Observed":
        state, recent = self.state, self.recent
        for is_labelling, chosen in (False, news.is_new), (True, news.is_labelling):
            if chosen is None or not (count := np.count_nonzero(chosen)):
                continue
            parts, first = (entry, rows, given), state.held.index(entry.role).rows
            kept, fed, of_fed = (
                parts if count == rows.count else (entry.where(chosen), rows.where(chosen), given.where(chosen))
            )
            state = state.labelled(fed, of_fed) if is_labelling else state.fed(fed, of_fed, entry.role)
            added.append(Entry(entry.role, kept.rows, np.arange(first, first + count), is_labelling))
            recent += (added[-1],)
        if len(recent) < _MOST_APART:
            return Observed(self.loaded, state, self.older, recent)
        return Observed(self.loaded, state, (*self.older, *joined(recent)))

    def _without(self, places: Mapping[Role, Counts]) -> "Observed":
        after = Observed.nothing(self.loaded)
        for entry in joined(self.entries):
            is_kept = ~np.isin(entry.places, places.get(entry.role, ()))  # type: ignore[arg-type]
            rows = after.state.typed(entry.rows, entry.role, _CALLED)
            news = News(is_kept & (not entry.is_labelling), is_kept & entry.is_labelling)
            after = after.taking(entry, rows, after.state.identified(rows, entry.role), news, [])
        return after


@dataclass
class Handover:
    """Feeds a later run the observed rows that it does not hold."""

    earlier: ResidentState  # As it was loaded.
    observed: Observed  # Of the later run.
    retyped: Callable[[pa.Table, Role], pa.Table]  # As the later run would take the rows, if they were given now.
    _paired: dict[Role, Hashes] = field(default_factory=dict)  # Rows with no id that the later run was found to hold.

    def take(self, entries: Sequence[Entry]) -> None:
        for entry in joined(entries):
            if role := self._role_now(entry):
                self._take(entry, self.retyped(entry.rows, role), role)

    def _role_now(self, entry: Entry) -> Role | None:
        """None for a table that no feature uses any more."""
        was, plan = self.earlier.plan.job, self.observed.loaded.plan
        if entry.role in OWN_ROLES:
            has_labels = plan.job.data.target == was.data.target and not plan.reader.label_source
            return entry.role if has_labels else "test"
        names = (name for name in was.tables if was.table_role(name) == entry.role and name in plan.job.tables)
        return next((role for role in map(plan.job.table_role, names) if role in plan.tables), None)

    def _take(self, before: Entry, table: pa.Table, role: Role) -> None:
        state = self.observed.state
        saved, made = state.plan.reader.types["train" if role in OWN_ROLES else role], set(map(folded, state.plan.made))
        clashes = [name for name in table.column_names if name not in saved and folded(name) in made]
        rows = state.typed(table.drop_columns(clashes if role in OWN_ROLES else []), role, _CALLED)
        if absent := [name for name in saved if name not in rows.columns and name in state.plan.stored_needs(role)]:
            self._refuse_unless_held(before, rows, role, absent)
            return
        # The run's index has no row that `data.where` leaves out, so such rows would be kept for ever.
        if not (is_taken := state.is_taken(rows, role)).any():
            return
        before, rows = before.where(is_taken), rows.where(is_taken)
        entry = Entry(role, pa.table(rows.columns))
        given = state.identified(rows, role)
        if state.held.has_id(given, role):
            self.observed = self.observed.observing(entry, rows, [])
        else:
            self.observed = self.observed.taking(entry, rows, given, self._news(before, given, role), [])

    def _refuse_unless_held(self, before: Entry, rows: TypedRows, role: Role, absent: Sequence[str]) -> None:
        """Rows that lack columns which the later run needs cannot feed it."""
        counted = self.earlier.is_taken(self.earlier.typed(before.rows, before.role, _CALLED), before.role)
        held, given = self.observed.loaded.held, Identified(Rows(rows.count, rows.columns), None).where(counted)
        if not counted.any() or (held.has_id(given, role) and held.has_ids_of(given, role).all()):
            return
        remedy = "Append those rows first, or" if held.has_id(given, role) else "To do without those rows,"
        raise InputValueError(
            f"rows were observed without {listing(absent)}, which the later run needs. {remedy} call `keyfold.load` "
            "for a scorer that has observed nothing."
        )

    def _news(self, before: Entry, given: Identified, role: Role) -> News:
        """With no id, the later run holds a row if it has more rows with its values than the earlier run had."""
        was = self.earlier.identified(self.earlier.typed(before.rows, before.role, _CALLED), before.role)
        earlier, later = self.earlier.held, self.observed.loaded.held
        words, were = later.words(given, role), earlier.words(was, before.role)

        def gained(role_then: Role, role_now: Role) -> Counts:
            return later.index(role_now).counts(words) - earlier.index(role_then).counts(were)

        if role not in OWN_ROLES:
            return News(~self._pair(words, gained(before.role, role), role))
        if role == "test":
            return News(~self._pair(words, gained("train", "train") + gained("test", "test"), table_of(role)))
        is_held = self._pair(words, gained("train", "train"), role)
        tests = later.index("test").counts(words) if before.is_labelling else gained("test", "test")
        is_unlabelled = self._pair(words, np.where(is_held, 0, tests), "test")
        return News(~is_held & ~is_unlabelled, is_unlabelled)

    def _pair(self, rows: Words, stock: Counts, among: Role) -> Flags:
        """Whether each row finds one of the `stock` of rows that equal it. None of those stands for two."""
        words, paired = rows.values & rows.mask, self._paired.get(among, np.empty(0, np.uint64))
        wanting = np.flatnonzero(stock > 0)
        wanting = wanting[np.argsort(words[wanting], kind="stable")]
        ordered = words[wanting]
        turns = np.arange(len(ordered)) - ordered.searchsorted(ordered)
        turns += paired.searchsorted(ordered, "right") - paired.searchsorted(ordered)
        found = np.zeros(len(words), bool)
        found[wanting] = turns < stock[wanting]
        self._paired[among] = np.sort(np.append(paired, words[found]))
        return found
