"""A state, opened: its catalog, and the plan that its column types and global statistics fix."""

from collections.abc import Iterable
from dataclasses import dataclass

from keyfold.config.load import JobFile
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.state.in_parquet import segment_at
from keyfold.engine.state.state import State
from keyfold.plan.fingerprints import fingerprints
from keyfold.plan.plan import Plan, compile_plan
from keyfold.store.catalog import Catalog, SegmentEntry


@dataclass(frozen=True)
class SavedState:
    catalog: Catalog
    plan: Plan

    @classmethod
    def of(cls, job_file: JobFile, catalog: Catalog) -> "SavedState":
        plan = compile_plan(job_file, catalog.types, learned=catalog.statistics)
        job_file.faults.raise_any()
        return cls(catalog, plan)

    @property
    def state(self) -> State:
        return state_of(self.catalog.segments, self.plan)


def state_of(segments: Iterable[SegmentEntry], plan: Plan, built: Plan | None = None) -> State:
    """What some segments hold for a plan's operators. `built` is the plan before a batch widened its types."""
    segments, names = [*segments], [fingerprints(each) for each in (plan, built or plan)]
    own = [segment.folder for segment in segments if segment.table == OWN_TABLE]
    folders = {
        name: [at for s in segments if (at := s.operators.get(new) or s.operators.get(names[1].get(name, "")))]
        for name, new in names[0].items()
    }
    opened = {folder: segment_at(folder) for folder in {*own}.union(*folders.values())}
    by_operator = {name: [opened[folder] for folder in each] for name, each in folders.items()}
    return State([opened[folder] for folder in own], by_operator)
