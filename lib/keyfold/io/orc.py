"""ORC, read by pyarrow one stripe at a time."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import orc

from keyfold.errors import InputError
from keyfold.io import spark_types
from keyfold.io.file_systems.base import AccessError, StoreError
from keyfold.io.location import Location
from keyfold.registry import first_words

_FIRST_GREGORIAN_DAY = -141_427  # 1582-10-15.


def read(location: Location) -> Iterator[pa.Table]:
    """The first table has no rows, so that an empty file has its columns too."""
    try:
        with location.open() as stored:
            file = orc.ORCFile(stored)
            schema = pa.schema(map(spark_types.meant_in_orc, file.schema))
            yield schema.empty_table()
            for number in range(file.nstripes):
                stripe = pa.table(file.read_stripe(number)).cast(schema)
                if file.writer == "ORC_JAVA":
                    _check_calendar(location, stripe)
                yield stripe
    except (StoreError, AccessError):
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{location}: cannot read this ORC file ({first_words(error)}). If it is truncated or damaged, write it "
            "again. If it has times outside the years 1678 to 2261, save it as parquet."
        ) from None


def _check_calendar(location: Location, stripe: pa.Table) -> None:
    """Spark and Hive count earlier days in the Julian calendar, and pyarrow would give them shifted."""
    for name, column in zip(stripe.column_names, stripe.columns, strict=True):
        if column.type == pa.date32() and (pc.min(column.cast(pa.int32())).as_py() or 0) < _FIRST_GREGORIAN_DAY:
            raise InputError(
                f'{location}: "{name}" has dates before 1582-10-15, whose calendar keyfold cannot tell in ORC. '
                "Make them null, or save it as parquet."
            )
