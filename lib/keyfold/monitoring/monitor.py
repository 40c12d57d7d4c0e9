"""Watches one batch as it is scored."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.config.tables import OWN_ROLES
from keyfold.engine.sinks import Sink
from keyfold.io.location import Location
from keyfold.io.parquet import Written
from keyfold.io.splits import Split
from keyfold.monitoring.checks import Checker, Problem
from keyfold.monitoring.prediction_log import PredictionLog, read_table, sampled_share, write_table
from keyfold.monitoring.reference import load_reference
from keyfold.monitoring.reference_statistics import Reference
from keyfold.monitoring.sampling import Sample, SampleFolder, Sampler, file_names
from keyfold.monitoring.summary import BatchSummary, Distribution, InputSummary, share
from keyfold.monitoring.watched import watched_rows
from keyfold.plan.plan import Plan
from keyfold.store.manifest import Manifest
from keyfold.store.runs import Store
from keyfold.training.predictor import Predictor


class Monitor:
    """Put `sink` inside the `PredictingSink`. Once the batch has run, `summary` says what it was like."""

    def __init__(
        self, plan: Plan, manifest: Manifest, splits: Sequence[Split], work: Location, renamed: Mapping[str, str]
    ) -> None:
        """`renamed` is that of the `PredictingSink`."""
        self._manifest, self._store = manifest, Store.of(plan.job_file)
        self._splits = [split for split in splits if split.role in OWN_ROLES]
        self._watched, self._unseen = watched_rows(plan), plan.unseen_columns()
        model = manifest.model
        self._predictor = Predictor.load(self._store.folder(model.run) / "model") if model else None
        self._outputs = self._predictor.numeric_outputs if self._predictor else []
        # A column that neither a feature nor the model uses may do as it likes.
        used = plan.needs() | plan.reader.with_sources(self._predictor.needs) if self._predictor else None
        self._names = [name for name in self._watched.kinds if used is None or name in used]
        self._names = [name for name in self._names if name != self._watched.label]
        names = [*self._names, *self._unseen.values(), *map(_as_output, self._outputs)]
        sampler = Sampler.of(names, self._watched.keys, self._watched.timing, self._splits)
        self._samples = SampleFolder(work / "monitoring", sampler)
        self._log, self._renamed = PredictionLog.of(self._store, plan.job_file.job, manifest.features), renamed

    def sink(self, sink: Sink) -> Sink:
        log = self._log if self._predictor and self._log.key else None
        rate_of = self._predictor.facts.exposure if self._predictor else None
        logged = sampled_share(sum(split.rows for split in self._splits))
        return _MonitoringSink(sink, self._samples, self._renamed, self._outputs, log, rate_of, logged)

    @cached_property
    def sample(self) -> Sample:
        return self._samples.collect()

    @cached_property
    def _reference(self) -> Reference:
        return load_reference(self._watched, self._store, self._manifest.features)

    @cached_property
    def problems(self) -> list[Problem]:
        checker = Checker(self._reference.only(self._names), self._watched, self._unseen)
        return checker.problems(self.sample, file_names(self._splits))

    def summary(self, rows: int, other_problems: Sequence[str]) -> BatchSummary:
        """`other_problems` are those of the job's other tables and its labels."""
        reference, whole = self._reference, self.sample.without_extra_rows()
        columns = whole.columns if whole.rows else {}
        predictions = {name: columns.get(_as_output(name), np.empty(0)) for name in self._outputs}
        return BatchSummary(
            run=self._manifest.run,
            model=self._manifest.model.run if self._manifest.model else None,
            created=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            rows=rows,
            sampled_rows=whole.rows,
            problems=[*(problem.text for problem in self.problems), *other_problems],
            broken=[problem.text for problem in self.problems if problem.is_certain],
            unseen_keys={key: share(columns[name] == 1) for key, name in self._unseen.items() if name in columns},
            inputs={
                name: InputSummary.of(columns[name], reference.columns[name])
                for name in self._names
                if name in columns and name in reference.columns
            },
            predictions={
                name: Distribution.of(known)
                for name, values in predictions.items()
                if len(known := values[np.isfinite(values)])
            },
        )

    def log_predictions(self, are_inputs: bool, splits: Sequence[Split] | None = None) -> None:
        """For `show` to score once their labels come. `are_inputs` says that the rows lie among the job's inputs.

        Give `splits` if only those hold rows that the model was not fitted on.
        """
        chosen = self._splits if splits is None else splits
        files = [_logged_file(self._samples, split) for split in chosen if split.number in self._samples.sampler.splits]
        # Whoever scores need not have the right to write to the output.
        with suppress(OSError):
            if self._manifest.model and self._log.key:
                self._log.add_predictions([*map(read_table, files)], self._manifest.model, are_inputs)


def bare_summary(manifest: Manifest, rows: int, problems: Sequence[str]) -> BatchSummary:
    """Of rows that were not scored as a batch."""
    model, created = manifest.model.run if manifest.model else None, f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    nothing: dict[str, Any] = {"sampled_rows": 0, "unseen_keys": {}, "inputs": {}, "predictions": {}}
    return BatchSummary(run=manifest.run, model=model, created=created, rows=rows, problems=[*problems], **nothing)


@dataclass(frozen=True)
class _MonitoringSink(Sink):
    sink: Sink
    samples: SampleFolder
    renamed: Mapping[str, str]
    outputs: Sequence[str]
    log: PredictionLog | None
    exposure: str | None
    logged_share: float

    def needs(self, split: Split) -> Sequence[str]:
        return [*self.sink.needs(split), *self.samples.sampler.needs, *(self.log.key if self.log else ())]

    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written:
        outputs = {name: columns[name] for name in self.outputs}
        inputs = {**columns, **{name: columns[new] for name, new in self.renamed.items() if new in columns}}
        self.samples.write(split, count, inputs | {_as_output(name): column for name, column in outputs.items()})
        if self.log:
            logged = self.log.sample_predictions(inputs, outputs, self.exposure, self.logged_share)
            write_table(logged, _logged_file(self.samples, split))
        return self.sink.write(split, count, columns)


def _as_output(name: str) -> str:
    """No input's name starts with a space, so one that is named "prediction" stays apart from the model's."""
    return f" {name}"


def _logged_file(samples: SampleFolder, split: Split) -> Location:
    return samples.folder / f"predictions-{split.number:06}.arrow"
