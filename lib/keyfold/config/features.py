"""The entries of `features`: one model for each family, known by the setting that leads the entry."""

from typing import Annotated, Any, Union

from pydantic import Discriminator, Tag

from keyfold.config import by_key, by_row, pair
from keyfold.config.section import Section

# A family is named by its model's first setting.
FAMILIES: dict[str, type[Section]] = {
    next(iter(spec.model_fields)): spec for spec in (*by_key.SPECS, *by_row.SPECS, *pair.SPECS)
}


def family_of(entry: Any) -> str | None:
    """The family that an entry asks for, whether it is still a mapping or already a model."""
    settings = type(entry).model_fields if isinstance(entry, Section) else entry
    return next((name for name in settings if name in FAMILIES), None) if isinstance(settings, dict) else None


FeatureSpec: Any = Annotated[
    Union[tuple(Annotated[spec, Tag(name)] for name, spec in FAMILIES.items())],  # noqa: UP007
    Discriminator(family_of),
]
