"""Adds a user's statistics, functions and models to the registry. `docs/extending.md` is their manual."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from keyfold import registry
from keyfold.errors import InputError


def register_statistic(
    name: str,
    of: Callable[[float], Any],
    join: Callable[[Any, Any], Any],
    value: Callable[[Any], float | None],
) -> None:
    """Adds one of the `stats` of `aggregate`.

    `of` makes a state, which is a tuple of numbers, from one value. `join` makes one state of two, in whichever order
    they come. `value` turns a state into the feature.
    """
    from keyfold.engine.aggregates.user import UserStatistic

    if registry.QUANTILE.fullmatch(_checked(name)):
        raise InputError(f'"{name}" is the name of a quantile. Choose another name.')
    statistic = UserStatistic("statistic", name, (of, join, value))
    with statistic.running():
        statistic.fingerprint  # noqa: B018 - It is tried now, where a mistake is nearest to its cause.
    registry.STATISTICS.register(name, replace(registry.OF_A_USER, code=statistic))


def register_function(name: str, function: Callable[..., Any], returns: type | None = None) -> None:
    """Adds a function for `derive`, `where` and `formula`. It gets a NumPy array for each argument, and returns one.

    Its result's type is found by trying it, unless `returns` is float, int, bool or str.
    """
    from keyfold.io.expressions import is_built_in
    from keyfold.io.functions import RESULT_TYPES, Function

    if is_built_in(name := _checked(name).lower()):
        raise InputError(f'SQL has a function or a keyword named "{name}" already. Choose another name.')
    if not callable(function) or returns not in (None, *RESULT_TYPES):
        raise InputError(f'the function "{name}" must be callable, and `returns` one of float, int, bool and str.')
    registry.FUNCTIONS.register(name, Function("function", name, (function, returns)))


def register_model(name: str, estimator: Any, trusted: Iterable[Any] = ()) -> None:
    """Adds a `model.kind`: a scikit-learn estimator, or its class.

    `trusted` are the classes and functions of other packages that its saved models may hold.
    """
    registry.register_estimator(_checked(name), estimator, tuple(trusted))


def _checked(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(f"{name!r} cannot be registered. Give a name of letters, digits and underscores.")
    return name
