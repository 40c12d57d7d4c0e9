"""`keyfold.load`: scores rows from memory, one or a few at a time."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import pyarrow as pa

from keyfold.api.commands import JobLike
from keyfold.api.frames import as_local
from keyfold.api.frames.local import Arrow, RowDicts
from keyfold.api.frames.parts import Schema
from keyfold.api.origins import Origin, origin_of
from keyfold.commands.batch import Output
from keyfold.commands.loading import Loaded
from keyfold.config.patterns import folded
from keyfold.config.tables import Role
from keyfold.driver.reading import check_columns
from keyfold.driver.resident_log import Entry, Handover, Observed
from keyfold.engine.input.source import OWN_TABLE
from keyfold.errors import InputError, InputValueError, suggest
from keyfold.io.forks import ForkSafeLock
from keyfold.io.types import decoded
from keyfold.plan.tables import joined_to

_CALLED = "the batch"


def load(job: JobLike = None, *, spark: Any = None, **settings: Any) -> "Scorer":
    """Reads a job's published state and model into memory, to score rows with no files and no delay.

    `job` may also be a folder that `keyfold export` wrote. As `model`, a text names a kept model or its run.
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
    origin = origin_of(job, settings, spark)
    loaded = origin.load()
    return Scorer(loaded, Observed.nothing(loaded.state), origin)


@dataclass
class _Reader:
    """Reads and checks rows for one loaded run."""

    loaded: Loaded
    schemas: dict[Role, Schema] = field(init=False)

    def __post_init__(self) -> None:
        plan = self.loaded.state.plan
        self.schemas = {role: Schema(types, plan.job, role) for role, types in plan.reader.types.items()}
        self.schemas["test"] = self.schemas["train"]
        self.checked = lru_cache(64)(self._check)

    def role_of(self, table: str | None) -> Role:
        plan = self.loaded.state.plan
        if table is not None and table not in plan.job.tables:
            raise InputValueError(f'no table named "{table}". {suggest(table, plan.job.tables)}')
        role = (table and plan.job.table_role(table)) or "train"
        if role != "train" and role not in plan.tables:
            raise InputValueError(f'no feature is made from "{table}". Labels join the state by `keyfold append`.')
        return role

    def read(self, rows: Any, role: Role) -> tuple[Arrow, pa.Table]:
        frame = as_local(rows, _CALLED, self.schemas[role].saved)
        return frame, frame.table(self.schemas[role])

    def _check(self, role: Role, given: tuple[str, ...], explain: bool) -> tuple[list[str], dict[str, str]]:
        """Of rows with these columns. Returns those that are added to rows to score, and the new names of some."""
        plan = self.loaded.state.plan
        if role != "test":
            check_columns(plan, role, given, _CALLED)
            return [], {}
        output, joined = Output(plan, self.loaded.predictor, explain), joined_to(OWN_TABLE, plan.sides)
        output.check(given, _CALLED)
        renamed = {name: new for name, new in output.renamed.items() if name in (*given, *joined, *plan.made)}
        added = {*renamed, *joined, *plan.made}
        return [field.name for field, _ in plan.columns["train"] if field.name in added], renamed


class Scorer:
    """A published run in memory. Its methods are safe to call from several threads. Make one with `keyfold.load`."""

    def __init__(self, loaded: Loaded, observed: Observed, origin: Origin | None) -> None:
        # The pair is replaced whole, so a call never sees half of an update, or one run's state with another's model.
        self._now, self._origin = (_Reader(loaded), observed), origin
        self._observing, self._reloading = ForkSafeLock(), ForkSafeLock()
        self._meanwhile: list[Entry] | None = None  # What is observed while a later run takes in the earlier rows.

    def __reduce__(self) -> tuple[type["Scorer"], tuple[Any, ...]]:
        """A copy has the rows that were observed so far, and needs no file until it reloads."""
        reader, observed = self._now
        return type(self), (reader.loaded, observed, self._origin and self._origin.for_a_copy())

    @property
    def run(self) -> str:
        """The run that it has loaded."""
        return self._now[0].loaded.edition.run

    @property
    def model(self) -> str | None:
        """The run that fitted its model, if it has one."""
        return self._now[0].loaded.edition.model

    @property
    def observed(self) -> int:
        """How many observed rows it keeps, because the loaded run does not hold them."""
        return sum(len(entry.rows) for entry in self._now[1].entries)

    def score(self, rows: Any, explain: bool = False) -> Any:
        """The rows with their features and, if there is a model, `prediction`, as `keyfold score` gives them.

        Dicts give dicts, one dict gives one, and a frame gives a frame. A row that `data.where` leaves out is left
        out here too, and for one dict the result is then None. `explain` adds each input's contribution.
        """
        reader, observed = self._now
        state, predictor, (frame, table) = observed.state, reader.loaded.predictor, reader.read(rows, "test")
        typed = state.typed(table, "test", _CALLED)
        names, renamed = reader.checked("test", tuple(typed.columns), explain)
        given = state.identified(typed, "test")
        state.held.refuse_training_rows(given, _CALLED, state.plan.job.data.has_target)
        asked = state.ask(typed, given)
        made = {renamed.get(name, name): asked.columns[name] for name in names}
        made |= predictor.predict(asked.columns, threads=1, explain=explain) if predictor else {}
        kept = (
            [n for n, name in enumerate(frame.names) if folded(name) not in map(folded, renamed)] if renamed else None
        )
        return frame.beside({name: decoded(column) for name, column in made.items()}, asked.places, kept)

    def observe(self, rows: Any, table: str | None = None) -> None:
        """Lets later rows see these, and their labels if they have any. Nothing is written.

        With `table`, they are rows of that one of the job's `tables`. A row that comes again counts once, and one with
        a greater version takes the place of the one that was observed.
        """
        with self._observing:
            (reader, observed), added = self._now, list[Entry]()
            frame, given = reader.read(rows, role := reader.role_of(table))
            given = given if isinstance(frame, RowDicts) else _copied(given)
            for entry, typed in observed.by_role(given, role, _CALLED):
                reader.checked(entry.role, tuple(typed.columns), False)
                observed = observed.observing(entry, typed, added)
            self._now = reader, observed
            if self._meanwhile is not None:
                self._meanwhile += added

    def reload(self) -> bool:
        """Takes in what is published or exported now. Returns False if nothing is new.

        Other threads go on scoring and observing meanwhile. The observed rows that the later run holds are dropped,
        and the others count as before. If it fails, the scorer is as it was.
        """
        if not self._origin:
            raise InputError(
                "this copy of a scorer cannot reload, since its job has frames or no `output`. Load an export."
            )
        with self._reloading:
            earlier = self._now[0].loaded
            if (loaded := self._origin.load(earlier)) is earlier:
                return False
            reader = _Reader(loaded)
            loaded.prepare()
            handover = Handover(earlier.state, Observed.nothing(loaded.state), lambda *given: reader.read(*given)[1])
            try:
                with self._observing:
                    entries, self._meanwhile = self._now[1].entries, []
                handover.take(entries)
                handover.observed.state.prepare()
                with self._observing:
                    handover.take(self._meanwhile)
                    self._now = reader, handover.observed
            finally:
                with self._observing:
                    self._meanwhile = None
            return True


def _copied(table: pa.Table) -> pa.Table:
    """A frame's memory may be changed later, and a slice of it would keep all of it."""
    columns = [pa.concat_arrays(column.chunks) if column.num_chunks else column for column in table.columns]
    return pa.Table.from_arrays(columns, table.column_names)
