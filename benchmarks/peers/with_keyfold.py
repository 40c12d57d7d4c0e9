"""keyfold itself, through its Python front door."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keyfold


def features(job_file: str) -> None:
    keyfold.build_features(job_file)


def copy_tables(out: str, *tables: str) -> None:
    """Reads and writes published tables as a build does, and computes nothing."""
    from keyfold.io.cores import usable_cores
    from keyfold.io.location import Location
    from keyfold.io.parquet import read_table, write_table
    from keyfold.runners.process import tune_process

    def copy(file: Path) -> None:
        write_table(read_table(Location.parse(str(file))), copy := Location.parse(out) / file.name)
        copy.sync()

    tune_process()
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(copy, (file for table in tables for file in Path(table).glob("*.parquet"))))
