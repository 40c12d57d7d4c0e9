"""Runs the code that a job names: its `plugins`, and the estimators that its `model` gives by import path."""

import functools
import importlib
import os
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from keyfold.config.faults import Faults
from keyfold.config.model import IMPORT_PATH
from keyfold.config.section import items_of
from keyfold.errors import InputError
from keyfold.registry import REGISTRIES, described, register_estimator

_IS_PLUGIN = "__keyfold_plugin__"


def import_code(settings: Mapping[str, Any], folder: str, faults: Faults) -> None:
    """`settings` are not validated yet, since that needs what the code registers. They never come from a stored run."""
    modules: list[ModuleType] = []
    for number, plugin in enumerate(items_of(settings.get("plugins"))):
        if isinstance(plugin, str):
            with _reported(f"plugins[{number}]", plugin, "Check its name, and that Python can run it.", faults):
                modules.append(_imported(plugin, folder, tuple(modules)))
    for place, path in _estimator_paths("model", settings.get("model")):
        with _reported(place, path, "Check the path. Install its package, or name its file in `plugins`.", faults):
            register_estimator(path, pkgutil.resolve_name(path))


def is_file(plugin: Any) -> bool:
    """Any other is the name of a module."""
    return isinstance(plugin, str) and plugin.endswith(".py")


def from_working_folder(plugins: Any) -> list[Any]:
    """As a caller gave them, with each file's path made absolute."""
    return [os.path.abspath(each) if is_file(each) else each for each in items_of(plugins or [])]


def _estimator_paths(place: str, recipe: Any) -> Iterator[tuple[str, str]]:
    kind = recipe.get("kind") if isinstance(recipe, dict) else recipe
    if isinstance(kind, str) and IMPORT_PATH.fullmatch(kind):
        yield f"{place}.kind", kind
    for number, member in enumerate(items_of(recipe.get("members")) if isinstance(recipe, dict) else ()):
        yield from _estimator_paths(f"{place}.members[{number}]", member)


@contextmanager
def _reported(place: str, name: str, remedy: str, faults: Faults) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        said = str(error) if isinstance(error, InputError) else f"{described(error)}. {remedy}"
        faults.add(place, f'"{name}" cannot be imported. {said}')
        raise faults.error() from error


def _imported(plugin: str, folder: str, earlier: tuple[ModuleType, ...]) -> ModuleType:
    import cloudpickle

    if is_file(plugin):
        path = Path(folder, plugin).absolute()
        module, entries = _run(path, path.read_bytes(), earlier)
        # Another job's plug-in may have taken the same names since this one was run.
        sys.modules[module.__name__] = module
        for registry, added in zip(REGISTRIES, entries, strict=True):
            registry.update(added)
    else:
        module = importlib.import_module(plugin)
    cloudpickle.register_pickle_by_value(module)  # Executors then need no copy of it.
    return module


@functools.cache
def _run(path: Path, source: bytes, earlier: tuple[ModuleType, ...]) -> tuple[ModuleType, list[dict[str, Any]]]:
    """A file's module, and what it added to each registry. It runs again only if it or an earlier plug-in changed."""
    module, before = ModuleType(_module_name(path)), [dict(registry) for registry in REGISTRIES]
    vars(module).update({"__file__": str(path), _IS_PLUGIN: True})
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return module, [
        {name: entry for name, entry in registry.items() if entry is not was.get(name)}
        for registry, was in zip(REGISTRIES, before, strict=True)
    ]


def _module_name(path: Path) -> str:
    """The file's own, unless that would hide another module, as `statistics.py` would."""
    name = path.stem.replace(".", "_")
    if hasattr(sys.modules.get(name), _IS_PLUGIN):
        return name
    other = find_spec(name)
    return name if other is None or Path(other.origin or "").resolve() == path.resolve() else f"{name}_plugin"
