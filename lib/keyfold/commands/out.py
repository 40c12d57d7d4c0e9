"""`--out`, which is a folder or a table. Every command that writes rows writes them through this."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from keyfold.commands.out_folder import BACKFILLED, OutFolder, out_folder
from keyfold.config.load import JobFile
from keyfold.engine.shuffle.job import Runner
from keyfold.io.location import Location
from keyfold.progress import Progress

__all__ = ["BACKFILLED", "Out", "open_out"]

Out = OutFolder


@contextmanager
def open_out(
    job_file: JobFile, out: Location | str, runner: Runner, progress: Progress, inputs: Sequence[str] = ()
) -> Iterator[Out]:
    """Holds `out`, which is a text as the user typed it. `inputs` are those that the batch has besides the job's."""
    with out_folder(
        job_file, Location.parse(out) if isinstance(out, str) else out, [*map(Location.parse, inputs)]
    ) as it:
        yield it
