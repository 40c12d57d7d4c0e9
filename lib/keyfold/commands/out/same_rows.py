"""What tells the rows in `--out` apart. `replacing.py` looks for them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from keyfold.driver.indexing import own_index_columns
from keyfold.engine.input.timing import Timing
from keyfold.plan.plan import Plan
from keyfold.store.catalog import Chunk, IndexColumns


@dataclass(frozen=True)
class SameRows:
    columns: IndexColumns
    timing: Timing | None
    zone: str | None  # The job's.
    renamed: Mapping[str, str]  # The input columns that are written under another name.
    command: Literal["score", "append", "backfill", "lookup"]
    undone: Sequence[Chunk] = ()  # What killed or rolled-back appends wrote, which is to go too.
    undone_files: Sequence[str] = ()  # The names that they wrote it under.

    @classmethod
    def of_job(cls, plan: Plan, renamed: Mapping[str, str], is_whole: bool = False) -> "SameRows":
        """Rows to score, or else all of the job's own rows in a range of time."""
        timing, zone = plan.reader.labelling.timing, plan.job.data.time_zone
        return cls(own_index_columns(plan), timing, zone, renamed, "backfill" if is_whole else "score")

    @classmethod
    def by_values(cls, plan: Plan, names: Iterable[str]) -> "SameRows":
        """Rows that are nothing but their values in these columns. They never replace a row that has more inputs."""
        own = cls.of_job(plan, {})
        needed = dict.fromkeys([*names, *filter(None, [own.columns.id]), *own.columns.needed, *own.columns.others])
        return replace(own, columns=IndexColumns(id=None, needed=[*needed]), command="lookup")

    @property
    def is_whole(self) -> bool:
        """Whether the batch has all the rows with its values, so that an equal row is the same one."""
        return self.command in ("backfill", "lookup")

    @property
    def names_batches(self) -> bool:
        """Without an id, only the batch that wrote a row tells it from an equal one."""
        return not self.columns.id and self.command != "lookup"

    @property
    def telling(self) -> list[str]:
        """The columns without which one row would be taken for another."""
        id_, time = self.columns.id, self.timing.column if self.timing else None
        if id_ and self.columns.version:
            return [id_]
        naming = [*self.columns.key, *filter(None, [id_, time])]
        return [*dict.fromkeys(naming if id_ and time else [*naming, *self.columns.needed])]

    def written_as(self, name: str) -> str:
        return self.renamed.get(name, name)
