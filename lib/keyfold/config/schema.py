"""The job file's JSON Schema, for editors. It follows the typed models, and allows the short forms that they do."""

import functools
import json
import operator
import re
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from keyfold.config import by_key, by_row, durations, features, job, model, section, snapshots
from keyfold.config.descriptions import DESCRIPTIONS
from keyfold.registry import FAMILIES, MODELS, QUANTILE, STATISTICS, imported

# A job file's scalars are all read as text, so `2024` and `no` are names, whatever an editor takes them for.
_SCALAR = {"type": ["string", "number", "boolean"]}
_DURATION = [
    {"type": "string", "pattern": r"^\s*\d+(\.\d+)? ?[sSmhHdDwW][a-zA-Z]*\s*$", "examples": ["90s", "1h", "7d"]},
    {"enum": [0, "0"]},
]
_WORD_FOR = "wordFor"  # Marks a section that one word may stand for, until the section has its final address.
_STATISTICS = [{"enum": [*STATISTICS.own]}, {"type": "string", "pattern": f"^{QUANTILE.pattern}$"}]
_KINDS = [{"enum": [*MODELS.own]}, {"type": "string", "pattern": f"^{model.IMPORT_PATH.pattern}$"}]
_OF_A_PLUGIN = {"type": "string", "pattern": r"^\w+$"}
# What the settings that have a validator of their own accept.
_FORMS: dict[Any, list[Any]] = {
    durations.shortest: _DURATION,
    snapshots._step: [_DURATION[0], {"const": snapshots.MONTH}],
    durations._window: [_DURATION[0], {"const": durations.PAST}],
    by_key._statistic: [*_STATISTICS, _OF_A_PLUGIN],
    model._kind: [*_KINDS, _OF_A_PLUGIN],
    by_key._smoothing: [{"type": "number", "minimum": 0}],
    by_row._filling: [{"const": "mean"}, {"type": "number"}],
}


class _AsWritten(GenerateJsonSchema):
    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return super().str_schema(schema) | _SCALAR

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        full, validator = super().function_before_schema(schema), schema["function"]["function"]
        if validator is section.OneOrMany.func:
            return {"anyOf": [full["items"], full]}
        if validator is job._for_every_column:
            return {"anyOf": [full["additionalProperties"], full]}
        if validator.__qualname__.startswith(model._word_for.__name__):
            [setting] = validator("word")
            return {"anyOf": [full], _WORD_FOR: setting}
        return full

    def function_after_schema(self, schema: Any) -> JsonSchemaValue:
        if schema["function"]["function"] is features.spec_of:
            specs = functools.reduce(operator.or_, (imported(family.spec) for family in FAMILIES.values()))
            return self.generate_inner(TypeAdapter(specs).core_schema)
        forms = _FORMS.get(schema["function"]["function"])
        return {"anyOf": forms} if forms else super().function_after_schema(schema)

    def function_plain_schema(self, schema: Any) -> JsonSchemaValue:
        forms = _FORMS.get(schema["function"]["function"])
        return {"anyOf": forms} if forms else {}

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        described, owners = super().model_schema(schema), [*(kind.__name__ for kind in schema["cls"].mro()), "*"]
        for name, setting in described.get("properties", {}).items():
            if text := next(filter(None, (DESCRIPTIONS.get(f"{owner}.{name}") for owner in owners)), None):
                setting["description"] = text
        # A list may stand for a range's values.
        return {"anyOf": [{"type": "array", "minItems": 1}, described]} if schema["cls"] is model.Range else described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _with_word(part: dict[str, Any]) -> dict[str, Any]:
    if setting := part.pop(_WORD_FOR, None):
        [address] = re.findall(r'"(#/[^"]+)"', json.dumps(part["anyOf"]))
        part["anyOf"].append({"$ref": f"{address}/properties/{setting}"})
    return part


def job_schema() -> dict[str, Any]:
    schema = json.loads(json.dumps(job.Job.model_json_schema(schema_generator=_AsWritten)), object_hook=_with_word)
    for name, setting in schema["properties"].items():
        if name not in schema["required"]:  # A section that is there but empty is one that is left out.
            about = {"description": setting.pop("description")} if "description" in setting else {}
            schema["properties"][name] = about | {"anyOf": [setting, {"type": "null"}]}
    schema["$defs"]["Data"] |= {"if": {"required": ["snapshots"]}, "else": {"required": ["train"]}}
    stats = {"anyOf": [*_STATISTICS, {"type": "array", "items": {"anyOf": _STATISTICS}}]}
    entry = {"dependentSchemas": {"aggregate": {"properties": {"stats": stats}}}}
    own_names = {"features": {"items": entry}, "model": {"properties": {"kind": {"anyOf": _KINDS}}}}
    schema |= {"if": {"required": ["plugins"]}, "else": {"properties": own_names}}
    return {"$schema": _AsWritten.schema_dialect} | schema | {"title": "A keyfold job"}
