"""The libraries that keyfold does not always bring."""

import importlib
from importlib.util import find_spec
from typing import Any

from keyfold.errors import InputError


def lacking(name: str) -> str | None:
    return None if find_spec(name) else f"{name} is not installed. Run `pip install 'keyfold[{name}]'`."


def extra(name: str) -> Any:
    if problem := lacking(name):
        raise InputError(problem)
    return importlib.import_module(name)
