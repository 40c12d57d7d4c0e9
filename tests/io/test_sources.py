"""Which files are read, and in what order."""

import pytest


@pytest.mark.parametrize("source", ["parts", "parts/*.*", "parts/**/*.*"])
def test_a_folder_or_glob_is_read_in_order_of_name(project, source):
    project.write("parts/b.csv", "y,id\n0,3\n1,4\n")
    project.write("parts/c.parquet", {"id": [5], "y": [1]})
    project.write("parts/a.parquet", {"id": [1, 2], "y": [0, 1]})
    for name in ("_SUCCESS", ".a.parquet.crc", "_temporary/d.csv"):
        project.write(f"parts/{name}", "id,y\n9,0\n")
    assert project.define(project.folder / source).features().values("id") == [1, 2, 3, 4, 5]


def test_a_changed_csv_file_is_staged_again(project):
    assert project.define("k,y\na,0\nb,1\n").features().values("k") == ["a", "b"]
    assert project.define("k,y\nc,0\nd,1\n").features().values("k") == ["c", "d"]
