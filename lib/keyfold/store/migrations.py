"""Brings a manifest of an earlier format up to date as it is read. No stored file is changed."""

from typing import Any

from keyfold.config.job import Job
from keyfold.config.zones import UTC


def upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """Anything but a manifest comes back as it is."""
    if "features" not in content:
        return content
    manifest = _from_format_1(content) if content["format"] == 1 else content
    return manifest | {"job": with_what_was_assumed(manifest["job"])}


def with_what_was_assumed(job: dict[str, Any]) -> dict[str, Any]:
    """A stored job from before `time_zone` and `static` had every clock in UTC, and saw a table with no time whole."""
    data, tables = job["data"], job.get("tables", {})
    if "time_zone" in data or not (data.get("time") and (tables or data.get("label_known"))):
        return job
    tables = {name: t | {"static": bool(t.get("path") and not t.get("time"))} for name, t in tables.items()}
    return job | {"data": data | {"time_zone": UTC}, "tables": tables}


def _from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Its layers become one segment, read in place. Its features saw all rows, and each label as soon as known."""
    features, layers = manifest["features"], manifest["state"]
    job = manifest["job"] | {"data": manifest["job"]["data"] | {"pooled": True, "label_every": "0s"}}
    # The model's settings play no part in a definition, and today's rules for them need not hold.
    definition = Job.model_validate(job | {"model": {}}).definition()
    files = [*features["inputs"], *manifest["appended"]]
    rows = [file for file in files if file["role"] in ("train", "test")]
    state = {
        "run": layers[-1],
        "segments": [{"table": "rows", "run": layers[0], "number": 0, "files": rows, "layers": layers}],
        "other_files": [file for file in files if file["role"] not in ("train", "test")],
    }
    return manifest | {"job": job, "features": features | {"definition": definition}, "state": state}
