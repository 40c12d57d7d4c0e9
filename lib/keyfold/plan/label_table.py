"""Checks `data.labels`, the table that gives the training rows their labels."""

from dataclasses import replace

import pyarrow as pa

from keyfold.engine.input.label_table import LabelSource
from keyfold.errors import suggest
from keyfold.features.resolver import Resolver
from keyfold.io.arrays import texts
from keyfold.io.types import describe


def label_source_for(resolver: Resolver) -> LabelSource | None:
    """It adds the label, and when it became known, to the training rows' columns."""
    data, timing = resolver.job.data, resolver.labelling.timing
    if not (spec := data.label_table) or not data.target:
        return None
    resolver.broken.update(data.labels)  # Until they are there.
    if data.label_delay or data.label_known:
        resolver.fault("data.labels", "the table's time says when each label is known. Remove the other setting.")
    if not data.id:
        resolver.fault("data.id", "labels are matched to rows by their id. Name it.")
    if spec.table not in resolver.job.tables:
        near = suggest(spec.table, resolver.job.tables) or "Add it to `tables`."
        resolver.fault("data.labels.from", f'no table named "{spec.table}". {near}')
    if not (table := resolver.tables.get(spec.table)) or not timing or not data.id or data.id not in resolver.types:
        return None
    place = f"tables.{spec.table}"
    if not (table.holds_labels and table.source.timing):
        resolver.fault(place, "a table of labels needs a `path`, and a `time` at which each label became known.")
        return None
    free = [resolver.is_free(name, "The table of labels gives it.", "data.labels") for name in data.labels]
    if not (all(free) and table.matches(place, data.id) and table.is_column(place, data.target)):
        return None
    type_ = pa.float64() if pa.types.is_null(table.types[data.target]) else table.types[data.target]
    try:
        default = None if spec.default is None else texts([spec.default]).cast(type_)[0]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        resolver.fault("data.labels.default", f'"{data.target}" is {describe(type_)}, and never "{spec.default}".')
        return None
    zone = getattr(resolver.types.get(timing.column), "tz", None) or timing.zone
    known_type = timing.timestamp_type(zone)
    resolver.types.update(zip(data.labels, (type_, known_type), strict=True))
    resolver.broken.difference_update(data.labels)
    resolver.labelling = replace(resolver.labelling, final_after=timing.ticks(spec.final_after))
    return LabelSource(table.source, type_, default, known_type)
