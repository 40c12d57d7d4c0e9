"""The entries of `features`: one model for each family, known by the setting that leads the entry."""

from typing import Annotated, Any

from pydantic import AfterValidator

from keyfold.config.section import Section
from keyfold.errors import listing, suggest
from keyfold.registry import FAMILIES, imported


def family_of(entry: Any) -> str | None:
    """The family that an entry asks for, whether it is still a mapping or already a model."""
    settings = type(entry).model_fields if isinstance(entry, Section) else entry
    return next((name for name in settings if name in FAMILIES), None) if isinstance(settings, dict) else None


def spec_of(entry: Any) -> Any:
    """An entry as its family's model."""
    if family := family_of(entry):
        return imported(FAMILIES[family].spec).model_validate(entry)
    if isinstance(entry, dict) and entry:
        word = str(next(iter(entry)))
        raise ValueError(f'no feature family named "{word}". {suggest(word, FAMILIES)}')
    raise ValueError(f'an entry looks like "- count: [card]", and starts with one of {listing(FAMILIES, 20)}.')


FeatureSpec = Annotated[Any, AfterValidator(spec_of)]
