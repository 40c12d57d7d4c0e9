"""The searches of the row index, against sets and counters."""

from collections import Counter
from dataclasses import replace
from itertools import count

import numpy as np
import pyarrow as pa
import pytest

from keyfold.engine.datasets import Context
from keyfold.engine.identity import search
from keyfold.engine.identity.index import describe
from keyfold.engine.identity.known_rows import KnownRows
from keyfold.engine.input.rows import Rows
from keyfold.errors import InputError
from keyfold.io.location import Location
from keyfold.io.parquet import write_own
from keyfold.progress import SILENT
from keyfold.store.catalog import Chunk, IndexColumns
from keyfold.training.matrix import columns_of
from tests.harness import spark_runner, thread_runner

NUMBERS = count()


class Index:
    def __init__(self, folder, id_type=None):
        self.folder = Location.parse(str(folder))
        self.columns = IndexColumns(
            id="id" if id_type else None, needed=["a"], others=["b"], labels=["y"], is_complete=True
        )
        self.known = KnownRows(self.columns, id_type or pa.null(), Context(thread_runner(), SILENT, self.folder))

    def file(self, table, name="file", role="train"):
        parts = []
        for start in range(0, len(table), 130):
            piece, file = range(start, min(start + 130, len(table))), f"{next(NUMBERS)}.parquet"
            rows = Rows(len(piece), columns_of(table[piece.start : piece.stop]))
            columns, described = describe(self.columns, rows, None, [piece], np.arange(len(piece)), file)
            write_own(pa.table(columns), self.folder / file)
            parts += described
        return Chunk(role, name, name, rows=len(table), index=parts, index_at=self.folder)


def rows(seed, ids, values=10**6):
    random, size = np.random.default_rng(seed), len(ids)
    return pa.table({"id": ids} | {name: random.integers(0, values, size) for name in "ab"} | {"y": [0] * size})


def places(found, size):
    return np.flatnonzero(found.flags(0, size)).tolist()


@pytest.fixture(params=["here", "shuffled", "thinned"], autouse=True)
def sizes(request, monkeypatch):
    if request.param != "here":
        monkeypatch.setattr(search, "MOST_IN_ONE_PROCESS", 0)
        monkeypatch.setattr(search, "MOST_ROWS", 300 if request.param == "shuffled" else 2000)
    if request.param == "thinned":
        monkeypatch.setattr(search, "_SAMPLED_ROWS", 400)


@pytest.mark.parametrize("type_", [pa.int64(), pa.string()])
def test_each_training_id_counts_where_it_first_comes(tmp_path, type_):
    index, random = Index(tmp_path, type_), np.random.default_rng(0)
    table = rows(0, pa.array(range(900)).cast(type_))
    picks = [np.arange(300), *(random.integers(0, 900, 250) for _ in range(3))]
    old, *new = (index.file(table.take(pick)) for pick in picks)
    seen = set(picks[0])
    found = index.known.outranked([old], new, "data")
    for pick, chunk in zip(picks[1:], new, strict=True):
        assert places(found[chunk], 250) == [place for place, id_ in enumerate(pick) if id_ in seen or seen.add(id_)]


@pytest.mark.parametrize("column", ["a", "y"])
def test_an_id_with_other_values_is_named_with_both_files(tmp_path, column):
    index, table = Index(tmp_path, pa.int64()), rows(0, range(500))
    other = table[77:78].set_column(table.column_names.index(column), column, pa.array([-1]))
    with pytest.raises(InputError, match=r"id 77 .* in first and in second"):
        index.known.outranked([index.file(table, "first")], [index.file(other, "second")], "data")


def test_ids_in_order_are_settled_without_reading_the_index(tmp_path):
    index = Index(tmp_path, pa.int64())
    old, *new = (index.file(rows(start, range(start, start + 400))) for start in (0, 400, 800))
    for file in tmp_path.iterdir():
        file.unlink()
    assert not index.known.outranked([old], new, "data") and not index.known.training_rows([old], new)


@pytest.mark.parametrize("values", [3, 10**6])
@pytest.mark.parametrize("id_type", [None, pa.int64()])
def test_training_rows_are_told_from_rows_that_look_like_them(tmp_path, id_type, values):
    index, train, new = Index(tmp_path, id_type), rows(0, range(1200), values), rows(1, range(500), values)
    old = [index.file(train)]
    assert not any(index.known.training_rows(old, [index.file(new.drop_columns("y"))]))
    mixed = pa.concat_tables([train[260:650], new]).drop_columns("y")
    [found] = index.known.training_rows(old, [index.file(mixed)]).values()
    assert places(found, 390) == list(range(390))
    assert (id_type and values == 3) or len(places(found, 890)) == 390


@pytest.mark.parametrize("values", [2, 30, 10**6])
def test_a_rewritten_file_without_ids_has_as_many_new_rows_as_it_gained(tmp_path, values):
    index, old, added = Index(tmp_path), rows(0, range(400), values), rows(1, range(50), values)
    gone = [index.file(old)]
    [found] = index.known.rewritten(gone, [index.file(grown := pa.concat_tables([old, added]))]).values()
    kept = grown.filter(found.flags(0, 450)).drop_columns("id")
    assert Counter(map(str, kept.to_pylist())) == Counter(map(str, old.drop_columns("id").to_pylist()))
    assert not any(index.known.rewritten(gone, [index.file(rows(2, range(300), values))]))


@pytest.mark.spark
@pytest.mark.parametrize("sizes", ["shuffled"], indirect=True)
def test_a_search_runs_on_spark(tmp_path, spark, sizes):
    index, table = Index(tmp_path, pa.int64()), rows(0, range(900))
    known = replace(index.known, context=replace(index.known.context, runner=spark_runner(spark)))
    [found] = known.outranked([index.file(table[:600])], [index.file(table[500:])], "data").values()
    assert places(found, 400) == list(range(100))
