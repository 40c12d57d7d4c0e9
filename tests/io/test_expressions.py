"""Row-wise SQL on one row, on many threads, and on dictionaries of long texts."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from keyfold.errors import InputError
from keyfold.io import expressions
from keyfold.io.expressions import compile_expression, names_in
from keyfold.io.sql import connection

STAMPS = [datetime(2024, 3, 10, 7, 0, 0, 1), datetime(1960, 1, 1), None, datetime(9999, 12, 30), datetime(1883, 1, 1)]
COLUMNS = {
    "n": pa.array([2**62, -7, None, 0, 3]),
    "small": pa.array([127, -128, 0, None, 5], pa.int8()),
    "x": pa.array([0.1 + 0.2, -0.0, float("nan"), float("inf"), 5e-324]),
    "single": pa.array([0.1, 16777216, None, -3.4e38, 1e-45], pa.float32()),
    "money": pa.array([Decimal("0.30"), Decimal("-99.99"), None, Decimal(0), Decimal("1.15")], pa.decimal128(4, 2)),
    'a "b"': pa.array(["it's", "", None, "'); SELECT 1; --\0\\", "größe\u00a0👩"]),
    "coded": pa.array(["a", None, "NULL", "a", "7"]).dictionary_encode(),
    "paid": pa.array([True, False, None, True, False]),
    "d": pa.array([date(2024, 2, 29), date(1, 1, 1), None, date(1969, 12, 31), date(9999, 12, 31)]),
    "t": pa.array(STAMPS),
    "zoned": pa.array(STAMPS, pa.timestamp("us", "America/New_York")),
    "nanos": pa.array([1, -1, None, 10**18 + 1, 0], pa.timestamp("ns")),
    "items": pa.array([[1], [], None, [2, 3], [None]]),
}
TYPES = {name: pa.string() if name == "coded" else column.type for name, column in COLUMNS.items()}
ONE_ROW = [
    *("n", "x", "single", "money", "coded", "paid", "d", "t", "zoned", '"a ""b"""', "1", "0.1", "'a' AS name"),
    *("small * small", "n // 2 + small", "x / n", "single * 3", "money * 1.1", "money / 3", "n::hugeint * n"),
    *('upper("a ""b""") || coded', "coded = 'NULL'", "try(coded::int)", "coded IS NULL -- A comment."),
    *("if(n > 0, ln(n), -1)", "CASE WHEN coded = '7' THEN coded::int END", "paid AND x > 0", "coalesce(x, single)"),
    *("hour(zoned)", "epoch_us(zoned)", "epoch_ns(nanos)", "date_trunc('day', t)", "d + 1", "epoch(t - d)"),
    *("len(items)", "list_sum(list_transform([n, 1], lambda v: v % 5))", "typeof(coded)", "[small]"),
]


@pytest.mark.parametrize("sql", ONE_ROW)
def test_a_row_alone_gets_what_it_gets_among_others(sql):
    expression = compile_expression("derive.z", sql, TYPES)
    together = expression.evaluate(COLUMNS, 5)
    alone = [
        expression.evaluate({name: column[row : row + 1] for name, column in COLUMNS.items()}, 1) for row in range(5)
    ]
    assert pa.concat_arrays(alone).equals(together)


def test_threads_score_single_rows_without_planning_again(monkeypatch):
    expression = compile_expression("derive.z", "2 * n + length(coded)", TYPES)

    def evaluate(n):
        return expression.evaluate({"n": pa.array([n]), "coded": pa.array(["x" * n])}, 1)[0].as_py()

    assert evaluate(1) == 3
    monkeypatch.delattr(expressions, "_select")
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(evaluate, range(400))) == list(range(0, 1200, 3))


@pytest.mark.parametrize("rows", [1, 10_000])
def test_a_failure_names_its_place(rows):
    coded = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["word" * 50])
    with pytest.raises(InputError, match=r"derive\.z: Could not convert string 'word"):
        compile_expression("derive.z", "coded::int::varchar", TYPES).evaluate({"coded": coded}, rows)


def test_a_dictionary_of_long_texts_is_never_spelled_out_row_by_row():
    words, codes = ["a" * 2000, "b" * 3000, "unused"], np.arange(20_000, dtype=np.int32) % 2
    columns = {"coded": pa.DictionaryArray.from_arrays(codes, words, mask=np.arange(20_000) == 2)}
    result = compile_expression("derive.z", "upper(coded)", TYPES).evaluate(columns, 20_000)
    assert result[:4].to_pylist() == ["A" * 2000, "B" * 3000, None, "B" * 3000]
    assert result.nbytes < 100_000
    failing_on_unused = "if(coded = 'unused', error('seen'), length(coded))"
    result = compile_expression("derive.z", failing_on_unused, TYPES).evaluate(columns, 20_000)
    assert result[:3].to_pylist() == [2000, 3000, None]


def values(sql, **columns):
    arrays = {name: pa.array(column) for name, column in columns.items()}
    expression = compile_expression("derive.z", sql, {name: array.type for name, array in arrays.items()})
    together = expression.evaluate(arrays, 2).to_pylist()
    assert expression.evaluate({name: array[:1] for name, array in arrays.items()}, 1).to_pylist() == together[:1]
    assert names_in(sql) == set(columns)
    return together


def test_any_keyword_but_a_literal_names_a_column():
    query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'"
    words = {word for (word,) in connection().execute(query).fetchall()} - {"true", "false", "null"}
    for word in [*sorted(words), "user", "current_date", "day"]:
        assert values(f"case when {word} > 0 then 2 * {word} else abs({word}) end", **{word: [5, -7]}) == [10, 7]


@pytest.mark.parametrize(
    ("sql", "columns", "expected"),
    [
        ("hour(at)", {"at": STAMPS[:2]}, [7, 0]),
        ("AT is not null", {"at": STAMPS[1:3]}, [True, False]),
        ("hour(at at time zone 'Asia/Tokyo')", {"at": STAMPS[:2]}, [22, 15]),
        ("case when end > 0 then 1 end", {"end": [1, 0]}, [1, None]),
        ("case case when 1 then end else -end end", {"case": [1, 0], "end": [3, 4]}, [3, -4]),
        (
            "left(left, 2) || ' é left' /* left */ || right",
            {"left": ["abc", ""], "right": ["!", None]},
            ["ab é left!", None],
        ),
        ("extract(year from from) - to", {"from": STAMPS[:2], "to": [24, 60]}, [2000, 1900]),
        ("date > date '2000-01-01' and time < 3", {"date": STAMPS[:2], "time": [1, 2]}, [True, False]),
        ("order > all and (group in (1, 2))", {"order": [2, 2], "all": [1, 1], "group": [1, 3]}, [True, False]),
        ("abs(all - table) + (desc)", {"all": [1, 9], "table": [4, 4], "desc": [0, 1]}, [3, 6]),
        ("default = 'default'", {"default": ["default", "paid"]}, [True, False]),
    ],
)
def test_a_word_is_a_column_or_a_keyword_by_where_it_stands(sql, columns, expected):
    assert values(sql, **columns) == expected


@pytest.mark.parametrize(
    ("sql", "said"),
    [("hour(at) 5", 'syntax error at or near "5"'), ("n + end", 'no column named "end"'), ("current_date", "no clock")],
)
def test_an_error_beside_a_keyword_is_about_the_real_mistake(sql, said):
    with pytest.raises(InputError, match=said):
        compile_expression("derive.z", sql, TYPES | {"at": pa.timestamp("us")})
