"""What a build can take from the one before it, where the job has changed and the inputs have not."""

from dataclasses import dataclass

from keyfold.commands.prepare import Prepared
from keyfold.commands.serving import job_as_built
from keyfold.driver.reuse import Reuse, are_the_same_rows
from keyfold.driver.saved_state import SavedState
from keyfold.engine import sizing
from keyfold.errors import InputError
from keyfold.plan.plan import Plan
from keyfold.store.catalog import Chunk, of_role
from keyfold.store.manifest import Manifest
from keyfold.store.runs import Store
from keyfold.version import __version__


@dataclass(frozen=True)
class EarlierBuild:
    reuse: Reuse
    chunks: list[Chunk]
    split_rows: int  # Its tables are read file by file, so the rows must be cut as they were.

    @classmethod
    def beside(cls, prepared: Prepared, before: Manifest | None) -> "EarlierBuild | None":
        if not (before and _has_same_inputs(prepared, before)):
            return None
        job_file, store, tables = prepared.plan.job_file, Store.of(prepared.plan.job_file), before.features
        if not tables.split_rows or not _can_cut_as(prepared.plan, tables.split_rows):
            return None
        try:
            earlier = SavedState.of(job_as_built(before.latest, job_file), store.catalog(tables))
        except InputError:  # Its plug-ins have changed or gone.
            return None
        reuse = Reuse.of_build(prepared.plan.knowing(earlier.plan.learned), earlier, store.folder(tables.run))
        return cls(reuse, earlier.catalog.chunks, tables.split_rows) if reuse else None

    def for_rows(self, chunks: list[Chunk]) -> Reuse:
        """Which deliveries of a row count may depend on the columns that the features read."""
        roles = {chunk.role for chunk in self.chunks}
        is_same = all(are_the_same_rows(of_role(role, self.chunks), of_role(role, chunks)) for role in roles)
        return self.reuse if is_same else Reuse()


def _has_same_inputs(prepared: Prepared, before: Manifest) -> bool:
    """A new table may have come with a new feature. Another release may give a feature other values."""
    tables, listing = before.features, prepared.listing
    is_as_built = before.state.run == tables.run and tables.release == __version__
    has_more_rows = any(chunk.role in (*tables.inputs, "test") for chunk in listing.added)
    return is_as_built and not listing.removed and not has_more_rows


def _can_cut_as(plan: Plan, split_rows: int) -> bool:
    """Many more columns would make a split of so many rows too large."""
    if wanted := plan.job.engine.split_rows:
        return wanted == split_rows
    return split_rows <= 2 * sizing.most_rows(plan.schemas()["train"])
