"""`keyfold.load`: scores rows from memory, one or a few at a time."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.api.call import wishes_of
from keyfold.api.columns import check_zone, typed, widened
from keyfold.api.commands import JobLike, _as_in, _call
from keyfold.api.frames.in_memory import in_memory
from keyfold.api.scratch import Scratch
from keyfold.commands import loading
from keyfold.commands.loading import Loaded
from keyfold.config.job import Job
from keyfold.config.patterns import folded
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.engine.execution import Stage
from keyfold.engine.input.rows import HELD
from keyfold.engine.input.source import OWN_TABLE
from keyfold.errors import InputError, InputValueError, listing, suggest
from keyfold.io.arrays import present, texts, to_arrow
from keyfold.io.forks import ForkSafeLock
from keyfold.io.inputs import Types
from keyfold.io.times import zones_in
from keyfold.io.types import common_type, conform, decoded, is_time
from keyfold.plan.in_memory import Columns, lookup
from keyfold.plan.tables import joined_to
from keyfold.runners.in_process import InProcessRunner

_CALLED = "the rows"


def load(job: JobLike = None, **settings: Any) -> "Scorer":
    """Reads a job's published state and model into memory, to score rows with no files and no delay.

    >>> import keyfold, pandas as pd
    >>> built = keyfold.build_features(train=pd.DataFrame({"card": list("aab")}), features=[{"count": "card"}])
    >>> scorer = keyfold.load(built)
    >>> scorer.score([{"card": "a"}])
    [{'card': 'a', 'card_count': 3}]
    >>> scorer.observe([{"card": "a"}])
    >>> scorer.score({"card": "a"})
    {'card': 'a', 'card_count': 4}
    """
    call = _call(job, settings)
    with call.for_scoring() as job_file, Scratch.in_memory() if call.store.root.is_memory else Scratch() as scratch:
        return Scorer(loading.load(_as_in(job, job_file), InProcessRunner(), scratch))


class Scorer:
    """A published run in memory. Its methods are safe to call from several threads. Make one with `keyfold.load`."""

    def __init__(self, loaded: Loaded) -> None:
        self._current, self._observing = _Snapshot(loaded), ForkSafeLock()

    def __reduce__(self) -> tuple[type["Scorer"], tuple[Loaded]]:
        """A copy has the rows that were observed so far, and needs no file."""
        return type(self), (self._current.loaded,)

    @property
    def run(self) -> str:
        """The run that was loaded. Load again to take in a later one."""
        return self._current.loaded.manifest.run

    def score(self, rows: Any, explain: bool = False) -> Any:
        """The rows with their features and, if there is a model, `prediction`, as `keyfold score` gives them.

        Dicts give dicts, one dict gives one, and a frame gives a frame. A row that `data.where` leaves out is left
        out here too, and for one dict the result is then None. `explain` adds each input's contribution.
        """
        snapshot = self._current
        given, frame = snapshot.given(rows, "test")
        kept, made = snapshot.score(given, explain)
        if frame is not None:
            table = pa.table({name: decoded(column) for name, column in made.items()})
            return frame.beside(table, None if len(kept) == len(given) else np.isin(np.arange(len(given)), kept))
        records = [rows] if isinstance(rows, Mapping) else rows
        values = zip(*(column.to_pylist() for column in made.values()), strict=True)
        scored = [
            {**records[place], **dict(zip(made, row, strict=True))} for place, row in zip(kept, values, strict=False)
        ]
        return next(iter(scored), None) if isinstance(rows, Mapping) else scored

    def observe(self, rows: Any, table: str | None = None) -> None:
        """Lets later rows see these, and their labels if they have any. Nothing is written.

        With `table`, they are rows of that one of the job's `tables`.
        """
        with self._observing:
            self._current = self._current.observing(rows, table)


@dataclass(frozen=True)
class _Given:
    types: Types
    columns: Columns
    count: int

    def __len__(self) -> int:
        return self.count


@dataclass(frozen=True)
class _Snapshot:
    """What one call works with. `observe` makes a new one, so a call never sees half of an update."""

    loaded: Loaded

    @cached_property
    def _made(self) -> list[str]:
        plan = self.loaded.plan
        published = plan.columns["train"]
        joined = joined_to(OWN_TABLE, plan.sides)
        return [field.name for field, origin in published if origin in ("derived", "feature") or field.name in joined]

    @cached_property
    def _needs(self) -> dict[Role, list[str]]:
        plan, model = self.loaded.plan, self.loaded.predictor
        asked = plan.reader.with_sources([*plan.needs(), *(model.needs if model else ())])
        needs = {"test": asked} | {table: plan.input_needs(table) for table in plan.tables[:-1]}
        return {role: [name for name in self._types(role) if name in names] for role, names in needs.items()}

    def _types(self, role: Role) -> Types:
        return self.loaded.plan.reader.types["train" if role in OWN_ROLES else role]

    def given(self, rows: Any, role: Role) -> tuple[_Given, Any]:
        """The rows as typed columns, and the frame that they are if they are one."""
        job, saved, frame = self.loaded.plan.job, self._types(role), None
        records = [rows] if isinstance(rows, Mapping) else rows
        if isinstance(records, Sequence) and all(isinstance(record, Mapping) for record in records):
            if not records:
                return _Given(saved, {name: pa.nulls(0, type_) for name, type_ in saved.items()}, 0), None
            table = _as_columns(job, role, records, saved)
            is_as_saved = not job.data.missing and all(saved.get(n) == column.type for n, column in table.items())
            given = _Given(saved, table, len(records)) if is_as_saved else None
        elif frame := in_memory(rows, _CALLED):
            text = [name for name, type_ in saved.items() if pa.types.is_string(type_)]
            table, given = frame.to_arrow(wishes_of(job, role, text)), None
        else:
            raise InputValueError(
                f"{_CALLED} are a {type(rows).__name__}. Give dicts, or a pandas, Polars or Arrow frame."
            )
        given = given or _Given(
            *typed(job, pa.table(table), saved, _CALLED, role), len(records if frame is None else table)
        )
        if absent := [name for name in self._needs[role] if name not in given.columns]:
            raise InputValueError(
                f"{_CALLED} lack {listing(absent)}, which the job needs. Give None for a missing value."
            )
        return given, frame

    def _fitted_to(self, given: _Given) -> Loaded:
        saved = self._types("test")
        if given.types is saved:
            return self.loaded
        known = {name: type_ for name, type_ in given.types.items() if name in self._needs["test"]}
        plan, state = widened(self.loaded.plan, self.loaded.state, known)
        return replace(self.loaded, plan=plan, state=state)

    def _known(self, given: _Given, observing: bool) -> Columns:
        """The rows' columns, with a mark on those that the state holds already."""
        training, test = (self.loaded.indexes[role].find(given.columns, given.count) for role in OWN_ROLES)
        if training is not None and not observing:
            raise InputValueError(
                f"{_CALLED} hold training rows, whose labels are in the state, so their scores would leak. "
                "Score a row before its label is observed or appended."
            )
        labels = given.columns.get(self.loaded.plan.job.data.target) if observing else None
        if test is not None and labels is not None and (test & present(labels)).any():
            raise InputValueError(
                f"the state counts some of {_CALLED} already, without their labels, and cannot take them out. "
                "Add the labels by `keyfold append`, and load again."
            )
        held = [found for found in (training, test) if found is not None]
        return given.columns | {HELD: to_arrow(np.any(held, axis=0))} if held else given.columns

    def score(self, given: _Given, explain: bool) -> tuple[Sequence[int], Columns]:
        """The places of the rows that `data.where` takes, and their new columns."""
        loaded = self._fitted_to(given)
        if clashes := [name for name in self._made if name in given.columns]:
            raise InputValueError(f"{_CALLED} have {listing(clashes)}, which the job makes itself. Give the raw rows.")
        columns = {
            name: column
            for name, column in self._known(given, False).items()
            if name not in loaded.plan.job.data.labels
        }
        rows = lookup(loaded.plan, loaded.state, loaded.with_side_columns("test", columns))
        made = {name: rows.columns[name] for name in self._made}
        if loaded.predictor:
            made |= loaded.predictor.predict(rows.columns, threads=1, explain=explain)
        elif explain:
            raise InputValueError("no model is published, so there is no prediction to explain. Run `keyfold train`.")
        return range(rows.count) if rows.places is None else rows.places.tolist(), made

    def observing(self, rows: Any, table: str | None) -> "_Snapshot":
        plan = self.loaded.plan
        if table is not None and table not in plan.job.tables:
            raise InputValueError(f'no table named "{table}". {suggest(table, plan.job.tables)}')
        role = (table and plan.job.table_role(table)) or "test"
        if role != "test" and role not in plan.tables:
            raise InputValueError(f'no feature is made from "{table}". Labels join the state by `keyfold append`.')
        if not len(given := self.given(rows, role)[0]):
            return self
        if role != "test":
            return _Snapshot(self.loaded.updated(role, given.columns))
        loaded, columns = self._fitted_to(given), self._known(given, True)
        if loaded.state.key_types:
            raise InputValueError(f"{_CALLED} have wider types than the state. Add them by `keyfold append`.")
        labels = columns.get(plan.job.data.target)
        if labels is None or labels.null_count == len(labels) or plan.reader.label_source:
            # Without pooling or a time only training rows are seen, so there they count as such.
            role = "test" if plan.execution(Stage()).feeds("test") else "train"
            unlabelled = columns | {plan.job.data.target: pa.nulls(len(given))}
            return _Snapshot(loaded.updated(role, unlabelled, in_folds=False).knowing("test", columns, len(given)))
        needed = plan.reader.with_sources(plan.reader.labelling.needs).intersection(self._types("train"))
        if absent := sorted(needed - columns.keys()):
            raise InputValueError(f"labelled rows need {listing(absent)} too. Add what is missing.")
        return _Snapshot(loaded.updated("train", columns).knowing("train", columns, len(given)))


def _as_columns(job: Job, role: Role, records: Sequence[Mapping[str, Any]], saved: Types) -> Columns:
    """A key that some dicts lack is missing there."""
    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        values = [record.get(name) for record in records]
        type_ = saved[name] if name in saved else next((saved[n] for n in saved if folded(n) == folded(name)), None)
        try:
            column = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError) as error:
            raise InputValueError(f'{_CALLED}: "{name}" has values of no one type ({error}). Convert them.') from None
        if type_ and pa.types.is_timestamp(type_):
            for zone in _zones_of(values):
                check_zone(job, role, name, type_, zone, _CALLED)
        columns[name] = _in_saved_type(column, type_, name)
    return columns


def _zones_of(times: Sequence[Any]) -> set[str | None]:
    """Of Python's times and of text. None stands for those that have no zone."""
    zones = {time.tzname() for time in times if isinstance(time, datetime) and time == time}
    written = [time for time in times if isinstance(time, str) and ":" in time]
    return zones.union(zones_in(texts(written)) if written else ())


def _in_saved_type(column: pa.Array, type_: pa.DataType | None, name: str) -> pa.Array:
    """Python has one kind of integer and of float, and JSON has no times, so these say nothing of a wider type."""
    if type_ is None or column.type == type_ or pa.types.is_null(type_):
        return column
    if pa.types.is_string(column.type) and is_time(type_):
        return conform(column, type_, (), f'{_CALLED}, "{name}"')
    if common_type(column.type, type_):
        with suppress(InputError):
            return conform(column, type_, (), name)
    return column
