"""The `model.screen` section."""

from typing import Annotated, Literal

from pydantic import Field

from keyfold.config.section import Name, OneOrMany, Section

CheckName = Literal["constant", "missing", "adversarial", "time", "chi_square", "importance", "correlated"]
Checks = Annotated[list[CheckName], OneOrMany]


class Screen(Section):
    flag: Checks = ["constant", "missing", "adversarial", "time", "correlated"]
    drop: Checks = []
    keep: Annotated[list[Name], OneOrMany] = []
    max_same: float = Field(0.999, gt=0, le=1)
    max_missing: float = Field(0.99, gt=0, le=1)
    max_drift: float = Field(0.75, gt=0.5, le=1)
    max_p: float = Field(0.05, gt=0, lt=1)
    min_gain: float = Field(1.5, ge=0)
    max_correlation: float = Field(0.99, gt=0, le=1)
