"""Reads the manifests and catalogs of formats 1 and 2 as those of format 3. No stored file is changed.

What only a compiled job can tell, such as which operators a segment holds, is left to `keyfold.conversion`.
"""

import json
import re
from collections import Counter
from typing import Any

from keyfold.config.features import family_of
from keyfold.config.job import Job
from keyfold.config.zones import UTC
from keyfold.io.digest import digest
from keyfold.io.location import Location
from keyfold.io.parquet import read_schema, read_table
from keyfold.io.sources import FRAME, FRAMES_FOLDER
from keyfold.store.catalog import CHUNKS, Catalog, IndexColumns, SegmentEntry, Settings, indexed_at

Json = dict[str, Any]
_STAGED_FRAME = re.compile(rf".*/({FRAMES_FOLDER}/([0-9a-f]{{20}})/[^/]*)")


def upgraded_manifest(stored: Json) -> Json:
    manifest = _as_format_2(stored)
    features, state, job = manifest["features"], manifest["state"], Job.model_validate(_without_model(manifest["job"]))
    held = [*(file for segment in state["segments"] for file in segment["files"]), *state["other_files"]]
    built = set(map(_identity, features["inputs"]))
    appended = [file for file in held if _identity(file) not in built]
    needs = [run for segment in state["segments"] for run in (segment["run"], *segment.get("layers", ()))]
    # An append of format 2 could build on tables of format 1, so the manifest's own format does not tell.
    is_of_format_1 = any(file.get("index") is None for file in features["inputs"] if file["role"] == "train")
    data, encodings = job.data, [entry for entry in job.features if family_of(entry) == "target"]
    is_weighted = any(data.exposure or (data.weight and not entry.weight) for entry in encodings)
    return manifest | {
        "features": features
        | {
            "format": 2,
            "inputs": {role: {"rows": rows, "digest": ""} for role, rows in _rows_by_role(features["inputs"]).items()},
            "may_have_leaked": features.get("rules", 1) == 1 and bool(data.time and (job.tables or data.label_known)),
            "suits_later_builds": not (is_of_format_1 and is_weighted),
        },
        "state": {
            "format": 2,
            "run": state["run"],
            "needs": needs,
            "rows": _rows_by_role(held),
            "appended": {"files": len(appended), "rows": sum(file["rows"] for file in appended)},
        },
        "history": manifest.get("deliveries", {}),
        "models": {"current": manifest["model"]} if manifest.get("model") else {},
    }


def upgraded_catalog(root: Location, run: str) -> Catalog:
    """Its segments have no operators yet. A segment of format 1 has the folders of its layers in their place."""
    folder = root / "runs" / run
    manifest = _as_format_2(json.loads((folder / "manifest.json").read()))
    state, facts = manifest["state"], json.loads((folder / "state" / "state.json").read())
    built = set(map(_identity, manifest["features"]["inputs"]))

    def segment(table: str, at: Location, files: list[Json], layers: list[str]) -> SegmentEntry:
        chunks = CHUNKS.validate_python([_chunk(file, _identity(file) not in built) for file in files])
        indexed_at(at, [chunk for chunk, file in zip(chunks, files, strict=True) if file.get("index") is not None])
        return SegmentEntry(table, at, chunks, {run: root / "runs" / run / "state" for run in layers})

    segments = [
        segment(s["table"], root / "runs" / s["run"] / "state" / str(s["number"]), s["files"], s.get("layers", []))
        for s in state["segments"]
    ]
    # Side tables and labels had no state, and were read whenever rows were joined to them.
    for role in dict.fromkeys(file["role"] for file in state["other_files"]):
        files = [file for file in state["other_files"] if file["role"] == role]
        segments.append(segment(role, folder / "state", files, []))
    schemas = {role: read_schema(folder / "state" / f"{digest('types', role)}.parquet") for role in facts["roles"]}
    names = facts.get("statistics", facts.get("surveys", []))
    settings = Settings(
        split_rows=facts["split_rows"],
        conventions=facts.get("conventions", {}),
        index_columns={"rows": IndexColumns(**state["index_columns"])} if state.get("index_columns") else {},
        watermark=facts.get("watermark") or (None if facts.get("now") is None else {"now": facts["now"]}),
    )
    return Catalog(
        settings,
        {role: {column.name: column.type for column in schema} for role, schema in schemas.items()},
        {name: read_table(folder / "state" / f"{name}.parquet") for name in names},
        segments,
    )


def with_what_was_assumed(job: Json) -> Json:
    """A stored job from before `time_zone` and `static` had every clock in UTC, and saw a table with no time whole."""
    data, tables = job["data"], job.get("tables", {})
    if "time_zone" in data or not (data.get("time") and (tables or data.get("label_known"))):
        return job
    tables = {name: t | {"static": bool(t.get("path") and not t.get("time"))} for name, t in tables.items()}
    return job | {"data": data | {"time_zone": UTC}, "tables": tables}


def _as_format_2(manifest: Json) -> Json:
    manifest = _from_format_1(manifest) if manifest["format"] == 1 else manifest
    return manifest | {"job": _with_frames(with_what_was_assumed(manifest["job"]))}


def _from_format_1(manifest: Json) -> Json:
    """Its layers become one segment. Its features saw all rows, and each label as soon as it was known."""
    features, layers = manifest["features"], manifest["state"]
    job = manifest["job"] | {"data": manifest["job"]["data"] | {"pooled": True, "label_every": "0s"}}
    definition = Job.model_validate(_without_model(job)).definition()
    files = [*features["inputs"], *manifest["appended"]]
    rows = [file for file in files if file["role"] in ("train", "test")]
    state = {
        "run": layers[-1],
        "segments": [{"table": "rows", "run": layers[0], "number": 0, "files": rows, "layers": layers}],
        "other_files": [file for file in files if file["role"] not in ("train", "test")],
    }
    return manifest | {"job": job, "features": features | {"definition": definition}, "state": state}


def _without_model(job: Json) -> Json:
    """Its settings play no part in the features, and today's rules for them need not hold."""
    return job | {"model": {}}


def _with_frames(settings: Any) -> Any:
    """A frame was known by the path of its copy."""
    if isinstance(settings, dict):
        return {name: _with_frames(value) for name, value in settings.items()}
    if isinstance(settings, list):
        return [*map(_with_frames, settings)]
    staged = _STAGED_FRAME.fullmatch(settings) if isinstance(settings, str) else None
    return FRAME + staged[2] if staged else settings


def _chunk(file: Json, is_appended: bool) -> Json:
    chunk = file | {"index": file.get("index") or [], "skipped": file.get("repeated", {}), "is_appended": is_appended}
    if staged := _STAGED_FRAME.fullmatch(file["path"]):
        return chunk | {"path": staged[1], "delivery": staged[1].rpartition("-")[0]}
    return chunk | {"delivery": re.sub(r"part-\d+-(?=[0-9a-f]{8}-[0-9a-f]{4}-)", "", file["path"])}


def _identity(file: Json) -> tuple[object, ...]:
    return file["role"], file["path"], file.get("digest") or file.get("version") or (file["size"], file["modified_ns"])


def _rows_by_role(files: list[Json]) -> Counter[str]:
    return sum((Counter({file["role"]: file["rows"]}) for file in files), Counter())
