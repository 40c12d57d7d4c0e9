"""A LightGBM booster that takes a frame's columns by name. Importing this module imports LightGBM."""

from collections.abc import Callable, Sequence
from typing import Any

import lightgbm

from keyfold.io.arrays import Array
from keyfold.training.openmp import isolated


class NamedBooster(lightgbm.Booster):
    """LightGBM's own takes columns by position and codes categories its own way, which would be wrong in silence."""

    model_to_string = isolated(lightgbm.Booster.model_to_string)
    __setstate__ = isolated(lightgbm.Booster.__setstate__)

    @isolated
    def __init__(self, trees: str, names: Sequence[str], encode: Callable[[Any], Array]) -> None:
        super().__init__(model_str=trees)
        self._names, self._encode = list(names), encode

    def feature_name(self) -> list[str]:
        """The real names. LightGBM's files have underscores for the characters that they cannot hold."""
        return list(self._names)

    @isolated
    def predict(self, data: Any, *arguments: Any, **settings: Any) -> Any:
        return super().predict(self._encode(data), *arguments, **settings)

    def __deepcopy__(self, *_: Any) -> "NamedBooster":
        return NamedBooster(self.model_to_string(), self._names, self._encode)
