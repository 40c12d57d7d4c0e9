"""A user's function in SQL."""

from datetime import date

import numpy as np
import pyarrow as pa
import pytest

import keyfold
from keyfold.io.expressions import compile_expression
from tests.harness import InputError

COLUMNS = {
    "x": pa.array([4.0, None, float("nan"), -1.0], pa.float32()),
    "n": pa.array([1, 2, None, 4], pa.int8()),
    "mail": pa.array(["a@x", None, "b@007", "a@x"]).dictionary_encode(),
    "day": pa.array([date(2024, 1, 5), date(2024, 1, 6), None, date(2024, 1, 8)]),
    "half": pa.nulls(4),
}


def halved_in_place(x):
    x /= 2
    return x


@pytest.fixture(autouse=True)
def _registered():
    keyfold.register_function("half", lambda x: x / 2)
    keyfold.register_function("Double", lambda x: 2 * x)
    keyfold.register_function("root", np.sqrt)
    keyfold.register_function("larger", np.maximum)
    keyfold.register_function("in_place", halved_in_place)
    keyfold.register_function("is_workday", np.is_busday)
    keyfold.register_function("host", lambda mails: [mail.split("@")[1] for mail in mails], returns=str)


def evaluated(sql, rows=slice(None)):
    expression = compile_expression("derive.z", sql, {name: column.type for name, column in COLUMNS.items()})
    given = {name: COLUMNS[name][rows] for name in expression.needs}
    result = expression.evaluate(given, len(COLUMNS["x"][rows]))
    assert result.type == expression.type
    return result.to_pylist()


@pytest.mark.parametrize(
    ("sql", "values"),
    [
        ("half(x)", [2, None, None, -0.5]),
        ('HALF ( "half"(coalesce(x, 8))) + half(n) -- half(', [1.5, 3, None, 1.75]),
        ("double(n)::varchar || 'é half(n)' || double(1)", ["2é half(n)2", "4é half(n)2", None, "8é half(n)2"]),
        ("root(x)", [2, None, None, None]),
        ("larger(x, [n, 0][1] + length('),'))", [4, None, None, 6]),
        ("in_place(x::double) + x", [6, None, None, -1.5]),
        ("is_workday(day)", [True, False, None, True]),
        ("host(mail)", ["x", None, "007", "x"]),
        ("half(half)", [None] * 4),
    ],
)
def test_values_of_a_column_and_of_each_row_alone(sql, values):
    assert evaluated(sql) == values
    assert [evaluated(sql, slice(row, row + 1))[0] for row in range(4)] == values
    assert evaluated(sql, slice(0)) == []


@pytest.mark.parametrize(
    ("function", "sql", "said"),
    [
        (lambda x: x.sum(), "bad(x)", r"shape \(\)"),
        (lambda x: x[x > 0], "bad(x)", r"shape \(1,\) for 2 rows"),
        (lambda x: np.c_[x, x], "bad(x)", "shape"),
        (lambda x: x - x.mean(), "bad(x)", "other rows"),
        (lambda x: x.nothing, "bad(x)", "AttributeError"),
        (lambda x: x, "bad(x, n)", "TypeError"),
        (lambda x: x, "bad()", "no argument"),
        (lambda mails: [mail.split("@")[1] for mail in mails], "bad(mail)", "returns="),
    ],
)
def test_a_faulty_function_is_refused_by_name(function, sql, said):
    keyfold.register_function("bad", function)
    with pytest.raises(InputError, match=f'"bad".*{said}'):
        evaluated(sql)


@pytest.mark.parametrize("name", ["abs", "Sum", "coalesce", "select", "try", "if", "nullif"])
def test_a_name_of_sqls_is_refused(name):
    with pytest.raises(InputError, match="already"):
        keyfold.register_function(name, np.abs)


def test_in_each_place_of_a_job_and_never_on_the_label(project):
    project.write("o.parquet", {"k": [1, 1, 2], "v": [2, 8, None]})
    tables = {"o": {"path": "o.parquet", "derive": {"w": "double(v)"}, "where": "half(v) > 1"}}
    features = [{"aggregate": "w", "by": "k", "from": "o", "stats": "sum"}, {"formula": {"f": "half(o_w_sum_by_k)"}}]
    rows = {"k": [1, 1, 2, 2, 3], "y": [0, 1, 0, 1, 0]}
    job = {"tables": tables, "features": features, "folds": {"count": 2, "kind": "stratified"}}
    built = project.define(rows, data={"where": "double(k) < 6"}, **job).features()
    assert built.values("f") == [8, 8, None, None]
    keyfold.register_function("half", lambda x: x / 3)
    assert '"plugins" changed' in project.refusal("train")
    assert "is the label" in project.define(rows, derive={"z": "half(y)"}).refusal()
