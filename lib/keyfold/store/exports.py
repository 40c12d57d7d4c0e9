"""The folder of an export. As in an output, each is written apart and counts once the pointer names it.

keyfold-export.json        the pointer
export-TIME-DIGEST/        manifest.json, state/ and model/, as in a run
"""

import json
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field

from keyfold.errors import InputError, KeyfoldError, listing
from keyfold.io.file_systems.base import StoreError
from keyfold.io.location import ATTEMPT_PREFIX, Location
from keyfold.store import lock, pruning
from keyfold.store.manifest import FORMAT, RUN_NAME

POINTER = "keyfold-export.json"
_EXPORT = f"export-{RUN_NAME}"
_OWN_FILES = f"{re.escape(POINTER)}|{lock.LOCK_FILE}|{ATTEMPT_PREFIX}[0-9a-f]{{32}}"


class ExportPointer(BaseModel):
    format: int = FORMAT
    current: str = Field(pattern=f"^{_EXPORT}$")
    edition: dict[str, Any]  # What was exported, so that a reader can tell from this file that nothing is new.


@dataclass(frozen=True)
class ExportFolder:
    root: Location

    def stored_pointer(self) -> bytes | None:
        try:
            return (self.root / POINTER).read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def parse(self, stored: bytes | None) -> ExportPointer:
        if stored is None:
            raise InputError(
                f"{self.root} holds no export. Write one with `keyfold export`, or pass a job file, or a job's "
                "output as output=."
            )
        try:
            if (version := int(json.loads(stored)["format"])) > FORMAT:
                raise InputError(
                    f"{self.root} is in format {version}, and this keyfold reads up to format {FORMAT}. "
                    "Upgrade keyfold."
                )
            return ExportPointer.model_validate_json(stored)
        except (ValueError, KeyError, TypeError):
            raise self.damaged(f"{POINTER} cannot be read") from None

    def missing_files(self, pointer: ExportPointer) -> list[str]:
        present = (folder := self.root / pointer.current).files()
        listed = json.loads((folder / pruning.LISTING).read()) if pruning.LISTING in present else [pruning.LISTING]
        return [f"{pointer.current}/{name}" for name in listed if name not in present]

    def damaged(self, cause: str) -> InputError:
        return InputError(f"the export {self.root} is damaged or was copied in part: {cause}. Export or copy it again.")

    @contextmanager
    def writing(self) -> Iterator["NewExport"]:
        """Unless the new export is published, the folder is left as it was."""
        self._refuse_other_things()
        is_new = not self.root.exists()
        try:
            with lock.hold(self.root) as confirm_held:
                name = f"export-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"
                new, is_store_failing = NewExport(self.root / name, self.stored_pointer(), confirm_held), False
                self._prune(new)  # Before the work too, since a dead export's files may be what fills the disk.
                try:
                    yield new
                except StoreError:
                    is_store_failing = True  # A write of the pointer may yet arrive, so the files must stay.
                    raise
                finally:
                    if not is_store_failing:
                        with suppress(OSError, KeyfoldError):  # The next export tries again.
                            self._prune(new)
        finally:
            if is_new:
                self.root.delete_if_empty()

    def _refuse_other_things(self) -> None:
        if self.root.info().is_file:
            raise InputError(f"{self.root} is a file. Export to a new or empty folder.")
        entries = self.root.entries(recursive=False).items()
        if others := [
            name for name, info in entries if not re.fullmatch(_OWN_FILES if info.is_file else _EXPORT, name)
        ]:
            raise InputError(
                f"{self.root} holds {listing(others, 3)}, which no export wrote. Export to a new or empty folder."
            )

    def _prune(self, new: "NewExport") -> None:
        names = [name for name in self.root.entries(recursive=False) if re.fullmatch(_EXPORT, name)]
        new.confirm_held()  # After the listing, so that it holds no folder of a writer that has since taken over.
        stored = self.stored_pointer() or b""
        is_published = new.folder.name.encode() in stored
        for name in (name for name in names if name.encode() not in stored):
            # A writer that has lost its lease can still publish what it finished, until the pointer is replaced.
            is_finished = (self.root / name / pruning.LISTING).exists()
            if name == new.folder.name:
                pruning.remove(new.folder, ".*")
            elif is_published or not is_finished:
                pruning.remove_run(self.root / name)
        pruning.remove_attempts(self.root)


@dataclass(frozen=True)
class NewExport:
    folder: Location
    stored_pointer: bytes | None  # When it was started.
    confirm_held: lock.Confirm

    def publish(self, edition: dict[str, Any]) -> None:
        root, pointer = self.folder.parent, ExportPointer(current=self.folder.name, edition=edition)
        pruning.seal(self.folder)
        self.folder.sync_all()
        root.sync()
        self.confirm_held()
        if not (root / POINTER).write_if(
            pointer.model_dump_json(indent=1).encode(), lambda now: now == self.stored_pointer
        ):
            raise KeyfoldError(f"another export was written to {root} meanwhile, so this one was not. Run again.")
        root.sync()
