"""`--set data.train=2024-05/`: one setting replaced, as if the job file said so."""

import re
from typing import Any

from keyfold.config import document
from keyfold.errors import InputError

_PLACE = re.compile(r"[^.\[\]]+(\.[^.\[\]]+|\[\d+\])*")


def overridden(settings: dict[str, Any], override: str) -> dict[str, Any]:
    place, equals, text = override.partition("=")
    if not equals or not _PLACE.fullmatch(place := place.strip()):
        raise InputError(f'--set {override}: write a setting and its value, such as "data.train=2024-05/".')
    # Only lists, mappings and null are YAML, so that a path or an expression needs no quotes of YAML's.
    is_yaml = text.startswith(("[", "{")) or text in ("", "null")
    return _replace(
        settings, re.findall(r"[^.\[\]]+", place), document.parse(text, f"--set {place}") if is_yaml else text, place
    )


def _replace(holder: Any, steps: list[str], value: Any, place: str) -> Any:
    """Builds anew rather than changing in place, since YAML's aliases share their parts."""
    if not steps:
        return value
    step, *rest = steps
    if isinstance(holder, list):
        if not step.isdecimal() or int(step) >= len(holder):
            raise InputError(f"--set {place}: this is a list of {len(holder)}. Choose an item, counting from [0].")
        return [_replace(item, rest, value, place) if n == int(step) else item for n, item in enumerate(holder)]
    if step == "0" and holder is not None:  # One item, standing without its brackets.
        return _replace(holder, rest, value, place)
    holder = holder if isinstance(holder, dict) else {}
    return holder | {step: _replace(holder.get(step), rest, value, place)}
