"""The `model` section."""

from typing import Annotated, Literal

from pydantic import Field

from keyfold.config.section import Name, OneOrMany, Section

MetricName = Literal["auc", "gini", "logloss", "rmse", "mae"]


class Model(Section):
    metric: MetricName | None = None
    drop: Annotated[list[Name], OneOrMany] = []
    categories: Annotated[list[Name], OneOrMany] = []
    max_rounds: int = Field(2000, ge=1)
    seed: int = Field(0, ge=0, lt=2**31)
    params: dict[Name, bool | int | float | str | list[int | float | str]] = {}
