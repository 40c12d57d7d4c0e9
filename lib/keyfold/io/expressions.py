"""Row-wise SQL, evaluated by DuckDB so that an expression means the same under every runner."""

import functools
import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as kinds

from keyfold.config.patterns import folded
from keyfold.errors import InputError, suggest
from keyfold.io.arrays import texts
from keyfold.io.forks import ForkSafeLock
from keyfold.io.functions import Function
from keyfold.io.keywords import with_columns_quoted
from keyfold.io.sql import connection, prepared, syntax_tree
from keyfold.io.types import decoded, is_number, is_time, plain, without_nan
from keyfold.registry import FUNCTIONS, how_to_register

MAX_LENGTH = 100_000
MAX_DEPTH = 1000  # DuckDB's own limit. Each term of a sum is one level.
_TOO_DEEP = (
    f"an expression may be nested {MAX_DEPTH:,} deep at most, and a sum may have as many terms. Cut it into steps."
)
_LONG_TEXT = 64  # In bytes.
_DEPTH_ERROR = "Max expression depth"
_ONE_ROW = "An expression sees one row"
_REFUSED_NODES = {
    "WINDOW": "a window",
    "SUBQUERY": "a subquery",
    "STAR": "a set of columns",
    "POSITIONAL_REFERENCE": "a column number",
    "PARAMETER": "a parameter",
}
_CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_CALL = re.compile(rb'("?)(\w+)\1\s*\(')
_recursion_limit_lock = ForkSafeLock()


class _Call(NamedTuple):
    """A call of a user's function. In the SQL around it, a column stands for its result."""

    column: str
    function: Function
    arguments: Sequence["Expression"]
    type: pa.DataType

    def evaluate(self, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
        return self.function.call([argument.evaluate(columns, rows) for argument in self.arguments], self.type)


@dataclass(frozen=True)
class Expression:
    """A checked expression. It is only ever shown the columns in `needs`, so it can reach no other."""

    place: str
    sql: str
    columns: Mapping[str, str]  # By the words that it has for them.
    type: pa.DataType
    calls: Sequence[_Call] = ()

    @property
    def needs(self) -> tuple[str, ...]:
        own = set(self.columns.values()).difference(call.column for call in self.calls)
        return tuple(sorted(own.union(*(argument.needs for call in self.calls for argument in call.arguments))))

    def evaluate(self, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
        """Any thread may call this. Text may come back as a dictionary if it went in as one."""
        results = {call.column: call.evaluate(columns, rows) for call in self.calls}
        operands = {word: results[name] if name in results else columns[name] for word, name in self.columns.items()}
        if rows != 1 or (result := _select_one_row(self.sql, operands)) is None:
            result = _select(self.sql, operands, rows, f"{self.place}: ")
        if kinds.is_dictionary(result.type):
            return result.cast(pa.dictionary(pa.int32(), self.type))
        if kinds.is_floating(self.type):
            result = result.cast(self.type)
            finite = pc.is_finite(result)
            return pc.if_else(finite, result, pa.nulls(rows, self.type)) if finite.false_count else result
        try:
            return result.cast(self.type)
        except pa.ArrowInvalid:  # No other cast here can lose anything.
            raise InputError(
                f"{self.place}: the result has nanoseconds, which Spark cannot read. Add ::timestamp to round it."
            ) from None


def compile_expression(
    place: str, sql: str, types: Mapping[str, pa.DataType], functions: Mapping[str, Function] = FUNCTIONS
) -> Expression:
    """Checks that `sql` is one row-wise expression over these columns, and finds its type."""
    sql = _as_duckdb_reads(sql)
    nodes = list(_walk(_parse(sql)))
    if refused := _first_refused(nodes):
        raise InputError(f"{refused} is not allowed. {_ONE_ROW}: no aggregates, windows, clocks or random numbers.")
    calls: list[_Call] = []
    while functions and (found := _first_call(sql, functions)):
        before, function, written, after = found
        arguments = [compile_expression(place, text, types, functions) for text in written]
        type_ = function.result_type([argument.type for argument in arguments])
        calls.append(_Call(f"{function.name}(...) {len(calls) + 1}", function, arguments, type_))
        nodes = list(_walk(_parse(sql := f'{before} "{calls[-1].column}" {after}')))
    types = {**types, **{call.column: call.type for call in calls}} if calls else types
    columns = _columns_named(nodes, types)
    empty = _select(sql, {word: pa.nulls(0, types[name]) for word, name in columns.items()}, 0)
    # SQL makes a decimal of `x * 0.5`, where users mean a float.
    is_fraction = kinds.is_decimal(empty.type) and empty.type.scale > 0
    if kinds.is_interval(empty.type):
        raise InputError("the result is an interval, which parquet cannot hold. Wrap it in epoch(...) for seconds.")
    if kinds.is_time(empty.type):
        raise InputError("the result is a time of day, which Spark cannot read. Wrap it in epoch(...) for seconds.")
    return Expression(place, sql, columns, pa.float64() if is_fraction else plain(empty.type), calls)


def _first_call(sql: str, functions: Mapping[str, Function]) -> tuple[str, Function, list[str], str] | None:
    """The text before the first call of one of `functions`, that function, its arguments, and the text after it."""
    import duckdb

    text, starts = sql.encode(), [start for start, _ in duckdb.tokenize(sql)]  # In bytes.
    for number, start in enumerate(starts):
        if not ((call := _CALL.match(text, start)) and (function := functions.get(call[2].decode().lower()))):
            continue
        cuts, depth = list[int](), 0
        for place in starts[number + 1 :]:
            depth += (text[place] in b"([{") - (text[place] in b")]}")
            if not cuts or not depth or (depth == 1 and text[place] in b","):
                cuts.append(place)
            if not depth:
                break
        if not (arguments := [text[a + 1 : b].decode() for a, b in pairwise(cuts)])[0].strip():
            raise InputError(f"{function.called} is given no argument. Give it a column.")
        return text[:start].decode(), function, arguments, text[cuts[-1] + 1 :].decode()
    return None


def is_built_in(name: str) -> bool:
    """Whether `name(x)` means something to DuckDB, as a function or as syntax."""
    with suppress(InputError):
        return name in _functions() or _parse(f"{name}(x)")[0].get("function_name") != name
    return True


def is_aggregate(name: str) -> bool:
    return any(kind == "aggregate" for kind, *_ in _functions().get(name.lower(), ()))


def names_in(sql: str) -> set[str]:
    """The columns that an expression names, folded."""
    return {word for node in _walk(_parse(_as_duckdb_reads(sql))) if (word := _word(node))}


def _as_duckdb_reads(sql: str) -> str:
    if len(sql) > MAX_LENGTH:
        raise InputError(f"an expression may be {MAX_LENGTH:,} characters long at most. Cut it into steps.")
    return with_columns_quoted(sql)


def _select(sql: str, columns: Mapping[str, pa.Array], rows: int, prefix: str = "") -> pa.Array:
    import duckdb

    table = pa.table({name: _as_operand(column) for name, column in columns.items()} or {"_": pa.nulls(rows)})
    try:
        # The line end closes a -- comment.
        relation = connection().from_arrow(table).project(duckdb.SQLExpression(f"{sql}\n"))
        if not any(map(_swells, table.columns)) or relation.types != ["VARCHAR"]:
            result = relation.to_arrow_table().column(0)
        else:  # The result may repeat long texts too, so each is kept once.
            batches = relation.to_arrow_reader(2048)
            result = pa.chunked_array([batch.column(0).dictionary_encode() for batch in batches])
        return result.combine_chunks() if rows else pa.nulls(0, result.type)  # The former would import pandas.
    except (duckdb.Error, OSError) as error:  # A reader raises DuckDB's errors as OSError.
        if _DEPTH_ERROR in str(error):
            raise InputError(_TOO_DEEP) from None
        is_unknown = "Function with name" in str(error)
        remedy = how_to_register("function") if is_unknown else "Mend the expression; try(...) makes failures missing."
        raise InputError(f"{prefix}{_first_line(str(error))} {remedy}") from None


def _as_operand(column: pa.Array) -> pa.Array:
    """Narrow integers are widened, or a result would depend on how tightly a file was packed."""
    if kinds.is_dictionary(column.type) and kinds.is_string(column.type.value_type):
        return column
    if kinds.is_integer((column := decoded(column)).type) and column.type.bit_width < 64:
        return column.cast(pa.int64())
    return without_nan(column)


def _swells(column: pa.ChunkedArray) -> bool:
    """Whether it is a dictionary of long texts, which would take far more memory row by row."""
    if not kinds.is_dictionary(column.type) or not len(column):
        return False
    dictionary = column.chunk(0).dictionary
    return dictionary.nbytes > _LONG_TEXT * len(dictionary) and 2 * len(dictionary) < len(column)


def _select_one_row(sql: str, columns: Mapping[str, pa.Array]) -> pa.Array | None:
    """What `_select` gives, in a fraction of the time: the plan is made once, and values travel as their text.

    None if a type or a value cannot travel so, or if the expression fails.
    """
    import duckdb

    operands = [decoded(_as_operand(column)) for column in columns.values()]
    if plan := _one_row_plan(sql, tuple(zip(columns, (operand.type for operand in operands), strict=True))):
        query, result_type = plan
        with suppress(duckdb.Error, pa.ArrowInvalid):
            arguments = f"({', '.join(map(_argument, operands))})" if operands else ""
            [(value,)] = connection().execute(f"EXECUTE {prepared(query)}{arguments}").fetchall()
            return texts([value]).cast(result_type)
    return None


def _argument(operand: pa.Array) -> str:
    """In hexadecimal, so that no text can be taken for SQL."""
    if kinds.is_timestamp(operand.type) and operand.type.tz:  # Arrow prints other zones' offsets to the minute only.
        operand = operand.cast(pa.timestamp(operand.type.unit, "UTC"))
    value = operand.cast(pa.string())[0].as_py()
    return "NULL::VARCHAR" if value is None else f"'{value.encode().hex()}'::VARCHAR"


@functools.lru_cache(4096)
def _one_row_plan(sql: str, operands: tuple[tuple[str, pa.DataType], ...]) -> tuple[str, pa.DataType] | None:
    empty = {word: pa.nulls(0, type_) for word, type_ in operands}
    result_type = _select(sql, empty, 0).type
    types = [result_type, *(type_ for _, type_ in operands)]
    if not all(is_number(type_) or is_time(type_) or kinds.is_string(type_) for type_ in types):
        return None
    sql_types = connection().from_arrow(pa.table(empty)).types if empty else []
    fields = (
        f'''decode(unhex(${place}::VARCHAR))::{sql_type} AS "{word.replace('"', '""')}"'''
        for place, (word, sql_type) in enumerate(zip(empty, sql_types, strict=True), 1)
    )
    return f"SELECT result::VARCHAR FROM (SELECT {sql}\nFROM (SELECT {', '.join(fields) or 1})) t(result)", result_type


def _first_line(message: str) -> str:
    return message.strip().splitlines()[0].split(" Error: ", 1)[-1].rstrip(".!") + "."


@functools.lru_cache(8)  # Each is asked for several times in a row.
def _parse(sql: str) -> Any:
    tree = _from_deep_json(syntax_tree(f"SELECT {sql}"))
    if tree["error"] and _DEPTH_ERROR in tree["error_message"]:
        raise InputError(_TOO_DEEP)
    if tree["error"]:
        raise InputError(f"{_first_line(tree['error_message'])} Put a column name with odd signs in double quotes.")
    query = tree["statements"][0]["node"]
    clauses = set(query) - {"type", "cte_map", "select_list", "from_table", "aggregate_handling"}
    if (
        clauses
        or len(tree["statements"]) > 1
        or len(query["select_list"]) > 1
        or query["from_table"]["type"] != "EMPTY"
    ):
        raise InputError(f"this is not a single expression. {_ONE_ROW}, and reads no table or file.")
    return query["select_list"]


def _from_deep_json(text: str) -> Any:
    """A level of an expression is several of JSON, so Python's own limit would end a sum at about 300 terms."""
    with _recursion_limit_lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + 5 * MAX_DEPTH)
        try:
            return json.loads(text)
        except RecursionError:
            raise InputError(_TOO_DEEP) from None
        finally:
            sys.setrecursionlimit(limit)


def _walk(tree: Any) -> Iterator[dict[str, Any]]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict) and "class" in node:
            yield node
        pending.extend(node.values() if isinstance(node, dict) else node if isinstance(node, list) else ())


def _first_refused(nodes: list[dict[str, Any]]) -> str | None:
    for node in nodes:
        if node["class"] in _REFUSED_NODES:
            return _REFUSED_NODES[node["class"]]
        if node["class"] == "FUNCTION":
            # In `a.f()` the receiver is a first argument that the tree does not show.
            if len(node.get("qualified_name", {}).get("path", ())) > 1 and not _is_builtin_call(node):
                return f"the form x.{node['function_name']}(), for {node['function_name']}(x),"
            if not _is_row_wise(node["function_name"].lower(), len(node.get("arguments", ()))):
                return f"{node['function_name']}()"
    return None


def _is_builtin_call(node: dict[str, Any]) -> bool:
    return node["qualified_name"]["path"][0] in ("main", "system")


@functools.cache
def _functions() -> dict[str, list[tuple[str, str, int, str]]]:
    forms: dict[str, list[tuple[str, str, int, str]]] = {}
    query = "SELECT function_name, function_type, stability, len(parameters), macro_definition FROM duckdb_functions()"
    for name, *form in connection().execute(query).fetchall():
        forms.setdefault(name.lower(), []).append(tuple(form))
    return forms


@functools.cache
def _is_row_wise(name: str, arguments: int) -> bool:
    if name.startswith(("current_", "pg_", "get_current")) or name in ("unnest", "unlist", "getvariable", "version"):
        return False
    for kind, stability, parameters, definition in _functions().get(name, ()):
        if kind == "aggregate" or (stability == "VOLATILE" and name != "error"):
            return False
        # DuckDB marks clocks and date parts alike. A clock takes no argument; age(x) counts from today.
        if stability == "CONSISTENT_WITHIN_QUERY" and arguments == (1 if name == "age" else 0):
            return False
        if kind == "macro" and parameters == arguments:
            nodes = [node for node in _walk(_parse(definition)) if node.get("function_name") != name]
            if _first_refused(nodes) or any(_word(node) in _CLOCK_WORDS for node in nodes):
                return False
    return True


def _word(node: dict[str, Any]) -> str | None:
    return folded(node["column_names"][0]) if node["class"] == "COLUMN_REF" else None


def _columns_named(nodes: Sequence[dict[str, Any]], types: Mapping[str, pa.DataType]) -> dict[str, str]:
    """The column for each word. DuckDB ignores the case of ASCII letters only, so `Ärger` and `ärger` are two words."""
    lambda_words = {_word(part) for node in nodes if node["class"] == "LAMBDA" for part in _walk(node["lhs"])}
    written = {node["column_names"][0] for node in nodes if _word(node)}
    by_folded = {} if written <= types.keys() else {folded(name): name for name in types}
    columns = {}
    for word in sorted(written):
        if name := word if word in types else by_folded.get(folded(word)):
            columns[word.encode().lower()] = word, name
        elif folded(word) in _CLOCK_WORDS:
            raise InputError(f"{folded(word)} is not allowed. {_ONE_ROW}, and no clock.")
        elif folded(word) not in lambda_words:
            raise InputError(f'no column named "{word}". {suggest(word, types)}')
    return dict(columns.values())
