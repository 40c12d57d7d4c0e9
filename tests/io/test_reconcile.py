"""One type for a column over parquet files and folder names, in a full build and in later batches."""

import os
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from keyfold.errors import InputError
from keyfold.io.types import conform
from tests.io import staged


@pytest.fixture
def look(project):
    return lambda path, after=None: staged.look(staged.staging_in(project.folder), [project.folder / path], after=after)


@pytest.fixture
def read(project):
    return lambda inputs: staged.read(staged.staging_in(project.folder), inputs)


def decimals(*values):
    return pa.array(map(Decimal, values))


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (decimals("2.50", "10.25"), decimals("100.00"), [Decimal("2.5"), Decimal("10.25"), 100]),
        (decimals("2.5"), decimals("0.125"), [Decimal("2.5"), Decimal("0.125")]),
        (decimals("0." + "1" * 40), decimals("100"), [Decimal("0." + "1" * 40), 100]),
        (decimals("0.300000000000000000", "1.15"), pa.array([0.3]), [0.3, 1.15, 0.3]),
        (decimals("2.50"), pa.array([2**62]), [Decimal("2.5"), 2**62]),
        (pa.array([0.5], pa.float32()), pa.array([0.3]), [0.5, 0.3]),
        (pa.array([7], pa.int8()), pa.array([300]), [7, 300]),
        (pa.array([2**63], pa.uint64()), pa.array([-1]), [2**63, -1]),
        (pa.array([7]), pa.array([1.5]), [7, 1.5]),
        (pa.array([True]), decimals("1.5"), [1, Decimal("1.5")]),
        (pa.array([date(2024, 1, 1)]), pa.array([datetime(2024, 1, 1, 9)]), [datetime(2024, 1, 1, h) for h in (0, 9)]),
        (pa.nulls(1), pa.array(["a"]), [None, "a"]),
    ],
)
def test_a_later_file_widens_a_column_as_a_full_build_does(project, look, read, first, later, expected):
    project.write("t/0.parquet", {"x": first})
    built = look("t")
    project.write("t/1.parquet", {"x": later})
    batch, full = look("t/1.parquet", after=built), look("t")
    assert batch.types == full.types
    assert read(full)["x"].to_pylist() == expected


@pytest.mark.parametrize("first", [pa.array([2**53 + 1]), decimals("0.12345678901234567891")])
def test_a_value_that_widening_would_change_is_named(first):
    with pytest.raises(InputError, match=f"cannot hold {first[0]} unchanged"):
        conform(first, pa.float64(), (), "x")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["11", "12", "01"], [11, 12, 1]),
        (["365", "001", "010"], [365, 1, 10]),
        (["00", "09", "23"], [0, 9, 23]),
        (["1", "0.5", "2.0"], [1, 0.5, 2]),
        (["2024-01-31", "2024-01-31 10%3A00%3A00.0"], [datetime(2024, 1, 31, hour) for hour in (0, 10)]),
        (["2024-01-31-09", "2024-01-31T10"], [datetime(2024, 1, 31, hour) for hour in (9, 10)]),
        (["2024-01-31T10%3A00Z"], [datetime(2024, 1, 31, 10, tzinfo=UTC)]),
        (["01234", "10115"], ["01234", "10115"]),
        (["1.10", "1.1"], ["1.10", "1.1"]),
        (["01-02-2024"], ["01-02-2024"]),
    ],
)
def test_folders_that_come_one_by_one_are_read_as_a_full_build_reads_them(project, look, read, values, expected):
    inputs = None
    for number, value in enumerate(values):
        file = project.write(f"t/n={number}/x={value}/a.parquet", {"y": [0]})
        inputs = look(file if inputs else "t", after=inputs)
    assert inputs.types == look("t").types
    assert read(inputs)["x"].to_pylist() == expected[-1:]
    assert read(look("t"))["x"].to_pylist() == expected


@pytest.mark.parametrize(("first", "later"), [("1", "01"), ("7", "007"), ("010", "10"), ("7", "0008"), ("1", "late")])
def test_folder_values_are_never_merged(project, look, read, first, later):
    project.write(f"t/n=0/x={first}/a.parquet", {"y": [0]})
    built = look("t")
    file = project.write(f"t/n=1/x={later}/a.parquet", {"y": [0]})
    with pytest.raises(InputError, match=later):
        read(look(file, after=built))
    assert read(look("t"))["x"].to_pylist() == [first, later]


@pytest.mark.parametrize("names", ["abc", "bac"], ids=["in order of name", "in order of time only"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_new_column_is_missing_where_files_lack_it(project, look, read, names, suffix):
    inputs = None
    for second, (name, columns) in enumerate(zip(names, [{"y": [0]}, {"y": [1], "new": [5]}, {"y": [2]}], strict=True)):
        os.utime(file := project.write(f"t/{name}.{suffix}", columns), (second, second))
        inputs = look(file, after=inputs)
    assert read(inputs).to_pydict() == {"y": [2], "new": [None]}
    assert read(look("t")).sort_by("y").to_pydict() == {"y": [0, 1, 2], "new": [None, 5, None]}


def test_a_renamed_column_is_refused(project, look):
    project.write("t/a.parquet", {"y": [0], "amount": [1]})
    project.write("t/b.parquet", {"y": [0], "amont": [1]})
    with pytest.raises(InputError, match=r'b\.parquet lacks "amount"'):
        look("t")


def test_a_uuid_is_a_key_that_equals_its_text(project):
    one, other = uuid.UUID(int=2**127 + 0xABC), uuid.UUID(int=7)
    keys = pa.array([one.bytes, None, other.bytes, one.bytes], pa.uuid())
    project.define({"k": keys, "y": [0, 1, 0, 1]}, f"k\n{one}\n", features=[{"count": "k"}, {"code": "k"}])
    published = project.features()
    assert published.values("k") == [str(one), None, str(other), str(one)]
    assert published.values("k_count") == [3, 1, 1, 3]


@pytest.mark.parametrize(
    ("keys", "written"),
    [
        (pa.array(["1", "2", "1"], pa.json_()), "1"),
        (pa.array([b"07", b"ab", b"07"], pa.binary(2)), "07"),
        (pa.array([1, 0, 1], pa.int8()).cast(pa.bool8()), "true"),
        (decimals("1.5", "2.5", "1.5").cast(pa.decimal32(5, 1)), "1.50"),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_a_key_in_a_rare_parquet_type_equals_its_text(project, keys, written):
    project.define({"k": keys, "y": [0, 1, 0]}, f"k\n{written}\n", features=[{"count": "k"}, {"code": "k"}])
    assert project.features().values("k_count") == [3, 1, 3]


@pytest.mark.parametrize("name", ["1.parquet", "1.csv"])
def test_times_with_no_zone_are_not_taken_for_utc_beside_another_zone(project, look, name):
    project.write("t/0.parquet", {"at": pa.array([0], pa.timestamp("us", "America/New_York"))})
    built = look("t")
    project.write(f"t/{name}", {"at": [datetime(2024, 1, 1, 9)]})
    for path, after in ("t", None), (f"t/{name}", built):
        with pytest.raises(InputError, match=f"America/New_York .* no zone in .*{name}"):
            look(path, after)
