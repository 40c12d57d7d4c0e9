"""The `model` section. `docs/models.md` is its reference."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, model_validator

from keyfold.config.durations import Duration
from keyfold.config.screening import Screen
from keyfold.config.section import Name, OneOrMany, Section
from keyfold.registry import MODELS

MetricName = Literal[
    "auc",
    "gini",
    "average_precision",
    "recall_at_precision",
    "recall_at_rate",
    "logloss",
    "f1",
    "accuracy",
    "rmse",
    "rmsle",
    "mae",
    "pinball",
    "deviance",
]
Objective = Literal["squared", "squared_log", "absolute", "quantile", "poisson", "tweedie", "gamma"]
IMPORT_PATH = re.compile(r"\w+(\.\w+)+")


def _kind(name: str) -> str:
    """An import path is only looked at here. The job may be a stored one, whose code is never imported."""
    if name not in MODELS and not IMPORT_PATH.fullmatch(name):
        raise ValueError(MODELS.unknown(name))
    return name


def _typed(given: Any) -> Any:
    """A job file's scalars arrive as text, and scikit-learn takes no text for a number."""
    if isinstance(given, list):
        return list(map(_typed, given))
    if not isinstance(given, str):
        return given
    for read in int, float:
        with suppress(ValueError):
            return read(given)
    return {"true": True, "false": False}.get(given.lower(), given)


_Item = int | float | str | list[int]
Value = Annotated[bool | int | float | str | list[_Item] | dict[str, int | float] | None, BeforeValidator(_typed)]


def _word_for(setting: str) -> BeforeValidator:
    """Lets one word stand for a whole section, as `members: [ridge]` does for `members: [{kind: ridge}]`."""
    return BeforeValidator(lambda given: {setting: given} if isinstance(given, str) else given)


class Imbalance(Section):
    method: Literal["weights", "under", "over", "smote"] = "weights"
    rate: float = Field(0.5, gt=0, le=0.5)  # The rare class's share of the fitted rows.


class Range(Section):
    """The values that a search may try for one parameter."""

    values: list[Value] = []
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False

    @model_validator(mode="before")
    @classmethod
    def _a_list_gives_the_values(cls, given: Any) -> Any:
        return {"values": given} if isinstance(given, list) else given

    @model_validator(mode="after")
    def _has_values_or_ends(self) -> Self:
        if self.values and self.low is None and self.high is None:
            return self
        if self.values or self.low is None or self.high is None or self.low >= self.high:
            raise ValueError('give a list of values, or a "low" and a greater "high"')
        if self.log and self.low <= 0:
            raise ValueError('"log" needs a "low" above 0')
        return self


class Tune(Section):
    search: Literal["bayesian", "random", "grid"] = "bayesian"
    trials: int = Field(20, ge=1, le=10_000)  # For each search.
    time: Duration | None = None  # For all searches together.
    space: dict[Name, Range] = {}

    @model_validator(mode="after")
    def _a_grid_has_lists(self) -> Self:
        if self.search == "grid" and not (self.space and all(choices.values for choices in self.space.values())):
            raise ValueError('a grid needs "space", with a list of values for each parameter')
        return self


class Recipe(Section):
    """One model: the whole section's, or a member's."""

    kind: Annotated[str, AfterValidator(_kind)] = "lightgbm"
    params: dict[Name, Value] = {}
    objective: Objective | None = None
    members: Annotated[list[Annotated["Recipe", _word_for("kind")]], OneOrMany] = []
    imbalance: Annotated[Imbalance | None, _word_for("method")] = None
    tune: Annotated[Tune | None, _word_for("search")] = None

    def passed_to(self, member: "Recipe") -> "Recipe":
        """The member, with this one's `imbalance` unless it has its own."""
        return member.model_copy(update={"imbalance": member.imbalance or self.imbalance})

    @property
    def combines(self) -> bool:
        return self.kind in MODELS and MODELS[self.kind].members != (0, 0)

    @model_validator(mode="after")
    def _settings_go_with_their_kind(self) -> Self:
        fewest, most = MODELS[self.kind].members if self.kind in MODELS else (0, 0)
        if self.members and not most:
            raise ValueError(f'{self.kind} has no "members". Add "kind: average" or "kind: stack"')
        if not fewest <= len(self.members) <= most:
            raise ValueError(f'{self.kind} takes from {fewest} to {most} "members"')
        if self.members and (self.params or self.tune):
            raise ValueError(f'"params" and "tune" belong to the members of {self.kind}. Move them there')
        return self


class Model(Recipe):
    metric: MetricName | None = None
    tweedie_power: float = Field(1.5, gt=1, lt=2)
    quantile: float | None = Field(None, gt=0, lt=1, description="The quantile to predict, such as 0.9.")
    precision: float | None = Field(None, gt=0, le=1, description="The precision at which recall is measured.")
    alert_rate: float | None = Field(None, gt=0, lt=1, description="The share of rows that may be flagged.")
    where: Name | None = Field(None, description="A SQL condition for the rows to fit on and validate.")
    drop: Annotated[list[Name], OneOrMany] = []
    categories: Annotated[list[Name], OneOrMany] = []
    texts: Annotated[list[Name], OneOrMany] = Field([], description="Text columns to score by their words.")
    screen: Screen = Screen()
    max_rounds: int = Field(2000, ge=1)
    memory: ByteSize | None = Field(None, gt=0)
    seed: int = Field(0, ge=0, lt=2**31)

    @model_validator(mode="after")
    def _levels_go_with_their_metric(self) -> Self:
        if self.precision and self.alert_rate:
            raise ValueError('give "precision" or "alert_rate", not both')
        for setting, metric in ("precision", "recall_at_precision"), ("alert_rate", "recall_at_rate"):
            if getattr(self, setting) and self.metric not in (None, metric):
                raise ValueError(f'"{setting}" is for "metric: {metric}". Set that, or leave it out')
        if self.quantile and self.objective not in (None, "quantile") and self.metric != "pinball":
            raise ValueError('"quantile" is for "objective: quantile". Set that, or leave it out')
        return self
