"""A published state, opened: its segments, its column types, its global statistics and the plan that they fix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
from pydantic import AliasChoices, BaseModel, Field, model_validator

from keyfold.config.by_key import TargetSpec
from keyfold.config.load import JobFile
from keyfold.config.tables import Role
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.input.watermark import Watermark
from keyfold.engine.operators.global_statistics import Findings, Later
from keyfold.engine.state.format_1 import FORMAT_1_ENCODINGS, Layer
from keyfold.engine.state.in_parquet import ParquetSegment, read_whole
from keyfold.engine.state.segment import Segment
from keyfold.engine.state.state import State
from keyfold.features.resolver import OF_FIRST_RULES
from keyfold.io.digest import digest
from keyfold.io.inputs import Types
from keyfold.io.location import Location
from keyfold.io.parquet import write_own, write_table
from keyfold.plan import format_1
from keyfold.plan.plan import Plan, compile_plan
from keyfold.store.manifest import FeatureTables, SegmentRecord, StateRecord
from keyfold.store.runs import Store


class StateFacts(BaseModel):
    split_rows: int  # For later batches.
    conventions: dict[str, Any] = {}  # How each table's text is read, such as its decimal mark.
    watermark: Watermark | None = None  # With a table of labels.
    rules: int = 1  # By which its features are computed.
    roles: list[Role] = []
    statistics: list[str] = Field([], validation_alias=AliasChoices("statistics", "surveys"))
    buckets: int | None = Field(None, exclude=True)  # Only format 1 has them here.

    @model_validator(mode="before")
    @classmethod
    def _now_is_a_watermark(cls, stored: Any) -> Any:
        return stored if stored.get("now") is None else stored | {"watermark": {"now": stored["now"]}}


def save_facts(folder: Location, facts: StateFacts, types: Mapping[Role, Types], findings: Findings) -> None:
    facts = facts.model_copy(update={"roles": [*types], "statistics": [*findings]})
    (folder / "state.json").write(facts.model_dump_json(indent=1).encode())
    for role, columns in types.items():
        write_table(pa.Table.from_batches([], pa.schema(columns)), _types_file(folder, role))
    for name, finding in findings.items():
        write_own(finding, folder / f"{name}.parquet")


def _types_file(folder: Location, role: Role) -> Location:
    return folder / f"{digest('types', role)}.parquet"


def segment_at(store: Store, record: SegmentRecord) -> ParquetSegment:
    return ParquetSegment(store.folder(record.run) / "state" / str(record.number))


@dataclass(frozen=True)
class SavedState:
    job_file: JobFile
    record: StateRecord

    @classmethod
    def as_built(cls, job_file: JobFile, tables: FeatureTables) -> "SavedState":
        """The job's own rows as they stood when these tables were made, before any append."""
        saved = cls(job_file, StateRecord(run=tables.run, segments=[], other_files=[]))
        layers = [] if saved.facts.buckets is None else [tables.run]
        saved.record.segments.append(SegmentRecord(table=OWN_TABLE, run=tables.run, number=0, files=[], layers=layers))
        return saved

    @property
    def _folder(self) -> Location:
        return Store.of(self.job_file).folder(self.record.run) / "state"

    @cached_property
    def facts(self) -> StateFacts:
        return StateFacts.model_validate_json((self._folder / "state.json").read())

    @cached_property
    def types(self) -> dict[Role, Types]:
        schemas = {role: read_whole(_types_file(self._folder, role)).schema for role in self.facts.roles}
        return {role: {field.name: field.type for field in schema} for role, schema in schemas.items()}

    @cached_property
    def plan(self) -> Plan:
        findings = {name: read_whole(self._folder / f"{name}.parquet") for name in self.facts.statistics}
        if self.facts.rules == 1:
            findings |= OF_FIRST_RULES
        if self.facts.buckets is not None:
            findings[FORMAT_1_ENCODINGS] = format_1.encodings_table({})
        plan = compile_plan(self.job_file, self.types, findings=findings)
        self.job_file.faults.raise_any()
        if self.facts.buckets is None:
            return plan
        layers = self._layers(self.record.segments[0], plan)
        smoothings = format_1.estimated_smoothings(plan, State({OWN_TABLE: layers}), layers[-1].stored["totals"])
        return plan.knowing(findings | {FORMAT_1_ENCODINGS: format_1.encodings_table(smoothings)})

    @property
    def ignores_weights(self) -> bool:
        """Encodings of format 1 leave out a weight or an exposure that a new build would use."""
        job = self.job_file.job
        encodings = [entry for entry in job.features if isinstance(entry, TargetSpec)]
        is_weighted = any(job.data.exposure or (job.data.weight and not entry.weight) for entry in encodings)
        return is_weighted and self.facts.buckets is not None

    @property
    def state(self) -> State:
        return self.state_of(self.record.segments)

    def state_of(self, records: Sequence[SegmentRecord]) -> State:
        segments: dict[Role, list[Segment]] = {}
        for record in records:
            segments.setdefault(record.table, []).extend(self.segments_of(record))
        return State(segments)

    def segments_of(self, record: SegmentRecord) -> Sequence[Segment]:
        return self._layers(record, self.plan) if record.layers else [segment_at(Store.of(self.job_file), record)]

    def _layers(self, record: SegmentRecord, plan: Plan) -> list[Layer]:
        folders = [Store.of(self.job_file).folder(run) / "state" for run in record.layers]
        pooled = [statistic.name for statistic in plan.statistics if statistic.later is Later.POOL]
        return [Layer(folder, plan.operators, folder is folders[-1], pooled) for folder in folders]
