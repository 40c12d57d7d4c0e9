"""The DuckDB connections that evaluate SQL on Arrow columns. They can read no file, and download nothing."""

import functools
import os
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb

_thread = threading.local()
_inherited: list[object] = []


def connection() -> "duckdb.DuckDBPyConnection":
    """This thread's connection, which works in UTC."""
    if not hasattr(_thread, "connection"):
        _thread.connection, _thread.statements = _database().cursor(), {}
        _thread.connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
    return _thread.connection


def prepared(query: str) -> str:
    """The name of the query as a prepared statement on this thread's connection."""
    execute = connection().execute
    if query not in _thread.statements:
        execute(f"PREPARE {(name := f'statement_{len(_thread.statements)}')} AS {query}")
        _thread.statements[query] = name
    return _thread.statements[query]


def syntax_tree(query: str) -> str:
    """As JSON, which holds the error if there is one."""
    serialise = "SELECT json_serialize_sql(?, skip_empty := true, skip_null := true)"
    [(tree,)] = connection().execute(serialise, [query]).fetchall()
    return tree


@functools.cache
def _database() -> "duckdb.DuckDBPyConnection":
    """One for the process, since a server may start a thread for each request. Each query runs on its caller's."""
    import duckdb

    # With any thread of its own, a forked child would crash as it ends, joining threads that it does not have.
    return duckdb.connect(config={"threads": 1, "async_threads": 0, "enable_external_access": False})


def _start_afresh() -> None:
    """Another of the parent's threads may have held one of the database's locks, even for closing it."""
    global _thread
    if _database.cache_info().currsize:
        _inherited.extend([_database(), _thread])
        _database.cache_clear()
        _thread = threading.local()


os.register_at_fork(after_in_child=_start_afresh)
