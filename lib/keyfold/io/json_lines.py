"""JSON lines, parsed by DuckDB. It hands the values over as text, and they get their types as a CSV file's do.

The types of DuckDB's and Arrow's own readers would round long integers, and drop the zone that a time is written in.
"""

import json
from collections import defaultdict
from collections.abc import Generator, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import ColumnExpression, ConstantExpression, FunctionExpression

from keyfold.errors import InputError
from keyfold.io.arrays import texts, to_arrow
from keyfold.io.csv.rows import BLOCK_BYTES
from keyfold.io.csv.text import MAX_FIELD_BYTES, open_text
from keyfold.io.location import Location
from keyfold.io.names import check_names
from keyfold.io.sql import connection

_BATCH_CELLS = 4 << 20  # Lines may leave most fields out, so their bytes do not bound a batch.
_STRUCTURE = (
    "json_group_structure(try(line::JSON)), min(number) FILTER (try(json_type(line)) IS DISTINCT FROM 'OBJECT')"
)


def read(location: Location) -> tuple[dict[str, bool], Generator[list[pa.Array]]]:
    """Each field of any line, with whether its values are all in quotes. Then the fields' values, batch by batch."""
    kinds: dict[str, set[str]] = defaultdict(set)
    for lines in _blocks(location):
        [(structure, refused)] = connection().from_arrow(lines).aggregate(_STRUCTURE).fetchall()
        if refused:
            raise InputError(
                f"{location}, line {refused}: this is not one whole JSON object of at most {MAX_FIELD_BYTES >> 20} MB. "
                "If the file is cut off, write it again. If it is an array or is indented, save one object a line, as "
                "pandas does with to_json(orient='records', lines=True). If it holds no rows, start its name with _."
            )
        fields = json.loads(structure) if structure.startswith("{") else {}  # As when every object is empty.
        if "" in fields or not (fields or kinds):
            raise InputError(f"{location} has no fields, or one with an empty name. Give every column a name.")
        for name, kind in fields.items():
            kinds[name].add(str(kind))
        check_names(str(location), list(kinds))
    return {name: found <= {"VARCHAR", "NULL"} for name, found in kinds.items()}, _batches(location, list(kinds))


def _batches(location: Location, names: list[str]) -> Generator[list[pa.Array]]:
    as_text = ConstantExpression(json.dumps(dict.fromkeys(names, "VARCHAR")))
    fields = FunctionExpression("from_json", ColumnExpression("line"), as_text)
    for lines in _blocks(location) if names else ():
        for some in lines.to_batches(_BATCH_CELLS // len(names)):
            yield connection().from_arrow(some).project(fields).to_arrow_table()[0].combine_chunks().flatten()


def _blocks(location: Location) -> Iterator[pa.Table]:
    """The lines that are not blank, with their numbers."""
    with open_text(location, "utf-8", "Save it in UTF-8.") as stream:
        first = 1
        while block := stream.read(BLOCK_BYTES) + stream.readline(MAX_FIELD_BYTES):
            lines = pc.ascii_trim_whitespace(pc.split_pattern(texts([block]), "\n").flatten())
            numbered = pa.table({"line": lines, "number": to_arrow(np.arange(first, first + len(lines)))})
            first += len(lines) - 1
            if len(filled := numbered.filter(pc.binary_length(lines).cast(pa.bool_()))):
                yield filled
