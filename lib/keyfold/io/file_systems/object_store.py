"""S3, Google Cloud Storage and Azure, through obstore. A file is one object, and a folder is a prefix of names."""

import errno
import functools
import itertools
import posixpath
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.fs as pafs
from obstore import exceptions

from keyfold.errors import InputError, KeyfoldError
from keyfold.io.file_systems import remote
from keyfold.io.file_systems.base import AccessError, StoreError
from keyfold.io.file_systems.remote import SMALL_FILE_BYTES, RemoteFileSystem, first_line

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore as Client

STALL_SECONDS = 15.0  # A request that has been silent for this long is sent again.
PART_BYTES = 32 << 20  # A larger file is uploaded in parts of this size.

_CONFLICT = (exceptions.AlreadyExistsError, exceptions.PreconditionError)
_STATUS = re.compile(r"status code: (\d{3})")


class ObjectInfo(pafs.FileInfo):
    etag: str | None = None


class ObjectStore(RemoteFileSystem):
    renames = False

    @abstractmethod
    def _connect(self, **options: Any) -> "Client":
        """A client for this bucket, with the given client and retry options."""

    @functools.cached_property
    def _client(self) -> "Client":
        # obstore's own retries leave out a stalled write and a download that is cut off.
        return self._client_with(STALL_SECONDS, retries=0)

    @functools.cached_property
    def _upload_client(self) -> "Client":
        """A store is silent while it takes a large upload. obstore retries each part by itself."""
        return self._client_with(20 * STALL_SECONDS, retries=10)

    def _client_with(self, silence: float, retries: int) -> "Client":
        # Plain HTTP is used only where the user's endpoint says so.
        options = {"allow_http": True, "read_timeout": timedelta(seconds=silence), "timeout": timedelta(hours=1)}
        retry = {"max_retries": retries, "retry_timeout": timedelta(seconds=remote.RETRY_SECONDS)}
        try:
            return self._connect(client_options=options, retry_config=retry)
        except (exceptions.BaseError, ValueError) as error:
            raise InputError(f"{self.root}: {first_line(error)}. Check the address and the store's settings.") from None

    def info(self, path: str) -> pafs.FileInfo:
        found, denied = pafs.FileInfo(path, pafs.FileType.NotFound), None
        try:
            found = _file(self._head(path))
        except FileNotFoundError:
            pass
        except AccessError as error:  # A policy may grant only what lies below the path.
            denied = error
        # Some stores show a folder as an empty object.
        if not found.size and self._list(path, lambda: next(iter(self._client.list(path, chunk_size=1)), [])):
            return _folder(path)
        if denied:
            raise denied
        return found

    def entries(self, path: str, recursive: bool) -> dict[str, pafs.FileInfo]:
        if recursive:
            return self._with_folders(path, self._list(path, lambda: self._client.list(path).collect()))
        with suppress(FileNotFoundError):
            listing = self._retrying(path, lambda: self._client.list_with_delimiter(path))
            found = [*map(_file, listing["objects"]), *(_folder(f"/{key}") for key in listing["common_prefixes"])]
            return {name: info for info in found if (name := _relative(info.path, path))}
        return {}

    def entries_starting(self, path: str, recursive: bool, prefix: str) -> dict[str, pafs.FileInfo]:
        """obstore takes only whole folders as a prefix. But names come in order, so a listing can start and stop."""
        if prefix.endswith(("/", ".")):  # Such an offset may be no valid name.
            return super().entries_starting(path, recursive, prefix)
        start = posixpath.join(path, prefix)

        def listed() -> list["ObjectMeta"]:
            later = itertools.chain.from_iterable(self._client.list(path, offset=start))
            reached = itertools.takewhile(lambda meta: f"/{meta['path']}"[: len(start)] <= start, later)
            return [meta for meta in reached if f"/{meta['path']}".startswith(start)]

        objects = self._list(path, listed)
        with suppress(FileNotFoundError, AccessError):  # The listing starts after this name.
            objects.append(self._head(start))
        return {name: info for name, info in self._with_folders(path, objects).items() if recursive or "/" not in name}

    def _with_folders(self, path: str, objects: Iterable["ObjectMeta"]) -> dict[str, pafs.FileInfo]:
        files = {name: info for info in map(_file, objects) if (name := _relative(info.path, path))}
        folders = {name[: slash.start()] for name in files for slash in re.finditer("/", name)}
        # Other programs mark a folder by an empty object named "folder/", and obstore lists that without its slash.
        empty = {name for name, info in files.items() if not info.size and not info.base_name.startswith(("_", "."))}
        folders |= {name for name in empty - folders if not self.info(files[name].path).is_file}
        return files | {name: _folder(posixpath.join(path, name)) for name in folders}

    def _list(self, path: str, request: Callable[[], Iterable["ObjectMeta"]]) -> list["ObjectMeta"]:
        try:
            return list(self._retrying(path, request))
        except FileNotFoundError:  # No such bucket.
            return []

    def _head(self, path: str) -> "ObjectMeta":
        if path == "/":
            raise FileNotFoundError(self.root)
        return self._retrying(path, lambda: self._client.head(path))

    def open(self, path: str) -> pa.NativeFile:
        meta = self._head(path)

        def fetch(start: int, length: int) -> bytes:
            # With the ETag, the ranges of one read cannot come from two versions of the file.
            options: Any = {"range": (start, start + length)} | ({"if_match": meta["e_tag"]} if meta["e_tag"] else {})
            return bytes(self._client.get(path, options=options).bytes())

        return self._open_in_ranges(path, meta["size"], fetch)

    def read(self, path: str) -> bytes:
        return self._retrying(path, lambda: bytes(self._client.get(path).bytes()))

    def _upload(self, path: str, content: IO[bytes], size: int) -> None:
        client = self._client if size <= SMALL_FILE_BYTES else self._upload_client
        part = max(PART_BYTES, size // 9000)  # S3 takes 10,000 parts at most.
        client.put(path, content, use_multipart=size > part, chunk_size=part, max_concurrency=4)

    def write_if(self, path: str, content: bytes, accepts: Callable[[bytes | None], bool]) -> bool:
        def compare_and_swap() -> bool:
            mode: Any
            try:
                found = self._client.get(path)
                mode = {name: value for name, value in found.meta.items() if name in ("e_tag", "version") and value}
                current = bytes(found.bytes())
            except FileNotFoundError:
                mode, current = "create", None
            if current == content:  # An earlier try arrived, and only its answer was lost.
                return True
            if not accepts(current):
                return False
            try:
                self._client.put(path, content, mode=mode)
            except _CONFLICT:
                raise StoreError("other writers keep replacing the file") from None  # The next try compares again.
            return True

        return self._retrying(path, compare_and_swap)

    def move(self, path: str, destination: str) -> None:
        self._retrying(path, lambda: self._upload_client.copy(path, destination))
        self.delete(path)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._retrying(path, lambda: self._client.delete(path))

    def _lasting_error(self, path: str, error: Exception) -> Exception | None:
        place, reason = self.root + path, first_line(error)
        status = int(found[1]) if (found := _STATUS.search(str(error))) else 0
        if isinstance(error, FileNotFoundError | exceptions.NotFoundError) or status == 404:
            return FileNotFoundError(errno.ENOENT, "No such file or bucket", place)
        denied = isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError)
        if denied or status in (401, 403) or "ExpiredToken" in str(error):
            return AccessError(f"{place}: access is denied ({reason}). Check the credentials and their rights.")
        if isinstance(error, exceptions.PreconditionError):
            return KeyfoldError(f"{place} changed while it was being read. Run again.")
        if isinstance(error, exceptions.InvalidPathError | ValueError):
            return InputError(f"{place}: this store cannot use such a name ({reason}). Rename the file.")
        is_passing = status in (408, 409, 429) or "RequestTimeout" in str(error)
        if status == 501 or (300 <= status < 500 and not is_passing):
            return InputError(f"{place}: the store refused a request ({reason}). Check the address and the region.")
        return None if isinstance(error, exceptions.BaseError | OSError) else error


def _relative(path: str, folder: str) -> str:
    return path[len(folder) :].strip("/")


def _file(meta: "ObjectMeta") -> ObjectInfo:
    changed = round(meta["last_modified"].timestamp() * 1e6) * 1000
    info = ObjectInfo(f"/{meta['path']}", pafs.FileType.File, size=meta["size"], mtime_ns=changed)
    info.etag = (meta["e_tag"] or "").strip('"') or None  # Azure quotes it in one answer and not in another.
    return info


def _folder(path: str) -> pafs.FileInfo:
    return pafs.FileInfo(path, pafs.FileType.Directory)
