"""Holds back a scheduled run whose data looks broken, or whose model is much worse than the published one."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from keyfold.config.job import Job, Role
from keyfold.errors import InputError
from keyfold.progress import Progress
from keyfold.store.manifest import ColumnRecord, FeatureTables, Manifest, TrainedModel
from keyfold.store.runs import Store

if TYPE_CHECKING:
    from keyfold.engine.input.timing import Timing

MOST_REASONS = 10
CHANCE = {"auc": 0.5}  # A score is measured from here. Any other is measured from 0.


@dataclass(frozen=True)
class Gatekeeper:
    job: Job
    before: Manifest | None
    accept: bool
    progress: Progress

    def check_inputs(self, rows: Iterable[tuple[Role, int]], columns: Mapping[Role, Sequence[ColumnRecord]]) -> None:
        if self.before:
            # The larger of the two, since rows that an append took out are still a loss to the next model.
            built = Counter({role: inputs.rows for role, inputs in self.before.features.inputs.items()})
            shrunk = self._shrunk(built | Counter(self.before.state.rows), _by_role(rows))
            was, now = self.before.features.columns["train"], columns["train"]
            # A column that the job itself stopped asking for is no loss.
            lost = () if '"data"' in self.before.features.differences_from(self.job) else _lost(was, now)
            self._stop_for([*shrunk, *_retyped(was, now), *lost])

    def check_filtered(self, tables: FeatureTables) -> None:
        """What `data.where` leaves is known only after the build."""
        if self.before and self.job.data.where:
            self._stop_for(list(self._shrunk(self.before.features.rows, tables.rows)))

    def check_batch(self, problems: Sequence[str]) -> None:
        """For `append`, before it writes or commits anything."""
        self._stop_for(problems, "not appended")

    def check_feeds(self, store: Store, tables: FeatureTables) -> None:
        """For a job with no labels: what the build found stopped or broken."""
        from keyfold.monitoring.feed_monitor import FeedRecord

        self._stop_for(FeedRecord.read(store.folder(tables.run)).faults)

    def check_labels(self, store: Store, tables: FeatureTables, timing: "Timing | None") -> None:
        """Before a model is fitted on these tables: their labels, and what their build found stopped or broken."""
        # Imported here, so that a refresh with nothing to do never loads the engine.
        from keyfold.monitoring.dry_labels import Labels, dry_labels
        from keyfold.monitoring.feed_monitor import FeedRecord
        from keyfold.training.tables import PublishedTable

        def labels(of: FeatureTables) -> Labels:
            return Labels.of(PublishedTable(store.folder(of.run) / "train", of.rows["train"]), data.label, timing)

        data, before, earlier = self.job.data, self.before, None
        # The rows that the published model was fitted on, unless they are gone or the labels mean something else now.
        if before and before.model and before.model.features_run == before.features.run:
            is_alike = all(before.job["data"].get(name) == getattr(data, name) for name in ("target", "time"))
            earlier = labels(before.features) if is_alike else None
        is_fitted = before and before.model and before.model.features_run == tables.run
        faults = [] if is_fitted else FeedRecord.read(store.folder(tables.run)).faults
        self._stop_for([*faults, *filter(None, [dry_labels(labels(tables), earlier)])])

    def check_score(self, model: TrainedModel) -> None:
        from keyfold.training.task import merit

        old = self.before.model if self.before else None
        if not old or not self.before:
            return
        if old.metric not in model.scores:
            # The same settings give the same metrics, unless the labels are of another kind, as 1 and 2 for 0 and 1.
            if old.was_fitted_as(self.job) and '"data"' not in self.before.features.differences_from(self.job):
                target = self.job.data.target
                self._stop_for(
                    [f'"{target}" has other values now, so it is judged by {model.metric}, not {old.metric}']
                )
            return
        was, now = old.scores[old.metric], model.scores[old.metric]
        fall = merit(old.metric, was.mean) - merit(old.metric, now.mean)
        # A fall within the folds' own spread is noise, however large a share it is.
        allowed = max(self.job.gates.score_drop * abs(was.mean - CHANCE.get(old.metric, 0)), 2 * was.spread)
        if fall > allowed:
            self._stop_for([f"the validation {old.metric} went from {was.mean:.4g} to {now.mean:.4g}"])

    def _shrunk(self, was: Mapping[Role, int], now: Mapping[Role, int]) -> Iterator[str]:
        for role in was:
            if role == "test" and self.job.data.snapshots:  # Its cut-offs come and go.
                continue
            if role in now and now[role] < (1 - self.job.gates.shrink) * was[role]:
                yield f"the {role} table shrank from {was[role]:,} to {now[role]:,} rows"

    def _stop_for(self, reasons: Sequence[str], outcome: str = "not published") -> None:
        said = "; ".join(reasons[:MOST_REASONS]) + ("; and more" if len(reasons) > MOST_REASONS else "")
        if reasons and not self.accept:
            raise InputError(f"{outcome}: {said}. Mend the data or, if this is expected, run again with --accept.")
        if reasons:
            self.progress.note(f"Accepted: {said}.")


def _by_role(rows: Iterable[tuple[Role, int]]) -> Counter[Role]:
    totals: Counter[Role] = Counter()
    for role, count in rows:
        totals[role] += count
    return totals


def _retyped(was: Sequence[ColumnRecord], now: Sequence[ColumnRecord]) -> Iterator[str]:
    types = {column.name: column.type for column in now if column.origin in ("input", "kept")}
    for column in was:
        new = types.get(column.name, column.type)
        if column.type != "null" and _kind(new) != _kind(column.type):
            yield f'the column "{column.name}" changed from {column.type} to {new}'


def _lost(was: Sequence[ColumnRecord], now: Sequence[ColumnRecord]) -> list[str]:
    names = {column.name.lower() for column in now}
    return [
        f'the column "{old.name}" is gone' for old in was if old.origin == "input" and old.name.lower() not in names
    ]


def _kind(type_: str) -> str:
    """A later file may widen a column, as from integers to floats or from dates to timestamps. That is no change."""
    name = re.split(r"[\d\[(<]", type_)[0]
    is_number = name in ("bool", "int", "uint", "float", "double", "decimal")
    return "number" if is_number else "time" if name in ("date", "timestamp") else name
