"""An Arrow table as the engine in memory takes it: columns in the job's spelling and in the plan's types."""

from dataclasses import replace

import pyarrow as pa

from keyfold.commands.batch import misfit_columns
from keyfold.config.job import Job
from keyfold.config.patterns import folded, tidied
from keyfold.config.tables import Role
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.state.state import State
from keyfold.errors import InputValueError, listing
from keyfold.io.inputs import Types
from keyfold.io.names import check_names
from keyfold.io.parquet import footer_of_table
from keyfold.io.times import check_zones
from keyfold.io.types import common_type, conform, describe
from keyfold.plan.in_memory import Columns
from keyfold.plan.plan import Plan, compile_plan


def typed(job: Job, table: pa.Table, saved: Types, called: str, role: Role = "train") -> tuple[Types, Columns]:
    """A column keeps its `saved` type if that holds its values, and is otherwise widened."""
    check_names(called, table.column_names)
    footer, spellings = footer_of_table(table), {folded(name): name for name in (*job.names(), *saved)}
    types, columns = {}, {}
    for given, found in footer.columns:
        name, column = spellings.get(folded(given), tidied(given)), table[given]
        was = saved.get(name, found)
        if (type_ := was if given in footer.empty else common_type(was, found)) is None:
            raise InputValueError(
                f'{called}: "{name}" is {describe(found)}, but it was {describe(was)} in training. Convert it.'
            )
        if pa.types.is_timestamp(found) and given not in footer.empty:
            check_zone(job, role, name, was, found.tz, called)
        whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        types[name], columns[name] = type_, conform(whole, type_, job.data.markers(name), f'{called}, "{name}"')
    return types, columns


def check_zone(job: Job, role: Role, name: str, saved: pa.DataType, zone: str | None, called: str) -> None:
    """For timestamps that come in `zone`, or in none."""
    if pa.types.is_timestamp(saved) and bool(saved.tz) != bool(zone):
        check_zones(name, {saved.tz: "training", zone: called}, job.zones(role).get(folded(name)))


def widened(plan: Plan, state: State, types: Types) -> tuple[Plan, State]:
    """The plan and the state for a batch of the job's own rows, whose types `typed` may have widened."""
    saved = plan.reader.types
    if (wider := saved["train"] | types) == saved["train"]:
        return plan, state
    wide_plan = compile_plan(plan.job_file, {**saved, "train": wider}, findings=plan.findings)
    plan.job_file.faults.raise_any()
    if misfits := misfit_columns(wide_plan, plan, OWN_TABLE, keys_too=False):
        raise InputValueError(
            f"{listing(misfits)} had no value in training, or coarser ones. Fit again with such rows among the others."
        )
    is_rehashed = any(misfit_columns(wide_plan, plan, table, keys_too=True) for table in plan.tables)
    return wide_plan, replace(state, key_types=plan.column_types) if is_rehashed else state
