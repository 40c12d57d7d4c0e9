"""A call makes no file for frames, and changes nothing in its caller's process.

The calls run in a process of their own, since keyfold must not have been imported, and an audit hook stays for good.
"""

import csv
import ctypes
import gc
import json
import locale
import logging
import os
import random
import signal
import sys
import tempfile
import threading
import warnings

import numpy as np
import pyarrow as pa
import pytest


def use_keyfold(rows):
    import keyfold

    train, test = rows[:400], rows[400:].drop(columns="y")
    job = {"target": "y", "id": "id", "features": [{"count": "card"}, {"target": "card"}], "model": {"max_rounds": 3}}
    result = keyfold.run(train=train[:300], test=test[:50], derive={"odd": "card % 2"}, **job)
    assert len(result.train) == len(result.out_of_fold) == 300
    assert len(result.predictions) == len(keyfold.score(result, test[50:])) == 50
    keyfold.append(result, train=train[300:])
    keyfold.check(train=train, **job)
    keyfold.KeyFeatures([{"target": "card"}]).fit(train[["card"]], train["y"]).transform(test[["card"]])
    return result


def use_files(rows, folder):
    import keyfold

    rows.to_csv(train := f"{folder}/train.csv", index=False)
    model = {"max_rounds": 3}
    result = keyfold.run(train=train, target="y", features=[{"count": "card"}], model=model, output=f"{folder}/out")
    assert len(result.train) == len(rows)


def maps_large_blocks():
    """Whether glibc still gives a large block a mapping of its own, which tuning the allocator turns off."""
    library = ctypes.CDLL(None)
    if not hasattr(library, "mallinfo2"):
        return None
    library.mallinfo2.restype = type("Info", (ctypes.Structure,), {"_fields_": [("values", ctypes.c_size_t * 10)]})
    before, block = library.mallinfo2().values[3], bytes(64 << 20)
    return library.mallinfo2().values[3] > before and bool(block)


def settings():
    import threadpoolctl

    return {
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "path": list(sys.path),
        "warnings": list(warnings.filters),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "hooks": (sys.excepthook, sys.stdout, sys.stderr, sys.getrecursionlimit(), sys.getswitchinterval()),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "csv": (csv.field_size_limit(), csv.list_dialects()),
        "locale": locale.setlocale(locale.LC_ALL),
        "random": (random.getstate(), np.random.get_state()[1].tolist()),
        "numpy": (np.geterr(), np.get_printoptions()),
        "arrow": (pa.default_memory_pool().backend_name, pa.cpu_count(), pa.io_thread_count()),
        "allocator": maps_large_blocks(),
        "threads": threading.active_count(),
        "thread pools": {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
    }


def main():
    # What a library does when it is imported is not keyfold's doing.
    import duckdb, lightgbm, numba, pandas, scipy.stats, sklearn.base  # noqa: E401, F401, I001  # fmt: skip

    numbers = np.arange(500)
    rows = pandas.DataFrame({"id": numbers, "card": numbers % 7, "y": numbers % 3 == 0})
    before = settings()
    use_keyfold(rows)
    with tempfile.TemporaryDirectory() as folder:
        use_files(rows, folder)
    found = {"changed": [name for name, value in settings().items() if value != before[name]], "made": []}

    def watch(event, arguments):
        """Arrow's own writes raise no event, but need a folder to be made first."""
        if event.startswith(("os.mkdir", "tempfile")) or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            found["made"].append(str(arguments[0]))

    sys.addaudithook(watch)  # Only now, since libraries write caches when they are first used.
    result = use_keyfold(rows)
    found |= {"made for frames": list(found["made"]), "report": result.report}
    print(json.dumps(found))


@pytest.fixture(scope="module")
def found():
    from tests.harness import process

    ended = process(sys.executable, __file__)
    assert ended.status == 0, ended.err
    return json.loads(ended.out.splitlines()[-1])


def test_no_setting_of_the_process_changes(found):
    assert found["changed"] == []


def test_no_file_is_made_until_a_path_is_asked_for(found):
    assert found["made for frames"] == []
    assert any(found["report"].startswith(path) for path in found["made"])
    assert not os.path.exists(found["report"])  # It was removed when that process ended.


if __name__ == "__main__":
    main()
