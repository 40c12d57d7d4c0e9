"""A file as text, whatever its compression and encoding."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import pyarrow as pa

from keyfold.errors import InputError, listing
from keyfold.io.file_systems.base import StoreError
from keyfold.io.location import Location
from keyfold.registry import first_words

MAX_FIELD_BYTES = 16 << 20
_SET_ENCODING = "Set data.csv.encoding, for example to cp1252 or utf-16."
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
# zipfile raises RuntimeError for a password, and for a method of compression that it lacks.
_UNREADABLE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@contextmanager
def open_text(location: Location, encoding: str, remedy: str = _SET_ENCODING) -> Iterator[TextIO]:
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    try:
        with location.open() as file, io.TextIOWrapper(_decompressed(file, location), codec, newline="") as text:
            yield text
    except UnicodeError:
        raise InputError(f"{location} is not {encoding} text. {remedy}") from None
    except StoreError:  # It says nothing about the file.
        raise
    except _UNREADABLE as error:
        raise InputError(
            f"{location} cannot be read: {first_words(error)}. Check the file, or write it again."
        ) from None


def _decompressed(file: pa.NativeFile, location: Location) -> Any:
    suffix = location.name.lower().rpartition(".")[2]
    if suffix != "zip":
        return lzma.open(file) if suffix == "xz" else pa.input_stream(file, _CODECS.get(suffix), 1 << 18)
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.[^/]*$", name)]
    if len(names) != 1:
        raise InputError(f"{location}: a zip must hold one file, but holds {listing(names) or 'none'}. Unzip it.")
    return archive.open(names[0])
