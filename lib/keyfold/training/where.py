"""`model.where`: the training rows that a model is fitted and validated on. Its features still come from all rows."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa

from keyfold.config.faults import Faults
from keyfold.config.patterns import folded
from keyfold.engine.kernels.kernel import Flags
from keyfold.errors import InputError
from keyfold.io.arrays import is_true, to_arrow
from keyfold.io.expressions import Expression, compile_expression, names_in
from keyfold.io.location import Location
from keyfold.io.parquet import read_table, write_table
from keyfold.io.types import describe, plain
from keyfold.plan.plan import Plan
from keyfold.training.matrix import columns_of
from keyfold.training.tables import PublishedTable

SETTING, LEFT_OUT = "model.where", "left-out"


def check_where(sql: str, plan: Plan, faults: Faults) -> None:
    types = {**plan.column_types[""]} | {field.name: field.type for field, _ in plan.columns["train"]}
    try:
        unknown = names_in(sql).difference(map(folded, types))
        if faults.lines and not unknown.isdisjoint(map(folded, plan.known_names)):
            return  # It names something whose own fault is reported already.
        # Until the rows are read, a feature such as `size_is_*` stands for each name that it may come to.
        patterns = {folded(name[:-1]): type_ for name, type_ in types.items() if name.endswith("_*")}
        foreseen = {name: type_ for name in unknown for start, type_ in patterns.items() if name.startswith(start)}
        _compiled(sql, types | foreseen)
    except InputError as error:
        faults.add(SETTING, str(error))


def suits(sql: str, table: PublishedTable) -> bool:
    """Whether the table has the columns for it. A build publishes them, even where `data.columns` does not."""
    with suppress(InputError):
        return bool(_compiled(sql, _types(table)))
    return False


def rows_where(sql: str, table: PublishedTable) -> Flags:
    """A row for which the condition is missing does not meet it."""
    try:
        condition = _compiled(sql, _types(table))
    except InputError as error:
        raise InputError(
            f"{SETTING}: among the published columns, {error} If `data.columns` left it out, run `keyfold refresh`."
        ) from None
    # One that names no column still needs the number of rows.
    parts = table.parts(condition.needs or table.schema.names[:1])
    return np.concatenate([is_true(condition.evaluate(columns_of(part), len(part))) for part in parts])


def save_left_out(is_chosen: Flags, table: PublishedTable, run_folder: Location) -> None:
    """With the model, so that no later command depends on the job's condition or on the functions that it called."""
    ends = np.cumsum([*table.row_counts.values()])
    for file, chosen in zip(table.files, np.split(is_chosen, ends[:-1]), strict=True):
        write_table(pa.table({"left_out": to_arrow(~chosen)}), run_folder / LEFT_OUT / file.name)


def left_out(run_folder: Location, file_name: str) -> Flags | None:
    """The rows that a run's model left out of one file of its training table. None if it had no `where`."""
    file = run_folder / LEFT_OUT / file_name
    return is_true(read_table(file)[0].combine_chunks()) if file.exists() else None


def _types(table: PublishedTable) -> dict[str, pa.DataType]:
    return {field.name: plain(field.type) for field in table.schema}


def _compiled(sql: str, types: Mapping[str, pa.DataType]) -> Expression:
    condition = compile_expression(SETTING, sql, types)
    if not pa.types.is_boolean(condition.type):
        raise InputError(f'this gives {describe(condition.type)}. Write a condition, such as "amount > 0".')
    return condition
