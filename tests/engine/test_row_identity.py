import datetime
import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from keyfold.engine.identity.fitted_rows import FittedRows
from keyfold.engine.identity.row_hash import hash_columns
from keyfold.engine.input.rows import Rows
from keyfold.store.catalog import IndexColumns
from keyfold.training.matrix import columns_of

DAY = datetime.datetime(2024, 5, 1)


def hashed(**columns):
    return hash_columns(columns, len(next(iter(columns.values())))).tolist()


@pytest.mark.parametrize(
    ("values", "types"),
    [
        ([1, -7, 0, None], [pa.int8(), pa.int64(), pa.float32(), pa.float64(), pa.decimal128(20, 0)]),
        ([2**63 + 1, 2**63 + 2, None], [pa.uint64(), pa.decimal128(20, 0), pa.decimal256(40, 0)]),
        ([0.3, -1234.5, 2.0, None], [pa.float32(), pa.float64()]),
        (["a", "a long text", None], [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())]),
        ([DAY, None], [pa.date32(), pa.timestamp("s"), pa.timestamp("ns"), pa.timestamp("us", "UTC")]),
    ],
)
def test_a_hash_does_not_depend_on_the_type(values, types):
    first, *others = (hashed(x=pa.array([values[0], *values], type_)[1:]) for type_ in types)
    assert len(set(first)) == len(values)
    assert all(other == first for other in others)


def test_a_hash_is_the_same_for_what_a_csv_file_cannot_tell_apart():
    assert hashed(x=pa.array([Decimal("2.50"), Decimal("3.00")])) == hashed(x=pa.array([2.5, 3]))
    assert hashed(x=pa.array([True, False])) == hashed(x=pa.array([1, 0]))
    assert hashed(x=pa.array([""])) == hashed(x=pa.array([np.nan])) == hashed(x=pa.nulls(1))


def test_names_count_but_not_their_order_or_case_or_an_empty_column():
    one, two = pa.array([1]), pa.array([2])
    assert hashed(a=one, b=two) == hashed(B=two, a=one, c=pa.nulls(1, pa.int8())) != hashed(a=two, b=one)


def test_a_grid_of_small_numbers_has_no_two_equal_hashes():
    a, b, c = (pa.array(axis.ravel()) for axis in np.meshgrid(np.arange(60), np.arange(60) / 4, np.arange(60)))
    assert len(set(hashed(a=a, b=b, c=c))) == 60**3


class Fitted:
    def __init__(self, table, id_=None):
        columns = IndexColumns(id=id_, needed=[name for name in table.column_names if name != id_])
        self.rows = FittedRows.of(columns, Rows(len(table), columns_of(table)))

    def places(self, table):
        return self.rows.places(Rows(len(table), columns_of(table)))


def rows(seed, count, values, columns=2, with_id=False):
    random = np.random.default_rng(seed)
    table = pa.table({f"x{number}": random.integers(0, values, count) for number in range(columns)})
    return table.append_column("id", pa.array(range(count))) if with_id else table


@pytest.mark.parametrize("with_id", [False, True])
@pytest.mark.parametrize("values", [2, 5, 25, 10**6])
def test_fitted_rows_are_found_among_new_ones(values, with_id):
    train, new = rows(0, 2000, values, with_id=with_id), rows(1, 600, values, with_id=with_id)
    fitted = pickle.loads(pickle.dumps(Fitted(train, "id" if with_id else None)))
    assert (fitted.places(new) == -1).all()
    assert fitted.places(train).tolist() == list(range(2000))
    assert fitted.places(train[700:1000]).tolist() == list(range(700, 1000))
    joined = fitted.places(pa.concat_tables([train, new]))
    assert joined[:2000].tolist() == list(range(2000))
    assert with_id or (joined[2000:] == -1).all()  # With ids that start again, some are the same in every column.


def test_a_single_row_or_a_resample_is_found_where_no_two_rows_are_alike():
    train = rows(0, 20, 10**6)
    for chosen in [17], [3, 19, 3, 0]:
        assert Fitted(train).places(train.take(chosen)).tolist() == chosen


def test_one_fitted_row_is_found_among_many_new_ones_where_no_two_rows_are_alike():
    train, new = rows(0, 500, 10**6), rows(1, 2000, 10**6)
    assert Fitted(train).places(pa.concat_tables([new, train[7:8]])).tolist() == [-1] * 2000 + [7]


def test_a_key_that_was_seen_once_is_not_taken_for_its_row():
    assert Fitted(pa.table({"k": range(5000)})).places(pa.table({"k": [5, -1]})).tolist() == [-1, -1]


@pytest.mark.parametrize("with_id", [False, True])
def test_new_rows_that_repeat_old_values_by_chance_are_new(with_id):
    for seed in range(60):
        values, columns = [3 if with_id else 2, 4, 6, 12, 25][seed % 5], 1 + seed % 2
        train, new = (rows(2 * seed + part, 400, values, columns, with_id) for part in (0, 1))
        assert (Fitted(train, "id" if with_id else None).places(new) == -1).all(), seed
