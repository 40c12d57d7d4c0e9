"""What every part of a job file has in common."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    """A part of the job file. An unknown setting is a fault, so that a typo never passes in silence."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    def names(self) -> Iterator[str]:
        """Every column or key that this section and those within it name."""
        for setting, field in type(self).model_fields.items():
            names_columns = field.annotation in (list[Name], dict[Name, Names]) or NAMES_A_COLUMN in field.metadata
            for item in _flatten(getattr(self, setting)):
                if isinstance(item, Section):
                    yield from item.names()
                elif names_columns and isinstance(item, str):
                    yield item


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _flatten(item)
    else:
        yield value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float | dict) else value


# Wherever a list stands, one item may stand without its brackets.
OneOrMany = BeforeValidator(_as_list)
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], Field(min_length=1), OneOrMany]
NAMES_A_COLUMN = "names a column"
Column = Annotated[Name, NAMES_A_COLUMN]
OptionalColumn = Annotated[Name | None, NAMES_A_COLUMN]
