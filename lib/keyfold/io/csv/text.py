"""A file as text, and its lines as records that know their line numbers."""

import csv
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import pyarrow as pa

from keyfold.errors import InputError, listing

MAX_FIELD_BYTES = 16 << 20
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_BACKSLASH_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
# zipfile raises RuntimeError for a password, and for a method of packing that it lacks.
_UNREADABLE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


class Record(NamedTuple):
    line: int
    cells: list[str]
    width: int  # Without the empty cells at its end.


def is_packed(path: str) -> bool:
    return path.lower().endswith((".zip", ".xz", *_CODECS))


@contextmanager
def open_text(path: str, shown: str, encoding: str) -> Iterator[TextIO]:
    with ExitStack() as stack:
        try:
            yield stack.enter_context(io.TextIOWrapper(_unpacked(path, shown, stack), encoding=encoding, newline=""))
        except UnicodeError:
            raise InputError(
                f"{shown} is not {encoding} text. Set data.csv.encoding, for example to cp1252 or utf-16."
            ) from None
        except _UNREADABLE as error:
            raise InputError(f"{shown} cannot be read: {error}") from None


def _unpacked(path: str, shown: str, stack: ExitStack) -> Any:
    if not is_packed(path):
        return open(path, "rb")
    if (suffix := path[path.rindex(".") :].lower()) in _CODECS:
        return pa.input_stream(path, compression=_CODECS[suffix])
    if suffix == ".xz":
        return lzma.open(path)
    archive = stack.enter_context(zipfile.ZipFile(path))
    names = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
    if len(names) != 1:
        raise InputError(f"{shown}: a zip must hold one file, but holds {listing(names) or 'none'}. Unzip it.")
    return archive.open(names[0])


def records(
    lines: Iterable[str], separator: str, quotes: str, first_line: int = 1, **options: bool
) -> Iterator[Record]:
    """The rows that are not empty. Raises csv.Error with the number of the line where a broken row starts."""
    csv.field_size_limit(MAX_FIELD_BYTES)
    if quotes == "backslash":  # The csv module's own escapechar would also eat backslashes outside quotes.
        lines = (_BACKSLASH_QUOTED.sub(_double_quotes, line) for line in lines)
    quoting = csv.QUOTE_NONE if quotes == "none" else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, **options)  # type: ignore[arg-type]
    line = first_line
    try:
        for cells in reader:
            width = len(cells)
            while width and not cells[width - 1].strip():
                width -= 1
            if width or cells == [""]:  # A lone "" is how a one-column file writes a missing value.
                yield Record(line, cells, width)
            line = first_line + reader.line_num
    except csv.Error:
        raise csv.Error(line) from None


def _double_quotes(field: re.Match[str]) -> str:
    return re.sub(r'\\(["\\])', lambda escape: '""' if escape[1] == '"' else "\\", field[0])
