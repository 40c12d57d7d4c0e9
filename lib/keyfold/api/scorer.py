"""`keyfold.load`: scores rows from memory, one or a few at a time."""

import sys
from functools import lru_cache
from typing import Any

import pyarrow as pa

from keyfold.api.commands import JobLike, _call, _model_of
from keyfold.api.frames import as_local
from keyfold.api.frames.local import Arrow
from keyfold.api.frames.parts import Schema
from keyfold.commands import loading
from keyfold.commands.batch import Output
from keyfold.config.patterns import folded
from keyfold.config.tables import OWN_ROLES, Role
from keyfold.driver.reading import check_columns
from keyfold.driver.resident import ResidentState
from keyfold.driver.typed_rows import TypedRows
from keyfold.engine.datasets import Context
from keyfold.engine.input.source import OWN_TABLE
from keyfold.errors import InputValueError, suggest
from keyfold.io import catalog
from keyfold.io.forks import ForkSafeLock
from keyfold.io.types import decoded
from keyfold.plan.tables import joined_to
from keyfold.training.predictor import Predictor

_CALLED = "the batch"


def load(job: JobLike = None, *, spark: Any = None, **settings: Any) -> "Scorer":
    """Reads a job's published state and model into memory, to score rows with no files and no delay.

    `spark` is the session that reads a `table:` among the job's other tables. By default it is the active one.

    >>> import keyfold, pandas as pd
    >>> built = keyfold.build_features(train=pd.DataFrame({"card": list("aab")}), features=[{"count": "card"}])
    >>> scorer = keyfold.load(built)
    >>> scorer.score([{"card": "a"}])
    [{'card': 'a', 'card_count': 3}]
    >>> scorer.observe([{"card": "a"}])
    >>> scorer.score({"card": "a"})
    {'card': 'a', 'card_count': 4}
    """
    call = _call(job, settings, spark)
    paths = call.published().job.paths()
    needs_spark = any(catalog.is_table(path) for role, path in paths.items() if role not in OWN_ROLES)
    call.spark = (call.spark or _active_session()) if needs_spark else None
    with call.for_scoring() as job_file, call.scratch(for_files=not call.store.root.is_memory) as scratch:
        context = Context(call.runner(), call.progress, scratch)
        return Scorer(*loading.load(job_file, context, _model_of(job, call, job_file)))


def _active_session() -> Any:
    sql = sys.modules.get("pyspark.sql")
    return sql and sql.SparkSession.getActiveSession()


class Scorer:
    """A published run in memory. Its methods are safe to call from several threads. Make one with `keyfold.load`."""

    def __init__(self, run: str, state: ResidentState, predictor: Predictor | None) -> None:
        # `observe` replaces the state whole, so a call never sees half of an update.
        self._run, self._state, self._predictor, self._observing = run, state, predictor, ForkSafeLock()
        self._checked = lru_cache(64)(self._check)
        self._schemas = {role: Schema(types, state.plan.job, role) for role, types in state.plan.reader.types.items()}

    def __reduce__(self) -> tuple[type["Scorer"], tuple[Any, ...]]:
        """A copy has the rows that were observed so far, and needs no file."""
        return type(self), (self._run, self._state, self._predictor)

    @property
    def run(self) -> str:
        """The run that was loaded. Load again to take in a later one."""
        return self._run

    def score(self, rows: Any, explain: bool = False) -> Any:
        """The rows with their features and, if there is a model, `prediction`, as `keyfold score` gives them.

        Dicts give dicts, one dict gives one, and a frame gives a frame. A row that `data.where` leaves out is left
        out here too, and for one dict the result is then None. `explain` adds each input's contribution.
        """
        state, (frame, table) = self._state, self._table(rows, "train")
        typed = state.typed(table, "test", _CALLED)
        names, renamed = self._checked("test", tuple(typed.columns), explain)
        state.held.refuse_training_rows(given := state.identified(typed, "test"), _CALLED)
        asked = state.ask(typed, given)
        made = {renamed.get(name, name): asked.columns[name] for name in names}
        made |= self._predictor.predict(asked.columns, threads=1, explain=explain) if self._predictor else {}
        kept = (
            [n for n, name in enumerate(frame.names) if folded(name) not in map(folded, renamed)] if renamed else None
        )
        return frame.beside({name: decoded(column) for name, column in made.items()}, asked.places, kept)

    def observe(self, rows: Any, table: str | None = None) -> None:
        """Lets later rows see these, and their labels if they have any. Nothing is written.

        With `table`, they are rows of that one of the job's `tables`. A row that comes again counts once.
        """
        plan = self._state.plan
        if table is not None and table not in plan.job.tables:
            raise InputValueError(f'no table named "{table}". {suggest(table, plan.job.tables)}')
        role = (table and plan.job.table_role(table)) or "train"
        if role != "train" and role not in plan.tables:
            raise InputValueError(f'no feature is made from "{table}". Labels join the state by `keyfold append`.')
        with self._observing:
            typed = self._state.typed(self._table(rows, role)[1], role, _CALLED)
            role = "test" if role == "train" and not self._has_labels(typed) else role
            self._checked(role, tuple(typed.columns), False)
            self._state = self._state.observing(typed, role)

    def _table(self, rows: Any, role: Role) -> tuple[Arrow, pa.Table]:
        frame = as_local(rows, _CALLED, self._schemas[role].saved)
        return frame, frame.table(self._schemas[role])

    def _has_labels(self, rows: TypedRows) -> bool:
        """Those in a table of their own join the state by `append` alone."""
        labels = rows.columns.get(self._state.plan.job.data.target)
        return labels is not None and labels.null_count < len(labels) and not self._state.plan.reader.label_source

    def _check(self, role: Role, given: tuple[str, ...], explain: bool) -> tuple[list[str], dict[str, str]]:
        """Of rows with these columns. Returns those that are added to rows to score, and the new names of some."""
        plan = self._state.plan
        if role != "test":
            check_columns(plan, role, given, _CALLED)
            return [], {}
        output, joined = Output(plan, self._predictor, explain), joined_to(OWN_TABLE, plan.sides)
        output.check(given, _CALLED)
        renamed = {name: new for name, new in output.renamed.items() if name in (*given, *joined, *plan.made)}
        added = {*renamed, *joined, *plan.made}
        return [field.name for field, _ in plan.columns["train"] if field.name in added], renamed
