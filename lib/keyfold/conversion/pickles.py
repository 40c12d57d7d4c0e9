"""Reads the attributes of a `KeyFeatures` that was pickled in format 1 or 2 as those of format 3."""

import hashlib
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from keyfold.config.load import JobText
from keyfold.conversion.runs import FIRST_SEMANTICS, converted
from keyfold.driver.resident import ResidentState
from keyfold.engine.identity.index import in_memory
from keyfold.engine.identity.known_rows import KnownRows
from keyfold.engine.kernels import hashing
from keyfold.engine.kernels.kernel import Hashes
from keyfold.engine.state.in_memory import MemorySegment
from keyfold.errors import LeakWarning
from keyfold.io.arrays import to_arrow
from keyfold.io.memory import MemoryFolder
from keyfold.io.types import decoded, plain
from keyfold.store.catalog import IndexColumns
from keyfold.store.migrations import with_what_was_assumed
from keyfold.store.runs import Store

Attributes = dict[str, Any]


def upgraded(attributes: Attributes) -> Attributes:
    """Only the plain values are taken from the objects in it, whose classes may have changed since."""
    old: Attributes = {"tables": None, "_earlier_fit": None} | attributes
    new = {name: value for name, value in old.items() if name in ("_columns", "_needed") or name[0] != "_"}
    new |= {name: value for name, value in old.items() if name.startswith(("_sklearn", "_metadata"))}
    new["_types"] = dict.fromkeys(old["_text"], pa.string())
    return new | (_from_format_1(old) if "_fitted_as" in old else _from_format_2(old))


def _from_format_1(old: Attributes) -> Attributes:
    """It holds the files of a run, and the training rows' labels and hashes, but not their features."""
    job = {name: value for name, value in old["_fitted_as"].items() if name != "output"}
    job["data"] = job["data"] | {"pooled": True, "label_every": "0s"}
    store = Store(MemoryFolder.new())
    for name, content in old["_state"].items():
        (store.root / name).write(content)
    job_file, manifest = JobText(job | {"output": "none"}, ".", "KeyFeatures").load(), store.published()
    saved = converted(job_file, store, manifest, manifest.state.run, with_index=False)
    state = ResidentState.of(saved.plan, saved.state, (), saved.catalog.settings)
    fit = {"job": job, "labels": old["_labels"], "fingerprint": old["_fingerprint"], "hashes": old["_rows"]}
    return {"_state": state.stored(), "_fitted_features": old["_made"].empty_table(), "_indexes": {}, "_first_fit": fit}


def _from_format_2(old: Attributes) -> Attributes:
    plan, has_first_semantics = old["_plan"], old.get("_rules", 1) == 1
    job = plan.job.model_dump(mode="json", exclude={"data": {"time_zone"}} if has_first_semantics else None)
    segments = {}
    for table, [held] in vars(old["_state"])["segments"].items():
        buckets = {(operator, 0): bucket for operator, bucket in held.by_operator.items()}
        segments[table] = MemorySegment(held.known, buckets, held.shares).stored()
    statistics = {**plan.findings, **(FIRST_SEMANTICS if has_first_semantics else {})}
    state = {
        "code": {"statistics": {}, "functions": {}},
        "job": with_what_was_assumed(job),
        "types": plan.reader.types,
        "statistics": statistics,
        "rows": {},
        "segments": segments,
    }
    rows = {"rows": old.get("_rows"), "by index": old.get("_by_index"), "needed": old.get("_needed_values")}
    indexes = {name: _index(vars(each)) for name, each in rows.items() if each}
    fit = old["_earlier_fit"] and vars(old["_earlier_fit"])
    return {"_state": state, "_fitted_features": old["_fitted_features"], "_indexes": indexes, "_first_fit": fit}


def _index(rows: Mapping[str, Any]) -> tuple[Attributes, Attributes]:
    ids = {"id": to_arrow(rows["_id_hashes"])} if rows["_id"] else {}
    return {"id": next(iter(rows["_id"]), None), "needed": rows["_names"]}, {"hash": to_arrow(rows["_hashes"])} | ids


def features_if_fitted(
    fit: Attributes, table: pa.Table, needed: list[str], build: Callable[..., Any]
) -> pa.Table | None:
    """For one of format 1. If these are all the fitted rows in their order, they are fitted on again."""
    hashes = _hashes(rows := table.select(needed), nested_too=True)
    if hashlib.sha256(hashes.data).hexdigest() == fit["fingerprint"]:
        labels = pa.nulls(len(rows), pa.float64()) if fit["labels"] is None else fit["labels"]
        with build(fit["job"], train=rows.append_column(fit["job"]["data"]["target"], labels)) as result:
            return result.train.select(result.features)
    if fit["hashes"] is not None:
        hashes = hashing.combine(hashes, _hashes(table.drop_columns(needed), nested_too=False))
        fitted, given = ([in_memory("train", "X", {"hash": to_arrow(each)})] for each in (fit["hashes"], hashes))
        if KnownRows(IndexColumns(id=None, needed=table.column_names), pa.null()).training_rows(fitted, given):
            message = "X holds fitted rows, and an earlier keyfold fitted this, so they see their labels. Fit it again."
            warnings.warn(message, LeakWarning, stacklevel=4)
    return None


def _hashes(table: pa.Table, nested_too: bool) -> Hashes:
    hashes = np.zeros(len(table), np.uint64)
    for column in table.columns:
        if not pa.types.is_nested(type_ := plain(column.type)):
            values = decoded(column.combine_chunks()).cast(type_, safe=False)
        elif nested_too:
            values = pa.array(map(repr, column.to_pylist()), pa.string())
        else:
            continue
        hashes = hashing.combine(hashes, hashing.hash_values(values))
    return hashes
