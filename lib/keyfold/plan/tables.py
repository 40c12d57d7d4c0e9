"""Checks the sections that shape rows before any feature: joins, derived columns, filters, other tables and keys."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from keyfold.config.faults import Faults
from keyfold.config.job import Job
from keyfold.config.patterns import folded, is_pattern
from keyfold.config.tables import OWN_ROLES, Join, Role, joins_of, place_of
from keyfold.engine.execution import Stage
from keyfold.engine.input.source import OWN_TABLE, Selection, Source
from keyfold.engine.kernels.hashing import hashes_alike
from keyfold.engine.operators.base import operators_for
from keyfold.engine.operators.join import JoinedColumns
from keyfold.errors import InputError, suggest
from keyfold.features.resolver import Resolver, TableResolver
from keyfold.io.expressions import names_in
from keyfold.io.inputs import Types
from keyfold.io.types import common_type, describe
from keyfold.plan.times import check_not_seen_whole, table_timing


@dataclass(frozen=True)
class SideTable:
    table: Role  # The one that it is joined to.
    key: tuple[str, ...]
    added: Types
    names: Mapping[str, str]  # For each key and added column, its name in the side table.
    key_types: Types  # As the key is hashed.
    casts: Types  # For keys whose two types hash differently, the type for both.

    def join(self, role: Role) -> Stage:
        source = Source(role, role, key_types=self.casts, stored_names=self.names)
        added = JoinedColumns(role, self.key, tuple(map(pa.field, self.added, self.added.values())), source=source)
        return Stage(
            operators_for([added]), asking=OWN_ROLES if self.table == OWN_TABLE else [self.table], is_join=True
        )


def side_tables(job: Job, inputs: Mapping[Role, Types], faults: Faults) -> dict[Role, SideTable]:
    """A later join may use an earlier one's columns as its key."""
    joined = {OWN_TABLE: job.data.joins()} | {
        r: joins_of(f"{r}.", table.join) for r, table in job.other_tables().items()
    }
    sides = {}
    for table, joins in joined.items():
        mains = {role: dict(inputs[role]) for role in (OWN_ROLES if table == OWN_TABLE else [table]) if role in inputs}
        for role, join in joins.items():
            sides[role] = side = _side_table(job, table, role, join, mains, inputs.get(role, {}), faults)
            mains = {main: types | side.added for main, types in mains.items()}
    return sides


def joined_to(table: Role, sides: Mapping[Role, SideTable]) -> Types:
    return {name: type_ for side in sides.values() if side.table == table for name, type_ in side.added.items()}


def _side_table(
    job: Job, table: Role, role: Role, join: Join, mains: Mapping[Role, Types], side: Types, faults: Faults
) -> SideTable:
    place, spelled, casts = place_of(role), {folded(name): name for name in side}, {}
    names = {name: name for name in (join.key if join.columns else [*join.key, *side])}
    names |= {name: spelled.get(folded(side_name), side_name) for name, side_name in join.columns.items()}
    for name, side_name in names.items():
        setting = f"{place}.{'key' if name in join.key else 'columns'}"
        if side_name not in side:
            faults.add(setting, f'the side table has no column "{side_name}". {suggest(side_name, side)}')
        elif (name in join.key or name != side_name) and {name, side_name} & set(job.data.labels):
            faults.add(setting, f'"{side_name}" is the label, which may not feed a feature.')
    for name in join.key:
        for main, types in mains.items():
            if name not in types:
                faults.add(f"{place}.key", f'the {main} table has no column "{name}". {suggest(name, types)}')
            elif (theirs := side.get(names[name])) and common_type(types[name], theirs) is None:
                kinds = f"{describe(types[name])} in the {main} table but {describe(theirs)} in the side table"
                faults.add(
                    f"{place}.key", f'"{name}" is {kinds}, so no value can match. Save it with one type in both.'
                )
            elif theirs and not hashes_alike(types[name], theirs):
                casts[name] = types[name]
    added = {name: side[side_name] for name, side_name in names.items() if name not in join.key and side_name in side}
    if len(names) == len(join.key):
        faults.add(place, "the side table has nothing but its key. Remove the join.")
    for name in (name for name in added if any(name in types for types in mains.values())):
        faults.add(place, f'the name "{name}" clashes with an input column. Rename it in `columns`, or join on it.')
    key_types = {name: side.get(names[name], pa.null()) for name in join.key} | casts
    return SideTable(table, tuple(join.key), added, names, key_types, casts)


def selection(
    resolver: Resolver, section: str, derive: Mapping[str, str], where: str | None, replaceable: Collection[str] = ()
) -> Selection:
    """`section` is where the job file has these settings. A derived column may replace a `replaceable` one."""
    derived, replaced = {}, {}
    for name, sql in derive.items():
        place = f"{section}.derive.{name}".removeprefix("data.")
        if name in replaceable:
            if expression := resolver.compile(place, sql):
                replaced[name] = f" as {name}"
                derived[replaced[name]] = expression
        elif resolver.claim(place, name, "Choose another name."):
            if expression := resolver.compile(place, sql):
                derived[name], resolver.types[name] = expression, expression.type
            else:
                resolver.broken.add(name)
    condition = resolver.condition(f"{section}.where", where) if where else None
    resolver.types.update({name: derived[hidden].type for name, hidden in replaced.items()})
    return Selection(derived, condition, replaced)


def columns_in(sql: str | None, names: Iterable[str]) -> set[str]:
    """Those that an expression mentions. A fault in it is reported where it is compiled."""
    with suppress(InputError):
        words = names_in(sql) if sql else set()
        return {name for name in names if folded(name) in words}
    return set()


def name_tables(
    resolver: Resolver, names: Iterable[str], inputs: Mapping[Role, Types], sides: Mapping[Role, SideTable]
) -> None:
    job = resolver.job
    labels = job.data.label_table and job.tables.get(job.data.label_table.table)
    for name in names:
        table, role, faults_before = job.tables[name], job.table_role(name), len(resolver.faults.lines)
        rows = TableResolver(resolver, name, None if role is None else inputs.get(role, {}) | joined_to(role, sides))
        rows.holds_labels = bool(labels and table.path and table.path == labels.path)
        fixed = {table.time or job.data.time, table.id, table.version, *job.data.labels}
        replaceable = () if rows.holds_labels else rows.types.keys() - fixed
        chosen = selection(rows, f"tables.{name}", table.derive, table.where, replaceable)
        rows.source = Source(name, role or OWN_TABLE, table_timing(resolver, rows), chosen)
        rows.note_labels_read(f"tables.{name}")
        resolver.tables[name] = rows if len(resolver.faults.lines) == faults_before else None
        check_not_seen_whole(resolver, rows)


def check_ids(resolver: Resolver, inputs: Mapping[Role, Types]) -> None:
    """Rows are told apart as they are stored, before anything is joined or derived."""
    job = resolver.job
    sections = {"data": (job.data, [role for role in OWN_ROLES if role in inputs])}
    sections |= {role: (table, [role]) for role, table in job.other_tables().items()}  # type: ignore[misc]
    for place, (section, roles) in sections.items():
        if section.version and not section.id:
            resolver.fault(f"{place}.version", f"a version tells which of an id's rows holds. Set `{place}.id` too.")
        names = {"id": section.id, "version": section.version} if section.version or place != "data" else {}
        for setting, name in names.items():
            for role in (role for role in roles if name and role in inputs):
                if name not in inputs[role]:
                    lack = f'the {role.removeprefix("tables.")} table has no column "{name}" of its own.'
                    resolver.fault(f"{place}.{setting}", f"{lack} {suggest(str(name), inputs[role])}")
                elif pa.types.is_nested(inputs[role][name]) or name == job.data.target:
                    resolver.fault(f"{place}.{setting}", f'"{name}" cannot tell rows apart. Name a plain column.')


def name_keys(resolver: Resolver) -> None:
    """A key that names something unknown waits, since that may be a feature."""
    for name, members in resolver.job.keys.items():
        if not resolver.claim(f"keys.{name}", name, "Choose another name."):
            resolver.broken.add(name)
            continue
        resolver.waiting_keys[name] = members
        if all(member in resolver.types or member in resolver.keys or is_pattern(member) for member in members):
            resolver.resolve_key(name)
