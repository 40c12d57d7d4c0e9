"""What every part of a job file has in common."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo


class Section(BaseModel):
    """A part of the job file. An unknown setting is a fault, so that a typo never passes in silence."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, serialize_by_alias=True
    )

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A pickle has the default of each setting that is newer than it is."""
        defaults = {name: field.get_default() for name, field in type(self).model_fields.items()}
        super().__setstate__(state | {"__dict__": defaults | state["__dict__"]})

    @classmethod
    def settings(cls) -> dict[str, FieldInfo]:
        """The fields, by the names that they have in a job file."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    def names(self) -> Iterator[str]:
        """Every column or key that this section and those within it name."""
        for setting, field in type(self).model_fields.items():
            for item in _flatten(getattr(self, setting)):
                if isinstance(item, Section):
                    yield from item.names()
                elif isinstance(item, str) and _names_columns(field):
                    yield item

    def respelled(self, spell: Callable[[str], str]) -> Self:
        """With each of its `names` spelled anew."""

        def changed(value: Any, field: FieldInfo) -> Any:
            if isinstance(value, list):
                return [changed(item, field) for item in value]
            if isinstance(value, dict):
                return {key: changed(item, field) for key, item in value.items()}
            if isinstance(value, Section):
                return value.respelled(spell)
            return spell(value) if isinstance(value, str) and _names_columns(field) else value

        given = {name: field for name, field in type(self).model_fields.items() if name in self.model_fields_set}
        return self.model_copy(update={name: changed(getattr(self, name), field) for name, field in given.items()})


def _names_columns(field: FieldInfo) -> bool:
    is_list = field.annotation in (list[Name], dict[Name, Names])
    return (is_list and NAMES_TABLES not in field.metadata) or NAMES_A_COLUMN in field.metadata


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _flatten(item)
    else:
        yield value


def items_of(setting: Any) -> list[Any]:
    """The items of a setting as it was written: none, one, or a list."""
    return setting if isinstance(setting, list) else [] if setting is None else [setting]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float | dict) else value


# Wherever a list stands, one item may stand without its brackets.
OneOrMany = BeforeValidator(_as_list)
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], Field(min_length=1), OneOrMany]
NAMES_A_COLUMN, NAMES_TABLES = "names a column", "names tables"
Column = Annotated[Name, NAMES_A_COLUMN]
OptionalColumn = Annotated[Name | None, NAMES_A_COLUMN]


class Entry(Section):
    """One of `features`."""

    description: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
