"""What later rows with wider types do to a plan, and to the state that it built."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from keyfold.config.job import Job
from keyfold.config.patterns import folded
from keyfold.config.tables import Role
from keyfold.engine.aggregates.extremes import Extremes
from keyfold.engine.input.source import OWN_TABLE, table_of
from keyfold.engine.kernels.hashing import hashes_alike
from keyfold.engine.state.state import State
from keyfold.errors import InputValueError, listing
from keyfold.io.inputs import Types
from keyfold.plan.plan import Plan, compile_plan


def type_group(job: Job, role: Role) -> Role:
    """The table whose types a role shares. A side table goes with its own, unless its columns are renamed."""
    if (join := job.joins().get(role)) is None:
        return table_of(role)
    return role if join.columns else role.rpartition(".join[")[0] or OWN_TABLE


def widened(built: Plan, read: Mapping[Role, Types]) -> Plan:
    """The plan for rows that were `read` in these types, which hold the saved ones."""
    job, found = built.job, dict[tuple[Role, str], pa.DataType]()
    for role, columns in read.items():
        dummies = job.data.labels if role == "test" else ()
        found |= {(type_group(job, role), name): type_ for name, type_ in columns.items() if name not in dummies}
    types: dict[Role, Types] = {
        role: {name: found.get((type_group(job, role), name), type_) for name, type_ in columns.items()}
        for role, columns in built.reader.types.items()
    }
    if types == built.reader.types:
        return built
    plan = compile_plan(built.job_file, types, learned=built.learned)
    built.job_file.faults.raise_any()
    return plan


def outgrown(now: Plan, built: Plan, conventions: Mapping[str, dict], keys_too: bool = True) -> dict[Role, list[str]]:
    """By table, the columns whose wider types its segments have no place for.

    A wider type may need other aggregators or finer ticks, and may give a key another hash.
    """
    found: dict[Role, list[str]] = {}
    for new, old in zip(now.stateful, built.stateful, strict=False) if now is not built else ():
        types, were = (each.column_types[new.source.whole.name] for each in (now, built))
        saved = {aggregator.name for aggregator in old.aggregators}
        exact = [
            a.column
            for a in (each.of_all_rows for each in new.aggregators)
            if isinstance(a, Extremes) and a.as_integers
        ]
        compared = [name for name in (*exact, *(new.key if keys_too else ())) if name in types]
        columns = found.setdefault(new.source.table, [])
        columns += [name for a in new.aggregators if a.name not in saved for name in a.needs]
        columns += [name for name in compared if not hashes_alike(types[name], were[name])]
        timing, was = (each.reader.labelling.timing for each in (now, built))
        if timing and was and timing.ticks_per_second != was.ticks_per_second and (new.looks_back or new.source.timing):
            columns.append(timing.column)
    for role, types in now.reader.types.items() if now is not built else ():
        # `NA` was read as a missing value while a column had no others. Among text it is text.
        only_na = conventions.get(type_group(now.job, role), {}).get("only_na", ())
        was_empty = (name for name, type_ in built.reader.types[role].items() if type_ == pa.null())
        now_text = [name for name in was_empty if types[name] == pa.string() and folded(name) in only_na]
        found.setdefault(table_of(role), []).extend(name for name in now_text if keys_too or name in now.needs())
    return {table: [*dict.fromkeys(columns)] for table, columns in found.items() if columns}


def for_asking(state: State, now: Plan, built: Plan, conventions: Mapping[str, dict]) -> State:
    """The state as it is, for wider rows that only ask. A wider key is looked up in the type that it was saved in."""
    if columns := outgrown(now, built, conventions, keys_too=False).get(OWN_TABLE):
        raise InputValueError(
            f"{listing(columns)} had no value, or coarser ones, when the state was built, and it has no place for "
            "values of this type. Put such rows among the inputs, and run `keyfold append` or build again."
        )
    return replace(state, key_types=built.column_types) if outgrown(now, built, conventions) else state
