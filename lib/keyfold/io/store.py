"""The output folder. Each run writes a folder of its own, and becomes current when the pointer file is replaced."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from keyfold.config.job import Job
from keyfold.config.load import JobFile
from keyfold.errors import InputError, KeyfoldError
from keyfold.io import lock, pruning
from keyfold.io.location import Location
from keyfold.io.manifest import FORMAT, FeatureTables, Manifest, TrainedModel
from keyfold.io.parquet import Written


class Pointer(BaseModel):
    format: int = FORMAT
    current: str
    kept: list[str]  # Published runs, oldest first.


@dataclass(frozen=True)
class Store:
    root: Location

    @classmethod
    def of(cls, job_file: JobFile) -> "Store":
        return cls(Location.parse(job_file.job.output, job_file.folder))

    @property
    def own_folders(self) -> list[Location]:
        """What is never input, even where the output lies within an input folder."""
        return [self.root / name for name in ("runs", "staged", "current.json", "lock")]

    @property
    def staged(self) -> Location:
        return self.root / "staged"

    def folder(self, run: str) -> Location:
        return self.root / "runs" / run

    def pointer(self) -> Pointer | None:
        file = self.root / "current.json"
        return Pointer.model_validate(_read_json(file)) if file.exists() else None

    def manifest(self, run: str) -> Manifest:
        return Manifest.model_validate(_read_json(self.folder(run) / "manifest.json"))

    def current(self) -> Manifest | None:
        pointer = self.pointer()
        return self.manifest(pointer.current) if pointer else None

    @contextmanager
    def writing(self) -> Iterator["Draft"]:
        """Holds the output and starts a run. Unless that is published, nothing of it stays."""
        with lock.hold(self.root):
            self.remove_unpublished()  # First too, since a dead run's files may be what fills the disk.
            try:
                yield Draft(self, f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}")
            finally:
                self.remove_unpublished()

    def remove_unpublished(self) -> None:
        pointer = self.pointer()
        needed = {run for kept in (pointer.kept if pointer else ()) for run in self.manifest(kept).needs}
        pruning.remove_runs(self.root, but=needed)


@dataclass(frozen=True)
class Draft:
    """A run that is being written."""

    store: Store
    run: str

    @property
    def folder(self) -> Location:
        return self.store.folder(self.run)

    def check(self, receipts: Sequence[Written]) -> None:
        """Every file that a task says it wrote must be there, whole."""
        sizes = {str(self.folder / name): info.size for name, info in self.folder.files().items()}
        for receipt in receipts:
            if sizes.get(receipt.path) != receipt.size:
                raise InputError(
                    f"a task wrote {receipt.path}, but the driver does not see that file. "
                    "Set `output` to a place that all machines share."
                )

    def publish(
        self, command: str, job: Job, features: FeatureTables, model: TrainedModel | None, seconds: dict[str, float]
    ) -> Manifest:
        manifest = Manifest(
            run=self.run,
            command=command,
            created=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            job=job.model_dump(mode="json"),
            features=features,
            model=model,
            seconds=seconds,
        )
        pruning.remove_attempts(self.folder)
        (self.folder / "manifest.json").write(manifest.model_dump_json(indent=1).encode())
        for name, info in self.folder.entries().items():
            if not info.is_file:
                (self.folder / name).sync()
        self.folder.sync()
        self.folder.parent.sync()
        earlier = pointer.kept if (pointer := self.store.pointer()) else []
        pointer = Pointer(current=self.run, kept=[*earlier, self.run][-job.keep :])
        (self.store.root / "current.json").write(pointer.model_dump_json(indent=1).encode())
        self.store.root.sync()
        return manifest


def _read_json(file: Location) -> Any:
    try:
        content = json.loads(file.read())
        version = int(content["format"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise KeyfoldError(f"{file} is missing or damaged. Restore it, or set `output` to a new folder.") from None
    if version > FORMAT:
        raise InputError(
            f"{file} is in format {version}, and this keyfold reads up to format {FORMAT}. Upgrade keyfold."
        )
    return content
