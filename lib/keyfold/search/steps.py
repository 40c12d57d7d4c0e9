"""The steps of a search, in order."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from keyfold.config.load import JobFile
from keyfold.engine.input.rows import Key
from keyfold.errors import InputError
from keyfold.progress import Progress
from keyfold.search import advice, calendar, choice, columns, probes, roles
from keyfold.search.budget import Budget
from keyfold.search.entities import find_entities
from keyfold.search.holdout import hold_out
from keyfold.search.keys import grow_keys
from keyfold.search.order import LeakCheck
from keyfold.search.proposal import Entry, Proposal, with_needs
from keyfold.search.residuals import Residuals
from keyfold.search.roles import FEWEST_CODES, ColumnRole, quoted
from keyfold.search.sample import SearchSample
from keyfold.search.shortlist import Shortlist
from keyfold.search.statistics import SearchSpace, try_statistics
from keyfold.search.study import Study
from keyfold.search.tables import selection
from keyfold.search.tables.schema import Schema
from keyfold.search.trials import FeatureSet, Trials
from keyfold.search.workbench import Workbench

FEWEST_ROWS = 50  # With fewer labels, any choice would be chance.
MANY_ROWS = 20_000
MANY_VALUES = 100  # Trees overfit text with more. They get its count and its target encoding, if those tell anything.
MOST_KEYS, MOST_STATISTICS, MOST_PAIRS = 16, 10, 2
_KEY_ROLES = ColumnRole.CATEGORY, ColumnRole.TEXT, ColumnRole.NUMBER, ColumnRole.DATE
_WHY_DROPPED = {
    ColumnRole.ID: "an id",
    ColumnRole.ENTITY: "an entity that the model is not to learn by heart",
    ColumnRole.TEXT: "compared as a pair",
    ColumnRole.RESTATES_TIME: "restates the time",
    ColumnRole.CONSTANT: "constant",
    ColumnRole.SOURCE: "used through what is made from it",
    ColumnRole.NOT_IN_TEST: "empty in the test table",
    ColumnRole.CATEGORY: "too many values for trees",
}


def search(
    job_file: JobFile, sample: SearchSample, given: Mapping[str, Any], budget: Budget, progress: Progress
) -> Proposal:
    """`given` is what the user wrote of the job, which no proposal replaces."""
    proposal, schema = Proposal(), None
    folds_are_free = "kind" not in given.get("folds", {}) and not job_file.job.data.snapshots
    with progress.stage("Profiling the columns"):
        job = columns.settle_pooling(columns.settle_target(job_file.job, sample, proposal), proposal)
        sample = columns.mark_missing(job, sample, proposal)
        if sample.tables:
            schema, sample = selection.relate(job, sample, given)
            job = columns.settle(job, proposal, "time_unit", schema.time_unit, "the other tables' dates show it")
        bench = Workbench(job, sample, job_file.faults)
        study = Study(job, sample, bench, budget, proposal)
        if schema:
            selection.adopt(study, schema)
        else:
            columns.give_roles(study)
        trials = Trials(study, hold_out(study, folds_are_free))
        if trials.holdout.is_forward:
            calendar.set_aside_restatements(study)
        calendar.add_parts(study)
        texts = [(name, study.bench.rows.coded(name)) for name in study.named(ColumnRole.TEXT)]
        study.pairs = [Entry("pair", pair) for pair in roles.alike_texts(texts)[:MOST_PAIRS]]

    if (labelled := np.count_nonzero(~np.isnan(study.labels))) < FEWEST_ROWS:
        proposal.notes.append(f"With {labelled} labelled rows there is too little to search by, or to score on.")
        chosen = FeatureSet(_raw(study).columns, study.pairs)
    else:
        model_is_free = {"kind", "params", "members", "tune", "imbalance"}.isdisjoint(given.get("model", {}))
        trials, raw, featured = _find_features(trials, schema, folds_are_free, progress)
        chosen = choice.choose(trials, raw, featured, model_is_free, progress)
    _settle(study, chosen)
    # Validation fits a model for each fold. Three are too few to tell whether features help, but enough for a score.
    if sample.all_train_rows >= MANY_ROWS and not chosen.entries and not job.folds.column:
        study.suggest("folds", "count", 3, "with this many rows, more folds would only take longer")
    proposal.labels_seen = advice.labels_seen(study, trials.holdout)
    if schema:
        selection.settle(study, schema, given)
    return proposal


def _raw(study: Study) -> FeatureSet:
    """Texts that are compared as a pair are no inputs, or the model would learn them by heart."""
    inputs = study.named(ColumnRole.NUMBER, ColumnRole.CATEGORY, ColumnRole.DATE, ColumnRole.TEXT)
    return FeatureSet([name for name in inputs if not any(name in pair.key for pair in study.pairs)])


def _start(study: Study, schema: Schema | None) -> FeatureSet:
    """The pairs, and the raw columns less the codes that have too many values to be learnt one by one."""
    keys = schema.keys.get(schema.main, set()) if schema else set()
    codes = [name for name in study.named(ColumnRole.CATEGORY) if study.profile(name).is_text or name in keys]
    too_fine = {name for name in codes if study.profile(name).distinct > MANY_VALUES}
    return FeatureSet([name for name in _raw(study).columns if name not in too_fine], study.pairs)


def _find_features(
    trials: Trials, schema: Schema | None, folds_are_free: bool, progress: Progress
) -> tuple[Trials, FeatureSet, FeatureSet]:
    """The trials to go on with, and what a model is given without features and with them."""
    study = trials.study
    with progress.stage("Fitting the raw columns"):
        study.proposal.giveaways = probes.giveaways(trials, _raw(study))
        if not (schema or study.job.data.time or any(map(study.repeats, study.named(*_KEY_ROLES)))):
            advice.suggest_time(study, [])
            return trials, _raw(study), _start(study, schema)
        residuals = probes.residuals(trials, _start(study, schema))
        check = LeakCheck(study, trials.holdout, residuals)
        while entity := study.times is None and check.leaking_entity():
            study.proposal.roles[entity] = ColumnRole.ENTITY
            if folds_are_free and not trials.holdout.group:
                trials = Trials(study, hold_out(study, folds_are_free, entity))
                residuals = probes.residuals(trials, _start(study, schema))
                check = LeakCheck(study, trials.holdout, residuals, check.leaks)
        raw, featured = _raw(study), _start(study, schema)

    if schema and schema.routes:
        with progress.stage("Trying the other tables"):
            featured = selection.add_features(trials, schema, featured, residuals)
            residuals = probes.residuals(trials, featured)
    if trials.holdout.is_forward and (day := _trend(trials, featured)):
        raw, featured = (replace(feature_set, columns=[*feature_set.columns, day]) for feature_set in (raw, featured))
        residuals = probes.residuals(trials, featured)

    entries = _features_by_key(trials, residuals, check, progress)
    # Beside what the other tables tell, an entity's earlier labels may add more noise than news.
    if not any(entry.table for entry in featured.entries) or probes.helps(trials, featured, featured.adding(entries)):
        featured = featured.adding(entries)
    advice.suggest_time(study, check.leaks)
    return trials, raw, featured


def _trend(trials: Trials, inputs: FeatureSet) -> str | None:
    """The day, if the label drifts so that a model needs it to tell the latest level from the earlier ones."""
    why = "the label drifts, and this lets the model keep to its latest level"
    day = trials.study.derive("day", calendar.day_sql(trials.study), why, ColumnRole.RESTATES_TIME)
    return day if probes.helps(trials, inputs, replace(inputs, columns=[*inputs.columns, day]), errors=3) else None


def _features_by_key(trials: Trials, residuals: Residuals, check: LeakCheck, progress: Progress) -> list[Entry]:
    """Features of the job's own rows."""
    study, holdout = trials.study, trials.holdout
    proposal, codes = study.proposal, study.finest_first(ColumnRole.CATEGORY, ColumnRole.TEXT)
    with progress.stage("Looking for keys"):
        entities = find_entities(study)
        others = study.named(ColumnRole.NUMBER, ColumnRole.DATE, ColumnRole.RESTATES_TIME)
        names = [*codes, *(key[-1] for key in entities), *others]
        usable = (name for name in names if name not in study.constrained)
        coded = {name: study.bench.rows.coded(name)[holdout.chosen_by] for name in usable}
        entities = [key for key in entities if coded.keys() >= {*key}]
        proposal.keys = grow_keys(coded, entities, residuals, MOST_KEYS // study.bench.outputs or 1, study.budget)

    with progress.stage("Trying statistics by key"):
        space, found = SearchSpace.of(study, holdout.is_forward), [key.columns for key in proposal.keys]
        # A key's own codes stand in for it where its value is rare or new.
        parts = [
            (name,)
            for name in codes
            if study.profile(name).distinct >= FEWEST_CODES and any(name in key for key in found)
        ]
        keys: list[Key] = list(dict.fromkeys([*found, *parts]))
        entries = [entry for key in keys for entry in space.basics(key) if check.allows(entry)]
        shortlist = Shortlist(residuals, holdout.chosen_by)
        # Where the test rows are of new entities, their own rows are all that there is to know of each.
        groups = [holdout.group] if holdout.group and study.sample.test_rows and study.job.data.is_pooled else []
        owners = list(dict.fromkeys([*entities, *groups, *found[:2], *((name,) for name in codes[:8]), *found]))
        try_statistics(study, owners, space, entries, shortlist)
        return entries + shortlist.take(MOST_STATISTICS, check.allows)


def _settle(study: Study, chosen: FeatureSet) -> None:
    """Leaves in the proposal only what is chosen."""
    proposal = study.proposal
    proposal.entries = with_needs(chosen.entries)
    by_own_rows = {entry.key for entry in chosen.entries if not entry.table}
    proposal.keys = [key for key in proposal.keys if key.columns in by_own_rows]
    used = {*chosen.columns, *(name for entry in proposal.entries for name in (*entry.key, entry.column))}
    if chosen.is_encoded:
        used.add(proposal.settings.get(("folds", "column"), (None,))[0])
    elif proposal.settings.pop(("folds", "column"), None):
        del proposal.settings["folds", "kind"]
    for name in reversed([*proposal.derived]):
        if name not in used and not any(quoted(name) in derived.sql for derived in proposal.derived.values()):
            del proposal.derived[name], proposal.roles[name]
    left_alone = {study.job.data.id, proposal.settings.get(("data", "id"), (None,))[0], *study.sample.train_only}
    for name, role in proposal.roles.items():
        if name not in chosen.columns and name not in left_alone and role in _WHY_DROPPED:
            proposal.dropped[name] = _WHY_DROPPED[role]
    for entry in proposal.entries:
        if entry not in chosen.entries:
            proposal.dropped[study.name_of(entry)] = _WHY_DROPPED[ColumnRole.SOURCE]
    if not chosen.columns and not chosen.entries:
        if not proposal.dropped:
            raise InputError("the table has no column to learn from, beside those with a role of their own. Add some.")
        # A job needs one input. An entity that leaks is the last resort.
        del proposal.dropped[min(proposal.dropped, key=lambda name: proposal.roles[name] is ColumnRole.ENTITY)]
        proposal.notes.append("No column is of any use to a model, which can do no better than a constant.")
    if study.budget.ran_out:
        proposal.notes.append("The time ran out before all was tried, so another search may differ. Raise `--budget`.")
