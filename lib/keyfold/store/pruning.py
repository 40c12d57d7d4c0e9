"""Removes keyfold's own files, known by their names. Anything else in an output stays, and so does its folder."""

import json
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from keyfold.io.location import ATTEMPT_PREFIX, Location
from keyfold.store.manifest import RUN_NAME

_ATTEMPT = rf"(.*/)?{ATTEMPT_PREFIX}[0-9a-f]{{32}}"
_DIGEST = "[0-9a-f]{20}"
PART = r"part-\d{6,}\.parquet"
_SCRATCH = rf"{_ATTEMPT}|scratch/.*"
LISTING = "files.json"
FRAME_PART = r"[0-9a-f]{20,32}/.*"
# For a run that was killed before it listed its files. A name that is not here is left behind only then.
_IN_A_RUN = "|".join(
    [
        _SCRATCH,
        r"manifest\.json|report\.html",
        rf"(train|test|predictions|out-of-fold|left-out)/{PART}",
        r"(states?|monitoring)/.*",
        r"model/(model\.json|importances\.parquet|\d+\.(lightgbm\.txt|xgboost\.ubj|catboost\.cbm|skops))",
    ]
)
# A converted CSV file, its profile, or a folder that Spark wrote a table to. The first digest is of the source.
_STAGED = rf"(?P<source>{_DIGEST})(\.json|-{_DIGEST}\.parquet|-table)"


def run_names(root: Location) -> list[str]:
    entries = (root / "runs").entries(recursive=False)
    return [name for name, info in entries.items() if re.fullmatch(RUN_NAME, name) and not info.is_file]


def remove_attempts(folder: Location) -> None:
    """Removes the files that killed writers left half written."""
    for name, info in folder.entries(recursive=False).items():
        if re.fullmatch(_ATTEMPT, name) and info.is_file:
            (folder / name).delete()


def remove_run(folder: Location) -> None:
    (folder / "manifest.json").delete()  # First, so that a run which is partly removed never looks finished.
    listed = set()
    with suppress(FileNotFoundError, ValueError, TypeError):
        listed = set(json.loads((folder / LISTING).read()))
    remove(folder, _IN_A_RUN, listed)
    (folder / LISTING).delete()  # Last, so that a pruning which is cut off can be finished.
    folder.delete_if_empty()


def seal(folder: Location) -> None:
    """Removes a run's scratch files, and lists the rest as its own: nobody has been told of the folder yet."""
    remove(folder, _SCRATCH)
    (folder / LISTING).write(json.dumps([*folder.files()], indent=0).encode())


def remove_staged(folder: Location, but: Collection[Location]) -> None:
    """Removes staged copies, other than the files in `but` and their profiles."""
    used = {file.path.removeprefix(f"{folder.path}/").split("/")[0] for file in but if folder.holds(file)}
    used |= {f"{match['source']}.json" for name in used if (match := re.fullmatch(_STAGED, name))}
    for name, info in folder.entries(recursive=False).items():
        if re.fullmatch(_STAGED, name) and name not in used:
            if info.is_file:
                (folder / name).delete()
            else:
                remove(folder / name, r"_temporary/.*|\.?(part-.*\.parquet|_SUCCESS)(\.crc)?")


def remove(folder: Location, pattern: str, listed: Collection[str] = ()) -> None:
    """The files whose relative names match or are listed, and then whichever folders that leaves empty."""
    folders, files, inside = [folder], [], folder.real()
    for name, info in folder.entries().items():
        if (folder / name).real() != inside / name:  # What lies behind a link is not keyfold's.
            continue
        if not info.is_file:
            folders.append(folder / name)
        elif name in listed or re.fullmatch(pattern, name):
            files.append(folder / name)
    with ThreadPoolExecutor(16) as pool:  # Across a network each delete is a request to wait for.
        list((map if folder.is_local or folder.is_memory else pool.map)(Location.delete, files))
    for emptied in reversed(folders):
        emptied.delete_if_empty()
