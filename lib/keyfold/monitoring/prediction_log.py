"""Past predictions and the labels that came for them, kept under the output so that they can be compared.

A row is known only by a hash. Large batches are sampled by that hash, so a batch that is scored twice logs the same
rows. Files are only ever added, until a full build replaces them with two. A prediction names the run of its model, and
says whether that model was in the shadow of the current one. Older files have neither column.
"""

import json
import re
import secrets
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.job import Job
from keyfold.engine.input.labelling import Labelling
from keyfold.engine.input.reader import RowReader
from keyfold.engine.input.rows import Rows
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.arrays import floats
from keyfold.engine.kernels.kernel import Floats, Hashes
from keyfold.io.arrays import Array, is_true, raw, text, texts, to_arrow
from keyfold.io.digest import digest
from keyfold.io.location import ATTEMPT_PREFIX, Location
from keyfold.io.splits import Split
from keyfold.monitoring import PREDICTION_LOG
from keyfold.store.manifest import FeatureTables, Manifest, TrainedModel
from keyfold.store.runs import Store
from keyfold.training.matrix import columns_of
from keyfold.training.predictor import PREDICTION, PROBABILITY
from keyfold.training.tables import PublishedTable

MOST_BATCH_ROWS, MOST_ROWS = 100_000, 2_000_000
MOST_KEY_COLUMNS = 16
_KEY_FILE = "key.json"
_FILE = re.compile(rf"(predictions|labels)-\d{{8}}T[\w-]+\.arrow|{ATTEMPT_PREFIX}[0-9a-f]{{32}}")


@dataclass(frozen=True)
class PredictionLog:
    store: Store
    job: Job
    key: Sequence[str]  # The columns that a row is known by. Without any, nothing is logged.

    @classmethod
    def of(cls, store: Store, job: Job, tables: FeatureTables) -> "PredictionLog":
        """Models may differ in their columns, so the key that the log has stays for as long as it can."""
        key, stored = _key_of(job, tables), list[str]()
        if len(_naming(job)) == 1:
            with suppress(FileNotFoundError, NotADirectoryError, ValueError):
                stored = json.loads((store.root / PREDICTION_LOG / _KEY_FILE).read())
        return cls(store, job, stored if _can_serve(stored, job, tables) else key)

    @property
    def folder(self) -> Location:
        return self.store.root / PREDICTION_LOG

    def sample_predictions(
        self, columns: Mapping[str, pa.Array], outputs: Mapping[str, pa.Array], exposure: str | None, share: float
    ) -> pa.Table:
        """Predictions are logged as they were validated: per unit of exposure."""
        hashes = self._hashes(columns, len(next(iter(outputs.values()))))
        with np.errstate(all="ignore"):
            units = floats(columns[exposure]) if exposure else 1
            values = {name: floats(column) / units for name, column in outputs.items()}
        return _table({"row": hashes} | values, hashes <= share * 2.0**64)

    def add_predictions(self, parts: Sequence[pa.Table], model: TrainedModel, are_inputs: bool) -> None:
        if sum(map(len, parts)):
            is_shadow = not _is_current(model, self.store.published())
            self._add("predictions", _stamped(pa.concat_tables(parts), model, time.time(), are_inputs, is_shadow))

    def add_backfilled(self, table: pa.Table, model: TrainedModel) -> None:
        """These count only for rows that got no prediction at the time, since a backfill may know more."""
        self.add_predictions([table.append_column("is_backfilled", to_arrow(np.ones(len(table), bool)))], model, True)

    def add_labels(self, reader: RowReader, splits: Sequence[Split], before: Manifest) -> None:
        """For `append`: the labels of training rows that are new or have changed."""
        splits = [split for split in splits if split.role == "train"]
        if not (self.key and before.model and splits):
            return
        for model in self._models_in_use(self.store.published()):
            if not (file := self.folder / f"predictions-{model.run}.arrow").exists():
                write_table(self._published_predictions(model), file)
        names = self._label_columns(reader.labelling)
        parts = (self._labels(reader.read(split, names, in_folds=False), reader.labelling) for split in splits)
        if sum(split.rows for split in splits) > MOST_BATCH_ROWS:
            parts = _only(parts, hashes_of(self.read("predictions")))
        self._add("labels", _concat([*parts]))

    def rebuild(self, labelling: Labelling, tables: FeatureTables, before: Manifest | None) -> None:
        """For a full build: takes the labels from its table, and forgets every row that has left the inputs."""
        (self._keeping_key(before, tables) if before else self)._rebuild(labelling, tables, before)

    def _keeping_key(self, before: Manifest, tables: FeatureTables) -> "PredictionLog":
        """For tables that may have other columns than the last. Its key is saved where they would not give it."""
        was, own = self.of(self.store, self.job, before.features).key, _key_of(self.job, tables)
        key = was if _can_serve(was, self.job, tables) else own
        if was != own:
            (self.folder / _KEY_FILE).write(json.dumps(key).encode())
        return replace(self, key=key)

    def _rebuild(self, labelling: Labelling, tables: FeatureTables, before: Manifest | None) -> None:
        files = [self.folder / name for name in self.folder.entries(recursive=False) if _FILE.fullmatch(name)]
        parts = [self.read("predictions", files)]
        for model in self._models_in_use(before) if before and self.key else ():
            if self.store.manifest(model.run).features.inputs.get("test") != tables.inputs.get("test"):
                parts.append(self._published_predictions(model))
        if self.key and len(predictions := self._still_counting(_concat(parts))):
            if len(predictions) > MOST_ROWS:
                predictions = predictions.take(to_arrow(np.argsort(hashes_of(predictions))[:MOST_ROWS]))
            logged, names = hashes_of(predictions), self._label_columns(labelling)
            found = (self._labels(rows, labelling) for rows in self._rows(tables, "train", names))
            labels = _concat([*_only(found, logged)])
            is_input = _among(logged, hashes_of(labels))
            for rows in self._rows(tables, "test", self.key):
                is_input |= _among(logged, self._hashes(rows.columns, rows.count))
            was_input = (numbers(predictions, "is_input") == 1) | _among(logged, hashes_of(self.read("labels", files)))
            predictions = predictions.drop_columns("is_input").append_column("is_input", to_arrow(is_input))
            self._add("predictions", predictions.filter(to_arrow(is_input | ~was_input)))
            self._add("labels", labels)
        for file in files:
            file.delete()

    def read(self, kind: str, files: Iterable[Location] | None = None) -> pa.Table:
        """All "predictions" or all "labels", oldest first."""
        if files is None:
            files = [self.folder / name for name in self.folder.entries(recursive=False) if _FILE.fullmatch(name)]
        parts = []
        for file in files:
            with suppress(FileNotFoundError, pa.ArrowInvalid):  # A build replaced it, or a power cut emptied it.
                parts += [read_table(file)] if file.name.startswith(kind) else []
        return _concat(parts)

    def _models_in_use(self, manifest: Manifest) -> list[TrainedModel]:
        models = filter(None, [manifest.model, *self.store.named().values()])
        return [*{model.run: model for model in models}.values()]

    def _still_counting(self, predictions: pa.Table) -> pa.Table:
        """A row's last prediction by a current model, and its last one by each model that is kept."""
        if not len(predictions):
            return predictions
        numbered = predictions.append_column("entry", to_arrow(np.arange(len(predictions))))
        counting = [of_current_models(numbered), *(of_model(numbered, run) for run in self.store.models())]
        entries = np.unique(np.concatenate([numbers(each, "entry") for each in counting]))
        return predictions.take(to_arrow(entries.astype(np.int64)))

    def _add(self, kind: str, table: pa.Table) -> None:
        name = f"{kind}-{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}-{secrets.token_hex(3)}.arrow"
        write_table(table, self.folder / name, sync=True)

    def _hashes(self, columns: Mapping[str, pa.Array], count: int) -> Hashes:
        """They depend on what is predicted, so that a prediction never meets the label of another target."""
        data = self.job.data
        seed = int(digest(data.target, data.positive, data.classes, data.exposure)[:15], 16)
        return hashing.seeded(seed, hashing.hash_rows([columns.get(name, pa.nulls(count)) for name in self.key]))

    def _label_columns(self, labelling: Labelling) -> list[str]:
        data = self.job.data
        return [*self.key, labelling.target.column, *filter(None, [data.weight, data.exposure])]

    def _labels(self, rows: Rows, labelling: Labelling) -> pa.Table:
        data, timing, target = self.job.data, labelling.timing, labelling.target
        columns: dict[str, Array] = {"row": self._hashes(rows.columns, rows.count)}
        columns |= {"time": timing.times(rows) / timing.ticks_per_second} if timing else {}
        for name, column in ("weight", data.weight), ("exposure", data.exposure):
            columns |= {name: rows.floats(column)} if column else {}
        table, labels = _table(columns), target.labels(rows)
        if target.classes:  # By name, since a new class changes their numbers.
            places = to_arrow(np.nan_to_num(labels).astype(np.int32), ~np.isnan(labels))
            table = table.append_column("class", texts(target.classes).take(places))
        return table.append_column("label", to_arrow(labels))

    def _rows(self, tables: FeatureTables, role: str, names: Sequence[str]) -> Iterable[Rows]:
        if role in tables.rows:
            table = PublishedTable(self.store.folder(tables.run) / role, tables.rows[role])
            for part in table.parts([name for name in names if name in table.schema.names]):
                yield Rows(len(part), dict.fromkeys(names, pa.nulls(len(part))) | columns_of(part))

    def _published_predictions(self, model: TrainedModel) -> pa.Table:
        """Those that it made for its test table."""
        tables = (manifest := self.store.manifest(model.run)).features
        if "test" not in tables.rows or not self.store.has(tables.run):
            return _concat([])
        published = PublishedTable(self.store.folder(model.run) / "predictions", tables.rows["test"])
        outputs = [name for name in published.schema.names if name.startswith(PROBABILITY)] or [PREDICTION]
        has_exposure = any(column.name == self.job.data.exposure for column in tables.columns["test"])
        exposure, share = self.job.data.exposure if has_exposure else None, sampled_share(published.rows)
        test = self._rows(tables, "test", [*self.key, *filter(None, [exposure])])
        parts = [
            self.sample_predictions(rows.columns, columns_of(part), exposure, share)
            for rows, part in zip(test, published.parts(outputs), strict=True)
        ]
        fitted = datetime.strptime(model.run[:16], "%Y%m%dT%H%M%S%z").timestamp()
        return _stamped(pa.concat_tables(parts), model, fitted, True, is_shadow=not _is_current(model, manifest))


def _naming(job: Job) -> list[str]:
    return [*dict.fromkeys(filter(None, [*job.data.naming, job.data.time]))] if job.data.has_target else []


def _key_of(job: Job, tables: FeatureTables) -> list[str]:
    """An id alone does not tell a row, since a batch's ids may start again at 0. Nor does a time."""
    key = _naming(job)
    return [*key, *_telling_columns(job, tables)[:MOST_KEY_COLUMNS]] if len(key) == 1 else key


def _telling_columns(job: Job, tables: FeatureTables) -> list[str]:
    shared = {column.name for column in tables.columns.get("test", tables.columns["train"])}
    shared -= {*job.data.with_roles, job.folds.published_as}
    inputs = (column for column in tables.columns["train"] if column.origin == "input" and "<" not in column.type)
    return sorted(column.name for column in inputs if column.name in shared)


def _can_serve(key: Sequence[str], job: Job, tables: FeatureTables) -> bool:
    return len(key) > 1 and [key[0]] == _naming(job) and set(key[1:]) <= set(_telling_columns(job, tables))


def _is_current(model: TrainedModel, manifest: Manifest) -> bool:
    return manifest.model is not None and manifest.model.run == model.run


def of_current_models(predictions: pa.Table) -> pa.Table:
    """Each row's last prediction by a model that was the current one at the time."""
    return latest(predictions.filter(to_arrow(numbers(predictions, "is_shadow") != 1)))


def of_model(predictions: pa.Table, run: str) -> pa.Table:
    """Each row's last prediction by that run's model."""
    if "model" not in predictions.column_names:
        return predictions[:0]
    return latest(predictions.filter(pc.equal(predictions["model"], text(run))))


def sampled_share(rows: int) -> float:
    return min(1, MOST_BATCH_ROWS / max(rows, 1))


def _only(parts: Iterable[pa.Table], hashes: Hashes) -> Generator[pa.Table, None, None]:
    return (part.filter(to_arrow(_among(hashes_of(part), hashes))) for part in parts)


def _stamped(table: pa.Table, model: TrainedModel, scored: float, are_inputs: bool, is_shadow: bool) -> pa.Table:
    """With what the model promised, since its run will have been pruned by the time that the labels come."""
    facts = {
        "scored": scored,
        f"validated {model.metric}": model.scores[model.metric].mean,
        "is_input": are_inputs,
        "is_shadow": is_shadow,
        "threshold": 0.5 if model.threshold is None else model.threshold,
    }
    for name, value in facts.items():
        table = table.append_column(name, to_arrow(np.full(len(table), value)))
    return table.append_column("model", pa.repeat(text(model.run), len(table)))


def _table(columns: Mapping[str, Array], kept: Array | slice = slice(None)) -> pa.Table:
    return pa.Table.from_arrays([to_arrow(values[kept]) for values in columns.values()], list(columns))


def _concat(parts: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables([_table({"row": np.empty(0, np.uint64)}), *parts], promote_options="default")


def _among(hashes: Hashes, others: Hashes) -> Array:
    return is_true(pc.is_in(to_arrow(hashes), to_arrow(others)))


def hashes_of(table: pa.Table) -> Hashes:
    return raw(table["row"].combine_chunks())


def numbers(table: pa.Table, name: str) -> Floats:
    """NaN where it is missing, as it is throughout if no file had the column."""
    return floats(table[name].combine_chunks()) if name in table.column_names else np.full(len(table), np.nan)


def latest(table: pa.Table) -> pa.Table:
    """The last entry of each row, in order of their hashes. Any other prediction counts before a backfilled one."""
    hashes = hashes_of(table)
    if "scored" in table.column_names:
        order = np.lexsort((numbers(table, "scored"), numbers(table, "is_backfilled") != 1, hashes))
    else:
        order = np.argsort(hashes, kind="stable")
    is_last = np.append(hashes[order][1:] != hashes[order][:-1], True)[: len(order)]
    return table.take(to_arrow(order[is_last]))


def write_table(table: pa.Table, file: Location, sync: bool = False) -> None:
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with file.create(sync=sync) as stream, pa.ipc.new_stream(stream, table.schema, options=options) as writer:
        writer.write_table(table)


def read_table(file: Location) -> pa.Table:
    return pa.ipc.open_stream(file.read()).read_all()
