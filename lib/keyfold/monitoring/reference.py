"""The profile of the training rows that a full build saves, and that batches are compared with."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from keyfold.engine.input.rows import Rows
from keyfold.engine.sinks import Sink
from keyfold.errors import KeyfoldError
from keyfold.io.location import Location
from keyfold.io.splits import Split
from keyfold.monitoring.reference_statistics import Reference
from keyfold.monitoring.sampling import Sample, SampleFolder, Sampler, SamplingSink, sample_size, spaced
from keyfold.monitoring.watched import Watched, watched_rows
from keyfold.plan.plan import Plan
from keyfold.store.manifest import FeatureTables
from keyfold.store.runs import Store
from keyfold.training.samples import sample_of
from keyfold.training.tables import PublishedTable

MOST_SPLITS = 64  # The driver reads a file for each.


class ReferenceWriter:
    """Wrap a full build's sink with `sink`, and call `save` once the build has run."""

    def __init__(self, plan: Plan, splits: Sequence[Split], run_folder: Location) -> None:
        self._train = [split for split in splits if split.role == "train"]
        self._watched, self._file = watched_rows(plan), _file(run_folder)
        self._chosen = spaced(self._train, MOST_SPLITS)
        sampler = Sampler.of([*self._watched.kinds], self._watched.keys, self._watched.timing, self._chosen)
        self._samples = SampleFolder(self._file.parent, sampler)

    def sink(self, sink: Sink) -> Sink:
        return SamplingSink(sink, self._samples)

    def save(self) -> Sample:
        """Returns the sample that the profile was made from."""
        sample = self._samples.collect()
        sample = replace(sample, weights=sample.weights * len(self._train) / len(self._chosen))
        self._file.write(Reference.of(sample, self._watched).model_dump_json(exclude_defaults=True).encode())
        return sample


def load_reference(watched: Watched, store: Store, tables: FeatureTables) -> Reference:
    """A run that saved no profile gets one from its training table. Without that too, nothing is compared."""
    with suppress(FileNotFoundError):
        return Reference.model_validate_json(_file(store.folder(tables.run)).read())
    with suppress(OSError, KeyfoldError):
        return Reference.of(
            _sample(PublishedTable(store.folder(tables.run) / "train", tables.rows["train"]), watched), watched
        )
    return Reference()


def _sample(table: PublishedTable, watched: Watched) -> Sample:
    wanted = Sampler.of([*watched.kinds], watched.keys, watched.timing, []).names
    names = [name for name in wanted if name in table.schema.names]
    drawn = sample_of(table, names or table.schema.names[:1], sample_size(len(names)))
    files, weights = np.zeros(drawn.rows), np.full(drawn.rows, table.rows / max(drawn.rows, 1))
    return Sample.of(Rows(drawn.rows, dict(drawn.columns)), watched.keys, watched.timing, files, weights)


def _file(run_folder: Location) -> Location:
    return run_folder / "monitoring" / "profile.json"
