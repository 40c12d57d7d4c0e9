"""The feature families that combine or rescale a row's own numbers."""

import math
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator

from keyfold.config.section import Entry, Name, Names, OneOrMany

RowStatistic = Literal["sum", "mean", "min", "max", "std", "skew", "kurtosis", "median", "missing"]


def _filling(value: Any) -> float | str:
    with suppress(TypeError, ValueError):
        if value == "mean" or math.isfinite(value := float(value)):
            return value
    raise ValueError(f'this should be "mean" or a number, not "{value}"')


class AcrossSpec(Entry):
    across: Names
    stats: Annotated[list[RowStatistic], Field(min_length=1), OneOrMany] = ["mean"]
    name: Name | None = None


class ProductsSpec(Entry):
    products: Names
    times: Annotated[list[Name], OneOrMany] = []


class SquaresSpec(Entry):
    squares: Names


class ScaleSpec(Entry):
    scale: Names


class FillSpec(Entry):
    fill: Names
    value: Annotated[float | str, PlainValidator(_filling)] = "mean"


class PcaSpec(Entry):
    pca: Names
    components: int | None = Field(None, ge=1)
    scaled: bool = True
    name: Name | None = None
