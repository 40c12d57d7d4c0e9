"""Parts of a row group come out right in any order, and in order they cost one pass."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from keyfold.io import cursors

PARTS = [range(start, min(start + 130, 1000)) for start in range(0, 1000, 130)]


def read(rows, decoded, fails_at=None):
    def batches():
        for start in range(0, 1000, 50):
            if start == fails_at:
                raise OSError("damaged")
            decoded.append(start)
            yield pa.record_batch({"row": np.arange(start, start + 50)})

    return pa.Table.from_batches(cursors.read_rows("group", batches, rows, 1000))["row"].to_pylist()


@pytest.fixture(autouse=True)
def no_cursor_is_left():
    yield
    cursors.forget()


def test_parts_in_order_cost_one_pass():
    decoded = []
    assert [read(rows, decoded) for rows in PARTS] == [list(rows) for rows in PARTS]
    assert decoded == list(range(0, 1000, 50))


def test_parts_in_any_order_and_at_once():
    parts = [PARTS[number] for number in np.random.default_rng(0).integers(0, len(PARTS), 200)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda rows: read(rows, []), parts)) == [list(rows) for rows in parts]


def test_a_failed_decoder_is_not_handed_on():
    with pytest.raises(OSError, match="damaged"):
        read(PARTS[0], [], fails_at=100)
    assert read(PARTS[1], []) == list(PARTS[1])
