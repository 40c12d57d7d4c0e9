"""Whether the installed libraries can be trusted with a stored model. It is light, so that `refresh` may ask."""

import importlib
import importlib.metadata
import io
import json
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from keyfold.errors import InputError
from keyfold.io.location import Location

Versions = Mapping[str, str]  # By the name of each library that fitted a part of a model.


@dataclass(frozen=True)
class _Library:
    name: str
    module: str
    suffix: str  # Of its models' files.
    parts: int  # How many leading numbers of a version can change what such a file means.
    reads_older: bool = True

    def installed(self) -> str:
        if self.module in sys.modules or self.name == "xgboost":  # That one is distributed under several names.
            return importlib.import_module(self.module).__version__
        return importlib.metadata.version(self.name)

    def reads(self, version: str) -> bool:
        if not find_spec(self.module):  # That is reported by whoever needs it.
            return True
        fitted, installed = (list(map(int, re.findall(r"\d+", v)[: self.parts])) for v in (version, self.installed()))
        return fitted == installed or (fitted < installed and self.reads_older)


_LIBRARIES = {
    library.name: library
    for library in (
        _Library("lightgbm", "lightgbm", "lightgbm.txt", parts=1),
        _Library("xgboost", "xgboost", "xgboost.ubj", parts=2),  # 3.0 misreads the intercept of 3.1, in silence.
        _Library("catboost", "catboost", "catboost.cbm", parts=2),
        _Library("scikit-learn", "sklearn", "skops", parts=2, reads_older=False),  # It saves private attributes.
    )
}


def installed_for(model: Any) -> dict[str, str]:
    """The versions to record for a model that was just fitted, as `saving.save` returned it."""
    return {library.name: library.installed() for library, _ in _files(model)}


def fitted_with(saved: Mapping[str, Any], folder: Location) -> Versions:
    """From the content of `model.json`. Where that has no record, as much as the libraries' own files tell."""
    if "libraries" in saved:
        return saved["libraries"]
    one_of_each = dict(_files(saved["model"]))
    found = {library.name: _version_in(library, folder / name) for library, name in one_of_each.items()}
    return {name: version for name, version in found.items() if version}


def mismatch(versions: Versions) -> str | None:
    """Why a model that these versions fitted cannot be used here, if it cannot."""
    for name, version in versions.items():
        if not (library := _LIBRARIES[name]).reads(version):
            here = library.installed()
            return f"the model was fitted with {name} {version}, and the installed {here} may not predict the same"
    return None


def mismatch_in(folder: Location) -> str | None:
    return mismatch(fitted_with(json.loads((folder / "model.json").read()), folder))


def check(versions: Versions) -> None:
    if cause := mismatch(versions):
        raise InputError(f"{cause}. Install the version that fitted it, or fit again with `keyfold refresh`.")


def _files(model: Any) -> Iterator[tuple[_Library, str]]:
    if isinstance(model, dict) and "file" in model:
        yield from ((each, model["file"]) for each in _LIBRARIES.values() if model["file"].endswith(each.suffix))
    elif isinstance(model, dict | list):
        for part in model.values() if isinstance(model, dict) else model:
            yield from _files(part)


def _version_in(library: _Library, file: Location) -> str | None:
    """LightGBM and CatBoost have had one format in all the versions that fitted a model with no record."""
    if library.name == "xgboost":  # The file is UBJSON, and ends with a list of three small numbers.
        found = re.search(rb"version\[#L\0{7}\x03i(.)i(.)i(.)\}$", file.read()[-64:], re.DOTALL)
        return ".".join(str(ord(number)) for number in found.groups()) if found else None
    if library.name == "scikit-learn":
        with zipfile.ZipFile(io.BytesIO(file.read())) as archive:
            found = re.search(rb'"_sklearn_version".*?"content": "\\"(.*?)\\""', archive.read("schema.json"), re.DOTALL)
        return found[1].decode() if found else None
    return None
