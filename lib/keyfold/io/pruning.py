"""Removes keyfold's own files, known by their names. Anything else in an output stays, and so does its folder."""

import os
import re
from collections.abc import Collection
from contextlib import suppress

from keyfold.io.location import ATTEMPT_PREFIX, Location

_RUN = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{6}")
_ATTEMPT = rf"(.*/)?{ATTEMPT_PREFIX}[0-9a-f]{{32}}"
_DIGEST = "[0-9a-f]{20}"
_IN_A_RUN = re.compile(
    rf"{_ATTEMPT}|manifest\.json|(train|test|predictions|out-of-fold|state/{_DIGEST})/part-\d{{6}}\.parquet"
    r"|state/(state\.json|(train|test)-types\.parquet)|model/(model\.json|lightgbm\.txt|importances\.parquet)"
)
_STAGED = re.compile(rf"{_ATTEMPT}|(?P<stem>{_DIGEST})(\.json|-{_DIGEST}\.parquet)")


def remove_runs(root: Location, but: Collection[str]) -> None:
    for run, info in (root / "runs").entries(recursive=False).items():
        if _RUN.fullmatch(run) and run not in but and not info.is_file:
            _remove(root / "runs" / run, _IN_A_RUN)
    for name in root.entries(recursive=False):
        if re.fullmatch(_ATTEMPT, name):
            (root / name).delete()


def remove_attempts(folder: Location) -> None:
    """What killed or outrun tasks left behind."""
    for name in folder.files():
        if re.fullmatch(_ATTEMPT, name):
            with suppress(FileNotFoundError):
                (folder / name).delete()


def remove_staged(folder: Location, but: Collection[str]) -> None:
    """Removes staged copies, other than those named in `but` and their surveys."""
    stems = {match["stem"] for name in but if (match := _STAGED.fullmatch(name))}
    for name in folder.files():
        match = _STAGED.fullmatch(name)
        if match and name not in but and not (name.endswith(".json") and match["stem"] in stems):
            (folder / name).delete()


def _remove(folder: Location, own: re.Pattern[str]) -> None:
    folders = [folder]
    # Listing follows links, and what lies behind one is not keyfold's.
    inside = folder.real()
    for name, info in folder.entries().items():
        if (folder / name).real() != inside / name:
            continue
        if not info.is_file:
            folders.append(folder / name)
        elif own.fullmatch(name):
            with suppress(FileNotFoundError):
                (folder / name).delete()
    for empty in reversed(folders) if folder.is_local else ():
        with suppress(OSError):
            os.rmdir(empty.path)
