"""Checks the target, and finds its classes."""

from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from keyfold.config.faults import Faults
from keyfold.config.job import LABEL_SETTINGS, Data
from keyfold.engine.input.labelling import LATEST, Target
from keyfold.engine.input.rows import Rows
from keyfold.engine.operators.global_statistics import GlobalStatistic
from keyfold.errors import InputError, listing
from keyfold.features.resolver import Resolver
from keyfold.io.arrays import texts
from keyfold.io.types import describe, is_number

MAX_CLASSES = 100


@dataclass(frozen=True)
class Classes(GlobalStatistic):
    column: str

    @property
    def identity(self) -> tuple[object, ...]:
        return ("classes", self.column)

    @property
    def needs(self) -> list[str]:
        return []

    def share(self, rows: Rows) -> pa.Table:
        column = LATEST if LATEST in rows.columns else self.column
        values = rows.groups((column,)).keys[0].decode().drop_null() if rows.labelling else pa.nulls(0)
        return pa.table({"class": values[: MAX_CLASSES + 1].cast(pa.string())})

    def merge(self, shares: pa.Table, saved: pa.Table | None) -> pa.Table:
        classes = pc.unique(shares["class"]).to_pylist()
        words = sorted(name for name in classes if not _is_numeral(name))
        if words and len(words) < len(classes) / 2:
            raise InputError(
                f'the target "{self.column}" holds numbers and also {listing(words, 3)}. '
                "Mend that, or list it in `data.missing`."
            )
        if len(classes) > MAX_CLASSES:
            raise InputError(f'the target "{self.column}" has over {MAX_CLASSES} classes. Check `data.target`.')
        if len(classes) == 2:
            raise InputError(
                f'the target "{self.column}" has two classes, {listing(sorted(classes))}. '
                "Say in `data.positive` which to predict."
            )
        return pa.table({"class": texts(sorted(classes, key=None if words else float))})


def _is_numeral(text: str) -> bool:
    with suppress(ValueError):
        return float(text) is not None
    return False


def check_label_settings(data: Data, faults: Faults) -> None:
    given = data.model_dump(exclude_defaults=True)
    for setting in (setting for setting in LABEL_SETTINGS if setting in given and not data.target):
        faults.add(f"data.{setting}", "this is about labels, so it needs a target. Set `data.target`, or remove it.")


def target_for(resolver: Resolver) -> Target:
    data = resolver.job.data
    assert data.target
    if data.target in resolver.job.derive:
        resolver.fault("data.target", f'"{data.target}" is derived. The label must be a column of the training table.')
    if data.target in resolver.job.derive or not resolver.exists("data.target", data.target):
        return Target(data.target)
    type_ = resolver.types[data.target]
    if data.positive is not None:
        if data.classes:
            resolver.fault("data.classes", '"positive" makes two classes of the target. Keep one of the two settings.')
        try:
            return Target(data.target, positive=texts([data.positive]).cast(type_)[0])
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            resolver.fault(
                "data.positive", f'"{data.target}" is {describe(type_)}, and never "{data.positive}". Name a label.'
            )
    elif pa.types.is_string(type_) or (data.classes and is_number(type_)):
        found = resolver.found(Classes(data.target))
        return Target(data.target, classes=[] if found is None else found["class"].to_pylist())
    else:
        resolver.is_numeric("data.target", data.target)
    return Target(data.target)
