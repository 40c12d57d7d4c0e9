"""Completes the catalog of an earlier format with what only the compiled job can tell. No stored file is changed."""

import json
from dataclasses import replace

import pyarrow as pa

from keyfold.config.load import JobFile
from keyfold.conversion import smoothing
from keyfold.conversion.layers import Layer
from keyfold.conversion.row_index import with_row_index
from keyfold.driver.saved_state import SavedState
from keyfold.engine.input.source import OWN_TABLE
from keyfold.engine.operators.global_statistics import OnUpdate
from keyfold.engine.state.in_parquet import segment_at
from keyfold.engine.state.state import State
from keyfold.features.by_key.target import FIXED_SMOOTHINGS
from keyfold.features.resolver import DATES_IN_UTC, FLOAT32_VALUES, LAGS_BY_COLUMN
from keyfold.io.memory import MemoryFolder
from keyfold.plan.fingerprints import fingerprints
from keyfold.plan.plan import Plan
from keyfold.store.catalog import Chunk, SegmentEntry
from keyfold.store.manifest import Manifest
from keyfold.store.migrations import upgraded_catalog
from keyfold.store.runs import Store

FIRST_SEMANTICS = dict.fromkeys([FLOAT32_VALUES, LAGS_BY_COLUMN, DATES_IN_UTC], pa.table({"none": pa.nulls(0)}))


def converted(job_file: JobFile, store: Store, manifest: Manifest, run: str, with_index: bool) -> SavedState:
    """Side tables and labels had no state, so their segments have no operators, and are fed when they are needed."""
    catalog, facts = upgraded_catalog(store.root, run), json.loads((store.folder(run) / "state/state.json").read())
    statistics = {**catalog.statistics, **(FIRST_SEMANTICS if facts.get("rules", 1) == 1 else {})}
    if is_of_format_1 := "buckets" in facts:
        statistics[FIXED_SMOOTHINGS] = smoothing.as_table({})
    plan = SavedState.of(job_file, catalog := replace(catalog, statistics=statistics)).plan
    if is_of_format_1:
        layers = _layers(catalog.segments[0], plan)
        estimated = smoothing.estimated(
            plan, State.of(plan.operators, {OWN_TABLE: layers}), layers[-1].stored["totals"]
        )
        plan = plan.knowing(statistics := statistics | {FIXED_SMOOTHINGS: smoothing.as_table(estimated)})
    catalog, published = with_row_index(catalog, plan, store, manifest) if with_index else (catalog, [])
    segments = [entry for stored in catalog.segments for entry in _entries(stored, plan)]
    first = next(entry for entry in segments if entry.table == OWN_TABLE)
    first.chunks = [*first.chunks, *published]
    return SavedState(replace(catalog, statistics=statistics, segments=segments), plan)


def _entries(stored: SegmentEntry, plan: Plan) -> list[SegmentEntry]:
    named = fingerprints(plan)
    held = [named[operator.name] for operator in plan.operators if operator.source.table == stored.table]
    if not stored.operators:
        times = segment_at(stored.folder).facts.totals.get("") if stored.table == OWN_TABLE else None
        newest = times.times[1] if times and times.times else None
        return [replace(stored, operators=dict.fromkeys(held, stored.folder), newest=newest)]
    # Layers are read in place. None is committed: each has a chunk that the inputs lack, so an append feeds them again.
    entries: list[SegmentEntry] = []
    for layer in _layers(stored, plan):
        ((folder := MemoryFolder.new()) / "segment").put(layer)
        chunks = [*(() if entries else stored.chunks), Chunk("train", str(layer.folder), "")]
        entries.append(SegmentEntry(OWN_TABLE, folder, chunks, dict.fromkeys(held, folder)))
    return entries


def _layers(stored: SegmentEntry, plan: Plan) -> list[Layer]:
    folders = [*stored.operators.values()]
    pooled = [statistic.name for statistic in plan.statistics if statistic.on_update is OnUpdate.POOL]
    return [Layer(folder, plan.operators, folder == folders[-1], pooled) for folder in folders]
