"""The one test for a known row. Commands, scorers and transformers all ask it. `docs/known-rows.md` has the rules."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from keyfold.engine.datasets import Context
from keyfold.engine.identity.index import NEEDED_HALF, WHOLE, counted_rows
from keyfold.engine.identity.matching import RUN, Match, Ranking, is_reordering
from keyfold.engine.identity.search import By, Found, Marked, Search
from keyfold.io.lakes.snapshot import Lineage
from keyfold.store.catalog import Chunk, IndexColumns
from keyfold.store.row_set import RowSet

Chunks = Sequence[Chunk]


@dataclass(frozen=True)
class KnownRows:
    """An answer marks rows of the `new` chunks, unless it says otherwise."""

    columns: IndexColumns
    id_type: pa.DataType
    context: Context | None = None
    lacks_others: bool = False  # The new rows lack some of `columns.others`.
    has_labels: bool = True  # False in a job with no target, whose training rows have nothing to leak.

    def among(self, old: Chunks, new: Chunks, with_labels: bool = False, among_new: bool = False) -> Marked:
        """The rows that the old chunks hold. Without an id, no old row stands for more than one new row."""
        if self.columns.id and self.columns.version:
            return self.with_known_ids(old, new, among_new)
        if self.columns.id:
            return self._same_rows(self._search(By.ID, among_new=among_new).run(old, new, self.context))
        return either(self._by_values(old, new, Match.PAIRED), self.copies(old, new, with_labels, among_new))

    def stood_for(self, old: Chunks, new: Chunks) -> Marked:
        """The other way round: the old rows that have come again among the new. Either side may show what chance is."""
        marked = self.among(new, old)
        if self.columns.id or not (again := self.among(old, new)):
            return marked
        only_those = [chunk.without(counted_rows(chunk) - rows) for chunk, rows in again.items()]
        return either(marked, self._search(By.VALUES).run(only_those, old, self.context)[Match.PAIRED])

    def training_rows(self, training: Chunks, new: Chunks, any_will_do: bool = False) -> Marked:
        """As `among`, but a training row is one however often it comes. With `any_will_do` some may be missed."""
        if self.columns.id:
            return self.among(training, new)
        # A few short rows without their labels may well equal a training file by chance.
        return self.copies(training, new, with_labels=True) | self._by_values(training, new, Match.EQUAL, any_will_do)

    def with_known_ids(self, old: Chunks, new: Chunks, among_new: bool = False) -> Marked:
        known = self._search(By.ID, at_any_time=True).run(old, new, self.context)[Match.ID]
        return either(known, self.outranked([], new, None)) if among_new else known

    def outranked(self, old: Chunks, new: Chunks, section: str | None) -> Marked:
        """Where an id names one row, all of its rows but one. `section` is given where those must not disagree."""
        ranking = Ranking(has_versions=bool(self.columns.version), section=section)
        return self._search(By.ID, rank=ranking).run(old, new, self.context)[Match.OUTRANKED]

    def copies(self, old: Chunks, new: Chunks, with_labels: bool, among_new: bool = False) -> Marked:
        """Without an id, all rows of each chunk whose content is that of an earlier one, in whatever format."""

        def checksum(chunk: Chunk) -> tuple[int, ...]:
            labels = sum(part.labels_sum for part in chunk.index) % 2**64 if with_labels else 0
            return sum(p.rows for p in chunk.index), sum(p.values_sum for p in chunk.index) % 2**64, labels

        if self.lacks_others or (among_new and not self.columns.is_complete):
            return {}
        first, marked = {checksum(chunk): chunk for chunk in reversed(old) if not chunk.skipped}, {}
        for chunk in new:
            original = first.setdefault(checksum(chunk), chunk) if among_new else first.get(checksum(chunk), chunk)
            is_of_one_delivery = among_new and chunk.delivery and chunk.delivery == original.delivery
            if original is not chunk and not is_of_one_delivery and (rows := counted_rows(chunk)):
                marked[chunk] = rows
        return marked

    def rewritten(self, removed: Chunks, new: Chunks) -> Marked:
        """New chunks most likely took the place of those that are gone, so far less proof is needed than `among`'s."""
        if self.columns.id:
            found = self._search(By.ID, at_any_time=True).run(removed, new, self.context)
            corrections = {
                chunk: rows
                for chunk, rows in found[Match.ID].items()
                if chunk not in self._restarted(found) or _is_an_update(chunk)
            }
            return either(corrections, self._same_rows(found))
        found = self._search(By.VALUES).run(removed, new, self.context)
        if not (paired := found.count(Match.PAIRED)):
            return {}
        # A lake table's log may call a rewrite an overwrite, and a few new rows may have gone into it.
        least_share = 0.9 if all(chunk.snapshot for chunk in new) else 1
        is_whole = paired == found.old_rows >= least_share * _rows_in(new)
        is_left_over = paired == _rows_in(new) and all(chunk.snapshot and chunk.role == "train" for chunk in new)
        if is_whole or is_left_over or found.values.are_likely_same_rows or any(map(_has_earlier_rows, new)):
            return found[Match.PAIRED]
        in_place = self._search(By.PLACE).run(removed, new, self.context)
        return either(in_place[Match.EQUAL] if in_place.ids.are_same_rows else {}, self._runs(removed, new, found))

    def returned(self, gone: Chunks, new: Chunks) -> Marked:
        """As `among`, for rows that have left the inputs, and are expected to be the same if they come back."""
        if self.columns.id:
            return self.among(gone, new)
        found = self._search(By.VALUES).run(gone, new, self.context)
        is_likely = self.compared > 1 and found.values.are_likely_same_rows
        same = found[Match.PAIRED] if is_likely else self._runs(gone, new, found)
        return either(same, self.copies(gone, new, with_labels=True))

    def _same_rows(self, found: Found) -> Marked:
        if self.columns.version:
            return found[Match.ID]
        restarted = self._restarted(found)
        equal = {chunk: rows for chunk, rows in found[Match.EQUAL].items() if found.ids.are_same_rows}
        return equal | {chunk: rows for chunk, rows in found[Match.SAME].items() if chunk not in restarted}

    def _restarted(self, found: Found) -> set[Chunk]:
        """Ids have started again where most of a delivery's known ids come with another time or other values."""
        lead: Counter[str] = Counter()
        for chunk, rows in found[Match.ID].items():
            lead[chunk.delivery or chunk.path] += len(rows) - 2 * len(found[Match.SAME].get(chunk, RowSet()))
        return {chunk for chunk in found[Match.ID] if lead[chunk.delivery or chunk.path] > 0}

    def _by_values(self, old: Chunks, new: Chunks, match: Match, verdict_only: bool = False) -> Marked:
        found = self._search(By.VALUES, verdict_only=verdict_only).run(old, new, self.context)
        is_reordered = is_reordering(found.count(Match.PAIRED), _rows_in(new), found.old_rows, found.values)
        if is_reordered or found.values.are_same_rows(self.compared):
            return found[match]
        return self._runs(old, new, found, verdict_only)

    def _runs(self, old: Chunks, new: Chunks, by_values: Found, verdict_only: bool = False) -> Marked:
        if by_values.count(Match.PAIRED) < RUN:
            return {}
        found = self._search(By.RUNS, verdict_only=verdict_only).run(old, new, self.context)
        return found[Match.PAIRED] if found.values.are_same_runs else {}

    @property
    def compared(self) -> int:
        """The number of columns."""
        return len(self.columns.needed) + (0 if self.lacks_others else len(self.columns.others))

    def _search(self, by: By, **settings: object) -> Search:
        id_type = self.id_type if by is By.ID else pa.int64()
        return replace(Search(by, id_type, NEEDED_HALF if self.lacks_others else WHOLE), **settings)  # type: ignore[arg-type]


def _rows_in(chunks: Chunks) -> int:
    return sum(part.rows for chunk in chunks for part in chunk.index)


def _has_earlier_rows(chunk: Chunk) -> bool:
    return chunk.lineage is not Lineage.WRITTEN


def _is_an_update(chunk: Chunk) -> bool:
    """Where a lake table's log does not say, it has been written anew only if its ids start at the very beginning."""
    starts_anew = any(part.ids and part.ids[0] in (0, 1) for part in chunk.index)
    return bool(chunk.snapshot) and (not starts_anew or _has_earlier_rows(chunk))


def either(*answers: Marked) -> Marked:
    marked: Marked = {}
    for chunk, rows in (pair for answer in answers for pair in answer.items()):
        marked[chunk] = marked.get(chunk, RowSet()) | rows
    return marked


def skip(marked: Marked) -> None:
    for chunk, rows in marked.items():
        chunk.skipped |= rows


def without(chunks: Iterable[Chunk], marked: Marked) -> list[Chunk]:
    return [chunk.without(marked.get(chunk)) for chunk in chunks]
