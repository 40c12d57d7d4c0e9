"""The feature families that look at a key's other rows."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from keyfold.config.durations import Duration, Window, seconds
from keyfold.config.section import NAMES_TABLES, Entry, Name, Names, OneOrMany, OptionalColumn, Section
from keyfold.errors import listing
from keyfold.registry import QUANTILE, STATISTICS, statistic_named

DEFAULT_SMOOTHING = 20.0
MAX_LAG = 1000
DEFAULT_MOST, MAX_MOST = 20, 1000  # Columns, one for each of the commonest values.


def _statistic(name: str) -> str:
    if name not in STATISTICS and not QUANTILE.fullmatch(name):
        raise ValueError(STATISTICS.unknown(name))
    return name


def _smoothing(value: Any) -> float | str:
    try:
        if value == "auto" or 0 <= (value := float(value)) < float("inf"):
            return value
    except (TypeError, ValueError):
        pass
    raise ValueError(f'this should be a number greater than or equal to 0, not "{value}"')


def _half_life(duration: str) -> str:
    if not seconds(duration):
        raise ValueError("a half-life of 0 leaves no weight. Give a length of time, such as 7d")
    return duration


Windows = Annotated[list[Window], OneOrMany]
HalfLives = Annotated[list[Annotated[Duration, AfterValidator(_half_life)]], OneOrMany]
Lags = Annotated[list[Annotated[int, Field(ge=1, le=MAX_LAG)]], OneOrMany]
Tables = Annotated[list[Name], Field(alias="from"), NAMES_TABLES, OneOrMany]


class NamedEntry(Entry):
    name: Name | None = None


class KeyedEntry(NamedEntry):
    where: Name | None = None


class SplitEntry(KeyedEntry):
    per: OptionalColumn = None
    most: int | None = Field(None, ge=1, le=MAX_MOST)

    @model_validator(mode="after")
    def _most_needs_per(self) -> Self:
        if self.most and not self.per:
            raise ValueError('"most" is how many values of "per" get a column. Add "per", or remove it')
        if self.per and self.name:
            raise ValueError('"name" is for an entry that makes one column, and "per" makes several. Remove it')
        return self


class FrequencySpec(KeyedEntry):
    frequency: Names
    window: Windows = []
    tables: Tables = []


class CountSpec(SplitEntry):
    count: Names
    window: Windows = []
    last: Lags = []
    half_life: HalfLives = []
    tables: Tables = []


class UniqueSpec(KeyedEntry):
    unique: Names
    window: Windows = []
    tables: Tables = []


class AggregateSpec(SplitEntry):
    aggregate: Names
    by: Names
    stats: Annotated[list[Annotated[str, AfterValidator(_statistic)]], Field(min_length=1), OneOrMany] = ["mean"]
    window: Windows = []
    last: Lags = []
    half_life: HalfLives = []
    tables: Tables = []

    @model_validator(mode="after")
    def _can_decay(self) -> Self:
        if self.half_life and (others := [name for name in self.stats if not statistic_named(name).decays]):
            raise ValueError(f"only sum and mean take a half-life. Move {listing(others)} to an entry without one")
        return self


class NuniqueSpec(KeyedEntry):
    nunique: Names
    by: Names
    window: Windows = []
    last: Lags = []
    tables: Tables = []


class Blend(Section):
    """A key's own mean has the weight 1 / (1 + exp(-(n - k) / f))."""

    k: float = Field(20, ge=0)
    f: float = Field(10, gt=0)


class TargetSpec(KeyedEntry):
    target: Names
    smoothing: Annotated[float | str, PlainValidator(_smoothing)] = DEFAULT_SMOOTHING
    blend: Blend | None = None
    weight: OptionalColumn = None
    noise: float = Field(0, ge=0)
    window: Windows = []
    last: Lags = []
    half_life: HalfLives = []
    stats: Annotated[list[Literal["mean", "sum", "count"]], OneOrMany] = []

    @property
    def looks_back(self) -> bool:
        return bool(self.window or self.last or self.half_life)

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.blend and self.smoothing != DEFAULT_SMOOTHING:
            raise ValueError('"blend" takes the place of "smoothing". Keep one of them')
        if self.looks_back and (self.smoothing == "auto" or self.noise):
            raise ValueError('a window has no folds to estimate "auto" from, and no use for noise. Remove it')
        if set(self.stats) - {"mean"} and not self.looks_back:
            raise ValueError('the sum and the count of labels need a window. Add one, such as "window: past"')
        return self


class PreviousSpec(KeyedEntry):
    previous: Names
    by: Names
    lag: Lags = []
    window: Windows = []
    tables: Tables = []


class LastKnownSpec(KeyedEntry):
    last_known: Names
    by: Names
    window: Windows = []
    tables: Tables = []


class SinceSpec(KeyedEntry):
    since: Names
    of: Annotated[list[Literal["previous", "first"]], Field(min_length=1), OneOrMany] = ["previous", "first"]
    lag: Lags = []
    window: Windows = []
    tables: Tables = []


class CodeSpec(NamedEntry):
    code: Names


class OneHotSpec(Entry):
    one_hot: Names
    most: int = Field(DEFAULT_MOST, ge=1, le=MAX_MOST)


class FormulaSpec(Entry):
    formula: Annotated[dict[Name, Name], Field(min_length=1)]
