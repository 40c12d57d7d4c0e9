"""What the names in a job file stand for. A name that may not be used becomes a fault, and is passed over."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from keyfold.config.faults import Faults
from keyfold.config.job import Job, Role
from keyfold.engine.rows import Key
from keyfold.errors import suggest
from keyfold.io.inputs import Types
from keyfold.io.types import describe, is_number


@dataclass
class Scope:
    job: Job
    inputs: Mapping[Role, Types]
    why_text: Callable[[str], str | None]
    faults: Faults
    types: Types  # Of the training table's input columns, and the derived ones so far.
    keys: dict[str, Key] = field(default_factory=dict)
    broken: set[str] = field(default_factory=set)  # Names whose own fault is reported already.
    place: str = ""

    def fault(self, setting: str, message: str) -> None:
        self.faults.add(".".join(filter(None, [self.place, setting])), message)

    def exists(self, setting: str, name: str, others: Iterable[str] = ()) -> bool:
        if name not in self.types and name not in self.broken:
            others = list(others)
            what = "column or key" if others else "column"
            self.fault(setting, f'no {what} named "{name}". {suggest(name, [*self.types, *others])}')
        return name in self.types

    def is_usable(self, setting: str, name: str) -> bool:
        """Whether a column may feed a feature."""
        if name == self.job.data.target:
            self.fault(setting, f'"{name}" is the label, which may not feed a feature. Use "target:" to encode it.')
        elif name in self.inputs["train"] and name not in self.inputs.get("test", self.types):
            near = suggest(name, self.inputs["test"].keys() - self.types.keys())
            self.fault(
                setting, f'the test table has no column "{name}". {near if near.startswith("Did") else "Add it."}'
            )
        else:
            return True
        return False

    def columns(self, setting: str, names: Iterable[str], others: Iterable[str] = ()) -> list[str]:
        """Those of `names` that are plain columns fit to feed a feature."""
        found = []
        for name in names:
            if name in self.keys:
                self.fault(setting, f'"{name}" is a key, and a column is needed here. Name one of its columns.')
            elif self.exists(setting, name, others) and self.is_usable(setting, name):
                if pa.types.is_nested(self.types[name]):
                    self.fault(setting, f'"{name}" holds {self.types[name]}. Derive a plain value from it.')
                else:
                    found.append(name)
        return found

    def numbers(self, setting: str, names: Iterable[str]) -> list[str]:
        return [name for name in self.columns(setting, names) if self.is_numeric(setting, name)]

    def is_numeric(self, setting: str, name: str) -> bool:
        if is_number(type_ := self.types[name]) or pa.types.is_null(type_):
            return True
        value = self.why_text(name) if pa.types.is_string(type_) else None
        because = f', because of the value "{value}". Mend it or list it in `data.missing`' if value else ""
        self.fault(
            setting, f'"{name}" must hold numbers but is {describe(type_)}{because or ". Derive a number from it"}.'
        )
        return False

    def keys_named(self, setting: str, names: Iterable[str]) -> list[tuple[str, Key]]:
        """Each name with its columns. Any column is a key as it stands."""
        return [
            (name, self.keys.get(name, (name,)))
            for name in names
            if name in self.keys or self.columns(setting, [name], others=self.keys)
        ]
