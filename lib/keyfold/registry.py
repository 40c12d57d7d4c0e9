"""All that a job can name: statistics, functions, feature families, input formats and models.

keyfold's own are registered here by import path, so a module is imported only when a job needs it. A user's are added
by `api/extending.py`, with their code.
"""

import pickle
import pkgutil
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

from keyfold.errors import InputError, suggest

Entry = TypeVar("Entry")


class _UnpicklableError(InputError, pickle.PicklingError):
    """pyspark lets only this kind through as it is."""


class Code:
    """What a user registered. It is pickled by value, so it works in a process that never registered it."""

    def __init__(self, noun: str, name: str, content: Any) -> None:
        self.name, self.called, self.token = name, f'the {noun} "{name}"', uuid.uuid4().hex
        self.__dict__["content"] = content

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and other.token == self.token

    def __hash__(self) -> int:
        return hash(self.token)

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__ | {"_pickled": self._pickled}
        state.pop("content", None)
        return state

    @cached_property
    def _pickled(self) -> bytes:
        import cloudpickle

        with self.blamed("cannot be sent to another process", _UnpicklableError):
            return cloudpickle.dumps(self.content)

    @cached_property
    def content(self) -> Any:
        """Unpickled on first use, so that a library which an executor lacks is reported as bad input is."""
        with self.blamed("cannot be loaded in this process"):
            return pickle.loads(self._pickled)

    @contextmanager
    def blamed(self, what: str = "failed", error_type: type[InputError] = InputError) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise error_type(f"{self.called} {what}: {described(error)}. Mend its code.") from error


def first_words(error: BaseException) -> str:
    """What another library's error says, cut to fit within a sentence."""
    return str(error).strip().partition("\n")[0][:300].rstrip(" .")


def described(error: BaseException) -> str:
    return ": ".join(filter(None, [type(error).__name__, first_words(error)]))


class Registry(dict[str, Entry]):
    def __init__(self, noun: str, **own: Entry) -> None:
        super().__init__(own)
        self.noun, self.own = noun, own

    def register(self, name: str, entry: Entry) -> None:
        """It replaces what a user registered under that name before, as when a notebook's cell is run again."""
        if name in self.own:
            raise InputError(f'keyfold has a {self.noun} named "{name}" already. Choose another name.')
        self[name] = entry

    def unknown(self, name: str) -> str:
        return f'no {self.noun} named "{name}". {how_to_register(self.noun)} {suggest(name, self)}'

    def added(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self.items() if name not in self.own}

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickled, it is that process's own registry, to which the user's entries are added."""
        return _registry_of, (self.noun,), None, None, iter(self.added().items())


def _registry_of(noun: str) -> Registry[Any]:
    return next(registry for registry in REGISTRIES if registry.noun == noun)


def how_to_register(noun: str) -> str:
    return f"If it is your own, name its file in `plugins` or plugins=, or call keyfold.register_{noun}."


def imported(path: str) -> Any:
    """What an entry names, as `module:attribute` within keyfold."""
    return pkgutil.resolve_name(f"keyfold.{path}")


@dataclass(frozen=True)
class Statistic:
    """One of the `stats` of `aggregate`."""

    feature: str  # The function that makes its feature.
    takes: Literal["numbers", "numbers and times", "any type"] = "numbers"
    decays: bool = False  # Whether it takes a half-life.
    is_relative: bool = False  # Whether it compares the asking row's own value.
    needs_time: bool = False
    code: Any = None


QUANTILE = re.compile(r"q(\d{1,2}(\.\d+)?)")
_AGGREGATE, _DISTRIBUTION = "features.by_key.aggregate", "features.by_key.distribution"
STATISTICS = Registry(
    "statistic",
    **dict.fromkeys(["sum", "mean"], Statistic(f"{_AGGREGATE}:moment", decays=True)),
    std=Statistic(f"{_AGGREGATE}:moment"),
    **dict.fromkeys(["min", "max"], Statistic(f"{_AGGREGATE}:extreme", "numbers and times")),
    **dict.fromkeys(["difference", "ratio", "zscore"], Statistic(f"{_AGGREGATE}:relative", is_relative=True)),
    skew=Statistic(f"{_AGGREGATE}:skew"),
    slope=Statistic(f"{_AGGREGATE}:slope", needs_time=True),
    first=Statistic("features.by_key.first:first", "any type", needs_time=True),
    mode=Statistic(f"{_DISTRIBUTION}:mode", "any type"),
    entropy=Statistic(f"{_DISTRIBUTION}:entropy", "any type"),
    **dict.fromkeys(["median", "q90"], Statistic(f"{_DISTRIBUTION}:quantile")),
)
OF_A_USER = Statistic(f"{_AGGREGATE}:of_a_user")


def statistic_named(name: str) -> Statistic:
    return STATISTICS["q90" if QUANTILE.fullmatch(name) else name]


FUNCTIONS = Registry[Any]("function")  # Beside DuckDB's.


@dataclass(frozen=True)
class Family:
    """An entry of `features` starts with its name."""

    spec: str  # The model of its settings.
    expand: str  # The function that turns those into features.
    uses_features: bool = False  # As keys and columns. A global statistic is taken before any feature is.
    pools: bool = True  # Whether `data.pooled` can change its values.


def _by_key(spec: str, expand: str, pools: bool = True) -> Family:
    return Family(f"config.by_key:{spec}", f"features.{expand}", uses_features=True, pools=pools)


FAMILIES = Registry(
    "feature family",
    frequency=_by_key("FrequencySpec", "by_key.count:expand_frequency"),
    count=_by_key("CountSpec", "by_key.count:expand_count"),
    unique=_by_key("UniqueSpec", "by_key.count:expand_unique"),
    aggregate=_by_key("AggregateSpec", "by_key.aggregate:expand"),
    nunique=_by_key("NuniqueSpec", "by_key.nunique:expand"),
    target=_by_key("TargetSpec", "by_key.target:expand", pools=False),
    previous=_by_key("PreviousSpec", "by_time.lags:expand_previous", pools=False),
    last_known=_by_key("LastKnownSpec", "by_time.lags:expand_last_known", pools=False),
    since=_by_key("SinceSpec", "by_time.lags:expand_since", pools=False),
    code=Family("config.by_key:CodeSpec", "features.by_key.codes:expand_code"),
    one_hot=Family("config.by_key:OneHotSpec", "features.by_key.codes:expand_one_hot"),
    formula=_by_key("FormulaSpec", "by_row.formula:expand", pools=False),
    across=Family("config.by_row:AcrossSpec", "features.by_row.across:expand", pools=False),
    products=Family("config.by_row:ProductsSpec", "features.by_row.products:expand_products", pools=False),
    squares=Family("config.by_row:SquaresSpec", "features.by_row.products:expand_squares", pools=False),
    scale=Family("config.by_row:ScaleSpec", "features.by_row.scaling:expand_scale"),
    fill=Family("config.by_row:FillSpec", "features.by_row.scaling:expand_fill"),
    pca=Family("config.by_row:PcaSpec", "features.by_row.pca:expand"),
    pair=Family("config.pair:PairSpec", "features.pair:expand"),
)


@dataclass(frozen=True)
class Format:
    endings: tuple[str, ...]  # Of its files' names. A file with another ending is told by its first bytes.
    read: str | None = None  # The function that gives a file's rows, for a copy in parquet.
    is_text: bool = False  # Whether its values get their types from keyfold.


COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_JSON_LINES = tuple(ending + packed for ending in (".jsonl", ".ndjson", ".json") for packed in ("", *COMPRESSED))
FORMATS = Registry(
    "format",
    parquet=Format((".parquet", ".pq")),
    csv=Format((".csv", ".tsv", ".csv.gz"), is_text=True),
    json_lines=Format(_JSON_LINES, "io.json_lines:read", is_text=True),
    orc=Format((".orc",), "io.orc:read"),
)


@dataclass(frozen=True)
class ModelKind:
    learner: str
    fitted: str  # The class, in the learner's module, that its models are saved as.
    members: tuple[int, int] = (0, 0)  # How few and how many models it combines.
    extra: str | None = None  # The library that it needs, if keyfold does not always bring that.
    code: Any = None


MOST_MEMBERS = 20
_SCIKIT = ("random_forest", "linear", "ridge", "logistic", "naive_bayes", "qda", "svm", "neural_network")
_LEARNERS = "training.learners"
ANY_ESTIMATOR = ModelKind(f"{_LEARNERS}.any_estimator:AnyEstimator", "EstimatorModel")
MODELS = Registry(
    "model",
    lightgbm=ModelKind(f"{_LEARNERS}.with_lightgbm:LightGBM", "LightGBMTrees"),
    xgboost=ModelKind(f"{_LEARNERS}.with_xgboost:XGBoost", "XGBoostTrees", extra="xgboost"),
    catboost=ModelKind(f"{_LEARNERS}.with_catboost:CatBoost", "CatBoostTrees", extra="catboost"),
    **dict.fromkeys(_SCIKIT, ModelKind(f"{_LEARNERS}.with_sklearn:Scikit", "ScikitModel")),
    per_column=ModelKind(f"{_LEARNERS}.combining:PerColumn", "Blend", members=(0, 1)),
    two_stage=ModelKind(f"{_LEARNERS}.two_stage:TwoStage", "Product", members=(0, 2)),
    average=ModelKind(f"{_LEARNERS}.combining:Average", "Blend", members=(2, MOST_MEMBERS)),
    stack=ModelKind(f"{_LEARNERS}.combining:Stack", "Blend", members=(2, MOST_MEMBERS)),
)
REGISTRIES: tuple[Registry[Any], ...] = (STATISTICS, FUNCTIONS, FAMILIES, FORMATS, MODELS)


def model_kind(name: str) -> ModelKind:
    """An import path is registered by the job file or the call that names it, and never by a stored run."""
    if name not in MODELS:
        raise InputError(
            f'the stored model is a "{name}", and keyfold imports no code that a stored run names. Pass the job file, '
            f'or model={{"kind": "{name}"}} with any plugins= that it needs.'
        )
    return MODELS[name]


def register_estimator(name: str, estimator: Any, trusted: tuple[Any, ...] = ()) -> None:
    """Its models may hold `trusted`, and the classes beside its own. A notebook's are too many to take along."""
    owner = estimator if isinstance(estimator, type) else type(estimator)
    if not callable(getattr(owner, "fit", None)):
        raise InputError(f'the model "{name}" is no scikit-learn estimator, as it has no `fit`. Name one.')
    beside = vars(sys.modules[owner.__module__]).values() if owner.__module__ != "__main__" else ()
    classes = [part for part in beside if isinstance(part, type) and part.__module__ == owner.__module__]
    code = Code("model", name, (estimator, (owner, *classes, *trusted)))
    MODELS.register(name, replace(ANY_ESTIMATOR, code=code))
