"""An output has one writer at a time."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from keyfold.errors import InputError, KeyfoldError
from keyfold.io.location import Location


@contextmanager
def hold(output: Location) -> Iterator[None]:
    """The operating system's lock, which dies with its holder."""
    try:
        output.make_folder()
        file = open((output / "lock").path, "a+")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot write to {output} ({error.strerror}). Set `output` to a folder of yours.") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            holder = file.read() or "just starting"
            raise KeyfoldError(f"another run ({holder}) holds the output {output}. Wait until it ends.") from None
        file.truncate(0)
        file.write(f"process {os.getpid()} on {socket.gethostname()}")
        file.flush()
        yield
