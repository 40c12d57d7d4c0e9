"""Watches a job's other tables and its labels. A full build records what they are like, and later commands compare."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from pydantic import BaseModel, TypeAdapter

from keyfold.config.tables import OWN_ROLES, Role
from keyfold.engine.datasets import Context
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.timing import DAY
from keyfold.engine.sizing import MOST_ROWS
from keyfold.io.location import Location
from keyfold.io.sources import SourceFile
from keyfold.io.splits import ParquetSource, Split, cut
from keyfold.monitoring.checks import Checker, Problem
from keyfold.monitoring.feeds import (
    LISTED,
    POSITIVE,
    ROWS,
    TRAIN,
    DaysByFeed,
    RowReading,
    TableReading,
    counted_sources,
    feeds_of,
    relabels_on_append,
    silences,
)
from keyfold.monitoring.reference import load_reference
from keyfold.monitoring.reference_statistics import Reference
from keyfold.monitoring.sampling import Sample, Sampler, file_number, spaced
from keyfold.monitoring.silence import ENDED, MOST_DAYS, Days, active, count_days, joined, latest
from keyfold.monitoring.watched import watched_rows, watched_table
from keyfold.plan.plan import Plan
from keyfold.store.listing import Listing, compare
from keyfold.store.manifest import Manifest
from keyfold.store.runs import Store

MOST_PROFILED, MOST_CHECKED = 4, 32  # Splits of another table that are sampled.
MOST_COUNTED = 4  # The last splits of the job's own rows, where only their labels are watched.

_DAYS = TypeAdapter(DaysByFeed)


class FeedRecord(BaseModel):
    """What a full build found."""

    profiles: dict[Role, Reference] = {}
    lags: dict[str, int] = {}  # The days by which each feed ran behind, where its gaps do not explain that.
    last_day: int | None = None  # Of the training rows.
    faults: list[str] = []  # What had stopped or broken since the build before it.

    @classmethod
    def read(cls, run_folder: Location) -> "FeedRecord":
        """It is empty for a run that made none."""
        try:
            return cls.model_validate_json((run_folder / "monitoring" / "feeds.json").read())
        except FileNotFoundError:
            return cls()

    def lags_of_live_feeds(self, days: DaysByFeed) -> dict[str, int]:
        """A feed that was behind at the build, and has had no rows since, is not late but dead."""

        def has_gone_on(name: str, lag: int) -> bool:
            since = active(days.get(name, {})) - ((self.last_day or 0) - lag)
            return bool((since > 0).any())

        return {name: lag for name, lag in self.lags.items() if lag == ENDED or has_gone_on(name, lag)}

    def write(self, run_folder: Location) -> None:
        (run_folder / "monitoring" / "feeds.json").write(self.model_dump_json(exclude_defaults=True).encode())


@dataclass
class FeedMonitor:
    """For one command. It counts the rows that it is shown, by feed and day."""

    plan: Plan
    reader: RowReader  # In the files' own types, and with no joins.
    context: Context
    days: DaysByFeed = field(default_factory=dict)

    @property
    def _store(self) -> Store:
        return Store.of(self.plan.job_file)

    def record_build(
        self, files: Sequence[ParquetSource], reader: RowReader, splits: Sequence[Split], folder: Location
    ) -> FeedRecord:
        """`files` are all the inputs. `reader` and `splits` give the job's own rows, and `folder` is the new run's."""
        record, feeds = FeedRecord(), feeds_of(self.plan, TRAIN)
        for role, of_role in _tables(files).items():
            sample = self._read_table(role, of_role, MOST_PROFILED)
            record.profiles[role] = Reference.of(sample, watched_table(self.plan, role))
        if feeds:
            train = [split for split in splits if split.role == "train"]
            only_labels = all(feed.role == "train" for feed in feeds)
            self._read_rows(reader, train[-MOST_COUNTED:] if only_labels else train, [], are_new=True)
            record.lags = {feed.name: lag for feed in feeds if (lag := feed.calendar(self.days).lag())}
            record.last_day = max(active(self.days.get(TRAIN, {})).tolist(), default=None)
            self.save_days(folder)
        return record

    def faults_since(
        self,
        before: Manifest | None,
        files: Sequence[ParquetSource],
        listing: Listing,
        rows: Sample,
        record: FeedRecord,
    ) -> list[str]:
        """After `record_build`: what has stopped since the last build, or is broken beyond doubt.

        `rows` is a sample of the training rows.
        """
        earlier, found = FeedRecord(), []
        if before and not {'"data"', '"tables"'}.intersection(before.features.differences_from(self.plan.job)):
            earlier = FeedRecord.read(self._store.folder(before.features.run))
            as_it_was = replace(self, days=self._saved_days(before.features.run))
            since_build = listing
            if before.state.run != before.features.run:
                since_build = compare(self._store.catalog(before.features).chunks, [(f.role, f.source) for f in files])
            found = [
                *self._check_rows(before, files, listing, rows),
                *as_it_was._check_tables(files, since_build, earlier),
            ]
            if earlier.faults and not (before.model and before.model.features_run == before.features.run):
                earlier.lags = {}  # Nobody has accepted them.
        if earlier.last_day is None:
            first, lags = np.inf, {name: lag for name, lag in record.lags.items() if lag == ENDED}
        else:
            first, lags = earlier.last_day + 1, earlier.lags
        # Labels that are all 0 have a gate of their own, which counts how many were to be expected.
        feeds = [feed for feed in feeds_of(self.plan, TRAIN) if feed.name != POSITIVE]
        broken = [problem.text for problem in found if problem.is_certain]
        return [*broken, *silences(feeds, self.days, lags, first, np.inf)]

    def _check_rows(
        self, before: Manifest, files: Sequence[ParquetSource], listing: Listing, rows: Sample
    ) -> list[Problem]:
        """Those of the training files that no `append` has let in."""
        new, changed = _arrivals([file for file in files if file.role == "train"], listing)
        names = {file_number(file.source): file.source.name for file in (*new, *changed)}
        if not (names and before.model and (rows := rows.take(np.isin(rows.files, [*names]))).rows):
            return []
        watched, used = watched_rows(self.plan), self.plan.needs() | self.reader.with_sources(before.model.importances)
        profile = load_reference(watched, self._store, before.features).only(used - {watched.label})
        return Checker(profile, watched).problems(rows, names)

    def check_score(
        self, manifest: Manifest, files: Sequence[ParquetSource], listing: Listing, batch: Sample
    ) -> list[str]:
        """`files` are those that `score` has read. It reads no labels, and its rows are not counted."""
        if not (tables := self.plan.tables[:-1]):
            return []
        record = self._resume(manifest)
        problems = [problem.text for problem in self._check_tables(files, listing, record)]
        if record.last_day is None or not (span := _span(batch)):
            return problems
        # The rows since the state was last updated are not known, so there may have been some on every day.
        known = active(self.days.get(ROWS, {})).tolist()
        between = range(max([*known, span[0] - MOST_DAYS]), span[0])
        days = self.days | {ROWS: dict.fromkeys([*known, *between, *active(_days_of(batch)).tolist()], 1)}
        feeds = [feed for feed in feeds_of(self.plan, ROWS) if feed.role in tables]
        return [*problems, *silences(feeds, days, record.lags_of_live_feeds(days), *span)]

    def check_append(
        self,
        manifest: Manifest,
        files: Sequence[ParquetSource],
        listing: Listing,
        fed: Sequence[tuple[RowReader, Sequence[Split]]],
        batch: Sample | None,
    ) -> list[str]:
        """`files` are those that `append` has read, `fed` the job's own rows that fed, and `batch` those it scored."""
        record = self._resume(manifest)
        found = [*self._check_tables(files, listing, record), *self._check_labels(manifest, files, listing, fed)]
        problems = [problem.text for problem in found]
        if record.last_day is None:
            self.days = {}  # Without a history, these few days would pass for all that there ever was.
        elif batch and (span := _span(batch)):
            feeds = [feed for feed in feeds_of(self.plan, ROWS) if feed.name != LISTED or relabels_on_append(self.plan)]
            problems += silences(feeds, self.days, record.lags_of_live_feeds(self.days), *span)
        return problems

    def _resume(self, manifest: Manifest) -> FeedRecord:
        """Goes on from the days that a state has counted."""
        self.days = self._saved_days(manifest.state.run)
        return FeedRecord.read(self._store.folder(manifest.features.run))

    def save_days(self, run_folder: Location) -> None:
        """Beside the state that they describe."""
        if self.days:
            _days_file(run_folder).write(_DAYS.dump_json({name: latest(days) for name, days in self.days.items()}))

    def _saved_days(self, run: str) -> DaysByFeed:
        try:
            return _DAYS.validate_json(_days_file(self._store.folder(run)).read())
        except FileNotFoundError:
            return {}

    def _check_tables(self, files: Sequence[ParquetSource], listing: Listing, record: FeedRecord) -> list[Problem]:
        """Of the files that have arrived."""
        problems = []
        for role, of_role in _tables(files).items():
            new, changed = _arrivals(of_role, listing)
            if not (new or changed) or role not in record.profiles:
                continue
            known = [
                day for source in counted_sources(self.plan, role) for day in self.days.get(f"tables.{source.name}", ())
            ]
            rewritten = self._read_table(role, changed, MOST_CHECKED, are_new=False, known_days=known)
            sample = Sample.concat([self._read_table(role, new, MOST_CHECKED), rewritten])
            names = {file_number(file.source): file.source.name for file in (*new, *changed)}
            for problem in Checker(record.profiles[role], watched_table(self.plan, role)).problems(sample, names):
                problems.append(replace(problem, text=f"in {_called(self.plan, role)}, {problem.text}"))
        return problems

    def _check_labels(
        self,
        manifest: Manifest,
        files: Sequence[ParquetSource],
        listing: Listing,
        fed: Sequence[tuple[RowReader, Sequence[Split]]],
    ) -> list[Problem]:
        """Those in the training files that have arrived. On the way it counts all the rows that fed."""
        new, changed = _arrivals([file for file in files if file.role in OWN_ROLES], listing)
        new_files, arrived = {file.source for file in new}, {file.source for file in (*new, *changed)}
        watched, samples = watched_rows(self.plan), []
        for reader, splits in fed:
            labelled = [s for s in splits if watched.label and s.role == "train" and arrived & _files_of([s])]
            samples.append(self._read_rows(reader, splits, labelled, are_new=_files_of(splits) <= new_files))
        names = {file_number(file): file.name for file in arrived}
        sample = Sample.concat(samples)
        if not (sample := sample.take(np.isin(sample.files, [*names]))).rows:
            return []
        columns = load_reference(watched, self._store, manifest.features).columns
        profile = Reference(columns={name: column for name, column in columns.items() if column.is_label})
        problems = Checker(profile, watched).problems(sample, dict(sorted(names.items(), key=lambda pair: pair[1])))
        return [replace(problem, text=f"among the labels, {problem.text}") for problem in problems]

    def _read_table(
        self,
        role: Role,
        files: Sequence[ParquetSource],
        most: int,
        are_new: bool = True,
        known_days: Sequence[int] = (),
    ) -> Sample:
        watched, sources = watched_table(self.plan, role), counted_sources(self.plan, role)
        splits = cut(files, MOST_ROWS)
        sampled = spaced(splits, most)
        sampler = Sampler.of([*watched.kinds], watched.keys, watched.timing, sampled)
        task = TableReading(self.reader, splits if sources else sampled, sources, sampler, known_days)
        sample = self._read(task, are_new)
        return replace(sample, weights=sample.weights * len(splits) / max(len(sampled), 1))

    def _read_rows(
        self, reader: RowReader, splits: Sequence[Split], labelled: Sequence[Split], are_new: bool
    ) -> Sample:
        sampler = Sampler.of(self.plan.job.data.labels[:1], {}, None, labelled)
        counted = splits if reader.labelling.timing else labelled
        joined_columns = {role: [*columns] for role, columns in self.plan.joined.items()}
        return self._read(RowReading(reader, counted, joined_columns, sampler), are_new)

    def _read(self, task: TableReading | RowReading, are_new: bool) -> Sample:
        rows, found = sum(split.rows for split in task.splits), DaysByFeed()
        results = self.context.map(task, len(task.splits), rows, "Checking the feeds")
        for days, _ in results:
            found |= {name: joined(found.get(name, {}), more) for name, more in days.items()}
        self.days = self.days | {name: joined(self.days.get(name, {}), more, are_new) for name, more in found.items()}
        return Sample.concat([sample for _, sample in results if sample])


def _tables(files: Sequence[ParquetSource]) -> dict[Role, list[ParquetSource]]:
    """The job's own side tables are not among them: their columns are watched in the rows that they are joined to."""
    roles = dict.fromkeys(file.role for file in files if file.role.startswith("tables."))
    return {role: [file for file in files if file.role == role] for role in roles}


def _arrivals(files: Sequence[ParquetSource], listing: Listing) -> tuple[list[ParquetSource], list[ParquetSource]]:
    """Those that are new, and those that have changed."""
    by_source = {(file.role, file.source): file for file in files}
    arrived = [c for c in listing.added if (c.role, c.source) in by_source and not listing.is_reopened(c)]
    new, changed = ([c for c in arrived if (c in listing.earlier) == is_changed] for is_changed in (False, True))
    return [by_source[c.role, c.source] for c in new], [by_source[c.role, c.source] for c in changed]


def _files_of(splits: Sequence[Split]) -> set[SourceFile]:
    return {piece.source for split in splits for piece in split.pieces}


def _called(plan: Plan, role: Role) -> str:
    return (
        f"the side table {plan.side_name(role)}"
        if role in plan.sides
        else f'the table "{role.removeprefix("tables.")}"'
    )


def _days_of(sample: Sample) -> Days:
    seconds = sample.without_extra_rows().seconds
    return count_days((seconds[~np.isnan(seconds)] // DAY).astype(np.int64))


def _span(batch: Sample) -> tuple[int, int] | None:
    """Its first and its last day."""
    return (int(days[0]), int(days[-1])) if len(days := active(_days_of(batch))) else None


def _days_file(run_folder: Location) -> Location:
    return run_folder / "monitoring" / "days.json"
