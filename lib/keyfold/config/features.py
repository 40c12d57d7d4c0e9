"""The entries of `features`: one model for each family, known by the setting that leads the entry."""

from typing import Annotated, Any, Literal, Union

from pydantic import Discriminator, Field, Tag

from keyfold.config.section import Names, OneOrMany, Section

Statistic = Literal["sum", "mean", "std", "min", "max"]


class FrequencySpec(Section):
    frequency: Names


class CountSpec(Section):
    count: Names


class AggregateSpec(Section):
    aggregate: Names
    by: Names
    stats: Annotated[list[Statistic], Field(min_length=1), OneOrMany] = ["mean"]


class NuniqueSpec(Section):
    nunique: Names
    by: Names


class TargetSpec(Section):
    target: Names
    smoothing: float = Field(20, ge=0)


# A family is named by its model's first setting.
FAMILIES: dict[str, type[Section]] = {
    next(iter(spec.model_fields)): spec for spec in (FrequencySpec, CountSpec, AggregateSpec, NuniqueSpec, TargetSpec)
}


def family_of(entry: Any) -> str | None:
    """The family that an entry asks for, whether it is still a mapping or already a model."""
    settings = type(entry).model_fields if isinstance(entry, Section) else entry
    return next((name for name in settings if name in FAMILIES), None) if isinstance(settings, dict) else None


FeatureSpec: Any = Annotated[
    Union[tuple(Annotated[spec, Tag(name)] for name, spec in FAMILIES.items())],  # noqa: UP007
    Discriminator(family_of),
]
