"""Which rows a state in memory holds. It asks `KnownRows`, as the commands do."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from keyfold.config.tables import OWN_ROLES, Role
from keyfold.driver.recognition import SCORING_REMEDY, count_once, refusal
from keyfold.engine.identity.index import (
    NEEDED_HALF,
    WHOLE,
    hash_labels,
    hash_rows,
    ids_of,
    index_rows,
    indexed,
    kept_columns,
    key_of,
)
from keyfold.engine.identity.known_rows import KnownRows
from keyfold.engine.identity.resident import ResidentIndex, Words
from keyfold.engine.identity.row_hash import hash_columns
from keyfold.engine.identity.search import Marked
from keyfold.engine.input.rows import Columns, Rows
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.kernels.kernel import Counts, Flags
from keyfold.errors import InputValueError
from keyfold.io.arrays import to_arrow
from keyfold.io.types import plain
from keyfold.store.catalog import Chunk, IndexColumns
from keyfold.store.listing import Listing
from keyfold.store.row_set import RowSet

_NO_ROWS = ResidentIndex()


@dataclass(frozen=True)
class Identified:
    """Rows with their id and their time, which may be joined or derived."""

    rows: Rows
    times: Counts | None  # In microseconds.

    def where(self, is_kept: Flags) -> "Identified":
        if is_kept.all():
            return self
        return Identified(self.rows.filter(is_kept), None if self.times is None else self.times[is_kept])

    @property
    def as_events(self) -> Words:
        """Without an id, the very same event is one that is equal in every column."""
        return self.rows.once("events", lambda: Words("hash", hash_columns(self.rows.columns, self.rows.count)))


@dataclass(frozen=True)
class News:
    """What some rows would add to a state."""

    is_new: Flags
    is_labelling: Flags | None = None  # The row is held without a label, so only that is new.


@dataclass(frozen=True)
class ResidentRows:
    """It never changes."""

    columns: Mapping[Role, IndexColumns]  # By table.
    indexes: Mapping[Role, ResidentIndex] = field(default_factory=dict)
    events: Mapping[Role, ResidentIndex] = field(default_factory=dict)  # Of what was observed without an id.
    timed: Collection[Role] = ()  # The other tables that have a time.
    labelled: Mapping[Role, Counts] = field(default_factory=dict)  # The places of rows that came again with a label.

    def index(self, role: Role) -> ResidentIndex:
        return self.indexes.get(role) or _NO_ROWS

    def refuse_training_rows(self, given: Identified, called: str, has_labels: bool) -> None:
        if self._held(given, "train", KnownRows.training_rows) is not None:
            remedy = "Score a row before its label is observed or appended." if has_labels else SCORING_REMEDY
            raise refusal(called, replace(self._known(given, "train"), has_labels=has_labels), remedy)

    def counted_already(self, given: Identified) -> Flags | None:
        """Of rows to score, those that are held or that their batch repeats."""
        return self._held(given, "test", KnownRows.among, among_new=True)

    def counted_once(self, given: Identified, role: Role, called: str) -> Flags:
        """Of a whole table, the rows that a build counts."""
        if not self.has_id(given, role):
            return np.ones(given.rows.count, bool)
        known = self._known(given, role)
        chunk = indexed(role, called, known.columns, given.rows, given.times)
        count_once(known, table_of(role), Listing([chunk], [chunk], [], {}))
        return ~chunk.skipped.flags(0, chunk.rows)

    def news(self, given: Identified, role: Role, labels: Sequence[str]) -> News:
        """Of rows to observe. Those of the role "train" all have a label, which is in the columns `labels`."""
        if not self.has_id(given, role):
            return News(self._new_events(given, role, labels))
        tests = self._held(given, "test", KnownRows.among, among_new=role == "test") if role in OWN_ROLES else None
        if role == "test":
            return News(_in_none(given, tests, self._held(given, "train", KnownRows.training_rows)))
        # A training row or an event is its id, so a corrected one is no new row.
        known = self._held(given, role, KnownRows.with_known_ids, among_new=True)
        is_new = _in_none(given, known, tests)
        if role != "train" or is_new.all():
            return News(is_new)
        is_labelling = _in_none(given, known) & ~is_new
        return News(is_new, is_labelling if known is None else is_labelling | self._lacks_label(given, labels))

    def _new_events(self, given: Identified, role: Role, labels: Sequence[str]) -> Flags:
        words = given.as_events
        is_new = self.events.get(role, _NO_ROWS).counts(words) == 0
        if given.rows.count > 1:
            is_first = np.zeros(given.rows.count, bool)
            is_first[np.unique(words.values, return_index=True)[1]] = True
            is_new &= is_first
        if role not in OWN_ROLES:
            return is_new & ~self._is_loaded_event(given, role)
        trains, tests = self._held_by_values(given, role)
        if tests is None and role == "train" and "test" in self.events:
            unlabelled = {name: column for name, column in given.rows.columns.items() if name not in labels}
            tests = self.events["test"].counts(Words("hash", hash_columns(unlabelled, given.rows.count))) > 0
        is_new &= _in_none(given, trains)
        if tests is not None and role == "train" and (tests & is_new).any():
            raise cannot_label()
        return is_new & _in_none(given, tests)

    def _held_by_values(self, given: Identified, role: Role) -> tuple[Flags | None, Flags | None]:
        """Among the training rows and the test rows. Where the former seldom repeat, any equal row is the same one."""
        known, loaded = self._known(given, "train"), self.index("train").loaded_counts("hash")
        values_tell = loaded.seldom_repeat if given.times is not None else loaded.identify(known.compared)
        if known.lacks_others or not values_tell:
            return self._held(given, "train", KnownRows.training_rows), self._held(given, "test", KnownRows.among)
        words = self.words(given, "train")
        # Observed rows of the same role are compared as events. One that has lost its label is no new event.
        trains = self.index("train") if role == "test" else ResidentIndex(self.index("train").loaded)
        tests = ResidentIndex(self.index("test").loaded).counts(words) > 0
        return trains.counts(words) > 0, tests if tests.any() else None

    def _is_loaded_event(self, given: Identified, role: Role) -> Flags:
        """Equal rows are one if they have a time and every column. Otherwise the table must show that they are."""
        if role not in self.columns:
            return np.zeros(given.rows.count, bool)
        words, columns, index = self.words(given, role), self.columns[role], self.index(role)
        is_equal, is_whole = index.counts(words) > 0, words.name == "hash"
        if not is_equal.any() or (is_whole and role in self.timed):
            return is_equal
        has_several_columns = len(columns.needed if is_whole else columns.with_id) > 1
        return is_equal & (has_several_columns and index.loaded_counts(words.name).seldom_repeat)

    def words(self, given: Identified, role: Role) -> Words:
        """Rows that have no id, to be compared by their values."""
        columns, values, count = self.columns[table_of(role)], given.rows.columns, given.rows.count
        if role not in OWN_ROLES and values.keys() == {*columns.needed}:
            return given.as_events
        if columns.with_id and not (columns.id or values.keys() >= {*columns.needed}):
            return Words("key", hash_columns({name: values[name] for name in columns.with_id}, count))
        mask = WHOLE if values.keys() >= {*columns.others} else NEEDED_HALF
        return Words("hash", hash_rows(columns, values, count), mask)

    def has_ids_of(self, given: Identified, role: Role) -> Flags:
        roles = OWN_ROLES if role == "test" else [role]
        return ~_in_none(given, *(self._held(given, each, KnownRows.with_known_ids) for each in roles))

    def _lacks_label(self, given: Identified, labels: Sequence[str]) -> Flags:
        """Whether each is held as a training row that had no label."""
        known, values, count = self._known(given, "train"), given.rows.columns, given.rows.count
        blank = hash_labels(known.columns, {name: values[name] for name in values if name not in labels}, count)
        is_blank = self.index("train").has_only(key_of(ids_of(known.columns, values, count)), blank)
        if not is_blank.any():
            return is_blank
        repeated = known.outranked([], [chunk := self._chunk(given, "train")], None).get(chunk, RowSet())
        return is_blank & (blank != hash_labels(known.columns, values, count)) & ~repeated.flags(0, count)

    def may_supersede(self, given: Identified, role: Role, news: News) -> bool:
        has_versions = self.has_id(given, role) and bool(self.columns[table_of(role)].version)
        return (has_versions and not news.is_new.all()) or (
            news.is_labelling is not None and bool(news.is_labelling.any())
        )

    def superseded(self, given: Identified, role: Role, is_labelling: Flags | None) -> dict[Role, Counts]:
        """By role, the places of the observed rows that these replace: by a greater version, or with their labels."""
        known, found = self._known(given, role), dict[Role, Marked]()
        if known.columns.version and (levels := self.index(role).levels):
            found[role] = known.outranked(levels, [self._chunk(given, role)], None)
        if is_labelling is not None and (levels := self.index("test").levels):
            values = Words("hash", hash_rows(known.columns, given.rows.columns, given.rows.count), NEEDED_HALF)
            has_other_values = is_labelling & (ResidentIndex(levels=levels).counts(values) == 0)
            if has_other_values.any():
                found["test"] = known.among([self._chunk(given.where(has_other_values), role)], levels)
        places = {each: self.index(each).places(marked) for each, marked in found.items()}
        return {each: rows for each, rows in places.items() if len(rows)}

    def observing(self, given: Identified, role: Role) -> "ResidentRows":
        """With these rows, which are new."""
        if self.has_id(given, role):
            return self.with_rows(given, role)
        events = self.events.get(role, _NO_ROWS).with_rows(role, {"hash": to_arrow(given.as_events.values)})
        after = replace(self, events={**self.events, role: events})
        return after.with_rows(given, role) if role in OWN_ROLES else after

    def giving_way_to(self, given: Identified) -> "ResidentRows":
        """Without the unlabelled selves of these training rows, among those that feed again."""
        known, chunk = self._known(given, "train"), self._chunk(given, "train")
        found = {role: self.index(role).places(known.stood_for(self.index(role).chunks, [chunk])) for role in OWN_ROLES}
        if sum(map(len, found.values())) < given.rows.count:
            raise cannot_label()
        return replace(self, labelled={r: np.union1d(self.labelled.get(r, rows), rows) for r, rows in found.items()})

    def with_rows(self, given: Identified, role: Role) -> "ResidentRows":
        if not (given.rows.count and (columns := self.columns.get(table_of(role)))):
            return self
        values = given.rows.columns
        lacking = {
            name: pa.nulls(given.rows.count) for name in (columns.id, columns.version) if name and name not in values
        }
        table = index_rows(columns, lacking | values, given.rows.count, given.times)
        return replace(self, indexes={**self.indexes, role: self.index(role).with_rows(role, table)})

    def kept(self) -> dict[Role, Columns]:
        """The job's own rows, with the columns that the index keeps."""
        tables = {role: self.indexes[role].columns() for role in OWN_ROLES if role in self.indexes}
        kept = {role: kept_columns(self.columns[OWN_TABLE], table) for role, table in tables.items() if table}
        for role in kept.keys() & self.labelled.keys():
            rows = Rows(self.index(role).rows, kept[role])
            kept[role] = rows.filter(~np.isin(np.arange(rows.count), self.labelled[role])).columns
        return kept

    def prepare(self) -> None:
        for role, index in self.indexes.items():
            index.prepare("key" if self.columns[table_of(role)].id else "hash")

    def has_id(self, given: Identified, role: Role) -> bool:
        return table_of(role) in self.columns and self.columns[table_of(role)].id in given.rows.columns

    def _known(self, given: Identified, role: Role) -> KnownRows:
        """Rows that lack the id are compared by their values."""
        columns, values = self.columns[table_of(role)], given.rows.columns
        if columns.id and columns.id not in values:
            columns = columns.model_copy(update={"id": None})
        id_type = columns.id_type(plain(values[columns.id].type)) if columns.id else pa.null()
        return KnownRows(columns, id_type, lacks_others=not values.keys() >= {*columns.others})

    def _chunk(self, given: Identified, role: Role) -> Chunk:
        return indexed(role, "", self._known(given, role).columns, given.rows, given.times)

    def _held(self, given: Identified, role: Role, test: Callable[..., Marked], **how: bool) -> Flags | None:
        """The rows that the index of a role holds by one of the tests of `KnownRows`, or None if it holds none."""
        known, index, rows = self._known(given, role), self.index(role), given.rows
        may_repeat = how.get("among_new") and rows.count > 1 and known.columns.id
        if not (may_repeat or index.may_hold(known, rows.columns, rows.count)):
            return None
        marked = test(known, index.chunks, [chunk := self._chunk(given, role)], **how)
        return marked[chunk].flags(0, rows.count) if marked else None


def _in_none(given: Identified, *found: Flags | None) -> Flags:
    result = np.ones(given.rows.count, bool)
    for flags in (flags for flags in found if flags is not None):
        result &= ~flags
    return result


def cannot_label() -> InputValueError:
    return InputValueError(
        "the state counts some of these rows already, without their labels, and cannot take them out. "
        "Add the labels by `keyfold append`, and reload."
    )
