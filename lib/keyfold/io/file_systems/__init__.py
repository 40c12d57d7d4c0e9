"""The file systems behind a `Location`, one for each scheme."""

import functools
import os

from keyfold.errors import InputError
from keyfold.io.file_systems.base import FileSystem
from keyfold.io.file_systems.local import LocalDisk

DISK = LocalDisk()
_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_", "HADOOP_")


def file_system(root: str) -> FileSystem:
    """The file system behind `scheme://host`. An empty root is the local disk."""
    if not root:
        return DISK
    return _remote(root, tuple((name, os.environ[name]) for name in os.environ if name.startswith(_VARIABLES)))


@functools.lru_cache(64)
def _remote(root: str, variables: object) -> FileSystem:
    """`variables` only keys the cache, so that a program which changes its credentials gets a new client."""
    scheme = root.partition("://")[0]
    if scheme in ("hdfs", "viewfs"):
        from keyfold.io.file_systems.hdfs import Hdfs

        return Hdfs(root)
    from keyfold.io.file_systems import clouds

    if scheme == "s3":
        return clouds.S3(root)
    if scheme in ("gs", "gcs"):
        return clouds.GoogleCloudStorage(root)
    if scheme in ("az", "abfs", "abfss", "wasb", "wasbs"):
        return clouds.Azure(root)
    raise InputError(
        f"{root}: keyfold has no file system for {scheme}://. Use a disk, s3://, gs://, abfss:// or hdfs://."
    )
