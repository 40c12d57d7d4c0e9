"""Which of the rows in `--out` are the same as those of a batch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from keyfold.driver.indexing import own_index_columns
from keyfold.engine.input.timing import Timing
from keyfold.plan.plan import Plan
from keyfold.store.catalog import IndexColumns


@dataclass(frozen=True)
class SameRows:
    """What tells written rows apart."""

    columns: IndexColumns
    timing: Timing | None
    renamed: Mapping[str, str]  # The input columns that are written under another name.
    is_whole: bool = False  # Without an id: the batch has all the rows with its values, so an equal row is the same.

    @classmethod
    def of_job(cls, plan: Plan, renamed: Mapping[str, str], is_whole: bool = False) -> "SameRows":
        """The job's own rows, or rows to score."""
        return cls(own_index_columns(plan), plan.reader.labelling.timing, renamed, is_whole)

    @classmethod
    def by_values(cls, plan: Plan, names: Iterable[str]) -> "SameRows":
        """Rows that are nothing but their values in these columns. They never replace a row that has more inputs."""
        own = own_index_columns(plan)
        needed = [*dict.fromkeys([*names, *filter(None, [own.id]), *own.needed, *own.others])]
        return cls(IndexColumns(id=None, needed=needed), plan.reader.labelling.timing, {}, is_whole=True)
