"""Brings the other tables into a search, chooses features from them, and writes down what the job needs of each."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat, zip_longest
from typing import Any

from keyfold.config.job import Job
from keyfold.config.patterns import folded
from keyfold.search import probes
from keyfold.search.columns import give_roles
from keyfold.search.proposal import Derived, Entry
from keyfold.search.residuals import Residuals
from keyfold.search.roles import ColumnRole
from keyfold.search.sample import SearchSample
from keyfold.search.shortlist import Shortlist
from keyfold.search.study import Study
from keyfold.search.tables.candidates import ColumnUses, FeatureGenerator
from keyfold.search.tables.schema import Schema, discover
from keyfold.search.tables.table import SampledTable
from keyfold.search.trials import FeatureSet, Trials
from keyfold.wording import counted

WORK = 40e6  # Rows read by each round, over all its candidates.
MOST_CANDIDATES = 600  # In each round.
MOST_LOOKED_INTO = 10  # The columns that get a closer look.
MOST_FEATURES = 24
_AT_ONCE = 40  # Candidates. More would only take more memory.


def relate(job: Job, sample: SearchSample, given: Mapping[str, Any]) -> tuple[Schema, SearchSample]:
    """The sample comes back with the columns that are joined to it."""
    tables = [SampledTable.of(name, given["tables"][name], columns) for name, columns in sample.tables.items()]
    schema = discover(job, SampledTable.of(sample.name, {}, sample.columns), tables)
    return schema, replace(sample, columns=dict(schema.main.columns))


def adopt(study: Study, schema: Schema) -> None:
    """Gives roles to the training table's columns, knowing which of them are keys, copies of keys and joined dates."""
    proposal = study.proposal
    study.tables = {route.table.name: route.table for route in schema.routes}
    for name, sql in schema.main.derived.items():
        proposal.derived[name], proposal.roles[name] = Derived(sql, "a key to another table"), ColumnRole.SOURCE
    give_roles(study)
    for name in schema.keys.get(schema.main, ()):
        if proposal.roles[name] is ColumnRole.NUMBER:
            proposal.roles[name] = ColumnRole.CATEGORY
    for name, sql in schema.ages.items():
        if proposal.roles[name] is ColumnRole.DATE:
            proposal.roles[name] = ColumnRole.SOURCE
            study.derive(f"days_since_{name}", sql, "", ColumnRole.NUMBER)


def add_features(trials: Trials, schema: Schema, inputs: FeatureSet, residuals: Residuals) -> FeatureSet:
    study = trials.study
    columns = {
        table: ColumnUses(table, schema.keys.get(table, set()), [*study.job.data.labels, *schema.times.get(table, ())])
        for table in study.tables.values()
    }
    for table in columns:
        study.add_table(table)
    generators = [FeatureGenerator(study, route, columns[route.table]) for route in schema.routes]
    shortlist, origins = Shortlist(residuals, trials.holdout.chosen_by), dict[Entry, FeatureGenerator]()
    names = {*map(folded, study.bench.rows.columns)}

    def try_out(looks: Sequence[tuple[FeatureGenerator, Iterable[Entry]]]) -> None:
        """The looks take turns, so that each has its likeliest candidates tried whatever the budget."""
        turns = zip_longest(*(zip(repeat(generator), entries) for generator, entries in looks))
        new = {}
        for generator, entry in filter(None, chain.from_iterable(turns)):
            if (name := folded(study.name_of(entry))) not in names:  # Tried already, or a column has that name.
                names.add(name)
                new[entry] = generator
        table_rows = sum(generator.route.table.rows.count for generator in new.values()) / max(len(new), 1)
        affordable = [*new][: study.budget.affords(WORK, table_rows + study.bench.rows.count, MOST_CANDIDATES)]
        origins.update({entry: new[entry] for entry in affordable})
        affordable.sort(key=lambda entry: generators.index(new[entry]))
        for start in study.budget.while_it_lasts(range(0, len(affordable), _AT_ONCE)):
            shortlist.consider(study.compute(affordable[start : start + _AT_ONCE]))

    try_out([(generator, generator.first_look()) for generator in study.budget.while_it_lasts(generators)])
    telling = dict.fromkeys((origins[entry], entry.column) for entry in shortlist.preview(MOST_FEATURES))
    try_out([(generator, generator.closer_look(column)) for generator, column in [*telling][:MOST_LOOKED_INTO]])
    narrow = inputs.adding(shortlist.take(MOST_FEATURES))
    # A column that adds nothing by itself may still help trees beside the others. So each one's best is tried too.
    best = {(origins[entry], entry.column, entry.family): entry for entry in reversed(shortlist.ranked())}
    others = [entry for entry in shortlist.ranked() if entry in best.values() and entry not in narrow.entries]
    others = [entry for entry in others if entry.family != "formula"]
    broad = narrow.adding(others[: max(MOST_FEATURES - len(narrow.entries), 0)])
    return broad if probes.helps(trials, narrow, broad, errors=0) else narrow


def settle(study: Study, schema: Schema, given: Mapping[str, Any]) -> None:
    """Leaves in the job the tables that its features use, each with no more settings than they need."""
    job, proposal = study.job, study.proposal
    proposal.joins = [join.settings() for join in schema.main.joins]
    proposal.tables = {name: settings for name, settings in given["tables"].items() if name not in study.sample.tables}
    named = {name for entry in job.features for name in getattr(entry, "tables", ())}
    named |= {job.data.snapshots.table} if job.data.snapshots else set()
    for table in dict.fromkeys([*schema.tables, *study.tables.values()]):
        entries = [entry for entry in proposal.entries if entry.table == table.name]
        if entries or table.name in named:
            used = [name for entry in entries for name in (*entry.key, entry.column) if name]
            proposal.tables[table.name] = table.settings(used)
    proposal.table_uses = {name: _use_of(study, schema, name) for name in study.sample.tables}


def _use_of(study: Study, schema: Schema, name: str) -> str:
    (table,) = (table for table in schema.tables if table.name == name)
    uses = ["the snapshots' events"] if (snapshots := study.job.data.snapshots) and snapshots.table == name else []
    uses += [f"joined on {', '.join(join.key)}" for join in schema.main.joins if join.parent == name]
    entries = [
        entry for entry in study.proposal.entries if entry.table and study.tables[entry.table].given is table.given
    ]
    if entries:
        keys = ", ".join(dict.fromkeys(" + ".join(entry.key) for entry in entries))
        when = f"time {table.time}" if table.time else "no time, so all its rows count"
        uses.append(f"{counted(len(entries), 'feature')} by {keys} ({when})")
    for child, settings in study.proposal.tables.items():
        if child in study.sample.tables and any(
            join["table"] == table.given["path"] for join in settings.get("join", ())
        ):
            uses.append(f"joined to {child}")
    is_related = schema.is_used(table) or schema.keys.get(table)
    return "; ".join(uses) or ("not used: nothing in it helped" if is_related else "not used: no shared key")
