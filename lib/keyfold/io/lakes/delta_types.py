"""Opens a Delta table that has a column of a type which deltalake does not know, such as a vector of Spark ML.

deltalake refuses the whole table for one such column. So it is shown a local copy of the log, with one more commit
that declares the column as text.
"""

import json
import re
from typing import Any

from keyfold.io.lakes import delta_log
from keyfold.io.location import Location

DECLARED = "keyfold.declaredType"  # In such a column's metadata.
UNKNOWN_TYPE = re.compile(r"DataType .* is not supported")


def copy_without_unknown_types(root: Location, copy: Location) -> None:
    names = delta_log.file_names(root)
    metadata = next(found for name in names for found in delta_log.actions(root, name, "metaData"))
    schema = json.loads(metadata["schemaString"])
    schema["fields"] = [column if _is_known(column) else _as_text(column) for column in schema["fields"]]
    # The files' statistics are of the declared types.
    settings = dict(metadata.get("configuration") or {}) | {"delta.dataSkippingNumIndexedCols": "0"}
    settings.pop("delta.dataSkippingStatsColumns", None)
    commit = {"metaData": metadata | {"schemaString": json.dumps(schema), "configuration": settings}}
    (copy / delta_log.FOLDER / f"{delta_log.version_of(names[0]) + 1:020}.json").write(json.dumps(commit).encode())

    hint = root / delta_log.FOLDER / "_last_checkpoint"
    first = json.loads(hint.read())["version"] if hint.exists() else 0
    needed = [f"{delta_log.FOLDER}/{name}" for name in names if delta_log.version_of(name) >= first]
    needed += [name for name in root.files() if re.search(r"/_sidecars/|deletion_vector_[^/]*\.bin$", name)]
    for name in needed:
        with (copy / name).create(sync=False) as file:
            file.write((root / name).read())


def _is_known(column: dict[str, Any]) -> bool:
    from deltalake import Schema

    try:
        Schema.from_json(json.dumps({"type": "struct", "fields": [column]}))
    except ValueError:
        return False
    return True


def _as_text(column: dict[str, Any]) -> dict[str, Any]:
    return column | {"type": "string", "metadata": column["metadata"] | {DECLARED: json.dumps(column["type"])}}
