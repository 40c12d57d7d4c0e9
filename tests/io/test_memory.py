"""A folder in memory."""

import gc
import pickle
import weakref

import pyarrow as pa
import pytest

from keyfold.io.location import Location
from keyfold.io.memory import MemoryFolder
from keyfold.io.parquet import check_written, count_rows, read_batches, read_schema, read_table, write_own


def test_it_is_used_as_a_disk_is(tmp_path):
    table = pa.table({"k": pa.array(list("aba")).dictionary_encode(), "x": [1, 2, 3]})

    def use(folder):
        check_written(folder, [write_own(table, file := folder / "a" / "t.parquet")])
        (folder / "note").write(b"hello")
        (folder / "note").move_to(folder / "a" / "note")
        with pytest.raises(FileNotFoundError):
            (folder / "note").read()
        tables = read_table(file), read_table(file, ["k"], coded=["k"]), [*read_batches(file, ["k"], 2)]
        return [*folder.entries()], (file.parent / "note").read(), read_schema(file), count_rows(file), tables

    assert use(MemoryFolder.new()) == use(Location.parse(str(tmp_path)))


def test_its_content_is_pickled_and_freed_with_it():
    place = MemoryFolder.new() / "t"
    place.put(pa.table({"x": [1]}))
    copy, content = pickle.loads(pickle.dumps(place)), weakref.ref(place.get())
    assert not (MemoryFolder.new() / "t").exists()
    del place
    gc.collect()
    assert (content(), copy.get().to_pydict()) == (None, {"x": [1]})
