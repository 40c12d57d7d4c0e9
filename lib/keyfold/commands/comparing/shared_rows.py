"""Which rows of one model's table are rows of another's, by the rules of `docs/known-rows.md`, and which came later."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from keyfold.commands.comparing.kept_model import KeptModel
from keyfold.driver.indexing import own_index_columns
from keyfold.engine.identity.fitted_rows import SortedHashes
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.kernel import Counts, Flags, Floats, Hashes
from keyfold.errors import InputError
from keyfold.io.arrays import to_arrow

NO_ROW = -1
MOST_LOST = 0.01  # With neither id nor time, the share of the old rows that may be missing beside new ones.
CHANCE_LIKE = 0.8  # Labels that differ in this share of the rows in which unrelated ones would are unrelated.


@dataclass(frozen=True)
class SharedRows:
    """Its arrays have a place for each row of the new table. Only labelled rows take part."""

    old: KeptModel
    new: KeptModel

    @cached_property
    def partners(self) -> Counts:
        """Each row's place in the old table."""
        if self._is_one_table:
            return np.where(self._are_labelled[1], np.arange(self.new.table.rows), NO_ROW)
        partners = self._by_id() if self.id else self._by_values()
        self._check_labels(partners)
        return partners

    @cached_property
    def is_later(self) -> Flags:
        """The rows of which the old model has surely seen nothing."""
        old, new = self.old, self.new
        is_later, was_fitted = (self.partners == NO_ROW) & self._are_labelled[1], ~np.isnan(old.truth[0])
        if not is_later.any():
            return is_later
        if self.time:
            is_later &= new.times(self.time) > old.times(self.time)[was_fitted].max()
        elif self.id:  # A known id with other values may be a corrected row.
            is_later &= (self._known_ids == NO_ROW) | self._have_ids_restarted
        else:  # So may any new row, if old ones have gone.
            is_later &= np.count_nonzero(self.partners != NO_ROW) >= (1 - MOST_LOST) * self._are_labelled[0].sum()
        if self.group:
            is_later &= ~np.isin(new.hashes(self.group), old.hashes(self.group)[was_fitted])
        return is_later

    @property
    def time(self) -> str | None:
        return self._shared_setting("time")

    @property
    def group(self) -> list[str]:
        """The key whose rows a model's folds keep together."""
        groups = (model.saved.plan.reader.labelling.group for model in (self.new, self.old))
        return next(([*group] for group in groups if group and self._published.issuperset(group)), [])

    @property
    def id(self) -> str | None:
        return self._shared_setting("id")

    def _shared_setting(self, setting: str) -> str | None:
        names = (getattr(model.job.data, setting) for model in (self.new, self.old))
        return next((name for name in names if name in self._published), None)

    @cached_property
    def _published(self) -> set[str]:
        return set(self.old.table.schema.names) & set(self.new.table.schema.names)

    @cached_property
    def _are_labelled(self) -> tuple[Flags, Flags]:
        return ~np.isnan(self.old.rows.labels), ~np.isnan(self.new.rows.labels)

    @property
    def _is_one_table(self) -> bool:
        return (self.old.store.root, self.old.tables.run) == (self.new.store.root, self.new.tables.run)

    @cached_property
    def _columns(self) -> tuple[set[str], set[str]]:
        """Of the training files' own columns, those that either job's features read, and those that both jobs use."""
        old, new = (own_index_columns(model.saved.plan) for model in (self.old, self.new))
        return {*old.needed, *new.needed}, {*old.needed, *old.others} & {*new.needed, *new.others}

    def _by_id(self) -> Counts:
        if self._have_ids_restarted:
            return self._paired(*self._hashes({str(self.id), *self._columns[1]}))
        return self._same_rows

    @cached_property
    def _known_ids(self) -> Counts:
        return self._paired(*self._hashes({str(self.id)}))

    @cached_property
    def _same_rows(self) -> Counts:
        if self._shared_setting("version"):
            return self._known_ids
        return self._paired(*self._hashes({str(self.id), *([self.time] if self.time else self._columns[0])}))

    @cached_property
    def _have_ids_restarted(self) -> bool:
        found = np.count_nonzero(self._same_rows != NO_ROW)
        is_nearly_all = 2 * found >= min(flags.sum() for flags in self._are_labelled)
        return not is_nearly_all and bool(2 * found < np.count_nonzero(self._known_ids != NO_ROW))

    def _by_values(self) -> Counts:
        """Equal rows are paired in their order, first those whose labels agree too."""
        used, inputs = self._columns[1], [model.tables.inputs["train"] for model in (self.old, self.new)]
        has_same_rows = inputs[0] == inputs[1] and self.old.table.rows == self.new.table.rows
        if not (has_same_rows or (used and used <= self._published)):
            raise InputError("the tables differ, and nothing that both publish tells their rows apart. Set `data.id`.")
        hashes = self._hashes(used)
        labels = (hashing.hash_values(to_arrow(each.astype(np.float32))) for each in self._labels)
        partners = self._paired(*map(hashing.combine, hashes, labels))
        is_free = self._are_labelled[0].copy()
        is_free[partners[partners != NO_ROW]] = False
        relabelled = _paired(*hashes, is_free, self._are_labelled[1] & (partners == NO_ROW))
        return np.maximum(partners, relabelled)

    def _hashes(self, names: set[str]) -> tuple[Hashes, Hashes]:
        shared = sorted(names & self._published)
        return self.old.hashes(shared), self.new.hashes(shared)

    def _paired(self, old: Hashes, new: Hashes) -> Counts:
        return _paired(old, new, *self._are_labelled)

    @cached_property
    def _labels(self) -> tuple[Floats, Floats]:
        """With classes numbered as in the new table."""
        old, classes = self.old.rows.labels, [*self.new.task.classes]
        if classes:
            places = [classes.index(name) if name in classes else len(classes) for name in self.old.task.classes]
            old = np.array([*places, np.nan])[np.nan_to_num(old, nan=-1).astype(np.intp)]
        return old, self.new.rows.labels

    def _check_labels(self, partners: Counts) -> None:
        """Some labels may have been corrected. But two tables may also merely number their rows alike."""
        rows = np.flatnonzero(partners != NO_ROW)
        old, new = self._labels[0][partners[rows]], self._labels[1][rows]
        if differing := np.count_nonzero(~np.isclose(old, new)):
            by_chance = np.count_nonzero(~np.isclose(np.random.default_rng(0).permutation(old), new))
            if differing > CHANCE_LIKE * by_chance:
                raise InputError("the rows that the two tables seem to share have other labels in each.")


def _paired(old: Hashes, new: Hashes, is_old_free: Flags, is_new_free: Flags) -> Counts:
    """For each new row the old one with its hash. No old row is taken twice."""
    old_rows, new_rows = np.flatnonzero(is_old_free), np.flatnonzero(is_new_free)
    old, new, partners = old[old_rows], new[new_rows], np.full(len(is_new_free), NO_ROW)
    if np.array_equal(old, new[: len(old)]):  # As a rule nothing has changed, or rows were added at the end.
        partners[new_rows[: len(old)]] = old_rows
    elif len(new):
        found = SortedHashes(old).find(new)
        taken, first = np.unique(found, return_index=True)
        partners[new_rows[first[taken != NO_ROW]]] = old_rows[taken[taken != NO_ROW]]
    return partners
