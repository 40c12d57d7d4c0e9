"""A chart's geometry. The template draws it as SVG, and leaves all text to the browser and its fonts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from keyfold.engine.kernels.kernel import Floats
from keyfold.report import wording

LEFT, RIGHT, TOP, BOTTOM = 58, 324, 10, 204  # The plot, within a picture of 340 by 246.
MOST_POINTS = 200


@dataclass(frozen=True)
class Axis:
    """From one round number to another."""

    label: str
    ticks: Floats
    is_share: bool = False
    names: Sequence[str] = ()  # For an axis of bins, which stand at 0, 1, 2 and so on.

    @classmethod
    def around(cls, label: str, *values: ArrayLike, is_share: bool = False, whole: bool = False) -> "Axis":
        known = np.concatenate([np.ravel(each) for each in values]).astype(float)
        known = known[np.isfinite(known)]
        low, high = (known.min(), known.max()) if len(known) else (0.0, 1.0)
        if high - low <= 1e-4 * abs(high):  # Marks would need more digits than they have room for.
            low, high = (low - abs(low) / 1000, high + abs(high) / 1000) if high else (0.0, 1.0)
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = max(next(n * power for n in (1, 2, 5, 10) if (high - low) / (n * power) <= 5.001), whole)
        return cls(label, np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1) * step, is_share)

    def places(self, values: ArrayLike, start: float, end: float) -> Floats:
        return np.interp(np.asarray(values, float), self.ticks[[0, -1]], [start, end])

    def marks(self, start: float, end: float) -> list[tuple[float, str]]:
        if self.names:
            return list(zip(self.places(np.arange(len(self.names)), start, end).round(1), self.names, strict=True))
        largest = np.abs(self.ticks).max()
        units = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")]
        unit, sign = (0.01, "%") if self.is_share else next((u for u in units if largest >= 5 * u[0]), (1, ""))
        words = [wording.number(tick / unit, 6) + sign if tick else "0" for tick in self.ticks]
        return list(zip(self.places(self.ticks, start, end).round(1), words, strict=True))


@dataclass(frozen=True)
class Series:
    name: str  # For the legend, which leaves out a series with no name.
    x: ArrayLike
    y: ArrayLike
    form: Literal["line", "dotted line", "dots", "guide", "point", "area", "bars"] = "line"
    colour: int = 0


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]

    def points(self, series: Series) -> list[str]:
        """Those that the eye can tell apart, evenly spaced along the line."""
        x, y = self.x.places(series.x, LEFT, RIGHT), self.y.places(series.y, BOTTOM, TOP)
        x, y = x[known := ~np.isnan(x + y)], y[known]
        if len(x) > MOST_POINTS:
            length = np.concatenate([[0], np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y)))])
            reached = np.searchsorted(length, np.linspace(0, length[-1], MOST_POINTS))
            kept = np.union1d(reached, np.maximum(reached - 1, 0))  # With the start of a long stretch, too.
            x, y = x[kept], y[kept]
        return [f"{across:.1f},{up:.1f}" for across, up in zip(x.tolist(), y.tolist(), strict=True)]
