"""Writes the job's own rows as `append` would, with predictions that have not seen their labels."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyfold.commands.batch import Output
from keyfold.commands.held.fitted import FittedRows
from keyfold.config.tables import OWN_ROLES
from keyfold.engine.kernels.arrays import take
from keyfold.engine.sinks import Sink, TableSink
from keyfold.errors import InputValueError, listing
from keyfold.io.arrays import is_true, to_arrow
from keyfold.io.location import Location
from keyfold.io.parquet import Written, part_name
from keyfold.io.splits import Split
from keyfold.monitoring.prediction_log import PredictionLog, hashes_of, of_model, read_table, write_table
from keyfold.progress import Progress
from keyfold.store.manifest import TrainedModel
from keyfold.training.predictor import PREDICTION, Predictor

_FITTED, _VALIDATED = " fitted", " validated"


@dataclass(frozen=True)
class HonestSink(Sink):
    """As `PredictingSink`, but a row that the model was fitted on gets its out-of-fold prediction, or none."""

    sink: Sink
    fitted: FittedRows
    renamed: Mapping[str, str]
    explain: bool

    def needs(self, split: Split) -> Sequence[str]:
        return [*self.sink.needs(split), *self.renamed, *self.fitted.predictor.needs]

    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written:
        predictor, (is_fitted, out_of_fold) = self.fitted.predictor, self.fitted.of(split.number, count)
        if absent := [name for name in predictor.needs if name not in columns]:
            raise InputValueError(
                f"the {split.role} rows lack {listing(absent)}, which the model reads. "
                "Add what is missing, or choose a model that was fitted without it."
            )
        others = np.flatnonzero(~is_fitted).astype(np.int32)
        inputs = {name: take(columns[name], others) for name in predictor.needs}
        out_of_fold[others] = np.nan
        validated, made = predictor.columns(out_of_fold), {_FITTED: to_arrow(is_fitted)}
        places = to_arrow(np.where(is_fitted, np.arange(count), count + np.cumsum(~is_fitted) - 1))
        for name, predicted in predictor.predict(inputs, 1, self.explain).items():
            made[name] = pa.concat_arrays([validated.get(name, pa.nulls(count, predicted.type)), predicted]).take(
                places
            )
        kept = {self.renamed.get(name, name): column for name, column in columns.items()}
        written = self.sink.write(split, count, kept | made)
        fitted = count - len(others)
        written.details |= {_FITTED: fitted, _VALIDATED: count - validated[PREDICTION].null_count}
        return written


def say_fitted(written: Sequence[Written], progress: Progress) -> None:
    fitted, validated = (sum(file.details.get(name, 0) for file in written) for name in (_FITTED, _VALIDATED))
    if fitted:
        progress.note(
            f"The model was fitted on {fitted:,} of these rows. {validated:,} have their out-of-fold prediction"
            + (f", and {fitted - validated:,} have none, since no fold validated them." if validated < fitted else ".")
        )


@dataclass(frozen=True)
class LoggingSink(Sink):
    """Inside an `HonestSink`, it sets aside for the log the predictions of rows that the model was not fitted on."""

    sink: Sink
    log: PredictionLog
    model: Location
    renamed: Mapping[str, str]
    share: float
    folder: Location

    def _file(self, number: int) -> Location:
        return self.folder / f"{part_name(number)}.arrow"

    def needs(self, split: Split) -> Sequence[str]:
        return [*self.sink.needs(split), *self.log.key]

    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written:
        predictor, rows = Predictor.load(self.model), np.flatnonzero(~is_true(columns[_FITTED])).astype(np.int32)
        exposure = predictor.facts.exposure
        names = {name: self.renamed.get(name, name) for name in (*self.log.key, *filter(None, [exposure]))}
        inputs = {name: take(columns[written], rows) for name, written in names.items() if written in columns}
        outputs = {name: take(columns[name], rows) for name in predictor.numeric_outputs}
        write_table(self.log.sample_predictions(inputs, outputs, exposure, self.share), self._file(split.number))
        return self.sink.write(split, count, columns)

    def commit(self, tasks: int, model: TrainedModel) -> None:
        """What the model said of a row at the time stays, since a backfill may know more than it could then."""
        table = pa.concat_tables(read_table(self._file(number)) for number in range(tasks))
        if len(table):
            is_logged = np.isin(hashes_of(table), hashes_of(of_model(self.log.read("predictions"), model.run)))
            with suppress(OSError):  # Whoever backfills need not have the right to write to the output.
                self.log.add_backfilled(table.filter(to_arrow(~is_logged)), model)


@dataclass(frozen=True)
class OneSchemaSink(Sink):
    """Train and test rows are written with one schema. What test files hold for a label is left out."""

    sink: Sink
    schema: pa.Schema
    labels: Sequence[str]  # As they are written.

    def needs(self, split: Split) -> Sequence[str]:
        return self.sink.needs(split)

    def write(self, split: Split, count: int, columns: Mapping[str, pa.Array]) -> Written:
        dummies = self.labels if split.role == "test" else ()
        fields = (field for field in self.schema if field.name in columns and field.name not in dummies)
        return self.sink.write(
            split, count, {field.name: _as_type(columns[field.name], field.type) for field in fields}
        )


def _as_type(column: pa.Array, type_: pa.DataType) -> pa.Array:
    """A published column may be narrower than today's."""
    return column if pa.types.is_dictionary(column.type) else column.cast(type_)


def table_sink(output: Output, schema: pa.Schema, files: Sequence[Location]) -> Sink:
    labels = [output.renamed.get(name, name) for name in output.plan.job.data.labels]
    return OneSchemaSink(TableSink(dict.fromkeys(OWN_ROLES, schema), files), schema, labels)
