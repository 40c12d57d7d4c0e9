"""Which files are read, and in what order."""

import os
import time
from dataclasses import replace

import pytest

from keyfold.errors import InputError
from keyfold.io.location import Location
from keyfold.io.sources import find_files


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


def listed(path):
    return find_files(Location.parse(str(path)), ())


def rewrite_in_disguise(path, text):
    before = path.stat()
    time.sleep(0.02)  # The kernel's clock for files ticks every few milliseconds.
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_file_rewritten_with_the_same_size_and_time_has_another_version(tmp_path):
    (path := tmp_path / "a.csv").write_text("y\n0\n")
    (before,) = listed(path)
    assert listed(path) == [before]
    rewrite_in_disguise(path, "y\n1\n")
    (after,) = listed(path)
    assert (after.size, after.modified_ns) == (before.size, before.modified_ns)
    assert after.version != before.version
    with pytest.raises(InputError, match="changed while the job ran"):
        before.ensure_unchanged()


@pytest.mark.parametrize("touch", [lambda path: path.chmod(0o400), lambda path: os.link(path, f"{path}.link")])
def test_a_new_mode_or_link_in_mid_run_is_no_change(tmp_path, touch):
    (path := tmp_path / "a.csv").write_text("y\n0\n")
    (before,) = listed(path)
    time.sleep(0.02)
    touch(path)
    assert listed(path)[0].version != before.version
    before.ensure_unchanged()


def test_another_machine_may_number_a_shared_file_differently(tmp_path):
    (path := tmp_path / "a.csv").write_text("y\n0\n")
    on_driver = replace(listed(path)[0], version="4-1-2-3", host="driver")
    on_driver.ensure_unchanged()
    path.write_text("y\n10\n")
    with pytest.raises(InputError, match="changed while the job ran"):
        on_driver.ensure_unchanged()


def test_a_listed_file_has_the_version_and_the_real_path_that_it_has_alone(tmp_path):
    for name in "days/a.csv", "days/day=1/b.csv", "away/c.csv", "away/deep/d.csv":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    for link, target in {
        "days/c.csv": "away/c.csv",
        "days/far": "away/deep",
        "days/gone.csv": "x",
        "in": "days",
    }.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    files = listed(tmp_path / "in")
    assert [file.name for file in files] == ["a.csv", "c.csv", "day=1/b.csv", "far/d.csv"]
    for file in files:
        assert (file.path, file.version) == (os.path.realpath(str(file)), listed(file)[0].version)


def test_the_parts_of_one_write_by_spark_are_one_delivery(tmp_path):
    for name in "part-0-0123abcd-0123-a", "part-0-9999abcd-0123-a", "part-1-0123abcd-0123-a", "part-2", "part-3":
        (tmp_path / f"{name}.parquet").touch()
    deliveries = [file.delivery for file in listed(tmp_path)]
    assert list(map(deliveries.index, deliveries)) == [0, 1, 0, 3, 4]
