"""A fitted model as JSON, with each library's own format in a file beside it. Loading runs no code of the file's."""

from dataclasses import fields
from itertools import count
from typing import Any

from keyfold.io.location import Location
from keyfold.registry import ANY_ESTIMATOR, MODELS, imported
from keyfold.training.learners.base import Fitted


def save(model: Fitted, folder: Location) -> dict[str, Any]:
    numbers = count()

    def plain(value: Any, suffix: str) -> Any:
        if isinstance(value, Fitted):
            parts = {field.name: plain(getattr(value, field.name), value.SUFFIX) for field in fields(value)}  # type: ignore[arg-type]
            return {"form": type(value).__name__} | parts
        if isinstance(value, bytes):
            (folder / (name := f"{next(numbers)}.{suffix}")).write(value)
            return {"file": name}
        return [plain(item, suffix) for item in value] if isinstance(value, list) else value

    return plain(model, "")


def load(saved: Any, folder: Location) -> Any:
    if isinstance(saved, list):
        return [load(item, folder) for item in saved]
    if not isinstance(saved, dict):
        return saved
    if "file" in saved:
        return (folder / saved["file"]).read()
    for kind in ANY_ESTIMATOR, *MODELS.own.values():
        if kind.fitted == saved["form"]:
            imported(kind.learner)  # Its module defines the form.
    return Fitted.FORMS[saved["form"]](**{name: load(part, folder) for name, part in saved.items() if name != "form"})
