"""The tables beside the job's own rows: side tables to join, tables to compute features from, and a table of labels."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from keyfold.config.durations import Duration, TimeUnit
from keyfold.config.section import Name, Names, OneOrMany, OptionalColumn, Section
from keyfold.config.zones import TimeZone

# A set of input files, by its place in the job: "train", "test", "join[0]", "tables.NAME" or "tables.NAME.join[0]".
Role = str
OWN_ROLES = ("train", "test")


class Join(Section):
    table: Name
    key: Names
    columns: dict[Name, Name] = {}  # Each one's name in the job, and its name in the side table.


class Table(Section):
    path: Name | None = None
    id: OptionalColumn = None
    version: OptionalColumn = None
    time: OptionalColumn = None
    time_unit: TimeUnit | None = None
    time_zone: TimeZone | None = None
    delay: Duration | None = None
    static: bool = False
    derive: dict[Name, Name] = {}
    where: Name | None = None
    join: Annotated[list[Join], OneOrMany] = []

    @property
    def stored_as(self) -> tuple[object, ...]:
        return self.path, self.join, self.id, self.version

    @model_validator(mode="after")
    def _ids_need_a_path(self) -> Self:
        if (self.id or self.version) and not self.path:
            raise ValueError("a table without a path is the job's own rows. They have `data.id` and `data.version`")
        return self

    @model_validator(mode="after")
    def _joins_need_a_path(self) -> Self:
        if self.join and not self.path:
            raise ValueError("a table without a path is the job's own rows. Put its join in `data.join`")
        return self

    @model_validator(mode="after")
    def _static_has_no_time(self) -> Self:
        if self.static and (self.time or not self.path):
            raise ValueError(
                'a static table is seen whole, so it needs a "path" and takes no "time". Keep one of the two'
            )
        return self


class LabelTable(Section):
    table: Name = Field(alias="from")
    default: Name | None = None
    final_after: Duration | None = None

    @model_validator(mode="after")
    def _default_needs_a_time(self) -> Self:
        if self.default is not None and self.final_after is None:
            raise ValueError('a row gets the default once its label is final. Add "final_after", such as 60d')
        return self


def joins_of(prefix: str, joins: Sequence[Join]) -> dict[Role, Join]:
    return {f"{prefix}join[{number}]": join for number, join in enumerate(joins)}


def place_of(role: Role) -> str:
    """Where the job file names these files."""
    return role if role.startswith("tables.") else f"data.{role}"
