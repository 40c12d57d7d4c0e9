"""Takes SQL over aggregates apart, into row-wise expressions inside them and one around them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from keyfold.errors import InputError
from keyfold.io.expressions import is_aggregate, names_in
from keyfold.io.keywords import with_columns_quoted
from keyfold.io.sql import connection

FUNCTIONS = "count, sum, avg, min or max"
_FUNCTION_OF = {"count_star": "count", "mean": "avg"} | {name: name for name in ("count", "sum", "avg", "min", "max")}


@dataclass(frozen=True)
class AggregateCall:
    function: str
    argument: str | None  # None in a count of all rows.
    condition: str | None  # Its FILTER.
    is_distinct: bool


def split_aggregates(sql: str) -> tuple[str, Mapping[str, AggregateCall]]:
    """The expression with a column in each aggregate's place, and the aggregates by those columns' names."""
    names_in(sql)  # It refuses what is not one expression.
    calls: dict[AggregateCall, str] = {}

    def replaced(node: Any) -> Any:
        if isinstance(node, list):
            return [*map(replaced, node)]
        if not isinstance(node, dict):
            return node
        if node.get("class") == "FUNCTION" and is_aggregate(node["function_name"]):
            call = _call(node)
            return _tree(f'"{calls.setdefault(call, f"{call.function}(...) {len(calls) + 1}")}"')
        return {name: replaced(part) for name, part in node.items()}

    try:
        outer = _text(replaced(_tree(with_columns_quoted(sql))))
    except RecursionError:
        raise InputError("this is nested too deeply. Derive parts of it in the table.") from None
    return outer, {name: call for call, name in calls.items()}


def _call(node: dict[str, Any]) -> AggregateCall:
    name, arguments = node["function_name"].lower(), [each["expression"] for each in node["arguments"]]
    if not (function := _FUNCTION_OF.get(name)):
        raise InputError(f"{name}() is not among the aggregates that it may have. Use {FUNCTIONS}.")
    if len(arguments) != (name != "count_star"):
        raise InputError(f"{function}() takes one argument. Give it a column or an expression.")
    if node["distinct"] and function in ("sum", "avg"):
        raise InputError(f"{function}(distinct ...) is not supported. Leave out the word distinct.")
    condition = _text(node["filter"]) if node["filter"] else None
    argument = _text(arguments[0]) if arguments else None
    return AggregateCall(function, argument, condition, node["distinct"] and function == "count")


def _statement(sql: str) -> Any:
    [(text,)] = connection().execute("SELECT json_serialize_sql(?)", [f"SELECT {sql}"]).fetchall()
    return json.loads(text)


def _tree(sql: str) -> Any:
    return _statement(sql)["statements"][0]["node"]["select_list"][0]


def _text(tree: dict[str, Any]) -> str:
    statement = _statement("1")
    statement["statements"][0]["node"]["select_list"] = [tree | {"alias": ""}]
    [(text,)] = connection().execute("SELECT json_deserialize_sql(?)", [json.dumps(statement)]).fetchall()
    return text.removeprefix("SELECT ")
