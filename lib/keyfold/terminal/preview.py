"""What `check` says of a job that has published before."""

from collections.abc import Iterator, Mapping
from typing import Any

from keyfold.errors import listing
from keyfold.wording import counted, printable


def previewed(preview: Mapping[str, Any]) -> str:
    return "\n".join(map(printable, [*_differences(preview), *_append(preview), _refresh(preview["refresh"])]))


def _differences(preview: Mapping[str, Any]) -> Iterator[str]:
    if not preview["sections"]:
        but = ", but the current model has other features" if preview["model_has_other_features"] else ""
        yield f"It is the job that the published tables were built by{but}."
        return
    yield f"It differs from the published run {preview['run']} in {listing(preview['sections'])}."
    for kind in ("added", "changed", "removed"):
        if preview[kind]:
            yield f"  {kind:8} {listing(preview[kind], 12)}"


def _append(preview: Mapping[str, Any]) -> Iterator[str]:
    if (append := preview["append"])["problem"]:
        yield f"`append` would stop: {append['problem']}"
        return
    new, again, steps = append["new"], append["again"], []
    steps += [f"read {_size(new)} that {'has' if new['files'] == 1 else 'have'} arrived"] if new["files"] else []
    steps += [f"take out {counted(append['removed_files'], 'file')}"] if append["removed_files"] else []
    steps += [f"read {_size(again)} again"] if again["files"] else []
    yield f"`append` would {', and '.join(steps)}." if steps else "`append` would find no new files."
    if preview["model_has_other_features"]:
        yield f"  It goes on serving the current model, with that model's {counted(append['features'], 'feature')}."


def _refresh(refresh: Mapping[str, Any]) -> str:
    if not refresh["builds"]:
        return f"`refresh` would {'train on the published features' if refresh['trains'] else 'have nothing to do'}."
    reused = refresh["reused_features"]
    taken = [f"take {counted(reused, 'feature')} from the last build"] if reused else []
    steps = [f"read {_size(refresh)}", *taken, "build the others" if reused else "build every feature"]
    steps += ["train"] if refresh["trains"] else []
    return f"`refresh` would {', '.join(steps[:-1])} and {steps[-1]}."


def _size(files: Mapping[str, Any]) -> str:
    return f"{counted(files['files'], 'file')} ({counted(files['rows'], 'row')})"
