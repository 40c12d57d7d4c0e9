"""Which columns and keys of a job's tables are watched, and what part each of them plays."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from keyfold.config.tables import Role
from keyfold.engine.aggregates.decay import Decay
from keyfold.engine.aggregates.moments import Moments
from keyfold.engine.aggregates.sums import Sum
from keyfold.engine.input.source import OWN_TABLE, Selection, Source
from keyfold.engine.input.timing import Timing
from keyfold.monitoring.sampling import Keys, Kind, kind_of
from keyfold.plan.plan import Plan

MOST_KEYS = 100
_NAME_OF_A_CODE = re.compile(
    r"(?:^|[\W_])(?i:id|key|code|no|zip|zipcode|postcode|sku)(?:$|[\W_])|[a-z](?:Id|ID|Code|Key)$"
)


@dataclass(frozen=True)
class Watched:
    kinds: Mapping[str, Kind]
    inputs: Collection[str]  # The columns that come from the files. Only they can be broken: the rest follow from them.
    keys: Keys
    key_sources: Mapping[str, Collection[str]]  # Each key's columns, and those that they are derived from.
    codes: Collection[str]  # If they are whole numbers, they name things.
    timing: Timing | None
    label: str | None = None
    always_new: frozenset[str] = frozenset()  # The key of group folds, which say that new rows will be of new groups.
    joined: Mapping[str, Collection[str]] = field(default_factory=dict)  # The columns of each side table, by its name.

    def is_always_new(self, key: str) -> bool:
        return bool(self.always_new) and self.always_new <= {*self.keys[key]}


def watched_rows(plan: Plan) -> Watched:
    """The job's own."""
    job, published = plan.job, plan.schemas()["train"]
    label = job.data.target if job.data.has_target and not plan.reader.label_source else None
    # Ids and times are new in every batch.
    passed_over = {*job.data.labels, job.data.id, job.data.time, job.folds.published_as} - {label}
    types = dict(plan.reader.types["train"])
    for joined in plan.joined.values():
        types |= joined
    used = plan.needs().union(published.names) - passed_over
    inputs = {name for name in types if name in used}
    types |= {field.name: field.type for field in published}
    kinds = {name: kind_of(type_) for name, type_ in types.items() if name in used}
    keys = dict(list(plan.keys().items())[:MOST_KEYS])
    join_keys = (side.key for side in plan.sides.values() if side.table == OWN_TABLE)
    return Watched(
        kinds=kinds,
        inputs=inputs,
        keys=keys,
        key_sources={name: _sources(plan, key) for name, key in keys.items()},
        codes=codes_among(kinds, [*plan.keys().values(), *join_keys], _summed(plan, OWN_TABLE)) - {label},
        timing=plan.reader.labelling.timing,
        label=label,
        always_new=frozenset(plan.reader.labelling.group),
        joined={plan.side_name(role): [*columns] for role, columns in plan.joined.items()},
    )


def _sources(plan: Plan, key: Sequence[str]) -> set[str]:
    return Selection(plan.reader.selection.derived).with_sources(key)


def watched_table(plan: Plan, role: Role) -> Watched:
    """Another table, or a side table of one, as it is stored. Each column of a key is watched as a key of its own."""
    sources, data, types = sources_of(plan, role), plan.job.data, plan.reader.types[role]
    used, keys, label = plan.input_needs(role), [side.key for side in plan.sides.values() if side.table == role], None
    for operator in (operator for operator in plan.operators if operator.source.table == role):
        keys.append(tuple(replace(operator.source.whole.selection, where=None).with_sources(operator.key)))
    if side := plan.sides.get(role):
        used = {side.names[name] for name in plan.input_needs(side.table) & side.added.keys()}
    if (labels := plan.reader.label_source) and labels.source.table == role:
        used, label = labels.source.with_sources([data.label]) - {data.id}, data.target
    timed = [source for source in sources if source.timing]
    times = (Selection(s.selection.derived).with_sources([s.timing.column]) for s in timed if s.timing)
    kinds = {name: kind_of(type_) for name, type_ in types.items() if name in used.difference(*times)}
    members = {name: (name,) for name in kinds if any(name in key for key in keys)}
    codes = codes_among(kinds, keys, _summed(plan, role)) - {label}
    return Watched(kinds, kinds, members, members, codes, timed[0].timing if timed else None, label)


def sources_of(plan: Plan, role: Role) -> list[Source]:
    """The entries of `tables` that are read from these files, and that the job uses."""
    labels = [plan.reader.label_source.source] if plan.reader.label_source else []
    sources = dict.fromkeys([*(operator.source.whole for operator in plan.operators), *labels])
    return [source for source in sources if source.table == role]


def codes_among(names: Iterable[str], keys: Iterable[Sequence[str]], summed: Collection[str]) -> set[str]:
    """Keys, and what is named like an id. An amount may be a key too, but nobody adds ids up."""
    members = {member for key in keys for member in key}
    return {name for name in names if name not in summed and (name in members or _NAME_OF_A_CODE.search(name))}


def _summed(plan: Plan, table: Role) -> set[str]:
    aggregators = (a for operator in plan.operators if operator.source.table == table for a in operator.aggregators)
    return {
        name for a in aggregators if isinstance(a.of_all_rows, Sum | Moments | Decay) for name in a.of_all_rows.needs
    }
