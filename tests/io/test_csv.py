import bz2
import gzip
import lzma
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from keyfold.config.csv import CsvSettings
from keyfold.errors import InputError
from keyfold.io.csv import Survey, convert, decide_type, find_layout, stray_value, survey, why_text

CLEAN = {"id": [1, 2], "city": ["Köln", "a, b"], "amount": [1.5, None]}
TEXT = 'id,city,amount\n1,Köln,1.5\n2,"a, b",\n'


@pytest.fixture
def look(tmp_path):
    def look(content, name="t.csv", missing=(), **settings):
        path, settings = tmp_path / name, CsvSettings(**settings)
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        look.given = [find_layout(str(path), name, settings)], settings, lambda column: missing
        return Survey.model_validate_json(survey(*look.given, str(tmp_path / "draft.parquet")).model_dump_json())

    return look


@pytest.fixture
def load(tmp_path, look):
    """Converts the file that was looked at last. A draft that claims to serve must hold the same."""

    def load(content, name="t.csv", types=None, found=None, **options):
        found = found or look(content, name, **options)
        types = types or {key: decide_type(key, [column]) for key, column in found.columns.items()}
        convert(*look.given, found, types, str(tmp_path / "out.parquet"))
        table = pq.ParquetFile(tmp_path / "out.parquet").read()
        assert [len(table)] == found.rows
        if found.draft_serves(types):
            draft = pq.ParquetFile(tmp_path / "draft.parquet").read(table.column_names)
            assert draft.cast(table.schema).equals(table)
        return table

    return load


def column(*values):
    return "n;x\n" + "".join(f"{place};{value}\n" for place, value in enumerate(values))


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.rstrip("\n"),
        "\ufeff" + TEXT,
        "\ufeff\n" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "\r\n", 1),
        TEXT.replace("\n", "\r\r\n"),
        TEXT.replace("\n", ",\n"),
        TEXT.replace("\n", ",\n", 1),
        TEXT.replace("\n", "\n\n"),
        TEXT.replace("\n", "\n,,\n"),
        TEXT + '  \n,\n,,,,\n"","",""\n',
        "Sales\n" + TEXT,
        "Sales of May,,\n,,\n" + TEXT,
        "Sales\nExported,2024-01-01\n\n" + TEXT,
        ' id , "city",amount \n 1 ,Köln, 1.5\n2,"a, b", ?\n',
        '"id","city","amount"\n"1","Köln","1.5"\n"2","a, b",""\n',
        ',id,city,amount\n,1,Köln,1.5\n,2,"a, b",\n',
        "id;city;amount\n1;Köln;1,5\n2;a, b;\n",
        "sep=;\nid;city;amount\n1;Köln;1,5\n2;a, b;\n",
        "id\tcity\tamount\n1\tKöln\t1.5\n2\ta, b\tNA\n",
        'id, city, amount\n1, Köln, 1.5\n2, "a, b", \n',
        'id, city, amount\n1, Köln, 1.5\n2,"a, b", \n',
        'id,city,amount\n1, Köln, 1.5\n2, "a, b", ?\n',
        TEXT.replace("\n2", "\n\ufeffid,city,amount\n2"),
        "id|city|amount\n1|Köln|1.5\n2|a, b|\n",
    ],
)
def test_files_as_people_have_them(load, content):
    assert load(content).to_pydict() == CLEAN


def test_compressed_files_and_odd_file_names(load, tmp_path):
    assert load(gzip.compress(TEXT.encode()), "t.CSV.GZ").to_pydict() == CLEAN
    assert load(bz2.compress(f"Sales of May\n{TEXT}".encode()), "t.csv.bz2").to_pydict() == CLEAN
    assert load(lzma.compress(TEXT.replace("\n", "\r\n", 1).encode()), "t.csv.xz").to_pydict() == CLEAN
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("data/t.csv", TEXT)
        archive.writestr("__MACOSX/data/._t.csv", "x")
    assert load(None, "t.zip").to_pydict() == CLEAN
    (tmp_path / "it's 1x.csv").write_text("other\n1\n")
    assert load(TEXT, "it's [1]*.csv").to_pydict() == CLEAN


def test_broken_archives(load, tmp_path):
    with pytest.raises(InputError, match="cannot be read: Truncated"):
        load(gzip.compress(column(*range(50_000)).encode())[:-500], "t.csv.gz")
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("a.csv", TEXT)
        archive.writestr("b.csv", TEXT)
    with pytest.raises(InputError, match=r'one file, but holds "a\.csv", "b\.csv"'):
        load(None, "t.zip")


@pytest.mark.parametrize(
    ("content", "setting", "value", "expected"),
    [
        (TEXT.encode("cp1252"), "encoding", "cp1252", CLEAN),
        (TEXT.encode("utf-16"), "encoding", "utf-16", CLEAN),
        ("a,b\n1,2\n".encode("utf-16-le"), "encoding", "utf-16-le", {"a": [1], "b": [2]}),
        ("Exported,today\n" + TEXT, "header_line", "2", CLEAN),
        ("x\n1,5\n2,5\n", "separator", ";", {"x": [1.5, 2.5]}),
        ("x\nLee, Al\nOz, Jo\n", "separator", "tab", {"x": ["Lee, Al", "Oz, Jo"]}),
        ('a,b\n"x \\" y",c:\\d\n', "quotes", "backslash", {"a": ['x " y'], "b": ["c:\\d"]}),
        ('\na,b\n"x \\" y",c:\\d\n', "quotes", "backslash", {"a": ['x " y'], "b": ["c:\\d"]}),
        ('a\tb\n"x" y\t1\n', "quotes", "none", {"a": ['"x" y'], "b": [1]}),
        ("a;b\n1,234;1\n", "decimal", ",", {"a": [1.234], "b": [1]}),
        ("a;b\n1,234;1\n", "decimal", ".", {"a": [1234], "b": [1]}),
        ("a;b\n1.234;1,5\n", "decimal", ",", {"a": [1234], "b": [1.5]}),
        ('a,b\n"1,5",1\n', "decimal", ".", {"a": ["1,5"], "b": [1]}),
        (TEXT + "Total,,1.5\n", "units_and_totals", "skip", CLEAN),
        ("a,b\nEsso,1\nTotal,2\n", "units_and_totals", "keep", {"a": ["Esso", "Total"], "b": [1, 2]}),
        ("a,b\n,kg\n1,4\n2,5\n3,6\n", "units_and_totals", "skip", {"a": [1, 2, 3], "b": [4, 5, 6]}),
        ("Buyer,Order\na,b\n1,4\n2,5\n3,6\n", "header_line", "2", {"a": [1, 2, 3], "b": [4, 5, 6]}),
        ("a\n01/02/2024\n", "date_order", "dmy", {"a": [date(2024, 2, 1)]}),
        ("a\n13/02/24\n", "date_order", "ymd", {"a": [date(2013, 2, 24)]}),
    ],
)
def test_an_ambiguity_names_the_setting_that_settles_it(load, content, setting, value, expected):
    with pytest.raises(InputError, match=rf"^t\.csv.*data\.csv\.{setting}"):
        load(content)
    assert load(content, **{setting: value}).to_pydict() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b,A\n1,2,3\n", '"a", "A" have one name'),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: 3 fields, but the header on line 1 has 2"),
        ("a,b\n1,2\n3,4,,5\n6,7\n", "line 3: 4 fields"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: 3 fields"),
        ("a;b;c\n1;2\n3;4;5\n", "line 2: 2 fields"),
        ("a,b\n" + "1,2\n" * 50_000 + "3", "line 50002: 1 field,"),
        ('a,b\n1,"x\n2,y\n', "line 2: a quote does not close"),
        (b"a,b\n" + b"1,x\n" * 50_000 + b"2,\xe4\n", "is not utf-8 text"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_broken_files(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\n", {"a": [], "b": []}),
        ("a,b", {"a": [], "b": []}),
        ('a\n1\n\n""\n2\n', {"a": [1, None, 2]}),
        ("a,b\nTotal,1\nTotal,2\n", {"a": ["Total", "Total"], "b": [1, 2]}),
        ("a,b\n1, x\n2, y\n", {"a": [1, 2], "b": [" x", " y"]}),
        ("a\nx;y\nz\nw\n", {"a": ["x;y", "z", "w"]}),
        (",a\n0,x\n1,y\n", {"column0": [0, 1], "a": ["x", "y"]}),
        ('"a\nb",c\n#1,"x\r\ny"\n', {"a\nb": ["#1"], "c": ["x\r\ny"]}),
        ('\ufeff"a, b",c\n1,2\n', {"a, b": [1], "c": [2]}),
        ("a, km;b, km\n1,5;2,5\n", {"a, km": [1.5], "b, km": [2.5]}),
        ('"d, km",a.b,[x],größe,"a""b"\n1,2,3,4,5\n', {"d, km": [1], "a.b": [2], "[x]": [3], "größe": [4], 'a"b': [5]}),
    ],
)
def test_shapes(load, content, expected):
    assert load(content).to_pydict() == expected


@pytest.mark.parametrize(
    ("values", "type", "expected"),
    [
        (["", ""], pa.string(), [None, None]),
        (["TRUE", "false", "NA"], pa.bool_(), [True, False, None]),
        (["0", " -2 ", "+3", "N/A", " ?", "null"], pa.int64(), [0, -2, 3, None, None, None]),
        (["1234567890123456789"], pa.int64(), [1234567890123456789]),
        (["1,234,567", "12"], pa.int64(), [1234567, 12]),
        (["1.0", "2", "1e3", ".5", "-inf", "NaN"], pa.float64(), [1, 2, 1000, 0.5, -np.inf, None]),
        (["0.10000000000000001", f"{1 / 3:.18e}", f"{1e23:.18e}"], pa.float64(), [0.1, 1 / 3, 1e23]),
        (["(1,234.50)", "3.75-", "−1,234.5"], pa.float64(), [-1234.5, -3.75, -1234.5]),
        (["1.234", "5.678"], pa.float64(), [1.234, 5.678]),
        (["1,234", "1,5", "1.000,25"], pa.float64(), [1.234, 1.5, 1000.25]),
        (["01/02/2024", "13/02/2024", "?"], pa.date32(), [date(2024, 2, 1), date(2024, 2, 13), None]),
        (["2024-02-01", "2024/2/1", "1 Feb 2024", "February 1, 2024"], pa.date32(), [date(2024, 2, 1)] * 4),
        (["2/13/24 1:05 PM"], pa.timestamp("us"), [datetime(2024, 2, 13, 13, 5)]),
        (["2024-02-01", "2024-02-01T00:00:00.000000000"], pa.timestamp("us"), [datetime(2024, 2, 1)] * 2),
        (["2024-02-01 02:00:00+02:00"], pa.timestamp("us", "UTC"), [datetime(2024, 2, 1, tzinfo=UTC)]),
        (["31.1.2024 22:30 -0130"], pa.timestamp("us", "UTC"), [datetime(2024, 2, 1, tzinfo=UTC)]),
    ],
)
def test_types(load, values, type, expected):
    assert load(column(*values))["x"].equals(pa.chunked_array([expected], type))


@pytest.mark.parametrize(
    "values",
    [
        ["1", "007"],
        ["1", "12345678901234567891"],
        ["1", "10000000000000000000"],
        ["1.5", "1234567890123456789"],
        ["1.5", "0.1234567890123456789"],
        ["1.5", "1e999"],
        ["1.5", "1e-999"],
        ["1", "0x10"],
        ["1", "+4915112345678"],
        ["1", "true"],
        ["No"],
        ["NA"],
        ["NA", " ?", " DE "],
        ["2024-02-30"],
        ["2024-02-01 00:00:00.123456789"],
    ],
)
def test_a_value_that_would_lose_something_keeps_the_column_text(load, look, values):
    assert load(column(*values))["x"].to_pylist() == values
    assert why_text([look(None).columns["x"]]) == values[-1].strip()


def test_random_doubles_come_back_however_they_are_printed(load):
    rng = np.random.default_rng(0)
    doubles = (rng.normal(size=2000) * 10.0 ** rng.integers(-30, 14, 2000)).tolist()
    text = "a,b,c\n" + "".join(f"{x!r},{x:.17g},{x:.18e}\n" for x in doubles)
    assert load(text).to_pydict() == dict.fromkeys("abc", doubles)


def test_the_last_row_counts_and_order_holds(load, tmp_path):
    rows = 250_000
    table = load("n,code,note\n" + "".join(f"{n},7,x\n" for n in range(rows)) + f'{rows},007,"y,\n""z"""\n')
    assert np.array_equal(table["n"], np.arange(rows + 1))
    assert table.slice(rows).to_pylist() == [{"n": rows, "code": "007", "note": 'y,\n"z"'}]
    assert pq.read_metadata(tmp_path / "out.parquet").row_group(0).num_rows == 120_000


LATE = ["007", "-01", "0x10", "+4915112345678", "+3", "1e3", "0e0", "00.5", "-0", "1.5", "1,5", "1,234", "1.234", " 7"]
LATE += ["nan", "inf", "NA", "1e999", "1e-999", "-", "1e", "9007199254740993", "1" * 20, "0.1234567890123456789", "-9"]
LATE += ["2024-02-01", "2024-02-01 10", "2024-02-01 10:00", "2024-02-01T10:00Z", "2024-02-30", "13.2.2024", "x"]
LATE += ["13.02.2024 10:00", "02/13/2024", "30.02.2024 10:00", "13.02.2024 10:00+01", "13.02.2024 10", ""]
LATE += ["01.02.20245", "01.02.202é"]
USUAL = [
    "12",
    "0.25",
    "0,25",
    "2024-01-31",
    "2024-01-31 12:00:00",
    "2024-01-31T12:00:00Z",
    "31.01.2024 12:00",
    "01/31/2024",
]


@pytest.mark.parametrize("usual", USUAL)
def test_a_value_means_the_same_far_down_a_column_as_at_its_top(look, load, usual):
    """Only a column's first values get a close look as a matter of course. The rest may take the quick way."""

    def table(rows):
        lines = [[f"c{place}" for place in range(len(LATE))], *rows]
        found = look("\n".join(map(";".join, lines)), missing=["-9"], decimal="," if "," in usual else ".")
        return load(None, found=found)

    usuals = [[usual] * len(LATE)] * 150
    early, late = table([LATE, *usuals[:1]]), table([*usuals, LATE])
    assert late.take([150, 0]).equals(early)


@pytest.mark.parametrize(
    ("first", "last", "serves"),
    [("1", "NA", True), ("x", "1", True), ("1", "1.5", False), ("1.50", "x", False), ("", "1", False)],
)
def test_a_file_is_read_again_only_if_its_first_batch_misled(look, load, monkeypatch, first, last, serves):
    monkeypatch.setattr("keyfold.io.csv.rows.BATCH_ROWS", 2048)
    found = look(column(*[first] * 5000, last))
    types = {name: decide_type(name, [own]) for name, own in found.columns.items()}
    assert found.draft_serves(types) == serves
    assert load(None, found=found)["x"].take([0, 5000]).equals(load(column(first, last))["x"])


@pytest.mark.parametrize(
    ("content", "sniffed"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5\n", [("3", "5;4", "5")]),
        ("a,b\n1,2\n3,4,5\n6,7,8\n", [("6", "7", "8")]),
        ("a,b\n1,2\n3\n4,5\n", [("1,2",), ("3",), ("4,5",)]),
    ],
)
def test_why_the_sniffer_is_not_asked(tmp_path, content, sniffed):
    """Once DuckDB reads these rightly or refuses them, its sniffer can replace most of layout.py."""
    (tmp_path / "t.csv").write_text(content)
    assert duckdb.read_csv(str(tmp_path / "t.csv"), header=True, all_varchar=True).fetchall() == sniffed


@pytest.mark.parametrize(
    ("files", "stray"),
    [
        ([["1", "2", "#DIV/0!"]], "#DIV/0!"),
        ([["n.k.", "2024-01-01", "2024-01-02"]], "n.k."),
        ([["$1.50", "$2"]], "$1.50"),
        ([["1"], ["1 kg"]], "1 kg"),
        ([["1", "2", "007"]], None),
        ([["1", "a", "b"]], None),
        ([["1"], ["2.5"]], None),
    ],
)
def test_a_stray_value_is_one_that_surprises(look, files, stray):
    assert stray_value([look(column(*values)).columns["x"] for values in files]) == (stray and ("t.csv", stray))


def test_long_fields(load):
    assert load(f'a,b\n1,"{"x" * 3_000_000}"\n')["b"].to_pylist() == ["x" * 3_000_000]


def test_listed_spellings_are_missing_in_any_column(load):
    table = load("a,b\n-999, ?\n1,NA\n", missing=["?", "-999"])
    assert table.to_pydict() == {"a": [None, 1], "b": [None, "NA"]}


@pytest.mark.parametrize(
    ("train", "test", "type", "why"),
    [
        ("1", "1.5", pa.float64(), None),
        ("1,5", "1.5", pa.float64(), None),
        ("NA", "1", pa.int64(), None),
        ("1", "", pa.int64(), None),
        ("1", "007", pa.string(), "007"),
        ("1234567890123456789", "1.5", pa.string(), "1234567890123456789"),
        ("1,234", "many", pa.string(), "many"),
        ("2024-01-01", "2024-01-01 10:00", pa.timestamp("us"), "2024-01-01"),
    ],
)
def test_all_files_decide(look, train, test, type, why):
    columns = [look(column(value)).columns["x"] for value in (train, test)]
    assert (decide_type("x", columns), why_text(columns)) == (type, why)


def test_one_file_settles_the_date_order_of_another(look, load):
    train, test = look(column("02/13/2024"), "train.csv"), look(column("01/02/2024"))
    types = {"n": pa.int64(), "x": decide_type("x", [train.columns["x"], test.columns["x"]])}
    assert load(None, types=types, found=test)["x"].to_pylist() == [date(2024, 1, 2)]


@pytest.mark.parametrize(
    ("type", "fits", "expected", "misfit"),
    [
        (pa.int64(), "1.0", 1, "1.5"),
        (pa.int64(), "1e3", 1000, "007"),
        (pa.int64(), "-1", -1, "inf"),
        (pa.int8(), "127", 127, "128"),
        (pa.uint64(), "12345678901234567891", 12345678901234567891, "-1"),
        (pa.float32(), "0.1", float(np.float32(0.1)), "16777217"),
        (pa.float32(), "0.10000000149011612", float(np.float32(0.1)), "0.123456789"),
        (pa.float64(), "1,5", 1.5, "9007199254740993"),
        (pa.float64(), "1,5", 1.5, "many"),
        (pa.decimal128(5, 2), "1.5", Decimal("1.50"), "1.005"),
        (pa.decimal128(5, 2), "999", Decimal(999), "1000"),
        (pa.bool_(), "1", True, "Yes"),
        (pa.date32(), "2024-02-01 00:00", date(2024, 2, 1), "2024-02-01 00:01"),
        (pa.timestamp("ms"), "2024-02-01", datetime(2024, 2, 1), "2024-02-01 00:00:00.0001"),
        (pa.timestamp("ns"), "", None, "9999-12-31"),
    ],
)
def test_a_given_type_holds_a_value_unchanged_or_names_it(load, type, fits, expected, misfit):
    types = {"n": pa.int64(), "x": type}
    assert load(column(fits), types=types)["x"].to_pylist() == [expected]
    with pytest.raises(InputError, match=f't.csv, column "x": .* cannot hold "{misfit}"'):
        load(column(fits, misfit), types=types)


@pytest.mark.parametrize(("setting", "message"), [("separator", "one character"), ("encoding", "no encoding is named")])
def test_bad_settings(setting, message):
    with pytest.raises(ValidationError, match=message):
        CsvSettings(**{setting: "nonsense"})
