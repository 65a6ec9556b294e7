import pandas as pd
import pytest

import guidejax as gj
from guidejax.storage.files import atomic_file, atomic_folder, check_destination
from guidejax.storage.tables import write_table


def fail_after_writing(writer, name):
    with writer as scratch:
        (scratch / name).write_text("half")
        raise KeyboardInterrupt


def test_an_interrupted_write_leaves_what_was_there(tmp_path):
    (tmp_path / "kept").write_text("old")
    for writer, name in (
        (atomic_file(tmp_path / "kept"), ""),
        (atomic_folder(tmp_path / "a/b"), "x"),
    ):
        with pytest.raises(KeyboardInterrupt):
            fail_after_writing(writer, name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "old"}


@pytest.mark.parametrize(
    ("name", "folder", "cause"),
    [
        ("file", False, "already exists"),
        (".", True, "already exists"),
        ("file", True, "is a file"),
        (".", False, "is a folder"),
        ("file/below", False, "not a folder"),
    ],
)
def test_unusable_destinations_are_refused(tmp_path, name, folder, cause):
    (tmp_path / "file").touch()
    with pytest.raises(gj.InputError, match=cause):
        check_destination(tmp_path / name, folder=folder, overwrite=False)


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    write_table(pd.DataFrame({"=A1": ["@SUM(1)", "-x"], "-1.5": [-2.0, 3.0]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().split() == ["'=A1,-1.5", "'@SUM(1),-2.0", "'-x,3.0"]
