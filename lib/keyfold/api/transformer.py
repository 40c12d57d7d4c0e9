"""The scikit-learn transformer: a job whose state is built and kept in memory."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from keyfold.api.arguments import as_sections, paths_in, take_frames, with_paths
from keyfold.api.commands import build_features
from keyfold.api.frames import data_frame
from keyfold.api.frames.columns import from_values
from keyfold.api.frames.local import Arrow, ColumnDict
from keyfold.api.frames.parts import Schema
from keyfold.config.features import family_of
from keyfold.config.job import Job
from keyfold.config.load import JobFile, JobText
from keyfold.config.patterns import folded, mentions
from keyfold.config.tables import Role
from keyfold.conversion import pickles
from keyfold.driver.reading import needed_by
from keyfold.driver.resident import ResidentState
from keyfold.driver.typed_rows import TypedRows, read_tables
from keyfold.engine.identity.fitted_rows import FittedRows
from keyfold.engine.input.rows import Columns, Rows
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.kernels.grouping import code
from keyfold.errors import InputError, InputValueError, LeakWarning, listing
from keyfold.io.inputs import Types
from keyfold.io.types import conform, decoded, is_number, plain
from keyfold.plan.plan import Plan, compile_plan
from keyfold.registry import REGISTRIES
from keyfold.store.catalog import IndexColumns
from keyfold.store.manifest import FORMAT
from keyfold.training.matrix import columns_of

_LABEL, _FOLD, _WEIGHT, _INDEX = "keyfold_y", "keyfold_fold", "keyfold_sample_weight", "keyfold_index"
_FEWEST_BY_INDEX = 10  # Rows that agree in index and values, for that alone to make them fitted rows.
_HARMLESS_SHARE = 0.05  # Of rows that may be taken for an equal one without a warning.
_NOT_FOR_A_TRANSFORMER = ("train", "test", "target", "join", "where", "columns", "labels")


class KeyFeatures(TransformerMixin, BaseEstimator):
    """Features by key, as a step of a scikit-learn pipeline. The output has the features alone.

    No row sees its own label. `fit_transform` encodes the target out of fold, and `transform` gives a row that was
    fitted on the same values again. A new row sees the fitted rows and itself, whatever else is in its batch.

    Args:
        features: As in a job file. By default, each column's frequency and, if there is a `y`, its target encoding.
            An array's columns are "x0", "x1" and so on, or just 0 and 1.
        keys, derive, folds: As in a job file.
        data: Settings of a job's `data`, such as `id`, `time`, `missing`, `positive`, `classes` and `pooled`, which
            is false here by default. Text labels are classes, and of two the last in order is the positive one.
            Numbers are a regression target, unless `classes` is true.
        tables: As in a job file, with a pandas, Polars or Arrow frame as each `path`.

    >>> import keyfold, pandas as pd
    >>> encoder = keyfold.KeyFeatures([{"count": "card"}, {"target": "card", "smoothing": 0}])
    >>> encoder = encoder.fit(pd.DataFrame({"card": list("aaaab")}), [1, 0, 0, 0, 1]).set_output(transform="pandas")
    >>> encoder.transform(pd.DataFrame({"card": ["a", "new"]}))
       card_count  card_target
    0         5.0         0.25
    1         1.0         0.40
    """

    # scikit-learn takes a `sample_weight` in the signature as a promise that a weight of 2 equals a repeated row. Out
    # of fold it cannot, since the copy may fall in another fold. So it is declared as metadata, as a Pipeline's is.
    __metadata_request__fit: ClassVar = {"sample_weight": None}

    def __init__(
        self,
        features: Sequence[Mapping[str, Any]] | None = None,
        *,
        keys: Mapping[str, Any] | None = None,
        derive: Mapping[str, str] | None = None,
        folds: Mapping[str, Any] | None = None,
        data: Mapping[str, Any] | None = None,
        tables: Mapping[str, Any] | None = None,
    ) -> None:
        self.features, self.keys, self.derive = features, keys, derive
        self.folds, self.data, self.tables = folds, data, tables

    def fit(self, X: Any, y: ArrayLike | None = None, **params: ArrayLike | None) -> Self:
        """Builds the state in memory. `sample_weight=` weights the labels in target encodings, and changes no count."""
        with _as_value_errors():
            self._fit(X, y, **params)
        return self

    def fit_transform(self, X: Any, y: ArrayLike | None = None, **params: ArrayLike | None) -> NDArray[Any]:
        """Fits, and returns the rows' features, with target encodings out of fold."""
        return _matrix(self.fit(X, y, **params)._fitted_features)

    def transform(self, X: Any) -> NDArray[Any]:
        """The features of any rows. Those that were fitted on get what `fit_transform` gave them."""
        check_is_fitted(self)
        table = self._table(X, self._state.plan.job, reset=False)
        if absent := [name for name in self._needed if name not in table.column_names]:
            raise InputValueError(f"X lacks the index levels {listing(absent)}, which the features need.")
        if self._first_fit and (
            made := pickles.features_if_fitted(self._first_fit, table, self._needed, build_features)
        ):
            return _matrix(made)
        with _as_value_errors():
            typed = self._state.typed(table.select(self._needed), "test", "X")
        places = self._places(table, typed, X) if self._indexes else np.full(len(table), -1)
        is_fitted, is_new = places >= 0, places < 0
        if is_fitted.all():
            return _matrix(self._fitted_features.take(places))
        asking = typed.where(is_new)
        new = _matrix(self._features_among(self._state.ask(asking, self._state.identified(asking, "test")).columns))
        if not is_fitted.any():
            return new
        matrix = np.empty((len(table), new.shape[1]), new.dtype, order="F")
        matrix[is_new], matrix[is_fitted] = new, _matrix(self._fitted_features.take(places[is_fitted]))
        return matrix

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """The features' names. They follow from the definitions, whatever the columns are called later."""
        check_is_fitted(self)
        if input_features is not None:
            given = np.asarray(input_features, object)
            if not np.array_equal(getattr(self, "feature_names_in_", given), given):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(given) != self.n_features_in_:
                raise ValueError(f"input_features should have length equal to {self.n_features_in_}, not {len(given)}")
        return np.asarray(self._fitted_features.column_names, object)

    def __getstate__(self) -> dict[str, Any]:
        """What was fitted is stored data, so it goes in plain values."""
        if not self.__sklearn_is_fitted__():  # A search may fit it in another process, which needs the plug-ins.
            return super().__getstate__() | {"_registries": REGISTRIES}
        indexes = {name: (rows.columns.model_dump(), rows.index) for name, rows in self._indexes.items()}
        return super().__getstate__() | {"_format": FORMAT, "_state": self._state.stored(), "_indexes": indexes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state.pop("_registries", None)
        if (version := state.pop("_format", None)) and version > FORMAT:
            raise InputError(
                f"this KeyFeatures is in format {version}, and this keyfold reads up to {FORMAT}. Upgrade."
            )
        if "_state" in state:
            state = state if version else pickles.upgraded(state)
            indexes = {
                name: FittedRows(IndexColumns(**each), index) for name, (each, index) in state["_indexes"].items()
            }
            state = state | {"_state": ResidentState.restored(state["_state"]), "_indexes": indexes}
        super().__setstate__({"tables": None} | state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted_features")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _fit(self, X: Any, y: ArrayLike | None, sample_weight: ArrayLike | None = None) -> None:
        for name in "_fitted_features", "_state":  # A fit that fails leaves no mixture of two.
            self.__dict__.pop(name, None)
        self._first_fit: dict[str, Any] | None = None  # See `pickles.features_if_fitted`.
        check_consistent_length(X, y)
        encodes = self.features is None or any(family_of(entry) == "target" for entry in self.features)
        called = self._name_in_sql(X, y)
        labels = _labels(y) if y is not None and (encodes or called) else None
        job_file, frames = self._job(labels, called or _LABEL, is_weighted=sample_weight is not None)
        job = job_file.job
        table = self._table(X, job, reset=True)
        if not len(table):
            raise InputValueError("X is empty. Give it at least one row.")
        # With no column that the job names, all are kept, so that the error can offer the nearest.
        self._needed = list(filter(needed_by(job), table.column_names)) or table.column_names
        rows = table.select(self._needed)
        if labels is not None:
            rows = rows.append_column(called or _LABEL, labels)
        if sample_weight is not None:
            rows = rows.append_column(_WEIGHT, _weights(sample_weight, len(rows)))

        others = {role: (frame.table(Schema({}, job, role)), frame.called) for role, frame in frames.items()}
        typed = read_tables(job, {"train": (rows, "X"), **others})
        self._types: Types = {field.name: plain(field.type) for field in table.schema}
        plan = self._compiled(job_file, {role: each.types for role, each in typed.items()})
        empty, roles = ResidentState.of_one_build(plan, {}, {}), ("train", *plan.tables[:-1])
        given = {role: empty.identified(typed[role], role) for role in roles}
        once = {role: empty.held.counted_once(given[role], role, typed[role].called) for role in roles}
        state, made = ResidentState.built(plan, {role: typed[role].where(kept).columns for role, kept in once.items()})
        if not state.plan.features:
            raise InputValueError("features: there are none, so the output would be empty. Add some.")
        self._state = state
        self._index(table, typed["train"], X)
        features = self._features_among(made.columns)
        if not once["train"].all():  # A row that came again gets the features of the one that counts.
            ids = code(given["train"].rows.columns[str(job.data.id)]).codes
            features = features.take(np.argsort(ids[once["train"]])[np.unique(ids, return_inverse=True)[1]])
        self._fitted_features = features

    def _name_in_sql(self, X: Any, y: Any) -> str | None:
        """What a condition calls the label, if one reads it: "y" or its own name, unless a column of X has that."""
        sections = [s for s in (*(self.features or ()), *(self.tables or {}).values()) if isinstance(s, Mapping)]
        on_own_rows = [section for section in sections if section.get("path") is None]
        texts = [str(sql) for each in on_own_rows for sql in (each.get("where"), *(each.get("derive") or {}).values())]
        taken = {*map(folded, frame.names)} if (frame := data_frame(X, "X")) else set()
        names = (name for name in (getattr(y, "name", None), "y") if isinstance(name, str) and name)
        return next(
            (name for name in names if folded(name) not in taken and any(mentions(t, name) for t in texts)), None
        )

    def _compiled(self, job_file: JobFile, types: dict[Role, Types]) -> Plan:
        plan = compile_plan(job_file, types)
        if job_file.faults.lines:  # A mistyped name may be meant for a column that no other entry uses.
            job_file.faults.lines.clear()
            compile_plan(job_file, types | {"train": self._types | types["train"]})
        job_file.faults.raise_any()
        return plan

    def _features_among(self, columns: Columns) -> pa.Table:
        return pa.table({feature.name: decoded(columns[feature.name]) for feature in self._state.plan.features})

    def _index(self, table: pa.Table, typed: TypedRows, X: Any) -> None:
        (rows, times), own = self._comparable(table, typed), self._state.held.columns[OWN_TABLE]
        spelled = {folded(name): name for name in rows.columns}
        id_, version = spelled.get(folded(own.id or "")), spelled.get(folded(own.version or ""))
        needed = [spelled[folded(name)] for name in own.needed] if id_ else [*rows.columns]
        others = [name for name in rows.columns if name not in (id_, *needed)]
        columns = IndexColumns(id=id_, version=version, needed=needed, others=others)
        self._indexes = {"rows": (fitted := FittedRows.of(columns, rows, times))}
        if not id_ and fitted.is_repeated.any() and (index := _index_of(X)) and X.index.is_unique:
            with_index = Rows(rows.count, rows.columns | {_INDEX: index})
            self._indexes["by index"] = FittedRows.of(IndexColumns(id=_INDEX, needed=needed), with_index)
        if not id_ and len(self._needed) < len(rows.columns):
            self._indexes["needed"] = FittedRows.of(IndexColumns(id=None, needed=self._needed), rows)

    def _places(self, table: pa.Table, typed: TypedRows, X: Any) -> NDArray[np.int64]:
        """For each row, the fitted row that it is, or -1."""
        fitted, (rows, times) = self._indexes["rows"], self._comparable(table, typed)
        places = fitted.places(rows, times if fitted.columns.id else None)
        # It may be the fitted table with a change in a column that no feature reads.
        may_be_all = "needed" in self._indexes and rows.count == len(self._fitted_features) and (places < 0).any()
        if may_be_all and np.array_equal(self._indexes["needed"].places(rows), in_order := np.arange(rows.count)):
            return in_order
        if fitted.columns.id:
            return places
        # Of several equal fitted rows, a pandas index tells which is meant, and so does the order of its neighbours.
        is_guess = (places >= 0) & fitted.is_repeated[places] & ~_in_runs(places, len(self._fitted_features))
        if "by index" in self._indexes and (index := _index_of(X)):
            by_index = self._indexes["by index"].places(Rows(rows.count, rows.columns | {_INDEX: index}))
            is_told = by_index >= 0
            if is_told.sum() < max(_FEWEST_BY_INDEX, rows.count / 2):  # A new frame's index starts at 0 too.
                is_told &= places >= 0
            places, is_guess = np.where(is_told, by_index, places), is_guess & ~is_told
        if self._state.plan.out_of_fold and is_guess.sum() > _HARMLESS_SHARE * rows.count:
            warnings.warn(
                "X holds fitted rows in another order, and many are equal, so a row may get another's encoding, which "
                'holds its label. Keep the pandas index, or name an id column in data={"id": ...}.',
                LeakWarning,
                stacklevel=4,
            )
        return places

    def _comparable(self, table: pa.Table, typed: TypedRows) -> tuple[Rows, NDArray[np.int64] | None]:
        """Rows are compared by their plain columns, so a list that a feature reads is given as text."""

        def comparable(name: str, column: pa.Array) -> pa.Array:
            if pa.types.is_nested(column.type):
                return pa.array(map(repr, column.to_pylist()), pa.string()) if name in self._needed else column
            is_as_hashed = pa.types.is_dictionary(column.type) or pa.types.is_timestamp(column.type)
            return column if is_as_hashed else conform(column, plain(column.type), (), "X")

        columns = {name: comparable(name, column) for name, column in columns_of(table).items()}
        given, id_ = self._state.identified(typed, "train"), self._state.plan.job.data.id
        derived = {id_: given.rows.columns[id_]} if id_ and id_ in self._state.plan.reader.selection.derived else {}
        return Rows(len(table), columns | derived), given.times

    def _job(self, labels: pa.Array | None, called: str, is_weighted: bool) -> tuple[JobFile, dict[Role, Arrow]]:
        """The job that the parameters stand for, and the frames of its other tables."""
        data, features = {"pooled": False, **(self.data or {})}, self.features
        if refused := [name for name in _NOT_FOR_A_TRANSFORMER if name in data]:
            raise InputValueError(f"data: a transformer takes its rows from X and y. Remove {listing(refused)}.")
        if is_weighted and data.get("weight"):
            raise InputValueError('sample_weight and data["weight"] both give weights. Keep one of the two.')
        if features is None:
            features = [{"frequency": "*"}, *([] if labels is None else [{"target": "*"}])]
        if labels is None and any(family_of(entry) == "target" for entry in features):
            raise InputValueError("a target encoding requires y to be passed, but the target y is None.")
        if labels is None:
            data |= {"positive": None, "classes": False}
        elif "positive" not in data and (data.get("classes") or not is_number(labels.type)):
            classes = labels.unique().drop_null().sort()
            data |= {"positive": classes.cast(pa.string())[1].as_py(), "classes": False} if len(classes) == 2 else {}
        # With `columns` at its default, the job would name every column of X.
        data |= {"target": None if labels is None else called, "columns": []}
        data |= {"weight": _WEIGHT} if is_weighted else {}
        given = {"features": features, "keys": self.keys, "derive": self.derive, "tables": self.tables}
        sections = as_sections(given | {"data": data, "folds": {"name": _FOLD, **(self.folds or {})}})
        frames = take_frames(sections)
        joins = frames.keys() - {f"tables.{name}" for name in sections.get("tables") or ()}
        usable = {role: f for role, f in frames.items() if isinstance(f, Arrow) and role not in joins}
        if paths_in(sections) or len(usable) < len(frames):
            raise InputValueError("tables: a transformer takes each table as a frame in memory, and joins none.")
        sections["output"] = "none"
        paths = {role: role for role in ("train", *frames)}  # A job must name paths, though none is read.
        return JobText(with_paths(sections, paths), ".", "KeyFeatures").load(), usable

    def _table(self, X: Any, job: Job, reset: bool) -> pa.Table:
        """Columns are known by their place, as they are throughout scikit-learn."""
        text = set() if reset else {name for name, type_ in self._types.items() if type_ == pa.string()}
        if frame := data_frame(X, "X"):
            validate_data(self, X, skip_check_array=True, reset=reset)
            names = frame.names
            self._columns: list[str] = names if reset else self._columns
            saved = {name: pa.string() for name, was in zip(names, self._columns, strict=True) if was in text}
            table = frame.table(Schema(saved, job))
            return table.rename_columns([*self._columns, *table.column_names[len(names) :]])
        array = check_array(X, dtype=None if hasattr(X, "dtype") else object, ensure_all_finite=False, estimator=self)
        validate_data(self, array, skip_check_array=True, reset=reset)
        if reset:
            prefix = "" if any(name.isdecimal() for name in job.names()) else "x"
            self._columns = [f"{prefix}{place}" for place in range(array.shape[1])]
        columns = {name: array[:, place] for place, name in enumerate(self._columns)}
        return ColumnDict(columns, "X").table(Schema(dict.fromkeys(text, pa.string()), job))


@contextmanager
def _as_value_errors() -> Iterator[None]:
    """As scikit-learn expects them, and in its names."""
    try:
        yield
    except InputError as error:
        raise InputValueError(str(error).replace(_LABEL, "y").replace(_WEIGHT, "sample_weight")) from None


def _index_of(X: Any) -> pa.Array | None:
    if not nw.dependencies.is_pandas_dataframe(X):
        return None
    import pandas as pd

    return pa.array(pd.util.hash_pandas_object(X.index).to_numpy())


def _in_runs(places: NDArray[np.int64], fitted: int) -> NDArray[np.bool_]:
    """Whether a row stands among its neighbours as it did when it was fitted."""
    follows = np.diff(places, prepend=-1, append=fitted) == 1
    return follows[:-1] | follows[1:]


def _labels(y: Any) -> pa.Array:
    labels = from_values(column_or_1d(np.asarray(y), warn=True), "y")
    return labels.combine_chunks() if isinstance(labels, pa.ChunkedArray) else labels


def _weights(sample_weight: ArrayLike, rows: int) -> pa.Array:
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise InputValueError(f"sample_weight has the shape {weights.shape}. Give one weight for each of {rows} rows.")
    if weights.min() < 0 or not weights.any():
        raise InputValueError("sample_weight may hold no negative weight, and must hold one above zero.")
    return pa.array(weights)


def _matrix(table: pa.Table) -> NDArray[Any]:
    """float32 if every feature is, and objects if any is text or a time. Missing numbers are NaN."""
    types = set(table.schema.types)
    dtype = np.float32 if types == {pa.float32()} else np.float64 if all(map(is_number, types)) else object
    matrix = np.empty(table.shape, dtype, order="F")
    for place, column in enumerate(table.columns):
        matrix[:, place] = (
            column.cast(pa.float64(), safe=False) if pa.types.is_boolean(column.type) else column
        ).to_numpy()
    return matrix
